//! What is known about integers and booleans at one point of a program: an interval for each, and bounds on the
//! differences of some pairs. Branches, loops and checks add facts, which are forgotten when their block ends.

use fieldnote_ir::*;
use smallvec::SmallVec;

use crate::usage::Definitions;

/// The least and the greatest value.
pub(super) type Interval = (i128, i128);

/// How many steps a proof about a difference may take, and how many facts it tries at each.
const DEPTH: u32 = 3;
const BREADTH: usize = 4;

enum Undo {
    Interval(Value, Option<Interval>),
    Difference(Value),
}

#[derive(Default)]
pub(super) struct Facts {
    pub definitions: Definitions,
    intervals: SecondaryMap<Value, Option<Interval>>,
    /// For a value `a`, pairs `(b, c)` with `a - b <= c`.
    differences: SecondaryMap<Value, SmallVec<[(Value, i128); 0]>>,
    undo: Vec<Undo>,
}

impl Facts {
    pub fn mark(&self) -> usize {
        self.undo.len()
    }

    pub fn rewind(&mut self, mark: usize) {
        for step in self.undo.drain(mark..).rev() {
            match step {
                Undo::Interval(value, old) => self.intervals[value] = old,
                Undo::Difference(value) => drop(self.differences[value].pop()),
            }
        }
    }

    pub fn define(&mut self, program: &Program, value: Value, expr: Expr) {
        self.definitions.set(value, expr);
        if program.ty(value).is_int() {
            self.intervals[value] = self.interval_of(program, expr, program.ty(value));
        }
    }

    fn stored(&self, program: &Program, value: Value) -> Interval {
        let limits = program.ty(value).limits();
        self.intervals[value].unwrap_or_else(|| match program.leaf(value) {
            Some(Leaf::Const(constant)) => (constant.as_int(), constant.as_int()),
            Some(Leaf::Param(param)) if program.params[param].is_extent => (0, limits.1),
            _ => limits,
        })
    }

    /// Writes a value as another plus a constant, where the sum is known not to wrap.
    fn linear(&self, program: &Program, value: Value) -> (Value, i128) {
        let (root, constant) = self.definitions.split_constant(program, value);
        let ((low, high), (least, most)) = (self.stored(program, root), program.ty(value).limits());
        if least <= low + constant && high + constant <= most { (root, constant) } else { (value, 0) }
    }

    pub fn interval(&self, program: &Program, value: Value) -> Interval {
        let (root, constant) = self.linear(program, value);
        let (own, of_root) = (self.stored(program, value), self.stored(program, root));
        (own.0.max(of_root.0 + constant), own.1.min(of_root.1 + constant))
    }

    /// The interval of an integer expression, if one is known in which it does not wrap.
    pub fn interval_of(&self, program: &Program, expr: Expr, ty: Ty) -> Option<Interval> {
        let of = |value| self.interval(program, value);
        let (low, high) = match expr {
            Expr::Binary(op, a, b) => binary_interval(op, of(a), of(b), ty)?,
            Expr::Unary(UnOp::Neg, a) => (-of(a).1, -of(a).0),
            Expr::Unary(UnOp::Abs, a) => (0, of(a).0.abs().max(of(a).1.abs())),
            Expr::Unary(UnOp::Popcount | UnOp::LeadingZeros, _) => (0, ty.bits().into()),
            Expr::Select(_, a, b) => (of(a).0.min(of(b).0), of(a).1.max(of(b).1)),
            Expr::Cast(_, a) | Expr::Bitcast(_, a) if program.ty(a).is_int() => of(a),
            _ => return None,
        };
        (ty.limits().0 <= low && high <= ty.limits().1).then_some((low, high))
    }

    /// Whether `a - b <= bound` is known, in exact arithmetic.
    pub fn at_most(&self, program: &Program, a: Value, b: Value, bound: i128) -> bool {
        self.prove(program, a, b, bound, DEPTH)
    }

    fn prove(&self, program: &Program, a: Value, b: Value, bound: i128, depth: u32) -> bool {
        if self.interval(program, a).1 - self.interval(program, b).0 <= bound {
            return true;
        }
        let ((a, a_shift), (b, b_shift)) = (self.linear(program, a), self.linear(program, b));
        let bound = bound - a_shift + b_shift;
        if a == b || depth == 0 {
            return a == b && bound >= 0;
        }
        let prove = |a, b, bound| self.prove(program, a, b, bound, depth - 1);
        let is_widened =
            |from: Value, to: Ty| program.ty(from).is_int() && program.ty(from).bits() < to.bits() && to.is_signed();
        let from_left = match self.definitions.get(a) {
            Some(Expr::Binary(BinOp::Min, x, y)) => prove(x, b, bound) || prove(y, b, bound),
            Some(Expr::Binary(BinOp::Max, x, y) | Expr::Select(_, x, y)) => prove(x, b, bound) && prove(y, b, bound),
            Some(Expr::Binary(BinOp::Mod | BinOp::Rem, _, n)) => {
                self.interval(program, n).0 > 0 && prove(n, b, bound + 1)
            }
            Some(Expr::Cast(ty, x)) => is_widened(x, ty) && prove(x, b, bound),
            _ => false,
        };
        let from_right = || match self.definitions.get(b) {
            Some(Expr::Binary(BinOp::Max, x, y)) => prove(a, x, bound) || prove(a, y, bound),
            Some(Expr::Cast(ty, x)) => is_widened(x, ty) && prove(a, x, bound),
            _ => false,
        };
        let known = &self.differences[a];
        // The oldest fact about a loop's index is its range, which matters most.
        let mut tried = known.iter().take(1).chain(known.iter().skip(1).rev().take(BREADTH));
        from_left || tried.any(|&(other, slack)| prove(other, b, bound - slack)) || from_right()
    }

    pub fn narrow(&mut self, program: &Program, value: Value, (low, high): Interval) {
        let (root, constant) = self.linear(program, value);
        for (value, shift) in [(value, 0), (root, constant)] {
            let old = self.stored(program, value);
            let new = (old.0.max(low - shift), old.1.min(high - shift));
            // An empty interval means code that never runs, which may keep the facts that it had.
            if new != old && new.0 <= new.1 {
                self.undo.push(Undo::Interval(value, self.intervals[value].replace(new)));
            }
        }
    }

    /// Records that `a - b <= bound`.
    pub fn order(&mut self, program: &Program, a: Value, b: Value, bound: i128) {
        let (of_a, of_b) = (self.interval(program, a), self.interval(program, b));
        self.narrow(program, a, (of_a.0, of_b.1 + bound));
        self.narrow(program, b, (of_a.0 - bound, of_b.1));
        let ((a, a_shift), (b, b_shift)) = (self.linear(program, a), self.linear(program, b));
        if a != b && program.as_const(a).is_none() && program.as_const(b).is_none() {
            self.differences[a].push((b, bound - a_shift + b_shift));
            self.undo.push(Undo::Difference(a));
        }
    }

    pub fn assume(&mut self, program: &Program, cond: Value, holds: bool) {
        let known = self.stored(program, cond);
        if known.0 == known.1 {
            return;
        }
        self.narrow(program, cond, (holds.into(), holds.into()));
        match self.definitions.get(cond) {
            Some(Expr::Unary(UnOp::Not, a)) => self.assume(program, a, !holds),
            Some(Expr::Binary(op, a, b)) if op == if holds { BinOp::And } else { BinOp::Or } => {
                self.assume(program, a, holds);
                self.assume(program, b, holds);
            }
            Some(Expr::Compare(op, a, b)) if program.ty(a).is_int() => match (op, holds) {
                (CmpOp::Lt, true) => self.order(program, a, b, -1),
                (CmpOp::Le, true) => self.order(program, a, b, 0),
                (CmpOp::Lt, false) => self.order(program, b, a, 0),
                (CmpOp::Le, false) => self.order(program, b, a, -1),
                (CmpOp::Eq, true) | (CmpOp::Ne, false) => {
                    [(a, b), (b, a)].into_iter().for_each(|(a, b)| self.order(program, a, b, 0))
                }
                (CmpOp::Eq, false) | (CmpOp::Ne, true) => {
                    for (a, b) in [(a, b), (b, a)] {
                        if self.at_most(program, a, b, 0) {
                            self.order(program, a, b, -1);
                        }
                    }
                }
            },
            _ => {}
        }
    }
}

fn binary_interval(op: BinOp, a: Interval, b: Interval, ty: Ty) -> Option<Interval> {
    let corners = |apply: fn(i128, i128) -> Option<i128>| {
        let values = [apply(a.0, b.0)?, apply(a.0, b.1)?, apply(a.1, b.0)?, apply(a.1, b.1)?];
        values.iter().copied().min().zip(values.iter().copied().max())
    };
    let is_count = b.0 >= 0 && b.1 < ty.bits().into();
    match op {
        BinOp::Add => Some((a.0 + b.0, a.1 + b.1)),
        BinOp::Sub => Some((a.0 - b.1, a.1 - b.0)),
        BinOp::Mul => corners(i128::checked_mul),
        BinOp::Min => Some((a.0.min(b.0), a.1.min(b.1))),
        BinOp::Max => Some((a.0.max(b.0), a.1.max(b.1))),
        BinOp::Div if b.0 > 0 => corners(i128::checked_div),
        BinOp::FloorDiv if b.0 > 0 => corners(i128::checked_div_euclid),
        BinOp::Mod if b.0 > 0 => Some((0, b.1 - 1)),
        BinOp::Rem if b.0 > 0 => Some((if a.0 < 0 { 1 - b.1 } else { 0 }, b.1 - 1)),
        BinOp::And => [a, b].into_iter().filter(|side| side.0 >= 0).map(|side| (0, side.1)).min(),
        BinOp::Or | BinOp::Xor if a.0 >= 0 && b.0 >= 0 => {
            Some((0, (a.1.max(b.1) as u128 + 1).next_power_of_two() as i128 - 1))
        }
        BinOp::Shl if is_count => corners(|x, count| x.checked_mul(1 << count)),
        BinOp::Shr if is_count => corners(|x, count| Some(x >> count)),
        _ => None,
    }
}
