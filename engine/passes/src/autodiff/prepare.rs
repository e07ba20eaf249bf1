//! Rewrites that keep a kernel's meaning and leave fewer forms to differentiate.

use fieldnote_ir::*;

use super::activity::Activity;
use super::{MAX_LOCAL_ELEMENTS, beside, declare_like, zero};
use crate::atomics::demote;
use crate::dependence::{Variation, overlapping, places};
use crate::exits::serialise;
use crate::usage::{outer_locals_written, use_counts};
use crate::{rewrite, rewrite_block};

/// Makes the loads that are stopped read an alias of their array. Returns each alias with its array.
pub(super) fn stop_gradients(program: &mut Program, stops: &[(Site, ArrayId)]) -> Vec<(ArrayId, ArrayId)> {
    let aliases: Vec<_> = stops.iter().map(|&(_, array)| (program.arrays[array].clone(), array)).collect();
    let aliases: Vec<_> = aliases.into_iter().map(|(alias, array)| (program.arrays.push(alias), array)).collect();
    let stop = |block: &mut Block| {
        for ((site, _), &(alias, array)) in stops.iter().zip(&aliases) {
            if block.insts.iter().any(|inst| inst.site == *site && matches!(inst.op, Op::Assume(_))) {
                block.walk_mut(&mut |inst| match &mut inst.op {
                    Op::Load(place) if place.array == array => place.array = alias,
                    _ => {}
                });
            }
        }
    };
    stop(&mut program.body);
    program.body.walk_mut(&mut |inst| inst.op.blocks_mut().iter_mut().for_each(stop));
    aliases
}

/// Drops what only the forward run does, and gives each loop a range, so that one with no use can be removed.
pub(super) fn for_replay(mut program: Program) -> Program {
    program.body.yields.clear();
    rewrite(program, |b, inst| match &mut inst.op {
        Op::Print(_) | Op::Check { .. } => Some(Values::new()),
        Op::Loop(l) if l.range.is_none() => {
            let (begin, end) = (zero(b, Ty::I64), b.int(Ty::I64, 1 << 62));
            l.range = Some(b.range(begin, end));
            None
        }
        _ => None,
    })
}

/// Keeps an integer division or power from being checked. The forward run checked it where it mattered, and it may
/// since have been moved out of its branch.
pub(super) fn without_faults(program: Program) -> Program {
    rewrite(program, |b, inst| {
        if let Op::Pure(Expr::Binary(op, _, right)) = &mut inst.op
            && b.ty(*right).is_int()
        {
            let [zero, one] = [0, 1].map(|number| b.int(b.ty(*right), number));
            if op.is_division() {
                let is_zero = b.eq(*right, zero);
                *right = b.select(is_zero, one, *right);
            } else if *op == BinOp::Pow {
                *right = b.max(*right, zero);
            }
        }
        None
    })
}

/// Turns into a load and a store each atomic whose result is used, and each active one that `commutes` does not pass.
/// Where iterations may share the element of an active one, their loop becomes serial.
pub(super) fn order_atomics(program: Program, activity: &Activity, commutes: fn(BinOp) -> bool) -> Program {
    let counts = use_counts(&program.body);
    let is_ordered = |inst: &Inst| match &inst.op {
        Op::Atomic(op, place, _) => {
            counts[inst.results[0]] > 0 || (activity.arrays.contains(place.array) && !commutes(*op))
        }
        _ => false,
    };
    let mut b = Builder::resume(program);
    let body = std::mem::take(&mut b.body);
    let (mut demoted, mut serial) = (EntitySet::new(), Vec::new());
    for inst in &body.insts {
        let mut ordered = Vec::new();
        inst.walk(&mut |inner| ordered.extend(inner.op.array().filter(|_| is_ordered(inner)).map(|it| (it, inner))));
        let mut is_serial = false;
        if let Op::Parallel(parallel) = &inst.op
            && !ordered.is_empty()
        {
            let variation = Variation::of(&parallel.ranges, &[], &parallel.body);
            let writes = places(&parallel.body, |op| op.written().is_some());
            let is_shared = |array| !variation.keeps_apart(&b, &overlapping(&b, &writes, array));
            is_serial = ordered.iter().any(|&(array, _)| activity.arrays.contains(array) && is_shared(array));
            ordered.retain(|&(array, _)| is_serial || !is_shared(array));
        }
        demoted.extend(ordered.iter().map(|(_, inner)| inner.results[0]));
        serial.extend(matches!(inst.op, Op::Parallel(_)).then_some(is_serial));
    }
    let mut serial = serial.into_iter();
    b.body = rewrite_block(&mut b, body, &mut |b, inst| match inst.op {
        Op::Atomic(..) if demoted.contains(inst.results[0]) => demote(b, inst),
        Op::Parallel(_) if serial.next() == Some(true) => serialise(b, inst),
        _ => None,
    });
    b.into_program()
}

/// Gives each parallel loop its own copy of the variables that it assigns, so that everywhere else they can be SSA
/// values. A copy is filled before its loop, and never changes after it.
pub(super) fn isolate_variables(program: Program) -> Program {
    rewrite(program, |b, inst| {
        let Op::Parallel(parallel) = &mut inst.op else { return None };
        let mut variables = outer_locals_written(b, &parallel.body);
        variables.retain(|&array| b.element_count(array).is_some_and(|count| count <= MAX_LOCAL_ELEMENTS));
        let copies: Vec<ArrayId> = variables.iter().map(|&array| declare_like(b, array)).collect();
        variables.iter().zip(&copies).for_each(|(&array, &copy)| assign(b, Place::scalar(array), copy));
        parallel.body.walk_mut(&mut |inner| {
            if let Some(array) = inner.op.array_mut()
                && let Some(position) = variables.iter().position(|variable| variable == array)
            {
                *array = copies[position];
            }
        });
        b.push(inst.clone());
        variables.iter().zip(&copies).for_each(|(&array, &copy)| assign(b, Place::scalar(copy), array));
        Some(Values::new())
    })
}

/// Copies every element whose first indices are those of `from`.
fn assign(b: &mut Builder, from: Place, to: ArrayId) {
    let Some(axis) = b.arrays[to].axes.get(from.indices.len()) else {
        let value = b.load(from.clone());
        return b.store(beside(&from, to), value);
    };
    for index in 0..b.as_int(axis.extent).expect("a variable has a fixed size") {
        let mut inner = from.clone();
        inner.indices.push(b.int(Ty::I32, index));
        assign(b, inner, to);
    }
}

/// Spells out which operand a minimum or a maximum follows at a tie, since the simplifier swaps operands.
pub(super) fn fix_ties(program: Program) -> Program {
    rewrite(program, |b, inst| match inst.op {
        Op::Pure(Expr::Binary(op @ (BinOp::Min | BinOp::Max), x, y)) if b.ty(x).is_float() => {
            let result = b.binary(op, x, y);
            let is_second = b.eq(result, y);
            Some([b.select(is_second, y, x)].into_iter().collect())
        }
        _ => None,
    })
}
