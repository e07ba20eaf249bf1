//! Gives a meaning to plain assignments, inside a parallel loop, to a variable from outside it.
//!
//! `best = max(best, x[i])` becomes an atomic. A variable that each iteration assigns before it reads is a temporary,
//! and gets a private copy. Any other mix of reads and assignments is a race, and is refused.

use fieldnote_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Refusal;
use crate::promote::{Indices, constant_offset, promote};
use crate::rewrite::rewrite_block;
use crate::usage::{Definitions, outer_locals_written, use_counts};

pub(crate) fn resolve(mut kernel: Program) -> Result<Program, Refusal> {
    let mut body = std::mem::take(&mut kernel.body);
    let (mut b, mut copied) = (Builder::resume(kernel), false);
    for inst in &mut body.insts {
        let Op::Parallel(parallel) = &mut inst.op else { continue };
        let block = &mut parallel.body;
        if block.any(|op| fixed_store(&b, op).is_some()) {
            find_reductions(&mut b, block);
        }
        for array in outer_locals_written(&b, block) {
            if is_temporary(&b, block, array)? {
                privatise(&mut b, block, array);
                copied = true;
            }
        }
    }
    b.body = body;
    Ok(if copied { promote(b.into_program(), Indices::Constant) } else { b.into_program() })
}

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

/// Rewrites `store p, op(load p, x)` as `atomic op p, op(identity, x)`, where all iterations mean the same `p`.
fn find_reductions(b: &mut Builder, body: &mut Block) {
    let mut search = Search {
        definitions: Definitions::of(body),
        counts: use_counts(body),
        loads: FxHashMap::default(),
        sums: FxHashMap::default(),
    };
    search.block(b, body);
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

/// Whether the loop reads the variable, but only what the same iteration assigned.
fn is_temporary(program: &Program, body: &Block, array: ArrayId) -> Result<bool, Refusal> {
    let (mut is_plain, mut is_read, mut varying_store) = (true, false, None);
    body.walk(&mut |inst| {
        let Some(place) = inst.op.place().filter(|place| place.array == array) else { return };
        // Atomics and run-time indices are the user's own way to keep iterations apart.
        is_plain &= !matches!(inst.op, Op::Atomic(..)) && constant_offset(program, place).is_some();
        match inst.op {
            Op::Store(_, value) if program.leaf(value).is_none() => varying_store = varying_store.or(Some(inst.site)),
            Op::Load(_) => is_read = true,
            _ => {}
        }
    });
    if !is_plain || !is_read {
        return Ok(false);
    }
    let mut written = FxHashSet::default();
    body.walk(&mut |inst| written.extend(inst.op.place().filter(|_| inst.op.written() == Some(array))));
    match (reads_follow_writes(body, &written, &mut FxHashSet::default()), varying_store) {
        (false, Some(site)) => Err(Refusal::Race(site)),
        // Without a varying store, this is a flag that any iteration may raise.
        (follows, _) => Ok(follows),
    }
}

fn reads_follow_writes<'a>(block: &'a Block, written: &FxHashSet<&Place>, assigned: &mut FxHashSet<&'a Place>) -> bool {
    block.insts.iter().all(|inst| match &inst.op {
        Op::Load(place) => !written.contains(place) || assigned.contains(place),
        Op::Store(place, _) if written.contains(place) => {
            assigned.insert(place);
            true
        }
        Op::If { arms, .. } => {
            let mut other = assigned.clone();
            let sound =
                reads_follow_writes(&arms[0], written, assigned) && reads_follow_writes(&arms[1], written, &mut other);
            assigned.retain(|place| other.contains(place));
            sound
        }
        op => op.blocks().iter().all(|inner| reads_follow_writes(inner, written, &mut assigned.clone())),
    })
}

/// Makes the loop read its own copy. It still assigns the original, for the code after the loop.
fn privatise(b: &mut Builder, body: &mut Block, array: ArrayId) {
    let mut written = FxHashSet::default();
    body.walk(&mut |inst| written.extend(inst.op.place().filter(|_| inst.op.written() == Some(array)).cloned()));
    let description = b.arrays[array].clone();
    let copy = b.arrays.push(description);
    b.open();
    b.emit(Op::Declare(copy), []);
    let rewritten = rewrite_block(b, std::mem::take(body), &mut |b, inst| {
        match &mut inst.op {
            Op::Load(place) if written.contains(place) => place.array = copy,
            Op::Store(place, value) if place.array == array => b.store(Place { array: copy, ..place.clone() }, *value),
            _ => {}
        }
        None
    });
    let yields = b.splice(rewritten);
    *body = b.close(yields);
}
