//! Instances of the user's Python classes that hold run-time values, and the operators that classes define.

use std::cell::RefCell;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFunction, PyString};

use super::{Lowerer, Staged};
use crate::library::Keywords;
use crate::objects::Function;
use crate::value::{Object, Val};

/// It exists only at compile time: its attributes are names for values, as in a plain Python function.
pub struct Instance<'py> {
    pub class: Val<'py>,
    attributes: RefCell<Keywords<'py>>,
    /// The [`Lowerer::depth`] that it was made at.
    depth: usize,
}

impl<'py> Instance<'py> {
    /// The members of a named tuple.
    pub fn items(&self) -> Option<Vec<Val<'py>>> {
        let is_tuple = self.class.object()?.hasattr("_fields").ok()?;
        is_tuple.then(|| self.attributes.borrow().iter().map(|(_, value)| value.clone()).collect())
    }
}

fn is_inlinable(method: Option<Bound<PyAny>>) -> bool {
    method.is_some_and(|method| method.is_instance_of::<PyFunction>() || method.is_instance_of::<Function>())
}

impl<'py> Lowerer<'_, 'py> {
    /// Calls a class, or gives `None` if its constructor is not written in Python.
    pub(super) fn instantiate(
        &mut self,
        class: &Object<'py>,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<Option<Val<'py>>> {
        let (py, (args, keywords)) = (self.py, self.loaded(args, keywords)?);
        let init = class.bound.getattr_opt(intern!(py, "__init__"))?;
        let make = |depth, attributes: Keywords<'py>| {
            Val::from(Staged::Instance(Instance {
                class: Val::Object(class.clone()),
                attributes: attributes.into(),
                depth,
            }))
        };
        // The constructors of dataclasses and named tuples have no source, and only store their arguments.
        let is_generated = match init.as_ref().and_then(|init| init.getattr("__code__").ok()) {
            Some(code) => code.getattr("co_qualname")?.extract::<String>()?.starts_with("__create_fn__"),
            None => class.bound.hasattr("_fields")?,
        };
        if is_generated && !class.bound.hasattr("__post_init__")? {
            let names = self
                .python_attribute(class, intern!(py, "__match_args__"))?
                .to_python(py)?
                .extract::<Vec<Bound<PyString>>>()?;
            let mut attributes = Keywords::new();
            for (value, name) in Function::arrange(&names, args, keywords)?.into_iter().zip(names) {
                let value = match value {
                    Some(value) => value,
                    None if class.bound.hasattr("_fields")? => {
                        let defaults = self.python_attribute(class, intern!(py, "_field_defaults"))?;
                        self.subscript(&defaults, &Val::constant(name.clone()))?
                    }
                    None => self.python_attribute(class, &name)?,
                };
                attributes.push((name, value));
            }
            return Ok(Some(make(self.depth, attributes)));
        }
        if !is_inlinable(init) {
            return Ok(None);
        }
        let (instance, init) = (make(self.depth, Vec::new()), self.python_attribute(class, intern!(py, "__init__"))?);
        self.inline(&init, [vec![instance.clone()], args].concat(), keywords, true)?;
        Ok(Some(instance))
    }

    pub(super) fn instance_attribute(
        &mut self,
        whole: &Val<'py>,
        instance: &Instance<'py>,
        key: &Bound<'py, PyString>,
    ) -> PyResult<Val<'py>> {
        let name = key.to_str()?;
        if let Some((_, value)) = instance.attributes.borrow().iter().find(|(known, _)| known == name) {
            return Ok(value.clone());
        }
        let found = self.attribute(&instance.class, key)?;
        self.bind_method(found, whole)
    }

    pub(super) fn set_instance_attribute(
        &mut self,
        whole: &Val<'py>,
        instance: &Instance<'py>,
        key: Bound<'py, PyString>,
        value: &Val<'py>,
    ) -> PyResult<()> {
        if let Some(found) = instance.class.object().map(|class| class.getattr_opt(&key)).transpose()?.flatten()
            && found.get_type().name()? == "property"
        {
            let property = self.attribute(&instance.class, &key)?;
            let setter = self.attribute(&property, intern!(self.py, "fset"))?;
            return self.inline(&setter, vec![whole.clone(), value.clone()], Vec::new(), true).map(drop);
        }
        if self.depth != instance.depth {
            fail!(
                TaichiSyntaxError,
                "a Python object cannot be changed under a run-time condition or loop: make its class a @ti.dataclass"
            );
        }
        let (mut attributes, name) = (instance.attributes.borrow_mut(), key.to_str()?.to_owned());
        match attributes.iter_mut().find(|(known, _)| *known == *name) {
            Some(attribute) => attribute.1 = value.clone(),
            None => attributes.push((key, value.clone())),
        }
        Ok(())
    }

    /// Inlines a special method such as `__add__` of the first operand's class, if that is the user's and has one.
    pub(super) fn overloaded(&mut self, name: &str, operands: &[&Val<'py>]) -> PyResult<Option<Val<'py>>> {
        let (py, receiver) = (self.py, operands[0]);
        let key = PyString::intern(py, &format!("__{}__", name.trim_end_matches('_')));
        let found = match (receiver, receiver.staged()) {
            (Val::Struct(record), _) => {
                record.class.as_ref().map(|class| class.get().methods.bind(py).get_item(&key)).transpose()?.flatten()
            }
            (Val::Object(object), _) => object.bound.get_type().getattr_opt(&key)?,
            (_, Some(Staged::Instance(instance))) => {
                instance.class.object().map(|class| class.getattr_opt(&key)).transpose()?.flatten()
            }
            _ => None,
        };
        if !is_inlinable(found) {
            return Ok(None);
        }
        let method = match receiver {
            Val::Object(object) => self.class_attribute(object, &key)?,
            _ => self.attribute(receiver, &key)?,
        };
        self.call_in_kernel(&method, operands[1..].iter().map(|&operand| operand.clone()).collect(), Vec::new())
            .map(Some)
    }
}
