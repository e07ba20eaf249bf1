//! What differentiation needs to know of a field: where its derivatives are, and when Python writes to it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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

/// Gets the offset of the one element that is about to change, or `None` if all are.
pub type WriteHook = fn(Python, &Storage, Option<i64>) -> PyResult<()>;

pub static BEFORE_WRITE: OnceLock<WriteHook> = OnceLock::new();

/// Gives a tape the chance to save what Python is about to overwrite.
#[inline]
pub fn before_write(py: Python, storage: &Storage, offset: Option<i64>) -> PyResult<()> {
    BEFORE_WRITE.get().map_or(Ok(()), |hook| hook(py, storage, offset))
}
