//! Instructions, and the ways to walk them.

use smallvec::SmallVec;

use crate::{ArrayId, FuncId, GroupOp, Label, Site, Ty, Value};

pub type Values = SmallVec<[Value; 4]>;

/// The result has the operand's type. Everything from `Sqrt` on takes a float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnOp {
    Neg,
    Abs,
    /// Flips every bit, which for `u1` is the logical not.
    Not,
    Popcount,
    LeadingZeros,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// To the nearest whole number, halves away from zero.
    Round,
    /// To the nearest whole number, halves to the even one.
    RoundEven,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Tanh,
    Exp,
    Log,
}

/// Both operands and the result have one type. Integers wrap, and no operation traps: a pass adds the checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinOp {
    Add,
    Sub,
    Mul,
    /// Rounds an integer quotient towards zero.
    Div,
    /// The remainder with the sign of the dividend, as in C.
    Rem,
    /// Python's `//`.
    FloorDiv,
    /// Python's `%`.
    Mod,
    /// If one operand is NaN, the result is the other. So for `Max`.
    Min,
    Max,
    Pow,
    Atan2,
    And,
    Or,
    Xor,
    /// The count is taken modulo the width. So for `Shr`.
    Shl,
    /// Arithmetic for signed types and logical for unsigned ones.
    Shr,
}

impl BinOp {
    /// Whether the operation is commutative and, rounding aside, associative: those that atomics and reductions take.
    pub fn is_reduction(self) -> bool {
        use BinOp::*;
        matches!(self, Add | Mul | Min | Max | And | Or | Xor)
    }

    pub fn is_division(self) -> bool {
        matches!(self, BinOp::Div | BinOp::Rem | BinOp::FloorDiv | BinOp::Mod)
    }
}

/// With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CmpOp {
    Eq,
    Ne,
    Lt,
    Le,
}

/// A computation with one result and no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Unary(UnOp, Value),
    Binary(BinOp, Value, Value),
    Compare(CmpOp, Value, Value),
    Select(Value, Value, Value),
    /// `a * b + c`, rounded once.
    Fma(Value, Value, Value),
    /// A float whose whole part does not fit the integer type gives some value of that type.
    Cast(Ty, Value),
    Bitcast(Ty, Value),
}

/// One element of an array: an index of any integer type for each axis, counted from zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub array: ArrayId,
    pub indices: Values,
}

impl Place {
    pub fn new(array: ArrayId, indices: impl IntoIterator<Item = Value>) -> Place {
        Place { array, indices: indices.into_iter().collect() }
    }

    /// The only element of an array with no axes.
    pub fn scalar(array: ArrayId) -> Place {
        Place { array, indices: Values::new() }
    }
}

/// Why a launch stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Cause {
    /// The values are the indices, then the extents.
    Bounds,
    DivisionByZero,
    /// An integer was raised to a negative power.
    NegativeExponent,
    /// A check of the program's author, whose site says what it means.
    Assertion,
    /// The value, if there is one, is how deep a GPU's calls may nest.
    Recursion,
    /// The driver ended a loop whose condition still held.
    LoopCutShort,
    Interrupted,
    /// A sparse field has no room. The value, if there is one, is the most that its list holds.
    Capacity,
}

impl Cause {
    /// Every cause, in the order of the discriminants.
    pub const ALL: [Cause; 8] = {
        use Cause::*;
        [Bounds, DivisionByZero, NegativeExponent, Assertion, Recursion, LoopCutShort, Interrupted, Capacity]
    };
}

/// `index` counts from `begin` up to `end`, which it does not reach. All three have one integer type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub index: Value,
    pub begin: Value,
    pub end: Value,
}

/// A serial loop. The body yields whether to go on, then the next value of each of `carried`. The results are the last
/// values yielded, or `inits` if the range is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub range: Option<Range>,
    pub carried: Vec<Value>,
    pub inits: Vec<Value>,
    pub body: Block,
}

/// A loop nest whose iterations may run in any order, or at once. The last range should be the one that walks memory
/// most closely. The body yields one value for each reduction, and the results combine them over all iterations.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parallel {
    pub ranges: Vec<Range>,
    pub reductions: Vec<BinOp>,
    pub body: Block,
    /// Set by a CPU's scheduler, on a loop with one range.
    pub lanes: Option<Lanes>,
}

/// How to run a loop with one iteration in each SIMD lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lanes {
    pub width: u32,
    pub tail: Tail,
    /// Whether the loop may run so long that it must look out for interrupts.
    pub polls: bool,
}

/// What becomes of the iterations that do not fill a last vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tail {
    /// Promises that there are none.
    None,
    Masked,
    /// Vectors overlap. Promises that an iteration may run twice, and that the range is empty or fills a vector.
    Overlap,
}

/// How the threads of a GPU work together. No access moves across one of these. A kernel may hold `Fence`, `Group`
/// and, on a CPU too, `CompareExchange`. Only the GPU lowering makes the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ThreadOp {
    /// Waits for every thread of the group. It stands at the top level of the body.
    Barrier,
    /// Makes this thread's earlier accesses visible to all threads before its later ones.
    Fence,
    /// A load that sees what other threads, or the host, have written meanwhile.
    Poll(Place),
    /// Stores the second integer if the element equals the first, in one step, and gives what the element held.
    CompareExchange(Place, Value, Value),
    /// In a parallel loop that runs in groups of `size` consecutive iterations.
    Group { size: u32, op: GroupOp, args: Values },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Pure(Expr),
    /// Starts the life of a local array, filled with zeros.
    Declare(ArrayId),
    Load(Place),
    Store(Place, Value),
    /// Combines the value into the element in one step, and gives what the element held.
    Atomic(BinOp, Place, Value),
    /// Uniform in [0, 1) for a float, and over all values for an integer.
    Random(Ty),
    /// Stops the launch, and reports the values, unless `cond` holds.
    Check {
        cond: Value,
        cause: Cause,
        values: Values,
    },
    /// Tells the optimiser that a condition holds. It generates no code.
    Assume(Value),
    /// Reports the values. The site says how to print them.
    Print(Values),
    /// The results are what the chosen arm yields.
    If {
        cond: Value,
        arms: Box<[Block; 2]>,
    },
    Loop(Box<Loop>),
    /// One that is not at the top level of a kernel runs serially.
    Parallel(Box<Parallel>),
    /// A block that `Leave` can exit. Both are gone after the first pass.
    Scope(Label, Box<Block>),
    /// Jumps to the end of an enclosing scope: `break`, `continue` and `return`. It cannot leave a parallel loop, or a
    /// block whose yields are used.
    Leave(Label),
    Call(FuncId, Values),
    Thread(ThreadOp),
}

/// Writes the shared and the mutable form of an accessor from one match.
macro_rules! accessors {
    ($operands:ident, $bound:ident, $blocks:ident, $place:ident, $iter:ident, $from:ident, $($mut:tt)?) => {
        /// Visits the values that the operation reads itself, and not those in its blocks.
        pub fn $operands(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Value)) {
            match self {
                Op::Pure(Expr::Unary(_, a) | Expr::Cast(_, a) | Expr::Bitcast(_, a)) => visit(a),
                Op::Pure(Expr::Binary(_, a, b) | Expr::Compare(_, a, b)) => [a, b].into_iter().for_each(visit),
                Op::Pure(Expr::Select(a, b, c) | Expr::Fma(a, b, c)) => [a, b, c].into_iter().for_each(visit),
                Op::Load(place) | Op::Thread(ThreadOp::Poll(place)) => place.indices.$iter().for_each(visit),
                Op::Thread(ThreadOp::CompareExchange(place, expected, new)) => {
                    place.indices.$iter().chain([expected, new]).for_each(visit)
                }
                Op::Store(place, value) | Op::Atomic(_, place, value) => {
                    place.indices.$iter().chain([value]).for_each(visit)
                }
                Op::Check { cond, values, .. } => values.$iter().chain([cond]).for_each(visit),
                Op::Assume(cond) | Op::If { cond, .. } => visit(cond),
                Op::Thread(ThreadOp::Group { args, .. }) => args.$iter().for_each(visit),
                Op::Print(values) | Op::Call(_, values) => values.$iter().for_each(visit),
                Op::Loop(l) => {
                    let bounds = l.range.$iter().flat_map(|r| [&$($mut)? r.begin, &$($mut)? r.end]);
                    bounds.chain(l.inits.$iter()).for_each(visit)
                }
                Op::Parallel(p) => p.ranges.$iter().flat_map(|r| [&$($mut)? r.begin, &$($mut)? r.end]).for_each(visit),
                Op::Declare(_) | Op::Random(_) | Op::Scope(..) | Op::Leave(_) | Op::Thread(_) => {}
            }
        }

        /// Visits the values that the operation defines for its blocks: indices and carried values.
        pub fn $bound(&$($mut)? self, visit: impl FnMut(&$($mut)? Value)) {
            match self {
                Op::Loop(l) => l.range.$iter().map(|r| &$($mut)? r.index).chain(l.carried.$iter()).for_each(visit),
                Op::Parallel(p) => p.ranges.$iter().map(|r| &$($mut)? r.index).for_each(visit),
                _ => {}
            }
        }

        pub fn $blocks(&$($mut)? self) -> &$($mut)? [Block] {
            match self {
                Op::If { arms, .. } => &$($mut)? arms[..],
                Op::Loop(l) => std::slice::$from(&$($mut)? l.body),
                Op::Parallel(p) => std::slice::$from(&$($mut)? p.body),
                Op::Scope(_, body) => std::slice::$from(&$($mut)? **body),
                _ => &$($mut)? [],
            }
        }

        pub fn $place(&$($mut)? self) -> Option<&$($mut)? Place> {
            match self {
                Op::Load(place) | Op::Store(place, _) | Op::Atomic(_, place, _) => Some(place),
                Op::Thread(ThreadOp::Poll(place) | ThreadOp::CompareExchange(place, ..)) => Some(place),
                _ => None,
            }
        }
    };
}

impl Op {
    accessors!(operands, bound, blocks, place, iter, from_ref,);
    accessors!(operands_mut, bound_mut, blocks_mut, place_mut, iter_mut, from_mut, mut);

    /// The array that the operation declares or accesses.
    pub fn array(&self) -> Option<ArrayId> {
        match self {
            Op::Declare(array) => Some(*array),
            _ => self.place().map(|place| place.array),
        }
    }

    pub fn array_mut(&mut self) -> Option<&mut ArrayId> {
        match self {
            Op::Declare(array) => Some(array),
            _ => self.place_mut().map(|place| &mut place.array),
        }
    }

    /// The array whose contents the operation changes.
    pub fn written(&self) -> Option<ArrayId> {
        self.array().filter(|_| !matches!(self, Op::Load(_)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub results: Values,
    pub site: Site,
}

impl Inst {
    /// Visits this instruction and all inside it, outermost first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        visit(self);
        self.op.blocks().iter().for_each(|block| block.walk(visit));
    }

    /// Visits every value that is read by this instruction or inside it.
    pub fn uses(&self, visit: &mut impl FnMut(Value)) {
        self.walk(&mut |inst| {
            inst.op.operands(|&value| visit(value));
            inst.op.blocks().iter().flat_map(|block| &block.yields).for_each(|&value| visit(value));
        });
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub insts: Vec<Inst>,
    pub yields: Vec<Value>,
}

impl Block {
    /// Visits every instruction at any depth, outermost first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        self.insts.iter().for_each(|inst| inst.walk(visit));
    }

    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Inst)) {
        for inst in &mut self.insts {
            visit(inst);
            inst.op.blocks_mut().iter_mut().for_each(|block| block.walk_mut(visit));
        }
    }

    /// Visits every value that is read at any depth.
    pub fn uses(&self, visit: &mut impl FnMut(Value)) {
        self.insts.iter().for_each(|inst| inst.uses(visit));
        self.yields.iter().for_each(|&value| visit(value));
    }

    /// The number of instructions at any depth that pass the test.
    pub fn count(&self, mut test: impl FnMut(&Op) -> bool) -> usize {
        let mut count = 0;
        self.walk(&mut |inst| count += usize::from(test(&inst.op)));
        count
    }

    pub fn any(&self, mut test: impl FnMut(&Op) -> bool) -> bool {
        fn search(block: &Block, test: &mut impl FnMut(&Op) -> bool) -> bool {
            block.insts.iter().any(|inst| test(&inst.op) || inst.op.blocks().iter().any(|inner| search(inner, test)))
        }
        search(self, &mut test)
    }
}
