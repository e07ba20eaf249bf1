//! The loop whose iterations share a vector, and its last, partial vector.

use fieldnote_ir::*;
use fieldnote_passes::usage::defined_in;
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;

use super::address::Spread;
use super::code::Val;
use super::{Emitter, Shape};

pub(crate) const MAX_WIDTH: u32 = 64;

/// A body up to this size is emitted twice: with no mask, and with one for the tail. A larger one would take long to
/// compile again, and hardly notices a mask.
const MAX_DOUBLED: usize = 160;

/// The width of the elements that a block mostly computes with.
pub(crate) fn element_bits(program: &Program, block: &Block) -> u32 {
    let mut balance = 0;
    block.walk(&mut |inst| {
        for &result in &inst.results {
            balance += match program.ty(result) {
                Ty::F64 => 2,
                Ty::I64 | Ty::U64 => 1,
                Ty::U1 => 0,
                _ => -1,
            };
        }
    });
    if balance > 0 { 64 } else { 32 }
}

impl<'ctx> Emitter<'_, 'ctx> {
    pub(super) fn parallel(&mut self, parallel: &Parallel, site: Site) -> Vec<Val<'ctx>> {
        let (Some(lanes), &[range]) = (parallel.lanes, &parallel.ranges[..]) else {
            unreachable!("the loop is scheduled")
        };
        let ty = self.program.ty(range.index);
        let [begin, end] = [range.begin, range.end].map(|bound| self.code.resize(self.held(bound), ty, Ty::I64));
        self.width = lanes.width;
        self.mask_ty = if element_bits(self.program, &parallel.body) == 64 { Ty::I64 } else { Ty::I32 };
        let types: Vec<Ty> = parallel.body.yields.iter().map(|&value| self.program.ty(value)).collect();
        let mut state: Vec<Val> =
            parallel.reductions.iter().zip(&types).map(|(&op, &ty)| self.identity(op, ty)).collect();
        state.push(begin);

        let step = self.code.int(Ty::I64, lanes.width.into());
        // Counting what remains is right for unsigned bounds too, and cannot wrap.
        let remaining = |this: &Self, first: Val<'ctx>| this.code.binary(Opcode::Sub, end, first);
        let at_least = |this: &Self, first: Val<'ctx>, count: u32| {
            this.code.compare(IntPredicate::SGE, remaining(this, first), this.code.int(Ty::I64, count.into()))
        };
        let (has_tail, overlaps) = (lanes.tail == Tail::Masked, lanes.tail == Tail::Overlap);
        let is_doubled = has_tail && parallel.body.count(|_| true) <= MAX_DOUBLED;
        let whole = (!has_tail || is_doubled).then_some(if has_tail { lanes.width } else { 1 });
        // Only the first and the last vector are then stored unaligned.
        let lead = overlaps.then(|| self.misalignment(parallel, begin)).flatten();
        for (needed, is_masked) in whole.map(|needed| (needed, false)).into_iter().chain(has_tail.then_some((1, true)))
        {
            let run = |this: &mut Self| {
                let mut state = state.clone();
                state[types.len()] = lead.map_or(state[types.len()], |lead| this.code.binary(Opcode::Sub, begin, lead));
                this.repeat(&state, |this, mut totals| {
                    let mut first = totals.pop().expect("pushed above");
                    let following = this.code.binary(Opcode::Add, first, step);
                    if lanes.polls {
                        this.poll(site);
                    }
                    if overlaps {
                        first = this.binary(BinOp::Min, Ty::I64, first, this.code.binary(Opcode::Sub, end, step));
                        first = lead.map_or(first, |_| this.binary(BinOp::Max, Ty::I64, first, begin));
                    }
                    let mask = is_masked.then(|| this.first_lanes(remaining(this, first)));
                    let mut totals = this.masked(mask, |this| this.vector(parallel, first, totals));
                    totals.push(following);
                    (
                        if is_masked && is_doubled {
                            this.code.int(Ty::U1, 0)
                        } else {
                            at_least(this, following, needed)
                        },
                        totals,
                    )
                })
            };
            state = self.either(at_least(self, state[types.len()], needed), None, |this, runs| {
                if runs { run(this) } else { state.clone() }
            });
        }
        let totals = parallel
            .reductions
            .iter()
            .zip(types)
            .zip(state)
            .map(|((&op, ty), total)| self.reduce(op, ty, total))
            .collect();
        (self.width, self.wide_index) = (1, None);
        totals
    }

    /// By how many elements the loop's first store misses the alignment that matters, if it stores whole vectors.
    fn misalignment(&mut self, parallel: &Parallel, begin: Val<'ctx>) -> Option<Val<'ctx>> {
        let (index, inner) = (parallel.ranges[0].index, defined_in(&parallel.body));
        let place =
            parallel.body.insts.iter().find_map(|inst| inst.op.place().filter(|_| matches!(inst.op, Op::Store(..))))?;
        if self.program.is_local(place.array)
            || self.shapes[index] == Shape::Varying
            || place.indices.iter().any(|&it| inner.contains(it))
        {
            return None;
        }
        self.start_at(index, begin);
        let address = Some(self.address(place)).filter(|address| matches!(address.spread, Spread::Stride(1)))?;
        let size = address.ty.bytes() as i64;
        let elements = (i64::from(self.settings.register_bits / 8) / size).min(self.width.into());
        let position = self.code.convert(Opcode::PtrToInt, self.pointer(&address, 0), self.code.ty(Ty::I64));
        let position = self.code.binary(Opcode::UDiv, position, self.code.int(Ty::I64, size));
        Some(self.code.binary(Opcode::And, position, self.code.int(Ty::I64, elements - 1)))
    }

    /// Defines the loop's index for the vector that begins at `first`.
    fn start_at(&mut self, index: Value, first: Val<'ctx>) {
        let ty = self.program.ty(index);
        let mut held = self.code.resize(first, Ty::I64, ty);
        if self.shapes[index] == Shape::Varying {
            held = self.code.binary(
                Opcode::Add,
                self.code.splat(held, self.width),
                self.code.ints(ty, 0..self.width.into()),
            );
        }
        (self.values[index], self.wide_index) = (Some(held), Some((index, first)));
    }

    /// The mask of the first `count` lanes.
    fn first_lanes(&self, count: Val<'ctx>) -> Val<'ctx> {
        let count = self.binary(BinOp::Min, Ty::I64, count, self.code.int(Ty::I64, self.width.into()));
        let count = self.code.splat(self.code.resize(count, Ty::I64, self.mask_ty), self.width);
        self.compare(CmpOp::Lt, self.mask_ty, self.code.ints(self.mask_ty, 0..self.width.into()), count)
    }

    /// Runs the iterations from `first` on, and adds what they yield to the totals.
    fn vector(&mut self, parallel: &Parallel, first: Val<'ctx>, totals: Vec<Val<'ctx>>) -> Vec<Val<'ctx>> {
        self.start_at(parallel.ranges[0].index, first);
        self.block(&parallel.body);
        let parts = parallel.reductions.iter().zip(&parallel.body.yields).zip(totals);
        parts
            .map(|((&op, &part), total)| self.binary(op, self.program.ty(part), self.contribution(op, part), total))
            .collect()
    }
}
