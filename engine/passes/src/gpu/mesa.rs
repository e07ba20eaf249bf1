//! Avoids what Mesa's software drivers (22.3) compute wrongly, or take for ever to compile.

use fieldnote_ir::*;

use super::interface::Interface;
use super::narrow::with_term;
use crate::rewrite;

pub(super) fn avoid_faults(program: Program) -> Program {
    rewrite(program, |b, inst| {
        let Op::Pure(expr) = inst.op else { return None };
        let ty = b.ty(inst.results[0]);
        match expr {
            // They misjudge the order of a widened integer and a constant.
            Expr::Compare(op @ (CmpOp::Lt | CmpOp::Le), x, y) if b.ty(x) == Ty::I64 => {
                let [x, y] = [x, y].map(|operand| with_term(b, operand, |it| it.cast(Ty::U64) ^ i64::MIN));
                inst.op = Op::Pure(Expr::Compare(op, x, y));
            }
            // They take every `f64` beyond 2^24 for a whole number.
            Expr::Unary(op @ (UnOp::Floor | UnOp::Ceil | UnOp::Trunc | UnOp::RoundEven), x) if ty == Ty::F64 => {
                return Some([round(b, op, x)].into_iter().collect());
            }
            _ => {}
        }
        None
    })
}

/// They ask whether an address is the same in all threads by walking every path back from it, and shared terms make
/// those exponentially many. So a value with too many paths is made to seem to depend on the thread, which ends the walk.
pub(super) fn shorten_walks(program: Program, interface: &Interface) -> Program {
    const MAX_PATHS: u32 = 1024;
    // It has no entry for a value that differs between threads.
    let mut paths = SecondaryMap::<Value, Option<u32>>::new();
    rewrite(program, |b, inst| {
        let Op::Pure(expr) = inst.op else { return None };
        let mut total = Some(1);
        inst.op.operands(|&value| {
            let own = if b.leaf(value).is_some() && value != interface.lane { Some(1) } else { paths[value] };
            total = total.zip(own).map(|(total, own)| total + own);
        });
        if total <= Some(MAX_PATHS) {
            paths[inst.results[0]] = total;
            return None;
        }
        let group = interface.group(b);
        let (never, value) = (b.eq(group, interface.groups), b.pure(expr));
        let zero = b.constant(Const::zero(b.ty(value)));
        Some([b.select(never, zero, value)].into_iter().collect())
    })
}

fn round(b: &mut Builder, op: UnOp, x: Value) -> Value {
    with_term(b, x, |x| {
        // Adding this pushes the fraction out.
        let (size, shifter) = (x.abs(), 2f64.powi(52));
        let nearest = size.unless(size.lt(shifter), size + shifter - shifter);
        let (down, up) =
            (nearest.unless(nearest.gt(size), nearest - 1.0), nearest.unless(nearest.lt(size), nearest + 1.0));
        let whole = match op {
            UnOp::Floor => down.unless(x.lt(0.0), up),
            UnOp::Ceil => up.unless(x.lt(0.0), down),
            UnOp::Trunc => down,
            _ => nearest,
        };
        whole.flip(x.bits())
    })
}
