//! Recognises `if x > best: best = x` in a parallel loop, and makes the assignment an atomic maximum or minimum.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use crate::rewrite::rewrite_block;
use crate::usage::written_in;

/// Longer expressions are not compared.
const MAX_DEPTH: u32 = 8;

pub(crate) fn make_atomic(b: &mut Builder, body: &mut Block) {
    let mut found = FxHashMap::default();
    let mut search = Search { program: b, definitions: FxHashMap::default(), written: written_in(b, body) };
    body.walk(&mut |inst| search.definitions.extend(inst.results.iter().map(|&result| (result, &inst.op))));
    body.walk(&mut |inst| found.extend(search.update(&inst.op)));
    if found.is_empty() {
        return;
    }
    *body = rewrite_block(b, std::mem::take(body), &mut |b, inst| {
        if let Op::If { cond, arms } = &mut inst.op
            && let Some(&op) = found.get(cond)
            && let Some(last) = arms[0].insts.last_mut()
            && let Op::Store(place, value) = last.op.clone()
        {
            (last.op, last.results) = (Op::Atomic(op, place, value), [b.fresh(b.ty(value))].into_iter().collect());
        }
        None
    });
}

struct Search<'a> {
    program: &'a Program,
    definitions: FxHashMap<Value, &'a Op>,
    written: Vec<ArrayId>,
}

impl Search<'_> {
    /// The condition of a branch that only keeps an extreme, and which one it keeps.
    fn update(&self, op: &Op) -> Option<(Value, BinOp)> {
        let Op::If { cond, arms } = op else { return None };
        let (Inst { op: Op::Store(place, value), .. }, rest) = arms[0].insts.split_last()? else { return None };
        let is_alone = rest.iter().all(|inst| matches!(inst.op, Op::Pure(_) | Op::Load(_) | Op::Check { .. }))
            && arms[1].insts.is_empty();
        if !is_alone || place.indices.iter().any(|&index| self.program.leaf(index).is_none()) {
            return None;
        }
        let Op::Pure(Expr::Compare(CmpOp::Lt | CmpOp::Le, less, more)) = **self.definitions.get(cond)? else {
            return None;
        };
        let is_update = |old, new| {
            matches!(self.definitions.get(&old), Some(Op::Load(it)) if it == place)
                && self.are_equal(new, *value, MAX_DEPTH)
        };
        let op = is_update(less, more).then_some(BinOp::Max).or(is_update(more, less).then_some(BinOp::Min))?;
        Some((*cond, op))
    }

    /// Whether two values are computed alike, from memory that the loop does not write.
    fn are_equal(&self, x: Value, y: Value, depth: u32) -> bool {
        let program = self.program;
        let shape = |value| {
            let (mut op, mut operands) = ((*self.definitions.get(&value)?).clone(), Vec::new());
            let is_stable = |array| self.written.iter().all(|&other| !program.may_overlap(array, other));
            op.operands_mut(|operand| operands.push(std::mem::take(operand)));
            (matches!(op, Op::Pure(_) | Op::Load(_)) && op.array().is_none_or(is_stable)).then_some((op, operands))
        };
        match (program.leaf(x), shape(x).zip(shape(y))) {
            _ if x == y => true,
            (Some(leaf), _) => program.leaf(y) == Some(leaf),
            (_, Some(((op, xs), (other, ys)))) if op == other && depth > 0 => {
                xs.into_iter().zip(ys).all(|(x, y)| self.are_equal(x, y, depth - 1))
            }
            _ => false,
        }
    }
}
