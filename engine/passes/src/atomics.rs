//! Removes atomics that need not be atomic. One that only its own iteration can reach becomes a load and a store, and
//! those that all iterations aim at one place become a reduction of the loop.

use fieldnote_ir::*;
use rustc_hash::FxHashSet;

use crate::dependence::{Variation, are_distinct, overlapping, places};
use crate::registers::keep_elements;
use crate::rewrite::{each_body, rewrite_block};
use crate::usage::use_counts;

/// More reductions than this would not fit in registers.
const MAX_REDUCTIONS: usize = 32;

pub(crate) fn reduce(task: Program) -> Program {
    let is_serial = !task.body.any(|op| matches!(op, Op::Parallel(_)));
    each_body(task, |b, body| {
        rewrite_block(b, body, &mut |b, inst| match &mut inst.op {
            Op::Atomic(_, place, _) if is_serial || b.is_local(place.array) => demote(b, inst),
            // What a function accesses is not seen here, and threads that work together see each other's writes.
            Op::Parallel(parallel) if b.functions.is_empty() && !parallel.body.any(is_teamwork) => {
                let site = b.site;
                let exclusive = demote_exclusive(b, parallel);
                parallel.body = keep_elements(b, std::mem::take(&mut parallel.body), &exclusive);
                b.site = site;
                emit_with_reductions(b, (**parallel).clone());
                Some(Values::new())
            }
            _ => None,
        })
    })
}

fn is_teamwork(op: &Op) -> bool {
    matches!(op, Op::Thread(ThreadOp::Group { .. } | ThreadOp::Fence))
}

pub(crate) fn demote(b: &mut Builder, inst: &Inst) -> Option<Values> {
    let Op::Atomic(op, place, value) = &inst.op else { return None };
    let old = b.load(place.clone());
    let new = b.binary(*op, old, *value);
    b.store(place.clone(), new);
    Some([old].into_iter().collect())
}

/// Demotes the atomics on arrays whose written elements belong to one iteration each, and returns those arrays.
fn demote_exclusive(b: &mut Builder, parallel: &mut Parallel) -> Vec<ArrayId> {
    let variation = Variation::of(&parallel.ranges, &[], &parallel.body);
    let writes = places(&parallel.body, |op| op.written().is_some_and(|array| !b.is_local(array)));
    let mut exclusive: Vec<ArrayId> = writes.iter().map(|place| place.array).collect();
    exclusive.sort();
    exclusive.dedup();
    // A compare-exchange must stay one, on the memory itself.
    let exchanged = places(&parallel.body, |op| matches!(op, Op::Thread(_)));
    exclusive.retain(|&array| exchanged.iter().all(|place| place.array != array));
    exclusive.retain(|&array| variation.keeps_apart(b, &overlapping(b, &writes, array)));
    parallel.body = rewrite_block(b, std::mem::take(&mut parallel.body), &mut |b, inst| {
        inst.op.array().filter(|array| exclusive.contains(array)).and_then(|_| demote(b, inst))
    });
    exclusive
}

/// The places that are the same in all iterations, and that the loop only accumulates into.
fn reduction_targets(program: &Program, parallel: &Parallel) -> Vec<(BinOp, Place)> {
    let (variation, counts) = (Variation::of(&parallel.ranges, &[], &parallel.body), use_counts(&parallel.body));
    let (mut accesses, mut seen) = (Vec::new(), FxHashSet::default());
    parallel.body.walk(&mut |inst| {
        let blind = if let Op::Atomic(op, ..) = inst.op { (counts[inst.results[0]] == 0).then_some(op) } else { None };
        accesses.extend(inst.op.place().map(|place| (blind, place)).filter(|&access| seen.insert(access)));
    });
    let target = |&(op, place): &(Option<BinOp>, &Place)| {
        let is_fixed = op.is_some() && variation.is_fixed(place);
        let is_alone =
            || accesses.iter().all(|&(other_op, other)| other_op == op || are_distinct(program, place, other));
        op.filter(|_| is_fixed && is_alone()).map(|op| (op, place.clone()))
    };
    accesses.iter().filter_map(target).take(MAX_REDUCTIONS).collect()
}

fn emit_with_reductions(b: &mut Builder, mut parallel: Parallel) {
    let (site, targets) = (b.site, reduction_targets(b, &parallel));
    let types: Vec<Ty> = targets.iter().map(|(_, place)| b.arrays[place.array].ty).collect();
    // Half precision is too coarse for a running sum.
    let wide: Vec<Ty> = types.iter().map(|&ty| if ty == Ty::F16 { Ty::F32 } else { ty }).collect();
    let identities: Vec<Value> =
        targets.iter().zip(&wide).map(|((op, _), &ty)| b.constant(eval::identity(*op, ty))).collect();
    parallel.reductions = targets.iter().map(|(op, _)| *op).collect();
    parallel.body = b.block(|b| {
        let parts: Vec<Place> = wide.iter().map(|&ty| Place::scalar(b.local(ty, &[]))).collect();
        parts.iter().zip(&identities).for_each(|(part, &identity)| b.store(part.clone(), identity));
        let body = rewrite_block(b, std::mem::take(&mut parallel.body), &mut |b, inst| {
            let Op::Atomic(op, place, value) = &mut inst.op else { return None };
            let position = targets.iter().position(|target| target.0 == *op && target.1 == *place)?;
            (*place, *value) = (parts[position].clone(), b.cast(wide[position], *value));
            inst.results[0] = b.fresh(wide[position]);
            None
        });
        b.splice(body);
        parts.into_iter().map(|part| b.load(part)).collect()
    });
    b.site = site;
    let totals = b.emit(Op::Parallel(Box::new(parallel)), wide.clone());
    for (position, (op, place)) in targets.into_iter().enumerate() {
        // If no iteration reached the atomic, its index was never checked.
        let [total, identity] =
            [totals[position], identities[position]].map(|it| b.bitcast(wide[position].unsigned(), it));
        let reached = b.ne(total, identity);
        b.when(reached, &[], |b| {
            let total = b.cast(types[position], totals[position]);
            b.atomic(op, place, total);
            Vec::new()
        });
    }
}
