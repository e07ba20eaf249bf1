//! Operations on Python numbers. Integers are unbounded for all practical purposes, and floats follow IEEE.

use fieldnote_ir::{BinOp, Const, Ty, UnOp, eval};

use super::{Binary, Num, Unary};

impl Unary {
    /// The IR's operation of the same meaning, where there is one.
    pub(super) fn primitive(self) -> Option<UnOp> {
        Some(match self {
            Unary::Neg => UnOp::Neg,
            Unary::Abs => UnOp::Abs,
            Unary::Invert => UnOp::Not,
            Unary::Popcount => UnOp::Popcount,
            Unary::LeadingZeros => UnOp::LeadingZeros,
            Unary::Floor => UnOp::Floor,
            Unary::Ceil => UnOp::Ceil,
            Unary::Round => UnOp::Round,
            Unary::Trunc => UnOp::Trunc,
            Unary::Sqrt => UnOp::Sqrt,
            Unary::Exp => UnOp::Exp,
            Unary::Log => UnOp::Log,
            Unary::Sin => UnOp::Sin,
            Unary::Cos => UnOp::Cos,
            Unary::Tan => UnOp::Tan,
            Unary::Asin => UnOp::Asin,
            Unary::Acos => UnOp::Acos,
            Unary::Tanh => UnOp::Tanh,
            Unary::Plus | Unary::Not | Unary::Rsqrt => return None,
        })
    }

    pub(super) fn takes_integers(self) -> bool {
        matches!(self, Unary::Invert | Unary::Popcount | Unary::LeadingZeros)
    }

    pub(super) fn rounds(self) -> bool {
        matches!(self, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc)
    }
}

/// Gives `None` for an IR value, and for operands that the operation refuses.
pub fn unary(op: Unary, a: Num) -> Option<Num> {
    let x = a.as_float()?;
    let result = match (op, a.as_int()) {
        (Unary::Plus, _) => a,
        (Unary::Not, _) => Num::bool(x == 0.0),
        (Unary::Neg, Some(n)) => Num::int(n.checked_neg()?),
        (Unary::Abs, Some(n)) => Num::int(n.checked_abs()?),
        (Unary::Invert, Some(n)) => Num::int(!n),
        (_, Some(n)) if op.takes_integers() => {
            eval::unary(op.primitive()?, Const::int(crate::defaults::int(), n)).into()
        }
        (_, None) if op.takes_integers() => return None,
        (_, Some(n)) if op.rounds() => Num::int(n),
        (Unary::Rsqrt, _) => Num::float(1.0 / x.sqrt()),
        _ => eval::unary(op.primitive()?, Const::float(Ty::F64, x)).into(),
    };
    Some(result.with_origin(a.origin()))
}

/// Gives `None` for an IR value, and for operands that the operation refuses.
#[inline]
pub fn binary(op: Binary, a: Num, b: Num) -> Option<Num> {
    let result = match (a.as_int(), b.as_int()) {
        (Some(x), Some(y)) => match integers(op, x, y)? {
            Num::Int(bit, _)
                if op.is_bitwise() && !op.is_shift() && matches!((a, b), (Num::Bool(..), Num::Bool(..))) =>
            {
                Num::bool(bit != 0)
            }
            result => result,
        },
        _ => floats(op, a.as_float()?, b.as_float()?)?,
    };
    Some(result.with_origin(a.origin().max(b.origin())))
}

fn compare<T: PartialOrd>(op: Binary, x: T, y: T) -> Option<Num> {
    Some(Num::bool(match op {
        Binary::Eq => x == y,
        Binary::Ne => x != y,
        Binary::Lt => x < y,
        Binary::Le => x <= y,
        Binary::Gt => x > y,
        Binary::Ge => x >= y,
        _ => return None,
    }))
}

fn integers(op: Binary, x: i128, y: i128) -> Option<Num> {
    let modulo = || x.checked_rem(y).map(|rest| if rest != 0 && (rest < 0) != (y < 0) { rest + y } else { rest });
    let count = || u32::try_from(y).ok();
    let exact = match op {
        Binary::Add => x.checked_add(y),
        Binary::Sub => x.checked_sub(y),
        Binary::Mul => x.checked_mul(y),
        Binary::Pow => count().and_then(|y| x.checked_pow(y)),
        Binary::Div | Binary::Atan2 => None,
        Binary::FloorDiv => Some((x - modulo()?) / y),
        Binary::Mod => Some(modulo()?),
        Binary::RawDiv => Some(x.checked_div(y)?),
        Binary::RawMod => Some(x.checked_rem(y)?),
        Binary::Min => Some(x.min(y)),
        Binary::Max => Some(x.max(y)),
        Binary::And => Some(x & y),
        Binary::Or => Some(x | y),
        Binary::Xor => Some(x ^ y),
        Binary::Shl => Some(x.checked_mul(2i128.checked_pow(count()?)?)?),
        Binary::Shr => Some(x >> count()?.min(127)),
        Binary::LogicalShr => {
            let ty = crate::defaults::int();
            let bits = |value| Const::int(ty.unsigned(), value);
            Some(eval::binary(BinOp::Shr, bits(x), bits(y)).cast(ty).as_int())
        }
        _ => return compare(op, x, y),
    };
    exact.map(Num::int).or_else(|| floats(op, x as f64, y as f64))
}

#[inline]
fn floats(op: Binary, x: f64, y: f64) -> Option<Num> {
    let modulo = || if x % y != 0.0 && (x < 0.0) != (y < 0.0) { x % y + y } else { x % y };
    Some(Num::float(match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div | Binary::RawDiv => x / y,
        Binary::FloorDiv => ((x - modulo()) / y).round(),
        Binary::Mod => modulo(),
        Binary::RawMod => x % y,
        Binary::Pow => x.powf(y),
        Binary::Min => x.min(y),
        Binary::Max => x.max(y),
        Binary::Atan2 => x.atan2(y),
        _ => return compare(op, x, y),
    }))
}
