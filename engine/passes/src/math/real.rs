//! Arithmetic operators on IR values, so that formulas read as formulas.

use std::cell::RefCell;
use std::ops;

use fieldnote_ir::{BinOp, Builder, CmpOp, Ty, UnOp, Value};

use super::tables::Table;

#[derive(Clone, Copy)]
pub(crate) struct Term<'a, 'b> {
    builder: &'a RefCell<&'b mut Builder>,
    pub value: Value,
}

/// A term, or a number that takes the type of the term beside it.
pub(crate) trait Operand: Copy {
    fn beside(self, other: Term) -> Value;
}

impl Operand for Term<'_, '_> {
    fn beside(self, _: Term) -> Value {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, other: Term) -> Value {
        let ty = other.ty();
        other.builder.borrow_mut().float(ty, self)
    }
}

impl Operand for i64 {
    fn beside(self, other: Term) -> Value {
        let ty = other.ty();
        other.builder.borrow_mut().int(ty, self.into())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$trait<T> for Term<'_, '_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let other = other.beside(self);
                self.emit(|b| b.binary(BinOp::$op, self.value, other))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Term<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(UnOp::Neg)
    }
}

impl<'a, 'b> Term<'a, 'b> {
    pub fn new(builder: &'a RefCell<&'b mut Builder>, value: Value) -> Self {
        Term { builder, value }
    }

    pub fn emit(self, build: impl FnOnce(&mut Builder) -> Value) -> Self {
        Term { builder: self.builder, value: build(&mut self.builder.borrow_mut()) }
    }

    pub fn ty(self) -> Ty {
        self.builder.borrow().ty(self.value)
    }

    /// The first for `f32` and the second for `f64`.
    pub fn by_width<T: Copy>(self, choices: [T; 2]) -> T {
        choices[usize::from(self.ty().bits() == 64)]
    }

    /// A number of this term's type.
    pub fn like(self, number: impl Operand) -> Self {
        Term { builder: self.builder, value: number.beside(self) }
    }

    pub fn apply(self, op: UnOp) -> Self {
        self.emit(|b| b.unary(op, self.value))
    }

    pub fn abs(self) -> Self {
        self.apply(UnOp::Abs)
    }

    pub fn cast(self, ty: Ty) -> Self {
        self.emit(|b| b.cast(ty, self.value))
    }

    pub fn bitcast(self, ty: Ty) -> Self {
        self.emit(|b| b.bitcast(ty, self.value))
    }

    /// The bit pattern, as a signed integer.
    pub fn bits(self) -> Self {
        self.bitcast(self.ty().signed())
    }

    fn compare(self, op: CmpOp, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.emit(|b| b.compare(op, self.value, other))
    }

    pub fn lt(self, other: impl Operand) -> Self {
        self.compare(CmpOp::Lt, other)
    }

    pub fn gt(self, other: impl Operand) -> Self {
        self.like(other).lt(self)
    }

    pub fn eq(self, other: impl Operand) -> Self {
        self.compare(CmpOp::Eq, other)
    }

    pub fn ne(self, other: impl Operand) -> Self {
        self.compare(CmpOp::Ne, other)
    }

    /// This term, but `other` where `cond` holds.
    pub fn unless(self, cond: Self, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.emit(|b| b.select(cond.value, other, self.value))
    }

    /// Unlike `Min` and `Max`, keeps a NaN.
    pub fn clamp(self, low: f64, high: f64) -> Self {
        let raised = self.unless(self.lt(low), low);
        raised.unless(raised.gt(high), high)
    }

    pub fn mul_add(self, factor: impl Operand, addend: impl Operand) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        self.emit(|b| b.fma(self.value, factor, addend))
    }

    /// As `mul_add`, where the addend cancels most of the product. Unless the operation is surely `fused`, the factors
    /// are cut into halves, whose products are exact.
    pub fn cancel(self, factor: impl Operand, addend: Self, fused: bool) -> Self {
        if fused {
            return self.mul_add(factor, addend);
        }
        let halves = |x: Self| {
            let high = (x.bits() & (-1i64 << x.by_width([12, 27]))).bitcast(x.ty());
            [high, x - high]
        };
        let ([a, a_low], [b, b_low]) = (halves(self), halves(self.like(factor)));
        [(a, b), (a, b_low), (a_low, b), (a_low, b_low)].into_iter().fold(addend, |sum, (x, y)| x.mul_add(y, sum))
    }

    /// Negates where the top bit of the integer `sign` is set.
    pub fn flip(self, sign: Self) -> Self {
        (self.bits() ^ (sign & i64::MIN >> (64 - self.ty().bits()))).bitcast(self.ty())
    }

    pub(super) fn polynomial(self, table: Table) -> Self {
        let coefficients = self.by_width(table);
        coefficients[1..].iter().fold(self.like(coefficients[0]), |sum, &next| sum.mul_add(self, next))
    }
}
