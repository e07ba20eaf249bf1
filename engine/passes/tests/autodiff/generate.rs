//! Random kernels over `f64` arrays of one shape. They have no race: an iteration of a parallel loop writes only its
//! own row of one array, or sums into another, and reads anywhere in the rest.

use fastrand::Rng;
use fieldnote_ir::*;

pub const ARRAYS: usize = 4;
pub const SHAPE: [usize; 2] = [3, 4];

pub fn generate(seed: u64) -> Program {
    let mut g = Generator { rng: Rng::with_seed(seed), ..Default::default() };
    for group in 0..ARRAYS as u32 {
        let axes = vec![g.b.axis(SHAPE[0] as u64, SHAPE[1] as i64), g.b.axis(SHAPE[1] as u64, 1)];
        g.arrays.push(g.b.global(Ty::F64, axes, group, true));
    }
    g.integers.push(g.b.param(Ty::I32));
    g.declare();
    for _ in 0..g.rng.usize(1..=3) {
        if g.rng.u8(..3) == 0 { g.statements(2) } else { g.parallel() }
    }
    let (value, place) = (g.value(2), g.element(g.arrays[ARRAYS - 1]));
    g.b.atomic(BinOp::Add, place, value);
    g.b.finish(Vec::new())
}

/// What an iteration of the open parallel loop may do.
#[derive(Clone, Copy)]
struct Rights {
    row: Value,
    own: ArrayId,
    tally: (BinOp, ArrayId),
    /// A variable of the kernel that it may combine into.
    total: (BinOp, ArrayId),
    /// How many of the variables are the kernel's.
    outer: usize,
}

#[derive(Default)]
struct Generator {
    b: Builder,
    rng: Rng,
    arrays: Vec<ArrayId>,
    rights: Option<Rights>,
    // What is in scope.
    integers: Vec<Value>,
    variables: Vec<ArrayId>,
    labels: Vec<Label>,
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn index(&mut self, extent: usize) -> Value {
        let shift = self.rng.usize(..extent) as i128;
        if self.rng.bool() {
            return self.b.int(Ty::I32, shift);
        }
        let base = self.pick(&self.integers.clone());
        let sum = self.b.with_int(BinOp::Add, base, shift);
        self.b.with_int(BinOp::Mod, sum, extent as i128)
    }

    fn element(&mut self, array: ArrayId) -> Place {
        let own_row = self.rights.filter(|rights| rights.own == array).map(|rights| rights.row);
        let row = own_row.unwrap_or_else(|| self.index(SHAPE[0]));
        Place::new(array, [row, self.index(SHAPE[1])])
    }

    fn component(&mut self, variable: ArrayId) -> Place {
        Place::new(variable, [self.index(2)])
    }

    fn declare(&mut self) {
        let variable = self.b.local(Ty::F64, &[2]);
        for position in 0..2 {
            let (index, value) = (self.b.int(Ty::I32, position), self.value(1));
            self.b.store(Place::new(variable, [index]), value);
        }
        self.variables.push(variable);
    }

    fn leaf(&mut self) -> Value {
        let is_free = |array: &ArrayId| self.rights.is_none_or(|it| it.tally.1 != *array && it.total.1 != *array);
        let [arrays, variables] =
            [&self.arrays, &self.variables].map(|all| all.iter().copied().filter(is_free).collect::<Vec<_>>());
        let place = match self.rng.u8(..8) {
            0 => return self.b.float(Ty::F64, self.rng.f64() * 2.0 - 1.0),
            1..5 if !variables.is_empty() => {
                let variable = self.pick(&variables);
                self.component(variable)
            }
            // Most reads are of the first arrays and most writes to the last, so that few values are lost.
            _ => {
                let array =
                    arrays[self.rng.usize(..arrays.len()).min(self.rng.usize(..arrays.len())) * self.rng.usize(..2)];
                self.element(array)
            }
        };
        self.b.load(place)
    }

    fn positive(&mut self, value: Value) -> Value {
        let square = self.b.mul(value, value);
        self.b.with_int(BinOp::Add, square, 1)
    }

    fn condition(&mut self) -> Value {
        let (a, b) = (self.value(1), self.value(1));
        self.b.lt(a, b)
    }

    fn value(&mut self, depth: u32) -> Value {
        use {BinOp::*, UnOp::*};
        if depth == 0 {
            return self.leaf();
        }
        let (x, choice) = (self.value(depth - 1), self.rng.u8(..12));
        let y = if choice < 4 { x } else { self.value(depth - 1) };
        let (op, argument) = match choice {
            0 | 1 => (self.pick(&[Neg, Abs, Sin, Cos, Tanh, Floor]), x),
            2 => (self.pick(&[Sqrt, Log]), self.positive(x)),
            3 => {
                let small = self.b.unary(Sin, x);
                (self.pick(&[Tan, Asin, Acos, Exp]), self.b.with_int(Div, small, 2))
            }
            4 => {
                let (op, divisor) = (self.pick(&[Div, Div, Mod, Rem, Atan2]), self.positive(y));
                return self.b.binary(op, x, divisor);
            }
            5 => {
                let (base, exponent) = (self.positive(x), self.b.unary(Sin, y));
                return self.b.binary(Pow, base, exponent);
            }
            6 => {
                // The side that is not chosen is NaN.
                let (half, root) = (self.b.float(Ty::F64, 0.1), self.b.unary(Sqrt, x));
                let (is_safe, product) = (self.b.lt(half, x), self.b.mul(root, y));
                return self.b.select(is_safe, product, y);
            }
            _ => {
                let op = self.pick(&[Add, Sub, Mul, Mul, Min, Max]);
                return self.b.binary(op, x, y);
            }
        };
        self.b.unary(op, argument)
    }

    fn nested(&mut self, fill: impl FnOnce(&mut Generator)) -> Block {
        let marks = [self.integers.len(), self.variables.len(), self.labels.len()];
        self.b.open();
        fill(self);
        self.integers.truncate(marks[0]);
        self.variables.truncate(marks[1]);
        self.labels.truncate(marks[2]);
        self.b.close(Vec::new())
    }

    fn scope(&mut self, fill: impl FnOnce(&mut Generator, Label)) {
        let label = self.b.label();
        let body = self.nested(|g| {
            g.labels.push(label);
            fill(g, label);
        });
        self.b.scope(label, body);
    }

    fn leave_if(&mut self, cond: Value, label: Label) {
        let arm = self.nested(|g| g.b.leave(label));
        self.b.branch(cond, arm, Block::default());
    }

    fn write(&mut self, op: BinOp, place: Place, value: Value) {
        if self.rng.bool() {
            self.b.store(place, value);
        } else {
            self.b.atomic(op, place, value);
        }
    }

    fn statements(&mut self, depth: u32) {
        (0..self.rng.usize(1..=4)).for_each(|_| self.statement(depth));
    }

    fn statement(&mut self, depth: u32) {
        let (value, op) = (self.value(2), self.pick(&[BinOp::Add, BinOp::Add, BinOp::Mul, BinOp::Max]));
        // Bounded, so that long loops stay finite.
        let value = self.b.unary(UnOp::Sin, value);
        match (self.rng.u8(..if depth == 0 { 8 } else { 12 }), self.rights) {
            (0, _) => self.declare(),
            (1..4, rights) => {
                let variable = self.variables[self.rng.usize(rights.map_or(0, |it| it.outer)..self.variables.len())];
                let place = self.component(variable);
                self.write(op, place, value);
            }
            (4, Some(Rights { tally: (op, array), .. })) => {
                let place = self.element(array);
                self.b.atomic(op, place, value);
            }
            (5, Some(Rights { total: (op, variable), .. })) => {
                let place = self.component(variable);
                self.b.atomic(op, place, value);
            }
            (6, _) if !self.labels.is_empty() => {
                let (cond, label) = (self.condition(), self.pick(&self.labels.clone()));
                self.leave_if(cond, label);
            }
            (4..8, rights) => {
                let array = rights.map_or(self.arrays[self.rng.usize(1..ARRAYS)], |it| it.own);
                let place = self.element(array);
                self.write(op, place, value);
            }
            (8 | 9, _) => {
                let cond = self.condition();
                let [then, otherwise] = [(); 2].map(|()| self.nested(|g| g.statements(depth - 1)));
                self.b.branch(cond, then, otherwise);
            }
            _ => self.scope(|g, label| g.serial(depth, label)),
        }
    }

    fn serial(&mut self, depth: u32, exit: Label) {
        let (begin, length) = (self.index(3), self.pick(&[0, 1, 2, 3, 10, 12, 19]));
        let end = self.b.with_int(BinOp::Add, begin, length);
        let range = self.rng.bool().then(|| self.b.range(begin, end));
        let counter = Place::scalar(self.b.local(Ty::I32, &[]));
        let body = self.nested(|g| {
            let index = range.map(|range| range.index).unwrap_or_else(|| {
                let one = g.b.int(Ty::I32, 1);
                let count = g.b.atomic(BinOp::Add, counter, one);
                let is_done = g.b.le(end, count);
                g.leave_if(is_done, exit);
                count
            });
            g.integers.push(index);
            g.scope(|g, _| g.statements(depth - 1));
        });
        self.b.repeat(range, body);
    }

    fn parallel(&mut self) {
        let [begin, end] = [0, SHAPE[0] as i128].map(|bound| self.b.int(Ty::I32, bound));
        let range = self.b.range(begin, end);
        let mut targets = self.arrays[1..].to_vec();
        self.rng.shuffle(&mut targets);
        let [first, second] =
            [(); 2].map(|()| self.pick(&[BinOp::Add, BinOp::Add, BinOp::Add, BinOp::Min, BinOp::Mul]));
        let (total, outer) = ((second, self.pick(&self.variables.clone())), self.variables.len());
        self.rights = Some(Rights { row: range.index, own: targets[0], tally: (first, targets[1]), total, outer });
        let body = self.nested(|g| {
            g.integers.push(range.index);
            g.declare();
            g.statements(2);
            g.statements(0);
        });
        self.rights = None;
        self.b.parallel(vec![range], body);
    }
}
