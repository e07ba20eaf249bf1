//! Moves whole fields: to and from arrays, between each other, and into views.

use std::sync::Arc;

use fieldnote_frontend::error::{contain_panics, tuple_text};
use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::{before_read, before_write};
use fieldnote_frontend::math::{Math, Shape};
use fieldnote_frontend::objects::{DataType, FieldBase};
use fieldnote_frontend::session::{self, raise};
use fieldnote_frontend::value::Val;
use fieldnote_runtime::{Allocation, Arch, HostView, Session, Tensor};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::buffer::HostArray;
use super::dlpack;

/// Runs a transfer on a field's tensor. A GPU queues it behind the launches before it.
fn with_tensor(
    field: &Bound<FieldBase>,
    transfer: impl FnOnce(&Session, &Tensor) -> fieldnote_runtime::Result<()>,
) -> PyResult<()> {
    let py = field.py();
    if session::in_kernel() {
        fail!(KernelScopeError, "a whole field cannot be copied from inside a kernel");
    }
    let (tensor, engine) = (field.get().storage()?.tensor(py)?, session::current(py)?);
    contain_panics(|| transfer(&engine.session, tensor).map_err(raise))
}

/// As [`with_tensor`], for a transfer that changes the field.
fn overwrite(
    field: &Bound<FieldBase>,
    transfer: impl FnOnce(&Session, &Tensor) -> fieldnote_runtime::Result<()>,
) -> PyResult<()> {
    before_write(field.py(), field.get().storage()?, None)?;
    with_tensor(field, transfer)
}

fn require_shape(field: &Bound<FieldBase>, shape: &[u64]) -> PyResult<()> {
    let own = &field.get().storage()?.placement()?.layout.shape;
    if own != shape {
        fail!(
            PyValueError,
            "the shapes differ: the field's is {}, and the other's {}",
            tuple_text(own),
            tuple_text(shape)
        );
    }
    Ok(())
}

fn matching_array(field: &Bound<FieldBase>, array: &Bound<PyAny>) -> PyResult<HostArray> {
    let Some(array) = HostArray::borrow(array)? else {
        fail!(PyTypeError, "expected an array, got {}", array.get_type())
    };
    require_shape(field, &array.view.layout.shape)?;
    Ok(array)
}

fn device_view(tensor: &Tensor) -> fieldnote_runtime::Result<HostView> {
    Ok(HostView { pointer: tensor.memory()?.address() as *mut u8, layout: tensor.layout().clone() })
}

#[pyfunction]
fn upload(field: &Bound<FieldBase>, array: &Bound<PyAny>) -> PyResult<()> {
    let array = matching_array(field, array)?;
    session::settle(field.py())?;
    if !array.is_on_device {
        // SAFETY: the array keeps the view valid, and it was found to be aligned.
        return overwrite(field, |session, tensor| unsafe { session.upload(tensor, &array.view) });
    }
    // SAFETY: as above, and the array is held until the copy is done.
    overwrite(field, |session, tensor| unsafe { session.copy_on_device(&device_view(tensor)?, &array.view) })?;
    session::settle(field.py())
}

/// Fills an array that was just made for the purpose.
#[pyfunction]
fn download(field: &Bound<FieldBase>, array: &Bound<PyAny>) -> PyResult<()> {
    let array = matching_array(field, array)?;
    if !array.is_writable() {
        fail!(PyValueError, "the array is read-only");
    }
    before_read(field.py(), field.get().storage()?, None)?;
    session::settle(field.py())?;
    // SAFETY: as for `upload`, and it is writable.
    with_tensor(field, |session, tensor| unsafe {
        match array.is_on_device {
            true => session.copy_on_device(&array.view, &device_view(tensor)?),
            false => session.download(&array.view, tensor),
        }
    })?;
    // An interrupt may have stopped the copy itself.
    session::settle(field.py())
}

#[pyfunction]
fn copy(field: &Bound<FieldBase>, source: &Bound<FieldBase>) -> PyResult<()> {
    before_read(field.py(), source.get().storage()?, None)?;
    let source = source.get().storage()?.tensor(field.py())?;
    require_shape(field, &source.layout().shape)?;
    overwrite(field, |session, tensor| session.copy(tensor, source))
}

#[pyfunction]
fn fill(field: &Bound<FieldBase>, value: &Bound<PyAny>) -> PyResult<()> {
    let (storage, value) = (field.get().storage()?, Val::from_python(value)?);
    let shape = if let Val::Num(_) = value { Shape::Scalar } else { storage.element };
    let values: Vec<_> =
        Math::python().fit(&value, storage.ty, shape)?.items.iter().map(|it| it.to_const(storage.ty)).collect();
    overwrite(field, |session, tensor| session.fill(tensor, &values))
}

/// A field's memory as NumPy can wrap it. It keeps that memory alive, but not the field.
#[pyclass(frozen, module = "fieldnote._core")]
struct HostMemory {
    _memory: Arc<Allocation>,
    #[pyo3(get, name = "__array_interface__")]
    interface: Py<PyDict>,
}

/// Gives `None` if the field is on a device whose memory this process cannot use.
#[pyfunction]
fn host_memory(field: &Bound<FieldBase>) -> PyResult<Option<HostMemory>> {
    let (py, storage) = (field.py(), field.get().storage()?);
    before_read(py, storage, None)?;
    let (memory, layout) = (storage.memory(py)?, &storage.placement()?.layout);
    let Some(pointer) = memory.host_pointer().filter(|_| memory.arch() == Arch::Cpu) else {
        return Ok(None);
    };
    let (interface, size) = (PyDict::new(py), layout.ty.bytes());
    interface.set_item("version", 3)?;
    interface.set_item("typestr", format!("<{}{size}", &DataType::numpy_name(layout.ty)[..1]))?;
    interface.set_item("data", (pointer.as_ptr() as usize, false))?;
    interface.set_item("shape", PyTuple::new(py, &layout.shape)?)?;
    interface.set_item("strides", PyTuple::new(py, layout.strides.iter().map(|stride| stride * size as i64))?)?;
    Ok(Some(HostMemory { _memory: memory, interface: interface.unbind() }))
}

#[pyfunction]
fn is_on_cuda(field: &Bound<FieldBase>) -> PyResult<bool> {
    Ok(field.get().storage()?.memory(field.py())?.arch() == Arch::Cuda)
}

/// A DLPack capsule of a field on CUDA, or of the component with these indices. All work on the field is done when this
/// returns, so the borrower may use any stream.
#[pyfunction]
fn lend<'py>(field: &Bound<'py, FieldBase>, component: Vec<i64>, versioned: bool) -> PyResult<Bound<'py, PyAny>> {
    let (py, storage) = (field.py(), field.get().storage()?);
    before_read(py, storage, None)?;
    let (memory, mut layout) = (storage.memory(py)?, storage.placement()?.layout.clone());
    let kept = layout.shape.len().saturating_sub(component.len());
    let offset = if component.is_empty() { Some(0) } else { layout.offset(&[vec![0; kept], component].concat()) };
    let Some(offset) = offset.filter(|_| memory.arch() == Arch::Cuda) else {
        fail!(PyValueError, "there are no such elements in CUDA memory");
    };
    layout.shape.truncate(kept);
    layout.strides.truncate(kept);
    session::settle(py)?;
    memory.lend().map_err(raise)?;
    dlpack::export(py, memory, offset as u64 * layout.ty.bytes() as u64, &layout, versioned)
}

/// The bytes that fields, views and launches hold on all devices.
#[pyfunction]
fn bytes_in_use() -> u64 {
    Allocation::total_bytes()
}

/// The seed and the position of `ti.random`'s sequence.
#[pyfunction]
fn random_state(py: Python) -> PyResult<(u64, u64)> {
    let engine = session::current(py)?;
    Ok(py.detach(|| engine.session.random_state()))
}

#[pyfunction]
fn set_random_state(py: Python, state: (u64, u64)) -> PyResult<()> {
    let engine = session::current(py)?;
    py.detach(|| engine.session.set_random_state(state));
    Ok(())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(random_state, module)?)?;
    module.add_function(wrap_pyfunction!(set_random_state, module)?)?;
    module.add_function(wrap_pyfunction!(bytes_in_use, module)?)?;
    module.add_function(wrap_pyfunction!(upload, module)?)?;
    module.add_function(wrap_pyfunction!(download, module)?)?;
    module.add_function(wrap_pyfunction!(copy, module)?)?;
    module.add_function(wrap_pyfunction!(fill, module)?)?;
    module.add_function(wrap_pyfunction!(is_on_cuda, module)?)?;
    module.add_function(wrap_pyfunction!(lend, module)?)?;
    module.add_function(wrap_pyfunction!(host_memory, module)?)
}
