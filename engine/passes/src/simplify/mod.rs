//! One forward walk that folds, merges equal expressions and loads, removes proven checks, flattens cheap branches and
//! unrolls short loops. It reads the old blocks and defines every value afresh, so reading a block twice copies it.

mod algebra;
mod facts;

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use crate::cost::weight;
use crate::rewrite::{Substitution, each_body};
use crate::usage::written_in;
use crate::{Options, static_work};
use facts::Facts;

/// Both arms of a branch run unconditionally if they are pure and weigh no more than this together.
const MAX_FLATTENED: u64 = 24;
/// A loop is unrolled if it has this many iterations at most, and they weigh no more than `MAX_UNROLLED` together.
const MAX_TRIPS: i128 = 9;
const MAX_UNROLLED: u64 = 600;

pub(crate) fn simplify(program: Program, options: &Options) -> Program {
    each_body(program, |b, body| {
        let mut simplifier = Simplifier {
            b,
            fast_math: options.fast_math,
            facts: Facts::default(),
            substitution: Substitution::default(),
            arrays: SecondaryMap::new(),
            known: FxHashMap::default(),
            learned: Vec::new(),
            versions: FxHashMap::default(),
            next_version: 1,
        };
        simplifier.nested(&body, |_| {}).0
    })
}

/// A computation whose result may be at hand.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Expr(Expr),
    /// An element, when its memory had this version.
    Element(Place, u32),
}

/// Arrays that may overlap share one version.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region {
    Local(ArrayId),
    Group(u32),
}

struct Simplifier<'a> {
    b: &'a mut Builder,
    fast_math: bool,
    facts: Facts,
    substitution: Substitution,
    /// The new array for each old local one.
    arrays: SecondaryMap<ArrayId, Option<ArrayId>>,
    known: FxHashMap<Key, Value>,
    /// The keys of `known`, in the order in which they came.
    learned: Vec<Key>,
    /// A local array has version zero for as long as it holds only zeros.
    versions: FxHashMap<Region, u32>,
    next_version: u32,
}

impl Simplifier<'_> {
    /// The simplest value that equals an old one here.
    fn operand(&mut self, old: Value) -> Value {
        let value = self.substitution.get(old);
        self.settle(value)
    }

    fn settle(&mut self, value: Value) -> Value {
        let ty = self.b.ty(value);
        if let Some(constant) = self.b.as_const(value) {
            return self.b.constant(constant);
        }
        match ty.is_int().then(|| self.facts.interval(self.b, value)) {
            Some((low, high)) if low == high => self.b.int(ty, low),
            _ => value,
        }
    }

    fn operands<T: FromIterator<Value>>(&mut self, old: &[Value]) -> T {
        old.iter().map(|&value| self.operand(value)).collect()
    }

    fn learn(&mut self, key: Key, value: Value) {
        self.known.insert(key.clone(), value);
        self.learned.push(key);
    }

    /// Emits an expression over new values, unless it can be had more cheaply.
    fn pure(&mut self, expr: Expr) -> Value {
        if let Some(constant) = eval::expr(expr, |value| self.b.as_const(value)) {
            return self.b.constant(constant);
        }
        let expr = self.canonical(expr);
        if let Some(value) = self.reduce(expr).or_else(|| self.known.get(&Key::Expr(expr)).copied()) {
            return self.settle(value);
        }
        let value = self.b.pure(expr);
        self.facts.define(self.b, value, expr);
        self.learn(Key::Expr(expr), value);
        self.settle(value)
    }

    /// Emits an old block's instructions into the open block, and returns its yields.
    fn inline(&mut self, block: &Block) -> Vec<Value> {
        for inst in &block.insts {
            self.b.site = inst.site;
            let results = self.inst(inst);
            self.substitution.set_all(&inst.results, &results);
        }
        self.operands(&block.yields)
    }

    /// Simplifies a block under the facts that `prepare` adds, and forgets what was learned in it. Also returns the
    /// interval of each integer that it yields.
    fn nested(&mut self, block: &Block, prepare: impl FnOnce(&mut Self)) -> (Block, Vec<Option<facts::Interval>>) {
        let (site, facts, learned) = (self.b.site, self.facts.mark(), self.learned.len());
        prepare(self);
        self.b.open();
        let yields = self.inline(block);
        let intervals =
            yields.iter().map(|&it| self.b.ty(it).is_int().then(|| self.facts.interval(self.b, it))).collect();
        self.facts.rewind(facts);
        for key in self.learned.drain(learned..) {
            self.known.remove(&key);
        }
        self.b.site = site;
        (self.b.close(yields), intervals)
    }

    fn inst(&mut self, inst: &Inst) -> Values {
        match &inst.op {
            Op::If { cond, arms } => return self.branch(*cond, arms),
            Op::Loop(l) => return self.serial(l),
            Op::Parallel(parallel) => return self.parallel(parallel),
            _ => {}
        }
        let mut op = inst.op.clone();
        op.operands_mut(|value| *value = self.operand(*value));
        if let Op::Declare(old) = op {
            let description = self.b.arrays[old].clone();
            self.arrays[old] = Some(self.b.arrays.push(description));
        }
        op.array_mut().into_iter().for_each(|array| *array = self.arrays[*array].unwrap_or(*array));
        match &op {
            Op::Pure(expr) => return [self.pure(*expr)].into_iter().collect(),
            Op::Load(place) => return [self.load(place)].into_iter().collect(),
            Op::Store(place, value) => {
                let is_blank = self.b.is_local(place.array) && self.version(place.array) == 0;
                if is_blank && self.b.as_const(*value).is_some_and(|constant| constant.bits() == 0) {
                    return Values::new();
                }
                self.clobber(place.array);
                self.learn(Key::Element(place.clone(), self.version(place.array)), *value);
            }
            Op::Atomic(_, place, _) => self.clobber(place.array),
            Op::Call(..) | Op::Thread(_) => {
                self.b.globals().collect::<Vec<_>>().into_iter().for_each(|array| self.clobber(array))
            }
            Op::Check { cond, .. } | Op::Assume(cond) => {
                self.facts.assume(self.b, *cond, true);
                if self.b.as_int(*cond) == Some(1) || matches!(op, Op::Assume(_)) {
                    return Values::new();
                }
            }
            _ => {}
        }
        let types: Vec<Ty> = inst.results.iter().map(|&result| self.b.ty(result)).collect();
        self.b.emit(op, types)
    }

    fn region(&self, array: ArrayId) -> Region {
        match self.b.arrays[array].storage {
            Storage::Local => Region::Local(array),
            Storage::Global { group } => Region::Group(group),
        }
    }

    fn version(&self, array: ArrayId) -> u32 {
        self.versions.get(&self.region(array)).copied().unwrap_or(0)
    }

    fn clobber(&mut self, array: ArrayId) {
        self.versions.insert(self.region(array), self.next_version);
        self.next_version += 1;
    }

    fn load(&mut self, place: &Place) -> Value {
        let key = Key::Element(place.clone(), self.version(place.array));
        self.known.get(&key).copied().unwrap_or_else(|| {
            let value = self.b.load(place.clone());
            self.learn(key, value);
            value
        })
    }

    fn branch(&mut self, cond: Value, arms: &[Block; 2]) -> Values {
        let (mut cond, mut arms) = (self.operand(cond), [&arms[0], &arms[1]]);
        if let Some(known) = self.b.as_const(cond) {
            return self.inline(arms[usize::from(!known.is_true())]).into();
        }
        if let Some(Expr::Unary(UnOp::Not, inner)) = self.facts.definitions.get(cond) {
            cond = inner;
            arms.reverse();
        }
        let [(then, then_intervals), (otherwise, other_intervals)] = [true, false]
            .map(|holds| self.nested(arms[usize::from(!holds)], |this| this.facts.assume(this.b, cond, holds)));
        let pure_weight = |inst: &Inst| matches!(inst.op, Op::Pure(_)).then(|| weight(&inst.op));
        let cost: Option<u64> = then.insts.iter().chain(&otherwise.insts).map(pure_weight).sum();
        let results: Values = if cost.is_some_and(|cost| cost <= MAX_FLATTENED) {
            // Read a second time, without the facts of their arms, these instructions are sound anywhere.
            let (chosen, other) = (self.inline(&then), self.inline(&otherwise));
            chosen.into_iter().zip(other).map(|(a, b)| self.pure(Expr::Select(cond, a, b))).collect()
        } else {
            let pairs: Vec<(Value, Value)> =
                then.yields.iter().copied().zip(otherwise.yields.iter().copied()).collect();
            let results = self.b.branch(cond, then, otherwise);
            // What both arms take from outside is no result: a select says more, and may fold.
            let is_outer =
                |this: &Self, (a, b): (Value, Value)| a == b || (this.b.leaf(a).is_some() && this.b.leaf(b).is_some());
            let pick = |(result, pair): (Value, (Value, Value))| {
                if is_outer(self, pair) { self.pure(Expr::Select(cond, pair.0, pair.1)) } else { result }
            };
            results.into_iter().zip(pairs).map(pick).collect()
        };
        for (&result, intervals) in results.iter().zip(then_intervals.into_iter().zip(other_intervals)) {
            if let (Some(a), Some(b)) = intervals {
                self.facts.narrow(self.b, result, (a.0.min(b.0), a.1.max(b.1)));
            }
        }
        results
    }

    fn new_range(&mut self, old: &Range) -> Range {
        let (begin, end) = (self.operand(old.begin), self.operand(old.end));
        self.b.range(begin, end)
    }

    fn is_empty(&self, range: &Range) -> bool {
        self.facts.at_most(self.b, range.end, range.begin, 0)
    }

    /// Simplifies a loop's body, which sees what its earlier iterations wrote.
    fn loop_body(&mut self, body: &Block, old: &[Range], new: &[Range]) -> Block {
        for array in written_in(self.b, body) {
            self.clobber(self.arrays[array].unwrap_or(array));
        }
        let enter = |this: &mut Self| {
            for (old, new) in old.iter().zip(new) {
                this.substitution.set(old.index, new.index);
                this.facts.order(this.b, new.begin, new.index, 0);
                this.facts.order(this.b, new.index, new.end, -1);
            }
        };
        self.nested(body, enter).0
    }

    fn serial(&mut self, old: &Loop) -> Values {
        let range = old.range.map(|range| self.new_range(&range));
        let mut inits: Vec<Value> = self.operands(&old.inits);
        if range.is_some_and(|range| self.is_empty(&range)) {
            return inits.into();
        }
        if let Some((from, to)) = range.and_then(|range| self.b.as_int(range.begin).zip(self.b.as_int(range.end)))
            && let Some(Range { index, .. }) = old.range
            && (to - from == 1 || self.is_worth_unrolling(old, to - from))
        {
            for position in from..to {
                self.substitution.set(index, self.b.int(self.b.ty(index), position));
                self.substitution.set_all(&old.carried, &inits);
                inits = self.inline(&old.body).split_off(1);
            }
            return inits.into();
        }
        let types: Vec<Ty> = inits.iter().map(|&value| self.b.ty(value)).collect();
        let carried: Vec<Value> = types.iter().map(|&ty| self.b.fresh(ty)).collect();
        let is_fixed =
            |position: usize| [old.carried[position], old.inits[position]].contains(&old.body.yields[position + 1]);
        let pick = |varying: &[Value]| {
            (0..inits.len()).map(|it| if is_fixed(it) { inits[it] } else { varying[it] }).collect::<Values>()
        };
        self.substitution.set_all(&old.carried, &pick(&carried));
        let body = self.loop_body(&old.body, old.range.as_slice(), range.as_slice());
        pick(&self.b.emit(Op::Loop(Box::new(Loop { range, carried, inits: inits.clone(), body })), types))
    }

    /// Unrolling pays where it makes indices constant, or the body is too small to hide the loop's own cost.
    fn is_worth_unrolling(&self, old: &Loop, trips: i128) -> bool {
        if trips > MAX_TRIPS || self.b.as_int(old.body.yields[0]) != Some(1) {
            return false;
        }
        let limit = if old.body.any(|op| op.place().is_some()) { MAX_UNROLLED } else { MAX_UNROLLED / 4 };
        static_work(self.b, &old.body).is_some_and(|work| work <= limit / trips as u64)
    }

    fn parallel(&mut self, old: &Parallel) -> Values {
        let ranges: Vec<Range> = old.ranges.iter().map(|range| self.new_range(range)).collect();
        let types: Vec<Ty> = old.body.yields.iter().map(|&value| self.b.ty(value)).collect();
        if ranges.iter().any(|range| self.is_empty(range)) {
            return old.reductions.iter().zip(types).map(|(&op, ty)| self.b.constant(eval::identity(op, ty))).collect();
        }
        let body = self.loop_body(&old.body, &old.ranges, &ranges);
        // Which iteration wrote last is not known.
        for array in written_in(self.b, &body) {
            self.clobber(array);
        }
        self.b.emit(
            Op::Parallel(Box::new(Parallel { ranges, reductions: old.reductions.clone(), body, lanes: old.lanes })),
            types,
        )
    }
}
