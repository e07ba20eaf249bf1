//! Calls: decides, for each kind of callee, whether it is computed, inlined or run by Python.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyFunction, PyString};

use super::{Lowerer, Staged};
use crate::error::KernelScopeError;
use crate::library::{self, Entry, Keywords, Op, Special};
use crate::math::{Num, Shape};
use crate::objects::{Builtin, DataType, Function, Matrix, MatrixType, Passing, Role, Struct, StructType, Vector};
use crate::syntax::{Expr, ExprKind, Name, Span};
use crate::types::Type;
use crate::value::Val;

fn builtin(callee: &Val) -> Option<Op> {
    Some(callee.object()?.cast::<Builtin>().ok()?.get().0.op)
}

/// Whether a callee takes a small argument's value, and not its place.
fn is_read_at_call(callee: &Val, position: usize, arg: &Val) -> bool {
    let Some(shape) = arg.shape().filter(|shape| shape.count() <= 16) else { return false };
    match (callee.object(), callee.staged()) {
        (_, Some(Staged::Bound(function, _))) => is_read_at_call(function, position + 1, arg),
        _ if let Some(op) = builtin(callee) => !matches!(op, Op::Special(_)),
        (Some(object), _) if let Ok(function) = object.cast::<Function>() => {
            let passing = function.get().params.get(position).map(|param| &param.passing);
            matches!(passing, Some(Passing::Untyped | Passing::Scalar(_) | Passing::Compound))
        }
        (Some(object), _) if object.is_instance_of::<PyCFunction>() => true,
        _ => shape == Shape::Scalar,
    }
}

impl<'py> Lowerer<'_, 'py> {
    /// Evaluates an expression, and says whether it is a call of `ti.static`.
    pub(super) fn eval_maybe_static(&mut self, expr: &Expr) -> PyResult<(Val<'py>, bool)> {
        let ExprKind::Call { callee, args, keywords } = &expr.kind else { return Ok((self.eval(expr)?, false)) };
        let callee = self.locate(callee)?;
        let value = self.apply(expr.span, &callee, args, keywords)?;
        let is_static = builtin(&callee) == Some(Op::Special(Special::Static));
        Ok((if is_static { value } else { self.load(value)? }, is_static))
    }

    pub(super) fn call_expr(
        &mut self,
        span: Span,
        callee: &Expr,
        args: &[Expr],
        keywords: &[(Option<Name>, Expr)],
    ) -> PyResult<Val<'py>> {
        let callee = self.locate(callee)?;
        self.apply(span, &callee, args, keywords)
    }

    fn apply(
        &mut self,
        span: Span,
        callee: &Val<'py>,
        args: &[Expr],
        keywords: &[(Option<Name>, Expr)],
    ) -> PyResult<Val<'py>> {
        let op = builtin(callee);
        let is_plain = |arg: &Expr| !matches!(arg.kind, ExprKind::Starred(_));
        if let (Some(Op::Select), [test, then, otherwise], []) = (op, args, keywords)
            && args.iter().all(is_plain)
        {
            return self.select(span, callee, [test, then, otherwise]);
        }
        let is_static = matches!(op, Some(Op::Special(Special::Static | Special::StaticAssert | Special::StaticPrint)));
        if self.in_static && op == Some(Op::Special(Special::Static)) {
            self.at(span);
            fail!(TaichiSyntaxError, "'ti.static' cannot be nested");
        }
        let outer = self.in_static;
        self.in_static |= is_static;
        let (mut values, mut named) = (Vec::new(), Keywords::new());
        for arg in args {
            // A later argument may write to this one, so it is read now.
            if let Some((position, last)) = values.len().checked_sub(1).zip(values.last_mut())
                && is_read_at_call(callee, position, last)
            {
                *last = self.load(last.clone())?;
            }
            values.extend(self.eval_all(std::slice::from_ref(arg), Self::locate)?);
        }
        for (key, value) in keywords {
            match (key, self.locate(value)?) {
                (Some(key), value) => named.push((key.object.bind(self.py).clone(), value)),
                (None, mapping) => {
                    for (key, value) in self.entries(&mapping)? {
                        named.push((key.to_python(self.py)?.cast_into()?, value));
                    }
                }
            }
        }
        self.in_static = outer;
        self.at(span);
        self.call(callee, values, named)
    }

    /// `ti.select`, which with a scalar condition evaluates only the side that is chosen.
    fn select(&mut self, span: Span, callee: &Val<'py>, [test, then, otherwise]: [&Expr; 3]) -> PyResult<Val<'py>> {
        let condition = self.eval(test)?;
        if let Val::Num(number @ Num::Ir(_)) = condition {
            let holds = self.math.truth(number);
            return self.choose(holds, span, |this, first| this.eval(if first { then } else { otherwise }));
        }
        let args = vec![condition, self.eval(then)?, self.eval(otherwise)?];
        self.at(span);
        self.call(callee, args, Vec::new())
    }

    pub(super) fn loaded(
        &mut self,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<(Vec<Val<'py>>, Keywords<'py>)> {
        let args = args.into_iter().map(|arg| self.load(arg)).collect::<PyResult<_>>()?;
        Ok((args, keywords.into_iter().map(|(key, value)| Ok((key, self.load(value)?))).collect::<PyResult<_>>()?))
    }

    /// Loads arguments, and takes apart the Python lists and NumPy arrays among them.
    fn numeric(&mut self, args: Vec<Val<'py>>, keywords: Keywords<'py>) -> PyResult<(Vec<Val<'py>>, Keywords<'py>)> {
        let (mut args, mut keywords) = self.loaded(args, keywords)?;
        for value in args.iter_mut().chain(keywords.iter_mut().map(|(_, value)| value)) {
            *value = self.concrete(value)?;
        }
        Ok((args, keywords))
    }

    pub(super) fn call_entry(
        &mut self,
        entry: &Entry,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<Val<'py>> {
        if let Op::Special(special) = entry.op {
            return self.special(entry, special, args, keywords);
        }
        let (args, keywords) = self.numeric(args, keywords)?;
        self.math.call(entry.op, &entry.bind(args, keywords)?)
    }

    pub(super) fn call(
        &mut self,
        callee: &Val<'py>,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<Val<'py>> {
        self.dispatch(callee, args, keywords, false)
    }

    /// As [`call`](Self::call), for a Python function that is to be inlined whatever its arguments.
    pub(super) fn call_in_kernel(
        &mut self,
        callee: &Val<'py>,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<Val<'py>> {
        match callee.staged() {
            Some(Staged::Bound(function, receiver)) => {
                self.inline(function, [vec![receiver.clone()], args].concat(), keywords, true)
            }
            _ => self.inline(callee, args, keywords, false),
        }
    }

    fn dispatch(
        &mut self,
        callee: &Val<'py>,
        mut args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
        has_receiver: bool,
    ) -> PyResult<Val<'py>> {
        let py = self.py;
        let object = match (callee, callee.staged()) {
            (Val::Object(object), _) => object,
            (_, Some(Staged::Closure(..))) => return self.inline(callee, args, keywords, false),
            (_, Some(Staged::Method(receiver, name))) => return self.method(receiver, name, args, keywords),
            (_, Some(Staged::Bound(function, receiver))) => {
                args.insert(0, receiver.clone());
                return self.dispatch(function, args, keywords, true);
            }
            _ if keywords.is_empty()
                && let Some(result) =
                    self.overloaded("call", &Vec::from_iter([callee].into_iter().chain(&args)))? =>
            {
                return Ok(result);
            }
            _ => fail!(TaichiTypeError, "{} is not callable", self.load(callee.clone())?.describe()),
        };
        let bound = &object.bound;
        if let Ok(builtin) = bound.cast::<Builtin>() {
            return self.call_entry(builtin.get().0, args, keywords);
        }
        let function = bound.cast::<Function>().ok().map(|function| function.get().role);
        if function == Some(Role::Kernel) || bound.get_type().name()? == "BoundKernel" {
            fail!(TaichiSyntaxError, "Kernels cannot call other kernels. Make the inner one a @ti.func.");
        }
        if function.is_some() {
            return self.inline(callee, args, keywords, has_receiver);
        }
        if let Some(value) = self.construct(bound, &args, &keywords)? {
            return Ok(value);
        }
        if object.register.is_none()
            && let Some(value) = self.python_builtin(bound, &args, &keywords)?
        {
            return Ok(value);
        }
        let is_dynamic = args.iter().chain(keywords.iter().map(|(_, value)| value)).any(Val::is_dynamic);
        let changes = !is_dynamic && self.changes_arguments(bound, &args, &keywords)?;
        let refusal = match (!is_dynamic && !changes).then(|| self.python_call(callee, &args, &keywords)) {
            Some(Err(error)) if error.is_instance_of::<KernelScopeError>(py) => Some(error),
            Some(result) => return result,
            None => None,
        };
        if bound.is_instance_of::<PyFunction>() {
            return self.inline(callee, args, keywords, has_receiver);
        }
        if bound.is_instance_of::<pyo3::types::PyType>()
            && let Some(instance) = self.instantiate(object, args.clone(), keywords.clone())?
        {
            return Ok(instance);
        }
        let class = bound.get_type();
        if class.name()? == "method" {
            let function = self.python_attribute(object, intern!(py, "__func__"))?;
            args.insert(0, self.python_attribute(object, intern!(py, "__self__"))?);
            return self.inline(&function, args, keywords, true);
        }
        if class.name()? == "partial" {
            let [function, first, named] =
                ["func", "args", "keywords"].map(|name| self.python_attribute(object, &PyString::intern(py, name)));
            let named =
                self.entries(&named?)?.into_iter().filter_map(|(key, value)| Some((key.text()?.clone(), value)));
            let args = [self.items(&first?)?, args].concat();
            return self.call(&function?, args, named.chain(keywords).collect());
        }
        if class
            .getattr_opt("__call__")?
            .is_some_and(|it| it.is_instance_of::<PyFunction>() || it.is_instance_of::<Function>())
        {
            let method = self.class_attribute(object, intern!(py, "__call__"))?;
            return self.call_in_kernel(&method, args, keywords);
        }
        match refusal {
            Some(error) => Err(error),
            None if changes => fail!(TaichiTypeError, "{} cannot change a list that a kernel made", bound.repr()?),
            None => fail!(TaichiTypeError, "{} cannot be called with run-time values", bound.repr()?),
        }
    }

    /// Whether a callee changes a list, dict or matrix that its caller made. Python would change only a copy.
    fn changes_arguments(
        &mut self,
        callee: &Bound<'py, PyAny>,
        args: &[Val<'py>],
        keywords: &Keywords<'py>,
    ) -> PyResult<bool> {
        let values: Vec<Val> = args.iter().chain(keywords.iter().map(|(_, value)| value)).cloned().collect();
        let is_copied = |value: &Val| value.any(&|part| matches!(part, Val::List(_) | Val::Dict(_) | Val::Mat(_)));
        if !self.is_plain() || !values.iter().any(is_copied) {
            return Ok(false);
        }
        let Ok(copies) = self.settled(&Val::list(values))?.to_python(self.py) else { return Ok(false) };
        let names: Vec<_> = keywords.iter().map(|(name, _)| name).collect();
        crate::objects::helper(self.py, intern!(self.py, "changes_arguments"))?
            .call1((callee, copies, names))?
            .extract()
    }

    /// Calls one of the language's types, if the callee is one.
    fn construct(
        &mut self,
        class: &Bound<'py, PyAny>,
        args: &[Val<'py>],
        keywords: &Keywords<'py>,
    ) -> PyResult<Option<Val<'py>>> {
        let py = self.py;
        let is_matrix = class.is(py.get_type::<Vector>()) || class.is(py.get_type::<Matrix>());
        let is_type = class.is_instance_of::<DataType>()
            || class.is_instance_of::<MatrixType>()
            || class.is_instance_of::<StructType>();
        if !(is_matrix || is_type || class.is(py.get_type::<Struct>())) {
            return Ok(None);
        }
        let (args, keywords) = self.numeric(args.to_vec(), keywords.clone())?;
        Ok(Some(if is_matrix {
            let args = library::bind("Matrix", &["arr", "dt?"], args, keywords)?;
            self.math.new_matrix(&args[0], library::optional(&args[1], library::dtype)?)?.into()
        } else if is_type {
            self.math.construct(&Type::of(class)?, &args, &keywords)?
        } else {
            self.math.new_struct(&args, &keywords)?
        }))
    }

    /// A method of a matrix, field, list, dict or string.
    fn method(
        &mut self,
        receiver: &Val<'py>,
        name: &Bound<'py, PyString>,
        mut args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<Val<'py>> {
        let name = name.to_str()?;
        if let Some(entry) = Entry::method(name) {
            args.insert(0, receiver.clone());
            return self.call_entry(entry, args, keywords);
        }
        let (args, keywords) = self.loaded(args, keywords)?;
        if name == "format" {
            return self.brace_format(receiver, &args, &keywords);
        }
        let params: &[&str] = match name {
            "keys" | "values" | "items" | "element_shape" => &[],
            "get" => &["key", "default?"],
            _ => &["val"],
        };
        let args = library::bind(name, params, args, keywords)?;
        match (receiver, name) {
            (_, "fill") => self.fill(receiver, &args[0])?,
            (_, "element_shape")
                if let Some(Staged::Array(array)) = receiver.staged()
                    && let super::arrays::Elements::Numeric { place, .. } = &array.elements =>
            {
                return Ok(Val::list(place.shape.dims().into_iter().map(|it| Num::index(it).into()).collect()));
            }
            (Val::List(list), "append" | "extend") => {
                let items = if name == "append" { args } else { self.items(&args[0])? };
                items.iter().try_for_each(|item| self.require_addable(receiver, item))?;
                list.borrow_mut().extend(items);
            }
            (Val::Dict(entries), "get") => {
                let entries = entries.borrow();
                let position = self.find_key(&entries, &self.settled(&args[0])?)?;
                return Ok(position.map_or(&args[1], |position| &entries[position].1).clone());
            }
            (Val::Dict(entries), "keys" | "values" | "items") => {
                let part = |(key, value): (Val<'py>, Val<'py>)| match name {
                    "keys" => key,
                    "values" => value,
                    _ => Val::Tuple([key, value].into()),
                };
                return Ok(Val::list(entries.borrow().iter().cloned().map(part).collect()));
            }
            _ => fail!(TaichiSyntaxError, "{} has no method '{name}'", receiver.describe()),
        }
        Ok(Val::None)
    }

    fn fill(&mut self, target: &Val<'py>, value: &Val<'py>) -> PyResult<()> {
        let (Some(Staged::Array(array)), Some(space)) = (target.staged(), self.space(target)?) else {
            return self.store(target, value);
        };
        let emitter = self.math.emitter();
        let span = emitter.sites.sites[emitter.builder.site].span;
        self.run_time_loop(&space, span, |this, indices| {
            let place = this.element(array, &Val::numbers(indices))?;
            this.store(&place, value)
        })
    }

    /// The functions that only make sense in a kernel.
    fn special(
        &mut self,
        entry: &Entry,
        special: Special,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<Val<'py>> {
        if special == Special::StaticPrint {
            let (args, keywords) = self.loaded(args, keywords)?;
            let args = self.settled(&Val::list(args))?.items().unwrap_or_default();
            let shown = args.iter().map(|arg| {
                arg.to_python(self.py)
                    .or_else(|_| Ok(PyString::new(self.py, &format!("<{}>", arg.describe())).into_any()))
            });
            let shown = pyo3::types::PyTuple::new(self.py, shown.collect::<PyResult<Vec<_>>>()?)?;
            let named = Val::dict(keywords.into_iter().map(|(key, value)| (Val::constant(key), value)).collect())
                .to_python(self.py)?;
            self.py.import("builtins")?.call_method("print", shown, Some(named.cast()?))?;
            return Ok(Val::None);
        }
        let mut args = entry.bind(args, keywords)?;
        match special {
            Special::Random => {
                let ty = library::optional(&args[0], library::dtype)?.unwrap_or_else(crate::defaults::float);
                return Ok(Num::Ir(self.math.builder().random(ty)).into());
            }
            Special::Atomic(op) => {
                let value = self.load(args[1].clone())?;
                return self.atomic(op, &args[0], &value);
            }
            Special::Static => {
                if args.iter().any(|arg| arg.shape() == Some(Shape::Scalar) && arg.is_dynamic()) {
                    fail!(
                        TaichiSyntaxError,
                        "Input to ti.static must be compile-time constants or global pointers, not a run-time value"
                    );
                }
                return Ok(if args.len() == 1 { args.remove(0) } else { Val::Tuple(args.into()) });
            }
            Special::StaticAssert => {
                let condition = self.load(args[0].clone())?;
                match self.truth(&condition)?.truth() {
                    None => fail!(TaichiTypeError, "Static assert with non-static condition"),
                    Some(false) if matches!(args[1], Val::None) => {
                        fail!(TaichiCompilationError, "the static assertion does not hold")
                    }
                    Some(false) => fail!(TaichiCompilationError, "{}", args[1].to_python(self.py)?),
                    Some(true) => {}
                }
            }
            Special::Grouped => match self.space(&args[0])? {
                Some(space) if !space.grouped => {
                    return Ok(Staged::Space(super::loops::Space { grouped: true, ..space }).into());
                }
                _ => fail!(TaichiSyntaxError, "ti.grouped takes a field, an ndarray or an ndrange"),
            },
            Special::LoopConfig => {
                let (serialize, threads) =
                    (self.truth(&args[1])?, library::optional(&args[2], |it| self.math.static_int(it))?);
                self.serialize_next = serialize.truth() == Some(true) || threads == Some(1);
                if self.nesting == 0 {
                    self.block_dim = self.load(args[0].clone())?;
                }
            }
            Special::Address => {
                let key = self.load(args[1].clone())?;
                return self.address(&args[0], &key);
            }
            Special::Group(what) => {
                let (args, _) = self.loaded(args, Vec::new())?;
                return self.cooperate(what, &args);
            }
            Special::Factors => {
                let (args, _) = self.loaded(args, Vec::new())?;
                return self.factors(&args);
            }
            Special::StopGradient => self.stop_gradient(&args[0])?,
            Special::Hint | Special::StaticPrint => {}
        }
        Ok(Val::None)
    }
}
