//! Guesses what an iteration costs at a number of lanes, to choose which loop of a nest fills them, if any.

use fieldnote_ir::*;
use fieldnote_passes::weight;

use super::vectorise::static_length;
use crate::emit::shapes::{Shape, Shapes, analyse_loop, diverges};

/// The guess for a loop whose bounds are parameters or indices, and for one whose bounds come from data.
const SIZED_TRIPS: f64 = 64.0;
const RAGGED_TRIPS: f64 = 8.0;
/// How much longer a loop runs for waiting on its slowest lane.
const DIVERGENCE: f64 = 2.3;
/// A scalar loop whose length comes from data ends in a mispredicted branch, and so do some of its inner branches.
const MISPREDICTION: f64 = 40.0;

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

struct Estimate<'a> {
    program: &'a Program,
    shapes: Shapes,
    lanes: f64,
    /// The values that depend on memory.
    loaded: EntitySet<Value>,
    gathers: bool,
}

impl<'a> Estimate<'a> {
    fn new(program: &'a Program, parallel: &Parallel, lanes: u32) -> Self {
        let mut shapes = Shapes::new();
        if lanes > 1 {
            analyse_loop(program, parallel, &mut shapes);
        }
        Estimate { program, shapes, lanes: lanes.into(), loaded: EntitySet::new(), gathers: false }
    }

    fn block(&mut self, block: &Block) -> f64 {
        block.insts.iter().map(|inst| self.inst(inst)).sum()
    }

    fn trips(&self, range: Option<&Range>) -> (f64, bool) {
        let is_ragged = range.is_none_or(|range| self.loaded.contains(range.begin) || self.loaded.contains(range.end));
        let guess = if is_ragged { RAGGED_TRIPS } else { SIZED_TRIPS };
        (range.and_then(|range| static_length(self.program, range)).map_or(guess, |trips| trips as f64), is_ragged)
    }

    fn inst(&mut self, inst: &Inst) -> f64 {
        let mut is_loaded =
            matches!(inst.op, Op::Load(_)) && inst.op.place().is_some_and(|place| !place.indices.is_empty());
        inst.op.operands(|&value| is_loaded |= self.loaded.contains(value));
        self.loaded.extend(inst.results.iter().copied().filter(|_| is_loaded));
        match &inst.op {
            Op::If { cond, arms } => {
                let both = self.block(&arms[0]) + self.block(&arms[1]);
                let guess = if is_loaded { MISPREDICTION / 8.0 } else { 1.0 };
                if self.shapes[*cond] == Shape::Uniform { 0.7 * both + guess } else { both + 4.0 }
            }
            Op::Loop(l) => {
                let ((trips, is_ragged), body) = (self.trips(l.range.as_ref()), self.block(&l.body) + 2.0);
                let exit = if is_ragged { MISPREDICTION } else { 0.0 };
                exit + trips * if diverges(&self.shapes, l) { DIVERGENCE * (body + 4.0) } else { body }
            }
            Op::Parallel(inner) => {
                let width = inner.lanes.map_or(1, |lanes| lanes.width);
                let (trips, is_ragged) = self.trips(inner.ranges.first());
                let vectors = (trips / f64::from(width)).ceil() * f64::from(width);
                vectors * iteration_cost(self.program, inner, width.min(8))
                    + if is_ragged { 4.0 * MISPREDICTION } else { 20.0 }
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
