//! `ti.Matrix` and `ti.Vector` in Python scope. Their named methods are in the [library](crate::library).

use std::borrow::Cow;

use fieldnote_ir::Ty;
use pyo3::basic::CompareOp;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyIterator, PyList, PyTuple};
use smallvec::{SmallVec, smallvec};

use super::DataType;
use super::cell::Cell;
use crate::math::{Binary, Coordinates, Mat, Math, Num, Shape, Unary};
use crate::value::Val;
use crate::{foreign, library};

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

/// Reads the commonest argument of a constructor directly: a list of floats, or a list of equally long such lists.
fn floats(list: &Bound<PyList>) -> Option<Mat> {
    let float = |item: Any| item.cast_exact::<PyFloat>().ok().map(|it| Num::float(it.value()));
    let first = list.iter().next()?;
    let columns = first.cast_exact::<PyList>().ok().map(|row| row.len());
    let shape = columns.map_or_else(|| Shape::new(&[list.len()]), |m| Shape::new(&[list.len(), m])).ok()?;
    let mut items = SmallVec::with_capacity(shape.count());
    let mut read = |row: &Bound<PyList>| row.iter().try_for_each(|item| float(item).map(|it| items.push(it)));
    match columns {
        Some(m) => {
            list.iter().try_for_each(|row| read(row.cast_exact::<PyList>().ok().filter(|row| row.len() == m)?))?
        }
        None => read(list)?,
    }
    Some(Mat { shape, items })
}

impl Matrix {
    /// The Python value of a number, vector or matrix. `dtype` is kept if it suits the entries.
    pub fn wrap(py: Python, mat: Mat, dtype: Option<Ty>) -> PyResult<Any> {
        let suits = |ty: &Ty| match mat.items.first() {
            Some(Num::Float(..)) => ty.is_float(),
            // Python's integers do not wrap, so a result may have outgrown the type.
            Some(Num::Int(..)) if ty.is_int() && *ty != Ty::U1 => {
                let (least, most) = ty.limits();
                mat.items.iter().all(|item| item.as_int().is_some_and(|it| (least..=most).contains(&it)))
            }
            _ => false,
        };
        let dtype = dtype.filter(suits);
        Matrix::of_cell(py, Cell::detached(mat), dtype)
    }

    pub(super) fn of_cell(py: Python, cell: Cell, dtype: Option<Ty>) -> PyResult<Any> {
        match cell.shape() {
            Shape::Scalar => cell.item(py, 0)?.to_python(py),
            Shape::Matrix(..) => Ok(Bound::new(py, Matrix { cell, dtype })?.into_any()),
            Shape::Vector(_) => {
                Ok(Bound::new(py, PyClassInitializer::from(Matrix { cell, dtype }).add_subclass(Vector))?.into_any())
            }
        }
    }

    pub fn read(&self, py: Python) -> PyResult<Mat> {
        self.cell.read(py).map(Cow::into_owned)
    }

    fn unary<'py>(&self, py: Python<'py>, op: Unary) -> PyResult<Any<'py>> {
        Matrix::wrap(py, self.cell.read(py)?.map(|item| Math::python().unary(op, item))?, self.dtype)
    }

    fn binary<'py>(&self, op: Binary, other: &Any<'py>, reflected: bool) -> PyResult<Any<'py>> {
        let (py, mut math) = (other.py(), Math::python());
        let (theirs, dtype) = if let Some(number) = Num::from_builtin(other)? {
            (number.into(), None)
        } else if let Ok(matrix) = other.cast::<Matrix>() {
            let matrix = matrix.try_borrow()?;
            (matrix.read(py)?, matrix.dtype)
        } else if op != Binary::MatMul && self.needs_broadcast(other)? {
            let ours = &self.cell.copy_to_array(py, self.dtype)?;
            let operands = if reflected { (other, ours) } else { (ours, other) };
            return py.import("operator")?.call_method1(op.spelling().1, operands);
        } else {
            match Val::from_python(other)? {
                Val::None | Val::Object(_) | Val::Struct(_) => return Ok(py.NotImplemented().into_bound(py)),
                value => (math.matrix(&value)?, None),
            }
        };
        let ours = self.cell.read(py)?;
        let result = if reflected { math.combine(op, &theirs, &ours) } else { math.combine(op, &ours, &theirs) };
        Matrix::wrap(py, result?, self.dtype.into_iter().chain(dtype).reduce(crate::math::promote))
    }

    /// Whether this is a NumPy array of another shape, with which NumPy does the arithmetic.
    fn needs_broadcast(&self, other: &Any) -> PyResult<bool> {
        if !foreign::is_numpy(other, "ndarray") {
            return Ok(false);
        }
        let shape: Vec<usize> = other.getattr(pyo3::intern!(other.py(), "shape"))?.extract()?;
        Ok(!shape.is_empty() && shape[..] != self.cell.shape().dims()[..])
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
        let all = self.cell.read(py)?;
        Matrix::wrap(py, Mat::build(shape, |at| Ok(all.items[self.position(&picked[at])?]))?, self.dtype)
    }

    fn set(this: &Bound<Self>, (shape, picked): (Shape, Vec<Coordinates>), value: &Any) -> PyResult<()> {
        let value = Val::from_python(value)?;
        let mut this = this.try_borrow_mut()?;
        let ty = this.dtype;
        for (coordinates, item) in picked.iter().zip(Math::python().fit(&value, ty.unwrap_or(Ty::F64), shape)?.items) {
            let (position, py) = (this.position(coordinates)?, this.py());
            this.cell.write(py, position, item, ty)?;
        }
        Ok(())
    }

    fn component<'py>(&self, py: Python<'py>, position: usize, name: &str) -> PyResult<Any<'py>> {
        match self.cell.shape() {
            Shape::Vector(n) if position < n => self.cell.item(py, position)?.to_python(py),
            _ => self.__getattr__(py, name),
        }
    }
}

#[pymethods]
impl Matrix {
    #[new]
    #[pyo3(signature = (arr, dt=None))]
    fn new(arr: &Any, dt: Option<&Any>) -> PyResult<Self> {
        let dtype = dt.map(|dt| library::dtype(&Val::constant(dt.clone()))).transpose()?;
        let is_array = !arr.is_exact_instance_of::<PyList>() && foreign::is_numpy(arr, "ndarray");
        let arr = &if is_array { arr.call_method0(pyo3::intern!(arr.py(), "tolist"))? } else { arr.clone() };
        let mat = match arr.cast_exact::<PyList>().ok().and_then(floats).filter(|_| dtype.is_none()) {
            Some(mat) => mat,
            None => Math::python().new_matrix(&Val::from_python(arr)?, dtype)?,
        };
        Ok(Matrix { cell: Cell::detached(mat), dtype })
    }

    /// Makes NumPy leave mixed arithmetic to this class.
    #[classattr]
    fn __array_priority__() -> i32 {
        1000
    }

    /// The number of rows.
    #[getter]
    fn n(&self) -> usize {
        self.cell.shape().size().0
    }

    /// The number of columns, which is 1 for a vector.
    #[getter]
    fn m(&self) -> usize {
        self.cell.shape().size().1
    }

    /// 1 for a vector and 2 for a matrix.
    #[getter]
    fn ndim(&self) -> usize {
        self.cell.shape().dims().len()
    }

    /// The first component. Others are swizzles too, such as `w`, `rgb` and `zyx`.
    #[getter]
    fn x<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.component(py, 0, "x")
    }

    /// The second component.
    #[getter]
    fn y<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.component(py, 1, "y")
    }

    /// The third component.
    #[getter]
    fn z<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.component(py, 2, "z")
    }

    /// The same as `to_numpy()`.
    #[getter]
    fn entries<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.share(py)
    }

    /// The entries as a NumPy array, which shares them. For an element of a field, it is a copy.
    #[pyo3(name = "to_numpy")]
    fn share<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.cell.array(py, self.dtype)
    }

    /// The entries as a list, or as a list of rows.
    pub(super) fn to_list<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let mat = self.cell.read(py)?;
        let row = |items: &[Num]| PyList::new(py, items.iter().copied());
        match mat.shape {
            Shape::Matrix(n, m) => {
                PyList::new(py, (0..n).map(|at| row(&mat.items[at * m..][..m])).collect::<PyResult<Vec<_>>>()?)
            }
            _ => row(&mat.items),
        }
    }

    /// NumPy asks for this first, and an attribute that is missing costs more than the conversion.
    #[getter]
    fn __array_struct__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.cell.copy_to_array(py, self.dtype)?.getattr(pyo3::intern!(py, "__array_struct__"))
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
        let integer = |index: &Any| Num::from_builtin(index).ok().flatten().filter(|it| matches!(it, Num::Int(..)));
        let plain: Option<Coordinates> = match (self.cell.shape(), key.cast_exact::<PyTuple>()) {
            (Shape::Vector(_), _) => integer(key).map(|index| smallvec![index]),
            (_, Ok(pair)) if pair.len() == 2 => pair.iter_borrowed().map(|index| integer(&index)).collect(),
            _ => None,
        };
        match plain {
            Some(coordinates) => self.cell.item(py, self.position(&coordinates)?)?.to_python(py),
            None => self.get(py, self.subscript(key)?),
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
        self.to_list(py)?.try_iter()
    }

    fn __reversed__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.to_list(py)?.call_method0("__reversed__")
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(self.cell.copy_to_array(py, self.dtype)?.to_string())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, Bound<'py, PyTuple>)> {
        let (py, matrix) = (this.py(), this.try_borrow()?);
        let arguments = (matrix.to_list(py)?, matrix.dtype.map(|ty| DataType::of(py, ty)));
        Ok((this.get_type().into_any(), arguments.into_pyobject(py)?))
    }

    fn __deepcopy__<'py>(this: &Bound<'py, Self>, _memo: &Any) -> PyResult<Any<'py>> {
        let (class, arguments) = Matrix::__reduce__(this)?;
        class.call1(arguments)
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
