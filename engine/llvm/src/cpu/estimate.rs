//! Guesses what an iteration costs at a number of lanes, to choose which loop of a nest fills them, if any.

use fieldnote_ir::*;
use fieldnote_passes::weight;

use super::vectorise::static_length;
use crate::emit::shapes::{Shape, Shapes, Vectors, analyse_loop, diverges};

/// The guess for a loop whose bounds are parameters or indices, and for one whose bounds come from data.
const SIZED_TRIPS: f64 = 32.0;
const RAGGED_TRIPS: f64 = 8.0;
/// How much longer a loop runs for waiting on its slowest lane, and a branch for running both of its arms.
const LOOP_WASTE: f64 = 2.3;
const BRANCH_WASTE: f64 = 1.4;
/// A scalar loop whose length comes from data ends in a mispredicted branch, and so do some of its inner branches.
const MISPREDICTION: f64 = 40.0;
/// What an inner loop with lanes pays for its last iterations, and for combining its lanes.
const VECTOR_ENTRY: f64 = 60.0;
/// A locked instruction drains the pipeline, and often waits for a line that another core holds.
const LOCKED_UPDATE: f64 = 100.0;
const PLAIN_UPDATE: f64 = 4.0;
/// The share of iterations that reach an atomic inside a branch.
const BRANCH_SHARE: f64 = 0.1;

/// In simple instructions, for each iteration of a loop that runs `lanes` of them in a register.
pub(super) fn iteration_cost(program: &Program, parallel: &Parallel, lanes: u32) -> f64 {
    Estimate::new(program, parallel, lanes).block(&parallel.body) / f64::from(lanes)
}

/// Whether the lanes of a loop would access places that depend on data.
pub(super) fn gathers(program: &Program, parallel: &Parallel) -> bool {
    let mut estimate = Estimate::new(program, parallel, 2);
    estimate.block(&parallel.body);
    estimate.gathers
}

/// Whether one thread with plain updates beats all cores with atomic ones. Those on `private` arrays are plain anyway.
pub(super) fn is_faster_alone(program: &Program, row: &Parallel, lanes: u32, private: &[ArrayId], cores: u32) -> bool {
    let mut estimate = Estimate::new(program, row, lanes);
    let work = estimate.block(&row.body).min(iteration_cost(program, row, 1) * f64::from(lanes)) / f64::from(lanes);
    let locked = estimate.locked_updates(&row.body, private);
    locked > 0.0 && work + locked * PLAIN_UPDATE < (work + locked * LOCKED_UPDATE) / f64::from(cores)
}

/// The values of a block that depend on what it loads from arrays with axes.
fn loaded_values(block: &Block) -> EntitySet<Value> {
    let mut loaded = EntitySet::new();
    block.walk(&mut |inst| {
        let mut is_loaded = matches!(&inst.op, Op::Load(place) | Op::Atomic(_, place, _) if !place.indices.is_empty());
        inst.op.operands(|&value| is_loaded |= loaded.contains(value));
        loaded.extend(inst.results.iter().copied().filter(|_| is_loaded));
    });
    loaded
}

struct Estimate<'a> {
    program: &'a Program,
    shapes: Shapes,
    lanes: f64,
    loaded: EntitySet<Value>,
    gathers: bool,
    /// The lanes that run the open block, for each one that needs it.
    waste: f64,
}

impl<'a> Estimate<'a> {
    fn new(program: &'a Program, parallel: &Parallel, lanes: u32) -> Self {
        let mut shapes = Shapes::new();
        if lanes > 1 {
            analyse_loop(program, parallel, Vectors::Most, &mut shapes);
        }
        let loaded = loaded_values(&parallel.body);
        Estimate { program, shapes, lanes: lanes.into(), loaded, gathers: false, waste: 1.0 }
    }

    fn block(&mut self, block: &Block) -> f64 {
        block.insts.iter().map(|inst| self.inst(inst)).sum()
    }

    /// The cost of blocks in which lanes idle. However deep they nest, some lanes are at work.
    fn wastefully(&mut self, waste: f64, blocks: &[Block]) -> f64 {
        let outer = self.waste;
        self.waste = (outer * waste).min(0.5 + self.lanes / 2.0);
        let cost = blocks.iter().map(|block| self.block(block) + 2.0).sum::<f64>() * self.waste / outer;
        self.waste = outer;
        cost
    }

    fn trips(&self, range: Option<&Range>) -> (f64, bool) {
        let is_ragged = range.is_none_or(|range| self.loaded.contains(range.begin) || self.loaded.contains(range.end));
        // A range that starts at a computed index is most often a window around that.
        let is_window = range
            .is_some_and(|range| self.program.leaf(range.begin).is_none() && self.program.leaf(range.end).is_none());
        let guess = if is_ragged || is_window { RAGGED_TRIPS } else { SIZED_TRIPS };
        (range.and_then(|range| static_length(self.program, range)).map_or(guess, |trips| trips as f64), is_ragged)
    }

    fn inst(&mut self, inst: &Inst) -> f64 {
        match &inst.op {
            // This activates a block of a sparse field, which happens once for many cells.
            Op::If { arms, .. }
                if arms.iter().any(|arm| arm.any(|op| matches!(op, Op::Thread(_))))
                    && arms.iter().any(|arm| arm.insts.is_empty())
                    && inst.results.len() == 1 =>
            {
                4.0
            }
            Op::If { cond, arms } if self.shapes[*cond] == Shape::Uniform => {
                let guess = if self.loaded.contains(*cond) { MISPREDICTION / 8.0 } else { 1.0 };
                self.wastefully(1.0, &arms[..]) / BRANCH_WASTE + guess
            }
            Op::If { arms, .. } => self.wastefully(BRANCH_WASTE, &arms[..]) / BRANCH_WASTE + 2.0,
            Op::Loop(l) => {
                let (trips, is_ragged) = self.trips(l.range.as_ref());
                // Lanes whose bounds follow the column run nearly as long as each other.
                let is_even = l
                    .range
                    .is_some_and(|range| [range.begin, range.end].iter().all(|&it| self.shapes[it] != Shape::Varying))
                    && self.shapes[l.body.yields[0]] == Shape::Uniform;
                let waste = if diverges(&self.shapes, l) && !is_even { LOOP_WASTE } else { 1.0 };
                trips * self.wastefully(waste, inst.op.blocks()) + if is_ragged { MISPREDICTION } else { 0.0 }
            }
            Op::Parallel(inner) => {
                let width = inner.lanes.map_or(1, |lanes| lanes.width);
                let (trips, is_ragged) = self.trips(inner.ranges.first());
                let vectors = (trips / f64::from(width)).ceil() * f64::from(width);
                vectors * iteration_cost(self.program, inner, width.min(8))
                    + if is_ragged { 4.0 } else { 1.0 } * VECTOR_ENTRY
            }
            op => match op.place() {
                Some(place) if self.is_scattered(place) => {
                    // Each lane's element is moved, and so is its offset unless that is known.
                    let is_indirect = place.indices.iter().any(|&index| self.loaded.contains(index));
                    self.gathers |= is_indirect;
                    self.lanes * if is_indirect { 4.0 } else { 2.0 }
                }
                Some(_) => 1.0,
                None => weight(op) as f64,
            },
        }
    }

    /// How many locked instructions an iteration runs.
    fn locked_updates(&self, block: &Block, private: &[ArrayId]) -> f64 {
        let count = |inst: &Inst| {
            let inside: f64 = inst.op.blocks().iter().map(|inner| self.locked_updates(inner, private)).sum();
            match &inst.op {
                Op::Atomic(_, place, _) if !private.contains(&place.array) => {
                    let is_shared = place.indices.iter().all(|&index| self.shapes[index] == Shape::Uniform);
                    if is_shared { 1.0 / self.lanes } else { 1.0 }
                }
                Op::Loop(l) => inside * self.trips(l.range.as_ref()).0,
                _ => inside * BRANCH_SHARE,
            }
        };
        block.insts.iter().map(count).sum()
    }

    fn is_scattered(&self, place: &Place) -> bool {
        self.program.arrays[place.array].axes.iter().zip(&place.indices).any(|(axis, &index)| {
            match self.shapes[index] {
                Shape::Uniform => false,
                Shape::Linear(step) => {
                    self.program.as_int(axis.stride).is_none_or(|stride| (stride * i128::from(step)).abs() > 4)
                }
                Shape::Varying => true,
            }
        })
    }
}
