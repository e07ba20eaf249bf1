//! Gives code to the operations of a group of threads: its tables, and its barriers.
//!
//! A device may hang unless all of a group's threads reach the same barrier. Threads do part ways: in the user's
//! branches, past the end of the range, and after a fault. So every thread walks through every branch and loop that
//! holds a barrier, and one that has no business there skips all but the barriers.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use super::Target;
use super::interface::Interface;
use super::memory::exchange;
use crate::rewrite::{Substitution, rewrite_block};

/// The size of group that a task asks for, if its threads work together.
pub(super) fn size(task: &Program) -> Option<u32> {
    let mut most = None;
    task.body.walk(&mut |inst| {
        if let Op::Thread(ThreadOp::Group { size, .. }) = inst.op {
            most = most.max(Some(size));
        }
    });
    most
}

pub(super) struct Group {
    size: u32,
    lane: Value,
    tables: FxHashMap<Table, ArrayId>,
    /// Whether a barrier must also order accesses to fields, which that of CUDA always does.
    fences: bool,
}

/// Tables hold integers of 32 or 64 bits, which all devices can store.
fn word(ty: Ty) -> Ty {
    if ty.bits() < 32 {
        Ty::U32
    } else if ty.is_float() {
        ty.unsigned()
    } else {
        ty
    }
}

fn to_word(b: &mut Builder, value: Value) -> Value {
    let ty = b.ty(value);
    let bits = if ty.is_float() { b.bitcast(ty.unsigned(), value) } else { value };
    b.cast(word(ty), bits)
}

fn from_word(b: &mut Builder, ty: Ty, word: Value) -> Value {
    let bits = b.cast(if ty.is_float() { ty.unsigned() } else { ty }, word);
    b.bitcast(ty, bits)
}

fn workgroup_array(b: &mut Builder, ty: Ty, length: u32) -> ArrayId {
    let (axis, group) = (b.axis(length.into(), 1), b.arrays.len() as u32);
    b.global(ty, vec![axis], group, true)
}

fn is_barrier(op: &Op) -> bool {
    matches!(op, Op::Thread(ThreadOp::Group { .. }))
}

/// Whether an operation waits for the whole group, and not only for a warp.
fn waits_for_group(op: &Op) -> bool {
    is_barrier(op) && !matches!(op, Op::Thread(ThreadOp::Group { op: GroupOp::Ballot | GroupOp::Shuffle, .. }))
}

fn barrier(b: &mut Builder) {
    b.emit(Op::Thread(ThreadOp::Barrier), []);
}

impl Group {
    /// Lowers all of the body's group operations but those that wait. Adds the tables to `occupied`.
    pub fn open(
        b: &mut Builder,
        size: u32,
        target: &Target,
        interface: &Interface,
        occupied: &mut EntitySet<ArrayId>,
    ) -> Result<Group, String> {
        let (mut read, mut written, mut has_wide_atomic) = (Vec::new(), Vec::new(), false);
        b.body.walk(&mut |inst| {
            written.extend(inst.op.written().filter(|&array| !b.is_local(array)));
            read.extend(inst.op.array().filter(|_| matches!(inst.op, Op::Load(_))));
            has_wide_atomic |=
                matches!(inst.op, Op::Thread(ThreadOp::Group { op: GroupOp::Atomic(_, it), .. }) if it.ty.bits() == 64);
        });
        if has_wide_atomic {
            return Err("a shared array of 64-bit numbers has no atomics such as `+=`; write `a[i] = a[i] + x`".into());
        }
        let fences = target.is_shader && written.iter().any(|&a| read.iter().any(|&other| b.may_overlap(a, other)));
        // A loop of one iteration has become serial code, which one thread runs.
        let size = if b.body.any(|op| matches!(op, Op::Parallel(_))) { size } else { 1 };
        let mut group = Group { size, lane: interface.lane, tables: FxHashMap::default(), fences };
        let body = std::mem::take(&mut b.body);
        b.body = rewrite_block(b, body, &mut |b, inst| {
            let Op::Thread(ThreadOp::Group { op, args, .. }) = &inst.op else { return None };
            group.lower(b, *op, args, interface)
        });
        occupied.extend(group.tables.values().copied());
        // The votes take two words.
        let limit = (target.shared_bytes as usize).saturating_sub(8);
        let bytes: usize = group.tables.keys().map(|it| it.length as usize * word(it.ty).bytes()).sum();
        if bytes > limit {
            return Err(format!("this loop's shared arrays take {bytes} bytes, and a block may have {limit}"));
        }
        Ok(group)
    }

    fn table(&mut self, b: &mut Builder, table: Table) -> ArrayId {
        *self.tables.entry(table).or_insert_with(|| workgroup_array(b, word(table.ty), table.length))
    }

    fn lower(&mut self, b: &mut Builder, op: GroupOp, args: &[Value], interface: &Interface) -> Option<Values> {
        let result = match op {
            GroupOp::Lane => b.cast(Ty::I32, self.lane),
            GroupOp::Thread => {
                let group = interface.group(b);
                let first = b.with_int(BinOp::Mul, group, self.size.into());
                let number = b.add(first, self.lane);
                b.cast(Ty::I32, number)
            }
            GroupOp::Barrier | GroupOp::Ballot | GroupOp::Shuffle | GroupOp::Share { .. } => return None,
            GroupOp::Clear(table) => {
                self.table(b, table);
                return None;
            }
            GroupOp::Load(table) => {
                let place = Place::new(self.table(b, table), [args[0]]);
                let word = b.load(place);
                from_word(b, table.ty, word)
            }
            GroupOp::Store(table) => {
                let (place, word) = (Place::new(self.table(b, table), [args[0]]), to_word(b, args[1]));
                b.store(place, word);
                return Some(Values::new());
            }
            GroupOp::Atomic(op, table) => {
                let place = Place::new(self.table(b, table), [args[0]]);
                if word(table.ty) == table.ty && op != BinOp::Mul {
                    b.atomic(op, place, args[1])
                } else {
                    let old = exchange(b, place, |b, word| {
                        let old = from_word(b, table.ty, word);
                        let new = b.binary(op, old, args[1]);
                        to_word(b, new)
                    });
                    from_word(b, table.ty, old)
                }
            }
        };
        Some([result].into_iter().collect())
    }

    /// Rewrites a thread's whole code so that all threads meet at the same barriers.
    pub fn converge(&self, program: Program) -> Program {
        let mut b = Builder::resume(program);
        let body = std::mem::take(&mut b.body);
        if !body.any(is_barrier) {
            b.splice(body);
            return b.finish(Vec::new());
        }
        let (votes, round) = (workgroup_array(&mut b, Ty::U32, 2), b.local(Ty::U32, &[1]));
        let (round, all) = (super::report::element(&mut b, round, 0), b.bool(true));
        if body.any(waits_for_group) {
            self.clear(&mut b, votes);
            barrier(&mut b);
        }
        Lockstep { group: self, votes, round, names: Substitution::default() }.block(&mut b, body, all);
        b.finish(Vec::new())
    }

    /// Emits an operation of a warp, which all its threads have reached. The last warp of a group may be short.
    fn in_warp(&self, b: &mut Builder, op: GroupOp, args: &[Value]) -> Value {
        let [whole, all, few] = [self.size / WARP_SIZE * WARP_SIZE, u32::MAX, (1 << (self.size % WARP_SIZE)) - 1]
            .map(|number| b.int(Ty::U32, number.into()));
        let is_whole = if self.size.is_multiple_of(WARP_SIZE) { b.bool(true) } else { b.lt(self.lane, whole) };
        let args = args.iter().copied().chain([b.select(is_whole, all, few)]).collect();
        b.emit(Op::Thread(ThreadOp::Group { size: self.size, op, args }), op.result())[0]
    }

    fn ballot(&self, b: &mut Builder, cond: Value) -> Value {
        let word = b.cast(Ty::U32, cond);
        self.in_warp(b, GroupOp::Ballot, &[word])
    }

    fn clear(&self, b: &mut Builder, array: ArrayId) {
        let (length, zero) = (b.arrays[array].axes[0].extent, b.int(b.arrays[array].ty, 0));
        let rounds = b.element_count(array).expect("a table has a length").div_ceil(self.size.into());
        let (first, end, lane) = (b.int(Ty::I32, 0), b.int(Ty::I32, rounds.into()), b.cast(Ty::I32, self.lane));
        let range = b.range(first, end);
        let body = b.block(|b| {
            let start = b.with_int(BinOp::Mul, range.index, self.size.into());
            let index = b.add(start, lane);
            let is_inside = b.lt(index, length);
            b.when(is_inside, &[], |b| {
                b.store(Place::new(array, [index]), zero);
                Vec::new()
            })
            .to_vec()
        });
        b.repeat(Some(range), body);
    }
}

struct Lockstep<'a> {
    group: &'a Group,
    /// The last even and the last odd round in which some thread voted yes.
    votes: ArrayId,
    round: Place,
    names: Substitution,
}

impl Lockstep<'_> {
    /// Emits a block for all threads, with effects only in those where `active` holds. Returns its yields.
    fn block(&mut self, b: &mut Builder, block: Block, active: Value) -> Vec<Value> {
        let mut stretch = Block::default();
        for mut inst in block.insts {
            if !is_barrier(&inst.op) && !inst.op.blocks().iter().any(|inner| inner.any(is_barrier)) {
                // A variable must outlive the stretch that it is declared in.
                if let Op::Declare(_) = inst.op {
                    b.push(inst)
                } else {
                    stretch.insts.push(inst)
                }
                continue;
            }
            self.stretch(b, std::mem::take(&mut stretch), active);
            inst.op.operands_mut(|value| *value = self.names.get(*value));
            let results = match inst.op {
                Op::If { cond, arms } => self.branch(b, cond, *arms, active),
                Op::Loop(l) => self.repeat(b, *l, active),
                Op::Thread(ThreadOp::Group { op: GroupOp::Ballot, args, .. }) => {
                    let holds = b.cast(Ty::U1, args[0]);
                    let counts = b.and(active, holds);
                    vec![self.group.ballot(b, counts)]
                }
                Op::Thread(ThreadOp::Group { op: GroupOp::Shuffle, args, .. }) => {
                    vec![self.group.in_warp(b, GroupOp::Shuffle, &args)]
                }
                op => {
                    if self.group.fences {
                        b.emit(Op::Thread(ThreadOp::Fence), []);
                    }
                    barrier(b);
                    if let Op::Thread(ThreadOp::Group { op: GroupOp::Clear(table), .. }) = op {
                        self.group.clear(b, self.group.tables[&table]);
                        barrier(b);
                    }
                    Vec::new()
                }
            };
            self.names.set_all(&inst.results, &results);
        }
        self.stretch(b, stretch, active);
        self.names.get_all(&block.yields)
    }

    /// Emits code without barriers. Its values are zeros in the threads that skip it.
    fn stretch(&mut self, b: &mut Builder, mut block: Block, active: Value) {
        block.walk_mut(&mut |inst| {
            inst.op.operands_mut(|value| *value = self.names.get(*value));
            for inner in inst.op.blocks_mut() {
                inner.yields = self.names.get_all(&inner.yields);
            }
        });
        let defined: Vec<Value> = block.insts.iter().flat_map(|inst| inst.results.iter().copied()).collect();
        let zero = |&value: &Value| b.constant(Const::zero(b.ty(value)));
        let otherwise = Block { insts: Vec::new(), yields: defined.iter().map(zero).collect() };
        let results = b.branch(active, Block { insts: block.insts, yields: defined.clone() }, otherwise);
        self.names.set_all(&defined, &results);
    }

    fn branch(&mut self, b: &mut Builder, cond: Value, [then, otherwise]: [Block; 2], active: Value) -> Vec<Value> {
        let fails = b.not(cond);
        let [then, otherwise] = [(then, cond), (otherwise, fails)].map(|(arm, holds)| {
            let takes = b.and(active, holds);
            self.block(b, arm, takes)
        });
        then.into_iter().zip(otherwise).map(|(first, second)| b.select(cond, first, second)).collect()
    }

    /// Goes round until the last thread is done.
    fn repeat(&mut self, b: &mut Builder, Loop { range, carried, inits, body }: Loop, active: Value) -> Vec<Value> {
        let enters = range.map_or(active, |range| {
            let has_any = b.lt(range.begin, range.end);
            b.and(active, has_any)
        });
        let first: Vec<Value> = [enters].into_iter().chain(inits).chain(range.map(|range| range.begin)).collect();
        let is_for_group = body.any(waits_for_group);
        let last = b.fold(None, &first, |b, state| {
            let (runs, old) = (state[0], &state[1..=carried.len()]);
            self.names.set_all(&carried, old);
            let index = range.map(|range| (range, state[state.len() - 1]));
            index.inspect(|(range, index)| self.names.set(range.index, *index));
            let yields = self.block(b, body, runs);
            let mut goes_on = b.and(runs, yields[0]);
            let mut next: Vec<Value> =
                yields[1..].iter().zip(old).map(|(&new, &old)| b.select(runs, new, old)).collect();
            if let Some((range, index)) = index {
                let following = b.with_int(BinOp::Add, index, 1);
                let has_more = b.lt(following, range.end);
                goes_on = b.and(goes_on, has_more);
                next.push(following);
            }
            let again = if is_for_group {
                self.any(b, goes_on)
            } else {
                let threads = self.group.ballot(b, goes_on);
                b.cast(Ty::U1, threads)
            };
            [again, goes_on].into_iter().chain(next).collect()
        });
        last[1..=carried.len()].to_vec()
    }

    /// Whether a condition holds in some thread. One barrier will do: a word is written again only two votes later.
    fn any(&self, b: &mut Builder, cond: Value) -> Value {
        let before = b.load(self.round.clone());
        let round = b.with_int(BinOp::Add, before, 1);
        b.store(self.round.clone(), round);
        let parity = b.with_int(BinOp::And, round, 1);
        let place = Place::new(self.votes, [b.cast(Ty::I32, parity)]);
        b.when(cond, &[], |b| {
            b.store(place.clone(), round);
            Vec::new()
        });
        barrier(b);
        let latest = b.load(place);
        b.eq(latest, round)
    }
}
