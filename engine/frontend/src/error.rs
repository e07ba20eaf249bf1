//! The package's exceptions, and short ways to raise them.

pub use pyo3::exceptions::{PyIndexError, PyTypeError, PyValueError, PyZeroDivisionError};

pyo3::import_exception!(fieldnote.exceptions, TaichiCompilationError);
pyo3::import_exception!(fieldnote.exceptions, TaichiSyntaxError);
pyo3::import_exception!(fieldnote.exceptions, TaichiNameError);
pyo3::import_exception!(fieldnote.exceptions, TaichiTypeError);
pyo3::import_exception!(fieldnote.exceptions, TaichiIndexError);
pyo3::import_exception!(fieldnote.exceptions, TaichiRuntimeError);
pyo3::import_exception!(fieldnote.exceptions, TaichiRuntimeTypeError);
pyo3::import_exception!(fieldnote.exceptions, TaichiAssertionError);
pyo3::import_exception!(fieldnote.exceptions, OutOfBoundsError);
pyo3::import_exception!(fieldnote.exceptions, DivisionByZeroError);
pyo3::import_exception!(fieldnote.exceptions, KernelScopeError);
pyo3::import_exception!(fieldnote.exceptions, GradientError);
pyo3::import_exception!(fieldnote.exceptions, InternalError);
pyo3::import_exception!(fieldnote.exceptions, UnsupportedError);

/// Returns early with one of the exceptions above.
#[macro_export]
macro_rules! fail {
    ($exception:ident, $($message:tt)+) => {
        return Err($crate::error::$exception::new_err(format!($($message)+)))
    };
}

/// Writes items as Python writes a tuple.
pub fn tuple_text<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

/// Runs engine code, and turns a panic in it into an exception that `except Exception` catches.
pub fn contain_panics<T>(run: impl FnOnce() -> pyo3::PyResult<T>) -> pyo3::PyResult<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        fail!(InternalError, "a bug in fieldnote stopped this call: {}", text.unwrap_or("no message"))
    })
}
