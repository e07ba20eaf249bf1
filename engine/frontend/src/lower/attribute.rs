//! `a.b` and `a[b]`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use super::arrays::{Array, Elements};
use super::{Lowerer, Staged};
use crate::error::KernelScopeError;
use crate::guards::Read;
use crate::library::Entry;
use crate::math::{Num, Shape, slice_positions};
use crate::objects::{DataType, Matrix};
use crate::syntax::Name;
use crate::value::{Object, Val};

/// The attributes that describe a vector or matrix, or a field of them.
fn dimension(shape: Shape, name: &str) -> Option<Num> {
    let value = match name {
        _ if shape == Shape::Scalar => return None,
        "n" => shape.size().0,
        "m" => shape.size().1,
        "ndim" => shape.dims().len(),
        _ => return None,
    };
    Some(Num::index(value))
}

impl<'py> Lowerer<'_, 'py> {
    /// A private name such as `__x`, as Python's compiler rewrote it inside its class.
    pub(super) fn mangled(&mut self, name: &Name) -> PyResult<Bound<'py, PyString>> {
        let py = self.py;
        if name.text.starts_with("__") && !name.text.ends_with("__") {
            let names = self.frame().function.get().python.bind(py).getattr("__code__")?.getattr("co_names")?;
            let names: Vec<Bound<PyString>> = names.extract()?;
            let path = self.frame().function.get().python.bind(py).getattr("__code__")?.getattr("co_qualname")?;
            let path: String = path.extract()?;
            let mut spellings =
                path.rsplit('.').map(|class| format!("_{}{}", class.trim_start_matches('_'), name.text));
            if let Some(found) = spellings.find_map(|it| names.iter().find(|&known| *known == *it).cloned()) {
                return Ok(found);
            }
        }
        Ok(name.object.bind(py).clone())
    }

    pub(super) fn attribute(&mut self, base: &Val<'py>, key: &Bound<'py, PyString>) -> PyResult<Val<'py>> {
        let (py, name) = (self.py, key.to_str()?);
        let method = || Ok(Staged::Method(base.clone(), key.clone()).into());
        match (base, base.staged(), base.shape()) {
            (Val::Object(_), ..) if base.text().is_some() && name == "format" => return method(),
            (Val::Object(object), ..) => return self.object_attribute(object, key),
            (_, Some(Staged::Array(array)), _) => return self.array_attribute(base, array, key),
            (_, Some(Staged::Instance(instance)), _) => return self.instance_attribute(base, instance, key),
            (_, _, Some(shape)) => {
                if let Some(value) = dimension(shape, name) {
                    return Ok(value.into());
                }
                if let Some(picked) = shape.swizzle(name)?.filter(|_| shape != Shape::Scalar) {
                    return self.pick(base, picked);
                }
                match Entry::method(name) {
                    Some(entry) if !entry.is_method() => {
                        return Ok(Val::constant(py.get_type::<Matrix>().getattr(key)?));
                    }
                    Some(_) => return method(),
                    None if name == "fill" => return method(),
                    None if name == "dtype" => {
                        let loaded = self.load(base.clone())?;
                        let mat = self.math.matrix(&loaded)?;
                        return Ok(Val::constant(DataType::of(py, self.math.common_type(&mat.items))));
                    }
                    None => {}
                }
            }
            (Val::Struct(record), ..) => {
                if let Some(member) = record.get(name) {
                    return Ok(member.clone());
                }
                if let Some(class) =
                    record.class.as_ref().filter(|class| class.get().methods.bind(py).contains(key).unwrap_or(false))
                {
                    let class = Object { register: Some(self.reader.locate(class)?), bound: class.clone().into_any() };
                    let Val::Object(methods) = self.python_attribute(&class, intern!(py, "methods"))? else {
                        unreachable!("a dict is an object")
                    };
                    let found = self.python_item(&methods, &Val::constant(key.clone()))?;
                    return self.bind_method(found, base);
                }
            }
            (Val::List(_) | Val::Dict(_), ..)
                if ["append", "extend", "keys", "values", "items", "get"].contains(&name) =>
            {
                return method();
            }
            _ => {}
        }
        if base.is_dynamic() || matches!(base, Val::Struct(_) | Val::List(_) | Val::Dict(_)) {
            fail!(TaichiSyntaxError, "{} has no attribute '{name}'", self.load(base.clone())?.describe());
        }
        let getattr = Val::constant(py.import("builtins")?.getattr("getattr")?);
        self.python_call(&getattr, &[base.clone(), Val::constant(key.clone())], &Vec::new())
    }

    /// What an entry of a class gives for an instance: a bound method, a property's value, or itself.
    pub(super) fn bind_method(&mut self, found: Val<'py>, receiver: &Val<'py>) -> PyResult<Val<'py>> {
        let (py, Val::Object(object)) = (self.py, &found) else { return Ok(found) };
        match object.bound.get_type().name()?.to_str()? {
            "property" => {
                let getter = self.python_attribute(object, intern!(py, "fget"))?;
                self.inline(&getter, vec![receiver.clone()], Vec::new(), true)
            }
            "staticmethod" => self.python_attribute(object, intern!(py, "__func__")),
            _ if object.bound.is_callable() => Ok(Staged::Bound(found, receiver.clone()).into()),
            _ => Ok(found),
        }
    }

    /// An entry of an object's class, bound to the object without running any of its code in Python.
    pub(super) fn class_attribute(&mut self, object: &Object<'py>, key: &Bound<'py, PyString>) -> PyResult<Val<'py>> {
        let class = self.python_attribute(object, intern!(self.py, "__class__"))?;
        let found = self.attribute(&class, key)?;
        self.bind_method(found, &Val::Object(object.clone()))
    }

    fn object_attribute(&mut self, object: &Object<'py>, key: &Bound<'py, PyString>) -> PyResult<Val<'py>> {
        match self.python_attribute(object, key) {
            // A property that touches a field or calls a ti.func belongs in the kernel.
            Err(error) if error.is_instance_of::<KernelScopeError>(self.py) => self.class_attribute(object, key),
            result => result,
        }
    }

    fn array_attribute(
        &mut self,
        base: &Val<'py>,
        array: &Array<'py>,
        key: &Bound<'py, PyString>,
    ) -> PyResult<Val<'py>> {
        let name = key.to_str()?;
        let found = match (&array.elements, name) {
            (Elements::Struct(members), _) if members.get(name).is_some() => members.get(name).cloned(),
            (_, "grad" | "dual") => return self.derivative(array, key),
            (_, "shape") => Some(Val::numbers(array.shape.iter().copied())),
            (_, "fill") => Some(Staged::Method(base.clone(), key.clone()).into()),
            (Elements::Numeric { place, .. }, "dtype") => Some(Val::constant(DataType::of(self.py, place.ty))),
            // As in Taichi, an argument's is a method.
            (_, "element_shape") if array.object.is_none() => Some(Staged::Method(base.clone(), key.clone()).into()),
            (Elements::Numeric { place, .. }, "element_shape") => {
                Some(Val::numbers(place.shape.dims().into_iter().map(Num::index)))
            }
            (Elements::Numeric { place, .. }, _) => dimension(place.shape, name).map(Val::Num),
            _ => None,
        };
        match (found, array.object.as_ref().and_then(|object| object.register)) {
            (Some(found), _) => Ok(found),
            (None, Some(register)) => self.read(Read::Attribute(register, key.clone().unbind())),
            _ => fail!(TaichiSyntaxError, "an ndarray has no attribute '{name}' in a kernel"),
        }
    }

    pub(super) fn subscript(&mut self, base: &Val<'py>, key: &Val<'py>) -> PyResult<Val<'py>> {
        match (base, base.staged(), base.shape()) {
            (_, Some(Staged::Array(array)), _) => {
                let key = self.concrete(key)?;
                self.list(base, array, &key)?.map_or_else(|| self.element(array, &key), Ok)
            }
            (_, _, Some(shape)) if shape != Shape::Scalar => {
                let (key, mut indices) = (self.concrete(key)?, SmallVec::new());
                self.math.indices(&key, &mut indices)?;
                if key.any(&|part| matches!(part, Val::Slice(bounds) if bounds[..2].iter().flatten().any(|&at| at < 0)))
                {
                    fail!(TaichiSyntaxError, "Negative indices are not supported in Taichi kernels.");
                }
                // A vector may be indexed as the one column that it is, and such a column as a vector.
                if let (Shape::Matrix(_, 1), 1) = (shape, indices.len()) {
                    indices.push(crate::math::Index::At(Num::int(0)));
                }
                self.pick(base, shape.subscript(&indices)?)
            }
            (Val::Dict(_), ..) if key.is_live() => self.subscript(base, &self.settled(key)?),
            (Val::Dict(entries), ..) => match self.find_key(&entries.borrow(), key)? {
                Some(position) => Ok(entries.borrow()[position].1.clone()),
                None => fail!(TaichiIndexError, "the dict has no such key, or the key is not known at compile time"),
            },
            (Val::Struct(_), ..) if key.text().is_some() => {
                self.attribute(base, &key.text().cloned().expect("checked"))
            }
            (Val::Tuple(_) | Val::List(_), ..) | (_, Some(Staged::Space(_)), _) => self.list_item(base, key),
            (Val::Object(object), ..) => self.object_item(object, key),
            (_, Some(Staged::Instance(instance)), _) if let Some(items) = instance.items() => {
                self.list_item(&Val::list(items), key)
            }
            _ if let Some(item) = self.overloaded("getitem", &[base, key])? => Ok(item),
            _ => fail!(TaichiTypeError, "{} cannot be indexed", self.load(base.clone())?.describe()),
        }
    }

    fn object_item(&mut self, object: &Object<'py>, key: &Val<'py>) -> PyResult<Val<'py>> {
        let getitem = intern!(self.py, "__getitem__");
        let is_custom = object.bound.get_type().getattr_opt(getitem)?.is_some_and(|method| {
            method.is_instance_of::<pyo3::types::PyFunction>() || method.is_instance_of::<crate::objects::Function>()
        });
        let known = key.map_parts(|part| Ok(self.known(part)))?.unwrap_or_else(|| self.known(key));
        if !known.is_dynamic() {
            match self.python_item(object, &known) {
                Err(error) if is_custom && error.is_instance_of::<KernelScopeError>(self.py) => {}
                result => return result,
            }
        }
        if is_custom {
            let method = self.class_attribute(object, getitem)?;
            return self.call(&method, vec![key.clone()], Vec::new());
        }
        match self.concrete(&Val::Object(object.clone()))? {
            list @ Val::List(_) => self.list_item(&list, key),
            other => fail!(TaichiTypeError, "{} cannot be indexed with a run-time value", other.describe()),
        }
    }

    /// An integer constant as a Python number, and anything else as it is.
    fn known(&self, value: &Val<'py>) -> Val<'py> {
        match value {
            Val::Num(number @ (Num::Ir(_) | Num::Live(_))) => {
                self.math.known_int(*number).map_or(value.clone(), |known| Num::int(known).into())
            }
            _ => value.clone(),
        }
    }

    fn list_item(&mut self, list: &Val<'py>, key: &Val<'py>) -> PyResult<Val<'py>> {
        let position = |index: i128, length: usize| {
            let from_start = usize::try_from(if index < 0 { index + length as i128 } else { index }).ok();
            from_start
                .filter(|&at| at < length)
                .map_or_else(|| fail!(TaichiIndexError, "index {index} is outside a list of {length}"), Ok)
        };
        match (list, self.known(key)) {
            (Val::List(items), Val::Num(index)) if let Some(index) = index.as_int() => {
                let items = items.borrow();
                Ok(items[position(index, items.len())?].clone())
            }
            (_, Val::Num(index)) if let Some(index) = index.as_int() => {
                let items = self.items(list)?;
                Ok(items[position(index, items.len())?].clone())
            }
            (_, Val::Slice(bounds)) => {
                let items = self.items(list)?;
                let picked: Vec<_> =
                    slice_positions(*bounds, items.len())?.into_iter().map(|at| items[at].clone()).collect();
                Ok(if let Val::Tuple(_) = list { Val::Tuple(picked.into()) } else { Val::list(picked) })
            }
            // A list of numbers or of vectors can be read like a matrix.
            _ => {
                let (loaded, mut indices) = (self.load(list.clone())?, SmallVec::new());
                let loaded = self.concrete(&loaded)?;
                let Ok(mat) = self.math.matrix(&loaded) else {
                    fail!(
                        TaichiTypeError,
                        "only a list of numbers or vectors can be indexed at run time: loop with ti.static"
                    )
                };
                self.math.indices(key, &mut indices)?;
                indices.resize(indices.len().max(mat.shape.dims().len()), crate::math::Index::Slice([None; 3]));
                let picked = mat.shape.subscript(&indices)?;
                self.pick(&mat.into(), picked)
            }
        }
    }
}
