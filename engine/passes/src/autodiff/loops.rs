//! Undoes a serial loop, of any length, in memory of a fixed size.
//!
//! A loop whose gradient needs none of its carried values, such as a sum, is simply run backwards. Otherwise the values
//! are kept at checkpoints. Write an iteration's number in base [`RADIX`]: its lowest digit that is not zero, and the
//! place of that digit, choose its slot. After a run up to any iteration, the slots hold the states at ever wider
//! intervals behind it, so that going backwards replays each iteration once for each digit of the loop's length.

use fieldnote_ir::*;

use super::adjoint::{Adjoint, Adjoints};
use super::reverse::Reverse;
use super::zero;
use crate::dead_code::live_values;

const DIGIT_BITS: i128 = 3;
const RADIX: i128 = 1 << DIGIT_BITS;

/// Numbers the iterations of a loop from zero.
#[derive(Clone, Copy)]
struct Trips {
    range: Range,
    count: Value,
}

impl Trips {
    /// Defines the loop's own index for the iteration of this number.
    fn enter(self, b: &mut Builder, number: Value) {
        let number = b.cast(b.ty(self.range.index), number);
        let index = b.add(self.range.begin, number);
        b.define(self.range.index, index);
    }
}

impl Reverse<'_> {
    pub(super) fn serial(&mut self, l: &Loop, seeds: &[Option<Adjoint>], adjoints: &mut Adjoints) {
        let site = self.b.site;
        // The reversed loop carries the gradients of the carried values, then a sum for each value from outside.
        let (mut owners, mut carried, mut inits, mut inner_seeds) = (Vec::new(), Vec::new(), Vec::new(), vec![None]);
        let active: Vec<usize> = (0..seeds.len()).filter(|&at| self.activity.values.contains(l.carried[at])).collect();
        inner_seeds.resize(1 + seeds.len(), None);
        for &position in &active {
            let ty = self.b.ty(l.carried[position]);
            inits.push(seeds[position].unwrap_or(Adjoint::plain(zero(&mut self.b, ty))).settle(&mut self.b));
            carried.push(self.b.fresh(ty));
            inner_seeds[1 + position] = carried.last().copied().map(Adjoint::plain);
            owners.push(l.inits[position]);
        }
        self.b.open();
        let (mut sums, mut yields) = (self.block(&l.body, &inner_seeds).sums, vec![self.b.bool(true)]);
        for &position in &active {
            let ty = self.b.ty(l.carried[position]);
            let sum = sums.remove(&l.carried[position]).unwrap_or(Adjoint::plain(zero(&mut self.b, ty)));
            yields.push(sum.settle(&mut self.b));
        }
        let commutes = yields[1..] == carried && self.accesses_commute(&l.body);
        for (value, sum) in sums {
            let ty = self.b.ty(value);
            let (total, term) = (self.b.fresh(ty), sum.settle(&mut self.b));
            yields.push(self.b.add(total, term));
            inits.push(zero(&mut self.b, ty));
            carried.push(total);
            owners.push(value);
        }
        let body = self.b.close(yields);

        self.b.site = site;
        let (range, body) = self.schedule(l, body, commutes);
        self.b.site = site;
        let types: Vec<Ty> = carried.iter().map(|&value| self.b.ty(value)).collect();
        let results = self.b.emit(Op::Loop(Box::new(Loop { range: Some(range), carried, inits, body })), types);
        owners.into_iter().zip(results).for_each(|(owner, result)| self.add(adjoints, owner, Adjoint::plain(result)));
    }

    /// Whether no gradient in memory passes from one iteration to another.
    fn accesses_commute(&self, body: &Block) -> bool {
        let (mut loaded, mut summed, mut commute) = (Vec::new(), Vec::new(), true);
        body.walk(&mut |inst| match (&inst.op, inst.op.array().and_then(|array| self.gradients[array])) {
            (_, None) => {}
            (Op::Load(_), Some(array)) => loaded.push(array),
            (Op::Atomic(BinOp::Add, ..), Some(array)) => summed.push(array),
            _ => commute = false,
        });
        summed.sort();
        summed.dedup();
        commute && !loaded.iter().any(|&read| summed.iter().any(|&written| self.b.may_overlap(read, written)))
    }

    /// Gives the range of the reversed loop, and its body, which first defines the index and the carried values.
    fn schedule(&mut self, l: &Loop, undone: Block, commutes: bool) -> (Range, Block) {
        let range = l.range.expect("every loop was given a range");
        let Op::Loop(replay) = self.replayed(&Op::Loop(Box::new(l.clone())), false) else { unreachable!() };
        let kept = self.kept(&replay, &undone);
        let b = &mut self.b;
        // An order that does not matter stays as it is, which the range analysis and the vectoriser know best.
        let is_as_written = commutes && kept.is_empty() && runs_to_end(b, l);
        let trips = Trips { range, count: count_trips(b, &replay) };
        let first = zero(b, b.ty(trips.count));
        let steps = if is_as_written { range } else { b.range(first, trips.count) };
        let checkpoints = (!kept.is_empty()).then(|| Checkpoints::declare(b, &replay, kept, trips));
        let body = b.block(|b| {
            let mut state = l.inits.clone();
            if !is_as_written {
                let after = b.sub(trips.count, steps.index);
                let number = b.with_int(BinOp::Sub, after, 1);
                checkpoints.iter().for_each(|checkpoints| checkpoints.restore(b, number, after, &mut state));
                trips.enter(b, number);
            }
            l.carried.iter().zip(state).for_each(|(&name, value)| b.define(name, value));
            b.splice(undone)
        });
        (steps, body)
    }

    /// The positions of the carried values that the gradient needs, and of those that they are computed from.
    fn kept(&mut self, replay: &Loop, undone: &Block) -> Vec<usize> {
        let positions = |b: &Builder, block: &Block| -> Vec<usize> {
            let is_live = live_values(b, block);
            (0..replay.carried.len()).filter(|&position| is_live(replay.carried[position])).collect()
        };
        let used = positions(&self.b, undone);
        let states = self.b.block(|b| {
            let mut endless = replay.clone();
            endless.body.yields[0] = b.bool(true);
            let results = emit_loop(b, endless);
            used.iter().map(|&position| results[position]).collect()
        });
        positions(&self.b, &states)
    }
}

fn runs_to_end(program: &Program, l: &Loop) -> bool {
    program.as_int(l.body.yields[0]) == Some(1)
}

fn emit_loop(b: &mut Builder, l: Loop) -> Values {
    let types: Vec<Ty> = l.carried.iter().map(|&value| b.ty(value)).collect();
    b.emit(Op::Loop(Box::new(l)), types)
}

fn count_trips(b: &mut Builder, replay: &Loop) -> Value {
    let range = replay.range.expect("every loop was given a range");
    let ty = if b.ty(range.index).limits().1 <= Ty::I32.limits().1 { Ty::I32 } else { Ty::I64 };
    let none = zero(b, ty);
    if runs_to_end(b, replay) {
        let (begin, end) = (b.cast(ty, range.begin), b.cast(ty, range.end));
        let length = b.sub(end, begin);
        return b.max(length, none);
    }
    let (mut counting, count) = (replay.clone(), b.fresh(ty));
    counting.body = b.block(|b| {
        let mut yields = b.splice(replay.body.clone());
        yields.push(b.with_int(BinOp::Add, count, 1));
        yields
    });
    counting.carried.push(count);
    counting.inits.push(none);
    emit_loop(b, counting)[replay.carried.len()]
}

struct Checkpoints<'a> {
    replay: &'a Loop,
    trips: Trips,
    /// The position of each carried value that is kept, and its slots.
    slots: Vec<(usize, ArrayId)>,
}

impl<'a> Checkpoints<'a> {
    fn declare(b: &mut Builder, replay: &'a Loop, kept: Vec<usize>, trips: Trips) -> Self {
        let most = b.as_int(trips.count).unwrap_or(b.ty(trips.count).limits().1).max(1);
        let size = 1 + (RADIX - 1) as usize * (most.ilog(RADIX) + 1) as usize;
        let slots = kept.into_iter().map(|at| (at, b.local(b.ty(replay.carried[at]), &[size]))).collect();
        let checkpoints = Checkpoints { replay, trips, slots };
        let first = zero(b, b.ty(trips.count));
        checkpoints.save(b, first, &replay.inits);
        checkpoints
    }

    /// Stores the state with which the iteration of this number starts.
    fn save(&self, b: &mut Builder, number: Value, state: &[Value]) {
        let slot = slot(b, number);
        self.slots.iter().for_each(|&(position, array)| b.store(Place::new(array, [slot]), state[position]));
    }

    /// Finds the state of an iteration, given that the one `after` it was the last to be undone.
    fn restore(&self, b: &mut Builder, number: Value, after: Value, state: &mut [Value]) {
        let ty = b.ty(number);
        let (first, one, place) = (zero(b, ty), b.int(ty, 1), lowest_place(b, after));
        let shift = b.with_int(BinOp::Mul, place, DIGIT_BITS);
        let interval = b.shl(one, shift);
        let (earlier, is_last) = (b.sub(after, interval), b.eq(after, self.trips.count));
        let start = b.select(is_last, first, earlier);
        let slot = slot(b, start);
        self.slots.iter().for_each(|&(position, array)| state[position] = b.load(Place::new(array, [slot])));

        let steps = b.range(start, number);
        let body = b.block(|b| {
            self.trips.enter(b, steps.index);
            let mut yields = b.splice(self.replay.body.clone());
            let next = b.with_int(BinOp::Add, steps.index, 1);
            self.save(b, next, &yields[1..]);
            yields[0] = b.bool(true);
            yields
        });
        let (carried, inits) = (self.replay.carried.clone(), state.to_vec());
        let results = emit_loop(b, Loop { range: Some(steps), carried, inits, body });
        self.slots.iter().for_each(|&(position, _)| state[position] = results[position]);
    }
}

/// How many of a positive number's last digits are zero.
fn lowest_place(b: &mut Builder, number: Value) -> Value {
    let (before, inverted) = (b.with_int(BinOp::Sub, number, 1), b.not(number));
    let below = b.and(before, inverted);
    let zeros = b.unary(UnOp::Popcount, below);
    // Divides by three, for up to 127 bits.
    let scaled = b.with_int(BinOp::Mul, zeros, 128 / DIGIT_BITS + 1);
    b.with_int(BinOp::Shr, scaled, 7)
}

fn slot(b: &mut Builder, number: Value) -> Value {
    let (first, place) = (zero(b, b.ty(number)), lowest_place(b, number));
    let shift = b.with_int(BinOp::Mul, place, DIGIT_BITS);
    let upper = b.shr(number, shift);
    let (digit, base) = (b.with_int(BinOp::And, upper, RADIX - 1), b.with_int(BinOp::Mul, place, RADIX - 1));
    let (slot, is_first) = (b.add(base, digit), b.eq(number, first));
    let slot = b.select(is_first, first, slot);
    b.cast(Ty::I32, slot)
}
