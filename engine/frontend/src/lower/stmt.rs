//! Statements, apart from loops.

use std::rc::Rc;
use std::sync::Arc;

use fieldnote_ir::{Cause, Ty};
use pyo3::prelude::*;

use super::{Enclosing, Flow, Lowerer, Variable};
use crate::limits::with_stack;
use crate::math::{Binary, Shape};
use crate::objects::Role;
use crate::sites::{Note, Piece};
use crate::syntax::{Expr, ExprKind, Name, Stmt, StmtKind};
use crate::types::Type;
use crate::value::Val;

fn may_return(body: &[Stmt]) -> bool {
    body.iter().any(|stmt| match &stmt.kind {
        StmtKind::Return(_) => true,
        StmtKind::If { then, otherwise, .. } => with_stack(|| may_return(then) || may_return(otherwise)),
        StmtKind::For { body, .. } | StmtKind::While { body, .. } => may_return(body),
        _ => false,
    })
}

impl<'py> Lowerer<'_, 'py> {
    /// Lowers statements. Their variables end with them, except in a plain Python function.
    pub(super) fn block(&mut self, body: &[Stmt]) -> PyResult<Flow<'py>> {
        let (variables, mut flow) = (self.frame().variables.len(), Flow::Next);
        for (position, stmt) in body.iter().enumerate() {
            flow = with_stack(|| self.statement(stmt, &body[position + 1..]))?;
            if !matches!(flow, Flow::Next) {
                break;
            }
        }
        if !self.is_plain() {
            self.frame().variables.truncate(variables);
        }
        Ok(flow)
    }

    fn statement(&mut self, stmt: &Stmt, rest: &[Stmt]) -> PyResult<Flow<'py>> {
        self.at(stmt.span);
        match &stmt.kind {
            StmtKind::Pass => {}
            StmtKind::Expr(expr) => drop(self.locate(expr)?),
            StmtKind::Assign { targets, value } => {
                let (value, is_static) = self.eval_maybe_static(value)?;
                for target in targets {
                    self.at(stmt.span);
                    if is_static && !self.is_plain() {
                        self.define_static(target, &value)
                    } else {
                        self.assign(target, &value)
                    }?;
                }
            }
            StmtKind::Annotated { target, annotation, value } => {
                self.annotated(stmt, target, annotation, value.as_ref())?
            }
            StmtKind::Update { target, op, value } => self.update(stmt, target, *op, value)?,
            StmtKind::If { test, then, otherwise } => return self.branch(test, [then, otherwise], rest),
            StmtKind::For { target, over, body } => return self.for_loop(stmt.span, target, over, body),
            StmtKind::While { test, body } => return self.while_loop(stmt.span, test, body),
            StmtKind::Break => return self.jump(0),
            StmtKind::Continue => return self.jump(1),
            StmtKind::Return(value) => {
                let value = value.as_ref().map_or(Ok(Val::None), |value| self.locate(value))?;
                self.at(stmt.span);
                return self.leave_function(value);
            }
            StmtKind::Assert { test, message } => self.assert(stmt, test, message.as_ref())?,
            StmtKind::Raise(Some(exception)) if self.is_plain() && self.depth == self.frame().depth => {
                return Err(PyErr::from_value(self.eval(exception)?.to_python(self.py)?));
            }
            StmtKind::Raise(_) => fail!(TaichiSyntaxError, "Unsupported node \"Raise\""),
            StmtKind::Define(name, definition) if self.is_plain() => {
                let closure = self.closure(definition)?;
                self.rebind(name, closure);
            }
            StmtKind::Define(..) => {
                let kind = if self.frame().role == Role::Kernel { "kernel" } else { "func" };
                fail!(TaichiSyntaxError, "Function definition is not allowed in 'ti.{kind}'.")
            }
            StmtKind::Unsupported(message) => fail!(TaichiSyntaxError, "{message}"),
        }
        Ok(Flow::Next)
    }

    pub(super) fn declare(&mut self, name: &Name, value: Val<'py>) {
        self.frame().variables.push(Variable { name: name.clone(), value, is_kernel_argument: false });
    }

    /// Python's own assignment.
    fn rebind(&mut self, name: &Name, value: Val<'py>) {
        match self.frame().variables.iter_mut().rfind(|variable| Arc::ptr_eq(&variable.name, name)) {
            Some(variable) => variable.value = value,
            None => self.declare(name, value),
        }
    }

    /// Splits a value among the items of a tuple on the left of `=`.
    fn unpack<'e>(&mut self, targets: &'e [Expr], value: &Val<'py>) -> PyResult<Vec<(&'e Expr, Val<'py>)>> {
        if matches!(value.shape(), Some(Shape::Scalar | Shape::Matrix(_, 2..))) {
            fail!(TaichiSyntaxError, "cannot unpack {}", value.describe());
        }
        let mut items = self.items(value)?;
        let star = targets.iter().position(|target| matches!(target.kind, ExprKind::Starred(_)));
        if let (Some(star), Some(count)) = (star, (items.len() + 1).checked_sub(targets.len())) {
            let rest = items.drain(star..star + count).collect();
            items.insert(star, Val::list(rest));
        }
        if items.len() != targets.len() {
            fail!(TaichiSyntaxError, "cannot unpack {} values into {} targets", items.len(), targets.len());
        }
        Ok(targets
            .iter()
            .map(|target| if let ExprKind::Starred(inner) = &target.kind { inner } else { target })
            .zip(items)
            .collect())
    }

    /// Names compile-time values, hiding any variables of the same names.
    pub(super) fn bind_static(&mut self, target: &Expr, value: Val<'py>) -> PyResult<()> {
        match &target.kind {
            ExprKind::Name(name) => self.declare(name, value),
            ExprKind::Tuple(targets) | ExprKind::List(targets) => self
                .unpack(targets, &value)?
                .into_iter()
                .try_for_each(|(target, item)| self.bind_static(target, item))?,
            _ => fail!(TaichiSyntaxError, "Static assign cannot be used on elements in arrays"),
        }
        Ok(())
    }

    /// Refuses a target that would hide a variable.
    pub(super) fn require_new(&mut self, target: &Expr, complaint: &str) -> PyResult<()> {
        match &target.kind {
            ExprKind::Name(name) if name.text != "_" && !self.is_plain() && self.lookup(name).is_some() => {
                fail!(TaichiSyntaxError, "{complaint}: \"{}\" is already defined", name.text)
            }
            ExprKind::Tuple(targets) | ExprKind::List(targets) => {
                targets.iter().try_for_each(|it| self.require_new(it, complaint))
            }
            _ => Ok(()),
        }
    }

    fn define_static(&mut self, target: &Expr, value: &Val<'py>) -> PyResult<()> {
        self.require_new(target, "Recreating variables is not allowed")?;
        self.bind_static(target, value.clone())
    }

    fn require_mutable(&mut self, target: &Expr) -> PyResult<()> {
        if let ExprKind::Name(name) = &target.kind
            && self
                .frame()
                .variables
                .iter()
                .rfind(|it| Arc::ptr_eq(&it.name, name))
                .is_some_and(|it| it.is_kernel_argument)
        {
            fail!(
                TaichiSyntaxError,
                "Kernel argument \"{}\" is immutable in the kernel. Copy it to a new variable to change it.",
                name.text
            );
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, target: &Expr, value: &Val<'py>) -> PyResult<()> {
        self.require_mutable(target)?;
        match &target.kind {
            ExprKind::Name(name) if self.is_plain() => {
                let needs_memory =
                    name.needs_memory() && matches!(value, Val::Mat(_) | Val::Struct(_)) && value.is_dynamic();
                let value = if needs_memory { self.materialize(value, true)? } else { value.clone() };
                self.rebind(name, value);
                Ok(())
            }
            ExprKind::Name(name) => match self.lookup(name) {
                Some(place) if name.text != "_" || place.shape() == value.shape() && place.is_in_memory() => {
                    self.warn_of_truncation(name, &place, value)?;
                    self.store(&place, value)
                }
                _ => {
                    let variable = self.assigned_variable(name, value)?;
                    self.declare(name, variable);
                    Ok(())
                }
            },
            ExprKind::Tuple(targets) | ExprKind::List(targets) => {
                self.unpack(targets, value)?.iter().try_for_each(|(target, item)| self.assign(target, item))
            }
            ExprKind::Subscript(base, key) => {
                let (base, key) = (self.locate(base)?, self.eval(key)?);
                self.at(target.span);
                self.assign_item(&base, &key, value)
            }
            ExprKind::Attribute(base, name) => {
                let (base, name) = (self.locate(base)?, self.mangled(name)?);
                self.at(target.span);
                if let Some(super::Staged::Instance(instance)) = base.staged() {
                    return self.set_instance_attribute(&base, instance, name, value);
                }
                let place = self.attribute(&base, &name)?;
                self.store(&place, value)
            }
            _ => fail!(TaichiSyntaxError, "this cannot be assigned to"),
        }
    }

    /// Refuses to add to a compile-time list or dict under a run-time condition, or to put one inside itself.
    pub(super) fn require_addable(&mut self, container: &Val<'py>, value: &Val<'py>) -> PyResult<()> {
        let is_container = |part: &Val<'py>| match (part, container) {
            (Val::List(a), Val::List(b)) => Rc::ptr_eq(a, b),
            (Val::Dict(a), Val::Dict(b)) => Rc::ptr_eq(a, b),
            _ => false,
        };
        value.require_bounded()?;
        if value.any(&is_container) {
            fail!(TaichiSyntaxError, "a list or dict cannot contain itself");
        }
        if self.is_plain() && self.depth > self.frame().depth {
            fail!(TaichiSyntaxError, "a list or dict cannot be changed under a run-time condition");
        }
        Ok(())
    }

    fn assign_item(&mut self, base: &Val<'py>, key: &Val<'py>, value: &Val<'py>) -> PyResult<()> {
        let is_compile_time = self.is_plain() && !base.is_in_memory();
        match base {
            Val::List(items) if is_compile_time => {
                self.require_addable(base, value)?;
                self.subscript(base, key)?;
                let position = self.math.static_int(key)?.rem_euclid(items.borrow().len() as i128);
                items.borrow_mut()[position as usize] = value.clone();
            }
            Val::Dict(entries) if is_compile_time => {
                self.require_addable(base, value)?;
                self.insert(&mut entries.borrow_mut(), self.settled(key)?, value.clone())?;
            }
            Val::Object(object)
                if object.bound.get_type().getattr_opt("__setitem__")?.is_some_and(|it| {
                    it.hasattr("__globals__").unwrap_or(false) || it.is_instance_of::<crate::objects::Function>()
                }) =>
            {
                let method = self.class_attribute(object, pyo3::intern!(self.py, "__setitem__"))?;
                self.call_in_kernel(&method, vec![key.clone(), value.clone()], Vec::new())?;
            }
            _ => {
                let place = self.subscript(base, key)?;
                self.store(&place, value)?;
            }
        }
        Ok(())
    }

    fn annotated(&mut self, stmt: &Stmt, target: &Expr, annotation: &Expr, value: Option<&Expr>) -> PyResult<()> {
        self.require_mutable(target)?;
        if self.is_plain() {
            return value.map_or(Ok(()), |value| self.eval(value).and_then(|value| self.assign(target, &value)));
        }
        let annotation = self.eval(annotation)?;
        let value = value.map(|value| self.eval(value).and_then(|value| self.concrete(&value))).transpose()?;
        self.at(stmt.span);
        let class = Type::of(&annotation.to_python(self.py)?)?;
        let value = match value {
            Some(value) => self.math.convert(&value, &class)?,
            None => class.build(&mut |ty| self.math.cast(crate::math::Num::int(0), ty))?,
        };
        if let (ExprKind::Name(name), Type::Numeric(ty, shape)) = (&target.kind, class)
            && self.lookup(name).is_some_and(|old| old.staged().and_then(|old| old.layout()) != Some((ty, shape)))
        {
            fail!(TaichiSyntaxError, "\"{}\" already has another type", name.text);
        }
        self.assign(target, &value)
    }

    /// `target op= value`.
    fn update(&mut self, stmt: &Stmt, target: &Expr, op: Binary, value: &Expr) -> PyResult<()> {
        self.require_mutable(target)?;
        let Some((place, value)) = self.update_operands(target, op, value)? else { return Ok(()) };
        self.at(stmt.span);
        let is_name = matches!(target.kind, ExprKind::Name(_));
        let rebinds = if is_name { self.is_plain() } else { !place.is_in_memory() };
        if let Some((ty, _)) = place.staged().and_then(|place| place.layout()).filter(|_| !rebinds) {
            // Casting the factor to an integer first would make `n *= 0.5` zero.
            let truncates = ty.is_int() && self.has_floats(&value);
            if let ExprKind::Name(name) = &target.kind {
                self.warn_of_truncation(name, &place, &value)?;
            }
            if matches!(op, Binary::Add | Binary::Sub | Binary::And | Binary::Or | Binary::Xor)
                || (op == Binary::Mul && !truncates)
            {
                return self.atomic(op, &place, &value).map(drop);
            }
        }
        let old = self.load(place.clone())?;
        let new = self.binary(op, &old, &value)?;
        if rebinds { self.assign(target, &new) } else { self.store(&place, &new) }
    }

    fn branch(&mut self, test: &Expr, arms: [&[Stmt]; 2], rest: &[Stmt]) -> PyResult<Flow<'py>> {
        let (value, is_static) = self.eval_maybe_static(test)?;
        self.at(test.span);
        let condition = self.truth(&value)?;
        if let Some(holds) = condition.truth() {
            // Whether a loop is parallel must not depend on whether the condition happened to be known.
            let nests = usize::from(!is_static && !self.is_plain());
            self.nesting += nests;
            let flow = self.block(arms[usize::from(!holds)])?;
            self.nesting -= nests;
            return Ok(flow);
        }
        if self.is_plain() {
            return self.plain_branch(condition, test, arms, rest);
        }
        let (then, _) = self.nested(|this| this.block(arms[0]))?;
        let (otherwise, _) = self.nested(|this| this.block(arms[1]))?;
        self.at(test.span);
        let condition = self.math.value(condition, Ty::U1);
        self.math.builder().branch(condition, then, otherwise);
        Ok(Flow::Next)
    }

    /// A run-time `if` in a plain Python function, whose names are not variables: the two arms' values are merged.
    fn plain_branch(
        &mut self,
        condition: crate::math::Num,
        test: &Expr,
        arms: [&[Stmt]; 2],
        rest: &[Stmt],
    ) -> PyResult<Flow<'py>> {
        const HINT: &str = "this run-time `if` is too intricate for a plain Python function: decorate it with @ti.func";
        let before = self.frame().variables.clone();
        if arms.into_iter().any(may_return) {
            let value = self.choose(condition, test.span, |this, first| {
                this.unroll(1)?;
                this.frame().variables = before.clone();
                let flow = this.block(arms[usize::from(!first)])?;
                match if let Flow::Next = flow { this.block(rest)? } else { flow } {
                    Flow::Return(value) => Ok(value),
                    _ => fail!(TaichiSyntaxError, "{HINT}"),
                }
            })?;
            return Ok(Flow::Return(value));
        }
        let names = crate::syntax::assigned_names(arms, |name| self.lookup(name).is_some());
        let merged = self.choose(condition, test.span, |this, first| {
            this.frame().variables = before.clone();
            let Flow::Next = this.block(arms[usize::from(!first)])? else { fail!(TaichiSyntaxError, "{HINT}") };
            Ok(Val::Tuple(names.iter().map(|name| this.lookup(name).unwrap_or(Val::None)).collect()))
        })?;
        self.frame().variables = before;
        names.iter().zip(merged.items().unwrap_or_default()).for_each(|(name, value)| self.rebind(name, value));
        Ok(Flow::Next)
    }

    /// `break` is exit 0 of the innermost loop, and `continue` exit 1.
    fn jump(&mut self, exit: usize) -> PyResult<Flow<'py>> {
        let (depth, fresh) = (self.depth, self.math.builder().label());
        let label = match self.frame().loops.last_mut().expect("Python checked that there is a loop") {
            Enclosing::Unrolled(level) if *level == depth => {
                return Ok(if exit == 0 { Flow::Break } else { Flow::Continue });
            }
            Enclosing::Unrolled(_) => fail!(
                TaichiSyntaxError,
                "You are trying to `{}` a static `for` loop, but the statement is inside a non-static `if`.",
                ["break", "continue"][exit]
            ),
            Enclosing::Loop { parallel: true, .. } if exit == 0 => fail!(
                TaichiSyntaxError,
                "Cannot break in the outermost loop, which is parallel: put ti.loop_config(serialize=True) before it"
            ),
            Enclosing::Loop { exits, .. } => *exits[exit].get_or_insert(fresh),
        };
        self.jumps += 1;
        self.math.builder().leave(label);
        Ok(Flow::Left)
    }

    fn assert(&mut self, stmt: &Stmt, test: &Expr, message: Option<&Expr>) -> PyResult<()> {
        // The condition may have effects, which happen whether or not it is checked.
        let value = self.eval(test)?;
        if !self.math.emitter().debug {
            return Ok(());
        }
        let holds = self.truth(&value)?;
        if holds.truth() == Some(true) {
            return Ok(());
        }
        let pieces = match message {
            Some(message) => self.eval(message).and_then(|message| self.pieces(&message, "", false))?,
            None => {
                let call = self.frame().call;
                vec![Piece::Text(format!(
                    "assert {}",
                    self.math.emitter().sites.calls[call].source.syntax.excerpt(test.span)
                ))]
            }
        };
        self.at(stmt.span);
        let (holds, values) = (self.math.value(holds, Ty::U1), super::format::values(&pieces));
        let site = self.math.emitter().noted(Note::Message(pieces.into()));
        self.math.emitter().at(site, |builder| builder.check(holds, Cause::Assertion, values));
        Ok(())
    }
}
