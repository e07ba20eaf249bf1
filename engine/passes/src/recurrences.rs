//! Hands to the next iteration of a serial loop the element that it would load right after this one stored it:
//! `x[k] = f(x[k - 1])`. Going through memory would lengthen the chain that such a loop waits for.

use fieldnote_ir::*;

use crate::checks::load_if_present;
use crate::dependence::are_distinct;
use crate::rewrite::rewrite;
use crate::usage::{Definitions, defined_in};

/// A longer body has other work to do meanwhile.
const MAX_SIZE: usize = 200;

pub(crate) fn carry(task: Program) -> Program {
    rewrite(task, |b, inst| {
        let Op::Loop(l) = &mut inst.op else { return None };
        let range = l.range.filter(|range| b.ty(range.index) == Ty::I32 && l.body.insts.len() <= MAX_SIZE)?;
        if l.body.any(|op| !op.blocks().is_empty() || matches!(op, Op::Call(..) | Op::Thread(_))) {
            return None;
        }
        let mut varying = defined_in(&l.body);
        varying.extend(l.carried.iter().copied().chain([range.index]));
        let search = Search { range, varying, definitions: Definitions::of(&l.body) };
        for position in 0..l.body.insts.len() {
            let Some((place, stored)) = search.stored_before(b, &l.body.insts, position) else { continue };
            let first = Place::new(
                place.array,
                place.indices.iter().map(|&index| search.definitions.at_begin(b, index, &range)),
            );
            let (init, ty) = (load_if_present(b, &first).0, b.ty(stored));
            let carried = b.fresh(ty);
            l.body.insts[position].op = Op::Pure(Expr::Bitcast(ty, carried));
            l.carried.push(carried);
            l.inits.push(init);
            l.body.yields.push(stored);
            inst.results.push(b.fresh(ty));
        }
        None
    })
}

struct Search {
    range: Range,
    varying: EntitySet<Value>,
    definitions: Definitions,
}

impl Search {
    /// If this instruction loads what the last iteration stored: its place, and the value.
    fn stored_before(&self, program: &Program, insts: &[Inst], position: usize) -> Option<(Place, Value)> {
        let Op::Load(loaded) = &insts[position].op else { return None };
        // Other components of the same cells do not interfere.
        let interferes = |inst: &&Inst| {
            let overlaps = inst.op.written().is_some_and(|array| program.may_overlap(array, loaded.array));
            overlaps && inst.op.place().is_none_or(|place| !are_distinct(program, place, loaded))
        };
        let mut writes = insts[position..].iter().filter(interferes);
        let (Op::Store(place, value), None) = (&writes.next()?.op, writes.next()) else { return None };
        let follows = |(&old, &new): (&Value, &Value)| {
            let [(root, old_shift), (new_root, new_shift)] =
                [old, new].map(|it| self.definitions.split_constant(program, it));
            root == new_root && self.step(root) == Some(new_shift - old_shift)
        };
        let is_next = place.array == loaded.array && loaded.indices.iter().zip(&place.indices).all(follows);
        (is_next && !insts[..position].iter().any(|inst| interferes(&inst))).then(|| (loaded.clone(), *value))
    }

    /// By how much a value grows from one iteration to the next.
    fn step(&self, value: Value) -> Option<i128> {
        match self.definitions.get(value) {
            Some(Expr::Binary(BinOp::Add, a, b)) => Some(self.step(a)? + self.step(b)?),
            Some(Expr::Binary(BinOp::Sub, a, b)) => Some(self.step(a)? - self.step(b)?),
            _ if value == self.range.index => Some(1),
            _ => (!self.varying.contains(value)).then_some(0),
        }
    }
}
