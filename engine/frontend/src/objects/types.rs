//! `ti.f32`, and what `ti.types.vector`, `matrix`, `struct` and `ndarray` return.

use fieldnote_ir::Ty;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

use super::{Matrix, arguments};
use crate::limits::MAX_VALUE_DEPTH;
use crate::math::{Math, Shape};
use crate::types::Type;
use crate::value::Val;
use crate::{defaults, foreign};

/// A scalar type. `float` and `int` follow `ti.init`, also in types that were made before it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Element {
    Exact(Ty),
    Float,
    Int,
    Unsigned,
}

impl Element {
    #[inline]
    pub fn resolve(self) -> Ty {
        match self {
            Element::Exact(ty) => ty,
            Element::Float => defaults::float(),
            Element::Int => defaults::int(),
            Element::Unsigned => defaults::int().unsigned(),
        }
    }
}

/// A scalar type such as `ti.f32`. Calling it casts a value.
#[pyclass(frozen, module = "fieldnote._core")]
pub struct DataType(pub Element);

impl DataType {
    /// The one object for each type.
    pub fn of(py: Python, ty: Ty) -> Bound<DataType> {
        static ALL: PyOnceLock<[Py<DataType>; 12]> = PyOnceLock::new();
        let make = |ty| Py::new(py, DataType(Element::Exact(ty))).expect("memory for twelve objects");
        ALL.get_or_init(py, || Ty::ALL.map(make))[ty as usize].bind(py).clone()
    }

    /// Also reads `float`, `int`, `bool` and NumPy's scalar types.
    pub fn parse(object: &Bound<PyAny>) -> PyResult<Option<Element>> {
        let py = object.py();
        if let Ok(ty) = object.cast::<DataType>() {
            return Ok(Some(ty.get().0));
        }
        let builtins = [
            (py.get_type::<PyFloat>(), Element::Float),
            (py.get_type::<PyInt>(), Element::Int),
            (py.get_type::<PyBool>(), Element::Exact(Ty::U1)),
        ];
        if let Some((_, element)) = builtins.iter().find(|(class, _)| class.is(object)) {
            return Ok(Some(*element));
        }
        let class = object.cast::<PyType>().map_or_else(|_| object.get_type(), Bound::clone);
        match foreign::loaded(py, "numpy") {
            Some(numpy) if class.module()?.to_str()?.starts_with("numpy") => {
                let name = numpy.call_method1("dtype", (object,)).map(|dtype| dtype.to_string()).unwrap_or_default();
                Ok(Ty::ALL.into_iter().find(|&ty| DataType::numpy_name(ty) == name).map(Element::Exact))
            }
            _ => Ok(None),
        }
    }

    fn require(object: &Bound<PyAny>) -> PyResult<Element> {
        DataType::parse(object)?.map_or_else(|| fail!(TaichiTypeError, "{} is not a scalar type", object.repr()?), Ok)
    }

    pub fn numpy_name(ty: Ty) -> &'static str {
        [
            "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
            "float64",
        ][ty as usize]
    }
}

#[pymethods]
impl DataType {
    /// The scalar type that `float`, `int`, `bool` or a NumPy type stands for now.
    #[staticmethod]
    fn resolve<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, DataType>> {
        Ok(DataType::of(object.py(), DataType::require(object)?.resolve()))
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (values, keywords) = arguments(args, keywords)?;
        let class = Type::Numeric(self.0.resolve(), Shape::Scalar);
        Math::python().construct(&class, &values, &keywords)?.to_python(args.py())
    }

    /// The type's name, such as `f32`.
    #[pyo3(name = "to_string")]
    fn name(&self) -> &'static str {
        self.0.resolve().name()
    }

    fn __repr__(&self) -> &'static str {
        self.name()
    }

    /// Names the module's own object, so that copies and pickles keep its identity.
    fn __reduce__(&self) -> &'static str {
        if self.0 == Element::Unsigned { "default_uint" } else { self.name() }
    }

    /// The name of NumPy's type of the same kind.
    #[getter(numpy_name)]
    fn get_numpy_name(&self) -> &'static str {
        DataType::numpy_name(self.0.resolve())
    }

    /// The bytes in one scalar.
    #[getter]
    fn itemsize(&self) -> usize {
        self.0.resolve().bytes()
    }
}

/// A vector or matrix type. Calling it builds a value from numbers, lists and other vectors.
#[pyclass(frozen, eq, hash, module = "fieldnote._core")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MatrixType {
    pub element: Element,
    pub shape: Shape,
}

#[pymethods]
impl MatrixType {
    #[new]
    fn new(dtype: &Bound<PyAny>, shape: Vec<usize>) -> PyResult<Self> {
        Ok(MatrixType { element: DataType::require(dtype)?, shape: Shape::new(&shape)? })
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> (Bound<'py, DataType>, Vec<usize>) {
        (self.dtype(py), self.shape())
    }

    #[pyo3(signature = (*args))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (ty, mut math) = (self.element.resolve(), Math::python());
        let value = math.construct(&Type::Numeric(ty, self.shape), &arguments(args, None)?.0, &[])?;
        Matrix::wrap(args.py(), math.matrix(&value)?, Some(ty))
    }

    /// The number of rows.
    #[getter]
    fn n(&self) -> usize {
        self.shape.size().0
    }

    /// The number of columns, which is 1 for vectors.
    #[getter]
    fn m(&self) -> usize {
        self.shape.size().1
    }

    /// 1 for vectors and 2 for matrices.
    #[getter]
    fn ndim(&self) -> usize {
        self.shape.dims().len()
    }

    /// The type of the components.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, DataType> {
        DataType::of(py, self.element.resolve())
    }

    /// The same as `dtype`.
    fn element_type<'py>(&self, py: Python<'py>) -> Bound<'py, DataType> {
        self.dtype(py)
    }

    /// `[n]` for vectors and `[n, m]` for matrices.
    fn shape(&self) -> Vec<usize> {
        self.shape.dims().to_vec()
    }

    /// `(n,)` for vectors and `(n, m)` for matrices.
    fn get_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.shape())
    }

    pub fn __repr__(&self) -> String {
        let name = self.element.resolve().name();
        match self.shape {
            Shape::Matrix(n, m) => format!("MatrixType[{n},{m}, {name}]"),
            shape => format!("VectorType[{}, {name}]", shape.count()),
        }
    }
}

/// A struct type. Calling it builds a value, in which members that are left out are zero.
// The dict is left to the subclass in Python, for the reason that `Function::create` gives.
#[pyclass(frozen, subclass, weakref, module = "fieldnote._core")]
pub struct StructType {
    pub name: String,
    pub members: Vec<(Py<PyString>, Py<PyAny>)>,
    #[pyo3(get)]
    pub methods: Py<PyDict>,
    /// How many levels of structs it has, and how many scalars.
    size: (usize, usize),
}

#[pymethods]
impl StructType {
    #[new]
    fn new(name: String, members: &Bound<PyDict>, methods: Py<PyDict>) -> PyResult<Self> {
        let (mut checked, mut size) = (Vec::new(), (0, 0));
        for (key, ty) in members {
            let (depth, scalars) = match Type::parse(&ty)? {
                Some(Type::Struct(inner)) => inner.get().size,
                Some(Type::Numeric(_, shape)) => (0, shape.count()),
                _ => fail!(PyValueError, "Invalid data type {} of member '{key}'", ty.repr()?),
            };
            size = (size.0.max(depth + 1), size.1 + scalars.max(1));
            checked.push((PyString::intern(key.py(), key.extract()?).unbind(), ty.unbind()));
        }
        if size.0 >= MAX_VALUE_DEPTH || size.1 > Shape::LIMIT {
            fail!(
                PyValueError,
                "a struct must have fewer than {MAX_VALUE_DEPTH} levels, and {} scalars at most",
                Shape::LIMIT
            );
        }
        Ok(StructType { name, members: checked, methods, size })
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (values, keywords): (Vec<Val>, _) = arguments(args, keywords)?;
        Math::python().construct(&Type::Struct(this.clone()), &values, &keywords)?.to_python(this.py())
    }

    /// The type of each member, by name.
    #[getter(members)]
    fn get_members<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        pyo3::types::IntoPyDict::into_py_dict(self.members.iter().map(|(name, ty)| (name, ty)), py)
    }

    #[getter]
    fn __name__(&self) -> &str {
        &self.name
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let member = |(name, ty): &(Py<PyString>, Py<PyAny>)| Ok(format!("{name}={}", ty.bind(py).repr()?));
        Ok(format!("{}({})", self.name, self.members.iter().map(member).collect::<PyResult<Vec<_>>>()?.join(", ")))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.members.iter().try_for_each(|(_, ty)| visit.call(ty))?;
        visit.call(&self.methods)
    }
}

/// The annotation of an array parameter: what `ti.types.ndarray` returns.
#[pyclass(frozen, module = "fieldnote._core")]
#[derive(Clone, Copy)]
pub struct ArrayType {
    pub element: Option<Element>,
    /// An extent of zero stands for any.
    shape: Option<Shape>,
    pub ndim: Option<usize>,
    /// Whether an index out of range moves to the nearest element.
    pub clamp: bool,
    /// Whether no derivative passes through what is read from the array.
    pub is_constant: bool,
}

impl ArrayType {
    /// The elements that the annotation asks for. What it leaves open is taken from an argument's type and last axes.
    #[inline]
    pub fn wanted(&self, ty: Ty, axes: impl DoubleEndedIterator<Item = usize>) -> Option<(Ty, Shape)> {
        let mut given = axes.rev();
        let mut extent = |wanted: usize| given.next().filter(|_| wanted == 0).unwrap_or(wanted);
        let shape = match self.shape? {
            Shape::Scalar => Shape::Scalar,
            Shape::Vector(n) => Shape::Vector(extent(n)),
            Shape::Matrix(n, m) => {
                let m = extent(m);
                Shape::Matrix(extent(n), m)
            }
        };
        Some((self.element.map_or(ty, Element::resolve), shape))
    }
}

#[pymethods]
impl ArrayType {
    #[new]
    fn new(
        dtype: Option<&Bound<PyAny>>,
        shape: Option<Vec<usize>>,
        ndim: Option<usize>,
        clamp: bool,
        is_constant: bool,
    ) -> PyResult<Self> {
        let (element, shape) = match (dtype.map(Bound::cast::<MatrixType>), shape) {
            (Some(Ok(matrix)), None) => (Some(matrix.get().element), Some(matrix.get().shape)),
            (None, None) => (None, None),
            (_, shape) => (dtype.map(DataType::require).transpose()?, Some(Shape::new(&shape.unwrap_or_default())?)),
        };
        Ok(ArrayType { element, shape, ndim, clamp, is_constant })
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let dtype = self.element.map(|element| DataType::of(py, element.resolve()));
        let shape = self.shape.map(|shape| shape.dims().to_vec());
        (dtype, shape, self.ndim, self.clamp, self.is_constant).into_pyobject(py)
    }
}
