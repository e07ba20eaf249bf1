//! Fuses a product with the sums that use it. Doing this here, and not in each back end, makes them round alike.

use fieldnote_ir::*;

use crate::rewrite::{each_body, rewrite_block};
use crate::usage::{Definitions, use_counts};

/// A product that more sums use is cheaper to compute once.
const MAX_USES: u32 = 2;
/// A loop this short that sums what it loads waits for its total, which a plain addition delivers sooner.
const SHORT_LOOP: usize = 32;

pub(crate) fn fuse(task: Program) -> Program {
    each_body(task, |b, body| {
        let (counts, mut definitions) = (use_counts(&body), Definitions::default());
        let (mut sum_counts, mut totals) = (SecondaryMap::<Value, u32>::new(), EntitySet::new());
        body.walk(&mut |inst| {
            if let Op::Loop(l) = &inst.op
                && l.body.insts.len() <= SHORT_LOOP
                && l.body.any(|op| matches!(op, Op::Load(_)))
                && l.carried.len() == 1
            {
                totals.extend(l.carried.iter().copied());
            }
            // `p - p` must stay zero.
            if let Op::Pure(Expr::Binary(BinOp::Add | BinOp::Sub, left, right)) = inst.op
                && left != right
            {
                [left, right].into_iter().for_each(|value| sum_counts[value] += 1);
            }
        });
        rewrite_block(b, body, &mut |b, inst| {
            let Op::Pure(expr) = inst.op else { return None };
            definitions.set(inst.results[0], expr);
            let Expr::Binary(op @ (BinOp::Add | BinOp::Sub), left, right) = expr else { return None };
            if totals.contains(left) || totals.contains(right) {
                return None;
            }
            let is_only_summed = |value| counts[value] == sum_counts[value] && counts[value] <= MAX_USES;
            let factors = |value| match definitions.get(value) {
                Some(Expr::Binary(BinOp::Mul, x, y)) if matches!(b.ty(x), Ty::F32 | Ty::F64) => Some((x, y)),
                _ => None,
            };
            // Of two products, one that is used again stays whole, so that `p - q` is still the negative of `q - p`.
            let is_free = |value, other| is_only_summed(value) && (counts[value] == 1 || factors(other).is_none());
            let [of_left, of_right] =
                [(left, right), (right, left)].map(|(value, other)| factors(value).filter(|_| is_free(value, other)));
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
