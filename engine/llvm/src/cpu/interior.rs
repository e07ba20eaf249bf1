//! Finds the interior of a row: the columns in which no clamp, wrap or bounds check has any effect. Told so, the
//! simplifier removes them all, and what was a gather becomes a plain load.

use fieldnote_ir::*;
use fieldnote_passes::usage::{Definitions, defined_in};

/// A body larger than this is not compiled twice only to lose its bounds checks.
const MAX_CHECKED_SIZE: usize = 150;

/// Holds in the interior: `bound <= value` at the low end, or `value <= bound` at the high end.
#[derive(Clone, Copy, PartialEq)]
struct Limit {
    /// The column plus something that is the same for the whole row.
    value: Value,
    bound: Bound,
    is_low: bool,
    is_strict: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Value(Value),
    Constant(i128),
}

pub(super) struct Limits {
    limits: Vec<Limit>,
    definitions: Definitions,
}

pub(super) struct Interior {
    /// The first column, and the one after the last.
    pub bounds: [Value; 2],
    pub body: Block,
}

/// `whole` is the range of which the loop covers a part, and `nest_values` are those that may differ between rows.
pub(super) fn find(
    program: &Program,
    columns: &Parallel,
    whole: &Range,
    nest_values: &EntitySet<Value>,
) -> Option<Limits> {
    let body = &columns.body;
    let mut varying = defined_in(body);
    varying.insert(whole.index);
    let mut search =
        Search { program, whole, nest_values, varying, definitions: Definitions::of(body), limits: Vec::new() };
    if program.ty(whole.index) != Ty::I32 {
        return None;
    }
    let (mut pending, mut seen) = (Vec::new(), EntitySet::new());
    body.walk(&mut |inst| pending.extend(inst.op.place().into_iter().flat_map(|place| &place.indices)));
    while let Some(value) = pending.pop() {
        if let Some(expr) = search.definitions.get(value).filter(|_| seen.insert(value)) {
            search.edge(expr);
            Op::Pure(expr).operands(|&operand| pending.push(operand));
        }
    }
    if !search.limits.is_empty() || body.count(|_| true) <= MAX_CHECKED_SIZE {
        // A check inside a branch may be one that the branch exists to keep from failing.
        for inst in &body.insts {
            if let Op::Check { cond, cause: Cause::Bounds, .. } = inst.op {
                search.check(cond);
            }
        }
    }
    (!search.limits.is_empty()).then_some(Limits { limits: search.limits, definitions: search.definitions })
}

struct Search<'a> {
    program: &'a Program,
    whole: &'a Range,
    nest_values: &'a EntitySet<Value>,
    varying: EntitySet<Value>,
    definitions: Definitions,
    limits: Vec<Limit>,
}

impl Search<'_> {
    fn add(&mut self, value: Value, bound: Bound, is_low: bool, is_strict: bool) {
        let limit = Limit { value, bound, is_low, is_strict };
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
        }
    }

    fn check(&mut self, cond: Value) {
        match self.definitions.get(cond) {
            Some(Expr::Binary(BinOp::And, a, b)) => [a, b].into_iter().for_each(|part| self.check(part)),
            Some(Expr::Compare(op @ (CmpOp::Lt | CmpOp::Le), a, b)) => {
                for (value, bound, is_low) in [(a, b, false), (b, a, true)] {
                    if self.definitions.follows(value, self.whole.index, &self.varying) && !self.varying.contains(bound)
                    {
                        self.add(value, Bound::Value(bound), is_low, op == CmpOp::Lt);
                    }
                }
            }
            _ => {}
        }
    }

    /// The values that the column plus a constant takes, as far as they are known.
    fn extremes(&self, value: Value) -> Option<[Option<i128>; 2]> {
        let (root, shift) = self.definitions.split_constant(self.program, value);
        (root == self.whole.index)
            .then(|| [self.whole.begin, self.whole.end].map(|bound| Some(self.program.as_int(bound)? + shift)))
    }

    /// Whether a threshold on `value` lies at the low end of the row or at the high one, if it is near either.
    fn side(&self, value: Value, threshold: Bound) -> Option<bool> {
        let threshold = match threshold {
            Bound::Value(bound) if self.nest_values.contains(bound) => return None,
            Bound::Value(bound) => self.program.as_int(bound),
            Bound::Constant(constant) => Some(constant),
        };
        let [first, end] = self.extremes(value)?;
        let margin = first.zip(end).map_or(8, |(first, end)| ((end - first) / 8).clamp(2, 32));
        match threshold {
            Some(threshold) if first.is_some_and(|first| threshold - first <= margin) => Some(true),
            Some(threshold) => end.is_none_or(|end| end - threshold <= margin).then_some(false),
            // What is unknown is most likely the size.
            None => Some(false),
        }
    }

    /// Adds the limits within which an operation that feeds an index is trivial.
    fn edge(&mut self, expr: Expr) {
        match expr {
            Expr::Binary(BinOp::Min | BinOp::Max, a, b) => self.threshold(a, b, |_, _| false),
            // At the low end `bound <= value` is wanted, and at the high end `value < bound`, or the reverse.
            Expr::Compare(CmpOp::Lt, a, b) => self.threshold(a, b, |is_left, is_low| is_left != is_low),
            Expr::Compare(CmpOp::Le, a, b) => self.threshold(a, b, |is_left, is_low| is_left == is_low),
            Expr::Compare(_, a, b) => self.threshold(a, b, |_, _| true),
            Expr::Unary(UnOp::Abs, a) if self.side(a, Bound::Constant(0)) == Some(true) => {
                self.add(a, Bound::Constant(0), true, false)
            }
            Expr::Binary(BinOp::And, a, mask) => {
                let period = self
                    .program
                    .as_int(mask)
                    .map(|mask| mask + 1)
                    .filter(|&it| it > 0 && (it as u128).is_power_of_two());
                period.into_iter().for_each(|period| self.wrap(a, Bound::Constant(period)));
            }
            Expr::Binary(BinOp::Mod | BinOp::Rem, a, period) if !self.varying.contains(period) => {
                self.wrap(a, self.program.as_int(period).map_or(Bound::Value(period), Bound::Constant));
            }
            _ => {}
        }
    }

    /// `is_strict` is told whether the column is the left operand, and whether the limit is at the low end.
    fn threshold(&mut self, left: Value, right: Value, is_strict: fn(bool, bool) -> bool) {
        for (value, bound, is_left) in [(left, right, true), (right, left, false)] {
            if !self.varying.contains(bound)
                && let Some(is_low) = self.side(value, Bound::Value(bound))
            {
                self.add(value, Bound::Value(bound), is_low, is_strict(is_left, is_low));
            }
        }
    }

    fn wrap(&mut self, value: Value, period: Bound) {
        let (low, high) = match (period, self.extremes(value)) {
            (Bound::Constant(period @ 1..), Some([Some(first), Some(end)])) => {
                let start = ((first + end) / 2).div_euclid(period) * period;
                (start, Bound::Constant(start + period))
            }
            _ => (0, period),
        };
        let fits = |constant| i32::try_from(constant).is_ok();
        let is_near = self.side(value, Bound::Constant(low)) == Some(true) && self.side(value, high) == Some(false);
        if is_near && fits(low) && !matches!(high, Bound::Constant(high) if !fits(high)) {
            self.add(value, Bound::Constant(low), true, false);
            self.add(value, high, false, true);
        }
    }
}

impl Limits {
    /// Emits the computation of the interior's bounds. One with fewer than `shortest` columns is made empty.
    pub fn build(self, b: &mut Builder, columns: &Parallel, shortest: u32) -> Interior {
        let range = columns.ranges[0];
        let [begin, end] = [range.begin, range.end].map(|bound| b.cast(Ty::I64, bound));
        let (mut first, mut last) = (begin, end);
        for limit in &self.limits {
            // In 64 bits nothing wraps, so column `begin + n` has the value `start + n` until that leaves `i32`.
            let start = self.definitions.at_begin(b, limit.value, &range);
            let start = b.cast(Ty::I64, start);
            let origin = b.sub(begin, start);
            let bound = limit.bound.value(b);
            let bound = b.cast(Ty::I64, bound);
            let meeting = b.add(origin, bound);
            let edge = b.with_int(BinOp::Add, meeting, (limit.is_strict == limit.is_low).into());
            let ceiling = b.with_int(BinOp::Add, origin, 1 << 31);
            if limit.is_low {
                first = b.max(first, edge);
            }
            last = b.min(last, if limit.is_low { ceiling } else { edge });
        }
        let (count, shortest) = (b.sub(last, first), b.int(Ty::I64, shortest.into()));
        let is_short = b.lt(count, shortest);
        let bounds = [first, last].map(|bound| {
            let bound = b.select(is_short, end, bound);
            b.cast(Ty::I32, bound)
        });
        let body = b.block(|b| {
            self.assume(b, range.index);
            self.annotate(b, columns.body.clone())
        });
        Interior { bounds, body }
    }

    fn assume(&self, b: &mut Builder, value: Value) {
        for limit in self.limits.iter().filter(|limit| limit.value == value) {
            let bound = limit.bound.value(b);
            let (lower, higher) = if limit.is_low { (bound, value) } else { (value, bound) };
            let cond = b.compare(if limit.is_strict { CmpOp::Lt } else { CmpOp::Le }, lower, higher);
            b.assume(cond);
        }
    }

    /// Emits a block with each limit assumed as soon as its value is defined.
    fn annotate(&self, b: &mut Builder, block: Block) -> Vec<Value> {
        for mut inst in block.insts {
            for inner in inst.op.blocks_mut() {
                *inner = b.block(|b| self.annotate(b, std::mem::take(inner)));
            }
            let results = inst.results.clone();
            b.push(inst);
            results.into_iter().for_each(|result| self.assume(b, result));
        }
        block.yields
    }
}

impl Bound {
    fn value(self, b: &mut Builder) -> Value {
        match self {
            Bound::Value(value) => value,
            Bound::Constant(constant) => b.int(Ty::I32, constant),
        }
    }
}
