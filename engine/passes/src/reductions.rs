//! Finds the assignments in a parallel loop that are reductions, such as `best = max(best, x[i])`, and makes them atomic.

use fieldnote_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::influence::{Influence, influence};
use crate::promote::{Indices, promote};
use crate::rewrite::rewrite_block;
use crate::usage::{Definitions, use_counts};

/// Finds reductions ahead of the pipeline, for a caller that is about to rewrite the accesses to these arrays.
pub fn expose_reductions(kernel: Program, is_rewritten: impl Fn(ArrayId) -> bool) -> Program {
    let is_candidate = |op: &Op| fixed_store(&kernel, op).is_some_and(&is_rewritten);
    if !kernel.body.any(|op| matches!(op, Op::Parallel(parallel) if parallel.body.any(is_candidate))) {
        return kernel;
    }
    let mut b = Builder::resume(promote(crate::exits::structure(kernel), Indices::Constant));
    let mut body = std::mem::take(&mut b.body);
    for inst in &mut body.insts {
        if let Op::Parallel(parallel) = &mut inst.op {
            find_reductions(&mut b, &mut parallel.body);
        }
    }
    b.body = body;
    b.into_program()
}

/// The array of a store whose element is the same in every iteration.
fn fixed_store(program: &Program, op: &Op) -> Option<ArrayId> {
    let Op::Store(place, _) = op else { return None };
    place.indices.iter().all(|&index| program.leaf(index).is_some()).then_some(place.array)
}

/// The number that a literal or one from Python has in this kernel.
pub(crate) fn fixed_number(program: &Program, value: Value) -> Option<i128> {
    match program.leaf(value)? {
        Leaf::Const(constant) | Leaf::Slot(constant) => Some(constant.as_int()),
        Leaf::Param(_) => None,
    }
}

/// Gives each fixed element one spelling. Every mention of a number from Python is a slot of its own.
fn unify_indices(program: &Program, body: &mut Block) {
    let mut first = FxHashMap::<(ArrayId, Vec<i128>), Place>::default();
    body.walk_mut(&mut |inst| {
        if let Some(place) = inst.op.place_mut()
            && let Some(numbers) = place.indices.iter().map(|&index| fixed_number(program, index)).collect()
        {
            *place = first.entry((place.array, numbers)).or_insert_with(|| place.clone()).clone();
        }
    });
}

/// Rewrites `store p, op(load p, x)` as `atomic op p, op(identity, x)`, where all iterations mean the same `p`.
pub(crate) fn find_reductions(b: &mut Builder, body: &mut Block) {
    unify_indices(b, body);
    if !body.any(|op| fixed_store(b, op).is_some()) {
        return;
    }
    crate::extremes::make_atomic(b, body);
    let mut search = Search {
        definitions: Definitions::of(body),
        counts: use_counts(body),
        loads: FxHashMap::default(),
        sums: FxHashMap::default(),
    };
    search.block(b, body);
    search.keep_pure(body);
    *body = rewrite_block(b, std::mem::take(body), &mut |b, inst| match &inst.op {
        Op::Load(_) => {
            let op = *search.loads.get(&inst.results[0])?;
            Some([b.constant(eval::identity(op, b.ty(inst.results[0])))].into_iter().collect())
        }
        Op::Store(place, value) => {
            b.atomic(*search.sums.get(value)?, place.clone(), *value);
            Some(Values::new())
        }
        _ => None,
    });
}

struct Search {
    definitions: Definitions,
    counts: SecondaryMap<Value, u32>,
    /// The load and the stored value of each reduction found.
    loads: FxHashMap<Value, BinOp>,
    sums: FxHashMap<Value, BinOp>,
}

impl Search {
    /// Forgets the reductions into an element that the loop also uses in another way. It may be read to test whether a
    /// minimum or a maximum needs an update.
    fn keep_pure(&mut self, body: &Block) {
        let (mut ops, mut stored) = (FxHashMap::<&Place, Option<BinOp>>::default(), FxHashSet::default());
        body.walk(&mut |inst| {
            let (place, op) = match &inst.op {
                Op::Store(place, value) => (place, self.sums.get(value).copied()),
                Op::Atomic(op, place, _) => (place, Some(*op)),
                _ => return,
            };
            stored.extend(matches!(inst.op, Op::Store(..)).then_some(place));
            let known = ops.entry(place).or_insert(op);
            *known = known.filter(|_| *known == op);
        });
        ops.retain(|place, op| {
            op.is_some()
                && stored.contains(place)
                && influence(body, place, &|load| self.loads.contains_key(&load)) == Influence::None
        });
        let mut is_tested = FxHashSet::default();
        body.walk(&mut |inst| match &inst.op {
            Op::Load(place) if !self.loads.contains_key(&inst.results[0]) => _ = is_tested.insert(place),
            _ => {}
        });
        ops.retain(|place, op| {
            !is_tested.contains(place) || matches!(op, Some(BinOp::Min | BinOp::Max | BinOp::And | BinOp::Or))
        });
        body.walk(&mut |inst| match &inst.op {
            Op::Load(place) if !ops.contains_key(place) => _ = self.loads.remove(&inst.results[0]),
            Op::Store(place, value) if !ops.contains_key(place) => _ = self.sums.remove(value),
            _ => {}
        });
    }

    fn block(&mut self, program: &Program, block: &Block) {
        let mut loaded: FxHashMap<Value, &Place> = FxHashMap::default();
        for inst in &block.insts {
            inst.op.blocks().iter().for_each(|inner| self.block(program, inner));
            match &inst.op {
                Op::Load(place) if place.indices.iter().all(|&index| program.leaf(index).is_some()) => {
                    loaded.insert(inst.results[0], place);
                }
                Op::Store(place, value) => {
                    if let Some(Expr::Binary(op, ..)) = self.definitions.get(*value)
                        && let op = if op == BinOp::Sub { BinOp::Add } else { op }
                        && op.is_reduction()
                        && let Some(load) = self.term(*value, op, &|term| loaded.get(&term) == Some(&place))
                    {
                        self.loads.insert(load, op);
                        self.sums.insert(*value, op);
                    }
                    loaded.retain(|_, other| *other != place);
                }
                _ => {}
            }
        }
    }

    /// Finds a wanted term in a chain of `op`s, none of whose links is used elsewhere.
    fn term(&self, value: Value, op: BinOp, wanted: &impl Fn(Value) -> bool) -> Option<Value> {
        match self.definitions.get(value) {
            _ if self.counts[value] != 1 => None,
            Some(Expr::Binary(BinOp::Sub, left, _)) if op == BinOp::Add => self.term(left, op, wanted),
            Some(Expr::Binary(link, left, right)) if link == op => {
                self.term(left, op, wanted).or_else(|| self.term(right, op, wanted))
            }
            _ => wanted(value).then_some(value),
        }
    }
}
