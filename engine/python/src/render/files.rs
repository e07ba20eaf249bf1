//! Image files.

use fieldnote_render::files;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::buffer::Array;
use super::raise;

#[pyfunction]
pub fn encode_image(py: Python<'_>, image: Array, extension: &str) -> PyResult<Vec<u8>> {
    py.detach(|| files::encode(&image.cells(2)?, extension).map_err(raise))
}

/// Returns rows of bytes, the top one first, and their height, width and number of channels.
#[pyfunction]
pub fn decode_image(py: Python<'_>, file: &[u8], channels: usize) -> PyResult<(Vec<u8>, [usize; 3])> {
    py.detach(|| files::decode(file, channels)).map_err(|error| PyValueError::new_err(error.to_string()))
}
