//! `ti.Matrix` and `ti.Vector` in Python scope. Their named methods are in the [library](crate::library).

use fieldnote_ir::Ty;
use pyo3::basic::CompareOp;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};
use smallvec::SmallVec;

use super::DataType;
use super::cell::Cell;
use crate::library;
use crate::math::{Binary, Coordinates, Mat, Math, Num, Shape, Unary};
use crate::value::Val;

type Any<'py> = Bound<'py, PyAny>;

/// A small matrix, made from a list of rows: `ti.Matrix([[1, 2], [3, 4]], dt=ti.f32)`.
#[pyclass(subclass, module = "fieldnote")]
pub struct Matrix {
    cell: Cell,
    /// The type that the entries were given, if they were.
    pub dtype: Option<Ty>,
}

/// A small vector, made from a list: `ti.Vector([1.0, 2.0, 3.0])`.
#[pyclass(extends = Matrix, subclass, module = "fieldnote")]
pub struct Vector;

#[pymethods]
impl Vector {
    #[new]
    #[pyo3(signature = (arr, dt=None))]
    fn new(arr: &Any, dt: Option<&Any>) -> PyResult<PyClassInitializer<Self>> {
        Ok(PyClassInitializer::from(Matrix::new(arr, dt)?).add_subclass(Vector))
    }
}

impl Matrix {
    /// The Python value of a number, vector or matrix. `dtype` is kept if it suits the entries.
    pub fn wrap(py: Python, mat: Mat, dtype: Option<Ty>) -> PyResult<Any> {
        let suits = |ty: &Ty| match mat.items.first() {
            Some(Num::Float(..)) => ty.is_float(),
            Some(Num::Int(..)) => ty.is_int() && *ty != Ty::U1,
            _ => false,
        };
        let dtype = dtype.filter(suits);
        Matrix::of_cell(py, Cell::detached(mat), dtype)
    }

    pub(super) fn of_cell(py: Python, cell: Cell, dtype: Option<Ty>) -> PyResult<Any> {
        match cell.shape() {
            Shape::Scalar => cell.read(py)?.items[0].to_python(py),
            Shape::Matrix(..) => Ok(Bound::new(py, Matrix { cell, dtype })?.into_any()),
            Shape::Vector(_) => {
                Ok(Bound::new(py, PyClassInitializer::from(Matrix { cell, dtype }).add_subclass(Vector))?.into_any())
            }
        }
    }

    pub fn read(&self, py: Python) -> PyResult<Mat> {
        self.cell.read(py)
    }

    fn unary<'py>(&self, py: Python<'py>, op: Unary) -> PyResult<Any<'py>> {
        Matrix::wrap(py, self.read(py)?.map(|item| Math::python().unary(op, item))?, self.dtype)
    }

    fn binary<'py>(&self, op: Binary, other: &Any<'py>, reflected: bool) -> PyResult<Any<'py>> {
        let (py, mut math) = (other.py(), Math::python());
        let (theirs, dtype) = if let Some(number) = Num::from_builtin(other)? {
            (number.into(), None)
        } else if let Ok(matrix) = other.cast::<Matrix>() {
            let matrix = matrix.try_borrow()?;
            (matrix.read(py)?, matrix.dtype)
        } else {
            match Val::from_python(other)? {
                Val::None | Val::Object(_) | Val::Struct(_) => return Ok(py.NotImplemented().into_bound(py)),
                value => (math.matrix(&value)?, None),
            }
        };
        let ours = self.read(py)?;
        let result = if reflected { math.combine(op, &theirs, &ours) } else { math.combine(op, &ours, &theirs) };
        Matrix::wrap(py, result?, self.dtype.into_iter().chain(dtype).reduce(crate::math::promote))
    }

    /// The position of a component. Negative indices count from the end.
    fn position(&self, coordinates: &[Num]) -> PyResult<usize> {
        let shape = self.cell.shape();
        let indices = || coordinates.iter().filter_map(|index| index.as_int());
        let wrapped =
            indices().zip(shape.dims()).map(|(at, extent)| Some(if at < 0 { at + extent as i128 } else { at }));
        shape.position(wrapped).map_or_else(
            || {
                fail!(
                    OutOfBoundsError,
                    "{}",
                    crate::storage::out_of_bounds(&Vec::from_iter(indices()), &shape.dims(), &[])
                )
            },
            Ok,
        )
    }

    fn subscript(&self, key: &Any) -> PyResult<(Shape, Vec<Coordinates>)> {
        let mut indices = SmallVec::new();
        Math::python().indices(&Val::from_python(key)?, &mut indices)?;
        self.cell.shape().subscript(&indices)
    }

    fn swizzle(&self, name: &str) -> PyResult<(Shape, Vec<Coordinates>)> {
        self.cell
            .shape()
            .swizzle(name)?
            .ok_or_else(|| PyAttributeError::new_err(format!("a Matrix has no attribute '{name}'")))
    }

    fn get<'py>(&self, py: Python<'py>, (shape, picked): (Shape, Vec<Coordinates>)) -> PyResult<Any<'py>> {
        let all = self.read(py)?;
        Matrix::wrap(py, Mat::build(shape, |at| Ok(all.items[self.position(&picked[at])?]))?, self.dtype)
    }

    fn set(this: &Bound<Self>, (shape, picked): (Shape, Vec<Coordinates>), value: &Any) -> PyResult<()> {
        let value = Val::from_python(value)?;
        let mut this = this.try_borrow_mut()?;
        let ty = this.dtype.unwrap_or(Ty::F64);
        for (coordinates, item) in picked.iter().zip(Math::python().fit(&value, ty, shape)?.items) {
            let (position, py) = (this.position(coordinates)?, this.py());
            let item = if this.dtype.is_some() { item.to_const(ty).into() } else { item };
            this.cell.write(py, position, item)?;
        }
        Ok(())
    }

    fn component<'py>(&self, py: Python<'py>, position: usize, name: &str) -> PyResult<Any<'py>> {
        match self.cell.shape() {
            Shape::Vector(n) if position < n => self.read(py)?.items[position].to_python(py),
            _ => self.__getattr__(py, name),
        }
    }

    fn list<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        Val::list(self.read(py)?.rows()).to_python(py)
    }
}

#[pymethods]
impl Matrix {
    #[new]
    #[pyo3(signature = (arr, dt=None))]
    fn new(arr: &Any, dt: Option<&Any>) -> PyResult<Self> {
        let dtype = dt.map(|dt| library::dtype(&Val::constant(dt.clone()))).transpose()?;
        Ok(Matrix { cell: Cell::detached(Math::python().new_matrix(&Val::from_python(arr)?, dtype)?), dtype })
    }

    /// Makes NumPy leave mixed arithmetic to this class.
    #[classattr]
    fn __array_priority__() -> i32 {
        1000
    }

    #[getter]
    fn n(&self) -> usize {
        self.cell.shape().size().0
    }

    #[getter]
    fn m(&self) -> usize {
        self.cell.shape().size().1
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.cell.shape().dims().len()
    }

    #[getter]
    fn x<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.component(py, 0, "x")
    }

    #[getter]
    fn y<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.component(py, 1, "y")
    }

    #[getter]
    fn z<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.component(py, 2, "z")
    }

    #[getter]
    fn entries<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.to_numpy(py)
    }

    /// A NumPy array with a copy of the entries.
    fn to_numpy<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        static ARRAY: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        ARRAY.import(py, "numpy", "array")?.call1((self.list(py)?, self.dtype.map(DataType::numpy_name)))
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __array__<'py>(&self, args: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Any<'py>> {
        self.to_numpy(args.py())?.call_method("__array__", args, keywords)
    }

    /// Sets every entry to `val`.
    fn fill(this: &Bound<Self>, val: &Any) -> PyResult<()> {
        let shape = this.try_borrow()?.cell.shape();
        let all = shape.subscript(&vec![crate::math::Index::Slice([None; 3]); shape.dims().len()])?;
        Matrix::set(this, all, val)
    }

    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Any<'py>> {
        self.get(py, self.swizzle(name)?)
    }

    fn __setattr__(this: &Bound<Self>, name: &str, value: &Any) -> PyResult<()> {
        let picked = this.try_borrow()?.swizzle(name)?;
        if name.len() > 1 && value.len().is_ok_and(|length| length != name.len()) {
            fail!(TaichiRuntimeError, "value len does not match the swizzle pattern={name}");
        }
        Matrix::set(this, picked, value)
    }

    fn __getitem__<'py>(&self, key: &Any<'py>) -> PyResult<Any<'py>> {
        let py = key.py();
        match (self.cell.shape(), Num::from_builtin(key)?) {
            (Shape::Vector(_), Some(index @ Num::Int(..))) => {
                self.read(py)?.items[self.position(&[index])?].to_python(py)
            }
            _ => self.get(py, self.subscript(key)?),
        }
    }

    fn __setitem__(this: &Bound<Self>, key: &Any, value: &Any) -> PyResult<()> {
        let picked = this.try_borrow()?.subscript(key)?;
        Matrix::set(this, picked, value)
    }

    fn __len__(&self) -> usize {
        self.n()
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.list(py)?.try_iter()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(self.to_numpy(py)?.to_string())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, matrix) = (this.py(), this.try_borrow()?);
        (this.get_type(), (matrix.list(py)?, matrix.dtype.map(|ty| DataType::of(py, ty)))).into_pyobject(py)
    }

    fn __hash__(this: &Bound<Self>) -> usize {
        this.as_ptr() as usize >> 4
    }

    fn __richcmp__<'py>(&self, other: &Any<'py>, op: CompareOp) -> PyResult<Any<'py>> {
        let op = match op {
            CompareOp::Eq => Binary::Eq,
            CompareOp::Ne => Binary::Ne,
            CompareOp::Lt => Binary::Lt,
            CompareOp::Le => Binary::Le,
            CompareOp::Gt => Binary::Gt,
            CompareOp::Ge => Binary::Ge,
        };
        self.binary(op, other, false)
    }

    fn __neg__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.unary(py, Unary::Neg)
    }

    fn __pos__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.unary(py, Unary::Plus)
    }

    fn __abs__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.unary(py, Unary::Abs)
    }

    fn __invert__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.unary(py, Unary::Invert)
    }

    fn __pow__<'py>(&self, other: &Any<'py>, _modulus: &Any) -> PyResult<Any<'py>> {
        self.binary(Binary::Pow, other, false)
    }

    fn __rpow__<'py>(&self, other: &Any<'py>, _modulus: &Any) -> PyResult<Any<'py>> {
        self.binary(Binary::Pow, other, true)
    }

    fn __add__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Add, other, false)
    }

    fn __radd__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Add, other, true)
    }

    fn __sub__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Sub, other, false)
    }

    fn __rsub__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Sub, other, true)
    }

    fn __mul__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Mul, other, false)
    }

    fn __rmul__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Mul, other, true)
    }

    fn __truediv__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Div, other, false)
    }

    fn __rtruediv__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Div, other, true)
    }

    fn __floordiv__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::FloorDiv, other, false)
    }

    fn __rfloordiv__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::FloorDiv, other, true)
    }

    fn __mod__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Mod, other, false)
    }

    fn __rmod__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Mod, other, true)
    }

    fn __matmul__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::MatMul, other, false)
    }

    fn __rmatmul__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::MatMul, other, true)
    }

    fn __and__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::And, other, false)
    }

    fn __rand__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::And, other, true)
    }

    fn __or__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Or, other, false)
    }

    fn __ror__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Or, other, true)
    }

    fn __xor__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Xor, other, false)
    }

    fn __rxor__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Xor, other, true)
    }

    fn __lshift__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Shl, other, false)
    }

    fn __rlshift__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Shl, other, true)
    }

    fn __rshift__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Shr, other, false)
    }

    fn __rrshift__<'py>(&self, other: &Any<'py>) -> PyResult<Any<'py>> {
        self.binary(Binary::Shr, other, true)
    }
}
