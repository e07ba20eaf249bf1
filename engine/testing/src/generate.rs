//! The generator of kernels. An iteration reads the inputs anywhere, reads and writes only its own cell of the outputs,
//! and adds to the tallies with integer atomics, so every order of iterations gives the same outcome.

use fastrand::Rng;
use fieldnote_ir::*;
use fieldnote_runtime::Layout;

use crate::Case;

const NUMBERS: [Ty; 16] = {
    use Ty::*;
    [I32, I32, I32, I32, F32, F32, F32, F64, U1, I8, U8, I16, U16, U32, I64, U64]
};

pub fn generate(seed: u64) -> Case {
    let mut g = Generator { b: Builder::default(), rng: Rng::with_seed(seed), ..Default::default() };
    let rank = g.rng.usize(1..=3);
    let longest = [[200, 0, 0], [5, 70, 0], [3, 11, 20]][rank - 1];
    let shape: Vec<u64> = longest[..rank]
        .iter()
        .map(|&most| if g.rng.u8(..5) == 0 { most.min(32) } else { g.rng.u64(1..=most) })
        .collect();
    let is_dynamic = g.rng.u8(..3) == 0;
    g.extents = shape.iter().map(|&extent| g.size(Ty::I32, extent as i128, is_dynamic)).collect();
    for _ in 0..2 {
        let (input, output) = (g.pick(&NUMBERS), g.pick(&NUMBERS));
        let (input, output) = (g.array(input, &shape, is_dynamic), g.array(output, &shape, is_dynamic));
        g.inputs.push(input);
        g.outputs.push(output);
        let (op, ty) = (
            g.pick(&[BinOp::Add, BinOp::Add, BinOp::Add, BinOp::Min, BinOp::Max, BinOp::Xor]),
            g.pick(&[Ty::I32, Ty::I32, Ty::U32, Ty::I64]),
        );
        let tally = g.array(ty, &shape, is_dynamic);
        g.tallies.push((op, tally));
    }
    for ty in [Ty::I32, Ty::F32] {
        let constant = g.constant(ty);
        g.params.push(constant);
        let param = g.b.param(ty);
        g.values.push(param);
    }
    g.total = g.b.local(Ty::I32, &[]);
    // Most mistakes show in a small kernel, and many of those can be tried for the price of a large one.
    let is_large = g.rng.u8(..12) == 0;
    for _ in 0..if is_large { g.rng.usize(1..=2) } else { 1 } {
        if is_large || g.rng.u8(..8) == 0 {
            g.statements(2, 1);
        }
        g.parallel(is_large);
    }
    let mut results = vec![g.b.load(Place::scalar(g.total))];
    results.extend(is_large.then(|| g.any_value(2)));
    Case { program: g.b.finish(results), arrays: g.arrays, params: g.params }
}

#[derive(Default)]
struct Generator {
    b: Builder,
    rng: Rng,
    arrays: Vec<(Layout, Vec<u8>)>,
    params: Vec<Const>,
    extents: Vec<Value>,
    inputs: Vec<ArrayId>,
    outputs: Vec<ArrayId>,
    tallies: Vec<(BinOp, ArrayId)>,
    /// A variable of the kernel that the parallel loops add to.
    total: ArrayId,
    // What is in scope.
    values: Vec<Value>,
    variables: Vec<ArrayId>,
    labels: Vec<Label>,
    /// The indices of the parallel loop, inside it.
    cell: Vec<Value>,
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn constant(&mut self, ty: Ty) -> Const {
        match self.rng.u8(..12) {
            0 if ty.is_float() => Const::float(ty, self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e6])),
            _ if ty.is_float() => Const::float(ty, f64::from(self.rng.i32(-40..40)) / 8.0),
            0 => Const::int(ty, self.pick(&[ty.limits().0, ty.limits().1])),
            1 => Const::from_bits(ty, self.rng.u64(..)),
            _ => Const::from_bits(ty, self.rng.i64(-3..10) as u64),
        }
    }

    fn size(&mut self, ty: Ty, size: i128, is_dynamic: bool) -> Value {
        if is_dynamic {
            self.params.push(Const::int(ty, size));
        }
        if is_dynamic { self.b.extent_param(ty) } else { self.b.int(ty, size) }
    }

    /// An array of the kernel's shape, with one more axis for components.
    fn array(&mut self, ty: Ty, shape: &[u64], is_dynamic: bool) -> ArrayId {
        let components = self.pick(&[1, 1, 2, 3, 4, 6]);
        let mut order: Vec<usize> = (0..shape.len()).collect();
        let layout = match self.rng.u8(..5) {
            0 | 1 => Layout::contiguous(ty, &[shape, &[components]].concat()),
            choice => {
                if choice == 2 {
                    self.rng.shuffle(&mut order);
                }
                Layout::field(ty, shape, &[components], Some(&order))
            }
        };
        let mut extents = self.extents.clone();
        extents.push(self.b.int(Ty::I32, components.into()));
        let axis = |(extent, &stride): (Value, &i64)| Axis {
            extent,
            stride: self.size(Ty::I64, stride.into(), is_dynamic && stride > 4),
        };
        let axes = extents.into_iter().zip(&layout.strides).map(axis).collect();
        let mut bytes = vec![0; layout.span().end as usize];
        bytes.chunks_mut(ty.bytes()).for_each(|element| self.constant(ty).write(element));
        self.arrays.push((layout, bytes));
        let array = self.b.global(ty, axes, self.arrays.len() as u32, self.rng.u8(..6) > 0);
        self.b.arrays[array].padded = self.rng.bool();
        array
    }

    /// Runs `fill` in a block of its own, and forgets what that defined.
    fn nested(&mut self, fill: impl FnOnce(&mut Self) -> Vec<Value>) -> Block {
        let (values, variables, labels) = (self.values.len(), self.variables.len(), self.labels.len());
        self.b.open();
        let yields = fill(self);
        self.values.truncate(values);
        self.variables.truncate(variables);
        self.labels.truncate(labels);
        self.b.close(yields)
    }

    fn parallel(&mut self, is_large: bool) {
        let mut ranges = Vec::new();
        for extent in self.extents.clone() {
            let (first, shortfall) = (self.pick(&[0, 0, 0, 1]), self.pick(&[0, 0, 0, 1, 2]));
            let (begin, end) = (self.b.int(Ty::I32, first), self.b.with_int(BinOp::Sub, extent, shortfall));
            ranges.push(self.b.range(begin, end));
        }
        // Outer variables may not be assigned here, but what they hold now may be used.
        let outer = std::mem::take(&mut self.variables);
        self.cell = ranges.iter().map(|range| range.index).collect();
        let body = self.nested(|g| {
            g.values.extend(g.cell.clone());
            g.scope(|g| {
                // Now and then a body is so long that it is cut into functions.
                let count = if g.rng.u8(..40) == 0 { 90 } else { g.rng.usize(1..8) };
                let (count, depth) = if is_large { (count, 3) } else { (g.rng.usize(..3), 2) };
                if g.rng.u8(..3) == 0 {
                    g.declare();
                }
                g.statements(count, depth);
                g.write_output();
            });
            Vec::new()
        });
        self.b.parallel(ranges, body);
        (self.cell, self.variables) = (Vec::new(), outer);
        let total = self.b.load(Place::scalar(self.total));
        self.values.push(total);
    }

    fn scope(&mut self, fill: impl FnOnce(&mut Self)) {
        let label = self.b.label();
        let body = self.nested(|g| {
            g.labels.push(label);
            fill(g);
            Vec::new()
        });
        self.b.scope(label, body);
    }

    fn statements(&mut self, count: usize, depth: u32) -> Vec<Value> {
        (0..count).for_each(|_| self.statement(depth));
        Vec::new()
    }

    fn statement(&mut self, depth: u32) {
        let (count, is_parallel) = (self.rng.usize(1..4), !self.cell.is_empty());
        match self.rng.u8(..16) {
            0 | 1 => self.declare(),
            2..=4 if !self.variables.is_empty() => {
                let place = self.variable();
                self.assign(place);
            }
            5 | 6 if is_parallel => self.write_output(),
            7 if is_parallel => {
                let (op, tally) = self.pick(&self.tallies.clone());
                let zero = self.b.int(Ty::I32, 0);
                let (op, place) = match self.rng.u8(..4) {
                    0 => (BinOp::Add, Place::scalar(self.total)),
                    1 => (op, Place::new(tally, vec![zero; self.extents.len() + 1])),
                    _ => (op, self.anywhere(tally)),
                };
                let value = self.value(self.b.arrays[place.array].ty, 2);
                self.b.atomic(op, place, value);
            }
            8..=10 if depth > 0 => {
                let cond = self.condition();
                let counts = [count, self.rng.usize(..2)];
                let [then, otherwise] = counts.map(|count| self.nested(|g| g.statements(count, depth - 1)));
                self.b.branch(cond, then, otherwise);
            }
            14 if depth > 0 && self.rng.bool() => self.sweep(),
            11 | 12 if depth > 0 => self.serial(count + 1, depth - 1),
            13 if !self.labels.is_empty() => {
                let (cond, label) = (self.condition(), self.pick(&self.labels.clone()));
                self.leave_if(cond, label);
            }
            _ => {
                let value = self.any_value(3);
                self.values.push(value);
            }
        }
    }

    /// A variable, with some of its elements assigned.
    fn declare(&mut self) {
        let (ty, shape) = (self.pick(&NUMBERS), self.pick(&[&[][..], &[], &[3], &[2, 2], &[7], &[20]]));
        let variable = self.b.local(ty, shape);
        self.variables.push(variable);
        for _ in 0..self.rng.usize(..3) {
            let place = self.variable();
            self.assign(place);
        }
    }

    /// A boolean, which may be an `and` or an `or` that skips its second half.
    fn condition(&mut self) -> Value {
        let first = self.value(Ty::U1, 2);
        if self.rng.u8(..3) > 0 {
            return first;
        }
        let (is_and, second) = (self.rng.bool(), self.nested(|g| vec![g.condition()]));
        let decided = Block { insts: Vec::new(), yields: vec![self.b.bool(!is_and)] };
        let [then, otherwise] = if is_and { [second, decided] } else { [decided, second] };
        self.b.branch(first, then, otherwise)[0]
    }

    fn leave_if(&mut self, cond: Value, label: Label) {
        self.b.when(cond, &[], |b| {
            b.leave(label);
            Vec::new()
        });
    }

    fn serial(&mut self, count: usize, depth: u32) {
        let (mut begin, mut length) = (self.value(Ty::I32, 1), self.value(Ty::I32, 1));
        begin = self.b.with_int(BinOp::Rem, begin, 1000);
        length = self.b.with_int(BinOp::Mod, length, 6);
        let end = self.b.add(begin, length);
        let (range, is_counted) = (self.b.range(begin, end), self.rng.bool());
        self.scope(|g| {
            let counter = Place::scalar(g.b.local(Ty::I32, &[]));
            let body = g.nested(|g| {
                let (mut index, one, steps_first) = (range.index, g.b.int(Ty::I32, 1), g.rng.bool());
                if !is_counted {
                    index = if steps_first {
                        g.b.atomic(BinOp::Add, counter.clone(), one)
                    } else {
                        g.b.load(counter.clone())
                    };
                    let done = g.b.le(length, index);
                    g.leave_if(done, g.labels[g.labels.len() - 1]);
                }
                g.values.push(index);
                g.scope(|g| drop(g.statements(count, depth)));
                if !is_counted && !steps_first {
                    g.b.atomic(BinOp::Add, counter, one);
                }
                Vec::new()
            });
            g.b.repeat(is_counted.then_some(range), body);
        });
    }

    /// A serial loop along an axis of an input, which reduces it and may write it to an output.
    fn sweep(&mut self) {
        let (input, axis, zero) =
            (self.pick(&self.inputs.clone()), self.rng.usize(..self.extents.len()), self.b.int(Ty::I32, 0));
        let begin = if self.rng.bool() { self.b.int(Ty::I32, self.rng.i128(0..3)) } else { self.index(axis) };
        let (range, mut place) = (self.b.range(begin, self.extents[axis]), self.anywhere(input));
        let (op, ty) = (self.pick(&[BinOp::Add, BinOp::Max, BinOp::Xor]), self.pick(&[Ty::I32, Ty::I64, Ty::U8]));
        let total = Place::scalar(self.b.local(ty, &[]));
        let body = self.nested(|g| {
            g.values.push(range.index);
            place.indices[axis] = range.index;
            let value = g.b.load(place.clone());
            g.values.push(value);
            let (value, cond) = (g.convert(value, ty), g.value(Ty::U1, 1));
            g.b.when(cond, &[], |b| vec![b.atomic(op, total.clone(), value)].split_off(1));
            if g.cell.is_empty() {
                place.array = g.pick(&g.outputs.clone());
                place.indices[g.extents.len()] = zero;
                if g.rng.bool() {
                    g.recurrence(place, axis);
                } else {
                    g.assign(place);
                }
            }
            Vec::new()
        });
        self.b.repeat(Some(range), body);
        let total = self.b.load(total);
        self.values.push(total);
    }

    /// Adds to an element of an output the one before it, or the one after it.
    fn recurrence(&mut self, mut place: Place, axis: usize) {
        let (mut index, step) = (place.indices[axis], self.pick(&[1, 1, -1]));
        if step < 0 {
            let last = self.b.with_int(BinOp::Sub, self.extents[axis], 1);
            index = self.b.sub(last, index);
        }
        let mut before = place.clone();
        (before.indices[axis], place.indices[axis]) = (self.b.with_int(BinOp::Sub, index, step), index);
        let (old, own) = (self.b.load(before), self.b.load(place.clone()));
        let sum = self.b.add(old, own);
        self.b.store(place, sum);
    }

    fn assign(&mut self, place: Place) {
        let value = self.value(self.b.arrays[place.array].ty, 3);
        if self.rng.u8(..3) == 0 {
            let old = self.b.atomic(BinOp::Add, place, value);
            self.values.push(old);
        } else {
            self.b.store(place, value);
        }
    }

    fn write_output(&mut self) {
        let array = self.pick(&self.outputs.clone());
        let mut place = self.own_cell(array);
        if self.rng.bool() {
            return self.assign(place);
        }
        let components = self.b.as_int(self.b.arrays[array].axes[self.cell.len()].extent).unwrap_or(0);
        let values: Vec<Value> = (0..components).map(|_| self.value(self.b.arrays[array].ty, 2)).collect();
        for (component, value) in values.into_iter().enumerate() {
            place.indices[self.cell.len()] = self.b.int(Ty::I32, component as i128);
            self.b.store(place.clone(), value);
        }
    }

    fn component(&mut self, axis: Axis) -> Value {
        let index =
            if self.rng.u8(..3) == 0 { self.value(Ty::I32, 1) } else { self.b.int(Ty::I32, self.rng.i128(0..20)) };
        self.b.binary(BinOp::Mod, index, axis.extent)
    }

    fn variable(&mut self) -> Place {
        let array = self.pick(&self.variables.clone());
        Place::new(array, self.b.arrays[array].axes.clone().into_iter().map(|axis| self.component(axis)))
    }

    fn own_cell(&mut self, array: ArrayId) -> Place {
        let component = self.component(self.b.arrays[array].axes[self.cell.len()]);
        Place::new(array, self.cell.iter().copied().chain([component]))
    }

    fn anywhere(&mut self, array: ArrayId) -> Place {
        let mut indices: Vec<Value> = (0..self.extents.len()).map(|axis| self.index(axis)).collect();
        indices.push(self.component(self.b.arrays[array].axes[indices.len()]));
        Place::new(array, indices)
    }

    /// An index, kept in range in one of the ways that people write.
    fn index(&mut self, axis: usize) -> Value {
        let (extent, zero) = (self.extents[axis], self.b.int(Ty::I32, 0));
        let last = self.b.with_int(BinOp::Sub, extent, 1);
        let own = self.cell.get(axis).copied().unwrap_or(zero);
        let loose = match self.rng.u8(..13) {
            // Lanes that mostly agree, or mostly lie side by side.
            10 => return self.b.with_int(BinOp::FloorDiv, own, self.rng.i128(2..20)),
            11 | 12 => {
                let shift = self.value(Ty::I32, 0);
                let shift = self.b.with_int(BinOp::Rem, shift, 4);
                self.b.add(own, shift)
            }
            0..=2 => return own,
            3 => return self.b.sub(last, own),
            4 => self.value(Ty::I32, 1),
            _ => self.b.with_int(BinOp::Add, own, self.rng.i128(-2..=2)),
        };
        match self.rng.u8(..3) {
            0 => self.b.binary(BinOp::Mod, loose, extent),
            1 => {
                let low = self.b.min(last, loose);
                self.b.max(zero, low)
            }
            _ => {
                let (is_low, is_high) = (self.b.lt(loose, zero), self.b.le(extent, loose));
                let raised = self.b.select(is_low, last, loose);
                self.b.select(is_high, zero, raised)
            }
        }
    }

    /// Reads a neighbour if it exists. Now and then the guard is wrong.
    fn guarded_read(&mut self, array: ArrayId) -> Value {
        let (mut place, axis) = (self.own_cell(array), self.rng.usize(..self.cell.len()));
        let index = self.b.with_int(BinOp::Add, self.cell[axis], self.rng.i128(-2..=2));
        place.indices[axis] = index;
        let (zero, upper) = (self.b.int(Ty::I32, 0), if self.rng.u8(..12) == 0 { CmpOp::Le } else { CmpOp::Lt });
        let (above, below) = (self.b.le(zero, index), self.b.compare(upper, index, self.extents[axis]));
        let (inside, default) = (self.b.and(above, below), self.b.int(self.b.arrays[array].ty, 1));
        self.b.when(inside, &[default], |b| vec![b.load(place)])[0]
    }

    fn any_value(&mut self, depth: u32) -> Value {
        let ty = self.pick(&NUMBERS);
        self.value(ty, depth)
    }

    fn value(&mut self, ty: Ty, depth: u32) -> Value {
        let (input, output, is_parallel) =
            (self.pick(&self.inputs.clone()), self.pick(&self.outputs.clone()), !self.cell.is_empty());
        let place = match self.rng.u8(..if depth == 0 { 7 } else { 20 }) {
            0 | 1 => {
                let constant = self.constant(ty);
                return if self.rng.u8(..4) == 0 { self.b.slot(constant) } else { self.b.constant(constant) };
            }
            2 | 3 if !self.variables.is_empty() => self.variable(),
            7 | 8 => self.anywhere(input),
            9 if is_parallel => self.own_cell(output),
            10 if is_parallel => {
                let value = self.guarded_read(input);
                return self.convert(value, ty);
            }
            11.. => return self.operation(ty, depth - 1),
            _ => {
                let recent = self.values.len()
                    - 1
                    - self.rng.usize(..self.values.len()).min(self.rng.usize(..self.values.len()));
                return self.convert(self.values[recent], ty);
            }
        };
        let value = self.b.load(place);
        self.convert(value, ty)
    }

    /// A cast whose result is defined.
    fn convert(&mut self, mut value: Value, ty: Ty) -> Value {
        let from = self.b.ty(value);
        if from.is_float() && ty.is_int() {
            let [low, high] = [if ty.is_signed() { -100.0 } else { 0.0 }, 100.0].map(|bound| self.b.float(from, bound));
            value = self.b.max(value, low);
            value = self.b.min(value, high);
        }
        self.b.cast(ty, value)
    }

    fn operation(&mut self, ty: Ty, depth: u32) -> Value {
        use {BinOp::*, UnOp::*};
        if ty == Ty::U1 && self.rng.u8(..3) > 0 {
            let (a, op) = (self.any_value(depth), self.pick(&[CmpOp::Lt, CmpOp::Lt, CmpOp::Le, CmpOp::Eq, CmpOp::Ne]));
            let b = self.value(self.b.ty(a), depth);
            return self.b.compare(op, a, b);
        }
        let a = self.value(ty, depth);
        match self.rng.u8(..8) {
            0 => {
                let op = self.pick(if ty.is_float() {
                    &[Neg, Abs, Sqrt, Floor, Ceil, Trunc, Round]
                } else {
                    &[Neg, Abs, Not, Popcount, LeadingZeros]
                });
                self.b.unary(op, a)
            }
            1 => {
                let cond = self.value(Ty::U1, depth);
                let then = self.nested(|g| vec![g.value(ty, depth)]);
                self.b.branch(cond, then, Block { insts: Vec::new(), yields: vec![a] })[0]
            }
            2 => {
                let b = self.any_value(depth);
                self.convert(b, ty)
            }
            3 if ty.is_int() => {
                let (b, op, zero) =
                    (self.value(ty, depth), self.pick(&[Div, Rem, FloorDiv, Mod, Mod, Pow]), self.b.int(ty, 0));
                let is_allowed = if op == Pow { self.b.le(zero, b) } else { self.b.ne(b, zero) };
                self.b.when(is_allowed, &[a], |builder| vec![builder.binary(op, a, b)])[0]
            }
            3 => {
                // A divisor from 1 to 9 neither shows the sign of a zero nor makes a denormal.
                let (b, eight, one) = (self.value(ty, depth), self.b.float(ty, 8.0), self.b.float(ty, 1.0));
                let size = self.b.unary(Abs, b);
                let size = self.b.min(size, eight);
                let (divisor, op) = (self.b.add(size, one), self.pick(&[Div, FloorDiv, Mod]));
                self.b.binary(op, a, divisor)
            }
            _ => {
                let op = self.pick(if ty.is_float() {
                    &[Add, Sub, Mul, Min, Max]
                } else {
                    &[Add, Add, Sub, Mul, Min, Max, And, Or, Xor, Shl, Shr]
                });
                let b = self.value(ty, depth);
                self.b.binary(op, a, b)
            }
        }
    }
}
