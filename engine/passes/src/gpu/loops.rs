//! Serial loops: the polls that let an interrupt end them, and the one form in which back ends get them.

use fieldnote_ir::*;

use super::interface::Interface;
use super::report::element;
use crate::rewrite::rewrite_block;
use crate::{rewrite, static_work};

/// A thread looks for an interrupt after about this many instructions.
const POLL_EVERY: u64 = 1 << 18;
/// A loop whose body is lighter than this runs in strips, so that the body itself carries no counting.
const LIGHT: u64 = 128;
const STRIP: i128 = 1024;

/// Adds a poll to each loop that may run for long.
pub(super) fn add_polls(b: &mut Builder, body: Block, interface: &Interface) -> Block {
    let ticks = b.local(Ty::U32, &[1]);
    let ticks = element(b, ticks, 0);
    let charge = |b: &mut Builder, work: Value| {
        let [zero, period] = [0, POLL_EVERY].map(|number| b.int(Ty::U32, number.into()));
        let before = b.load(ticks.clone());
        let after = b.add(before, work);
        let is_due = b.le(period, after);
        let kept = b.select(is_due, zero, after);
        b.store(ticks.clone(), kept);
        interface.poll(b, is_due);
    };
    rewrite_block(b, body, &mut |b, inst| {
        let Op::Loop(l) = &mut inst.op else { return None };
        let work = static_work(b, &l.body);
        let trips = l.range.and_then(|range| Some(b.as_int(range.end)? - b.as_int(range.begin)?));
        if work.zip(trips).is_some_and(|(work, trips)| trips.saturating_mul(work.into()) < POLL_EVERY.into()) {
            return None;
        }
        let weight = b.int(Ty::U32, work.unwrap_or(LIGHT).min(POLL_EVERY).into());
        match l.range {
            Some(range) if work.is_some_and(|work| work < LIGHT) && b.ty(range.index).bits() >= 32 => {
                Some(in_strips(b, (**l).clone(), range, |b, trips| {
                    let work = b.mul(trips, weight);
                    charge(b, work);
                }))
            }
            _ => {
                l.body = b.block(|b| {
                    let yields = b.splice(std::mem::take(&mut l.body));
                    charge(b, weight);
                    yields
                });
                None
            }
        }
    })
}

/// Runs a loop a strip at a time, and tells `after` the length of each.
fn in_strips(b: &mut Builder, mut inner: Loop, range: Range, after: impl FnOnce(&mut Builder, Value)) -> Values {
    let (ty, inits) = (b.ty(range.index), [&inner.inits[..], &[range.begin]].concat());
    let mut results = b.fold(None, &inits, |b, state| {
        let (&begin, carried) = state.split_last().expect("the index is carried");
        let left = extent(b, begin, range.end);
        let length = b.with_int(BinOp::Min, left, STRIP);
        let step = b.cast(ty, length);
        let end = b.add(begin, step);
        // The inner loop also gives whether it wanted to go on.
        inner.range = Some(Range { begin, end, ..range });
        inner.inits = [carried, &[b.bool(true)]].concat();
        inner.carried.push(b.fresh(Ty::U1));
        inner.body.yields.push(inner.body.yields[0]);
        let types: Vec<Ty> = inner.inits.iter().map(|&value| b.ty(value)).collect();
        let results = b.emit(Op::Loop(Box::new(inner)), types);
        let (&go, carried) = results.split_last().expect("the flag is carried");
        let (length, has_more) = (b.cast(Ty::U32, length), b.lt(end, range.end));
        after(b, length);
        [&[b.and(go, has_more)], carried, &[end]].concat()
    });
    results.pop();
    results
}

/// The number of iterations of a range, as an unsigned integer of the same width.
pub(super) fn extent(b: &mut Builder, begin: Value, end: Value) -> Value {
    let last = b.max(begin, end);
    let difference = b.sub(last, begin);
    b.cast(b.ty(begin).unsigned(), difference)
}

/// Spells out each range as a test and a carried index, and each variable's zeros as stores. The `stack`
/// needs none.
pub(super) fn make_plain(program: Program, stack: &[ArrayId]) -> Program {
    rewrite(program, |b, inst| match &mut inst.op {
        &mut Op::Declare(array) if !stack.contains(&array) => {
            b.push(inst.clone());
            let (zero, blank) = (b.int(Ty::I32, 0), b.int(b.arrays[array].ty, 0));
            let range = b.range(zero, b.arrays[array].axes[0].extent);
            let body = b.block(|b| {
                b.store(Place::new(array, [range.index]), blank);
                vec![b.bool(true)]
            });
            Some(count_by_hand(b, Loop { range: None, carried: Vec::new(), inits: Vec::new(), body }, range))
        }
        Op::Loop(l) => {
            let (range, body) = (l.range.take()?, std::mem::take(&mut l.body));
            Some(count_by_hand(b, Loop { body, ..(**l).clone() }, range))
        }
        _ => None,
    })
}

fn count_by_hand(b: &mut Builder, mut l: Loop, range: Range) -> Values {
    let (inits, is_entered) = (l.inits.clone(), b.lt(range.begin, range.end));
    l.body = b.block(|b| {
        let mut yields = b.splice(std::mem::take(&mut l.body));
        let next = b.with_int(BinOp::Add, range.index, 1);
        let has_more = b.lt(next, range.end);
        yields[0] = if b.as_int(yields[0]) == Some(1) { has_more } else { b.and(yields[0], has_more) };
        yields.push(next);
        yields
    });
    l.carried.push(range.index);
    l.inits.push(range.begin);
    let types: Vec<Ty> = l.inits.iter().map(|&value| b.ty(value)).collect();
    let run = |b: &mut Builder| b.emit(Op::Loop(Box::new(l)), types)[..inits.len()].to_vec();
    if b.as_int(is_entered) == Some(1) { run(b).into() } else { b.when(is_entered, &inits, run) }
}
