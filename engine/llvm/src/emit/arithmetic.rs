//! Pure operations, on scalars and vectors alike. None may trap or give poison, since inactive lanes hold anything.

use std::mem::offset_of;

use fieldnote_ir::*;
use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};

use super::abi::Services;
use super::code::{Val, length};
use super::{Emitter, Shape};

impl<'ctx> Emitter<'_, 'ctx> {
    pub(super) fn pure(&self, expr: Expr, result: Value) -> Val<'ctx> {
        let (program, of) = (self.program, |value| self.held_like(value, result));
        match expr {
            Expr::Unary(op, a) => self.unary(op, program.ty(a), of(a)),
            Expr::Binary(op @ (BinOp::Min | BinOp::Max), a, b) if program.as_const(b).is_some_and(is_number) => {
                self.bound_by_number(op, of(a), of(b))
            }
            Expr::Binary(op @ (BinOp::Div | BinOp::Rem), a, b)
                if program.as_int(b).is_some_and(|divisor| divisor > 1) =>
            {
                self.code.binary(division(op, program.ty(a)), of(a), of(b))
            }
            Expr::Binary(op @ (BinOp::Div | BinOp::Rem), a, b)
                if program.ty(a).is_int() && program.ty(a) != Ty::U1 && self.shapes[b] == Shape::Uniform =>
            {
                self.divide(op, program.ty(a), of(a), self.held(b))
            }
            Expr::Binary(op, a, b) => self.binary(op, program.ty(a), of(a), of(b)),
            Expr::Compare(op, a, b) => self.compare(op, program.ty(a), of(a), of(b)),
            Expr::Select(cond, a, b) => self.blend(of(cond), of(a), of(b)),
            Expr::Fma(a, b, c) => self.code.intrinsic("llvm.fma", &[of(a), of(b), of(c)]),
            Expr::Cast(ty, a) => self.cast(of(a), program.ty(a), ty),
            Expr::Bitcast(Ty::U1, a) => of(a),
            Expr::Bitcast(ty, a) => self.code.convert(Opcode::BitCast, of(a), self.code.ty(ty)),
        }
    }

    fn unary(&self, op: UnOp, ty: Ty, a: Val<'ctx>) -> Val<'ctx> {
        let (code, no) = (&self.code, self.code.int(Ty::U1, 0));
        match op {
            UnOp::Not => code.not(a),
            UnOp::LeadingZeros if ty == Ty::U1 => code.not(a),
            _ if ty == Ty::U1 => a,
            UnOp::Neg if ty.is_float() => code.negate_float(a),
            UnOp::Neg => code.binary(Opcode::Sub, a.get_type().const_zero(), a),
            UnOp::Abs if ty.is_float() => code.intrinsic("llvm.fabs", &[a]),
            UnOp::Abs if ty.is_signed() => code.intrinsic("llvm.abs", &[a, no]),
            UnOp::Abs => a,
            UnOp::Popcount => code.intrinsic("llvm.ctpop", &[a]),
            UnOp::LeadingZeros => code.intrinsic("llvm.ctlz", &[a, no]),
            UnOp::Sqrt => code.intrinsic("llvm.sqrt", &[a]),
            UnOp::Floor => code.intrinsic("llvm.floor", &[a]),
            UnOp::Ceil => code.intrinsic("llvm.ceil", &[a]),
            UnOp::Trunc => code.intrinsic("llvm.trunc", &[a]),
            UnOp::RoundEven => code.intrinsic("llvm.nearbyint", &[a]),
            UnOp::Sin => self.ask_host(0, ty, a),
            UnOp::Cos => self.ask_host(1, ty, a),
            UnOp::Tan => self.ask_host(2, ty, a),
            _ => unreachable!("{op:?} is expanded before this"),
        }
    }

    fn ask_host(&self, function: i64, ty: Ty, a: Val<'ctx>) -> Val<'ctx> {
        let (code, count, wide) = (&self.code, length(a).unwrap_or(1), self.cast(a, ty, Ty::F64));
        let buffer = code.allocate(8 * u64::from(count));
        code.store(buffer, wide, 8);
        let service = self.service(code.pointer_type(), offset_of!(Services, trigonometric));
        code.call_pointer(service, &[code.int(Ty::U64, function), buffer, code.int(Ty::U64, count.into())]);
        self.cast(code.load(wide.get_type(), buffer, 8), Ty::F64, ty)
    }

    /// A minimum or maximum whose second operand is no NaN, which is one instruction.
    fn bound_by_number(&self, op: BinOp, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        let predicate = if op == BinOp::Min { FloatPredicate::OLT } else { FloatPredicate::OGT };
        self.code.select(self.code.compare_floats(predicate, a, b), a, b)
    }

    pub(super) fn binary(&self, op: BinOp, ty: Ty, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        use BinOp::*;
        let code = &self.code;
        let opcode = match (op, ty.is_float()) {
            (And, _) => Opcode::And,
            (Or, _) => Opcode::Or,
            (Xor, _) => Opcode::Xor,
            _ if ty == Ty::U1 => {
                let result = self.binary(op, Ty::U8, self.cast(a, ty, Ty::U8), self.cast(b, ty, Ty::U8));
                return if matches!(op, Shl | Shr) { a } else { self.to_boolean(code.resize(result, Ty::U8, ty)) };
            }
            (Add, true) => Opcode::FAdd,
            (Sub, true) => Opcode::FSub,
            (Mul, true) => Opcode::FMul,
            (Div, true) => Opcode::FDiv,
            (Min, true) => return code.intrinsic("llvm.minnum", &[a, b]),
            (Max, true) => return code.intrinsic("llvm.maxnum", &[a, b]),
            (Add, false) => Opcode::Add,
            (Sub, false) => Opcode::Sub,
            (Mul, false) => Opcode::Mul,
            (Div | Rem, false) => return self.divide(op, ty, a, b),
            (Min, false) => return code.intrinsic(if ty.is_signed() { "llvm.smin" } else { "llvm.umin" }, &[a, b]),
            (Max, false) => return code.intrinsic(if ty.is_signed() { "llvm.smax" } else { "llvm.umax" }, &[a, b]),
            (Shl | Shr, _) => {
                let count = code.binary(Opcode::And, b, code.splat_like(code.int(ty, i64::from(ty.bits()) - 1), b));
                let right = if ty.is_signed() { Opcode::AShr } else { Opcode::LShr };
                return code.binary(if op == Shl { Opcode::Shl } else { right }, a, count);
            }
            _ => unreachable!("{op:?} is expanded before this"),
        };
        code.binary(opcode, a, b)
    }

    /// Integer division by a divisor that may be zero or minus one, both of which can trap. It may be one scalar for all
    /// lanes.
    fn divide(&self, op: BinOp, ty: Ty, a: Val<'ctx>, divisor: Val<'ctx>) -> Val<'ctx> {
        let (code, constant) = (&self.code, |value| self.code.splat_like(self.code.int(ty, value), a));
        let b = if length(divisor).is_some() { divisor } else { code.splat_like(divisor, a) };
        let quotient = if length(a).is_some() && ty.bits() <= 32 {
            // There is no vector division of integers, but a float with twice the bits is exact.
            let (float, excess) = if ty.bits() == 32 { (Ty::F64, -45) } else { (Ty::F32, -20) };
            let [dividend, divisor] = [a, divisor].map(|operand| self.cast(operand, ty, float));
            let quotient = if length(divisor).is_some() {
                code.binary(Opcode::FDiv, dividend, divisor)
            } else {
                // The excess outweighs the rounding, and is too small to reach the next whole number.
                let reciprocal =
                    code.binary(Opcode::FDiv, code.constant(Const::float(float, 1.0 + 2f64.powi(excess))), divisor);
                code.binary(Opcode::FMul, dividend, code.splat_like(reciprocal, a))
            };
            self.cast(quotient, float, ty)
        } else {
            let is_minus_one = code.compare(IntPredicate::EQ, b, constant(if ty.is_signed() { -1 } else { 0 }));
            let traps = code.binary(Opcode::Or, is_minus_one, code.compare(IntPredicate::EQ, b, constant(0)));
            let quotient = code.binary(division(BinOp::Div, ty), a, code.select(traps, constant(1), b));
            code.select(is_minus_one, code.binary(Opcode::Sub, constant(0), a), quotient)
        };
        if op == BinOp::Div { quotient } else { code.binary(Opcode::Sub, a, code.binary(Opcode::Mul, quotient, b)) }
    }

    pub(super) fn compare(&self, op: CmpOp, ty: Ty, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        use {FloatPredicate::*, IntPredicate as Int};
        let (float, signed, unsigned) = match op {
            CmpOp::Eq => (OEQ, Int::EQ, Int::EQ),
            CmpOp::Ne => (UNE, Int::NE, Int::NE),
            CmpOp::Lt => (OLT, Int::SLT, Int::ULT),
            CmpOp::Le => (OLE, Int::SLE, Int::ULE),
        };
        self.to_boolean(match ty {
            _ if ty.is_float() => self.code.compare_floats(float, a, b),
            _ => self.code.compare(if ty.is_signed() { signed } else { unsigned }, a, b),
        })
    }

    pub(super) fn cast(&self, a: Val<'ctx>, from: Ty, to: Ty) -> Val<'ctx> {
        let code = &self.code;
        match (from, to) {
            _ if from == to => a,
            (_, Ty::U1) => self.compare(CmpOp::Ne, from, a, a.get_type().const_zero()),
            (Ty::U1, _) => self.blend(a, code.splat_like(code.int(to, 1), a), code.splat_like(code.int(to, 0), a)),
            // Going through f32 avoids conversions that the processor lacks, and that would call a library.
            (Ty::F16, _) | (_, Ty::F16) if from != Ty::F32 && to != Ty::F32 => {
                self.cast(self.cast(a, from, Ty::F32), Ty::F32, to)
            }
            _ if from.is_int() && to.is_int() => code.resize(a, from, to),
            _ if from.is_int() => {
                code.convert(if from.is_signed() { Opcode::SIToFP } else { Opcode::UIToFP }, a, code.ty(to))
            }
            _ if to.is_float() => code.convert(if to > from { Opcode::FPExt } else { Opcode::FPTrunc }, a, code.ty(to)),
            (_, Ty::I32 | Ty::I64) => code.freeze(code.convert(Opcode::FPToSI, a, code.ty(to))),
            (_, Ty::U64) => {
                let is_negative = self.compare(CmpOp::Lt, from, a, a.get_type().const_zero());
                self.blend(
                    is_negative,
                    self.cast(a, from, Ty::I64),
                    code.freeze(code.convert(Opcode::FPToUI, a, code.ty(to))),
                )
            }
            _ => {
                let wide = if to == Ty::U32 { Ty::I64 } else { Ty::I32 };
                code.resize(self.cast(a, from, wide), wide, to)
            }
        }
    }

    /// Combines the lanes of a spread value.
    pub(super) fn reduce(&self, op: BinOp, ty: Ty, mut value: Val<'ctx>) -> Val<'ctx> {
        while length(value).is_some_and(|lanes| lanes > 1) {
            let [low, high] = self.code.halves(value);
            value = self.binary(op, ty, low, high);
        }
        match length(value) {
            Some(_) => {
                self.code.extract(if ty == Ty::U1 { self.to_flags(value) } else { value }, self.code.int(Ty::I32, 0))
            }
            None => value,
        }
    }

    /// The value that a reduction starts from, in every lane.
    pub(super) fn identity(&self, op: BinOp, ty: Ty) -> Val<'ctx> {
        let scalar = self.code.constant(eval::identity(op, ty));
        match self.width {
            1 => scalar,
            width if ty == Ty::U1 => self.to_boolean(self.code.splat(scalar, width)),
            width => self.code.splat(scalar, width),
        }
    }

    /// A spread value, with the reduction's identity in the inactive lanes.
    pub(super) fn contribution(&self, op: BinOp, value: Value) -> Val<'ctx> {
        let spread = self.spread(value);
        self.mask.map_or(spread, |mask| self.blend(mask, spread, self.identity(op, self.program.ty(value))))
    }
}

fn is_number(constant: Const) -> bool {
    constant.ty().is_float() && !constant.as_float().is_nan()
}

fn division(op: BinOp, ty: Ty) -> Opcode {
    match (op, ty.is_signed()) {
        (BinOp::Div, true) => Opcode::SDiv,
        (BinOp::Div, false) => Opcode::UDiv,
        (_, true) => Opcode::SRem,
        (_, false) => Opcode::URem,
    }
}
