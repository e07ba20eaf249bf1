//! Runs recursive functions in a loop, on a stack of the thread's own. Shaders have no calls that recurse, and CUDA's
//! would overflow their stack unchecked.
//!
//! The functions are cut at each call into *stretches* of code. A round of the loop offers each stretch in turn to the
//! threads that have got to it, so threads that recurse differently still move together. A value that outlives its
//! stretch has an array with an element for each depth.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use super::renaming::Renaming;
use super::report::element;
use crate::rewrite::rewrite_block;

/// The size of a thread's stack. A device sets this much aside for every thread that it can hold.
const STACK_BYTES: u64 = 8 << 10;
/// However large a call's variables are, this many calls fit.
const LEAST_DEPTH: u64 = 16;

/// The stretch of a thread whose outermost call has returned.
const DONE: usize = 0;

/// Also returns the stack's arrays, which are always written before they are read.
pub(super) fn remove(mut task: Program) -> (Program, Vec<ArrayId>) {
    if task.functions.is_empty() {
        return (task, Vec::new());
    }
    let (functions, body) = (std::mem::take(&mut task.functions), std::mem::take(&mut task.body));
    let mut b = Builder::resume(task);
    let mut machine = Machine::new(&mut b, functions.values());
    for (id, function) in functions {
        machine.function(&mut b, id, function);
    }
    let round = machine.round(&mut b);
    for &array in machine.registers.iter().chain(&machine.stack) {
        b.emit(Op::Declare(array), []);
    }
    let body = rewrite_block(&mut b, body, &mut |b, inst| {
        let Op::Call(function, args) = &inst.op else { return None };
        let (callee, mut round) = (&machine.callees[function.index()], round.clone());
        let zero = b.int(Ty::I32, 0);
        machine.push(b, callee, args, zero, DONE);
        Renaming::default().block(b, &mut round);
        b.emit(Op::Loop(Box::new(Loop { range: None, carried: Vec::new(), inits: Vec::new(), body: round })), []);
        Some(callee.results.iter().map(|&register| get(b, register)).collect())
    });
    b.splice(body);
    (b.finish(Vec::new()), machine.stack)
}

/// Where a stretch starts, and the registers in which a jump to it passes values.
#[derive(Clone)]
struct Entry {
    stretch: usize,
    registers: Vec<ArrayId>,
}

#[derive(Clone)]
struct Callee {
    entry: Entry,
    results: Vec<ArrayId>,
}

struct Machine {
    callees: Vec<Callee>,
    stretches: Vec<Block>,
    /// The stretch that is being emitted, and the depth of its call.
    open: (usize, Value),
    /// The registers that hold the thread's next stretch and its depth.
    next: ArrayId,
    depth: ArrayId,
    /// The stretch that each call returns to.
    returns: ArrayId,
    /// Stands for the stack's depth until that is known.
    capacity: Value,
    registers: Vec<ArrayId>,
    /// The first axis of each is the depth.
    stack: Vec<ArrayId>,
}

/// Adds a variable that is not yet declared.
fn variable(b: &mut Builder, ty: Ty) -> ArrayId {
    b.open();
    let array = b.local(ty, &[1]);
    b.close(Vec::new());
    array
}

fn get(b: &mut Builder, register: ArrayId) -> Value {
    let place = element(b, register, 0);
    b.load(place)
}

fn set(b: &mut Builder, register: ArrayId, value: Value) {
    let place = element(b, register, 0);
    b.store(place, value);
}

/// Defines a value that is already in use.
fn load_as(b: &mut Builder, name: Value, place: Place) {
    b.push(Inst { op: Op::Load(place), results: [name].into_iter().collect(), site: b.site });
}

fn calls(op: &Op) -> bool {
    matches!(op, Op::Call(..)) || op.blocks().iter().any(|block| block.any(|op| matches!(op, Op::Call(..))))
}

impl Machine {
    fn new<'a>(b: &mut Builder, functions: impl Iterator<Item = &'a Function>) -> Machine {
        let [next, depth, returns] = [(); 3].map(|()| variable(b, Ty::I32));
        let mut machine = Machine {
            callees: Vec::new(),
            stretches: vec![Block::default()],
            open: (DONE, b.fresh(Ty::I32)),
            next,
            depth,
            returns,
            capacity: b.fresh(Ty::I32),
            registers: vec![next, depth],
            stack: vec![returns],
        };
        for function in functions {
            let (entry, results) = (machine.entry(b, &function.params), machine.registers(b, &function.body.yields));
            machine.callees.push(Callee { entry, results });
        }
        machine
    }

    fn registers(&mut self, b: &mut Builder, like: &[Value]) -> Vec<ArrayId> {
        let registers: Vec<ArrayId> = like.iter().map(|&value| variable(b, b.ty(value))).collect();
        self.registers.extend(&registers);
        registers
    }

    fn entry(&mut self, b: &mut Builder, like: &[Value]) -> Entry {
        self.stretches.push(Block::default());
        Entry { stretch: self.stretches.len() - 1, registers: self.registers(b, like) }
    }

    /// Opens a stretch, in which the values passed to it have these names.
    fn enter(&mut self, b: &mut Builder, entry: &Entry, names: &[Value]) {
        b.open();
        self.open = (entry.stretch, get(b, self.depth));
        for (&name, &register) in names.iter().zip(&entry.registers) {
            let place = element(b, register, 0);
            load_as(b, name, place);
        }
    }

    fn close(&mut self, b: &mut Builder) {
        self.stretches[self.open.0] = b.close(Vec::new());
    }

    fn jump(&self, b: &mut Builder, to: &Entry, values: &[Value]) {
        to.registers.iter().zip(values).for_each(|(&register, &value)| set(b, register, value));
        let stretch = b.int(Ty::I32, to.stretch as i128);
        set(b, self.next, stretch);
    }

    /// Ends the stretch with one of two jumps.
    fn fork(&mut self, b: &mut Builder, cond: Value, ways: [(&Entry, &[Value]); 2]) {
        let [then, otherwise] = ways.map(|(to, values)| {
            b.open();
            self.jump(b, to, values);
            b.close(Vec::new())
        });
        b.branch(cond, then, otherwise);
        self.close(b);
    }

    /// Starts a call at a depth.
    fn push(&self, b: &mut Builder, callee: &Callee, args: &[Value], depth: Value, returns_to: usize) {
        let stretch = b.int(Ty::I32, returns_to as i128);
        b.store(Place::new(self.returns, [depth]), stretch);
        set(b, self.depth, depth);
        self.jump(b, &callee.entry, args);
    }

    fn function(&mut self, b: &mut Builder, id: FuncId, function: Function) {
        let Callee { entry, results } = self.callees[id.index()].clone();
        self.enter(b, &entry, &function.params);
        let yields = self.block(b, function.body);
        results.iter().zip(yields).for_each(|(&register, value)| set(b, register, value));
        let (caller, depth) = (b.load(Place::new(self.returns, [self.open.1])), b.with_int(BinOp::Sub, self.open.1, 1));
        set(b, self.next, caller);
        set(b, self.depth, depth);
        self.close(b);
    }

    /// Emits a block from the open stretch on, and returns its yields.
    fn block(&mut self, b: &mut Builder, block: Block) -> Vec<Value> {
        let is_cut = block.insts.iter().any(|inst| calls(&inst.op));
        for mut inst in block.insts {
            b.site = inst.site;
            match inst.op {
                Op::Declare(array) if is_cut => self.declare(b, array),
                ref op if !calls(op) => {
                    let mut deepen = |inst: &mut Inst| {
                        let place = inst.op.place_mut().filter(|place| self.stack.contains(&place.array));
                        place.into_iter().for_each(|place| place.indices.insert(0, self.open.1));
                    };
                    deepen(&mut inst);
                    inst.op.blocks_mut().iter_mut().for_each(|inner| inner.walk_mut(&mut deepen));
                    b.push(inst);
                }
                Op::Call(function, args) => self.call(b, function, &args, &inst.results),
                Op::If { cond, arms } => self.branch(b, cond, *arms, &inst.results),
                Op::Loop(l) => self.repeat(b, *l, &inst.results),
                op => unreachable!("{op:?} is lowered before this"),
            }
        }
        block.yields
    }

    /// Moves a variable to the stack, and clears this call's copy.
    fn declare(&mut self, b: &mut Builder, array: ArrayId) {
        fn clear(b: &mut Builder, place: Place) {
            let Some(&Axis { extent, .. }) = b.arrays[place.array].axes.get(place.indices.len()) else {
                let zero = b.int(b.arrays[place.array].ty, 0);
                return b.store(place, zero);
            };
            let zero = b.int(b.ty(extent), 0);
            let range = b.range(zero, extent);
            b.open();
            clear(b, Place::new(place.array, place.indices.into_iter().chain([range.index])));
            let body = b.close(Vec::new());
            b.repeat(Some(range), body);
        }
        let axis = b.axis(1, b.element_count(array).expect("a variable has a fixed size") as i64);
        b.arrays[array].axes.insert(0, axis);
        self.stack.push(array);
        clear(b, Place::new(array, [self.open.1]));
    }

    fn call(&mut self, b: &mut Builder, function: FuncId, args: &[Value], results: &[Value]) {
        let (callee, after) = (self.callees[function.index()].clone(), self.entry(b, &[]));
        let depth = b.with_int(BinOp::Add, self.open.1, 1);
        let fits = b.lt(depth, self.capacity);
        b.check(fits, Cause::Recursion, [self.capacity]);
        self.push(b, &callee, args, depth, after.stretch);
        self.close(b);
        self.enter(b, &Entry { registers: callee.results, ..after }, results);
    }

    fn branch(&mut self, b: &mut Builder, cond: Value, arms: [Block; 2], results: &[Value]) {
        let entries = [(); 2].map(|()| self.entry(b, &[]));
        self.fork(b, cond, [(&entries[0], &[]), (&entries[1], &[])]);
        let ends = entries.iter().zip(arms).map(|(entry, arm)| {
            self.enter(b, entry, &[]);
            let yields = self.block(b, arm);
            (self.open, b.close(yields))
        });
        // Numbered after the arms, this is reached in the same round.
        let (ends, after) = (ends.collect::<Vec<_>>(), self.entry(b, results));
        for (open, end) in ends {
            let yields = end.yields.clone();
            self.open = open;
            b.reopen(end);
            self.jump(b, &after, &yields);
            self.close(b);
        }
        self.enter(b, &after, results);
    }

    fn repeat(&mut self, b: &mut Builder, Loop { range, carried, inits, body }: Loop, results: &[Value]) {
        let state: Vec<Value> = carried.iter().copied().chain(range.map(|range| range.index)).collect();
        let (top, after) = (self.entry(b, &state), self.entry(b, results));
        let go_on = |this: &mut Self, b: &mut Builder, wants: Value, mut values: Vec<Value>, index| {
            let has_more = range.zip(index).map_or(wants, |(range, index)| b.lt(index, range.end));
            values.extend(index);
            let goes_on = b.and(wants, has_more);
            this.fork(b, goes_on, [(&top, &values), (&after, &values)]);
        };
        let yes = b.bool(true);
        go_on(self, b, yes, inits, range.map(|range| range.begin));
        self.enter(b, &top, &state);
        let mut yields = self.block(b, body);
        let (wants, index) = (yields.remove(0), range.map(|range| b.with_int(BinOp::Add, range.index, 1)));
        go_on(self, b, wants, yields, index);
        self.enter(b, &after, results);
    }

    /// Gives each value that another stretch uses a place on the stack, and makes each stretch load those that it uses.
    fn spill(&mut self, b: &mut Builder) {
        let defined = |block: &Block| Vec::from_iter(block.insts.iter().flat_map(|inst| inst.results.clone()));
        let mut homes = FxHashMap::default();
        for (number, stretch) in self.stretches.iter().enumerate() {
            homes.extend(defined(stretch).into_iter().map(|value| (value, number)));
        }
        let mut slots = FxHashMap::default();
        for (number, stretch) in self.stretches.iter_mut().enumerate().skip(1) {
            let mut foreign = EntitySet::new();
            stretch.uses(&mut |value| foreign.extend(homes.get(&value).filter(|&&home| home != number).map(|_| value)));
            let depth = stretch.insts[0].results[0];
            b.open();
            for value in foreign.iter() {
                let slot = *slots.entry(value).or_insert_with(|| variable(b, b.ty(value)));
                load_as(b, value, Place::new(slot, [depth]));
            }
            stretch.insts.splice(1..1, b.close(Vec::new()).insts);
        }
        for (number, stretch) in self.stretches.iter_mut().enumerate().skip(1) {
            let (values, depth) = (defined(stretch), stretch.insts[0].results[0]);
            b.reopen(std::mem::take(stretch));
            for value in values.into_iter().filter(|value| homes[value] == number) {
                let Some(&slot) = slots.get(&value) else { continue };
                b.store(Place::new(slot, [depth]), value);
                self.stack.push(slot);
            }
            *stretch = b.close(Vec::new());
        }
    }

    /// Sizes the stack, and returns the body of the loop. Its values need [renaming](Renaming).
    fn round(&mut self, b: &mut Builder) -> Block {
        self.spill(b);
        let bytes = |&array: &ArrayId| b.element_count(array).unwrap_or(0) * b.arrays[array].ty.bytes().max(4) as u64;
        let depth = (STACK_BYTES / self.stack.iter().map(bytes).sum::<u64>()).max(LEAST_DEPTH);
        let capacity = b.int(Ty::I32, depth.into());
        b.values[self.capacity] = b.values[capacity];
        self.stack.iter().for_each(|&array| b.arrays[array].axes[0].extent = capacity);
        b.block(|b| {
            let is_at = |b: &mut Builder, number: usize| {
                let (next, number) = (get(b, self.next), b.int(Ty::I32, number as i128));
                b.eq(next, number)
            };
            for (number, stretch) in std::mem::take(&mut self.stretches).into_iter().enumerate().skip(1) {
                let is_here = is_at(b, number);
                b.branch(is_here, stretch, Block::default());
            }
            let is_done = is_at(b, DONE);
            vec![b.not(is_done)]
        })
    }
}
