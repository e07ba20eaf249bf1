//! The base class of fields and ndarrays: what they hold, and access to their elements from Python.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fieldnote_runtime::Layout;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use super::cell::Cell;
use super::structure::Member;
use super::{DataType, Matrix, Struct, StructType};
use crate::gradient;
use crate::math::{Index, Math, Num, Shape};
use crate::session;
use crate::storage::{Placement, Storage};
use crate::types::Type;
use crate::value::Val;

type Any<'py> = Bound<'py, PyAny>;

pub enum Contents {
    /// Scalars, vectors or matrices, or one component of them.
    Numeric {
        storage: Arc<Storage>,
        component: Option<usize>,
    },
    Struct {
        class: Py<StructType>,
        members: Vec<Py<FieldBase>>,
    },
}

#[pyclass(frozen, subclass, weakref, module = "fieldnote._core")]
pub struct FieldBase {
    pub contents: Contents,
    pub is_ndarray: bool,
}

static LIVING: AtomicUsize = AtomicUsize::new(0);

/// The number of field and ndarray objects.
#[pyfunction]
pub fn living_field_count() -> usize {
    LIVING.load(Relaxed)
}

impl Drop for FieldBase {
    fn drop(&mut self) {
        LIVING.fetch_sub(1, Relaxed);
    }
}

impl FieldBase {
    /// The storage of the field, or of its first member, which has the same shape.
    pub fn first_storage(&self) -> &Arc<Storage> {
        match &self.contents {
            Contents::Numeric { storage, .. } => storage,
            Contents::Struct { members, .. } => members[0].get().first_storage(),
        }
    }

    /// The storage of a field that has all of one to itself.
    pub fn storage(&self) -> PyResult<&Arc<Storage>> {
        match &self.contents {
            Contents::Numeric { storage, component: None } => Ok(storage),
            _ => fail!(PyTypeError, "this needs a whole field of scalars, vectors or matrices"),
        }
    }

    pub fn element(&self) -> Shape {
        self.storage().map_or(Shape::Scalar, |storage| storage.element)
    }

    #[inline]
    fn indices(&self, key: &Any) -> PyResult<SmallVec<[i64; 4]>> {
        if session::in_kernel() {
            fail!(KernelScopeError, "a kernel cannot read or write a field's elements through Python code");
        }
        let plain = |index: &Any| index.cast_exact::<PyInt>().ok().and_then(|index| index.extract::<i64>().ok());
        let quick = match key.cast_exact::<PyTuple>() {
            Ok(tuple) => tuple.iter_borrowed().map(|index| plain(&index)).collect(),
            Err(_) => plain(key).map(|index| smallvec::smallvec![index]),
        };
        let indices: SmallVec<_> = quick.map_or_else(|| FieldBase::unusual_indices(key), Ok)?;
        let (given, wanted) = (indices.len(), self.first_storage().placement()?.offset.len());
        if given != wanted {
            if self.is_ndarray {
                fail!(TaichiIndexError, "{wanted}d ndarray indexed with {given}d indices");
            }
            fail!(
                OutOfBoundsError,
                "{wanted}d field indexed with {given}d indices. Slicing is not supported on ti.field"
            );
        }
        Ok(indices)
    }

    fn unusual_indices(key: &Any) -> PyResult<SmallVec<[i64; 4]>> {
        let mut indices = SmallVec::new();
        Math::python().indices(&Val::from_python(key)?, &mut indices)?;
        let number = |index| match index {
            Index::At(index) => Ok(index.as_int().and_then(|index| index.try_into().ok()).unwrap_or(i64::MAX)),
            Index::Slice(_) => fail!(
                PyTypeError,
                "Detected illegal element of type: slice. Please be aware that slicing a ti.field is not supported so \
                 far. Slice `np.asarray(field)` or `field.to_numpy()` instead."
            ),
        };
        indices.into_iter().map(number).collect()
    }

    fn view<'py>(&self, py: Python<'py>, indices: &[i64]) -> PyResult<Member> {
        Ok(match &self.contents {
            Contents::Numeric { storage, component } => {
                let at = storage.locate(indices, *component)?;
                // The view may only be assigned to. Any use of its values reads them again.
                let cell = gradient::unobserved(|| Cell::new(py, storage, at, self.element()))?;
                match cell.shape() {
                    Shape::Scalar => Member::Scalar(cell, Some(storage.ty)),
                    _ => Member::Compound(Matrix::of_cell(py, cell, Some(storage.ty))?.unbind()),
                }
            }
            Contents::Struct { class, members } => {
                let members = (class.get().members.iter().zip(members))
                    .map(|((name, _), member)| Ok((name.clone_ref(py), member.get().view(py, indices)?)));
                let record = Struct { class: Some(class.clone_ref(py)), members: members.collect::<PyResult<_>>()? };
                Member::Compound(Py::new(py, record)?.into_any())
            }
        })
    }

    /// Zeroes the floats of an element that share an exponent, whose old values would cost the new ones digits.
    fn clear_shared(&self, py: Python, indices: &[i64]) -> PyResult<()> {
        match &self.contents {
            Contents::Numeric { storage, component } if storage.member().is_some_and(|it| it.shares_exponent()) => {
                let at = storage.locate(indices, *component)?;
                (0..self.element().count()).try_for_each(|position| storage.write(py, at, position, Num::int(0)))
            }
            Contents::Numeric { .. } => Ok(()),
            Contents::Struct { members, .. } => members.iter().try_for_each(|it| it.get().clear_shared(py, indices)),
        }
    }

    fn write(&self, py: Python, indices: &[i64], value: &Val) -> PyResult<()> {
        match &self.contents {
            Contents::Numeric { storage, component } => {
                let at = storage.locate(indices, *component)?;
                let items = Math::python().fit(value, storage.ty, self.element())?.items;
                self.clear_shared(py, indices)?;
                items.into_iter().enumerate().try_for_each(|(position, item)| storage.write(py, at, position, item))
            }
            Contents::Struct { members, .. } => {
                let record = value.record().expect("the value was converted to this struct");
                self.clear_shared(py, indices)?;
                members
                    .iter()
                    .zip(&record.members)
                    .try_for_each(|(member, (_, value))| member.get().write(py, indices, value))
            }
        }
    }
}

#[pymethods]
impl FieldBase {
    /// `element` is a type, or a field whose component at position `parts` this one is. A struct's `parts` are the
    /// fields of its members.
    #[new]
    #[pyo3(signature = (element, parts=None, *, ndarray=false))]
    fn new(element: &Any, parts: Option<&Any>, ndarray: bool) -> PyResult<Self> {
        let contents = match (element.cast::<FieldBase>(), parts) {
            (Ok(whole), Some(position)) => {
                let (storage, position) = (whole.get().storage()?.clone(), position.extract()?);
                if position >= storage.element.count() {
                    fail!(PyIndexError, "the field's elements have no such component");
                }
                Contents::Numeric { storage, component: Some(position) }
            }
            _ => match (Type::of(element)?, parts.map(|parts| parts.extract::<Vec<Py<FieldBase>>>()).transpose()?) {
                (Type::Numeric(ty, shape), None) => {
                    Contents::Numeric { storage: Storage::new(ty, shape), component: None }
                }
                (Type::Struct(class), Some(members)) if (1..=class.get().members.len()).contains(&members.len()) => {
                    Contents::Struct { class: class.unbind(), members }
                }
                _ => fail!(TaichiTypeError, "a field cannot hold elements of type {}", element.repr()?),
            },
        };
        LIVING.fetch_add(1, Relaxed);
        Ok(FieldBase { contents, is_ndarray: ndarray })
    }

    /// Fixes the shape. `order` lists the axes from the slowest to the fastest. Without `interleave`, the engine
    /// keeps each component in a plane of its own.
    fn _place(&self, shape: Vec<u64>, offset: Vec<i64>, order: Vec<usize>, interleave: bool) -> PyResult<()> {
        let storage = self.first_storage();
        let mut axes = order.clone();
        axes.sort_unstable();
        if offset.len() != shape.len() || !axes.into_iter().eq(0..shape.len()) {
            fail!(PyValueError, "the shape, offset and order do not agree");
        }
        let dims: Vec<u64> = storage.element.dims().iter().map(|&dim| dim as u64).collect();
        let layout = if interleave {
            let order: Vec<usize> = order.iter().copied().chain(shape.len()..shape.len() + dims.len()).collect();
            Layout::field(storage.ty, &[shape, dims].concat(), &[], Some(&order))
        } else {
            Layout::field(storage.ty, &shape, &dims, Some(&order))
        };
        storage.place(Placement { layout, element: storage.element, offset, order, identity: 0 })
    }

    fn _allocate(&self, py: Python) -> PyResult<()> {
        self.first_storage().memory(py).map(drop)
    }

    fn _free(&self) {
        self.first_storage().free();
    }

    /// The device and the bytes that the field has there, unless it has none.
    #[getter]
    fn _memory(&self) -> Option<(&'static str, u64)> {
        let memory = self.storage().ok()?.allocated()?.memory().ok()?;
        Some((memory.arch().name(), memory.bytes()))
    }

    #[getter]
    fn _address(&self, py: Python) -> PyResult<u64> {
        Ok(self.first_storage().memory(py)?.address())
    }

    #[getter]
    fn _is_placed(&self) -> bool {
        self.first_storage().placed().is_some()
    }

    #[getter]
    fn _offset(&self) -> PyResult<Vec<i64>> {
        Ok(self.first_storage().placement()?.offset.clone())
    }

    #[getter]
    fn _order(&self) -> PyResult<Vec<usize>> {
        Ok(self.first_storage().placement()?.order.clone())
    }

    /// The number of cells along each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.first_storage().placement()?.shape())
    }

    /// The type of the scalars, or the struct type of a struct field.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Any<'py> {
        match &self.contents {
            Contents::Numeric { storage, .. } => DataType::of(py, storage.ty).into_any(),
            Contents::Struct { class, .. } => class.bind(py).clone().into_any(),
        }
    }

    /// `()` for scalars, `(n,)` for vectors and `(n, m)` for matrices.
    #[getter]
    fn element_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.element().dims())
    }

    fn __getitem__<'py>(&self, key: &Any<'py>) -> PyResult<Any<'py>> {
        let (py, indices) = (key.py(), self.indices(key)?);
        if let (Contents::Numeric { storage, component }, Shape::Scalar) = (&self.contents, self.element()) {
            let at = storage.locate(&indices, *component)?;
            session::settle(py)?;
            return Num::from(storage.get(py, at)?).to_python(py);
        }
        match self.view(py, &indices)? {
            Member::Compound(object) => Ok(object.into_bound(py)),
            Member::Scalar(..) => unreachable!("scalars were read above"),
        }
    }

    fn __setitem__(&self, key: &Any, value: &Any) -> PyResult<()> {
        let (py, indices) = (key.py(), self.indices(key)?);
        match (&self.contents, Num::from_builtin(value)?) {
            (Contents::Numeric { storage, component }, Some(number)) if self.element() == Shape::Scalar => {
                storage.write(py, storage.locate(&indices, *component)?, 0, number)
            }
            (Contents::Struct { class, .. }, _) => {
                let class = Type::Struct(class.bind(value.py()).clone());
                self.write(py, &indices, &Math::python().convert(&Val::from_python(value)?, &class)?)
            }
            _ => self.write(py, &indices, &Val::from_python(value)?),
        }
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        if let Contents::Struct { class, members } = &self.contents {
            visit.call(class)?;
            members.iter().try_for_each(|member| visit.call(member))?;
        }
        Ok(())
    }
}
