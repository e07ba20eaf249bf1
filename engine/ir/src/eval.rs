//! What each pure operation means. Constant folding and the interpreter both use this.

use crate::{BinOp, CmpOp, Const, Expr, Ty, UnOp, Value};

/// Evaluates an expression, if `operand` knows all that it reads.
pub fn expr(expr: Expr, operand: impl Fn(Value) -> Option<Const>) -> Option<Const> {
    Some(match expr {
        Expr::Unary(op, a) => unary(op, operand(a)?),
        Expr::Binary(op, a, b) => binary(op, operand(a)?, operand(b)?),
        Expr::Compare(op, a, b) => Const::bool(compare(op, operand(a)?, operand(b)?)),
        Expr::Select(cond, a, b) => operand(if operand(cond)?.is_true() { a } else { b })?,
        Expr::Fma(a, b, c) => fma(operand(a)?, operand(b)?, operand(c)?),
        Expr::Cast(ty, a) => operand(a)?.cast(ty),
        Expr::Bitcast(ty, a) => Const::from_bits(ty, operand(a)?.bits()),
    })
}

pub fn unary(op: UnOp, a: Const) -> Const {
    let ty = a.ty();
    if ty.is_int() {
        let bits = match op {
            UnOp::Neg => a.bits().wrapping_neg(),
            UnOp::Abs => a.as_int().unsigned_abs() as u64,
            UnOp::Not => !a.bits(),
            UnOp::Popcount => a.bits().count_ones().into(),
            UnOp::LeadingZeros => (a.bits().leading_zeros() + ty.bits() - 64).into(),
            _ => panic!("{op:?} takes a float"),
        };
        return Const::from_bits(ty, bits);
    }
    let x = a.as_float();
    let result = match op {
        UnOp::Neg => -x,
        UnOp::Abs => x.abs(),
        UnOp::Sqrt => x.sqrt(),
        UnOp::Floor => x.floor(),
        UnOp::Ceil => x.ceil(),
        UnOp::Trunc => x.trunc(),
        UnOp::Round => x.round(),
        UnOp::RoundEven => x.round_ties_even(),
        UnOp::Sin => x.sin(),
        UnOp::Cos => x.cos(),
        UnOp::Tan => x.tan(),
        UnOp::Asin => x.asin(),
        UnOp::Acos => x.acos(),
        UnOp::Tanh => x.tanh(),
        UnOp::Exp => x.exp(),
        UnOp::Log => x.ln(),
        UnOp::Not | UnOp::Popcount | UnOp::LeadingZeros => panic!("{op:?} takes an integer"),
    };
    Const::float(ty, result)
}

pub fn binary(op: BinOp, a: Const, b: Const) -> Const {
    if a.ty().is_float() {
        Const::float(a.ty(), float_binary(op, a.ty(), a.as_float(), b.as_float()))
    } else {
        Const::from_bits(a.ty(), int_binary(op, a.ty(), a.as_int(), b.as_int()) as u64)
    }
}

fn float_binary(op: BinOp, ty: Ty, x: f64, y: f64) -> f64 {
    let round = |value| Const::float(ty, value).as_float();
    match op {
        BinOp::Add => x + y,
        BinOp::Sub => x - y,
        BinOp::Mul => x * y,
        BinOp::Div => x / y,
        BinOp::FloorDiv => round(x / y).floor(),
        BinOp::Rem => x - round(round(x / y).trunc() * y),
        BinOp::Mod => x - round(round(x / y).floor() * y),
        BinOp::Min => x.min(y),
        BinOp::Max => x.max(y),
        BinOp::Pow => x.powf(y),
        BinOp::Atan2 => x.atan2(y),
        BinOp::And | BinOp::Or | BinOp::Xor | BinOp::Shl | BinOp::Shr => panic!("{op:?} takes integers"),
    }
}

fn int_binary(op: BinOp, ty: Ty, x: i128, y: i128) -> i128 {
    let rounds_down = || x % y != 0 && (x < 0) != (y < 0);
    let count = y as u32 & (ty.bits() - 1);
    match op {
        _ if op.is_division() && y == 0 => 0,
        BinOp::Add => x + y,
        BinOp::Sub => x - y,
        BinOp::Mul => x.wrapping_mul(y),
        BinOp::Div => x / y,
        BinOp::Rem => x % y,
        BinOp::FloorDiv => x / y - i128::from(rounds_down()),
        BinOp::Mod => x % y + if rounds_down() { y } else { 0 },
        BinOp::Min => x.min(y),
        BinOp::Max => x.max(y),
        BinOp::Pow if y < 0 => 0,
        BinOp::Pow => (0..64)
            .rev()
            .fold(1, |power: i128, bit| power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })),
        BinOp::And => x & y,
        BinOp::Or => x | y,
        BinOp::Xor => x ^ y,
        BinOp::Shl => x << count,
        BinOp::Shr => x >> count,
        BinOp::Atan2 => panic!("Atan2 takes floats"),
    }
}

pub fn compare(op: CmpOp, a: Const, b: Const) -> bool {
    let order =
        if a.ty().is_float() { a.as_float().partial_cmp(&b.as_float()) } else { Some(a.as_int().cmp(&b.as_int())) };
    match op {
        CmpOp::Eq => order.is_some_and(|order| order.is_eq()),
        CmpOp::Ne => order.is_none_or(|order| order.is_ne()),
        CmpOp::Lt => order.is_some_and(|order| order.is_lt()),
        CmpOp::Le => order.is_some_and(|order| order.is_le()),
    }
}

fn fma(a: Const, b: Const, c: Const) -> Const {
    let (x, y, z) = (a.as_float(), b.as_float(), c.as_float());
    Const::float(
        a.ty(),
        if a.ty() == Ty::F64 { x.mul_add(y, z) } else { (x as f32).mul_add(y as f32, z as f32).into() },
    )
}

/// The value that a reduction starts from: combining it with any value gives that value.
pub fn identity(op: BinOp, ty: Ty) -> Const {
    match op {
        BinOp::Add if ty.is_float() => Const::float(ty, -0.0),
        BinOp::Min | BinOp::Max if ty.is_float() => Const::float(ty, f64::NAN),
        BinOp::Add | BinOp::Or | BinOp::Xor => Const::zero(ty),
        BinOp::Mul => Const::int(ty, 1),
        BinOp::Min => Const::int(ty, ty.limits().1),
        BinOp::Max => Const::int(ty, ty.limits().0),
        BinOp::And => Const::from_bits(ty, u64::MAX),
        _ => panic!("{op:?} is not a reduction"),
    }
}
