//! Takes checks out of a small scalar loop, where they cost as much as the work. Those that compare the index with
//! something fixed are tested once, at its ends. If that fails, the loop runs as it was, to fault where it should.

use fieldnote_ir::*;
use fieldnote_passes::usage::{Definitions, defined_in};

/// A larger body hardly notices its checks, and is not worth compiling twice.
const MAX_SIZE: usize = 64;
/// Testing the ends costs about as much as one condition in each of a few iterations.
const MIN_CONDITIONS: usize = 2;

/// Replaces an innermost counted loop with a choice between it and a copy with fewer checks.
pub(super) fn split(b: &mut Builder, inst: &Inst) -> Option<Values> {
    let Op::Loop(l) = &inst.op else { return None };
    let range = l.range.filter(|range| b.ty(range.index) == Ty::I32)?;
    if l.body.count(|_| true) > MAX_SIZE || l.body.any(|op| matches!(op, Op::Loop(_) | Op::Parallel(_))) {
        return None;
    }
    let mut varying = defined_in(&l.body);
    varying.extend(l.carried.iter().copied().chain([range.index]));
    let ends = Ends { range, varying, definitions: Definitions::of(&l.body) };
    let (mut quick, mut settled) = ((**l).clone(), Vec::new());
    quick.body = b.block(|b| {
        for mut inst in l.body.insts.iter().cloned() {
            if let Op::Check { cond, .. } = &mut inst.op {
                *cond = ends.unsettled(b, *cond, &mut settled);
            }
            b.push(inst);
        }
        l.body.yields.clone()
    });
    if settled.len() < MIN_CONDITIONS {
        return None;
    }
    let yes = b.bool(true);
    let is_safe = settled.into_iter().fold(yes, |so_far, cond| {
        let holds = ends.always_holds(b, cond);
        b.and(so_far, holds)
    });
    let types: Vec<Ty> = inst.results.iter().map(|&result| b.ty(result)).collect();
    let [quick, exact] = [Op::Loop(Box::new(quick)), inst.op.clone()].map(|op| {
        b.site = inst.site;
        b.block(|b| b.emit(op, types.clone()).to_vec())
    });
    Some(b.branch(is_safe, quick, exact))
}

struct Ends {
    range: Range,
    varying: EntitySet<Value>,
    definitions: Definitions,
}

impl Ends {
    fn follows(&self, value: Value) -> bool {
        self.definitions.follows(value, self.range.index, &self.varying)
    }

    /// What remains of a condition without the parts that the ends settle, which go into `settled`.
    fn unsettled(&self, b: &mut Builder, cond: Value, settled: &mut Vec<Value>) -> Value {
        let bounds = |value, bound| self.follows(value) && !self.varying.contains(bound);
        match self.definitions.get(cond) {
            Some(Expr::Binary(BinOp::And, x, y)) => {
                let [x, y] = [x, y].map(|part| self.unsettled(b, part, settled));
                return b.and(x, y);
            }
            Some(Expr::Compare(CmpOp::Lt | CmpOp::Le, x, y)) if bounds(x, y) || bounds(y, x) => {}
            _ if self.varying.contains(cond) => return cond,
            _ => {}
        }
        settled.push(cond);
        b.bool(true)
    }

    /// Emits whether a settled condition holds in every iteration.
    fn always_holds(&self, b: &mut Builder, cond: Value) -> Value {
        let Some(Expr::Compare(op, x, y)) = self.definitions.get(cond) else { return cond };
        let (value, range) = (if self.follows(x) { x } else { y }, &self.range);
        let first = self.definitions.at_begin(b, value, range);
        let last_index = b.with_int(BinOp::Sub, range.end, 1);
        let last = self.definitions.at_begin(b, value, &Range { begin: last_index, ..*range });
        let holds = if value == x { b.compare(op, last, y) } else { b.compare(op, x, first) };
        if value == range.index {
            return holds;
        }
        // A value that wraps on the way ends below its start.
        let rises = b.le(first, last);
        b.and(holds, rises)
    }
}
