//! Expressions that evaluate only one of two sides: `a if c else b`, `ti.select`, `and` and `or`.

use fieldnote_ir::{Ty, Value};
use pyo3::prelude::*;

use super::Lowerer;
use crate::limits::with_stack;
use crate::math::{Binary, Mat, Num};
use crate::syntax::{Expr, Span};
use crate::value::{Record, Val};

impl<'py> Lowerer<'_, 'py> {
    /// Lowers `side(true)` where the condition holds and `side(false)` elsewhere, and merges their values.
    pub(super) fn choose(
        &mut self,
        condition: Num,
        span: Span,
        mut side: impl FnMut(&mut Self, bool) -> PyResult<Val<'py>>,
    ) -> PyResult<Val<'py>> {
        if let Some(holds) = condition.truth() {
            return with_stack(|| side(self, holds));
        }
        let mut arm = |this: &mut Self, first| {
            this.nested(|this| {
                let value = side(this, first)?;
                let value = this.load(value)?;
                this.concrete(&value)
            })
        };
        let ((then, a), (otherwise, b)) = (arm(self, true)?, arm(self, false)?);
        self.at(span);
        let mut pairs = Vec::new();
        let pattern = self.align(&a, &b, &mut pairs)?;
        let mut arms = [then, otherwise];
        for (which, arm) in arms.iter_mut().enumerate() {
            self.math.builder().reopen(std::mem::take(arm));
            let yields = pairs.iter().map(|(sides, ty): &([Num; 2], Ty)| self.math.implicit(sides[which], *ty));
            let yields = yields.collect::<PyResult<Vec<Value>>>()?;
            *arm = self.math.builder().close(yields);
        }
        let ([then, otherwise], condition) = (arms, self.math.value(condition, Ty::U1));
        let builder = self.math.builder();
        let results = if then.insts.is_empty() && otherwise.insts.is_empty() {
            then.yields.iter().zip(&otherwise.yields).map(|(&a, &b)| builder.select(condition, a, b)).collect()
        } else {
            builder.branch(condition, then, otherwise)
        };
        fill(&pattern, &mut results.into_iter())
    }

    /// The structure that two values share. Their numbers go to `pairs`, each with its common type.
    fn align(&mut self, a: &Val<'py>, b: &Val<'py>, pairs: &mut Vec<([Num; 2], Ty)>) -> PyResult<Val<'py>> {
        if a.shape().is_some() || b.shape().is_some() {
            let (a, b) = (self.math.matrix(a)?, self.math.matrix(b)?);
            let Some(shape) = a.shape.broadcast(b.shape) else {
                fail!(TaichiTypeError, "Cannot broadcast tensor to tensor: {} and {}", a.shape, b.shape)
            };
            let ty = crate::math::promote(self.math.common_type(&a.items), self.math.common_type(&b.items));
            pairs.extend((0..shape.count()).map(|at| ([a.spread(at), b.spread(at)], ty)));
            return Ok(Mat::filled(shape, Num::int(0)).into());
        }
        match (a, b, a.items().zip(b.items())) {
            (.., Some((left, right))) if left.len() == right.len() => {
                let mut others = right.iter();
                let aligned = a.map_parts(|part| self.align(part, others.next().expect("the lengths agree"), pairs))?;
                Ok(aligned.expect("it has items"))
            }
            (Val::Struct(left), Val::Struct(right), _) if left.members.len() == right.members.len() => {
                let members = left.members.iter().map(|(name, part)| {
                    Ok((name.clone(), self.align(part, right.get(name.to_str()?).unwrap_or(&Val::None), pairs)?))
                });
                Ok(Record { class: left.class.clone(), members: members.collect::<PyResult<_>>()? }.into())
            }
            _ if a.is_same(b) => Ok(a.clone()),
            _ => fail!(
                TaichiTypeError,
                "cannot choose between {} and {} at run time: wrap the condition in ti.static",
                a.describe(),
                b.describe()
            ),
        }
    }

    /// `a and b and c`. As in Python, the result is the first operand that decides it.
    pub(super) fn logic(&mut self, is_and: bool, operands: &[Expr]) -> PyResult<Val<'py>> {
        let (first, rest) = operands.split_first().expect("an operator has operands");
        let value = self.eval(first)?;
        if rest.is_empty() {
            return Ok(value);
        }
        self.at(first.span);
        if let Val::Mat(_) = value {
            let other = with_stack(|| self.logic(is_and, rest))?;
            let truths = [value, other].map(|side| self.binary(Binary::Ne, &side, &Num::int(0).into()));
            let [a, b] = truths;
            return self.binary(if is_and { Binary::And } else { Binary::Or }, &a?, &b?);
        }
        let truth = self.truth(&value)?;
        // Where a boolean decides the result its value is known, which spares the passes from finding that out.
        let decided = match value {
            Val::Num(number @ Num::Ir(_)) if self.math.ty(number) == Ty::U1 => Num::bool(!is_and).into(),
            _ => value,
        };
        self.choose(
            truth,
            first.span,
            |this, holds| if holds == is_and { this.logic(is_and, rest) } else { Ok(decided.clone()) },
        )
    }
}

/// A copy of a pattern with its numbers replaced, in order.
pub(super) fn fill<'py>(pattern: &Val<'py>, values: &mut dyn Iterator<Item = Value>) -> PyResult<Val<'py>> {
    let mut next = || Ok(Num::Ir(values.next().expect("there is a value for each number")));
    Ok(match pattern {
        Val::Num(_) => next()?.into(),
        Val::Mat(mat) => mat.map(|_| next())?.into(),
        _ => pattern.map_parts(|part| fill(part, values))?.unwrap_or_else(|| pattern.clone()),
    })
}
