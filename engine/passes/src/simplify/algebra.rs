//! The identities that the simplifier applies to one expression.

use fieldnote_ir::BinOp::*;
use fieldnote_ir::*;

use super::{Key, Simplifier};

/// A constant power up to this becomes multiplications.
const MAX_EXPONENT: f64 = 64.0;

impl Simplifier<'_> {
    /// Orders the operands of a commutative operation, with a constant last.
    pub(super) fn canonical(&self, expr: Expr) -> Expr {
        let swapped = |a: Value, b: Value| (self.b.as_const(a).is_some(), a) > (self.b.as_const(b).is_some(), b);
        match expr {
            Expr::Binary(op, a, b) if op.is_reduction() && swapped(a, b) => Expr::Binary(op, b, a),
            Expr::Compare(op @ (CmpOp::Eq | CmpOp::Ne), a, b) if swapped(a, b) => Expr::Compare(op, b, a),
            _ => expr,
        }
    }

    /// A cheaper way to the value of a canonical expression, if there is one.
    pub(super) fn reduce(&mut self, expr: Expr) -> Option<Value> {
        match expr {
            Expr::Unary(op, a) => self.reduce_unary(op, a),
            Expr::Binary(op, a, b)
                if op.is_reduction() && self.b.as_const(b) == Some(eval::identity(op, self.b.ty(b))) =>
            {
                Some(a)
            }
            Expr::Binary(op, a, b) if self.b.ty(a).is_float() => {
                self.reduce_float(op, a, b).or_else(|| self.reduce_signs(op, a, b))
            }
            Expr::Binary(op, a, b) if op.is_division() => self.reduce_division(op, a, b),
            Expr::Binary(op, a, b) => self.reduce_int(op, a, b),
            Expr::Compare(op, a, b) if self.b.ty(a).is_int() => self.reduce_compare(op, a, b),
            Expr::Select(cond, a, b) => self.reduce_select(cond, a, b),
            Expr::Cast(ty, a) | Expr::Bitcast(ty, a) if self.b.ty(a) == ty => Some(a),
            Expr::Cast(ty, a) => self.reduce_cast(ty, a),
            _ => None,
        }
    }

    fn definition(&self, value: Value) -> Option<Expr> {
        self.facts.definitions.get(value)
    }

    fn unary(&mut self, op: UnOp, a: Value) -> Value {
        self.pure(Expr::Unary(op, a))
    }

    fn binary(&mut self, op: BinOp, a: Value, b: Value) -> Value {
        self.pure(Expr::Binary(op, a, b))
    }

    fn with_int(&mut self, op: BinOp, a: Value, constant: i128) -> Value {
        let constant = self.b.int(self.b.ty(a), constant);
        self.binary(op, a, constant)
    }

    fn at_most(&self, a: Value, b: Value, bound: i128) -> bool {
        self.facts.at_most(self.b, a, b, bound)
    }

    fn reduce_unary(&mut self, op: UnOp, a: Value) -> Option<Value> {
        match (op, self.definition(a)) {
            (UnOp::Neg | UnOp::Not, Some(Expr::Unary(inner, x))) if inner == op => Some(x),
            (UnOp::Abs, _) if self.b.ty(a).is_int() && self.facts.interval(self.b, a).0 >= 0 => Some(a),
            _ => None,
        }
    }

    /// Moves negations outwards, so that opposite terms share their work.
    fn reduce_signs(&mut self, op: BinOp, a: Value, b: Value) -> Option<Value> {
        let negated =
            |value| if let Some(Expr::Unary(UnOp::Neg, inner)) = self.definition(value) { Some(inner) } else { None };
        let (op, x, y, is_negated) = match (op, negated(a), negated(b)) {
            (_, None, None) => return None,
            (Mul | Div, x, y) => (op, x.unwrap_or(a), y.unwrap_or(b), x.is_some() != y.is_some()),
            (Add, None, Some(y)) => (Sub, a, y, false),
            (Add, Some(x), None) => (Sub, b, x, false),
            (Sub, None, Some(y)) => (Add, a, y, false),
            (Add, Some(x), Some(y)) if self.fast_math => (Add, x, y, true),
            _ => return None,
        };
        let value = self.binary(op, x, y);
        Some(if is_negated { self.unary(UnOp::Neg, value) } else { value })
    }

    fn reduce_float(&mut self, op: BinOp, a: Value, b: Value) -> Option<Value> {
        if op == Sub && self.fast_math && self.b.as_const(a).is_some_and(|it| it.as_float() == 0.0) {
            return Some(self.unary(UnOp::Neg, b));
        }
        if let Some(&opposite) = self.known.get(&Key::Expr(Expr::Binary(Sub, b, a)))
            && op == Sub
            && a != b
            && self.fast_math
        {
            return Some(self.unary(UnOp::Neg, opposite));
        }
        let (ty, constant) = (self.b.ty(a), self.b.as_const(b)?.as_float());
        match op {
            Add | Sub if constant == 0.0 && self.fast_math => Some(a),
            Mul if constant == -1.0 => Some(self.unary(UnOp::Neg, a)),
            Div => {
                let reciprocal = Const::float(ty, 1.0 / constant);
                let is_power_of_two = constant.to_bits() << 12 == 0 && (1e-4..1e4).contains(&constant.abs());
                let reciprocal = is_power_of_two.then(|| self.b.constant(reciprocal))?;
                Some(self.binary(Mul, a, reciprocal))
            }
            Pow if constant.fract() == 0.0
                && constant.abs() <= MAX_EXPONENT
                && (self.fast_math || constant.abs() <= 2.0) =>
            {
                let (power, one) = (self.power(a, constant.abs() as u64), self.b.float(ty, 1.0));
                Some(if constant < 0.0 { self.binary(Div, one, power) } else { power })
            }
            Pow if self.fast_math && [0.5, 1.5, 2.5, -0.5, -1.5].contains(&constant) => {
                let (root, whole) = (self.unary(UnOp::Sqrt, a), self.power(a, constant.abs() as u64));
                let (power, one) = (self.binary(Mul, root, whole), self.b.float(ty, 1.0));
                Some(if constant < 0.0 { self.binary(Div, one, power) } else { power })
            }
            _ => None,
        }
    }

    fn power(&mut self, base: Value, exponent: u64) -> Value {
        if exponent == 0 {
            return self.b.int(self.b.ty(base), 1);
        }
        let half = self.power(base, exponent / 2);
        let square = self.binary(Mul, half, half);
        if exponent % 2 == 1 { self.binary(Mul, square, base) } else { square }
    }

    fn reduce_int(&mut self, op: BinOp, a: Value, b: Value) -> Option<Value> {
        let (ty, constant) = (self.b.ty(a), self.b.as_int(b));
        let [(a_root, a_shift), (b_root, b_shift)] = [a, b].map(|it| self.facts.definitions.split_constant(self.b, it));
        match (op, constant) {
            (Mul | And, Some(0)) => Some(b),
            (Or, Some(1)) if ty == Ty::U1 => Some(b),
            (Sub | Shl | Shr, Some(0)) => Some(a),
            (And | Or | Min | Max, _) if a == b => Some(a),
            (Sub | Xor, _) if a == b => Some(self.b.int(ty, 0)),
            (Pow, Some(exponent @ 0..)) => Some(self.power(a, exponent as u64)),
            (Min | Max, _) if self.at_most(a, b, 0) => Some(if op == Min { a } else { b }),
            (Min | Max, _) if self.at_most(b, a, 0) => Some(if op == Min { b } else { a }),
            // Arithmetic on booleans is rare enough to leave.
            _ if ty == Ty::U1 => None,
            (And, Some(mask @ 1..)) if (mask as u128 + 1).is_power_of_two() => {
                self.within_period(a, mask + 1).map(|(_, rest)| rest)
            }
            // Constants move outwards, where they merge, and where back ends fold them into addresses.
            (Sub, Some(constant)) => Some(self.with_int(Add, a, -constant)),
            (Add, Some(constant)) if a_shift != 0 => Some(self.with_int(Add, a_root, a_shift + constant)),
            (Add | Sub, None) if a_shift != 0 || b_shift != 0 => {
                let roots = self.binary(op, a_root, b_root);
                Some(self.with_int(Add, roots, if op == Add { a_shift + b_shift } else { a_shift - b_shift }))
            }
            (Mul, Some(factor)) if a_shift != 0 => {
                let product = self.binary(Mul, a_root, b);
                Some(self.with_int(Add, product, a_shift.wrapping_mul(factor)))
            }
            _ => None,
        }
    }

    /// The quotient and the remainder, where all values of `a` have the same quotient.
    fn within_period(&mut self, a: Value, period: i128) -> Option<(i128, Value)> {
        let (low, high) = self.facts.interval(self.b, a);
        let quotient = low.div_euclid(period);
        (quotient == high.div_euclid(period)).then(|| (quotient, self.with_int(Add, a, -quotient * period)))
    }

    fn reduce_division(&mut self, op: BinOp, a: Value, b: Value) -> Option<Value> {
        let (ty, wants_rest) = (self.b.ty(a), matches!(op, Rem | Mod));
        let (dividend, divisor) = (self.facts.interval(self.b, a), self.facts.interval(self.b, b));
        let floors = matches!(op, FloorDiv | Mod) || dividend.0 >= 0;
        if divisor.0 <= 0 || !floors || ty == Ty::U1 {
            return None;
        }
        if dividend.0 >= 0 && self.at_most(a, b, -1) {
            return Some(if wants_rest { a } else { self.b.int(ty, 0) });
        }
        if let Some(period) = self.b.as_int(b) {
            if let Some((quotient, rest)) = self.within_period(a, period) {
                return Some(if wants_rest { rest } else { self.b.int(ty, quotient) });
            }
            if (period as u128).is_power_of_two() {
                return Some(if wants_rest {
                    self.with_int(And, a, period - 1)
                } else {
                    self.with_int(Shr, a, period.ilog2().into())
                });
            }
        }
        // With nothing negative, C's division is Python's, and cheaper.
        (dividend.0 >= 0 && matches!(op, FloorDiv | Mod)).then(|| self.binary(if wants_rest { Rem } else { Div }, a, b))
    }

    fn reduce_compare(&mut self, op: CmpOp, a: Value, b: Value) -> Option<Value> {
        let known = match op {
            CmpOp::Lt | CmpOp::Le => {
                let slack = -i128::from(op == CmpOp::Lt);
                if self.at_most(a, b, slack) { Some(true) } else { self.at_most(b, a, -1 - slack).then_some(false) }
            }
            _ if a == b => Some(op == CmpOp::Eq),
            _ => (self.at_most(a, b, -1) || self.at_most(b, a, -1)).then_some(op == CmpOp::Ne),
        };
        if let Some(known) = known {
            return Some(self.b.bool(known));
        }
        // A boolean that went through an integer and is tested again.
        let flag = match self.definition(a) {
            Some(Expr::Cast(_, flag)) if self.b.ty(flag) == Ty::U1 => flag,
            _ => Some(a).filter(|_| self.b.ty(a) == Ty::U1)?,
        };
        match (op, self.b.as_int(b)?) {
            (CmpOp::Ne, 0) | (CmpOp::Eq, 1) => Some(flag),
            (CmpOp::Eq, 0) | (CmpOp::Ne, 1) => Some(self.unary(UnOp::Not, flag)),
            _ => None,
        }
    }

    fn reduce_select(&mut self, cond: Value, a: Value, b: Value) -> Option<Value> {
        if let Some(known) = self.b.as_const(cond) {
            return Some(if known.is_true() { a } else { b });
        }
        if let Some(Expr::Unary(UnOp::Not, inner)) = self.definition(cond) {
            return Some(self.pure(Expr::Select(inner, b, a)));
        }
        if a == b || self.b.ty(a) != Ty::U1 {
            return (a == b).then_some(a);
        }
        let (op, negated, other) = match (self.b.as_int(a), self.b.as_int(b)) {
            (_, Some(0)) => (And, false, a),
            (_, Some(_)) => (Or, true, a),
            (Some(0), _) => (And, true, b),
            (Some(_), _) => (Or, false, b),
            _ => return None,
        };
        let cond = if negated { self.unary(UnOp::Not, cond) } else { cond };
        Some(self.binary(op, cond, other))
    }

    fn reduce_cast(&mut self, ty: Ty, a: Value) -> Option<Value> {
        let middle = self.b.ty(a);
        if ty == Ty::U1 {
            let zero = self.b.constant(Const::zero(middle));
            return Some(self.pure(Expr::Compare(CmpOp::Ne, a, zero)));
        }
        // A first cast that keeps the value can be skipped.
        let inner @ Expr::Cast(_, source) = self.definition(a)? else { return None };
        let keeps = match self.b.ty(source) {
            from if from.is_float() => middle.is_float() && middle.bits() > from.bits() && ty.is_float(),
            _ => middle.is_int() && self.facts.interval_of(self.b, inner, middle).is_some(),
        };
        keeps.then(|| self.pure(Expr::Cast(ty, source)))
    }
}
