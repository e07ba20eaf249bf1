//! What `@ti.func` and its relatives return, and the part of a kernel that is a function.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFunction, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::{ArrayType, DataType, Element, Method};
use crate::sites::Source;
use crate::syntax::SyntaxObject;
use crate::types::Type;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Kernel,
    Func,
    RealFunc,
    /// A `ti.func` that Python may call too.
    PyFunc,
    /// An undecorated function, which keeps Python's rules when it is inlined.
    Plain,
}

pub enum Passing {
    /// By value, with the argument's own type.
    Untyped,
    Template,
    Scalar(Element),
    /// By value, as the vector, matrix, struct or tuple type that the annotation names.
    Compound,
    Reference,
    Array(ArrayType),
    /// An argument pack, whose members are passed as if they were parameters.
    Pack(Vec<Parameter>),
}

pub struct Parameter {
    pub name: Py<PyString>,
    pub annotation: Option<Py<PyAny>>,
    pub passing: Passing,
}

#[pyclass(frozen, subclass, dict, weakref, module = "fieldnote._core")]
pub struct Function {
    /// Differs for every function that is ever made.
    pub id: u64,
    pub role: Role,
    #[pyo3(get, name = "__wrapped__")]
    pub python: Py<PyAny>,
    pub globals: Py<PyDict>,
    /// The tuple of cells, or `None`.
    pub closure: Py<PyAny>,
    pub params: Vec<Parameter>,
    pub returns: Option<Py<PyAny>>,
    /// The file's lines when the function was defined.
    lines: Py<PyAny>,
    source: OnceLock<Arc<Source>>,
}

/// A function of the package's `_source` module.
pub fn helper<'py>(py: Python<'py>, name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || py.import("fieldnote._source").map(Bound::unbind))?.bind(py).getattr(name)
}

/// A function of the package's `_pickling` module.
pub fn pickling<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("fieldnote._pickling")?.getattr(name)
}

impl Passing {
    fn of(annotation: &Bound<PyAny>) -> PyResult<Option<Passing>> {
        if let Ok(array) = annotation.cast::<ArrayType>() {
            return Ok(Some(Passing::Array(*array.get())));
        }
        if let Some(element) = DataType::parse(annotation)? {
            return Ok(Some(Passing::Scalar(element)));
        }
        let marker = annotation
            .getattr_opt(intern!(annotation.py(), "_passing"))?
            .map(|marker| marker.extract::<String>())
            .transpose()?;
        Ok(match marker.as_deref() {
            Some("template") => Some(Passing::Template),
            Some("reference") => Some(Passing::Reference),
            Some("pack") => {
                let member = |(name, annotation): (Bound<PyAny>, Bound<PyAny>)| match Passing::of(&annotation)? {
                    None | Some(Passing::Template | Passing::Reference) => {
                        fail!(TaichiSyntaxError, "an argument pack cannot hold a {}", annotation.repr()?)
                    }
                    Some(passing) => Ok(Parameter {
                        name: name.cast_into()?.unbind(),
                        annotation: Some(annotation.unbind()),
                        passing,
                    }),
                };
                Some(Passing::Pack(
                    annotation.getattr("members")?.cast::<PyDict>()?.iter().map(member).collect::<PyResult<_>>()?,
                ))
            }
            _ => Type::parse(annotation)?.map(|_| Passing::Compound),
        })
    }
}

impl Parameter {
    /// Visits this parameter with its argument or, for an argument pack, each of the members with its own.
    #[inline]
    pub fn visit<'py>(
        &self,
        arg: &Bound<'py, PyAny>,
        visit: &mut dyn FnMut(&Parameter, &Bound<'py, PyAny>) -> PyResult<()>,
    ) -> PyResult<()> {
        let Passing::Pack(members) = &self.passing else { return visit(self, arg) };
        members.iter().try_for_each(|member| match arg.getattr_opt(&member.name)? {
            Some(value) => member.visit(&value, visit),
            None => fail!(
                TaichiRuntimeTypeError,
                "argument `{}` must be an argument pack with a member `{}`",
                self.name,
                member.name
            ),
        })
    }
}

impl Function {
    /// Makes the Python object. Python 3.11 may collect garbage while it gives the object its dict, and would then
    /// traverse fields that are not yet there.
    pub fn create<T: pyo3::PyClass>(py: Python, value: impl Into<PyClassInitializer<T>>) -> PyResult<Bound<T>> {
        let gc = py.import(intern!(py, "gc"))?;
        let was_enabled = gc.call_method0(intern!(py, "isenabled"))?.is_truthy()?;
        gc.call_method0(intern!(py, "disable"))?;
        let object = Bound::new(py, value);
        if was_enabled {
            gc.call_method0(intern!(py, "enable"))?;
        }
        object
    }

    pub fn define(function: &Bound<PyAny>, role: Role) -> PyResult<Function> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let py = function.py();
        if !function.is_instance_of::<PyFunction>() {
            fail!(TaichiSyntaxError, "only a function can be made a kernel or a ti.func, not {}", function.repr()?);
        }
        let captured = helper(py, intern!(py, "capture"))?.call1((function, role != Role::Plain))?;
        let (lines, names, annotations, in_class, variadic): (_, Vec<Bound<PyString>>, Bound<PyDict>, bool, bool) =
            captured.extract()?;
        let is_typed = matches!(role, Role::Kernel | Role::RealFunc);
        if is_typed && variadic {
            fail!(TaichiSyntaxError, "kernels and real functions cannot take *args or **kwargs");
        }
        let mut params = Vec::with_capacity(names.len());
        for (position, name) in names.into_iter().enumerate() {
            let annotation = annotations.get_item(&name)?;
            let passing = match (&annotation, annotation.as_ref().map(Passing::of).transpose()?.flatten()) {
                (_, Some(passing)) => passing,
                (None, _) if is_typed && position == 0 && in_class => Passing::Template,
                (None, _) if is_typed => {
                    fail!(
                        TaichiSyntaxError,
                        "parameter `{name}` must be type annotated, as all of a kernel's or real function's are"
                    )
                }
                (Some(annotation), _) if is_typed || annotation.is_instance_of::<PyString>() => {
                    fail!(TaichiSyntaxError, "Invalid type annotation of parameter `{name}`: {}", annotation.repr()?)
                }
                _ => Passing::Untyped,
            };
            params.push(Parameter { name: name.unbind(), annotation: annotation.map(Bound::unbind), passing });
        }
        let returns = annotations.get_item(intern!(py, "return"))?.filter(|annotation| !annotation.is_none());
        let returns =
            match returns.map(|annotation| Ok::<_, PyErr>((Type::parse(&annotation)?, annotation))).transpose()? {
                Some((None, annotation)) if is_typed => {
                    fail!(TaichiSyntaxError, "Invalid return annotation: {}", annotation.repr()?)
                }
                Some((Some(_), annotation)) => Some(annotation.unbind()),
                _ => None,
            };
        Ok(Function {
            id: COUNT.fetch_add(1, Relaxed),
            role,
            python: function.clone().unbind(),
            globals: function.getattr(intern!(py, "__globals__"))?.cast_into()?.unbind(),
            closure: function.getattr(intern!(py, "__closure__"))?.unbind(),
            params,
            returns,
            lines,
            source: OnceLock::new(),
        })
    }

    /// Gives a wrapper the docstring and module of the function that it wraps.
    pub fn document(this: &Bound<Function>) -> PyResult<()> {
        let (py, python) = (this.py(), this.get().python.bind(this.py()));
        [intern!(py, "__doc__"), intern!(py, "__module__"), intern!(py, "__name__"), intern!(py, "__qualname__")]
            .into_iter()
            .try_for_each(|name| this.setattr(name, python.getattr(name)?))
    }

    /// The function's syntax, which is parsed at its first use.
    pub fn source(&self, py: Python) -> PyResult<&Arc<Source>> {
        if let Some(source) = self.source.get() {
            return Ok(source);
        }
        let parsed = helper(py, intern!(py, "parse"))?.call1((&self.python, &self.lines))?;
        let (syntax, file, name, first_line, is_library): (Bound<SyntaxObject>, _, _, _, _) = parsed.extract()?;
        Ok(self
            .source
            .get_or_init(|| Arc::new(Source { syntax: syntax.get().0.clone(), file, name, first_line, is_library })))
    }

    pub fn return_type<'py>(&self, py: Python<'py>) -> PyResult<Option<Type<'py>>> {
        self.returns.as_ref().map(|annotation| Type::of(annotation.bind(py))).transpose()
    }

    /// Puts a call's arguments in the order of the parameters. Those left out are `None`.
    pub fn arrange<'py, T>(
        names: &[Bound<'py, PyString>],
        args: impl IntoIterator<Item = T>,
        keywords: impl IntoIterator<Item = (Bound<'py, PyString>, T)>,
    ) -> PyResult<Vec<Option<T>>> {
        let mut slots: Vec<Option<T>> = args.into_iter().map(Some).collect();
        if slots.len() > names.len() {
            fail!(TaichiSyntaxError, "Too many arguments: expected {}, got {}", names.len(), slots.len());
        }
        slots.resize_with(names.len(), || None);
        for (key, value) in keywords {
            let key = key.to_str()?;
            let Some(position) = names.iter().position(|name| name == key) else {
                fail!(TaichiSyntaxError, "Unexpected argument '{key}'");
            };
            if slots[position].replace(value).is_some() {
                fail!(TaichiSyntaxError, "Multiple values for argument '{key}'");
            }
        }
        Ok(slots)
    }

    /// The value of a parameter that a call leaves out.
    pub fn default<'py>(&self, py: Python<'py>, position: usize) -> PyResult<Bound<'py, PyAny>> {
        let param = &self.params[position];
        let found = helper(py, intern!(py, "defaults"))?.call1((&self.python,))?.cast_into::<PyDict>()?;
        match (found.get_item(&param.name)?, &param.annotation) {
            (Some(value), _) => Ok(value),
            (None, Some(annotation)) => {
                fail!(TaichiSyntaxError, "Parameter `{} : {}` missing", param.name, annotation.bind(py))
            }
            (None, None) => fail!(TaichiSyntaxError, "Parameter `{}` missing", param.name),
        }
    }
}

#[pymethods]
impl Function {
    #[staticmethod]
    fn decorate<'py>(function: &Bound<'py, PyAny>, role: &str) -> PyResult<Bound<'py, Function>> {
        let role = match role {
            "real_func" => Role::RealFunc,
            "pyfunc" => Role::PyFunc,
            _ => Role::Func,
        };
        let wrapper = Function::create(function.py(), Function::define(function, role)?)?;
        Function::document(&wrapper)?;
        Ok(wrapper)
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let python = self.python.bind(args.py());
        if self.role != Role::PyFunc {
            let name = python.getattr("__name__")?;
            fail!(
                KernelScopeError,
                "Taichi functions cannot be called from Python-scope: call `{name}` from a kernel, or make it a @ti.pyfunc"
            );
        }
        python.call(args, keywords)
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Option<Bound<'py, PyAny>>,
        _owner: Option<&Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Method::bind(this.into_any(), instance)
    }

    #[getter(_carrier)]
    fn carrier<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        pickling(this.py(), "function_carrier")?.call1((this, &this.get().lines))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, function) = (this.py(), this.get());
        let role = match function.role {
            Role::Kernel => "kernel",
            Role::RealFunc => "real_func",
            Role::PyFunc => "pyfunc",
            Role::Func | Role::Plain => "func",
        };
        // Postponed annotations travel as they were evaluated, since the names in them may not.
        let annotations = PyDict::new(py);
        for param in function.params.iter().filter(|param| !matches!(param.passing, Passing::Untyped)) {
            param.annotation.iter().try_for_each(|annotation| annotations.set_item(&param.name, annotation))?;
        }
        annotations.set_item("return", &function.returns)?;
        pickling(py, "reduce_function")?.call1((this, role, annotations))
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let kind = if self.role == Role::Kernel { "kernel" } else { "func" };
        Ok(format!("<ti.{kind} {}>", self.python.bind(py).getattr("__qualname__")?))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.params.iter().try_for_each(|param| visit.call(&param.annotation))?;
        visit.call(&self.returns)?;
        visit.call(&self.globals)?;
        visit.call(&self.closure)?;
        visit.call(&self.python)
    }
}
