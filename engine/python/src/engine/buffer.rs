//! Arrays that someone else owns, through the buffer protocol or DLPack.

use fieldnote_frontend::fail;
use fieldnote_ir::Ty;
use fieldnote_runtime::{HostView, Layout};
use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// An array in this process's memory, which stays in place while this lives.
pub struct HostArray {
    pub view: HostView,
    buffer: PyUntypedBuffer,
}

impl HostArray {
    /// Gives `None` for an object that is no array.
    pub fn borrow(object: &Bound<PyAny>) -> PyResult<Option<HostArray>> {
        let py = object.py();
        let buffer = match PyUntypedBuffer::get(object) {
            Ok(buffer) => buffer,
            // The buffer of an array with no axes has no shape, which pyo3 refuses.
            Err(_) if object.getattr_opt(intern!(py, "ndim"))?.is_some_and(|ndim| ndim.eq(0).unwrap_or(false)) => {
                let mut array = HostArray::borrow(&object.call_method1(intern!(py, "reshape"), (1,))?)?;
                array.iter_mut().for_each(|array| array.view.layout = Layout::contiguous(array.view.layout.ty, &[]));
                return Ok(array);
            }
            Err(_) if object.hasattr(intern!(py, "__dlpack__"))? => {
                PyUntypedBuffer::get(&py.import("fieldnote._interop")?.call_method1("as_numpy", (object,))?)?
            }
            Err(_) => return Ok(None),
        };
        let size = buffer.item_size();
        let is_kind = |ty: Ty| match ElementType::from_format(buffer.format()) {
            ElementType::SignedInteger { .. } => ty.is_signed(),
            ElementType::UnsignedInteger { .. } => ty.is_int() && !ty.is_signed() && ty != Ty::U1,
            ElementType::Float { .. } => ty.is_float(),
            ElementType::Bool => ty == Ty::U1,
            ElementType::Unknown => false,
        };
        let is_native = buffer.suboffsets().is_none() && !matches!(buffer.format().to_bytes(), [b'>' | b'!', ..]);
        let Some(ty) = Ty::ALL.into_iter().find(|&ty| is_native && ty.bytes() == size && is_kind(ty)) else {
            fail!(
                PyValueError,
                "an array must hold real numbers in this machine's byte order, not {:?}",
                buffer.format()
            );
        };
        let pointer = buffer.buf_ptr().cast::<u8>();
        if buffer.len_bytes() > 0
            && buffer.strides().iter().chain([&(pointer as isize)]).any(|at| at % size as isize != 0)
        {
            fail!(PyValueError, "the array's elements are not aligned: pass a copy of it");
        }
        let shape = buffer.shape().iter().map(|&extent| extent as u64).collect();
        let strides = buffer.strides().iter().map(|&stride| stride as i64 / size as i64).collect();
        Ok(Some(HostArray { view: HostView { pointer, layout: Layout { ty, shape, strides } }, buffer }))
    }

    /// A read-only copy with the same strides. It shares the bytes of the `last` copy, if those are still the same.
    pub fn duplicate(&self, py: Python, last: &mut Option<Py<PyBytes>>) -> PyResult<HostArray> {
        let range = self.view.range();
        // SAFETY: the buffer keeps the range valid.
        let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
        last.take_if(|last| last.as_bytes(py) != bytes);
        let buffer = PyUntypedBuffer::get(last.get_or_insert_with(|| PyBytes::new(py, bytes).unbind()).bind(py))?;
        let pointer = buffer.buf_ptr().cast::<u8>().wrapping_add(self.view.pointer as usize - range.start);
        Ok(HostArray { view: HostView { pointer, layout: self.view.layout.clone() }, buffer })
    }

    pub fn is_writable(&self) -> bool {
        !self.buffer.readonly()
    }
}
