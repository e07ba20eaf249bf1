//! Recognises NumPy's objects without importing NumPy.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyRange};

/// A module, if someone has imported it.
pub fn loaded<'py>(py: Python<'py>, module: &str) -> Option<Bound<'py, PyAny>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    MODULES.import(py, "sys", "modules").ok()?.get_item(module).ok()?
}

/// Whether an object is an instance of `numpy.generic`, `numpy.ndarray` or `numpy.ufunc`.
pub fn is_numpy(object: &Bound<PyAny>, class: &str) -> bool {
    const NAMES: [&str; 3] = ["generic", "ndarray", "ufunc"];
    static CLASSES: [PyOnceLock<Py<PyAny>>; 3] = [const { PyOnceLock::new() }; 3];
    let py = object.py();
    let cached = &CLASSES[NAMES.iter().position(|name| *name == class).expect("one of the three")];
    // An initialisation lets other threads run, and a fork in the middle of one leaves the child waiting for ever. So
    // none is begun until it is sure to succeed.
    let class = cached.get(py).or_else(|| {
        let class = loaded(py, "numpy")?.getattr(class).ok()?;
        Some(cached.get_or_init(py, || class.unbind()))
    });
    class.is_some_and(|class| object.get_type().is_subclass(class.bind(py)).unwrap_or(false))
}

/// For a NumPy array or scalar, a range, or an instance of a subclass of `int` or `float`: the function that makes
/// plain lists and numbers of it.
pub fn plain_reader<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let py = object.py();
    Ok(if is_numpy(object, "ndarray") || is_numpy(object, "generic") {
        Some(object.get_type().getattr(pyo3::intern!(py, "tolist"))?)
    } else if object.is_instance_of::<PyInt>() {
        Some(py.get_type::<PyInt>().into_any())
    } else if object.is_instance_of::<PyFloat>() {
        Some(py.get_type::<PyFloat>().into_any())
    } else {
        object.is_instance_of::<PyRange>().then(|| py.get_type::<PyList>().into_any())
    })
}
