//! Spreads a parallel loop over threads.
//!
//! The iterations are numbered with the last range fastest, and cut into tiles. A group takes every `groups`th tile,
//! so any number of groups gives the same result. Neighbouring threads take neighbouring iterations.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use super::interface::Interface;
use super::loops::extent;
use super::renaming::Renaming;
use super::report::Reporter;
use super::{Count, SOFTWARE_LOOP_LIMIT, Target, memory};
use crate::static_work;

/// A launch of fewer instructions than this ends too soon to need polls.
const BRIEF: u128 = 1 << 32;
/// One tile in this many looks for an interrupt. The fault that it posts stops the rest.
const POLL_EVERY: i128 = 256;
/// How many threads combine a group's totals before one finishes them.
const COMBINERS: u32 = 16;

/// How a task's iterations are dealt out.
#[derive(Clone, Debug)]
pub struct Grid {
    pub count: Option<Count>,
    pub group_size: u32,
    /// The size of group that the task needs, if its threads work together.
    pub(super) asked_size: Option<u32>,
    /// Whether groups must not run at the same time. A software driver's thread may be descheduled while it holds a
    /// lock, and those that wait would run out of iterations.
    pub one_at_a_time: bool,
    /// How many iterations a thread takes from each tile.
    items: u32,
    /// Whether a thread runs these side by side, so that all their loads are in flight at once.
    interleaves: bool,
    /// More groups than this only add atomics.
    wanted_groups: u64,
    /// The groups to start if the count is unknown.
    resident_groups: u32,
    /// The most tiles that a group may take.
    max_rounds: u64,
    /// Whether every tile surely has a group of its own.
    is_one_round: bool,
    is_wide: bool,
    pub(super) polls: bool,
    /// Whether a thread may run into [`SOFTWARE_LOOP_LIMIT`].
    pub(super) may_be_cut: bool,
}

fn parallel_of(body: &Block) -> Option<(usize, &Parallel)> {
    let parallel = |(position, inst)| match inst {
        &Inst { op: Op::Parallel(ref parallel), .. } => Some((position, &**parallel)),
        _ => None,
    };
    body.insts.iter().enumerate().find_map(parallel)
}

/// How many loop iterations a block runs at most, if that is known.
fn trips(program: &Program, block: &Block, plan: &memory::Plan) -> Option<u64> {
    block.insts.iter().try_fold(0u64, |total, inst| {
        let inner: u64 =
            inst.op.blocks().iter().map(|it| trips(program, it, plan)).try_fold(0, |sum, it| it?.checked_add(sum))?;
        let own = match &inst.op {
            Op::Loop(l) => {
                let rounds = program.as_int(l.range?.end)? - program.as_int(l.range?.begin)?;
                u64::try_from(rounds.max(1)).ok()?.checked_mul(inner + 1)?
            }
            Op::Declare(array) => program.element_count(*array)?,
            op if plan.retries(op) => return None,
            _ => inner,
        };
        total.checked_add(own).filter(|&total| total < SOFTWARE_LOOP_LIMIT / 2)
    })
}

impl Grid {
    pub(super) fn choose(task: &Program, count: Option<Count>, target: &Target, plan: &memory::Plan) -> Grid {
        let parallel = parallel_of(&task.body).map(|(_, parallel)| parallel);
        let body = parallel.map_or(&task.body, |parallel| &parallel.body);
        let (work, known) = (static_work(task, body), count.as_ref().and_then(|it| it.evaluate(&[], |_, _| None)));
        let reduces = parallel.is_some_and(|parallel| !parallel.reductions.is_empty());
        let is_narrow = |it: &Parallel| it.ranges.len() == 1 && task.ty(it.ranges[0].index).bits() <= 32;
        let mut grid = Grid {
            count,
            group_size: if parallel.is_some() { 256 } else { 1 },
            asked_size: super::group::size(task),
            one_at_a_time: target.is_software && task.body.any(|op| plan.locks(op)),
            items: 1,
            interleaves: false,
            wanted_groups: if reduces { target.resident_groups.into() } else { 1 << 30 },
            resident_groups: target.resident_groups,
            max_rounds: u64::MAX,
            is_one_round: false,
            is_wide: known.map_or(!parallel.is_some_and(is_narrow), |count| count >= 1 << 32),
            polls: known.zip(work).is_none_or(|(count, work)| count.saturating_mul(work.into()) >= BRIEF),
            may_be_cut: target.is_software && trips(task, &task.body, plan).is_none(),
        };
        if parallel.is_none() {
            return grid;
        }
        if let Some(size) = grid.asked_size {
            return Grid { group_size: size, max_rounds: 1, may_be_cut: target.is_software, ..grid };
        }
        if !target.is_software {
            // One load for each thread is too few to fill the memory pipeline.
            let is_light =
                work.is_some_and(|work| work <= 96) && !body.any(|op| matches!(op, Op::Loop(_)) || plan.retries(op));
            grid.interleaves = is_light && known.is_none_or(|count| count >= 1 << 19);
            grid.items = if grid.interleaves { 4 } else { 1 };
            return grid;
        }
        // Starting a thread costs as much as a light iteration, but the user's own loops need the thread's allowance.
        let trips = trips(task, body, plan);
        grid.items = work.map_or(1, |work| (4096 / work).clamp(1, if trips.is_some() { 64 } else { 8 })) as u32;
        if !grid.one_at_a_time {
            grid.group_size = if grid.items > 1 { 16 } else { 64 };
        }
        let per_round = trips.map(|trips| (trips + 1) * u64::from(grid.items) + 1);
        grid.max_rounds = per_round.map_or(1, |it| (SOFTWARE_LOOP_LIMIT / 4 / it).max(1));
        grid.may_be_cut |= per_round > Some(SOFTWARE_LOOP_LIMIT / 4) || grid.count.is_none();
        grid.is_one_round = grid.max_rounds == 1 && grid.count.is_some() && !grid.is_wide;
        grid
    }

    /// How many groups to start for a count of iterations.
    pub fn groups(&self, count: Option<u64>) -> u32 {
        let Some(count) = count else { return self.resident_groups };
        let tiles = count.div_ceil((self.group_size * self.items).into());
        tiles.min(self.wanted_groups).max(tiles.div_ceil(self.max_rounds)).clamp(1, 1 << 30) as u32
    }

    /// Emits a whole thread into the open block.
    pub(super) fn emit(&self, b: &mut Builder, mut body: Block, reporter: &mut Reporter, interface: &Interface) {
        let is_clear = reporter.is_clear(b);
        if let Some((position, _)) = parallel_of(&body) {
            let epilogue = Block { insts: body.insts.split_off(position + 1), yields: Vec::new() };
            let Some(Inst { op: Op::Parallel(mut parallel), results, site }) = body.insts.pop() else {
                unreachable!("the loop was found here")
            };
            let prologue = reporter.guard(b, body, &[]);
            b.splice(prologue);
            let identity = |(&op, &result)| b.constant(eval::identity(op, b.ty(result)));
            let identities: Vec<Value> = parallel.reductions.iter().zip(&results).map(identity).collect();
            parallel.body = reporter.guard(b, std::mem::take(&mut parallel.body), &identities);
            b.site = site;
            let totals = Dealer::new(self, b, &parallel, &identities, interface).tiles(b, is_clear, reporter);
            if !epilogue.insts.is_empty() {
                self.finish(b, &parallel.reductions, &totals, &results, epilogue, interface);
            }
        } else {
            let guarded = reporter.guard(b, body, &[]);
            b.branch(is_clear, guarded, Block::default());
        }
        reporter.post(b);
    }

    /// Combines the threads' totals through workgroup memory, and runs the epilogue in the group's first thread.
    fn finish(
        &self,
        b: &mut Builder,
        ops: &[BinOp],
        totals: &[Value],
        names: &[Value],
        epilogue: Block,
        interface: &Interface,
    ) {
        let (lane, mut tables) = (b.cast(Ty::I32, interface.lane), FxHashMap::default());
        let [one, combiners] = [1, COMBINERS].map(|number| b.int(Ty::I32, number.into()));
        let (is_first, is_combiner) = (b.lt(lane, one), b.lt(lane, combiners));
        let barrier = |b: &mut Builder| drop(b.emit(Op::Thread(ThreadOp::Barrier), []));
        for ((&op, &total), &name) in ops.iter().zip(totals).zip(names) {
            let ty = b.ty(total);
            let stored = if ty.bits() < 32 { Ty::I32 } else { ty };
            if tables.contains_key(&stored) {
                barrier(b);
            }
            let table = *tables.entry(stored).or_insert_with(|| interface.workgroup_array(b, stored));
            let share = |b: &mut Builder, value| {
                let value = b.cast(stored, value);
                b.store(Place::new(table, [lane]), value);
                Vec::new()
            };
            let gather = |b: &mut Builder, count: u32, step: u32| {
                let mut load = |position| {
                    let index = b.with_int(BinOp::Add, lane, i128::from(position * step));
                    let value = b.load(Place::new(table, [index]));
                    b.cast(ty, value)
                };
                let parts: Vec<Value> = (0..count).map(&mut load).collect();
                parts.into_iter().reduce(|sum, part| b.binary(op, sum, part)).expect("a group has threads")
            };
            share(b, total);
            barrier(b);
            if self.group_size > COMBINERS {
                b.when(is_combiner, &[], |b| {
                    let part = gather(b, self.group_size / COMBINERS, COMBINERS);
                    share(b, part)
                });
                barrier(b);
            }
            let whole = b.when(is_first, &[total], |b| vec![gather(b, COMBINERS, 1)])[0];
            b.define(name, whole);
        }
        b.branch(is_first, epilogue, Block::default());
    }
}

/// Emits the loops that bring each iteration to its thread.
struct Dealer<'a> {
    grid: &'a Grid,
    parallel: &'a Parallel,
    identities: &'a [Value],
    interface: &'a Interface,
    /// The type in which iterations are numbered.
    ty: Ty,
    extents: Vec<Value>,
    count: Value,
}

impl<'a> Dealer<'a> {
    fn new(
        grid: &'a Grid,
        b: &mut Builder,
        parallel: &'a Parallel,
        identities: &'a [Value],
        interface: &'a Interface,
    ) -> Self {
        let ty = if grid.is_wide { Ty::U64 } else { Ty::U32 };
        let (mut extents, mut count) = (Vec::new(), b.int(ty, 1));
        for range in &parallel.ranges {
            let extent = extent(b, range.begin, range.end);
            extents.push(b.cast(ty, extent));
            count = b.mul(count, extents[extents.len() - 1]);
        }
        Dealer { grid, parallel, identities, interface, ty, extents, count }
    }

    /// How many steps of this size cover `count`, which is not zero.
    fn steps(b: &mut Builder, count: Value, size: u32) -> Value {
        let last = b.with_int(BinOp::Sub, count, 1);
        let whole = b.with_int(BinOp::Div, last, size.into());
        b.with_int(BinOp::Add, whole, 1)
    }

    fn combine(&self, b: &mut Builder, totals: &[Value], parts: &[Value]) -> Vec<Value> {
        let operands = self.parallel.reductions.iter().zip(totals).zip(parts);
        operands.map(|((&op, &total), &part)| b.binary(op, total, part)).collect()
    }

    /// Returns the thread's totals.
    fn tiles(&self, b: &mut Builder, is_clear: Value, reporter: &mut Reporter) -> Values {
        let (interface, size) = (self.interface, self.grid.group_size * self.grid.items);
        let (zero, group) = (b.int(self.ty, 0), interface.group(b));
        let [first, groups] = [group, interface.groups].map(|it| b.cast(self.ty, it));
        let (has_any, tiles) = (b.ne(self.count, zero), Self::steps(b, self.count, size));
        let (may_run, has_tile) = (b.and(is_clear, has_any), b.lt(first, tiles));
        let runs = b.and(may_run, has_tile);
        b.when(runs, self.identities, |b| {
            let mut round = |b: &mut Builder, state: &[Value]| {
                let (tile, turn) = (state[0], state[1]);
                let start = b.with_int(BinOp::Mul, tile, size.into());
                // Summing each tile apart keeps a float total accurate.
                let parts = self.tile(b, start);
                let totals = self.combine(b, &state[2..], &parts);
                if self.grid.polls {
                    let poll = b.block(|b| {
                        let (phase, last) =
                            (b.with_int(BinOp::And, turn, POLL_EVERY - 1), b.int(Ty::U32, POLL_EVERY - 1));
                        let is_due = b.eq(phase, last);
                        interface.poll(b, is_due);
                        Vec::new()
                    });
                    let (is_well, poll) = (reporter.is_well(b), reporter.guard(b, poll, &[]));
                    b.branch(is_well, poll, Block::default());
                }
                let (next, is_well) = (b.add(tile, groups), reporter.is_well(b));
                let has_more = b.lt(next, tiles);
                [&[b.and(has_more, is_well), next, b.with_int(BinOp::Add, turn, 1)], &totals[..]].concat()
            };
            let state = [&[first, group], self.identities].concat();
            if self.grid.is_one_round {
                round(b, &state)[3..].to_vec()
            } else {
                b.fold(None, &state, round)[2..].to_vec()
            }
        })
    }

    /// Runs this thread's share of the tile that begins with iteration `start`.
    fn tile(&self, b: &mut Builder, start: Value) -> Values {
        let (width, items) = (self.grid.group_size, self.grid.items);
        let lane = b.cast(self.ty, self.interface.lane);
        let first = b.add(start, lane);
        let one_by_one = |b: &mut Builder| {
            let has_any = b.lt(first, self.count);
            b.when(has_any, self.identities, |b| {
                if items == 1 {
                    let body = self.iteration(b, first);
                    return b.splice(body);
                }
                let left = b.sub(self.count, first);
                let available = Self::steps(b, left, width);
                let share = b.with_int(BinOp::Min, available, items.into());
                let share = b.cast(Ty::U32, share);
                let results = b.fold(None, &[&[first, share], self.identities].concat(), |b, state| {
                    let body = self.iteration(b, state[0]);
                    let parts = b.splice(body);
                    let (next, left) =
                        (b.with_int(BinOp::Add, state[0], width.into()), b.with_int(BinOp::Sub, state[1], 1));
                    [&[b.cast(Ty::U1, left), next, left], &self.combine(b, &state[2..], &parts)[..]].concat()
                });
                results[2..].to_vec()
            })
        };
        if !self.grid.interleaves {
            return one_by_one(b);
        }
        let (left, size) = (b.sub(self.count, start), b.int(self.ty, (width * items).into()));
        let (is_full, is_small) = (b.le(size, left), self.is_small(b));
        let is_full = b.and(is_full, is_small);
        let full = b.block(|b| {
            let first = b.cast(if self.extents.len() > 1 { Ty::U32 } else { self.ty }, first);
            let mut copy = |item| {
                let number = b.with_int(BinOp::Add, first, i128::from(item * width));
                self.iteration(b, number)
            };
            let copies: Vec<Block> = (0..items).map(&mut copy).collect();
            for position in 0..copies[0].insts.len() {
                copies.iter().for_each(|copy| b.push(copy.insts[position].clone()));
            }
            copies[1..].iter().fold(copies[0].yields.clone(), |totals, copy| self.combine(b, &totals, &copy.yields))
        });
        let partial = b.block(|b| one_by_one(b).to_vec());
        b.branch(is_full, full, partial)
    }

    /// Emits the indices of an iteration, and returns a copy of the body that uses them.
    fn iteration(&self, b: &mut Builder, number: Value) -> Block {
        let mut renaming = Renaming::default();
        for (range, position) in self.parallel.ranges.iter().zip(self.positions(b, number)) {
            let position = b.cast(b.ty(range.index), position);
            renaming.values.insert(range.index, b.add(range.begin, position));
        }
        let mut body = self.parallel.body.clone();
        renaming.block(b, &mut body);
        body
    }

    /// Whether 32 bits will do to tell an iteration's indices from its number. A division of 64 takes several times as
    /// long.
    fn is_small(&self, b: &mut Builder) -> Value {
        if !self.grid.is_wide || self.extents.len() < 2 {
            return b.bool(true);
        }
        let limit = b.int(Ty::U64, 1 << 32);
        b.lt(self.count, limit)
    }

    /// How far along each range an iteration lies.
    fn positions(&self, b: &mut Builder, number: Value) -> Values {
        let divide = |b: &mut Builder, ty: Ty| {
            let (mut rest, mut positions) = (b.cast(ty, number), Vec::new());
            for &extent in self.extents.iter().skip(1).rev() {
                let extent = b.cast(ty, extent);
                let quotient = b.div(rest, extent);
                let product = b.mul(quotient, extent);
                positions.push(b.sub(rest, product));
                rest = quotient;
            }
            positions.push(rest);
            positions.into_iter().rev().map(|position| b.cast(self.ty, position)).collect::<Vec<_>>()
        };
        if b.ty(number) == Ty::U32 || self.extents.len() < 2 {
            return divide(b, b.ty(number)).into();
        }
        let is_small = self.is_small(b);
        let [small, large] = [Ty::U32, Ty::U64].map(|ty| b.block(|b| divide(b, ty)));
        b.branch(is_small, small, large)
    }
}
