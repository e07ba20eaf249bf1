//! Fuses a product and the sum that alone uses it. Doing this here, and not in each back end, makes them round alike.

use fieldnote_ir::*;

use crate::rewrite::{each_body, rewrite_block};
use crate::usage::{Definitions, use_counts};

pub(crate) fn fuse(task: Program) -> Program {
    each_body(task, |b, body| {
        let (counts, mut definitions) = (use_counts(&body), Definitions::default());
        rewrite_block(b, body, &mut |b, inst| {
            let Op::Pure(expr) = inst.op else { return None };
            definitions.set(inst.results[0], expr);
            let Expr::Binary(op @ (BinOp::Add | BinOp::Sub), left, right) = expr else { return None };
            let factors = |value| match definitions.get(value) {
                Some(Expr::Binary(BinOp::Mul, x, y)) if counts[value] == 1 && matches!(b.ty(x), Ty::F32 | Ty::F64) => {
                    Some((x, y))
                }
                _ => None,
            };
            let (of_left, of_right) = (factors(left), factors(right));
            let mut signed = |value| if op == BinOp::Sub { b.unary(UnOp::Neg, value) } else { value };
            let fused = match (of_left, of_right) {
                (_, Some((x, y))) => Expr::Fma(signed(x), y, left),
                (Some((x, y)), _) => Expr::Fma(x, y, signed(right)),
                _ => return None,
            };
            inst.op = Op::Pure(fused);
            None
        })
    })
}
