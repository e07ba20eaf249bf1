//! Where the lanes of an access point. Accesses start general and are narrowed by what the shapes prove.

use fieldnote_ir::*;
use inkwell::values::InstructionOpcode as Opcode;

use super::code::{Type, Val};
use super::{Emitter, Shape};

/// A constant added to an index moves into the address if it shifts it by less than this many elements. The index
/// without it then cannot have wrapped.
const MAX_FOLDED: i128 = 1 << 22;

/// How the lanes' elements lie around the common pointer, in elements.
#[derive(Clone, Copy)]
pub(super) enum Spread<'ctx> {
    Stride(i64),
    Offsets(Val<'ctx>, Ty),
}

#[derive(Clone, Copy)]
pub(super) struct Address<'ctx> {
    /// The type in memory.
    pub ty: Ty,
    element: Type<'ctx>,
    base: Val<'ctx>,
    /// Added last, so that neighbouring accesses share the rest, and the instruction takes it for free.
    constant: i64,
    pub spread: Spread<'ctx>,
    /// Whether an offset of zero is that of an element, whatever the lanes hold.
    has_origin: bool,
    /// The stride that the lanes' offsets have in most vectors, if they have one.
    pub usual_stride: Option<i64>,
}

impl<'ctx> Emitter<'_, 'ctx> {
    /// A valid index, or its root, as 64 bits.
    fn widen(&self, index: Value) -> Val<'ctx> {
        match self.wide_index {
            Some((narrow, wide)) if narrow == index && self.program.ty(index).is_signed() => wide,
            _ => self.code.resize(self.held(index), self.program.ty(index), Ty::I64),
        }
    }

    pub(super) fn address(&self, place: &Place) -> Address<'ctx> {
        let (code, program, array) = (&self.code, self.program, &self.program.arrays[place.array]);
        let ty = if array.ty == Ty::U1 { Ty::U8 } else { array.ty };
        let (element, offset_ty) = (code.ty(ty), if array.compact { Ty::I32 } else { Ty::I64 });
        // A variable of a vector loop has all its lanes side by side in each element.
        let lanes = if program.is_local(place.array) { i64::from(self.width) } else { 1 };
        let (mut base, mut constant, mut step) =
            (self.arrays[place.array].expect("the array exists"), 0i64, i64::from(lanes > 1));
        let (mut offsets, mut has_origin, mut usual_step) = (None, lanes == 1, Some(0));
        for (axis, &index) in array.axes.iter().zip(&place.indices) {
            let known = program.as_int(axis.stride).map(|stride| stride as i64 * lanes);
            let stride = known.map_or_else(|| self.held(axis.stride), |stride| code.int(Ty::I64, stride));
            if let Some((index, stride)) = program.as_int(index).zip(known) {
                constant = constant.wrapping_add((index as i64).wrapping_mul(stride));
                continue;
            }
            let (mut root, shift) = self.definitions.split_constant(program, index);
            match known.filter(|&stride| {
                program.ty(index).is_signed() && shift.abs() * i128::from(stride).abs().max(1) < MAX_FOLDED
            }) {
                Some(stride) => constant = constant.wrapping_add(shift as i64 * stride),
                None => root = index,
            }
            match (self.shapes[root], known) {
                (Shape::Linear(growth), Some(stride)) => (step, has_origin) = (step + growth * stride, false),
                (Shape::Uniform, _) => {}
                _ => {
                    usual_step = match (self.usual_shapes[root], known) {
                        (Shape::Uniform, _) => usual_step,
                        (Shape::Linear(growth), Some(stride)) => usual_step.map(|sum| sum + growth * stride),
                        _ => None,
                    };
                    has_origin &= root == index || (0..program.as_int(axis.extent).unwrap_or(0)).contains(&shift);
                    let stride = code.splat(code.resize(stride, Ty::I64, offset_ty), self.width);
                    let part =
                        code.binary(Opcode::Mul, code.resize(self.spread(root), program.ty(root), offset_ty), stride);
                    offsets = Some(offsets.map_or(part, |sum| code.binary(Opcode::Add, sum, part)));
                    continue;
                }
            }
            base = code.offset(base, element, code.binary(Opcode::Mul, self.widen(root), stride));
        }
        let spread = match offsets {
            Some(offsets) => Spread::Offsets(code.binary(Opcode::Add, offsets, self.steps(offset_ty, step)), offset_ty),
            None => Spread::Stride(step),
        };
        Address { ty, element, base, constant, spread, has_origin, usual_stride: usual_step.map(|sum| sum + step) }
    }

    /// A scalar flag for whether the offsets have this stride, and the address as it is then.
    pub(super) fn assuming_stride(&self, address: &Address<'ctx>, stride: i64) -> Option<(Val<'ctx>, Address<'ctx>)> {
        let (code, Spread::Offsets(offsets, ty)) = (&self.code, address.spread) else { return None };
        let first = code.extract(offsets, code.int(Ty::I32, 0));
        let expected = code.binary(Opcode::Add, code.splat(first, self.width), self.steps(ty, stride));
        let holds = code.not(self.any(self.restrict(self.compare(CmpOp::Ne, ty, offsets, expected))));
        let base = code.offset(address.base, address.element, code.resize(first, ty, Ty::I64));
        Some((holds, Address { base, spread: Spread::Stride(stride), ..*address }))
    }

    fn steps(&self, ty: Ty, stride: i64) -> Val<'ctx> {
        self.code.ints(ty, (0..self.width.into()).map(|lane: i64| lane * stride))
    }

    /// The pointer that lies `count` elements from the common one.
    pub(super) fn pointer(&self, address: &Address<'ctx>, count: i64) -> Val<'ctx> {
        self.code.offset(address.base, address.element, self.code.int(Ty::I64, address.constant.wrapping_add(count)))
    }

    /// The pointer of one lane, whose number is a word.
    pub(super) fn lane_pointer(&self, address: &Address<'ctx>, lane: Val<'ctx>) -> Val<'ctx> {
        let offset = match address.spread {
            Spread::Stride(stride) => self.code.binary(Opcode::Mul, lane, self.code.int(Ty::I64, stride)),
            Spread::Offsets(offsets, ty) => self.code.resize(self.code.extract(offsets, lane), ty, Ty::I64),
        };
        self.pointer(&Address { base: self.code.offset(address.base, address.element, offset), ..*address }, 0)
    }

    /// A vector in which each inactive lane copies the first active one.
    pub(super) fn fill_inactive(&self, vector: Val<'ctx>) -> Val<'ctx> {
        self.mask.map_or(vector, |mask| {
            let first = self.code.extract(vector, self.first_lane(self.lane_bits(mask)));
            self.blend(mask, vector, self.code.splat(first, self.width))
        })
    }

    /// A valid pointer for every lane, so that a gather or a scatter needs no branch.
    pub(super) fn lane_pointers(&self, address: &Address<'ctx>) -> Vec<Val<'ctx>> {
        let spread = match (address.spread, self.mask) {
            (spread, None) => spread,
            (Spread::Offsets(offsets, ty), Some(mask)) if address.has_origin => {
                Spread::Offsets(self.blend(mask, offsets, offsets.get_type().const_zero()), ty)
            }
            (Spread::Offsets(offsets, ty), _) => Spread::Offsets(self.fill_inactive(offsets), ty),
            (Spread::Stride(stride), _) => {
                let ty = if stride.abs() < 1 << 24 { Ty::I32 } else { Ty::I64 };
                Spread::Offsets(self.fill_inactive(self.steps(ty, stride)), ty)
            }
        };
        (0..self.width)
            .map(|lane| self.lane_pointer(&Address { spread, ..*address }, self.code.int(Ty::I64, lane.into())))
            .collect()
    }
}
