//! DLPack: the capsules in which PyTorch, CuPy, JAX and NumPy lend each other their memory.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use fieldnote_frontend::fail;
use fieldnote_ir::Ty;
use fieldnote_runtime::{Allocation, Layout};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const CUDA: i32 = 2;
const READ_ONLY: u64 = 1;

#[repr(C)]
#[derive(PartialEq)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    ndim: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// What a capsule held before DLPack 1.0.
#[repr(C)]
struct Plain {
    tensor: Tensor,
    owner: *mut c_void,
    deleter: Deleter,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    owner: *mut c_void,
    deleter: Deleter,
    flags: u64,
    tensor: Tensor,
}

const PLAIN: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";

fn dtype(ty: Ty) -> DataType {
    let code = match ty {
        Ty::U1 => 6,
        _ if ty.is_float() => 2,
        _ => u8::from(!ty.is_signed()),
    };
    DataType { code, bits: 8 * ty.bytes() as u8, lanes: 1 }
}

/// What a capsule that nobody has taken points to, and whether that is [`Versioned`].
///
/// # Safety
/// The object must be live.
unsafe fn contents(capsule: *mut ffi::PyObject) -> Option<(NonNull<c_void>, bool)> {
    // SAFETY: the caller's promise. A capsule of that name has a pointer.
    unsafe {
        let name = [PLAIN, VERSIONED].into_iter().find(|name| ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0)?;
        Some((NonNull::new(ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))?, name == VERSIONED))
    }
}

/// Another library's array. Its capsule is not taken over, so the memory is given back when the capsule goes.
pub struct Imported {
    pub pointer: *mut u8,
    pub layout: Layout,
    pub is_read_only: bool,
}

pub fn import(capsule: &Bound<PyCapsule>) -> PyResult<Imported> {
    // SAFETY: a capsule with one of these names holds that structure, and lists of `ndim` extents and strides.
    unsafe {
        let (tensor, flags) = match contents(capsule.as_ptr()) {
            Some((plain, false)) => (&plain.cast::<Plain>().as_ref().tensor, 0),
            Some((versioned, true)) if versioned.cast::<u32>().read() == 1 => {
                let versioned = versioned.cast::<Versioned>().as_ref();
                (&versioned.tensor, versioned.flags)
            }
            _ => fail!(PyValueError, "__dlpack__ gave a capsule that is used up, or of an unknown version"),
        };
        let Some(ty) = Ty::ALL.into_iter().find(|&ty| dtype(ty) == tensor.dtype) else {
            fail!(PyValueError, "an array must hold booleans, integers, or floats of type float16, float32 or float64");
        };
        let list = |start: *const i64| (0..tensor.ndim as usize).map(move |axis| start.add(axis).read());
        let mut layout = Layout::contiguous(ty, &Vec::from_iter(list(tensor.shape).map(|extent| extent as u64)));
        if !tensor.strides.is_null() {
            layout.strides = list(tensor.strides).collect();
        }
        let pointer = tensor.data.wrapping_add(tensor.byte_offset as usize);
        Ok(Imported { pointer, layout, is_read_only: flags & READ_ONLY != 0 })
    }
}

/// A capsule's contents, with all that they point to.
#[repr(C)]
struct Loan<Header> {
    header: Header,
    sizes: Vec<i64>,
    memory: Arc<Allocation>,
}

unsafe extern "C" fn repay<Header>(loan: *mut c_void) {
    // SAFETY: `export` boxed this loan, and a borrower calls the deleter once.
    drop(unsafe { Box::from_raw(loan.cast::<Loan<Header>>()) });
}

/// A borrower renames the capsule, and calls the deleter itself.
unsafe extern "C" fn repay_unless_taken(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which `export` made.
    unsafe {
        match contents(capsule) {
            Some((loan, true)) => repay::<Versioned>(loan.as_ptr()),
            Some((loan, false)) => repay::<Plain>(loan.as_ptr()),
            None => {}
        }
    }
}

/// A capsule for elements of CUDA memory, the first of which lies `offset` bytes into it. It keeps the memory alive.
pub fn export<'py>(
    py: Python<'py>,
    memory: Arc<Allocation>,
    offset: u64,
    layout: &Layout,
    is_versioned: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let sizes: Vec<i64> = layout.shape.iter().map(|&extent| extent as i64).chain(layout.strides.clone()).collect();
    let (shape, strides) = sizes.split_at(layout.shape.len());
    let tensor = Tensor {
        // Borrowers ignore or refuse a `byte_offset`.
        data: (memory.address() + offset) as *mut u8,
        device: [CUDA, 0],
        ndim: shape.len() as i32,
        dtype: dtype(layout.ty),
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let owner = std::ptr::null_mut();
    let (loan, name) = if is_versioned {
        let header = Versioned { version: [1, 0], owner, deleter: Some(repay::<Versioned>), flags: 0, tensor };
        (Box::into_raw(Box::new(Loan { header, sizes, memory })).cast(), VERSIONED)
    } else {
        let header = Plain { tensor, owner, deleter: Some(repay::<Plain>) };
        (Box::into_raw(Box::new(Loan { header, sizes, memory })).cast(), PLAIN)
    };
    // SAFETY: the name is static, and the call gives a new reference or sets an error.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(loan, name.as_ptr(), Some(repay_unless_taken))) }
}
