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
}

impl Derivatives {
    /// A derivative counts once it is placed.
    pub fn get(&self, mode: Mode) -> Option<Arc<Storage>> {
        self.storages.lock()[mode as usize].clone().filter(|storage| storage.placed().is_some())
    }

    pub fn set(&self, mode: Mode, storage: Arc<Storage>) {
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
