//! What differentiation needs to know of a field: where its derivatives are, and when Python reads or writes it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::storage::Storage;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Reverse,
    Forward,
}

/// The memory of `x.grad` and of `x.dual`.
#[derive(Default)]
pub struct Derivatives {
    storages: Mutex<[Option<Arc<Storage>>; 2]>,
    is_derivative: AtomicBool,
    is_watched: AtomicBool,
}

static IS_ANY_WATCHED: AtomicBool = AtomicBool::new(false);

/// Whether any field ever was [watched](Derivatives::watch).
#[inline]
pub fn is_any_watched() -> bool {
    IS_ANY_WATCHED.load(Relaxed)
}

impl Derivatives {
    /// A derivative counts once it is placed.
    pub fn get(&self, mode: Mode) -> Option<Arc<Storage>> {
        self.storages.lock()[mode as usize].clone().filter(|storage| storage.placed().is_some())
    }

    pub fn has(&self, mode: Mode) -> bool {
        self.get(mode).is_some()
    }

    /// Asks that writes to this field be remembered, since a gradient may depend on it.
    pub fn watch(&self) {
        self.is_watched.store(true, Relaxed);
        IS_ANY_WATCHED.store(true, Relaxed);
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    pub fn set(&self, mode: Mode, storage: Arc<Storage>) {
        if mode == Mode::Reverse {
            [self, &storage.derivatives].into_iter().for_each(Derivatives::watch);
        }
        storage.derivatives.is_derivative.store(true, Relaxed);
        self.storages.lock()[mode as usize] = Some(storage);
    }

    /// Whether the field that this belongs to is itself the derivative of another.
    pub fn is_derivative(&self) -> bool {
        self.is_derivative.load(Relaxed)
    }
}

/// Gets the offset of the one element that Python is about to access, or `None` for all.
pub type Hook = fn(Python, &Storage, Option<i64>) -> PyResult<()>;

pub static BEFORE_WRITE: OnceLock<Hook> = OnceLock::new();
pub static BEFORE_READ: OnceLock<Hook> = OnceLock::new();

/// How many threads are [observed](observe_reads). While none is, a read pays for this one load.
static OBSERVED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_OBSERVED: Cell<bool> = const { Cell::new(false) };
}

/// Sets whether this thread's reads go to [`BEFORE_READ`].
pub fn observe_reads(is_observed: bool) {
    match (IS_OBSERVED.replace(is_observed), is_observed) {
        (false, true) => _ = OBSERVED.fetch_add(1, Relaxed),
        (true, false) => _ = OBSERVED.fetch_sub(1, Relaxed),
        _ => {}
    }
}

#[inline]
fn is_observed() -> bool {
    OBSERVED.load(Relaxed) != 0 && IS_OBSERVED.get()
}

/// For reads whose values the user does not get.
#[inline]
pub fn unobserved<T>(read: impl FnOnce() -> T) -> T {
    if !is_observed() {
        return read();
    }
    IS_OBSERVED.set(false);
    let result = read();
    IS_OBSERVED.set(true);
    result
}

/// Tells a tape what a replaced function, or its gradient, is about to read.
#[inline]
pub fn before_read(py: Python, storage: &Storage, offset: Option<i64>) -> PyResult<()> {
    if is_observed() { BEFORE_READ.get().map_or(Ok(()), |hook| hook(py, storage, offset)) } else { Ok(()) }
}

/// Gives a tape the chance to save what Python is about to overwrite.
#[inline]
pub fn before_write(py: Python, storage: &Storage, offset: Option<i64>) -> PyResult<()> {
    BEFORE_WRITE.get().map_or(Ok(()), |hook| hook(py, storage, offset))
}
