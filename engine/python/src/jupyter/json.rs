//! Python values as JSON, as leniently as display and widget libraries expect of a kernel.

use base64::Engine;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyString};
use serde::ser::{Error, Serialize, Serializer};

/// Also what ends the descent into a value that contains itself.
const MAX_DEPTH: usize = 200;

struct Json<'py> {
    value: Bound<'py, PyAny>,
    depth: usize,
}

fn refusal(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(format!("cannot send this to the notebook: {error}"))
}

pub fn to_bytes(value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    serde_json::to_vec(&Json { value: value.clone(), depth: 0 }).map_err(refusal)
}

pub fn to_value(value: &Bound<'_, PyAny>) -> PyResult<serde_json::Value> {
    serde_json::to_value(Json { value: value.clone(), depth: 0 }).map_err(refusal)
}

/// The plain value that stands for one of another type: a date, an array, a NumPy scalar, any collection.
fn simplified<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    for method in ["isoformat", "tolist", "__index__", "__float__"] {
        if value.hasattr(method)? {
            return value.call_method0(method).map(Some);
        }
    }
    value.hasattr("keys")?.then(|| value.py().get_type::<PyDict>().call1((value,))).transpose()
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let value = &self.value;
        let inner = |value| Json { value, depth: self.depth + 1 };
        if self.depth > MAX_DEPTH {
            Err(Error::custom(format!("it is nested more than {MAX_DEPTH} deep")))
        } else if let Ok(text) = value.cast::<PyString>() {
            out.serialize_str(&text.to_string_lossy())
        } else if let Ok(dict) = value.cast::<PyDict>() {
            // A copy, since converting an item may run code that changes the dictionary.
            let items = dict.copy().map_err(Error::custom)?;
            out.collect_map(items.iter().map(|(key, item)| (key.to_string(), inner(item))))
        } else if value.is_none() {
            out.serialize_none()
        } else if let Ok(flag) = value.cast::<PyBool>() {
            out.serialize_bool(flag.is_true())
        } else if let Ok(number) = value.cast::<PyFloat>() {
            out.serialize_f64(number.value())
        } else if value.is_instance_of::<PyInt>() {
            match value.extract() {
                Ok(number) => out.serialize_i128(number),
                Err(_) => out.serialize_f64(value.extract().map_err(Error::custom)?),
            }
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            out.serialize_str(&base64::prelude::BASE64_STANDARD.encode(bytes.as_bytes()))
        } else if let Some(plain) = simplified(value).map_err(Error::custom)? {
            inner(plain).serialize(out)
        } else {
            let no_form = |_| Error::custom(format!("{} has no JSON form", value.get_type()));
            let items: PyResult<Vec<_>> = value.try_iter().map_err(no_form)?.collect();
            out.collect_seq(items.map_err(Error::custom)?.into_iter().map(inner))
        }
    }
}
