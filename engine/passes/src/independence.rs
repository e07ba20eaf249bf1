//! Finds serial loops whose iterations could run at once, for a back end that has lanes to spare.

use fieldnote_ir::*;

use crate::Options;
use crate::dependence::{Variation, overlapping, places};
use crate::usage::{Definitions, use_counts};

/// The loop as a parallel one, if it runs to its end, carries only reductions, and no iteration can reach what another
/// writes. The results then leave out the loop's `inits`, which the caller combines with them.
pub fn as_parallel(b: &mut Builder, l: &Loop, options: &Options) -> Option<Parallel> {
    let range = l.range.filter(|_| b.as_int(l.body.yields[0]) == Some(1))?;
    let is_ordered = |op: &Op| {
        matches!(op, Op::Print(_) | Op::Call(..) | Op::Parallel(_) | Op::Atomic(..) | Op::Thread(_))
            || op.array().is_some_and(|array| b.is_local(array))
    };
    if l.body.any(is_ordered) {
        return None;
    }
    let (variation, all) = (Variation::of(l.range.as_slice(), &l.carried, &l.body), places(&l.body, |_| true));
    let written = places(&l.body, |op| op.written().is_some());
    if !written.iter().all(|place| variation.keeps_apart(b, &overlapping(b, &all, place.array))) {
        return None;
    }
    let chains = Chains { definitions: &variation.definitions, counts: use_counts(&l.body), body: &l.body };
    let reduction = |(&carried, &next): (&Value, &Value)| {
        let is_exact = |op: BinOp| b.ty(carried).is_int() || matches!(op, BinOp::Min | BinOp::Max);
        let ops = [BinOp::Add, BinOp::Mul, BinOp::Min, BinOp::Max, BinOp::And, BinOp::Or, BinOp::Xor];
        ops.into_iter().find(|&op| {
            (options.fast_math || is_exact(op))
                && chains.uses(next, carried, op).is_some_and(|uses| uses == chains.counts[carried])
        })
    };
    let reductions: Vec<BinOp> = l.carried.iter().zip(&l.body.yields[1..]).map(reduction).collect::<Option<_>>()?;
    // Each iteration starts from the identity, and so yields its own part.
    let body = b.block(|b| {
        for (&carried, &op) in l.carried.iter().zip(&reductions) {
            let identity = b.constant(eval::identity(op, b.ty(carried)));
            b.define(carried, identity);
        }
        b.splice(l.body.clone()).split_off(1)
    });
    Some(Parallel { ranges: vec![range], reductions, body, lanes: None })
}

struct Chains<'a> {
    definitions: &'a Definitions,
    counts: SecondaryMap<Value, u32>,
    body: &'a Block,
}

impl Chains<'_> {
    /// If `value` is `start` combined with other terms by `op`, on whichever path is taken, and no link on the way has
    /// any other use: how many uses of `start` that accounts for.
    fn uses(&self, value: Value, start: Value, op: BinOp) -> Option<u32> {
        if value == start {
            return Some(1);
        }
        let follow = |link| self.uses(link, start, op);
        match self.definitions.get(value).or_else(|| self.as_select(value)).filter(|_| self.counts[value] == 1)? {
            Expr::Binary(BinOp::Sub, left, _) if op == BinOp::Add => follow(left),
            Expr::Binary(link, left, right) if link == op => follow(left).or_else(|| follow(right)),
            Expr::Select(_, left, right) => Some(follow(left)? + follow(right)?),
            _ => None,
        }
    }

    /// The result of a branch, as a choice between what its arms yield.
    fn as_select(&self, value: Value) -> Option<Expr> {
        let mut found = None;
        self.body.walk(&mut |inst| {
            if let (Op::If { cond, arms }, Some(position)) =
                (&inst.op, inst.results.iter().position(|&result| result == value))
            {
                found = Some(Expr::Select(*cond, arms[0].yields[position], arms[1].yields[position]));
            }
        });
        found
    }
}
