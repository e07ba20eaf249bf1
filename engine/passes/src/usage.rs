//! Side tables that say how a block defines and uses values and arrays.

use fieldnote_ir::{ArrayId, BinOp, Block, Builder, EntitySet, Expr, Op, Program, Range, SecondaryMap, Value};

/// The expression that defines each value that a pure instruction defines.
#[derive(Default)]
pub struct Definitions(SecondaryMap<Value, Option<Expr>>);

impl Definitions {
    pub fn of(block: &Block) -> Definitions {
        let mut definitions = Definitions::default();
        block.walk(&mut |inst| {
            if let Op::Pure(expr) = inst.op {
                definitions.set(inst.results[0], expr);
            }
        });
        definitions
    }

    pub fn get(&self, value: Value) -> Option<Expr> {
        self.0[value]
    }

    pub fn set(&mut self, value: Value, expr: Expr) {
        self.0[value] = Some(expr);
    }

    /// Whether a value is a loop's index plus something that is not `varying`.
    pub fn follows(&self, value: Value, index: Value, varying: &EntitySet<Value>) -> bool {
        match self.get(value) {
            Some(Expr::Binary(BinOp::Add, a, b)) if !varying.contains(a) => self.follows(b, index, varying),
            Some(Expr::Binary(BinOp::Add | BinOp::Sub, a, b)) => {
                !varying.contains(b) && self.follows(a, index, varying)
            }
            _ => value == index,
        }
    }

    /// Emits a value, made of binary operations on a loop's index, as it is in the first iteration.
    pub fn at_begin(&self, b: &mut Builder, value: Value, range: &Range) -> Value {
        match self.get(value) {
            Some(Expr::Binary(op, x, y)) => {
                let [x, y] = [x, y].map(|operand| self.at_begin(b, operand, range));
                b.binary(op, x, y)
            }
            _ if value == range.index => range.begin,
            _ => value,
        }
    }

    /// Writes an integer as another plus a constant, which may be zero. The sum may wrap.
    pub fn split_constant(&self, program: &Program, value: Value) -> (Value, i128) {
        match self.get(value) {
            Some(Expr::Binary(BinOp::Add, root, constant)) => {
                program.as_int(constant).map_or((value, 0), |it| (root, it))
            }
            _ => (value, 0),
        }
    }
}

pub fn use_counts(block: &Block) -> SecondaryMap<Value, u32> {
    let mut counts = SecondaryMap::new();
    block.uses(&mut |value| counts[value] += 1);
    counts
}

/// The values that are defined inside a block, at any depth.
pub fn defined_in(block: &Block) -> EntitySet<Value> {
    let mut defined = EntitySet::new();
    block.walk(&mut |inst| {
        defined.extend(inst.results.iter().copied());
        inst.op.bound(|&value| defined.extend([value]));
    });
    defined
}

/// The variables that are declared inside a block, at any depth.
pub fn defined_arrays(block: &Block) -> EntitySet<ArrayId> {
    let mut declared = EntitySet::new();
    block.walk(&mut |inst| declared.extend(inst.op.written().filter(|_| matches!(inst.op, Op::Declare(_)))));
    declared
}

/// The arrays that a block may write, each once. A call may write any global array, and so may other threads.
pub fn written_in(program: &Program, block: &Block) -> Vec<ArrayId> {
    let mut written = Vec::new();
    block.walk(&mut |inst| match inst.op {
        Op::Call(..) | Op::Thread(_) => written.extend(program.globals()),
        _ => written.extend(inst.op.written()),
    });
    written.sort();
    written.dedup();
    written
}

/// The local arrays that a block writes but does not declare.
pub fn outer_locals_written(program: &Program, block: &Block) -> Vec<ArrayId> {
    let (mut seen, mut written) = (rustc_hash::FxHashSet::default(), Vec::new());
    block.walk(&mut |inst| {
        if let Some(array) = inst.op.written().filter(|&array| program.is_local(array) && seen.insert(array))
            && !matches!(inst.op, Op::Declare(_))
        {
            written.push(array);
        }
    });
    written
}
