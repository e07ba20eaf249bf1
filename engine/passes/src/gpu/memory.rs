//! Rewrites accesses to global arrays as those that the device has.
//!
//! Each array is seen as words of one type. An element may be a whole word or a part of one, an atomic that the device
//! lacks becomes a loop of compare-exchanges or takes a lock, and a buffer larger than a binding is seen through
//! several windows.

use fieldnote_ir::*;

use super::interface::Interface;
use super::kernel::Spaces;
use super::mailbox::{LOCK_COUNT, LOCKS};
use super::{Binding, Placement, Source, Space, Target};
use crate::rewrite;

/// The element type and the word type of each global array.
pub(super) struct Plan<'a> {
    target: &'a Target,
    types: SecondaryMap<ArrayId, Option<(Ty, Ty)>>,
}

fn is_native(target: &Target, op: BinOp, ty: Ty) -> bool {
    match ty {
        Ty::I32 | Ty::U32 => op != BinOp::Mul,
        // Its words are signed there.
        Ty::U64 if target.bindings.is_some() && matches!(op, BinOp::Min | BinOp::Max) => false,
        Ty::I64 | Ty::U64 => op != BinOp::Mul && target.atomics_64,
        Ty::F32 | Ty::F64 => op == BinOp::Add && target.float_atomics[usize::from(ty == Ty::F64)],
        _ => false,
    }
}

impl<'a> Plan<'a> {
    pub fn of(program: &Program, target: &'a Target) -> Plan<'a> {
        // For an array with atomics, whether all are native.
        let mut natives = SecondaryMap::<ArrayId, Option<bool>>::new();
        program.body.walk(&mut |inst| {
            let (op, array) = match inst.op {
                Op::Atomic(op, Place { array, .. }, _) => (op, array),
                Op::Thread(ThreadOp::CompareExchange(Place { array, .. }, ..)) => (BinOp::Or, array),
                _ => return,
            };
            natives[array] = Some(natives[array] != Some(false) && is_native(target, op, program.arrays[array].ty));
        });
        let mut types = SecondaryMap::new();
        for array in program.globals() {
            let ty = program.arrays[array].ty;
            let word = match natives[array] {
                None if ty.bytes() < 4 && target.small_accesses => ty.signed().unsigned(),
                _ if ty.bytes() < 4 => Ty::U32,
                Some(true) if ty.is_float() => ty,
                // GLSL can add to, and exchange, only signed words of 64 bits.
                _ if target.bindings.is_some() && ty.bits() == 64 => Ty::I64,
                // Arrays can share a binding only if their words have one type.
                None if target.bindings.is_some() => ty.unsigned(),
                Some(false) if ty.is_float() => ty.unsigned(),
                _ => ty,
            };
            types[array] = Some((ty, word));
        }
        Plan { target, types }
    }

    /// Whether an operation becomes a loop that tries until no other thread comes between.
    pub fn retries(&self, op: &Op) -> bool {
        match (op, op.array().and_then(|array| self.types[array])) {
            (Op::Store(..), Some((ty, word))) => ty.bytes() < word.bytes(),
            (Op::Atomic(op, ..), Some((ty, word))) => (ty != word && ty != Ty::U64) || !is_native(self.target, *op, ty),
            (Op::Thread(ThreadOp::CompareExchange(..)), Some((ty, _))) => !is_native(self.target, BinOp::Or, ty),
            _ => false,
        }
    }

    pub fn locks(&self, op: &Op) -> bool {
        let is_wide = op.array().and_then(|array| self.types[array]).is_some_and(|(ty, _)| ty.bits() == 64);
        is_wide && !self.target.atomics_64 && self.retries(op)
    }
}

/// How the code reaches one global array.
#[derive(Clone)]
struct View {
    ty: Ty,
    word: Ty,
    /// The array as each window shows it.
    windows: Vec<ArrayId>,
    /// What to add to each offset.
    skew: Option<Value>,
    /// What to add to an offset to pick a lock, so that overlapping arrays agree on it.
    lock_skew: Value,
}

pub(super) fn lower(
    program: Program,
    plan: &Plan,
    target: &Target,
    placements: &[Placement],
    interface: &mut Interface,
) -> (Program, Spaces) {
    let mut b = Builder::resume(program);
    let (mut spaces, mut bindings, mut views) = (SecondaryMap::new(), Vec::new(), SecondaryMap::new());
    for (position, array) in b.globals().collect::<Vec<_>>().into_iter().enumerate() {
        let Some((ty, word)) = plan.types[array].filter(|_| !interface.is_workgroup(&b, array)) else {
            spaces[array] = Space::Workgroup;
            continue;
        };
        b.arrays[array].ty = word;
        let skew = |period: u64| Source::Skew { array: position, size: ty.bytes() as u64, period };
        let mut view = View { ty, word, windows: vec![array], skew: None, lock_skew: b.int(Ty::U32, 0) };
        if let Some(limits) = target.bindings {
            let Placement { owner, windows } =
                placements.get(position).copied().unwrap_or(Placement { owner: position, windows: 1 });
            let is_huge = u64::from(windows) * limits.bytes / ty.bytes() as u64 > 1 << 31;
            view.skew = Some(interface.argument(&mut b, if is_huge { Ty::I64 } else { Ty::I32 }, skew(1)));
            for window in 0..windows {
                let description = b.arrays[array].clone();
                view.windows.extend((window > 0).then(|| b.arrays.push(description)));
                spaces[view.windows[window as usize]] = Space::Binding(bindings.len());
                bindings.push(Binding { array: owner, window, ty: word });
            }
        } else {
            let alignment = word.bytes() as u64;
            spaces[array] =
                Space::Pointer(interface.argument(&mut b, Ty::U64, Source::Address { array: position, alignment }));
            view.skew = (ty.bytes() < word.bytes()).then(|| interface.argument(&mut b, Ty::I32, skew(alignment)));
            view.lock_skew = interface.argument(&mut b, Ty::U32, skew(8 * u64::from(LOCK_COUNT)));
        }
        views[array] = Some(view);
    }
    let accesses = Accesses { plan, interface, views };
    let program = rewrite(b.into_program(), |b, inst| accesses.lower(b, &inst.op));
    (program, (spaces, bindings))
}

struct Accesses<'a> {
    plan: &'a Plan<'a>,
    interface: &'a Interface,
    views: SecondaryMap<ArrayId, Option<View>>,
}

/// One element, as a word and where in the word it lies.
struct Cell {
    ty: Ty,
    word: Ty,
    shift: Option<Value>,
}

impl Cell {
    fn extract(&self, b: &mut Builder, word: Value) -> Value {
        if self.ty.bytes() >= 4 {
            return b.bitcast(self.ty, word);
        }
        let shifted = self.shift.map_or(word, |shift| b.shr(word, shift));
        let bits = b.cast(self.ty.signed().unsigned(), shifted);
        if self.ty == Ty::U1 { b.cast(Ty::U1, bits) } else { b.bitcast(self.ty, bits) }
    }

    /// The value in its place in a word, among zeros.
    fn position(&self, b: &mut Builder, value: Value) -> Value {
        if self.ty.bytes() >= 4 {
            return b.bitcast(self.word, value);
        }
        let bits = b.bitcast(self.ty.unsigned(), value);
        let wide = b.cast(self.word, bits);
        self.shift.map_or(wide, |shift| b.shl(wide, shift))
    }

    fn insert(&self, b: &mut Builder, word: Value, value: Value) -> Value {
        let bits = self.position(b, value);
        let Some(shift) = self.shift else { return bits };
        let ones = b.int(self.word, (1 << (8 * self.ty.bytes())) - 1);
        let mask = b.shl(ones, shift);
        let others = b.not(mask);
        let kept = b.and(word, others);
        b.or(kept, bits)
    }
}

fn thread_op(b: &mut Builder, op: ThreadOp, ty: Ty) -> Value {
    b.emit(Op::Thread(op), [ty])[0]
}

impl Accesses<'_> {
    fn lower(&self, b: &mut Builder, op: &Op) -> Option<Values> {
        let place = op.place()?;
        let view = self.views[place.array].as_ref()?;
        let (mut index, mut cell) = (place.indices[0], Cell { ty: view.ty, word: view.word, shift: None });
        if let Some(skew) = view.skew {
            let ty = b.ty(index).max(b.ty(skew));
            let [offset, skew] = [index, skew].map(|it| b.cast(ty, it));
            index = b.add(offset, skew);
        }
        let per_word = (view.word.bytes() / view.ty.bytes()) as i128;
        if per_word > 1 {
            let low = b.cast(Ty::U32, index);
            let part = b.with_int(BinOp::And, low, per_word - 1);
            cell.shift = Some(b.with_int(BinOp::Mul, part, 8 * view.ty.bytes() as i128));
            index = b.with_int(BinOp::Shr, index, per_word.ilog2().into());
        }
        let Some(limits) = self.plan.target.bindings else {
            return Some(self.access(b, op, view, &cell, Place::new(place.array, [index])).into());
        };
        if view.windows.len() == 1 {
            let index = b.cast(Ty::I32, index);
            return Some(self.access(b, op, view, &cell, Place::new(place.array, [index])).into());
        }
        let length = i128::from(limits.bytes) / view.word.bytes() as i128;
        let (window, within) =
            (b.with_int(BinOp::Shr, index, length.ilog2().into()), b.with_int(BinOp::And, index, length - 1));
        let within = b.cast(Ty::I32, within);
        let mut results: Values = (!matches!(op, Op::Store(..))).then(|| b.int(view.ty, 0)).into_iter().collect();
        for (number, &array) in (0..).zip(&view.windows) {
            let number = b.int(b.ty(window), number);
            let is_here = b.eq(window, number);
            results = b.when(is_here, &results, |b| self.access(b, op, view, &cell, Place::new(array, [within])));
        }
        Some(results)
    }

    /// Does to one word what `op` does to its element.
    fn access(&self, b: &mut Builder, op: &Op, view: &View, cell: &Cell, place: Place) -> Vec<Value> {
        match *op {
            Op::Load(_) => {
                let word = b.load(place);
                vec![cell.extract(b, word)]
            }
            Op::Store(_, value) => {
                if self.plan.retries(op) {
                    exchange(b, place, |b, word| cell.insert(b, word, value));
                } else {
                    let word = cell.position(b, value);
                    b.store(place, word);
                }
                Vec::new()
            }
            Op::Atomic(combine, _, value) if self.plan.retries(op) => {
                let update = |b: &mut Builder, word| {
                    let old = cell.extract(b, word);
                    let new = b.binary(combine, old, value);
                    cell.insert(b, word, new)
                };
                let old = if self.plan.locks(op) {
                    self.under_lock(b, view, place, update)
                } else {
                    exchange(b, place, update)
                };
                vec![cell.extract(b, old)]
            }
            Op::Atomic(combine, _, value) => {
                let value = cell.position(b, value);
                let old = b.atomic(combine, place, value);
                vec![cell.extract(b, old)]
            }
            Op::Thread(ThreadOp::CompareExchange(_, expected, new)) => {
                let [expected, new] = [expected, new].map(|value| cell.position(b, value));
                let old = if self.plan.locks(op) {
                    self.under_lock(b, view, place, |b, word| {
                        let matches = b.eq(word, expected);
                        b.select(matches, new, word)
                    })
                } else {
                    thread_op(b, ThreadOp::CompareExchange(place, expected, new), view.word)
                };
                vec![cell.extract(b, old)]
            }
            Op::Thread(ThreadOp::Poll(_)) => {
                let word = thread_op(b, ThreadOp::Poll(place), view.word);
                vec![cell.extract(b, word)]
            }
            _ => unreachable!("{op:?} has no place"),
        }
    }

    /// Updates a word, and returns what it held. Threads of a warp move in step, so the lock is taken and given back
    /// within one iteration.
    fn under_lock(
        &self,
        b: &mut Builder,
        view: &View,
        place: Place,
        update: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Value {
        let offset = b.cast(Ty::U32, place.indices[0]);
        let skewed = b.add(offset, view.lock_skew);
        let slot = b.with_int(BinOp::And, skewed, i128::from(LOCK_COUNT) - 1);
        let mut lock = self.interface.mailbox(b, LOCKS, Some(slot));
        if let Some(skew) = self.views[lock.array].as_ref().and_then(|mailbox| mailbox.skew) {
            lock.indices[0] = b.add(lock.indices[0], skew);
        }
        let (free, taken, blank, yes) = (b.int(Ty::U32, 0), b.int(Ty::U32, 1), b.int(view.word, 0), b.bool(true));
        b.fold(None, &[blank], |b, _| {
            let before = thread_op(b, ThreadOp::CompareExchange(lock.clone(), free, taken), Ty::U32);
            let is_mine = b.eq(before, free);
            let outcome = b.when(is_mine, &[yes, blank], |b| {
                b.emit(Op::Thread(ThreadOp::Fence), []);
                let old = thread_op(b, ThreadOp::Poll(place.clone()), view.word);
                let new = update(b, old);
                b.store(place, new);
                b.emit(Op::Thread(ThreadOp::Fence), []);
                // Ending the loop on this result keeps a driver from moving the update out of it.
                let held = b.atomic(BinOp::And, lock, free);
                vec![b.eq(held, free), old]
            });
            outcome.to_vec()
        })[0]
    }
}

/// Updates a word by compare-exchange, and returns what it held. An update that changes nothing writes nothing, which
/// is the usual fate of a minimum or a maximum.
pub(super) fn exchange(b: &mut Builder, place: Place, update: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
    let ty = b.arrays[place.array].ty;
    let first = thread_op(b, ThreadOp::Poll(place.clone()), ty);
    b.fold(None, &[first], |b, state| {
        let (expected, new) = (state[0], update(b, state[0]));
        let changes = b.ne(new, expected);
        let seen =
            b.when(changes, state, |b| vec![thread_op(b, ThreadOp::CompareExchange(place, expected, new), ty)])[0];
        vec![b.ne(seen, expected), seen]
    })[0]
}
