//! Python values as JSON, as leniently as display and widget libraries expect of a kernel.

use std::io::Write;

use base64::Engine;
use fieldnote_kernel_server::MAX_MESSAGE_BYTES;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyString};
use serde::ser::{Error, Serialize, SerializeSeq, Serializer};

/// Also what ends the descent into a value that contains itself.
const MAX_DEPTH: usize = 200;

struct Json<'py> {
    value: Bound<'py, PyAny>,
    depth: usize,
}

pub fn refusal(cause: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!("cannot send this to the notebook: {cause}"))
}

/// Counts bytes against what is left of a message's size.
pub fn spend(room: &mut usize, bytes: usize) -> std::io::Result<()> {
    let too_long = || std::io::Error::other(format!("a message holds at most {} MiB", MAX_MESSAGE_BYTES >> 20));
    *room = room.checked_sub(bytes).ok_or_else(too_long)?;
    Ok(())
}

struct Limited<'a> {
    bytes: Vec<u8>,
    room: &'a mut usize,
}

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        spend(self.room, bytes.len())?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn to_bytes(value: &Bound<'_, PyAny>, room: &mut usize) -> PyResult<Vec<u8>> {
    let mut out = Limited { bytes: Vec::new(), room };
    serde_json::to_writer(&mut out, &Json { value: value.clone(), depth: 0 }).map_err(refusal)?;
    Ok(out.bytes)
}

pub fn to_value(value: &Bound<'_, PyAny>) -> PyResult<serde_json::Value> {
    serde_json::from_slice(&to_bytes(value, &mut { MAX_MESSAGE_BYTES })?).map_err(refusal)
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
            spend(&mut { MAX_MESSAGE_BYTES }, bytes.as_bytes().len()).map_err(Error::custom)?;
            out.serialize_str(&base64::prelude::BASE64_STANDARD.encode(bytes.as_bytes()))
        } else if let Some(plain) = simplified(value).map_err(Error::custom)? {
            inner(plain).serialize(out)
        } else {
            let no_form = |_| Error::custom(format!("{} has no JSON form", value.get_type()));
            let mut list = out.serialize_seq(None)?;
            for item in value.try_iter().map_err(no_form)? {
                list.serialize_element(&inner(item.map_err(Error::custom)?))?;
            }
            list.end()
        }
    }
}
