//! Holds values of 8 and 16 bits in registers of 32, which is all that every GPU has.
//!
//! An integer is kept extended as its type says, and an `f16` as the `f32` of the same value, so each result that may
//! not fit is brought back. Booleans keep only the logical operations.

use std::cell::RefCell;

use fieldnote_ir::*;

use crate::math::Term;
use crate::rewrite;

fn wide(ty: Ty) -> Ty {
    match ty {
        Ty::I8 | Ty::I16 => Ty::I32,
        Ty::U8 | Ty::U16 => Ty::U32,
        Ty::F16 => Ty::F32,
        _ => ty,
    }
}

/// `converts` says that the device itself converts exactly between `f16` and `f32`.
pub(super) fn widen(mut program: Program, converts: bool) -> Program {
    // The types as they were, of each pure instruction's result and last operand.
    let mut types = SecondaryMap::<Value, Option<[Ty; 2]>>::new();
    program.body.walk(&mut |inst| {
        if let Op::Pure(_) = inst.op {
            inst.op.operands(|&operand| {
                types[inst.results[0]] = Some([inst.results[0], operand].map(|it| program.ty(it)))
            });
        }
    });
    for info in program.values.values_mut() {
        info.ty = wide(info.ty);
        if let Some(Leaf::Const(constant)) = &mut info.leaf {
            *constant = constant.cast(info.ty);
        }
    }
    program.arrays.values_mut().filter(|it| it.storage == Storage::Local).for_each(|array| array.ty = wide(array.ty));
    rewrite(program, |b, inst| {
        let value = match &mut inst.op {
            Op::Pure(expr) => pure(b, *expr, types[inst.results[0]]?, converts)?,
            Op::Load(place) if b.arrays[place.array].ty != b.ty(inst.results[0]) => {
                let small = b.load(place.clone());
                b.cast(Ty::U32, small)
            }
            Op::Store(place, value) => {
                *value = b.cast(b.arrays[place.array].ty, *value);
                return None;
            }
            _ => return None,
        };
        Some([value].into_iter().collect())
    })
}

fn pure(b: &mut Builder, expr: Expr, [to, from]: [Ty; 2], converts: bool) -> Option<Value> {
    use BinOp::*;
    if to.bits() >= 32 && from.bits() >= 32 {
        return None;
    }
    let spare = i128::from(32 - from.bits().min(32));
    let value = match expr {
        Expr::Select(..) | Expr::Binary(And | Or | Xor, ..) | Expr::Compare(CmpOp::Eq | CmpOp::Ne, ..) => return None,
        Expr::Unary(UnOp::Not, _) if to == Ty::U1 => return None,
        Expr::Cast(_, a) | Expr::Bitcast(_, a) if from == to => return Some(a),
        Expr::Cast(Ty::U1, a) => {
            let zero = b.int(b.ty(a), 0);
            return Some(b.ne(a, zero));
        }
        Expr::Cast(_, a) if from == Ty::U1 => return Some(number(b, a, wide(to))),
        Expr::Cast(_, a) if from.is_float() && to.is_int() && to.bits() < 32 => b.cast(Ty::I32, a),
        Expr::Cast(_, a) => b.cast(wide(to), a),
        Expr::Bitcast(_, a) if to == Ty::F16 => {
            return Some(with_term(b, a, |bits| from_half(bits.cast(Ty::U32), converts)));
        }
        Expr::Bitcast(_, a) if from == Ty::F16 => with_term(b, a, |x| to_half(x, converts)),
        Expr::Bitcast(_, a) => a,
        Expr::Unary(op @ (UnOp::Popcount | UnOp::LeadingZeros), a) => {
            let bits = number(b, a, Ty::U32);
            let bits = b.with_int(And, bits, 0xFFFF_FFFF >> spare);
            let count = b.unary(op, bits);
            b.with_int(Sub, count, if op == UnOp::Popcount { 0 } else { spare })
        }
        Expr::Binary(op @ (Shl | Shr), a, count) => {
            let ty = if to == Ty::U1 { Ty::U32 } else { wide(to) };
            let [a, count] = [a, count].map(|it| number(b, it, ty));
            let count = b.with_int(And, count, 31 - spare);
            b.binary(op, a, count)
        }
        _ => {
            let mut op = Op::Pure(expr);
            op.operands_mut(|operand| *operand = if from == Ty::U1 { number(b, *operand, Ty::U32) } else { *operand });
            let Op::Pure(expr) = op else { unreachable!("only operands changed") };
            let value = b.pure(expr);
            if let Expr::Compare(..) | Expr::Binary(Min | Max, ..) = expr
                && b.ty(value) == wide(to)
            {
                return Some(value);
            }
            value
        }
    };
    Some(with_term(b, value, |value| fit(value, to, converts)))
}

/// Casts an integer or a boolean.
fn number(b: &mut Builder, value: Value, ty: Ty) -> Value {
    if b.ty(value) != Ty::U1 {
        return b.cast(ty, value);
    }
    let [one, zero] = [1, 0].map(|number| b.int(ty, number));
    b.select(value, one, zero)
}

pub(super) fn with_term(
    b: &mut Builder,
    value: Value,
    build: impl for<'a, 'b> FnOnce(Term<'a, 'b>) -> Term<'a, 'b>,
) -> Value {
    build(Term::new(&RefCell::new(b), value)).value
}

/// Wraps or rounds a wide value to what a type can hold.
fn fit<'a, 'b>(value: Term<'a, 'b>, ty: Ty, converts: bool) -> Term<'a, 'b> {
    let spare = 32 - i64::from(ty.bits());
    match ty {
        Ty::U1 => (value & 1).ne(0),
        Ty::I8 | Ty::I16 => (value.cast(Ty::I32) << spare) >> spare,
        Ty::U8 | Ty::U16 => value.cast(Ty::U32) & (0xFFFF_FFFFi64 >> spare),
        Ty::F16 => from_half(to_half(value, converts), converts),
        _ => value,
    }
}

/// How much the two formats' exponent biases differ, in place in an `f32`.
const REBIAS: i64 = 112 << 23;

/// The bits of the nearest `f16`. A shader's own conversion may round either way, and flush small numbers.
fn to_half<'a, 'b>(x: Term<'a, 'b>, converts: bool) -> Term<'a, 'b> {
    if converts {
        return x.cast(Ty::F16).bitcast(Ty::U16).cast(Ty::U32);
    }
    // Drivers drop `abs` from a square root, which may be -0.
    let bits = x.bitcast(Ty::U32);
    let size = bits & 0x7FFF_FFFF;
    let normal = (size + (0xFFF - REBIAS) + ((size >> 13) & 1)) >> 13;
    // The last place of 0.5 is that of a subnormal half.
    let subnormal = (x.abs() + 0.5).bitcast(Ty::U32) - i64::from(0.5f32.to_bits());
    let half = normal.unless(size.lt(113i64 << 23), subnormal);
    half.unless(half.gt(0x7C00), 0x7C00).unless(size.gt(0x7F80_0000), 0x7E00) | ((bits >> 16) & 0x8000)
}

fn from_half<'a, 'b>(bits: Term<'a, 'b>, converts: bool) -> Term<'a, 'b> {
    if converts {
        return bits.cast(Ty::U16).bitcast(Ty::F16).cast(Ty::F32);
    }
    let size = bits & 0x7FFF;
    let normal = (size << 13) + REBIAS;
    let subnormal = (size.cast(Ty::I32).cast(Ty::F32) * 0.5f64.powi(24)).bitcast(Ty::U32);
    let wide = normal.unless(size.gt(0x7BFF), normal + REBIAS).unless(size.lt(0x400), subnormal);
    (wide | ((bits & 0x8000) << 16)).bitcast(Ty::F32)
}
