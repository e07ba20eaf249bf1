//! Python's buffer protocol as a borrowed [`Grid`].

use fieldnote_render::{Axis, Dtype, Grid};
use pyo3::buffer::{ElementType, PyBuffer, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::raise;

/// A new NumPy array, all of which `fill` must write.
pub fn new_floats(py: Python, shape: [usize; 3], fill: impl FnOnce(&mut [f32]) + Send) -> PyResult<Bound<PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = EMPTY.import(py, "numpy", "empty")?.call1((shape, pyo3::intern!(py, "f")))?;
    let buffer = PyBuffer::<f32>::get(&array)?;
    assert!(buffer.is_c_contiguous() && !buffer.readonly(), "numpy.empty makes a plain array");
    // SAFETY: the buffer holds that many aligned floats, and nobody else has the array yet.
    let floats = unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), buffer.item_count()) };
    py.detach(|| fill(floats));
    Ok(array)
}

/// An array of any strides. Its memory stays in place while this lives.
pub struct Array {
    buffer: PyUntypedBuffer,
    dtype: Dtype,
}

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        use ElementType::{Bool, Float, SignedInteger, UnsignedInteger};
        let buffer = PyUntypedBuffer::get(&object)?;
        let unreadable = || PyTypeError::new_err(format!("cannot draw an array of format {:?}", buffer.format()));
        if buffer.suboffsets().is_some() || matches!(buffer.format().to_bytes(), [b'>' | b'!', ..]) {
            return Err(unreadable());
        }
        let dtype = match (ElementType::from_format(buffer.format()), buffer.item_size()) {
            (SignedInteger { .. }, 1) => Dtype::I8,
            (SignedInteger { .. }, 2) => Dtype::I16,
            (SignedInteger { .. }, 4) => Dtype::I32,
            (SignedInteger { .. }, 8) => Dtype::I64,
            (Bool, 1) => Dtype::Bool,
            (UnsignedInteger { .. }, 1) => Dtype::U8,
            (UnsignedInteger { .. }, 2) => Dtype::U16,
            (UnsignedInteger { .. }, 4) => Dtype::U32,
            (UnsignedInteger { .. }, 8) => Dtype::U64,
            (Float { .. }, 2) => Dtype::F16,
            (Float { .. }, 4) => Dtype::F32,
            (Float { .. }, 8) => Dtype::F64,
            _ => return Err(unreadable()),
        };
        Ok(Self { buffer, dtype })
    }
}

impl Array {
    /// The array as cells along its first `axes` axes, whatever their shape.
    pub fn cells(&self, axes: usize) -> PyResult<Grid<'_>> {
        self.grid(self.buffer.dimensions().saturating_sub(axes))
    }

    /// The array as cells whose components lie along its last `element_axes` axes.
    pub fn grid(&self, element_axes: usize) -> PyResult<Grid<'_>> {
        let axes = self.buffer.shape().iter().zip(self.buffer.strides());
        let axes: Vec<_> = axes.map(|(&len, &stride)| Axis { len, stride }).collect();
        let (before, span) = Axis::extent(&axes, self.dtype);
        let bytes = match span {
            0 => &[],
            // SAFETY: the exporter keeps every element valid until the buffer is released, which `self` delays, and
            // a strided array lies in one allocation, so the bytes between its elements are readable too. They are
            // only read as numbers, for which a write from another thread can at worst give a torn picture.
            _ => unsafe { std::slice::from_raw_parts(self.buffer.buf_ptr().cast::<u8>().sub(before), span) },
        };
        Grid::new(bytes, self.dtype, &axes, element_axes).map_err(raise)
    }
}
