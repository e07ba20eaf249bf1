//! The entries of a vector or matrix in a NumPy array.

use fieldnote_ir::{Const, Ty};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PySlice, PyTuple};

use super::DataType;
use crate::math::{Mat, Num};

pub struct Entries {
    pub array: Py<PyAny>,
    pub ty: Ty,
    /// The array's memory.
    bytes: Py<PyByteArray>,
}

/// The type that NumPy gives to a Python number.
pub fn natural_type(item: Num) -> Ty {
    match item {
        Num::Bool(..) => Ty::U1,
        Num::Int(value, _) if i64::try_from(value).is_ok() => Ty::I64,
        Num::Int(value, _) if u64::try_from(value).is_ok() => Ty::U64,
        _ => Ty::F64,
    }
}

impl Entries {
    /// A new array, of this type or else of NumPy's choice.
    pub fn new(py: Python, mat: &Mat, ty: Option<Ty>) -> PyResult<Entries> {
        static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static DTYPES: [PyOnceLock<Py<PyAny>>; 12] = [const { PyOnceLock::new() }; 12];
        let is_negative = |item: &Num| item.as_int().is_some_and(|value| value < 0);
        let ty = ty.unwrap_or_else(|| match mat.items.iter().copied().map(natural_type).max() {
            Some(Ty::U64) if mat.items.iter().any(is_negative) => Ty::F64,
            widest => widest.unwrap_or(Ty::F64),
        });
        let make = || py.import("numpy")?.call_method1("dtype", (DataType::numpy_name(ty),)).map(Bound::unbind);
        let dtype = DTYPES[ty as usize].get_or_try_init(py, make)?;
        let bytes = PyByteArray::new_with(py, mat.items.len() * ty.bytes(), |bytes| {
            mat.items.iter().zip(bytes.chunks_mut(ty.bytes())).for_each(|(item, place)| item.to_const(ty).write(place));
            Ok(())
        })?;
        let array =
            NDARRAY.import(py, "numpy", "ndarray")?.call1((PyTuple::new(py, mat.shape.dims())?, dtype, &bytes))?;
        Ok(Entries { array: array.unbind(), ty, bytes: bytes.unbind() })
    }

    /// The value that the array was made from, with the entries that were since written through the array. The others
    /// keep the precision that the array may lack.
    pub fn update(&self, py: Python, mut mat: Mat) -> Mat {
        for (item, bytes) in mat.items.iter_mut().zip(self.bytes.bind(py).to_vec().chunks_exact(self.ty.bytes())) {
            let found = Const::read(self.ty, bytes);
            if found != item.to_const(self.ty) {
                *item = found.into();
            }
        }
        mat
    }

    pub fn set(&self, py: Python, position: usize, item: Num) -> PyResult<()> {
        let (size, bits) = (self.ty.bytes(), item.to_const(self.ty).bits().to_le_bytes());
        let place = PySlice::new(py, (position * size) as isize, ((position + 1) * size) as isize, 1);
        self.bytes.bind(py).set_item(place, PyBytes::new(py, &bits[..size]))
    }
}
