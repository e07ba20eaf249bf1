//! Built-in functions in Python scope, and functions bound to an object.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::{Matrix, arguments};
use crate::library::{self, Entry, Op, Special};
use crate::math::Math;
use crate::value::Val;

#[pyclass(frozen, dict, module = "fieldnote._core")]
pub struct Builtin(pub &'static Entry);

impl Builtin {
    pub fn new<'py>(py: Python<'py>, entry: &'static Entry) -> PyResult<Bound<'py, Builtin>> {
        let builtin = Bound::new(py, Builtin(entry))?;
        let signature = entry.params.join(", ").replace('?', "=None");
        builtin.setattr(intern!(py, "__doc__"), format!("{}({signature})\n\n{}", entry.name(), entry.doc))?;
        Ok(builtin)
    }

    fn call_special<'py>(
        &self,
        special: Special,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match special {
            Special::Static if args.len() == 1 => args.get_item(0),
            Special::Static => Ok(args.clone().into_any()),
            Special::StaticPrint => args.py().import("builtins")?.call_method("print", args, keywords),
            Special::Grouped => args.get_item(0)?.call_method0("grouped"),
            _ => fail!(KernelScopeError, "ti.{} can only be used inside a kernel or a ti.func", self.0.name()),
        }
    }

    fn call<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Op::Special(special) = self.0.op {
            return self.call_special(special, args, keywords);
        }
        let (values, keywords) = arguments(args, keywords)?;
        let values = self.0.bind(values, keywords)?;
        if let ("abs", [Val::Object(object)]) = (self.0.path, &values[..]) {
            return object.bound.abs();
        }
        let result = match Math::python().call(self.0.op, &values)? {
            Val::Mat(result) => result,
            other => return other.to_python(args.py()),
        };
        let asked = values.iter().find_map(|value| value.object().and_then(|_| library::dtype(value).ok()));
        let inherited = || args.iter().find_map(|arg| arg.cast::<Matrix>().ok()?.try_borrow().ok()?.dtype);
        Matrix::wrap(args.py(), std::rc::Rc::unwrap_or_clone(result), asked.or_else(inherited))
    }
}

#[pymethods]
impl Builtin {
    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.call(args, keywords)
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Option<Bound<'py, PyAny>>,
        _owner: &Bound<PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let is_method = this.get().0.is_method();
        Method::bind(this.into_any(), instance.filter(|_| is_method))
    }

    #[getter]
    fn __name__(&self) -> &'static str {
        self.0.name()
    }

    fn __reduce__(&self) -> &'static str {
        self.0.path
    }

    fn __repr__(&self) -> String {
        format!("<function ti.{}>", self.0.path)
    }
}

#[pyclass(frozen, module = "fieldnote._core")]
pub struct Method {
    #[pyo3(get, name = "__func__")]
    pub function: Py<PyAny>,
    #[pyo3(get, name = "__self__")]
    pub receiver: Py<PyAny>,
}

impl Method {
    /// What `__get__` returns.
    pub fn bind<'py>(function: Bound<'py, PyAny>, receiver: Option<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let Some(receiver) = receiver else { return Ok(function) };
        Ok(Bound::new(function.py(), Method { function: function.unbind(), receiver: receiver.unbind() })?.into_any())
    }
}

#[pymethods]
impl Method {
    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = args.py();
        let all: smallvec::SmallVec<[_; 4]> = std::iter::once(self.receiver.bind(py).clone()).chain(args).collect();
        self.function.bind(py).call(PyTuple::new(py, all)?, keywords)
    }

    #[getter]
    fn __doc__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.function.bind(py).getattr(intern!(py, "__doc__"))
    }

    fn __getattr__<'py>(&self, name: &Bound<'py, pyo3::types::PyString>) -> PyResult<Bound<'py, PyAny>> {
        self.function.bind(name.py()).getattr(name)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (super::pickling(py, "bind")?, (&self.function, &self.receiver)).into_pyobject(py)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.function)?;
        visit.call(&self.receiver)
    }
}
