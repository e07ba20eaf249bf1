//! Removes atomics that need not be atomic. One that only its own iteration can reach becomes a load and a store, and
//! those that all iterations aim at one place become a reduction of the loop.

use fieldnote_ir::*;
use rustc_hash::FxHashSet;

use crate::rewrite::{each_body, rewrite_block};
use crate::usage::{Definitions, defined_in, use_counts};

/// More reductions than this would not fit in registers.
const MAX_REDUCTIONS: usize = 32;

pub(crate) fn reduce(task: Program) -> Program {
    let is_serial = !task.body.any(|op| matches!(op, Op::Parallel(_)));
    each_body(task, |b, body| {
        rewrite_block(b, body, &mut |b, inst| match &mut inst.op {
            Op::Atomic(_, place, _) if is_serial || b.is_local(place.array) => demote(b, inst),
            // What a function accesses is not seen here.
            Op::Parallel(parallel)
                if b.functions.is_empty() && parallel.body.any(|op| matches!(op, Op::Atomic(..))) =>
            {
                demote_exclusive(b, parallel);
                emit_with_reductions(b, (**parallel).clone());
                Some(Values::new())
            }
            _ => None,
        })
    })
}

fn demote(b: &mut Builder, inst: &Inst) -> Option<Values> {
    let Op::Atomic(op, place, value) = &inst.op else { return None };
    let old = b.load(place.clone());
    let new = b.binary(*op, old, *value);
    b.store(place.clone(), new);
    Some([old].into_iter().collect())
}

/// What differs from one iteration of a parallel loop to another.
struct Variation {
    definitions: Definitions,
    varying: EntitySet<Value>,
}

impl Variation {
    fn of(parallel: &Parallel) -> Variation {
        let mut varying = defined_in(&parallel.body);
        varying.extend(parallel.ranges.iter().map(|range| range.index));
        Variation { definitions: Definitions::of(&parallel.body), varying }
    }

    /// Whether a value that is in range as an index differs whenever `index` does.
    fn determines(&self, program: &Program, value: Value, index: Value) -> bool {
        match self.definitions.get(value) {
            Some(Expr::Binary(BinOp::Add | BinOp::Sub, left, right)) => [(left, right), (right, left)]
                .into_iter()
                .any(|(term, rest)| !self.varying.contains(rest) && self.determines(program, term, index)),
            Some(Expr::Binary(BinOp::Mul, term, factor)) => {
                program.as_int(factor).is_some_and(|factor| factor % 2 != 0) && self.determines(program, term, index)
            }
            Some(Expr::Cast(ty, term)) => {
                ty.is_int() && ty.bits() >= program.ty(term).bits() && self.determines(program, term, index)
            }
            _ => value == index,
        }
    }
}

fn demote_exclusive(b: &mut Builder, parallel: &mut Parallel) {
    let variation = Variation::of(parallel);
    let mut writes = FxHashSet::default();
    parallel.body.walk(&mut |inst| writes.extend(inst.op.place().filter(|_| inst.op.written().is_some())));
    let is_exclusive = |array: ArrayId| {
        let places: Vec<&Place> = writes.iter().copied().filter(|place| b.may_overlap(place.array, array)).collect();
        // For each loop index, all writes agree on an axis that tells its values apart.
        let separates = |range: &Range| {
            places[0].indices.iter().enumerate().any(|(axis, &value)| {
                places.iter().all(|place| place.indices[axis] == value) && variation.determines(b, value, range.index)
            })
        };
        places.iter().all(|place| place.array == array) && parallel.ranges.iter().all(separates)
    };
    let written: FxHashSet<ArrayId> = writes.iter().map(|place| place.array).collect();
    let exclusive: FxHashSet<ArrayId> = written.into_iter().filter(|&array| is_exclusive(array)).collect();
    parallel.body = rewrite_block(b, std::mem::take(&mut parallel.body), &mut |b, inst| {
        inst.op.array().filter(|array| exclusive.contains(array)).and_then(|_| demote(b, inst))
    });
}

/// The places that are the same in all iterations, and that the loop only accumulates into.
fn reduction_targets(program: &Program, parallel: &Parallel) -> Vec<(BinOp, Place)> {
    let (variation, counts) = (Variation::of(parallel), use_counts(&parallel.body));
    let (mut accesses, mut seen) = (Vec::new(), FxHashSet::default());
    parallel.body.walk(&mut |inst| {
        let blind = if let Op::Atomic(op, ..) = inst.op { (counts[inst.results[0]] == 0).then_some(op) } else { None };
        accesses.extend(inst.op.place().map(|place| (blind, place)).filter(|&access| seen.insert(access)));
    });
    let differ = |a: &Place, b: &Place| {
        let constants_differ = |(&x, &y)| program.as_int(x).zip(program.as_int(y)).is_some_and(|(x, y)| x != y);
        !program.may_overlap(a.array, b.array)
            || (a.array == b.array && a.indices.iter().zip(&b.indices).any(constants_differ))
    };
    let target = |&(op, place): &(Option<BinOp>, &Place)| {
        let is_fixed = op.is_some() && !place.indices.iter().any(|&index| variation.varying.contains(index));
        let is_alone = || accesses.iter().all(|&(other_op, other)| other_op == op || differ(place, other));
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
