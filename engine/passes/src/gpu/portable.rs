//! Steers round what shader languages leave undefined or lack: long shifts, division by zero, signed remainders, bit
//! counts of 64 bits, correctly rounded quotients and roots, and NaN.

use fieldnote_ir::BinOp::*;
use fieldnote_ir::*;

use super::Target;
use super::interface::Interface;
use super::narrow::with_term;
use crate::rewrite;

pub(super) fn rewrite_corner_cases(program: Program, target: &Target) -> Program {
    rewrite(program, |b, inst| {
        let Op::Pure(expr) = inst.op else { return None };
        let ty = b.ty(inst.results[0]);
        let value = match expr {
            Expr::Unary(UnOp::Abs, a) if ty.is_int() && !ty.is_signed() => a,
            Expr::Unary(op @ (UnOp::Popcount | UnOp::LeadingZeros), a) => with_term(b, a, |a| {
                let low = a.cast(Ty::U32).apply(op);
                if ty.bits() == 32 {
                    return low.cast(ty);
                }
                let high = (a >> 32).cast(Ty::U32).apply(op);
                (if op == UnOp::Popcount { high + low } else { high.unless(high.eq(32), low + 32) }).cast(ty)
            }),
            // Mesa's GLSL compiler crashes on two of these in a row, if both have a constant.
            Expr::Binary(op @ (Min | Max), x, y) if matches!(ty, Ty::I64 | Ty::U64) => {
                let (is_less, [then, otherwise]) = (b.lt(x, y), if op == Min { [x, y] } else { [y, x] });
                b.select(is_less, then, otherwise)
            }
            Expr::Binary(op @ (Shl | Shr), a, count) => {
                let count = b.with_int(And, count, i128::from(ty.bits()) - 1);
                b.binary(op, a, count)
            }
            Expr::Binary(op @ (Div | Rem), x, y) if ty.is_int() => {
                let quotient = if b.as_int(y) > Some(0) { b.div(x, y) } else { divide(b, x, y) };
                let product = b.mul(quotient, y);
                if op == Div { quotient } else { b.sub(x, product) }
            }
            // Hardware multiplies by a reciprocal, so that 3 / 3 may be less than 1. One Newton step mends that.
            Expr::Binary(Div, x, y) if ty == Ty::F32 && !target.is_software => with_term(b, x, |x| {
                let y = x.emit(|_| y);
                let rough = x / y;
                let error = (-rough).mul_add(y, x);
                let refined = rough + error / y;
                rough.unless(refined.abs().lt(f64::INFINITY) & error.ne(0), refined)
            }),
            // Likewise, the root of 25 may be less than 5.
            Expr::Unary(UnOp::Sqrt, x) if ty == Ty::F32 && !target.is_software => with_term(b, x, |x| {
                let rough = x.apply(UnOp::Sqrt);
                let refined = rough + (-rough).mul_add(rough, x) / (rough + rough);
                rough.unless(refined.abs().lt(f64::INFINITY), refined)
            }),
            _ => return None,
        };
        Some([value].into_iter().collect())
    })
}

/// Hides the expressions that drivers fold as if there were no NaN and no infinity.
pub(super) fn keep_specials(program: Program, interface: &Interface) -> Program {
    rewrite(program, |b, inst| {
        let unknown_zero = |b: &mut Builder, ty| {
            let zero = interface.unknown_zero(b);
            b.cast(ty, zero)
        };
        match inst.op {
            Op::Pure(Expr::Binary(Mul | Div, x, _) | Expr::Fma(x, ..)) if b.ty(x).is_float() => {
                inst.op.operands_mut(|operand| {
                    if b.as_const(*operand).is_some_and(|constant| constant.bits() == 0) {
                        *operand = unknown_zero(b, b.ty(x));
                    }
                })
            }
            Op::Pure(Expr::Binary(Sub, x, y)) if x == y && b.ty(x).is_float() => {
                inst.op = Op::Pure(Expr::Binary(Mul, b.unary(UnOp::Abs, x), unknown_zero(b, b.ty(x))))
            }
            Op::Pure(Expr::Compare(op, x, y)) if x == y && b.ty(x).is_float() && op != CmpOp::Lt => {
                let infinity = Const::float(b.ty(x), f64::INFINITY).bits() as i64;
                let is_nan = with_term(b, x, |x| (x.bits() & (i64::MAX >> (64 - x.ty().bits()))).gt(infinity));
                return Some([if op == CmpOp::Ne { is_nan } else { b.not(is_nan) }].into_iter().collect());
            }
            _ => {}
        }
        None
    })
}

/// Divides sizes, by one at least. A software driver computes idle lanes too, and would trap on them.
fn divide(b: &mut Builder, x: Value, y: Value) -> Value {
    let ty = b.ty(x);
    let [dividend, divisor] = [x, y].map(|operand| {
        let size = if ty.is_signed() { b.unary(UnOp::Abs, operand) } else { operand };
        b.cast(ty.unsigned(), size)
    });
    let divisor = b.with_int(Max, divisor, 1);
    let size = b.div(dividend, divisor);
    if !ty.is_signed() {
        return size;
    }
    with_term(b, size, |size| {
        let (size, signs) = (size.cast(ty), size.emit(|b| b.xor(x, y)));
        size.unless(signs.lt(0), -size)
    })
}
