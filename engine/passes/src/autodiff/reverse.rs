//! Reverse mode. A block is replayed without its writes, and then its instructions are undone from last to first.
//!
//! Inner blocks are replayed again when their turn comes, under the names that they had, so the result defines values
//! more than once until it is cleaned up. Whatever the gradient does not need is then dead code.

use std::collections::BTreeSet;

use fieldnote_ir::*;

use super::activity::Activity;
use super::adjoint::{Adjoint, Adjoints};
use super::{Obstacle, Outcome, beside, declare_like, rules, zero};
use crate::dead_code::live_values;
use crate::usage::outer_locals_written;

/// Also returns the results of the loads and atomics whose elements the gradient reads.
pub(super) fn transform(
    mut b: Builder,
    activity: &Activity,
    gradients: SecondaryMap<ArrayId, Option<ArrayId>>,
) -> Outcome<(Program, EntitySet<Value>)> {
    let body = std::mem::take(&mut b.body);
    let mut shared = EntitySet::new();
    for inst in &body.insts {
        if let Op::Parallel(parallel) = &inst.op {
            let is_small = |&array: &ArrayId| b.element_count(array) <= Some(super::MAX_LOCAL_ELEMENTS);
            shared.extend(outer_locals_written(&b, &parallel.body).into_iter().filter(is_small));
        }
    }
    let is_global = |op: &Op| op.array().is_some_and(|array| !b.is_local(array));
    let calls_are_pure = !b.functions.values().any(|function| function.body.any(is_global));
    let mut reverse =
        Reverse { b, activity, gradients, shared, calls_are_pure, repeated: SecondaryMap::new(), peaks: Vec::new() };
    for array in
        reverse.shared.keys().filter(|&array| reverse.shared.contains(array) && activity.arrays.contains(array))
    {
        reverse.gradients[array] = Some(declare_like(&mut reverse.b, array));
    }
    reverse.replay(&body, true);
    reverse.undo(&body, &[]);
    let gradient = reverse.b.close(Vec::new());
    let needed = reverse.needed(&body, &gradient)?;
    reverse.b.body = gradient;
    Ok((reverse.b.into_program(), needed))
}

pub(super) struct Reverse<'a> {
    pub b: Builder,
    pub activity: &'a Activity,
    pub gradients: SecondaryMap<ArrayId, Option<ArrayId>>,
    /// The variables that a parallel loop assigns. The first replay fills them, and they then count as memory.
    shared: EntitySet<ArrayId>,
    calls_are_pure: bool,
    /// For each value in the open parallel loop, a bit for each of the loop's indices that it does not depend on.
    repeated: SecondaryMap<Value, u64>,
    /// The atomic minima and maxima that were undone: the array, and the instruction's result.
    peaks: Vec<(ArrayId, Value)>,
}

impl Reverse<'_> {
    /// Why an instruction's results cannot be had a second time.
    fn obstacle(&self, op: &Op) -> Option<Obstacle> {
        match op {
            _ if op.array().is_some_and(|array| self.b.is_local(array) && !self.shared.contains(array)) => {
                Some(Obstacle::LargeLocal)
            }
            Op::Random(_) => Some(Obstacle::Random),
            Op::Atomic(..) => Some(Obstacle::AtomicResult),
            Op::Call(..) if !self.calls_are_pure => Some(Obstacle::Recursion),
            _ => None,
        }
    }

    fn needed(&self, primal: &Block, gradient: &Block) -> Outcome<EntitySet<Value>> {
        let (is_live, mut needed, mut outcome) = (live_values(&self.b, gradient), EntitySet::new(), Ok(()));
        needed.extend(self.peaks.iter().map(|&(_, result)| result));
        primal.walk(&mut |inst| {
            let is_used = inst.results.iter().any(|&result| is_live(result));
            let is_active = inst.op.array().is_some_and(|array| self.activity.arrays.contains(array));
            match (self.obstacle(&inst.op), &inst.op) {
                (Some(obstacle), _) if is_used || (is_active && obstacle == Obstacle::LargeLocal) => {
                    outcome = outcome.and(Err((obstacle, inst.site)))
                }
                // The gradient of a peak goes to whoever set its last value, so none may be taken of an earlier one.
                (None, Op::Load(place)) if is_used || self.peaks.iter().any(|peak| peak.0 == place.array) => {
                    needed.insert(inst.results[0]);
                }
                _ => {}
            }
        });
        outcome.map(|()| needed)
    }

    /// Defines a block's values again, and writes no memory. The first replay assigns the shared variables.
    pub fn replay(&mut self, block: &Block, is_first: bool) {
        for inst in &block.insts {
            self.b.site = inst.site;
            let is_shared = inst.op.array().is_some_and(|array| self.shared.contains(array));
            if !inst.op.blocks().is_empty() {
                let op = self.replayed(&inst.op, is_first);
                self.b.push(Inst { op, results: inst.results.clone(), site: inst.site });
            } else if (is_first && is_shared) || (inst.op.written().is_none() && self.obstacle(&inst.op).is_none()) {
                self.b.push(inst.clone());
            } else {
                // If the gradient turns out to use one of these, the kernel is refused.
                for &result in &inst.results {
                    let ty = self.b.ty(result);
                    let nothing = zero(&mut self.b, ty);
                    self.b.define(result, nothing);
                }
            }
        }
    }

    pub fn replayed(&mut self, op: &Op, is_first: bool) -> Op {
        let mut op = op.clone();
        for inner in op.blocks_mut() {
            self.b.open();
            self.replay(inner, is_first);
            *inner = self.b.close(std::mem::take(&mut inner.yields));
        }
        op
    }

    /// Replays and undoes a block, given the gradients of its yields. Returns those of the values from outside it.
    pub fn block(&mut self, block: &Block, seeds: &[Option<Adjoint>]) -> Adjoints {
        self.replay(block, false);
        self.undo(block, seeds)
    }

    fn undo(&mut self, block: &Block, seeds: &[Option<Adjoint>]) -> Adjoints {
        let mut adjoints = Adjoints::default();
        for (&value, seed) in block.yields.iter().zip(seeds) {
            seed.iter().for_each(|&seed| self.add(&mut adjoints, value, seed));
        }
        for inst in block.insts.iter().rev() {
            self.b.site = inst.site;
            let seeds: Vec<_> = inst.results.iter().map(|result| adjoints.sums.remove(result)).collect();
            let has_gradient = |op: &Op| op.written().is_some_and(|array| self.gradients[array].is_some());
            let matters = has_gradient(&inst.op) || inst.op.blocks().iter().any(|inner| inner.any(has_gradient));
            if matters || seeds.iter().any(Option::is_some) {
                self.inst(inst, &seeds, &mut adjoints);
            }
        }
        adjoints
    }

    pub fn add(&mut self, adjoints: &mut Adjoints, value: Value, term: Adjoint) {
        if self.activity.values.contains(value) {
            adjoints.add(&mut self.b, value, term);
        }
    }

    fn inst(&mut self, inst: &Inst, seeds: &[Option<Adjoint>], adjoints: &mut Adjoints) {
        let gradient = inst.op.place().and_then(|place| Some(beside(place, self.gradients[place.array]?)));
        match (&inst.op, gradient) {
            (Op::Pure(expr), _) => {
                let (seed, inputs) = (seeds[0].expect("the result matters"), rules::inputs(&self.b, *expr));
                for (input, partial) in inputs.into_iter().zip(rules::partials(&mut self.b, *expr, inst.results[0])) {
                    if self.activity.values.contains(input) {
                        adjoints.pass(&mut self.b, seed, partial, input);
                    }
                }
            }
            (Op::Load(_), Some(gradient)) => {
                let term = seeds[0].expect("the result matters").settle(&mut self.b);
                self.b.atomic(BinOp::Add, gradient, term);
            }
            (Op::Store(_, value), Some(gradient)) => {
                // Several iterations may store one value there, and only one of them may take its gradient.
                let is_shared = gradient.indices.iter().fold(self.repeated[*value], |all, &it| all & self.repeated[it]);
                let term = self.take(gradient, is_shared != 0);
                self.add(adjoints, *value, Adjoint::plain(term));
            }
            (Op::Atomic(BinOp::Add, _, value), Some(gradient)) => {
                let term = self.b.load(gradient);
                self.add(adjoints, *value, Adjoint::plain(term));
            }
            (Op::Atomic(_, place, value), Some(gradient)) => {
                self.peaks.push((place.array, inst.results[0]));
                let ty = self.b.ty(*value);
                let (peak, nothing) = (self.b.load(place.clone()), zero(&mut self.b, ty));
                let has_won = self.b.eq(peak, *value);
                let term = self.b.when(has_won, &[nothing], |b| vec![b.atomic(BinOp::Mul, gradient, nothing)])[0];
                self.add(adjoints, *value, Adjoint { value: term, guard: Some(has_won) });
            }
            (Op::If { cond, arms }, _) => self.branch(*cond, arms, seeds, adjoints),
            (Op::Loop(l), _) => self.serial(l, seeds, adjoints),
            (Op::Parallel(parallel), _) => self.parallel(parallel, adjoints),
            _ => {}
        }
    }

    /// Reads the gradient of an element and leaves zero, which is that of the value that was overwritten.
    fn take(&mut self, gradient: Place, is_shared: bool) -> Value {
        let ty = self.b.arrays[gradient.array].ty;
        let nothing = zero(&mut self.b, ty);
        if is_shared {
            return self.b.atomic(BinOp::Mul, gradient, nothing);
        }
        let term = self.b.load(gradient.clone());
        self.b.store(gradient, nothing);
        term
    }

    fn branch(&mut self, cond: Value, arms: &[Block; 2], seeds: &[Option<Adjoint>], adjoints: &mut Adjoints) {
        let site = self.b.site;
        let undone = arms.each_ref().map(|arm| {
            self.b.open();
            let sums = self.block(arm, seeds).sums;
            (self.b.close(Vec::new()), sums)
        });
        let outer: BTreeSet<Value> = undone.iter().flat_map(|(_, sums)| sums.keys().copied()).collect();
        let is_guarded = |value| undone.iter().any(|(_, sums)| sums.get(value).is_none_or(|sum| sum.guard.is_some()));
        let guarded: Vec<bool> = outer.iter().map(is_guarded).collect();
        let [then, otherwise] = undone.map(|(mut block, sums)| {
            for value in &outer {
                let ty = self.b.ty(*value);
                let absent = Adjoint { value: zero(&mut self.b, ty), guard: Some(self.b.bool(false)) };
                let sum = sums.get(value).unwrap_or(&absent);
                block.yields.extend([sum.value, sum.guard.unwrap_or(self.b.bool(true))]);
            }
            block
        });
        self.b.site = site;
        let results = self.b.branch(cond, then, otherwise);
        for ((value, pair), is_guarded) in outer.into_iter().zip(results.chunks(2)).zip(guarded) {
            self.add(adjoints, value, Adjoint { value: pair[0], guard: is_guarded.then_some(pair[1]) });
        }
    }

    fn parallel(&mut self, parallel: &Parallel, adjoints: &mut Adjoints) {
        let site = self.b.site;
        self.find_repeats(parallel);
        self.b.open();
        let (sums, mut totals) = (self.block(&parallel.body, &[]).sums, Vec::new());
        let body = self.b.close(Vec::new());
        self.repeated = SecondaryMap::new();
        for &value in sums.keys() {
            let ty = self.b.ty(value);
            totals.push(Place::scalar(self.b.local(ty, &[])));
        }
        self.b.reopen(body);
        for (sum, total) in sums.values().zip(&totals) {
            let term = sum.settle(&mut self.b);
            self.b.atomic(BinOp::Add, total.clone(), term);
        }
        let body = self.b.close(Vec::new());
        self.b.site = site;
        self.b.parallel(parallel.ranges.clone(), body);
        for (value, total) in sums.into_keys().zip(totals) {
            let term = self.b.load(total);
            self.add(adjoints, value, Adjoint::plain(term));
        }
    }

    fn find_repeats(&mut self, parallel: &Parallel) {
        let all = (1 << parallel.ranges.len().min(63)) - 1;
        let mut repeated = SecondaryMap::with_default(all);
        for (bit, range) in parallel.ranges.iter().enumerate().take(63) {
            repeated[range.index] = all & !(1 << bit);
        }
        parallel.body.walk(&mut |inst| {
            let mut common = all;
            inst.op.operands(|&operand| common &= repeated[operand]);
            inst.op.bound(|&value| repeated[value] = common);
            inst.results.iter().for_each(|&result| repeated[result] = common);
        });
        self.repeated = repeated;
    }
}
