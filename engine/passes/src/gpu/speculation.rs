//! Mesa's software drivers run both arms of every branch, so each sine would pay for the exact reduction of a huge
//! angle. A loop that has no effects first runs without that, and runs again with it only if it met such an angle.

use fieldnote_ir::*;

use super::renaming::Renaming;
use crate::math;
use crate::rewrite::{rewrite, rewrite_block};
use crate::usage::Definitions;

pub(super) fn assume_small_angles(task: Program) -> Program {
    rewrite(task, |b, inst| {
        let Op::Loop(l) = &inst.op else { return None };
        if l.body.any(|op| !matches!(op, Op::Pure(_) | Op::Load(_) | Op::If { .. })) {
            return None;
        }
        let definitions = Definitions::of(&l.body);
        let is_rare = |b: &Builder, op: &Op| matches!(*op, Op::If { cond, .. } if definitions.get(cond).is_some_and(|it| math::tests_for_huge_angle(b, it)));
        if !l.body.any(|op| is_rare(b, op)) {
            return None;
        }

        let (met, mut quick) = (b.local(Ty::U1, &[]), (**l).clone());
        let body = rewrite_block(b, std::mem::take(&mut quick.body), &mut |b, inner| {
            let Op::If { cond, arms } = &inner.op else { return None };
            if !is_rare(b, &inner.op) {
                return None;
            }
            let before = b.load(Place::scalar(met));
            let after = b.or(before, *cond);
            b.store(Place::scalar(met), after);
            Some(b.splice(arms[1].clone()).into())
        });
        quick.body = b.block(|b| {
            let (mut yields, has_met) = (b.splice(body), b.load(Place::scalar(met)));
            let is_right = b.not(has_met);
            yields[0] = b.and(yields[0], is_right);
            yields
        });
        let [mut quick, mut exact] = [Op::Loop(Box::new(quick)), inst.op.clone()]
            .map(|op| Block { insts: vec![Inst { op, ..inst.clone() }], yields: inst.results.to_vec() });
        Renaming::default().block(b, &mut quick);
        Renaming::default().block(b, &mut exact);
        let (yields, has_met) = (b.splice(quick), b.load(Place::scalar(met)));
        Some(b.branch(has_met, exact, Block { insts: Vec::new(), yields }))
    })
}
