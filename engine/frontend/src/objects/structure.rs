//! `ti.Struct` in Python scope.

use fieldnote_ir::Ty;
use pyo3::exceptions::{PyAttributeError, PyKeyError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

use super::cell::Cell;
use super::{Matrix, Method, StructType, arguments};
use crate::math::{Math, Shape};
use crate::types::Type;
use crate::value::{Record, Val};

type Any<'py> = Bound<'py, PyAny>;

#[expect(clippy::large_enum_variant, reason = "most members are scalars, and a box would cost each an allocation")]
pub(super) enum Member {
    /// A scalar, with its type if it has one.
    Scalar(Cell, Option<Ty>),
    /// A matrix or another struct.
    Compound(Py<PyAny>),
}

/// Named members: `ti.Struct(mass=1.0, pos=ti.Vector([0.0, 0.0]))`, or the same from a dict.
#[pyclass(subclass, module = "fieldnote")]
pub struct Struct {
    pub(super) class: Option<Py<StructType>>,
    pub(super) members: Vec<(Py<PyString>, Member)>,
}

impl Member {
    fn new<'py>(py: Python<'py>, value: &Val<'py>, ty: Option<Ty>) -> PyResult<Member> {
        Ok(match value {
            Val::Num(number) => Member::Scalar(Cell::detached((*number).into()), ty),
            Val::Mat(mat) => Member::Compound(Matrix::wrap(py, (**mat).clone(), ty)?.unbind()),
            other => Member::Compound(other.to_python(py)?.unbind()),
        })
    }

    fn get<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        match self {
            Member::Scalar(cell, _) => cell.item(py, 0)?.to_python(py),
            Member::Compound(object) => Ok(object.bind(py).clone()),
        }
    }
}

impl Struct {
    fn from_record<'py>(py: Python<'py>, record: &Record<'py>) -> PyResult<Struct> {
        let types = record.class.as_ref().map(Type::members).transpose()?.unwrap_or_default();
        let members = record.members.iter().enumerate().map(|(position, (name, value))| {
            let ty = if let Some((_, Type::Numeric(ty, _))) = types.get(position) { Some(*ty) } else { None };
            Ok((name.clone().unbind(), Member::new(py, value, ty)?))
        });
        Ok(Struct { class: record.class.clone().map(Bound::unbind), members: members.collect::<PyResult<_>>()? })
    }

    pub fn wrap<'py>(py: Python<'py>, record: &Record<'py>) -> PyResult<Any<'py>> {
        Ok(Bound::new(py, Struct::from_record(py, record)?)?.into_any())
    }

    pub fn read<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        let members =
            self.members.iter().map(|(name, member)| Ok((name.bind(py).clone(), Val::from_python(&member.get(py)?)?)));
        let class = self.class.as_ref().map(|class| class.bind(py).clone());
        Ok(Record { class, members: members.collect::<PyResult<_>>()? })
    }

    pub fn class(&self) -> Option<&Py<StructType>> {
        self.class.as_ref()
    }

    pub fn names(&self) -> impl Iterator<Item = &Py<PyString>> {
        self.members.iter().map(|(name, _)| name)
    }

    pub fn member<'py>(&self, py: Python<'py>, position: usize) -> PyResult<Any<'py>> {
        self.members[position].1.get(py)
    }

    fn position(&self, name: &Bound<PyString>) -> Option<usize> {
        let keys = || self.members.iter().map(|(key, _)| key);
        keys()
            .position(|key| key.is(name))
            .or_else(|| keys().position(|key| key.to_str(name.py()).ok() == name.to_str().ok()))
    }

    /// Sets a member in place, so that the field which it may belong to changes too.
    fn assign(this: &Bound<Self>, position: usize, value: &Any) -> PyResult<()> {
        let (py, new) = (this.py(), Val::from_python(value)?);
        let compound = match &mut this.try_borrow_mut()?.members[position].1 {
            Member::Compound(object) => object.bind(py).clone(),
            Member::Scalar(cell, ty) => {
                let item = Math::python().fit(&new, ty.unwrap_or(Ty::F64), Shape::Scalar)?.items[0];
                return cell.write(py, 0, item, *ty);
            }
        };
        compound.call_method1(pyo3::intern!(py, "fill"), (value,)).map(drop)
    }
}

#[pymethods]
impl Struct {
    #[new]
    #[pyo3(signature = (*args, **keywords))]
    fn new<'py>(args: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Self> {
        let (values, keywords) = arguments(args, keywords)?;
        let record = Math::python().new_struct(&values, &keywords)?.record().expect("it is a struct");
        Struct::from_record(args.py(), &record)
    }

    /// Members come first, so that one may be called `keys` or `items`.
    fn __getattribute__<'py>(this: &Bound<'py, Self>, name: &Bound<'py, PyString>) -> PyResult<Any<'py>> {
        let (py, record) = (this.py(), this.try_borrow()?);
        if let Some(position) = record.position(name) {
            return record.members[position].1.get(py);
        }
        let method = record.class.as_ref().map(|class| class.get().methods.bind(py).get_item(name)).transpose()?;
        match method.flatten() {
            Some(method) if method.hasattr(pyo3::intern!(py, "__get__"))? => method.call_method1("__get__", (this,)),
            Some(method) => Method::bind(method, None),
            None => py.get_type::<PyAny>().call_method1(pyo3::intern!(py, "__getattribute__"), (this, name)),
        }
    }

    fn __setattr__(this: &Bound<Self>, name: &Bound<PyString>, value: &Any) -> PyResult<()> {
        let position = this.try_borrow()?.position(name);
        let position =
            position.ok_or_else(|| PyAttributeError::new_err(format!("the struct has no member '{name}'")))?;
        Struct::assign(this, position, value)
    }

    fn __getitem__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Any<'py>> {
        self.members[self.position(name).ok_or_else(|| PyKeyError::new_err(name.to_string()))?].1.get(name.py())
    }

    fn __setitem__(this: &Bound<Self>, name: &Bound<PyString>, value: &Any) -> PyResult<()> {
        Struct::__setattr__(this, name, value)
    }

    /// Sets every member to a number, or to the member of the same name in another struct or a dict.
    fn fill(this: &Bound<Self>, val: &Any) -> PyResult<()> {
        let is_number = matches!(Val::from_python(val)?, Val::Num(_));
        let keys = this.try_borrow()?.keys(this.py())?;
        keys.iter().enumerate().try_for_each(|(position, key)| {
            Struct::assign(this, position, &if is_number { val.clone() } else { val.get_item(key)? })
        })
    }

    /// The names of the members.
    #[getter]
    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        Ok(self.entries(py)?.keys())
    }

    /// Each member's name and value.
    #[getter]
    fn items<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        Ok(self.entries(py)?.items())
    }

    /// The members, by name.
    #[getter]
    fn entries<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        self.members.iter().try_for_each(|(name, member)| dict.set_item(name, member.get(py)?))?;
        Ok(dict)
    }

    /// The members as a dict of numbers, lists and dicts.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for (name, member) in &self.members {
            match &member.get(py)? {
                value if let Ok(matrix) = value.cast::<Matrix>() => {
                    dict.set_item(name, matrix.try_borrow()?.to_list(py)?)
                }
                value if let Ok(inner) = value.cast::<Struct>() => {
                    dict.set_item(name, inner.try_borrow()?.to_dict(py)?)
                }
                value => dict.set_item(name, value),
            }?;
        }
        Ok(dict)
    }

    fn __len__(&self) -> usize {
        self.members.len()
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.entries(py)?.values().try_iter()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(self.to_dict(py)?.to_string())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Any<'py>, Bound<'py, PyTuple>)> {
        let entries = self.entries(py)?;
        Ok(match &self.class {
            Some(class) => (class.bind(py).clone().into_any(), entries.values().to_tuple()),
            None => (Bound::<PyType>::into_any(py.get_type::<Struct>()), PyTuple::new(py, [entries])?),
        })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        for (_, member) in &self.members {
            if let Member::Compound(object) = member {
                visit.call(object)?;
            }
        }
        visit.call(&self.class)
    }
}
