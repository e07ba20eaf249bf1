//! What the reads of one element go on to affect, in the body of a loop.

use fieldnote_ir::*;

use crate::usage::defined_arrays;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Influence {
    /// Nothing but that element.
    None,
    /// Whether other effects happen.
    Control,
    /// What is written or printed, or where.
    Data,
}

/// The loads whose results are in `ignored` do not count.
pub(crate) fn influence(body: &Block, place: &Place, ignored: &dyn Fn(Value) -> bool) -> Influence {
    let is_source = |inst: &Inst| matches!(&inst.op, Op::Load(it) if it == place && !ignored(inst.results[0]));
    let (own, values, arrays) = (defined_arrays(body), EntitySet::new(), EntitySet::new());
    let mut trace =
        Trace { place, is_source: &is_source, own, values, arrays, found: Influence::None, is_settled: false };
    while !std::mem::replace(&mut trace.is_settled, true) {
        trace.block(body, false);
    }
    trace.found
}

struct Trace<'a> {
    place: &'a Place,
    is_source: &'a dyn Fn(&Inst) -> bool,
    /// The iteration's own variables.
    own: EntitySet<ArrayId>,
    /// What depends on a read of the element.
    values: EntitySet<Value>,
    arrays: EntitySet<ArrayId>,
    found: Influence,
    /// Cleared when something turns out to depend on it that an earlier instruction may use in a loop's next round.
    is_settled: bool,
}

impl Trace<'_> {
    fn block(&mut self, block: &Block, is_controlled: bool) {
        for inst in &block.insts {
            let mut depends = (self.is_source)(inst) || inst.op.array().is_some_and(|it| self.arrays.contains(it));
            inst.op.operands(|&value| depends |= self.values.contains(value));
            match &inst.op {
                Op::If { arms, .. } => {
                    arms.iter().for_each(|arm| self.block(arm, is_controlled || depends));
                    depends |= arms.iter().flat_map(|arm| &arm.yields).any(|&it| self.values.contains(it));
                }
                Op::Loop(l) => {
                    depends |= l.body.yields.iter().any(|&it| self.values.contains(it));
                    for &carried in l.carried.iter().filter(|_| depends) {
                        self.values.insert(carried);
                    }
                    self.block(&l.body, is_controlled || depends);
                    self.is_settled &= depends || !l.body.yields.iter().any(|&it| self.values.contains(it));
                }
                Op::Pure(_) | Op::Load(_) | Op::Declare(_) | Op::Check { .. } | Op::Assume(_) | Op::Random(_) => {}
                op if op.place() == Some(self.place) => {}
                op => match op.array().filter(|&array| self.own.contains(array)) {
                    Some(array) => self.is_settled &= !((depends || is_controlled) && self.arrays.insert(array)),
                    None if depends => self.found = Influence::Data,
                    None if is_controlled => self.found = self.found.max(Influence::Control),
                    None => {}
                },
            }
            self.values.extend(inst.results.iter().copied().filter(|_| depends));
        }
    }
}
