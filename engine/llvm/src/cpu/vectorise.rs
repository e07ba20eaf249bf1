//! Chooses which loop fills the lanes, and how many there are, and emits its interior and borders.
//!
//! It is nearly always the parallel loop. When that would gather in an inner loop which itself walks memory in order,
//! as a matrix times a vector does, the inner loop gets the lanes. A loop that does little but gather gets none.

use fieldnote_ir::*;
use fieldnote_passes::usage::{defined_in, written_in};
use fieldnote_passes::{Options, as_parallel, clean_up, hoist, rewrite, rewrite_block, static_work};

use super::estimate::{gathers, iteration_cost};
use super::interior::{self, Interior};
use super::prechecks;
use crate::emit::lanes::{MAX_WIDTH, element_bits};

/// A range shorter than this does not fill a vector.
pub(super) const MIN_COLUMNS: i128 = 8;
/// The variables of a vector loop may take this much of the stack.
pub(super) const MAX_LANE_BYTES: u64 = 512 << 10;

/// Twice this many values still fit in the registers.
const MAX_CARRIED: usize = 7;

/// In a larger register, single lanes are slow to reach and to compile. It must cut a loop's cost to this share.
const CHEAP_BITS: u32 = 256;
const WIDE_COST: f64 = 0.7;

const SCALAR: Lanes = Lanes { width: 1, tail: Tail::None, polls: false };

pub(super) struct Vectoriser<'a> {
    pub register_bits: u32,
    pub options: &'a Options,
}

/// Where a loop over columns stands.
pub(super) struct Row<'a> {
    /// The ranges of the rows.
    pub outer: &'a [Range],
    /// The range of which the loop covers a part that starts at a multiple of any width.
    pub whole: Range,
    /// The values that may differ between rows.
    pub nest_values: &'a EntitySet<Value>,
}

pub(super) fn local_bytes(program: &Program, block: &Block) -> u64 {
    let mut bytes = 0;
    block.walk(&mut |inst| {
        if let Op::Declare(array) = inst.op {
            bytes += program.element_count(array).unwrap_or(0) * program.arrays[array].ty.bytes() as u64;
        }
    });
    bytes
}

pub(super) fn static_length(program: &Program, range: &Range) -> Option<i128> {
    Some(program.as_int(range.end)? - program.as_int(range.begin)?)
}

/// Each reduction's operation and type.
pub(super) fn reductions(program: &Program, parallel: &Parallel) -> Vec<(BinOp, Ty)> {
    parallel.reductions.iter().zip(&parallel.body.yields).map(|(&op, &part)| (op, program.ty(part))).collect()
}

pub(super) fn identities(b: &mut Builder, ops: &[(BinOp, Ty)]) -> Vec<Value> {
    ops.iter().map(|&(op, ty)| b.constant(eval::identity(op, ty))).collect()
}

pub(super) fn combine(b: &mut Builder, ops: &[(BinOp, Ty)], totals: &[Value], parts: &[Value]) -> Vec<Value> {
    ops.iter().zip(totals.iter().zip(parts)).map(|(&(op, _), (&total, &part))| b.binary(op, total, part)).collect()
}

impl Vectoriser<'_> {
    /// Gives lanes to those loops of a serial task that can use them.
    pub fn serial_task(&self, task: Program) -> Program {
        if !task.functions.is_empty() || !task.body.any(|op| matches!(op, Op::Loop(_))) {
            return task;
        }
        // A fault must find all earlier iterations done.
        let is_safe =
            |body: &Block| !body.any(|op| matches!(op, Op::Check { .. })) || !body.any(|op| op.written().is_some());
        let task =
            rewrite(hoist(task), |b, inst| inst.op.blocks().iter().all(is_safe).then(|| self.inner_loop(b, inst))?);
        let task = rewrite(task, |b, inst| prechecks::split(b, inst));
        clean_up(rewrite(task, emit_inner_loop), self.options)
    }

    /// Emits a loop over part of a row.
    pub fn row(&self, b: &mut Builder, columns: &Parallel, row: &Row) -> Values {
        let lanes = self.register_lanes(b, columns);
        let width = width(b, columns, row, lanes);
        let lanes = lanes.min(width);
        let mut candidates = vec![(columns.clone(), width, lanes), (columns.clone(), 1, 1)];
        if b.functions.is_empty() && columns.body.any(|op| matches!(op, Op::Loop(_))) {
            let site = b.site;
            let body = rewrite_block(b, columns.body.clone(), &mut |b, inst| self.inner_loop(b, inst));
            candidates.push((Parallel { body, ..columns.clone() }, 1, 1));
            b.site = site;
        }
        let costed = candidates
            .into_iter()
            .map(|(parallel, width, lanes)| (iteration_cost(b, &parallel, lanes), parallel, width));
        let (_, mut chosen, width) = costed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are candidates");
        let site = b.site;
        if width == 1 {
            chosen.body = rewrite_block(b, chosen.body, &mut |b, inst| prechecks::split(b, inst));
        }
        chosen.body = rewrite_block(b, chosen.body, &mut emit_inner_loop);
        b.site = site;
        emit_row(b, &chosen, row, Lanes { width, ..SCALAR })
    }

    /// Makes a serial loop a parallel one with lanes, if it can be one and they pay.
    fn inner_loop(&self, b: &mut Builder, inst: &Inst) -> Option<Values> {
        let Op::Loop(l) = &inst.op else { return None };
        let whole = l.range.filter(|range| static_length(b, range).is_none_or(|length| length >= 2 * MIN_COLUMNS))?;
        let mut parallel = as_parallel(b, l, self.options)?;
        let length = static_length(b, &whole);
        // A loop of unknown length is often short.
        let most = if length.is_some() { MAX_WIDTH } else { CHEAP_BITS / element_bits(b, &parallel.body) };
        let lanes = self.register_lanes(b, &parallel).min(most);
        if 1.5 * iteration_cost(b, &parallel, lanes) > iteration_cost(b, &parallel, 1) {
            return None;
        }
        let work = length.zip(static_work(b, &parallel.body)).map(|(length, work)| length.saturating_mul(work.into()));
        let row = Row { outer: &[], whole, nest_values: &EntitySet::new() };
        let width = width(b, &parallel, &row, lanes).min(if length.is_some() { MAX_WIDTH } else { lanes });
        parallel.lanes = Some(Lanes { width, polls: work.is_none_or(|work| work > 1 << 22), ..SCALAR });
        let ops = reductions(b, &parallel);
        let parts = b.emit(Op::Parallel(Box::new(parallel)), ops.iter().map(|&(_, ty)| ty));
        Some(combine(b, &ops, &l.inits, &parts).into())
    }

    /// The lanes of the widest register that pays.
    fn register_lanes(&self, program: &Program, parallel: &Parallel) -> u32 {
        let bits = element_bits(program, &parallel.body);
        let (all, cheap) = (self.register_bits / bits, CHEAP_BITS / bits);
        let cost = |lanes| iteration_cost(program, parallel, lanes);
        if all > cheap && cost(all) > WIDE_COST * cost(cheap) { cheap } else { all }
    }
}

/// Chooses how many iterations run at once. More than one register's worth hides the latency of a long chain of
/// operations, as long as the values still fit in the registers.
fn width(program: &Program, parallel: &Parallel, row: &Row, lanes: u32) -> u32 {
    let body = &parallel.body;
    // Prints keep their order, and a recursion is as deep as its own lane needs.
    if body.any(|op| matches!(op, Op::Print(_) | Op::Call(..))) {
        return 1;
    }
    let registers = match body.count(|_| true) {
        _ if body.any(|op| matches!(op, Op::Atomic(..))) || gathers(program, parallel) => 1,
        ..=80
            if !body.any(|op| op.array().is_some_and(|array| program.arrays[array].ty.bits() > 16))
                && !body.any(|op| matches!(op, Op::Loop(_))) =>
        {
            4
        }
        _ if body.any(|op| is_crowded(program, op)) => 1,
        ..=12 if !parallel.reductions.is_empty() => 4,
        ..=40 => 2,
        ..=400 if body.any(|op| matches!(op, Op::Loop(_))) => 2,
        _ => 1,
    };
    let columns = static_length(program, &row.whole).unwrap_or(if row.outer.is_empty() { i128::MAX } else { 64 });
    // A loop that surely ends soon is not worth compiling for vectors.
    if row.outer.is_empty() && columns < MIN_COLUMNS && static_work(program, body).is_some_and(|work| work < 10_000) {
        return 1;
    }
    let is_wasted = |width: u32| i128::from(width) * if width > lanes { 4 } else { 1 } > columns;
    let mut width = (lanes * registers).min(MAX_WIDTH);
    while width > 1 && (is_wasted(width) || local_bytes(program, body) * u64::from(width) > MAX_LANE_BYTES) {
        width /= 2;
    }
    width
}

/// Whether an operation keeps the registers or the divider so busy that more lanes would only wait for each other.
fn is_crowded(program: &Program, op: &Op) -> bool {
    match *op {
        Op::Loop(ref l) => l.carried.len() > MAX_CARRIED,
        Op::Pure(Expr::Binary(op, _, divisor)) => {
            op.is_division() && program.ty(divisor).is_int() && program.as_const(divisor).is_none()
        }
        _ => matches!(op, Op::Declare(_)),
    }
}

fn emit_inner_loop(b: &mut Builder, inst: &mut Inst) -> Option<Values> {
    let Op::Parallel(parallel) = &inst.op else { return None };
    let (range, lanes, ops) = (parallel.ranges[0], parallel.lanes?, reductions(b, parallel));
    if static_length(b, &range).is_some() || b.ty(range.index) != Ty::I32 {
        let row = Row { outer: &[], whole: range, nest_values: &defined_in(&parallel.body) };
        return Some(emit_row(b, parallel, &row, lanes));
    }
    // The loop may be short. Whole vectors and then single iterations are never much slower than it was.
    let (end, identities) = (b.max(range.begin, range.end), identities(b, &ops));
    let length = b.sub(end, range.begin);
    let rest = b.with_int(BinOp::And, length, i128::from(lanes.width) - 1);
    let middle = b.sub(end, rest);
    let part = |b: &mut Builder, bounds, lanes| {
        emit_part(b, parallel, &[range], bounds, lanes, parallel.body.clone()).to_vec()
    };
    let has_vectors = b.lt(range.begin, middle);
    let vectors = b.when(has_vectors, &identities, |b| part(b, [range.begin, middle], lanes));
    let singles = part(b, [middle, end], Lanes { polls: lanes.polls, ..SCALAR });
    Some(combine(b, &ops, &vectors, &singles).into())
}

/// Emits vectors over a row's interior, and single iterations over its borders if it has any.
fn emit_row(b: &mut Builder, columns: &Parallel, row: &Row, mut lanes: Lanes) -> Values {
    let (range, width, ops) = (columns.ranges[0], lanes.width, reductions(b, columns));
    let interior = (width > 1).then(|| interior::find(b, columns, &row.whole, row.nest_values)).flatten();
    let length = static_length(b, &row.whole).filter(|_| interior.is_none());
    let is_whole = length.is_some_and(|length| length % i128::from(width) == 0);
    let is_long = interior.is_some() || length >= Some(width.into());
    lanes.tail = match width {
        2.. if is_whole => Tail::None,
        2.. if is_long && ops.is_empty() && is_repeatable(b, &columns.body) => Tail::Overlap,
        2.. => Tail::Masked,
        _ => Tail::None,
    };
    let nest = [row.outer, &[row.whole]].concat();
    let emit = |b: &mut Builder, bounds, lanes, body| emit_part(b, columns, &nest, bounds, lanes, body);
    let Some(limits) = interior else { return emit(b, [range.begin, range.end], lanes, columns.body.clone()) };
    let Interior { bounds: [first, last], body } =
        limits.build(b, columns, if lanes.tail == Tail::Overlap { width } else { 1 });
    // A loop over the two sides lets both borders share one copy of the code.
    let (identities, yes) = (identities(b, &ops), b.bool(true));
    let results = b.fold(None, &[&identities[..], &[yes]].concat(), |b, state| {
        let (&is_left, totals) = state.split_last().expect("the side is carried");
        let border = [b.select(is_left, range.begin, last), b.select(is_left, first, range.end)];
        let parts = emit(b, border, Lanes { polls: lanes.polls, ..SCALAR }, columns.body.clone());
        let totals = combine(b, &ops, totals, &parts);
        let parts = b.when(is_left, &identities, |b| emit(b, [first, last], lanes, body).to_vec());
        [vec![is_left], combine(b, &ops, &totals, &parts), vec![b.bool(false)]].concat()
    });
    results[..identities.len()].into()
}

/// Emits a loop over some of the columns, whose body knows the ranges of the whole nest.
fn emit_part(
    b: &mut Builder,
    columns: &Parallel,
    nest: &[Range],
    [begin, end]: [Value; 2],
    lanes: Lanes,
    body: Block,
) -> Values {
    let body = b.block(|b| {
        for range in nest {
            [b.le(range.begin, range.index), b.lt(range.index, range.end)].into_iter().for_each(|cond| b.assume(cond));
        }
        b.splice(body)
    });
    let (ranges, ops) = (vec![Range { begin, end, ..columns.ranges[0] }], reductions(b, columns));
    let part = Parallel { ranges, reductions: columns.reductions.clone(), body, lanes: Some(lanes) };
    b.emit(Op::Parallel(Box::new(part)), ops.iter().map(|&(_, ty)| ty))
}

/// Whether running an iteration again changes nothing.
fn is_repeatable(program: &Program, body: &Block) -> bool {
    let written: Vec<ArrayId> =
        written_in(program, body).into_iter().filter(|&array| !program.is_local(array)).collect();
    !body.any(|op| match op {
        Op::Load(place) => written.iter().any(|&array| program.may_overlap(array, place.array)),
        _ => matches!(op, Op::Atomic(..) | Op::Thread(_)),
    })
}
