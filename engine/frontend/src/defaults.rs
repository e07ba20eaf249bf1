//! The types that `float` and `int` stand for.

use std::sync::atomic::{AtomicU8, Ordering};

use fieldnote_ir::Ty;

static FLOAT: AtomicU8 = AtomicU8::new(Ty::F32 as u8);
static INT: AtomicU8 = AtomicU8::new(Ty::I32 as u8);

pub fn float() -> Ty {
    Ty::ALL[usize::from(FLOAT.load(Ordering::Relaxed))]
}

pub fn int() -> Ty {
    Ty::ALL[usize::from(INT.load(Ordering::Relaxed))]
}

pub fn set(float: Ty, int: Ty) {
    FLOAT.store(float as u8, Ordering::Relaxed);
    INT.store(int as u8, Ordering::Relaxed);
}
