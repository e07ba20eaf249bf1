//! Arrays that someone else owns, through the buffer protocol or DLPack.

use fieldnote_frontend::fail;
use fieldnote_frontend::session::{self, raise};
use fieldnote_ir::Ty;
use fieldnote_runtime::{Arch, HostView, Layout};
use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule};

use super::dlpack;

/// An array that stays in place while this lives.
pub struct HostArray {
    pub view: HostView,
    /// Whether it lies in the memory of the session's CUDA device after all, where this process cannot read it.
    pub is_on_device: bool,
    is_writable: bool,
    _owner: Owner,
}

enum Owner {
    Buffer { _held: PyUntypedBuffer },
    Capsule { _held: Py<PyCapsule> },
}

fn require_alignment(is_aligned: bool) -> PyResult<()> {
    if !is_aligned {
        fail!(PyValueError, "the array's elements are not aligned: pass a copy of it");
    }
    Ok(())
}

impl HostArray {
    /// Gives `None` for an object that is no array.
    pub fn borrow(object: &Bound<PyAny>) -> PyResult<Option<HostArray>> {
        let py = object.py();
        match PyUntypedBuffer::get(object) {
            Ok(buffer) => HostArray::in_buffer(buffer).map(Some),
            // The buffer of an array with no axes has no shape, which pyo3 refuses.
            Err(_) if object.getattr_opt(intern!(py, "ndim"))?.is_some_and(|ndim| ndim.eq(0).unwrap_or(false)) => {
                let mut array = HostArray::borrow(&object.call_method1(intern!(py, "reshape"), (1,))?)?;
                array.iter_mut().for_each(|array| array.view.layout = Layout::contiguous(array.view.layout.ty, &[]));
                Ok(array)
            }
            Err(_) if object.hasattr(intern!(py, "__dlpack__"))? => HostArray::in_capsule(object).map(Some),
            Err(_) => Ok(None),
        }
    }

    fn in_capsule(object: &Bound<PyAny>) -> PyResult<HostArray> {
        let py = object.py();
        let lent = py.import("fieldnote._interop")?.call_method1(intern!(py, "borrow"), (object,))?;
        let (capsule, is_on_device, is_immutable): (Bound<PyCapsule>, bool, bool) = lent.extract()?;
        let arch = session::current(py)?.session.device().info().arch;
        if is_on_device && arch != Arch::Cuda {
            let (class, arch) = (object.get_type().name()?, arch.name());
            fail!(
                PyValueError,
                "this {class} is in CUDA memory, which ti.{arch} cannot reach: move it to the CPU, or use ti.cuda"
            );
        }
        let dlpack::Imported { pointer, layout, is_read_only } = dlpack::import(&capsule)?;
        require_alignment((pointer as usize).is_multiple_of(layout.ty.bytes()))?;
        let (is_writable, _owner) = (!is_read_only && !is_immutable, Owner::Capsule { _held: capsule.unbind() });
        Ok(HostArray { view: HostView { pointer, layout }, is_on_device, is_writable, _owner })
    }

    fn holding(buffer: PyUntypedBuffer, view: HostView) -> HostArray {
        HostArray {
            view,
            is_on_device: false,
            is_writable: !buffer.readonly(),
            _owner: Owner::Buffer { _held: buffer },
        }
    }

    fn in_buffer(buffer: PyUntypedBuffer) -> PyResult<HostArray> {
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
        let is_aligned = buffer.strides().iter().chain([&(pointer as isize)]).all(|at| at % size as isize == 0);
        require_alignment(is_aligned || buffer.len_bytes() == 0)?;
        let shape = buffer.shape().iter().map(|&extent| extent as u64).collect();
        let strides = buffer.strides().iter().map(|&stride| stride as i64 / size as i64).collect();
        Ok(HostArray::holding(buffer, HostView { pointer, layout: Layout { ty, shape, strides } }))
    }

    /// A read-only copy with the same strides. It shares the bytes of the `last` copy, if those are still the same.
    pub fn duplicate(&self, py: Python, last: &mut Option<Py<PyBytes>>) -> PyResult<HostArray> {
        let (range, mut fetched) = (self.view.range(), Vec::new());
        // SAFETY: the owner keeps the range valid.
        let bytes = unsafe {
            if self.is_on_device || range.is_empty() {
                fetched.resize(range.len(), 0);
                let read = |gpu: &fieldnote_runtime::gpu::Gpu| gpu.read_foreign(range.start as u64, &mut fetched);
                self.is_on_device.then(|| fieldnote_llvm::cuda::open().and_then(read)).transpose().map_err(raise)?;
                &fetched
            } else {
                std::slice::from_raw_parts(range.start as *const u8, range.len())
            }
        };
        last.take_if(|last| last.as_bytes(py) != bytes);
        let buffer = PyUntypedBuffer::get(last.get_or_insert_with(|| PyBytes::new(py, bytes).unbind()).bind(py))?;
        let pointer = buffer.buf_ptr().cast::<u8>().wrapping_add(self.view.pointer as usize - range.start);
        Ok(HostArray::holding(buffer, HostView { pointer, layout: self.view.layout.clone() }))
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }
}
