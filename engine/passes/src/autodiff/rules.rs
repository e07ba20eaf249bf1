//! The derivative of each pure operation, for both modes.

use fieldnote_ir::*;
use smallvec::{SmallVec, smallvec};

use super::zero;

/// How a change in an operand changes the result. Each is its own transpose.
#[derive(Clone, Copy)]
pub(super) enum Partial {
    One,
    Negate,
    Scale(Value),
    /// A factor that can be infinite where the result is finite, as that of `sqrt` at zero.
    Singular(Value),
    /// One where the condition has this value, and no dependence elsewhere.
    Where(Value, bool),
}

/// The operands that the result is a smooth function of.
pub(super) fn inputs(program: &Program, expr: Expr) -> SmallVec<[Value; 3]> {
    use UnOp::*;
    let mut inputs: SmallVec<_> = match expr {
        Expr::Unary(Floor | Ceil | Trunc | Round | RoundEven, _) | Expr::Binary(BinOp::FloorDiv, ..) => smallvec![],
        Expr::Unary(_, a) => smallvec![a],
        Expr::Binary(_, a, b) | Expr::Select(_, a, b) => smallvec![a, b],
        Expr::Fma(a, b, c) => smallvec![a, b, c],
        Expr::Cast(ty, a) | Expr::Bitcast(ty, a) if ty.is_float() => smallvec![a],
        Expr::Compare(..) | Expr::Cast(..) | Expr::Bitcast(..) => smallvec![],
    };
    inputs.retain(|input| program.ty(*input).is_float());
    inputs
}

/// One for each of the [`inputs`], of which there must be some.
pub(super) fn partials(b: &mut Builder, expr: Expr, result: Value) -> SmallVec<[Partial; 3]> {
    match expr {
        Expr::Unary(op, x) => smallvec![unary(b, op, x, result)],
        Expr::Binary(op, x, y) => binary(b, op, x, y, result).into_iter().collect(),
        Expr::Select(cond, ..) => smallvec![Partial::Where(cond, true), Partial::Where(cond, false)],
        Expr::Fma(x, y, _) => smallvec![Partial::Scale(y), Partial::Scale(x), Partial::One],
        Expr::Cast(..) | Expr::Bitcast(..) => smallvec![Partial::One],
        Expr::Compare(..) => unreachable!("a comparison has no inputs"),
    }
}

fn unary(b: &mut Builder, op: UnOp, x: Value, result: Value) -> Partial {
    let [zero, half, one, minus_one] = [0.0, 0.5, 1.0, -1.0].map(|number| b.float(b.ty(x), number));
    Partial::Scale(match op {
        UnOp::Neg => return Partial::Negate,
        UnOp::Abs => {
            let (is_positive, is_negative) = (b.lt(zero, x), b.lt(x, zero));
            let otherwise = b.select(is_negative, minus_one, zero);
            b.select(is_positive, one, otherwise)
        }
        UnOp::Sqrt => return Partial::Singular(b.div(half, result)),
        UnOp::Sin => b.unary(UnOp::Cos, x),
        UnOp::Cos => {
            let sine = b.unary(UnOp::Sin, x);
            b.unary(UnOp::Neg, sine)
        }
        UnOp::Tan | UnOp::Tanh => {
            let square = b.mul(result, result);
            if op == UnOp::Tan { b.add(one, square) } else { b.sub(one, square) }
        }
        UnOp::Asin | UnOp::Acos => {
            let (below, above) = (b.sub(one, x), b.add(one, x));
            let square = b.mul(below, above);
            let root = b.unary(UnOp::Sqrt, square);
            return Partial::Singular(b.div(if op == UnOp::Asin { one } else { minus_one }, root));
        }
        UnOp::Exp => result,
        UnOp::Log => b.div(one, x),
        _ => unreachable!("{op:?} has no inputs"),
    })
}

fn binary(b: &mut Builder, op: BinOp, x: Value, y: Value, result: Value) -> [Partial; 2] {
    let [zero, one] = [0.0, 1.0].map(|number| b.float(b.ty(x), number));
    match op {
        BinOp::Add => [Partial::One, Partial::One],
        BinOp::Sub => [Partial::One, Partial::Negate],
        BinOp::Mul => [Partial::Scale(y), Partial::Scale(x)],
        BinOp::Div => {
            let inverse = b.div(one, y);
            let ratio = b.mul(result, inverse);
            [inverse, b.unary(UnOp::Neg, ratio)].map(Partial::Scale)
        }
        BinOp::Rem | BinOp::Mod => {
            let quotient = b.div(x, y);
            let whole = b.unary(if op == BinOp::Rem { UnOp::Trunc } else { UnOp::Floor }, quotient);
            [Partial::One, Partial::Scale(b.unary(UnOp::Neg, whole))]
        }
        BinOp::Min | BinOp::Max => {
            // A tie goes to the second operand, and a NaN is never chosen.
            let is_second = b.eq(result, y);
            [Partial::Where(is_second, false), Partial::Where(is_second, true)]
        }
        BinOp::Pow => {
            // Neither x ** 0 nor 0 ** y varies, though the formulas give 0 * inf.
            let (lower, is_flat, is_zero) = (b.sub(y, one), b.eq(y, zero), b.eq(x, zero));
            let (power, logarithm) = (b.binary(BinOp::Pow, x, lower), b.unary(UnOp::Log, x));
            let (by_base, by_exponent) = (b.mul(y, power), b.mul(result, logarithm));
            let (by_base, by_exponent) = (b.select(is_flat, zero, by_base), b.select(is_zero, zero, by_exponent));
            let is_smooth = matches!(b.leaf(y), Some(Leaf::Const(power)) if power.as_float() >= 1.0);
            [
                if is_smooth { Partial::Scale(by_base) } else { Partial::Singular(by_base) },
                Partial::Singular(by_exponent),
            ]
        }
        BinOp::Atan2 => {
            let (first, second) = (b.mul(x, x), b.mul(y, y));
            let (square, negated) = (b.add(first, second), b.unary(UnOp::Neg, x));
            [y, negated].map(|side| Partial::Singular(b.div(side, square)))
        }
        _ => unreachable!("{op:?} has no inputs"),
    }
}

impl Partial {
    /// The change that follows from `change`, as a value of type `ty`.
    pub fn apply(self, b: &mut Builder, change: Value, ty: Ty) -> Value {
        let zero = zero(b, ty);
        match self {
            Partial::One => b.cast(ty, change),
            Partial::Negate => b.unary(UnOp::Neg, change),
            Partial::Scale(factor) => b.mul(change, factor),
            Partial::Singular(factor) => {
                let (is_still, product) = (b.eq(change, zero), b.mul(change, factor));
                b.select(is_still, zero, product)
            }
            Partial::Where(cond, true) => b.select(cond, change, zero),
            Partial::Where(cond, false) => b.select(cond, zero, change),
        }
    }
}
