//! Writes the compound operations in terms of simple ones, once for all back ends.

use fieldnote_ir::BinOp::*;
use fieldnote_ir::*;

use crate::{math, rewrite};

pub(crate) fn expand(task: Program, means: math::Means) -> Program {
    rewrite(task, |b, inst| {
        let Op::Pure(expr) = inst.op else { return None };
        let ty = b.ty(inst.results[0]);
        let value = match expr {
            Expr::Binary(op, x, y) if ty.is_int() => integer(b, op, x, y)?,
            Expr::Binary(op @ (FloorDiv | Mod | Rem), x, y) => {
                let quotient = b.div(x, y);
                let whole = b.unary(if op == Rem { UnOp::Trunc } else { UnOp::Floor }, quotient);
                let product = b.mul(whole, y);
                if op == FloorDiv { whole } else { b.sub(x, product) }
            }
            _ => math::expand(b, expr, means)?,
        };
        Some([value].into_iter().collect())
    })
}

fn integer(b: &mut Builder, op: BinOp, x: Value, y: Value) -> Option<Value> {
    let ty = b.ty(x);
    let (zero, one) = (b.int(ty, 0), b.int(ty, 1));
    Some(match op {
        FloorDiv if !ty.is_signed() => b.div(x, y),
        Mod if !ty.is_signed() => b.binary(Rem, x, y),
        FloorDiv | Mod => {
            let quotient = b.div(x, y);
            let product = b.mul(quotient, y);
            let rest = b.sub(x, product);
            let too_high = if b.as_int(y) > Some(0) {
                b.lt(rest, zero)
            } else {
                let signs = b.xor(rest, y);
                let (inexact, differ) = (b.ne(rest, zero), b.lt(signs, zero));
                b.and(inexact, differ)
            };
            let (exact, corrected) = if op == Mod { (rest, b.add(rest, y)) } else { (quotient, b.sub(quotient, one)) };
            b.select(too_high, corrected, exact)
        }
        Pow => {
            let exponent = b.cast(ty.unsigned(), y);
            b.fold(None, &[one, x, exponent], |b, state| {
                let &[power, square, exponent] = state else { unreachable!("three values are carried") };
                let (bit, rest) = (b.with_int(And, exponent, 1), b.with_int(Shr, exponent, 1));
                let (is_odd, product) = (b.cast(Ty::U1, bit), b.mul(power, square));
                let go = if ty == Ty::U1 { b.bool(false) } else { b.cast(Ty::U1, rest) };
                vec![go, b.select(is_odd, product, power), b.mul(square, square), rest]
            })[0]
        }
        _ => return None,
    })
}
