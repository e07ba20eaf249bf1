//! The session that `ti.init` made, and the runtime's errors as exceptions.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fieldnote_runtime::{Error, Session};
use parking_lot::Mutex;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError};
use pyo3::prelude::*;

use crate::error::{InternalError, TaichiCompilationError, TaichiRuntimeError};

/// A session, and the settings that only the language knows.
pub struct Engine {
    pub session: Session,
    pub debug: bool,
    pub print_ir: bool,
    pub profile: bool,
    /// Differs for each engine, so that a kernel can tell that its specialisations are out of date.
    pub generation: u64,
}

static CURRENT: Mutex<Option<Arc<Engine>>> = Mutex::new(None);

thread_local! {
    static IN_KERNEL: Cell<bool> = const { Cell::new(false) };
}

pub fn next_generation() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    COUNT.fetch_add(1, Relaxed) + 1
}

pub fn existing() -> Option<Arc<Engine>> {
    CURRENT.lock().clone()
}

/// The engine, which is started with default settings if the user has not called `ti.init`.
pub fn current(py: Python) -> PyResult<Arc<Engine>> {
    if let Some(engine) = existing() {
        return Ok(engine);
    }
    py.import("fieldnote")?.call_method0("init")?;
    existing().ok_or_else(|| TaichiRuntimeError::new_err("ti.init() has not been called"))
}

/// Raises the fault of a kernel that a GPU still had queued, so that no read shows results that were never computed.
#[inline]
pub fn settle(py: Python) -> PyResult<()> {
    if fieldnote_runtime::gpu::has_unsynced_launches() {
        py.import("fieldnote._core")?.call_method0("sync")?;
    }
    Ok(())
}

pub fn replace(engine: Option<Engine>) {
    let old = std::mem::replace(&mut *CURRENT.lock(), engine.map(Arc::new));
    drop(old);
}

/// Whether this thread is running Python code on behalf of a kernel: a helper or a property that the kernel uses.
#[inline]
pub fn in_kernel() -> bool {
    IN_KERNEL.get()
}

/// Runs Python code on behalf of a kernel.
pub fn on_behalf_of_kernel<T>(run: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_KERNEL.set(self.0);
        }
    }
    let _restore = Restore(IN_KERNEL.replace(true));
    run()
}

/// Python's own handler has the signal too, and decides what it raises.
pub fn interruption(py: Python) -> PyErr {
    py.check_signals().err().unwrap_or_else(|| PyKeyboardInterrupt::new_err(()))
}

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message + &Python::attach(crate::census::largest_fields)),
        Error::Interrupted => Python::attach(interruption),
        Error::Refused(_) => TaichiCompilationError::new_err(message),
        Error::Internal(_) => InternalError::new_err(message),
        _ => TaichiRuntimeError::new_err(message),
    }
}
