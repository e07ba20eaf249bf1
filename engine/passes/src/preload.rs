//! Loads before a serial loop the elements that it would load again and again. Hoisting leaves those whose index only a
//! check inside the loop keeps in range, so each is guarded here, and the range analysis removes most guards.

use fieldnote_ir::*;

use crate::checks::load_if_present;
use crate::rewrite::each_body;
use crate::usage::{defined_in, written_in};

/// More than this would only move from one place in memory to another.
const MAX_ELEMENTS: usize = 24;

pub(crate) fn preload(task: Program) -> Program {
    each_body(task, block)
}

fn block(b: &mut Builder, old: Block) -> Block {
    b.open();
    for mut inst in old.insts {
        if let Op::Loop(l) = &mut inst.op {
            let mut varying = defined_in(&l.body);
            varying.extend(l.range.iter().map(|range| range.index).chain(l.carried.iter().copied()));
            let written = written_in(b, &l.body);
            b.site = inst.site;
            Extraction { b, varying, written, room: MAX_ELEMENTS }.take(&mut l.body, true);
        }
        inst.op.blocks_mut().iter_mut().for_each(|inner| *inner = block(b, std::mem::take(inner)));
        b.push(inst);
    }
    b.close(old.yields)
}

struct Extraction<'a> {
    b: &'a mut Builder,
    varying: EntitySet<Value>,
    written: Vec<ArrayId>,
    room: usize,
}

impl Extraction<'_> {
    /// `is_body` is false for the arm of a branch, which may seldom run.
    fn take(&mut self, block: &mut Block, is_body: bool) {
        for inst in &mut block.insts {
            if let Op::Load(place) = &inst.op
                && is_body
                && self.room > 0
                && self.is_fixed(place)
            {
                let value = load_if_present(self.b, place).0;
                (inst.op, self.room) = (Op::Pure(Expr::Bitcast(self.b.ty(value), value)), self.room - 1);
            }
            let is_loop = matches!(inst.op, Op::Loop(_));
            inst.op.blocks_mut().iter_mut().for_each(|inner| self.take(inner, is_loop));
        }
    }

    fn is_fixed(&self, place: &Place) -> bool {
        !self.b.is_local(place.array)
            && place.indices.iter().all(|&index| !self.varying.contains(index))
            && self.written.iter().all(|&other| !self.b.may_overlap(other, place.array))
    }
}
