//! Expressions.

use std::rc::Rc;
use std::sync::Arc;

use pyo3::prelude::*;

use super::{Lowerer, Staged};
use crate::limits::with_stack;
use crate::math::{Binary, Num, Origin, Unary};
use crate::syntax::{Clause, Comparison, Expr, ExprKind, Name, Span};
use crate::value::Val;

impl<'py> Lowerer<'_, 'py> {
    /// The value of an expression.
    pub(super) fn eval(&mut self, expr: &Expr) -> PyResult<Val<'py>> {
        let value = self.locate(expr)?;
        self.load(value)
    }

    fn eval_key(&mut self, expr: &Expr) -> PyResult<Val<'py>> {
        self.eval(expr).and_then(|key| self.settled(&key))
    }

    /// As [`eval`](Self::eval), except that a variable or an element stays a place.
    pub(super) fn locate(&mut self, expr: &Expr) -> PyResult<Val<'py>> {
        match &expr.kind {
            ExprKind::Number(number) => Ok(Val::Num(*number)),
            ExprKind::Name(name) => self.lookup(name).map_or_else(
                || {
                    self.at(expr.span);
                    self.outer(name)
                },
                Ok,
            ),
            ExprKind::Attribute(..) | ExprKind::Subscript(..) => with_stack(|| self.compound(expr)),
            _ => {
                let value = with_stack(|| self.compound(expr))?;
                self.spend(0).and_then(|()| value.require_bounded()).map(|()| value)
            }
        }
    }

    pub(super) fn lookup(&mut self, name: &Name) -> Option<Val<'py>> {
        self.frame()
            .variables
            .iter()
            .rfind(|variable| Arc::ptr_eq(&variable.name, name))
            .map(|variable| variable.value.clone())
    }

    fn compound(&mut self, expr: &Expr) -> PyResult<Val<'py>> {
        match &expr.kind {
            ExprKind::Number(_) | ExprKind::Name(_) => self.locate(expr),
            ExprKind::Constant(object) => self.constant(object.bind(self.py).clone(), Origin::Literal),
            ExprKind::Attribute(base, name) => {
                let (base, name) = (self.locate(base)?, self.mangled(name)?);
                self.at(expr.span);
                self.attribute(&base, &name)
            }
            ExprKind::Subscript(base, key) => {
                let (base, key) = (self.locate(base)?, self.eval(key)?);
                self.at(expr.span);
                self.subscript(&base, &key)
            }
            ExprKind::Slice(bounds) => {
                let mut known = [None; 3];
                for (bound, known) in bounds.iter().zip(&mut known) {
                    *known = match bound.as_ref().map(|bound| self.eval(bound)).transpose()? {
                        None | Some(Val::None) => None,
                        Some(Val::Num(number)) if let Some(bound) = self.math.settle(number).as_int() => Some(bound),
                        _ => {
                            self.at(expr.span);
                            fail!(
                                TaichiSyntaxError,
                                "Taichi does not support variables in slice now: its bounds must be integers known at compile time"
                            )
                        }
                    };
                }
                Ok(Val::Slice(Rc::new(known)))
            }
            ExprKind::Unary(op, operand) => {
                let operand = self.eval(operand)?;
                self.at(expr.span);
                self.unary(*op, &operand)
            }
            ExprKind::Binary(op, left, right) => {
                let (left, right) = (self.eval(left)?, self.eval(right)?);
                self.at(expr.span);
                self.binary(*op, &left, &right)
            }
            ExprKind::Logic { is_and, operands } => self.logic(*is_and, operands),
            ExprKind::Compare(first, rest) => {
                let left = self.eval(first)?;
                self.chain(&left, rest, expr.span)
            }
            ExprKind::Choice { test, then, otherwise } => {
                let test = self.eval(test)?;
                self.at(expr.span);
                if let Val::Mat(_) = test {
                    fail!(
                        TaichiSyntaxError,
                        "A conditional expression takes a scalar condition. Please use \"ti.select\" instead."
                    );
                }
                let test = self.truth(&test)?;
                self.choose(test, expr.span, |this, first| this.eval(if first { then } else { otherwise }))
            }
            ExprKind::Call { callee, args, keywords } => self.call_expr(expr.span, callee, args, keywords),
            ExprKind::List(items) => Ok(Val::list(self.eval_all(items, Self::eval)?)),
            ExprKind::Tuple(items) => Ok(Val::Tuple(self.eval_all(items, Self::eval)?.into())),
            ExprKind::Dict(entries) => {
                let mut all = Vec::new();
                for (key, value) in entries {
                    match (key.as_ref().map(|key| self.eval_key(key)).transpose()?, self.eval(value)?) {
                        (Some(key), value) => self.insert(&mut all, key, value)?,
                        (None, mapping) => self
                            .entries(&mapping)?
                            .into_iter()
                            .try_for_each(|(key, value)| self.insert(&mut all, key, value))?,
                    }
                }
                Ok(Val::dict(all))
            }
            ExprKind::Comprehension { key, element, clauses } => {
                let (mut entries, mut items) = (Vec::new(), Vec::new());
                self.comprehend(clauses, &mut |this| {
                    match key {
                        Some(key) => {
                            let (key, value) = (this.eval_key(key)?, this.eval(element)?);
                            this.insert(&mut entries, key, value)?
                        }
                        None => items.push(this.eval(element)?),
                    }
                    Ok(())
                })?;
                Ok(if key.is_some() { Val::dict(entries) } else { Val::list(items) })
            }
            ExprKind::Interpolation(_) | ExprKind::Formatted { .. } => self.interpolate(expr),
            ExprKind::Lambda(definition) => self.closure(definition),
            ExprKind::Named(target, value) => {
                let value = self.eval(value)?;
                self.assign(target, &value)?;
                Ok(value)
            }
            ExprKind::Starred(_) => {
                self.at(expr.span);
                fail!(TaichiSyntaxError, "a starred expression is not supported here")
            }
            ExprKind::Unsupported(message) => {
                self.at(expr.span);
                fail!(TaichiSyntaxError, "{message}")
            }
        }
    }

    /// Evaluates the items of a list or the arguments of a call, spreading those with a star.
    pub(super) fn eval_all(
        &mut self,
        exprs: &[Expr],
        eval: fn(&mut Self, &Expr) -> PyResult<Val<'py>>,
    ) -> PyResult<Vec<Val<'py>>> {
        let mut values = Vec::with_capacity(exprs.len());
        for expr in exprs {
            if let ExprKind::Starred(inner) = &expr.kind {
                let inner = self.eval(inner)?;
                values.extend(self.items(&inner)?);
            } else {
                values.push(eval(self, expr)?);
            }
        }
        Ok(values)
    }

    /// The keys and values of a dictionary, the language's or Python's.
    pub(super) fn entries(&mut self, mapping: &Val<'py>) -> PyResult<Vec<(Val<'py>, Val<'py>)>> {
        if let Val::Dict(entries) = mapping {
            return Ok(entries.borrow().clone());
        }
        self.items(mapping)?.into_iter().map(|key| Ok((key.clone(), self.subscript(mapping, &key)?))).collect()
    }

    fn comprehend(&mut self, clauses: &[Clause], emit: &mut dyn FnMut(&mut Self) -> PyResult<()>) -> PyResult<()> {
        let Some((clause, rest)) = clauses.split_first() else { return emit(self) };
        let over = self.eval(&clause.over)?;
        self.at(clause.over.span);
        'items: for item in self.items(&over)? {
            let variables = self.frame().variables.len();
            self.bind_static(&clause.target, item)?;
            for condition in &clause.conditions {
                let condition = self.eval(condition)?;
                let Some(holds) = self.truth(&condition)?.truth() else {
                    fail!(TaichiSyntaxError, "the condition of a comprehension must be known at compile time")
                };
                if !holds {
                    self.frame().variables.truncate(variables);
                    continue 'items;
                }
            }
            self.comprehend(rest, emit)?;
            self.frame().variables.truncate(variables);
        }
        Ok(())
    }

    /// Whether a value counts as true.
    pub(super) fn truth(&mut self, value: &Val<'py>) -> PyResult<Num> {
        Ok(match value {
            Val::None => Num::bool(false),
            Val::Num(number) => {
                let truth = self.math.truth(*number);
                self.math.settle(truth)
            }
            Val::Mat(mat) if mat.items.len() == 1 => self.truth(&mat.items[0].into())?,
            Val::Mat(_) => {
                fail!(TaichiTypeError, "a condition must be a scalar, not {}: use all() or any()", value.describe())
            }
            Val::Tuple(items) => Num::bool(!items.is_empty()),
            Val::List(items) => Num::bool(!items.borrow().is_empty()),
            Val::Dict(entries) => Num::bool(!entries.borrow().is_empty()),
            Val::Object(_) => {
                let truth = self.python_operator("truth", std::slice::from_ref(value))?;
                self.math.scalar(&truth)?
            }
            _ => Num::bool(true),
        })
    }

    pub(super) fn unary(&mut self, op: Unary, operand: &Val<'py>) -> PyResult<Val<'py>> {
        let name = || if op == Unary::Plus { "pos".into() } else { format!("{op:?}").to_lowercase() };
        match (operand, op) {
            (Val::Num(number), _) => Ok(self.math.unary(op, *number)?.into()),
            (Val::Mat(mat), _) => Ok(mat.map(|item| self.math.unary(op, item))?.into()),
            (_, Unary::Not) => {
                let truth = self.truth(operand)?;
                Ok(self.math.unary(op, truth)?.into())
            }
            _ if operand.is_dynamic()
                && let Some(result) = self.overloaded(&name(), &[operand])? =>
            {
                Ok(result)
            }
            (Val::Object(_), _) => self.python_operator(&name(), std::slice::from_ref(operand)),
            _ => fail!(TaichiTypeError, "bad operand for a unary operator: {}", operand.describe()),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, left: &Val<'py>, right: &Val<'py>) -> PyResult<Val<'py>> {
        let is_matrix = |value: &Val| matches!(value, Val::Mat(_) | Val::Num(Num::Ir(_)));
        let (symbol, name) = op.spelling();
        let rebuild = |like: &Val, items: Vec<Val<'py>>| {
            if let Val::Tuple(_) = like { Val::Tuple(items.into()) } else { Val::list(items) }
        };
        match (left, right, op) {
            (Val::Num(a), Val::Num(b), _) => return Ok(self.math.binary(op, *a, *b)?.into()),
            (.., Binary::Mod) if left.text().is_some() => return self.percent_format(left, right),
            (.., Binary::Add) if [left, right].iter().any(|side| matches!(side.staged(), Some(Staged::Text(_)))) => {
                return self.concatenate([left, right]);
            }
            _ if is_matrix(left) || is_matrix(right) => {
                let (left, right) = (self.concrete(left)?, self.concrete(right)?);
                if [&left, &right].iter().all(|side| side.shape().is_some() || side.items().is_some()) {
                    let (a, b) = (self.math.matrix(&left)?, self.math.matrix(&right)?);
                    if op == Binary::MatMul {
                        self.spend(a.items.len() * b.shape.size().1)?;
                    }
                    return Ok(self.math.combine(op, &a, &b)?.into());
                }
            }
            (Val::Tuple(_), Val::Tuple(_), Binary::Add) | (Val::List(_), Val::List(_), Binary::Add) => {
                return Ok(rebuild(left, [self.items(left)?, self.items(right)?].concat()));
            }
            (list @ (Val::Tuple(_) | Val::List(_)), count @ Val::Num(_), Binary::Mul)
            | (count @ Val::Num(_), list @ (Val::Tuple(_) | Val::List(_)), Binary::Mul) => {
                let (items, count) = (self.items(list)?, usize::try_from(self.math.static_int(count)?).unwrap_or(0));
                self.unroll(items.len().saturating_mul(count))?;
                return Ok(rebuild(list, items.iter().cycle().take(items.len() * count).cloned().collect()));
            }
            (.., Binary::Eq | Binary::Ne) if left.is_dynamic() || right.is_dynamic() => {
                if let (Some(a), Some(b)) = (left.items(), right.items()) {
                    let mut all = Num::bool(a.len() == b.len());
                    for (a, b) in a.iter().zip(&b) {
                        let equal = self.binary(Binary::Eq, a, b)?;
                        let equal = self.truth(&equal)?;
                        all = self.math.binary(Binary::And, all, equal)?;
                    }
                    return Ok(if op == Binary::Eq { all } else { self.math.unary(Unary::Not, all)? }.into());
                }
            }
            _ if !left.is_dynamic() && !right.is_dynamic() && !name.is_empty() => {
                return self.python_operator(name, &[left.clone(), right.clone()]);
            }
            _ => {}
        }
        if let Some(result) = self.overloaded(name, &[left, right])? {
            return Ok(result);
        }
        if let Some(result) = self.overloaded(&format!("r{name}"), &[right, left])? {
            return Ok(result);
        }
        fail!(
            TaichiTypeError,
            "unsupported operand type(s) for '{symbol}': {} and {}",
            left.describe(),
            right.describe()
        )
    }

    /// `a < b < c`. As in Python, `c` is evaluated only if `a < b`.
    fn chain(&mut self, left: &Val<'py>, links: &[(Comparison, Expr)], span: Span) -> PyResult<Val<'py>> {
        let ((comparison, right), rest) = links.split_first().expect("a comparison has an operator");
        let right = self.eval(right)?;
        self.at(span);
        let holds = self.compare(*comparison, left, &right)?;
        if rest.is_empty() {
            return Ok(holds);
        }
        if let Val::Mat(_) = holds {
            let others = with_stack(|| self.chain(&right, rest, span))?;
            return self.binary(Binary::And, &holds, &others);
        }
        let truth = self.truth(&holds)?;
        self.choose(
            truth,
            span,
            |this, holds| if holds { this.chain(&right, rest, span) } else { Ok(Num::bool(false).into()) },
        )
    }

    fn compare(&mut self, comparison: Comparison, left: &Val<'py>, right: &Val<'py>) -> PyResult<Val<'py>> {
        let (name, negated) = match comparison {
            Comparison::Order(op) => return self.binary(op, left, right),
            Comparison::Is { negated } => (if negated { "IsNot" } else { "Is" }, negated),
            Comparison::In { negated } => (if negated { "NotIn" } else { "In" }, negated),
        };
        let is_none_test = matches!(comparison, Comparison::Is { .. }) && matches!(right, Val::None);
        if !(self.in_static || self.is_plain() || is_none_test) {
            fail!(TaichiSyntaxError, "\"{name}\" is only supported inside `ti.static`.");
        }
        let (left, right) =
            &if is_none_test { (left.clone(), Val::None) } else { (self.settled(left)?, self.settled(right)?) };
        let holds = match (comparison, right) {
            (Comparison::Is { .. }, _)
                if [left, right].iter().all(|side| side.staged().is_some() && !side.is_dynamic()) =>
            {
                self.python_operator("is_", &[left.clone(), right.clone()])?
            }
            (Comparison::Is { .. }, _) => Num::bool(self.are_same("is_", left, right)?).into(),
            (_, Val::Dict(entries)) => Num::bool(self.find_key(&entries.borrow(), left)?.is_some()).into(),
            _ => self.python_operator("contains", &[right.clone(), left.clone()])?,
        };
        if negated { self.unary(Unary::Not, &holds) } else { Ok(holds) }
    }
}
