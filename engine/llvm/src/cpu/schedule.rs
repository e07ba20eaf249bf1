//! Arranges a task for the CPU. The loop nest becomes a table: one range gives the columns, which fill the lanes, and
//! the ranges outside it give the rows. The host asks the code for the table's size, has rectangles of it run on
//! several threads, and hands back the merged reductions.

use fieldnote_ir::*;
use fieldnote_passes::usage::written_in;
use fieldnote_passes::{Options, clean_up, hoist, lower, rewrite, static_work};
use serde::{Deserialize, Serialize};

use super::interior::{self, Interior};
use super::scatter;
use crate::emit::lanes::{MAX_WIDTH, element_bits};

/// A range shorter than this does not fill a vector, and stays a serial loop.
const MIN_COLUMNS: i128 = 8;
/// The variables of a vector loop may take this much of the stack.
const MAX_LANE_BYTES: u64 = 512 << 10;
/// The reductions that the host merges.
pub(super) const REDUCTIONS: [BinOp; 7] =
    [BinOp::Add, BinOp::Mul, BinOp::Min, BinOp::Max, BinOp::And, BinOp::Or, BinOp::Xor];

#[derive(Clone, Copy, Debug)]
pub(super) struct Processor {
    pub register_bits: u32,
    pub has_many_cores: bool,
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
    /// A guess at the work of one cell of the table, for when it depends on data.
    pub cell_work: u64,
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
    let Some(position) = task.body.insts.iter().position(|inst| matches!(inst.op, Op::Parallel(_))) else {
        return (lower(task, options), manifest, Vec::new());
    };
    let epilogue = Block { insts: task.body.insts.split_off(position + 1), yields: Vec::new() };
    let Some(Inst { op: Op::Parallel(parallel), results: totals, site }) = task.body.insts.pop() else {
        unreachable!("found above")
    };
    let private = scatter::private_arrays(&task, &parallel.body, processor);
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
    let measure = b.block(|b| {
        table
            .size(b)
            .into_iter()
            .chain(private.iter().flat_map(|&array| scatter::span(b, array)).collect::<Vec<_>>())
            .collect()
    });
    let run = b.block(|b| table.run(b, *parallel, rectangle));
    let finish = b.block(|b| {
        for (&total, value) in totals.iter().zip(merged) {
            b.push(Inst {
                op: Op::Pure(Expr::Bitcast(b.ty(value), value)),
                results: [total].into_iter().collect(),
                site,
            });
        }
        b.splice(epilogue)
    });
    let yields = dispatch(&mut b, phase, [measure, run, finish]);
    // Hoisting leaves in the lanes' loop only what depends on the column, which is how the interior is found.
    let program = hoist(b.finish(yields));
    let program = rewrite(program, |b, inst| match &inst.op {
        Op::Parallel(columns) => Some(table.vectorise(b, columns, processor)),
        _ => None,
    });
    (lower(clean_up(program, options), options), manifest, private)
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

fn local_bytes(program: &Program, block: &Block) -> u64 {
    let mut bytes = 0;
    block.walk(&mut |inst| {
        if let Op::Declare(array) = inst.op {
            bytes += program.element_count(array).unwrap_or(0) * program.arrays[array].ty.bytes() as u64;
        }
    });
    bytes
}

fn static_length(program: &Program, range: &Range) -> Option<i128> {
    Some(program.as_int(range.end)? - program.as_int(range.begin)?)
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

fn assume_within(b: &mut Builder, range: &Range) {
    for cond in [b.le(range.begin, range.index), b.lt(range.index, range.end)] {
        b.assume(cond);
    }
}

/// A serial loop that combines what `body` returns in each iteration.
fn reduce_over(
    b: &mut Builder,
    range: Range,
    ops: &[(BinOp, Ty)],
    body: impl FnOnce(&mut Builder) -> Vec<Value>,
) -> Vec<Value> {
    let identities: Vec<Value> = ops.iter().map(|&(op, ty)| b.constant(eval::identity(op, ty))).collect();
    let results = b.fold(Some(range), &identities, |b, totals| {
        let parts = body(b);
        [vec![b.bool(true)], combine(b, ops, totals, &parts)].concat()
    });
    results.to_vec()
}

fn combine(b: &mut Builder, ops: &[(BinOp, Ty)], totals: &[Value], parts: &[Value]) -> Vec<Value> {
    ops.iter().zip(totals.iter().zip(parts)).map(|(&(op, _), (&total, &part))| b.binary(op, total, part)).collect()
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
        let reductions =
            parallel.reductions.iter().zip(&parallel.body.yields).map(|(&op, &part)| (op, b.ty(part))).collect();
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
                let count = b.cast(b.ty(range.begin), count);
                b.push(Inst {
                    op: Op::Pure(Expr::Binary(BinOp::Add, range.begin, count)),
                    results: [range.index].into_iter().collect(),
                    site: b.site,
                });
            }
            row(b)
        })
    }

    /// Chooses how many iterations run at once. More than one register's worth hides the latency of a long chain of
    /// operations, as long as the values still fit in the registers.
    fn width(&self, program: &Program, body: &Block, processor: &Processor) -> u32 {
        // Prints keep their order, and a recursion is as deep as its own lane needs.
        if body.any(|op| matches!(op, Op::Print(_) | Op::Call(..))) {
            return 1;
        }
        let (size, has_loop) = (body.count(|_| true), body.any(|op| matches!(op, Op::Loop(_))));
        let is_scattered = body.any(|op| matches!(op, Op::Atomic(..)));
        let mut registers = match size {
            _ if is_scattered => 1,
            ..=12 if !self.reductions.is_empty() => 4,
            ..=40 => 2,
            ..=400 if has_loop => 2,
            _ => 1,
        };
        if let Ok(v) = std::env::var("FN_REG") {
            registers = v.parse().unwrap();
        } // TEMP
        let mut width = (processor.register_bits / element_bits(program, body) * registers).min(MAX_WIDTH);
        let columns =
            static_length(program, &self.columns).unwrap_or(if self.rows.is_empty() { i128::MAX } else { 32 });
        let is_wasted =
            |width: u32| i128::from(width) * if width > processor.register_bits / 32 { 4 } else { 1 } > columns;
        // A loop that surely ends soon is not worth compiling for vectors.
        let is_trivial = self.rows.is_empty()
            && columns < MIN_COLUMNS
            && static_work(program, body).is_some_and(|work| work < 10_000);
        while width > 1
            && (is_trivial || is_wasted(width) || local_bytes(program, body) * u64::from(width) > MAX_LANE_BYTES)
        {
            width /= 2;
        }
        width
    }

    /// Emits one row: vectors over its interior, and single iterations over its borders if it has any.
    fn vectorise(&self, b: &mut Builder, columns: &Parallel, processor: &Processor) -> Values {
        let (range, width) = (columns.ranges[0], self.width(b, &columns.body, processor));
        let interior = (width > 1).then(|| interior::find(b, columns, &self.columns, &self.nest_values)).flatten();
        let length = static_length(b, &self.columns).filter(|_| interior.is_none());
        let is_repeatable = self.reductions.is_empty() && is_repeatable(b, &columns.body);
        let is_whole = length.is_some_and(|length| length % i128::from(width) == 0);
        let overlap =
            width > 1 && (is_whole || (is_repeatable && (interior.is_some() || length >= Some(width.into()))));
        let emit = |b: &mut Builder, [begin, end]: [Value; 2], lanes: Lanes, body: Block| {
            let body = b.block(|b| {
                self.rows.iter().chain([&self.columns]).for_each(|range| assume_within(b, range));
                b.splice(body)
            });
            let part = Parallel {
                ranges: vec![Range { begin, end, ..range }],
                reductions: columns.reductions.clone(),
                body,
                lanes: Some(lanes),
            };
            b.emit(Op::Parallel(Box::new(part)), self.reductions.iter().map(|&(_, ty)| ty))
        };
        let Some(Interior { bounds: [first, last], body }) =
            interior.map(|it| it.build(b, columns, if overlap { width } else { 1 }))
        else {
            return emit(b, [range.begin, range.end], Lanes { width, overlap }, columns.body.clone());
        };
        // Both borders share one copy of the code. The bound is not a constant, or the loop would be unrolled.
        let identities: Vec<Value> =
            self.reductions.iter().map(|&(op, ty)| b.constant(eval::identity(op, ty))).collect();
        let yes = b.bool(true);
        let results = b.fold(None, &[&identities[..], &[yes]].concat(), |b, state| {
            let (&is_left, totals) = state.split_last().expect("the side is carried");
            let border = [b.select(is_left, range.begin, last), b.select(is_left, first, range.end)];
            let parts = emit(b, border, Lanes { width: 1, overlap: false }, columns.body.clone());
            let totals = combine(b, &self.reductions, totals, &parts);
            let parts =
                b.when(is_left, &identities, |b| emit(b, [first, last], Lanes { width, overlap }, body).to_vec());
            [vec![is_left], combine(b, &self.reductions, &totals, &parts), vec![b.bool(false)]].concat()
        });
        results[..identities.len()].into()
    }
}

/// Whether running an iteration again changes nothing.
fn is_repeatable(program: &Program, body: &Block) -> bool {
    let written: Vec<ArrayId> =
        written_in(program, body).into_iter().filter(|&array| !program.is_local(array)).collect();
    !body.any(|op| match op {
        Op::Load(place) => written.iter().any(|&array| program.may_overlap(array, place.array)),
        _ => matches!(op, Op::Atomic(..)),
    })
}
