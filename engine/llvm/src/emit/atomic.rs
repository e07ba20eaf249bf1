//! Atomic updates. Lanes that aim at one element are combined first, and a private array needs no locked instruction.

use fieldnote_ir::*;
use inkwell::values::{BasicValue, InstructionOpcode as Opcode};
use inkwell::{AtomicOrdering, AtomicRMWBinOp as Rmw};

use super::Emitter;
use super::address::{Address, Spread};
use super::code::Val;

impl<'ctx> Emitter<'_, 'ctx> {
    /// Returns what the elements held, if that is wanted.
    pub(super) fn atomic(&mut self, op: BinOp, place: &Place, value: Value, wants_old: bool) -> Option<Val<'ctx>> {
        let (address, ty) = (self.address(place), self.program.ty(value));
        let update = Update { op, ty, address, is_private: self.settings.private.contains(&place.array) };
        let (pointer, parts) = (self.pointer(&address, 0), self.contribution(op, value));
        match address.spread {
            _ if self.width == 1 => return Some(self.update(&update, pointer, parts)),
            Spread::Stride(0) if !wants_old => {
                self.update(&update, pointer, self.reduce(op, ty, parts));
            }
            Spread::Stride(0) if op == BinOp::Add && ty.is_int() && ty != Ty::U1 => {
                return Some(self.take_tickets(&update, pointer, parts));
            }
            Spread::Stride(1) if update.is_private && !wants_old && ty != Ty::U1 => {
                let old = self.load_lanes(&address);
                self.store_lanes(&[address], &[self.binary(op, ty, old, parts)]);
            }
            // An inactive lane combines some element with the identity, which in a locked instruction is too dear.
            _ if ty != Ty::U1 && (update.is_private || (self.mask.is_none() && native(op, ty).is_some())) => {
                let mut olds = parts;
                for (pointer, lane) in self.lane_pointers(&address).into_iter().zip(0..) {
                    let lane = self.code.int(Ty::I32, lane);
                    let old = self.update(&update, pointer, self.code.extract(parts, lane));
                    olds = if wants_old { self.code.insert(olds, old, lane) } else { olds };
                }
                return Some(olds);
            }
            _ => {
                let parts = if ty == Ty::U1 { self.to_flags(parts) } else { parts };
                let olds = self.each_lane(&[parts], |this, lane, olds| {
                    let old = this.update(&update, this.lane_pointer(&address, lane), this.code.extract(parts, lane));
                    vec![if wants_old { this.code.insert(olds[0], old, lane) } else { olds[0] }]
                });
                return Some(if ty == Ty::U1 { self.to_boolean(olds[0]) } else { olds[0] });
            }
        }
        None
    }

    /// Runs lane by lane, and returns what the elements held.
    pub(super) fn compare_exchange(&mut self, place: &Place, expected: Value, new: Value) -> Val<'ctx> {
        let (address, expected, new) = (self.address(place), self.spread(expected), self.spread(new));
        let exchange = |this: &Self, pointer: Val<'ctx>, expected, new| {
            let (builder, order) = (&this.code.builder, AtomicOrdering::Monotonic);
            let outcome = builder.build_cmpxchg(pointer.into_pointer_value(), expected, new, order, order);
            builder.build_extract_value(outcome.unwrap(), 0, "").unwrap()
        };
        if self.width == 1 {
            return exchange(self, self.pointer(&address, 0), expected, new);
        }
        self.each_lane(&[expected], |this, lane, olds| {
            let [expected, new] = [expected, new].map(|lanes| this.code.extract(lanes, lane));
            vec![this.code.insert(olds[0], exchange(this, this.lane_pointer(&address, lane), expected, new), lane)]
        })[0]
    }

    /// Adds all lanes to a counter at once, and gives each the sum of those before it.
    fn take_tickets(&mut self, update: &Update<'ctx>, pointer: Val<'ctx>, parts: Val<'ctx>) -> Val<'ctx> {
        let (width, zeros) = (i64::from(self.width), parts.get_type().const_zero());
        let sums = (0..width.ilog2()).fold(parts, |sums, round| {
            let shifted = self.code.shuffle(zeros, sums, (0..width).map(|lane| width + lane - (1 << round)));
            self.code.binary(Opcode::Add, sums, shifted)
        });
        let old = self.update(update, pointer, self.code.extract(sums, self.code.int(Ty::I32, width - 1)));
        self.code.binary(Opcode::Add, self.code.splat(old, self.width), self.code.binary(Opcode::Sub, sums, parts))
    }

    /// Updates one element, and returns what it held.
    fn update(
        &mut self,
        &Update { op, ty, ref address, is_private }: &Update<'ctx>,
        pointer: Val<'ctx>,
        value: Val<'ctx>,
    ) -> Val<'ctx> {
        let combine =
            |this: &Self, old| this.stored_form(this.binary(op, ty, this.cast(old, address.ty, ty), value), ty);
        let old = if is_private {
            let old = self.read(address, pointer, None);
            self.code.store(pointer, combine(self, old), ty.bytes());
            old
        } else if let Some(native) = native(op, ty) {
            let builder = &self.code.builder;
            builder
                .build_atomicrmw(
                    native,
                    pointer.into_pointer_value(),
                    value.into_int_value(),
                    AtomicOrdering::Monotonic,
                )
                .unwrap()
                .into()
        } else {
            let (bits, element) = (self.code.ty(address.ty.unsigned()), self.code.ty(address.ty));
            let first = self.code.load(bits, pointer, ty.bytes());
            first.as_instruction_value().unwrap().set_atomic_ordering(AtomicOrdering::Monotonic).unwrap();
            let seen = self.repeat(&[first], |this, expected| {
                let (code, order) = (&this.code, AtomicOrdering::Monotonic);
                let new = code.bitcast(combine(this, code.bitcast(expected[0], element)), bits);
                let outcome =
                    code.builder.build_cmpxchg(pointer.into_pointer_value(), expected[0], new, order, order).unwrap();
                let [seen, succeeded] =
                    [0, 1].map(|field| code.builder.build_extract_value(outcome, field, "").unwrap());
                (code.not(succeeded), vec![seen])
            });
            self.code.bitcast(seen[0], element)
        };
        self.cast(old, address.ty, ty)
    }
}

struct Update<'ctx> {
    op: BinOp,
    ty: Ty,
    address: Address<'ctx>,
    is_private: bool,
}

pub(super) fn native(op: BinOp, ty: Ty) -> Option<Rmw> {
    Some(match op {
        _ if ty.is_float() || ty == Ty::U1 => return None,
        BinOp::Add => Rmw::Add,
        BinOp::And => Rmw::And,
        BinOp::Or => Rmw::Or,
        BinOp::Xor => Rmw::Xor,
        BinOp::Min if ty.is_signed() => Rmw::Min,
        BinOp::Max if ty.is_signed() => Rmw::Max,
        BinOp::Min => Rmw::UMin,
        BinOp::Max => Rmw::UMax,
        _ => return None,
    })
}
