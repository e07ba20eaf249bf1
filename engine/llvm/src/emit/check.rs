//! Tests a check's condition cheaply. Two bounds on an index are one unsigned comparison, and an index that grows
//! across the lanes is tested at its ends, as a scalar.

use fieldnote_ir::*;
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;

use super::code::Val;
use super::report::RARELY;
use super::{Emitter, Shape};

/// A longer condition is not taken apart any further.
const MAX_PARTS: usize = 12;

/// One of the conditions that a check joins with `and`.
#[derive(Clone, Copy)]
enum Part {
    /// An `i32` index is not negative, is below an extent, or both.
    Index {
        index: Value,
        has_floor: bool,
        extent: Option<Value>,
    },
    Other(Value),
}

impl<'ctx> Emitter<'_, 'ctx> {
    pub(super) fn check(&mut self, cond: Value, cause: Cause, values: &[Value], site: Site) {
        let mut parts = Vec::new();
        self.take_apart(cond, &mut parts);
        let quick: Option<Vec<Val>> = parts.into_iter().map(|part| self.holds_in_all_lanes(part)).collect();
        let quick = quick.and_then(|flags| flags.into_iter().reduce(|a, b| self.code.binary(Opcode::And, a, b)));
        if self.shapes[cond] == Shape::Uniform {
            return self.fail_if(self.code.not(quick.unwrap_or(self.held(cond))), cause, values, site);
        }
        let exact = |this: &mut Self| this.fail_if(this.restrict(this.code.not(this.held(cond))), cause, values, site);
        let Some(quick) = quick else { return exact(self) };
        // The lanes that are out of range may be inactive ones.
        self.either(self.code.not(quick), RARELY, |this, is_doubtful| {
            if is_doubtful {
                exact(this);
            }
            Vec::new()
        });
    }

    fn take_apart(&self, cond: Value, parts: &mut Vec<Part>) {
        let program = self.program;
        let is_extent = |value| match program.leaf(value) {
            Some(Leaf::Param(param)) => program.params[param].is_extent,
            _ => program.as_int(value) >= Some(0),
        };
        let (mut is_at_hand, definition) = (true, self.definitions.get(cond));
        definition.inspect(|&expr| Op::Pure(expr).operands(|&value| is_at_hand &= self.is_at_hand(value)));
        let (index, has_floor, extent) = match definition.filter(|_| is_at_hand && parts.len() < MAX_PARTS) {
            Some(Expr::Binary(BinOp::And, a, b)) => {
                return [a, b].into_iter().for_each(|it| self.take_apart(it, parts));
            }
            Some(Expr::Compare(CmpOp::Le, zero, index)) if program.as_int(zero) == Some(0) => (index, true, None),
            Some(Expr::Compare(CmpOp::Lt, index, extent)) if is_extent(extent) => (index, false, Some(extent)),
            _ => return parts.push(Part::Other(cond)),
        };
        if program.ty(index) != Ty::I32 {
            return parts.push(Part::Other(cond));
        }
        for part in &mut *parts {
            if let Part::Index { index: known, has_floor: floor, extent: limit } = part
                && *known == index
                && limit.and(extent).is_none()
            {
                (*floor, *limit) = (*floor | has_floor, limit.or(extent));
                return;
            }
        }
        parts.push(Part::Index { index, has_floor, extent });
    }

    /// A scalar flag that says so, if there is a cheap one. It counts the inactive lanes too.
    fn holds_in_all_lanes(&self, part: Part) -> Option<Val<'ctx>> {
        let code = &self.code;
        let (index, has_floor, extent) = match part {
            Part::Other(cond) => return (self.shapes[cond] == Shape::Uniform).then(|| self.held(cond)),
            Part::Index { index, has_floor, extent } => (index, has_floor, extent),
        };
        let reach = match self.shapes[index] {
            Shape::Uniform => 0,
            Shape::Linear(stride @ 1..) => stride * i64::from(self.width - 1),
            _ => return None,
        };
        // A negative index is a huge one without its sign.
        let first = code.resize(self.held(index), if has_floor { Ty::U32 } else { Ty::I32 }, Ty::I64);
        let limit = extent.map_or(code.int(Ty::I64, 1 << 31), |it| code.resize(self.held(it), Ty::U32, Ty::I64));
        Some(code.compare(IntPredicate::SLT, first, code.binary(Opcode::Sub, limit, code.int(Ty::I64, reach))))
    }
}
