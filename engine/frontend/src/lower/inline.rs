//! Inlines functions. Only a real function that calls itself becomes a function of the IR.

use std::sync::Arc;

use fieldnote_ir::{FuncId, Value};
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::arrays::Elements;
use super::choice::fill;
use super::observe::is_constant;
use super::{Flow, Frame, Lowerer, Staged};
use crate::guards::Register;
use crate::library::Keywords;
use crate::limits::MAX_INLINE_DEPTH;
use crate::math::{Num, Origin, Shape};
use crate::objects::{ArrayType, Function, Parameter, Passing, Role, helper};
use crate::sites::Call;
use crate::syntax::{Definition, Name};
use crate::types::{Type, type_text};
use crate::value::{Object, Val};

#[derive(Default)]
pub struct Recursions<'py> {
    /// The IR's function for each real function and its compile-time arguments.
    functions: Vec<(u64, Vec<Val<'py>>, FuncId)>,
    /// The wrappers of the plain Python functions met so far.
    plain: FxHashMap<usize, Bound<'py, Function>>,
}

impl<'py> Lowerer<'_, 'py> {
    /// Starts a frame for a function.
    pub(super) fn enter(
        &mut self,
        function: Bound<'py, Function>,
        register: Option<Register>,
    ) -> PyResult<Arc<Definition>> {
        let (source, role) = (function.get().source(self.py)?.clone(), function.get().role);
        let definition = source.syntax.function.clone();
        let frame =
            Frame { function, register, role, call: 0, variables: Vec::new(), loops: Vec::new(), depth: 0, exit: None };
        self.push_frame(frame, source, &definition)?;
        Ok(definition)
    }

    fn push_frame(
        &mut self,
        frame: Frame<'py>,
        source: Arc<crate::sites::Source>,
        definition: &Definition,
    ) -> PyResult<()> {
        self.unroll(1)?;
        if self.frames.len() > MAX_INLINE_DEPTH {
            fail!(
                TaichiCompilationError,
                "calls are nested more than {MAX_INLINE_DEPTH} deep. For recursion, use @ti.real_func."
            );
        }
        let emitter = self.math.emitter();
        emitter.sites.calls.push(Call { source, from: (!self.frames.is_empty()).then_some(emitter.builder.site) });
        self.frames.push(Frame { call: emitter.sites.calls.len() - 1, depth: self.depth, loops: Vec::new(), ..frame });
        self.at(definition.span);
        Ok(())
    }

    pub(super) fn closure(&mut self, definition: &Arc<Definition>) -> PyResult<Val<'py>> {
        let defaults = self.eval_all(&definition.defaults, Self::eval)?;
        Ok(Staged::Closure(definition.clone(), self.frame().clone(), defaults).into())
    }

    /// Inlines a `ti.func`, a real function, a plain Python function or a lambda.
    pub(super) fn inline(
        &mut self,
        callee: &Val<'py>,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
        has_receiver: bool,
    ) -> PyResult<Val<'py>> {
        let (site, in_static) = (self.math.builder().site, std::mem::take(&mut self.in_static));
        let result = match (callee, callee.staged()) {
            (_, Some(Staged::Closure(definition, frame, defaults))) => {
                let default = |_: &mut Self, position: usize| match (position + defaults.len())
                    .checked_sub(definition.positional)
                    .and_then(|at| defaults.get(at))
                {
                    Some(value) => Ok(value.clone()),
                    None => fail!(TaichiSyntaxError, "Parameter `{}` missing", definition.params[position].text),
                };
                let bound = self.bind(definition, args, keywords, default)?;
                let source = self.math.emitter().sites.calls[frame.call].source.clone();
                self.push_frame(Frame { role: Role::Plain, exit: None, ..frame.clone() }, source, definition)?;
                self.run(definition, bound)?
            }
            (Val::Object(object), _) => self.inline_function(object, args, keywords, has_receiver)?,
            _ => return self.call(callee, args, keywords),
        };
        (self.math.builder().site, self.in_static) = (site, in_static);
        Ok(result)
    }

    /// Matches arguments to parameters, `*args` and `**kwargs` last.
    fn bind(
        &mut self,
        definition: &Definition,
        mut args: Vec<Val<'py>>,
        mut keywords: Keywords<'py>,
        default: impl Fn(&mut Self, usize) -> PyResult<Val<'py>>,
    ) -> PyResult<Vec<(Name, Val<'py>)>> {
        let names: Vec<_> = definition.params.iter().map(|name| name.object.bind(self.py).clone()).collect();
        let mut extra = Vec::new();
        if let Some(name) = &definition.rest {
            let rest = Val::Tuple(args.split_off(definition.positional.min(args.len())).into());
            extra.push((name.clone(), self.load(rest)?));
        }
        if let Some(name) = &definition.rest_keywords {
            let unknown = keywords.extract_if(.., |(key, _)| !definition.params.iter().any(|name| *key == *name.text));
            let entries = unknown.map(|(key, value)| Ok((Val::constant(key), self.load(value)?)));
            extra.push((name.clone(), Val::dict(entries.collect::<PyResult<_>>()?)));
        }
        let slots = Function::arrange(&names, args, keywords)?.into_iter().zip(&definition.params).enumerate();
        let bound = slots
            .map(|(position, (value, name))| Ok((name.clone(), value.map_or_else(|| default(self, position), Ok)?)));
        bound.chain(extra.into_iter().map(Ok)).collect()
    }

    /// Lowers the body of the frame that was just pushed, and pops it.
    fn run(&mut self, definition: &Definition, bound: Vec<(Name, Val<'py>)>) -> PyResult<Val<'py>> {
        for (name, value) in bound {
            let by_value = self.is_plain() && value.shape() == Some(Shape::Scalar);
            let value = if by_value { self.load(value)? } else { value };
            self.declare(&name, value);
        }
        let value = match self.block(&definition.body)? {
            Flow::Return(value) => value,
            _ if self.frame().function.get().returns.is_some()
                && matches!(self.frame().role, Role::Func | Role::PyFunc) =>
            {
                self.at(definition.span);
                fail!(TaichiSyntaxError, "Function has a return type but does not have a return statement")
            }
            _ => Val::None,
        };
        self.frames.pop();
        Ok(value)
    }

    fn default(
        &mut self,
        object: &Object<'py>,
        function: &Bound<'py, Function>,
        position: usize,
    ) -> PyResult<Val<'py>> {
        let (py, value) = (self.py, function.get().default(self.py, position)?);
        if object.register.is_none() || (is_constant(&value) && function.get().role != Role::Plain) {
            return self.constant(value, Origin::Literal);
        }
        let all = self.python_call(
            &Val::constant(helper(py, intern!(py, "defaults"))?),
            &[Val::Object(object.clone())],
            &Vec::new(),
        )?;
        self.subscript(&all, &Val::constant(function.get().params[position].name.bind(py).clone()))
    }

    fn inline_function(
        &mut self,
        object: &Object<'py>,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
        has_receiver: bool,
    ) -> PyResult<Val<'py>> {
        let (py, key) = (self.py, object.bound.as_ptr() as usize);
        let function = match (object.bound.cast::<Function>().ok(), self.recursions.plain.get(&key)) {
            (Some(function), _) | (_, Some(function)) => function.clone(),
            _ => {
                let wrapper = Function::create(py, Function::define(&object.bound, Role::Plain)?)?;
                self.recursions.plain.entry(key).or_insert(wrapper).clone()
            }
        };
        let definition = function.get().source(py)?.syntax.function.clone();
        let mut bound =
            self.bind(&definition, args, keywords, |this, position| this.default(object, &function, position))?;
        let role = function.get().role;
        if role != Role::Plain {
            for (param, (name, value)) in function.get().params.iter().zip(&mut bound).skip(has_receiver.into()) {
                *value = self.pass(param, name, value.clone(), role)?;
            }
        }
        if role == Role::RealFunc {
            return self.real_call(&function, object.register, bound);
        }
        self.enter(function, object.register)?;
        self.run(&definition, bound)
    }

    /// What a parameter is bound to, given its annotation. A real function's variables are made later.
    fn pass(&mut self, param: &Parameter, name: &Name, value: Val<'py>, role: Role) -> PyResult<Val<'py>> {
        let value = match &param.passing {
            Passing::Template | Passing::Pack(_) => return Ok(value),
            Passing::Reference if value.is_in_memory() => return Ok(value),
            Passing::Reference => {
                fail!(TaichiSyntaxError, "argument `{}` is passed by reference, so it must be a variable", name.text)
            }
            Passing::Array(class) => return check_array(class, &name.text, &value).map(|()| value),
            Passing::Untyped if let Some(copy) = self.copy_if_large(&value) => return Ok(copy),
            Passing::Untyped => self.load(value)?,
            Passing::Scalar(_) | Passing::Compound => {
                let value = self.load(value)?;
                let value = self.concrete(&value)?;
                let class = Type::of(param.annotation.as_ref().expect("it has a type").bind(self.py))?;
                match (&class, &value) {
                    (Type::Numeric(_, wanted), Val::Mat(mat))
                        if *wanted != Shape::Scalar && mat.shape.size() != wanted.size() =>
                    {
                        let (wanted, given) = (wanted.size(), mat.shape.size());
                        let (axis, wanted, given) =
                            if wanted.0 != given.0 { ('n', wanted.0, given.0) } else { ('m', wanted.1, given.1) };
                        fail!(
                            TaichiSyntaxError,
                            "Argument {} is expected to be a Matrix with {axis} {wanted}, but got {given}",
                            name.text
                        )
                    }
                    // In an inlined function, annotations cast scalars only.
                    (Type::Numeric(..), Val::Mat(_)) | (Type::Struct(_), Val::Struct(_)) if role != Role::RealFunc => {
                        value
                    }
                    _ => self.math.convert(&value, &class)?,
                }
            }
        };
        if role == Role::RealFunc { Ok(value) } else { self.variable(name, &value) }
    }

    pub(super) fn leave_function(&mut self, value: Val<'py>) -> PyResult<Flow<'py>> {
        let (py, frame) = (self.py, self.frame());
        let (role, exit, depth, function) = (frame.role, frame.exit.clone(), frame.depth, frame.function.clone());
        if role == Role::Plain {
            return Ok(Flow::Return(value));
        }
        if role != Role::RealFunc && self.depth > depth {
            fail!(
                TaichiSyntaxError,
                "Return inside non-static if/for is not supported. Assign to a variable, and return that at the end."
            );
        }
        let (value, class) = (self.load(value)?, function.get().return_type(py)?);
        let is_typed = matches!(role, Role::Kernel | Role::RealFunc);
        let value = match (&class, &value) {
            (None, Val::None) => value,
            (None, _) if is_typed => fail!(
                TaichiSyntaxError,
                "A function with a return value must be annotated with a return type, such as `-> ti.f32`"
            ),
            (Some(class), _) if is_typed => {
                let value = self.concrete(&value)?;
                self.require_class(&value, class)?;
                self.math.convert(&value, class)?
            }
            (Some(Type::Numeric(ty, Shape::Scalar)), Val::Num(_) | Val::Mat(_)) => {
                self.math.matrix(&value)?.map(|it| Ok(self.math.cast(it, *ty)))?.into()
            }
            _ => value,
        };
        let Some((label, result)) = exit else { return Ok(Flow::Return(value)) };
        if class.is_some() {
            self.store(&result, &value)?;
        }
        self.math.builder().leave(label);
        Ok(Flow::Left)
    }

    /// Refuses to return a struct of one type as another.
    fn require_class(&mut self, value: &Val<'py>, class: &Type<'py>) -> PyResult<()> {
        if let (Val::Struct(record), Type::Struct(wanted)) = (value, class)
            && let Some(given) = &record.class
            && Type::Struct(given.clone()).scalars()? != class.scalars()?
        {
            fail!(TaichiTypeError, "Return has type {}, but {} is declared", given.repr()?, wanted.repr()?);
        }
        Ok(())
    }

    fn real_call(
        &mut self,
        function: &Bound<'py, Function>,
        register: Option<Register>,
        bound: Vec<(Name, Val<'py>)>,
    ) -> PyResult<Val<'py>> {
        if !self.frames.iter().any(|frame| frame.function.is(function)) {
            return self.real_body(function, register, bound);
        }
        let id = function.get().id;
        let is_passed = |(param, (_, value)): &(&Parameter, &(Name, Val<'py>))| {
            !matches!(param.passing, Passing::Template | Passing::Array(_))
                || value.is_in_memory()
                || (value.shape().is_some() && value.is_dynamic())
        };
        let passed: Vec<bool> = function.get().params.iter().zip(&bound).map(|pair| is_passed(&pair)).collect();
        let select = |wanted: bool| {
            bound.iter().zip(&passed).filter(move |(_, is)| **is == wanted).map(|((_, value), _)| value.clone())
        };
        let fixed: Vec<Val> = select(false).collect();
        // A reference is copied in, and copied back from among the results.
        let references = Val::Tuple(select(true).filter(Val::is_in_memory).collect());
        let inputs = self.load(Val::Tuple(select(true).collect()))?;
        let result = function.get().return_type(self.py)?.map_or(Ok(Val::None), |class| self.zero(&class))?;
        let outputs = Val::Tuple([result, self.load(references.clone())?].into());
        let arguments = self.flat(&inputs)?;
        let is_known = |(known, values, _): &&(u64, Vec<Val<'py>>, FuncId)| {
            *known == id && values.len() == fixed.len() && values.iter().zip(&fixed).all(|(a, b)| a.is_same(b))
        };
        let target = match self.recursions.functions.iter().find(is_known) {
            Some(&(.., target)) => target,
            None => {
                let (results, builder) = (self.flat(&outputs)?, self.math.builder());
                let types = |values: &[Value]| values.iter().map(|&value| builder.ty(value)).collect::<Vec<_>>();
                let (params, results) = (types(&arguments), types(&results));
                let target = builder.function(&params, results);
                self.recursions.functions.push((id, fixed, target));
                let mut params = fill(&inputs, &mut builder.functions[target].params.clone().into_iter())?
                    .items()
                    .unwrap_or_default()
                    .into_iter();
                let (mut body, yields) = self.nested(|this| {
                    let (mut inner, mut copies) = (bound.clone(), Vec::new());
                    for ((_, value), _) in inner.iter_mut().zip(&passed).filter(|(_, is)| **is) {
                        let is_reference = value.is_in_memory();
                        *value =
                            this.materialize(&params.next().expect("each input has its parameter"), is_reference)?;
                        copies.extend(is_reference.then(|| value.clone()));
                    }
                    copies.insert(0, this.real_body(function, register, inner)?);
                    let all = this.load(Val::list(copies))?;
                    this.flat(&all)
                })?;
                body.yields = yields;
                self.math.builder().functions[target].body = body;
                target
            }
        };
        let results =
            fill(&outputs, &mut self.math.builder().call(target, arguments).into_iter())?.items().unwrap_or_default();
        if references.is_in_memory() {
            self.store(&references, &results[1])?;
        }
        Ok(results[0].clone())
    }

    fn zero(&mut self, class: &Type<'py>) -> PyResult<Val<'py>> {
        class.build(&mut |ty| self.math.cast(Num::int(0), ty))
    }

    /// The IR values of all the numbers in a value, in which `None` stands for nothing.
    fn flat(&mut self, value: &Val<'py>) -> PyResult<Vec<Value>> {
        let mut numbers = Vec::new();
        value
            .items()
            .unwrap_or_default()
            .iter()
            .filter(|part| !matches!(part, Val::None))
            .try_for_each(|part| part.flatten(&mut numbers))?;
        numbers.into_iter().map(|number| self.math.typed(number)).collect()
    }

    /// The body of a real function, in a scope that `return` can leave from anywhere.
    fn real_body(
        &mut self,
        function: &Bound<'py, Function>,
        register: Option<Register>,
        mut bound: Vec<(Name, Val<'py>)>,
    ) -> PyResult<Val<'py>> {
        let site = self.math.builder().site;
        let result = function.get().return_type(self.py)?.map_or(Ok(Val::None), |class| self.zero(&class))?;
        let (result, label) = (self.materialize(&result, true)?, self.math.builder().label());
        let (block, _) = self.nested(|this| {
            for (param, (name, value)) in function.get().params.iter().zip(&mut bound) {
                if let Passing::Scalar(_) | Passing::Compound = param.passing {
                    *value = this.variable(name, value)?;
                }
            }
            let definition = this.enter(function.clone(), register)?;
            this.frame().exit = Some((label, result.clone()));
            this.run(&definition, bound)
        })?;
        self.math.builder().site = site;
        self.math.builder().scope(label, block);
        self.load(result)
    }
}

fn check_array(class: &ArrayType, name: &str, value: &Val) -> PyResult<()> {
    let (array, place) = match value.staged() {
        Some(Staged::Array(array))
            if let (None, Elements::Numeric { place, .. }) = (&array.object, &array.elements) =>
        {
            (array, place)
        }
        _ => fail!(
            TaichiTypeError,
            "Expected ndarray in the kernel argument for argument {name}, got {}",
            value.describe()
        ),
    };
    let wanted = class.wanted(place.ty, place.shape.dims().into_iter());
    if let Some((ty, shape)) =
        wanted.filter(|&(ty, shape)| shape != place.shape || (shape == Shape::Scalar && ty != place.ty))
    {
        let (wanted, given) = (type_text(ty, shape), type_text(place.ty, place.shape));
        fail!(
            TaichiTypeError,
            "Invalid value for argument {name} - required element type: {wanted}, but {given} is provided"
        );
    }
    if let Some(ndim) = class.ndim.filter(|&ndim| ndim != array.shape.len()) {
        fail!(
            TaichiTypeError,
            "Invalid value for argument {name} - required ndim={ndim}, but {}d ndarray is provided",
            array.shape.len()
        );
    }
    Ok(())
}
