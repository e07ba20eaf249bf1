//! Arranges a task for the CPU. The loop nest becomes a table: one range gives the columns, which fill the lanes, and
//! the ranges outside it give the rows. The host asks the code for the table's size, has rectangles of it run on
//! several threads, and hands back the merged reductions.

use fieldnote_ir::*;
use fieldnote_passes::{Options, clean_up, hoist, lower, rewrite};
use serde::{Deserialize, Serialize};

use super::estimate::is_faster_alone;
use super::scatter;
use super::vectorise::{
    MAX_LANE_BYTES, MIN_COLUMNS, Row, Vectoriser, combine, identities, local_bytes, reductions, static_length,
};

use crate::emit::lanes::element_bits;

/// The reductions that the host merges.
pub(super) const REDUCTIONS: [BinOp; 7] =
    [BinOp::Add, BinOp::Mul, BinOp::Min, BinOp::Max, BinOp::And, BinOp::Or, BinOp::Xor];

#[derive(Clone, Copy, Debug)]
pub(super) struct Processor {
    pub register_bits: u32,
    /// The number of cores, rounded down to a power of two so that similar machines share code.
    pub cores: u32,
}

/// What the host asks of a parallel task, in the first word after the launch's own.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// Gives the number of rows and of columns, then the first and last offset of each private array.
    Measure,
    /// Takes a range of rows and one of columns, and gives the reductions over that rectangle.
    Run,
    /// Takes four unused words and the reductions over the whole table.
    Finish,
}

/// What the host must know to run a task's code.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub is_parallel: bool,
    /// Whether the code must run on one thread, because its atomics are plain updates.
    pub is_alone: bool,
    /// A guess at the work of one cell of the table, for when it depends on data.
    pub cell_work: u64,
    /// The numbers of rows and of columns, if they are constants and the task has nothing to merge.
    pub plain_size: Option<[u64; 2]>,
    /// Each reduction's position in [`REDUCTIONS`], and its type's in [`Ty::ALL`].
    pub reductions: Vec<(u8, u8)>,
    /// Each private array's position among the global ones, and its type's in [`Ty::ALL`].
    pub private: Vec<(u32, u8)>,
    /// The stack that a call may need.
    pub stack_bytes: u64,
}

/// Returns the lowered program, its manifest, and its private arrays.
pub(super) fn schedule(
    mut task: Program,
    processor: &Processor,
    options: &Options,
) -> (Program, Manifest, Vec<ArrayId>) {
    let frame_bytes =
        task.bodies().map(|body| local_bytes(&task, body)).max().unwrap_or(0) + 16 * task.values.len() as u64;
    let depth = if task.functions.is_empty() { 0 } else { MAX_CALL_DEPTH.into() };
    // A body may be emitted three times, each with variables of its own.
    let mut manifest = Manifest {
        stack_bytes: (depth + 3) * (frame_bytes + 1024) + 3 * MAX_LANE_BYTES.min(frame_bytes * 64),
        ..Default::default()
    };
    let vectoriser = Vectoriser { register_bits: processor.register_bits, options };
    let Some(position) = task.body.insts.iter().position(|inst| matches!(inst.op, Op::Parallel(_))) else {
        return (lower(vectoriser.serial_task(task), options), manifest, Vec::new());
    };
    let epilogue = Block { insts: task.body.insts.split_off(position + 1), yields: Vec::new() };
    let Some(Inst { op: Op::Parallel(parallel), results: totals, site }) = task.body.insts.pop() else {
        unreachable!("found above")
    };
    let mut private = scatter::private_arrays(&task, &parallel.body, processor);
    manifest.is_alone = is_better_alone(&task, &parallel, &private, processor);
    private.retain(|_| !manifest.is_alone);
    let types: Vec<Ty> = totals.iter().map(|&total| task.ty(total)).collect();
    let code_of =
        |op: &BinOp| REDUCTIONS.iter().position(|known| known == op).expect("all reductions are listed") as u8;
    manifest.is_parallel = true;
    manifest.cell_work = 8 * parallel.body.count(|_| true) as u64;
    manifest.reductions = parallel.reductions.iter().zip(&types).map(|(op, &ty)| (code_of(op), ty as u8)).collect();
    let globals = task.globals().zip(0..).filter(|(array, _)| private.contains(array));
    manifest.private = globals.map(|(array, position)| (position, task.arrays[array].ty as u8)).collect();

    let prologue = std::mem::take(&mut task.body);
    let mut b = Builder::resume(task);
    b.splice(prologue);
    b.site = site;
    let (phase, rectangle) = (b.param(Ty::U32), [(); 4].map(|()| b.extent_param(Ty::I64)));
    let merged: Vec<Value> = types.iter().map(|&ty| b.param(ty)).collect();
    let table = Table::new(&mut b, &parallel);
    if private.is_empty() && types.is_empty() {
        let size = b.block(|b| table.size(b).to_vec()).yields;
        manifest.plain_size =
            b.as_int(size[0]).zip(b.as_int(size[1])).map(|(rows, columns)| [rows as u64, columns as u64]);
    }
    let measure = b.block(|b| {
        table
            .size(b)
            .into_iter()
            .chain(private.iter().flat_map(|&array| scatter::span(b, array)).collect::<Vec<_>>())
            .collect()
    });
    let run = b.block(|b| table.run(b, *parallel, rectangle));
    let finish = b.block(|b| {
        totals.iter().zip(merged).for_each(|(&total, value)| b.define(total, value));
        b.splice(epilogue)
    });
    let yields = dispatch(&mut b, phase, [measure, run, finish]);
    // Hoisting leaves in the lanes' loop only what depends on the column, which is how the interior is found.
    let program = hoist(b.finish(yields));
    let program = rewrite(program, |b, inst| match &inst.op {
        Op::Parallel(columns) => Some(vectoriser.row(
            b,
            columns,
            &Row { outer: &table.rows, whole: table.columns, nest_values: &table.nest_values },
        )),
        _ => None,
    });
    let private = if manifest.is_alone { program.globals().collect() } else { private };
    (lower(clean_up(program, options), options), manifest, private)
}

fn is_better_alone(program: &Program, parallel: &Parallel, private: &[ArrayId], processor: &Processor) -> bool {
    if !program.functions.is_empty() || !parallel.body.any(|op| matches!(op, Op::Atomic(..))) {
        return false;
    }
    let row = Parallel { ranges: parallel.ranges[parallel.ranges.len() - 1..].to_vec(), ..parallel.clone() };
    is_faster_alone(program, &row, processor.register_bits / element_bits(program, &row.body), private, processor.cores)
}

/// Runs the block that the phase names, and gives its yields as words.
fn dispatch(b: &mut Builder, phase: Value, blocks: [Block; 3]) -> Vec<Value> {
    let count = blocks.iter().map(|block| block.yields.len()).max().unwrap_or(0);
    let [measure, run, finish] = blocks.map(|block| {
        b.block(|b| {
            let mut words = b.splice(block);
            for word in &mut words {
                let bits = b.bitcast(b.ty(*word).unsigned(), *word);
                *word = b.cast(Ty::U64, bits);
            }
            words.resize(count, b.int(Ty::U64, 0));
            words
        })
    });
    let [is_measure, is_run] = [Phase::Measure, Phase::Run].map(|which| {
        let code = b.int(Ty::U32, which as i128);
        b.eq(phase, code)
    });
    let others = b.block(|b| b.branch(is_measure, measure, finish).to_vec());
    b.branch(is_run, run, others).to_vec()
}

/// The number of iterations, as `i64`.
fn length(b: &mut Builder, range: &Range) -> Value {
    let last = b.max(range.begin, range.end);
    let [begin, end] = [range.begin, last].map(|bound| b.cast(Ty::I64, bound));
    b.sub(end, begin)
}

/// The index that lies `count` iterations into a range.
fn advance(b: &mut Builder, range: &Range, count: Value) -> Value {
    let count = b.cast(b.ty(range.begin), count);
    b.add(range.begin, count)
}

/// A serial loop that combines what `body` returns in each iteration.
fn reduce_over(
    b: &mut Builder,
    range: Range,
    ops: &[(BinOp, Ty)],
    body: impl FnOnce(&mut Builder) -> Vec<Value>,
) -> Vec<Value> {
    let identities = identities(b, ops);
    let results = b.fold(Some(range), &identities, |b, totals| {
        let parts = body(b);
        [vec![b.bool(true)], combine(b, ops, totals, &parts)].concat()
    });
    results.to_vec()
}

/// Emits what a row's body starts with that is the same in every column, and returns the rest. A row is never empty,
/// so this may take loads that hoisting must leave, such as those that find a sparse field's block.
fn peel_row_loads(b: &mut Builder, body: Block, column: Value) -> Block {
    let mut written = Vec::new();
    body.walk(&mut |inst| written.extend(inst.op.written()));
    let (mut varying, mut rest) = (EntitySet::new(), Vec::new());
    varying.insert(column);
    let mut is_open = b.functions.is_empty();
    for inst in body.insts {
        is_open &= matches!(inst.op, Op::Pure(_) | Op::Load(_));
        let is_stable = |array| written.iter().all(|&other| !b.may_overlap(other, array));
        let mut is_fixed = is_open && inst.op.array().is_none_or(is_stable);
        inst.op.operands(|&value| is_fixed &= !varying.contains(value));
        if is_fixed {
            b.push(inst);
        } else {
            varying.extend(inst.results.iter().copied());
            rest.push(inst);
        }
    }
    Block { insts: rest, yields: body.yields }
}

struct Table {
    rows: Vec<Range>,
    columns: Range,
    /// Short ranges inside the columns' one.
    inner: Vec<Range>,
    reductions: Vec<(BinOp, Ty)>,
    /// What is defined inside the nest, as the front end wrote it.
    nest_values: EntitySet<Value>,
}

impl Table {
    fn new(b: &mut Builder, parallel: &Parallel) -> Table {
        let ranges = &parallel.ranges;
        let is_long = |range: &Range| static_length(b, range).is_none_or(|length| length >= MIN_COLUMNS);
        let position = ranges.iter().rposition(is_long).unwrap_or(ranges.len() - 1);
        let reductions = reductions(b, parallel);
        let mut nest_values = fieldnote_passes::usage::defined_in(&parallel.body);
        nest_values.extend(ranges.iter().map(|range| range.index));
        Table {
            rows: ranges[..position].to_vec(),
            columns: ranges[position],
            inner: ranges[position + 1..].to_vec(),
            reductions,
            nest_values,
        }
    }

    fn size(&self, b: &mut Builder) -> [Value; 2] {
        let one = b.int(Ty::I64, 1);
        let rows = self.rows.iter().fold(one, |count, range| {
            let length = length(b, range);
            b.mul(count, length)
        });
        [rows, length(b, &self.columns)]
    }

    fn run(&self, b: &mut Builder, parallel: Parallel, [top, bottom, left, right]: [Value; 4]) -> Vec<Value> {
        let (begin, end) = (advance(b, &self.columns, left), advance(b, &self.columns, right));
        let row = |b: &mut Builder| {
            let body = self.inner.iter().rev().fold(parallel.body, |body, &range| {
                b.block(|b| reduce_over(b, range, &self.reductions, |b| b.splice(body)))
            });
            let body = if self.rows.is_empty() { body } else { peel_row_loads(b, body, self.columns.index) };
            let columns = Parallel { ranges: vec![Range { begin, end, ..self.columns }], body, ..parallel };
            b.emit(Op::Parallel(Box::new(columns)), self.reductions.iter().map(|&(_, ty)| ty)).to_vec()
        };
        if self.rows.is_empty() {
            return row(b);
        }
        let rows = b.range(top, bottom);
        reduce_over(b, rows, &self.reductions, |b| {
            let mut rest = b.cast(Ty::U64, rows.index);
            for (position, range) in self.rows.iter().enumerate().rev() {
                let (mut count, length) = (rest, length(b, range));
                if position > 0 {
                    let length = b.cast(Ty::U64, length);
                    (count, rest) = (b.binary(BinOp::Rem, rest, length), b.div(rest, length));
                }
                let index = advance(b, range, count);
                b.define(range.index, index);
            }
            row(b)
        })
    }
}
