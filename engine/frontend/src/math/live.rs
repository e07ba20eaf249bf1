//! Numbers from Python that keep changing, such as a time or a slider's value.
//!
//! Lowering does not bake these in. It writes down the arithmetic that Python would do on them, each launch does that
//! again, and the results reach the kernel as parameters. Where lowering needs a value, to pick a branch or a list's
//! item, it *settles* the number: that one result is then guarded, so `step % 2` gives two specialisations.

use std::cell::RefCell;
use std::mem::discriminant;

use fieldnote_ir::{Builder, Ty, Value};
use smallvec::SmallVec;

use super::{Binary, Num, Origin, Unary, fold};
use crate::guards::Register;

/// How a launch computes a live number. Operands are Python numbers or earlier live ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Formula {
    Read(Register),
    Unary(Unary, Num),
    Binary(Binary, Num, Num),
}

#[derive(Default)]
pub struct Live {
    /// Each with the value that it had during lowering.
    formulas: Vec<(Formula, Num)>,
    settled: RefCell<Vec<usize>>,
    /// The kernel's last parameters, in order.
    params: Vec<(usize, Ty, Value)>,
}

/// What a launch needs of a [`Live`].
#[derive(Default)]
pub struct Formulas {
    formulas: Vec<(Formula, Num)>,
    settled: Vec<usize>,
    params: Vec<(usize, Ty)>,
}

/// The value of each live number in one launch.
pub type Numbers = SmallVec<[Num; 8]>;

/// A wider integer may or may not fit its use, which only lowering can tell.
pub fn can_be_live(number: Num) -> bool {
    number.as_int().is_none_or(|value| i32::try_from(value).is_ok())
}

impl Formula {
    /// The two zeros are equal, and give different results.
    fn has_zero(self) -> bool {
        matches!(self, Formula::Binary(_, a, b) if [a, b].iter().any(|it| matches!(it, Num::Float(0.0, _))))
    }

    fn evaluate(self, value: impl Fn(usize) -> Num) -> Option<Num> {
        let operand = |number| if let Num::Live(id) = number { value(id) } else { number };
        let result = match self {
            Formula::Read(_) => None,
            Formula::Unary(op, a) => fold::unary(op, operand(a)),
            Formula::Binary(op, a, b) => fold::binary(op, operand(a), operand(b)),
        };
        result.filter(|&result| can_be_live(result))
    }
}

impl Live {
    pub fn count(&self) -> usize {
        self.formulas.len()
    }

    /// A live number that a guard reads.
    pub fn read(&mut self, register: Register, value: Num) -> Num {
        self.formulas.push((Formula::Read(register), value.with_origin(Origin::State)));
        Num::Live(self.formulas.len() - 1)
    }

    /// A live number computed from others, unless Python would refuse the operands that it has now.
    pub(super) fn derive(&mut self, formula: Formula) -> Option<Num> {
        // Unrolled loops repeat themselves. Looking only so far back keeps lowering linear.
        let recent = self.formulas.len().saturating_sub(64);
        if let Some(at) = self.formulas[recent..].iter().position(|(known, _)| *known == formula && !formula.has_zero())
        {
            return Some(Num::Live(recent + at));
        }
        self.formulas.push((formula, formula.evaluate(|id| self.formulas[id].1)?));
        Some(Num::Live(self.formulas.len() - 1))
    }

    /// The present value, which may be used only for its type.
    pub(super) fn peek(&self, id: usize) -> Num {
        self.formulas[id].1
    }

    pub(super) fn settle(&self, id: usize) -> Num {
        self.settled.borrow_mut().push(id);
        self.peek(id)
    }

    pub(super) fn param(&mut self, builder: &mut Builder, id: usize, ty: Ty) -> Value {
        if let Some(&(.., value)) = self.params.iter().rev().take(64).find(|param| (param.0, param.1) == (id, ty)) {
            return value;
        }
        self.params.push((id, ty, builder.param(ty)));
        self.params[self.params.len() - 1].2
    }

    pub fn finish(self) -> Formulas {
        let mut settled = self.settled.into_inner();
        settled.sort_unstable();
        settled.dedup();
        Formulas { formulas: self.formulas, settled, params: self.params.iter().map(|&(id, ty, _)| (id, ty)).collect() }
    }
}

impl Formulas {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.formulas.is_empty()
    }

    /// The values during lowering.
    #[inline]
    pub fn numbers(&self) -> Numbers {
        self.formulas.iter().map(|&(_, value)| value).collect()
    }

    /// Takes what a guard read, if it is of the kind that lowering saw.
    #[inline]
    pub fn accept(numbers: &mut Numbers, id: usize, value: Num) -> bool {
        discriminant(&std::mem::replace(&mut numbers[id], value)) == discriminant(&value) && can_be_live(value)
    }

    /// Does the arithmetic on the numbers that the guards read. On a miss, gives a read that is to blame.
    #[inline]
    pub fn evaluate(&self, numbers: &mut Numbers) -> Result<(), Register> {
        for (id, (formula, _)) in self.formulas.iter().enumerate() {
            let holds = matches!(formula, Formula::Read(_))
                || formula.evaluate(|id| numbers[id]).is_some_and(|value| Formulas::accept(numbers, id, value));
            if !holds {
                return Err(self.source(id));
            }
        }
        self.settled
            .iter()
            .find(|&&id| !numbers[id].is_identical(self.formulas[id].1))
            .map_or(Ok(()), |&id| Err(self.source(id)))
    }

    /// The bits of the parameters that follow those of the kernel's arguments.
    #[inline]
    pub fn params<'a>(&'a self, numbers: &'a Numbers) -> impl Iterator<Item = u64> + 'a {
        self.params.iter().map(|&(id, ty)| super::scalar::flush_denormal(numbers[id].to_const(ty)).bits())
    }

    fn source(&self, mut id: usize) -> Register {
        loop {
            id = match self.formulas[id].0 {
                Formula::Read(register) => return register,
                Formula::Unary(_, Num::Live(inner))
                | Formula::Binary(_, Num::Live(inner), _)
                | Formula::Binary(_, _, Num::Live(inner)) => inner,
                _ => unreachable!("a formula has a live operand"),
            };
        }
    }
}
