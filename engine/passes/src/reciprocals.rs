//! Turns several divisions by one value into a reciprocal and multiplications, which are many times faster. The result
//! may differ in its last bit, so a quotient that is likely to be a whole number stays a division.

use fieldnote_ir::*;

use crate::rewrite::{each_body, rewrite_block};
use crate::usage::Definitions;

const MIN_DIVISIONS: u32 = 3;

pub(crate) fn share(task: Program) -> Program {
    each_body(task, |b, body| {
        let definitions = Definitions::of(&body);
        let rounded = rounded_values(b, &body, &definitions);
        let is_count = |value| matches!(definitions.get(value), Some(Expr::Cast(_, source)) if b.ty(source).is_int());
        let (mut divisions, mut free) = (SecondaryMap::<Value, u32>::new(), EntitySet::new());
        body.walk(&mut |inst| {
            if let Op::Pure(Expr::Binary(BinOp::Div, x, y)) = inst.op
                && matches!(b.ty(x), Ty::F32 | Ty::F64)
                && b.as_const(y).is_none_or(|divisor| (1e-30..1e30).contains(&divisor.as_float().abs()))
                && !(rounded.contains(inst.results[0]) || is_count(x) || is_count(y))
            {
                divisions[y] += 1;
                free.insert(inst.results[0]);
            }
        });
        rewrite_block(b, body, &mut |b, inst| {
            if let Op::Pure(Expr::Binary(BinOp::Div, x, y)) = inst.op
                && free.contains(inst.results[0])
                && divisions[y] >= MIN_DIVISIONS
            {
                let one = b.float(b.ty(y), 1.0);
                inst.op = Op::Pure(Expr::Binary(BinOp::Mul, x, b.div(one, y)));
            }
            None
        })
    })
}

/// The floats that go into a rounding or a test for equality, where their last bit can make a large difference.
fn rounded_values(program: &Program, body: &Block, definitions: &Definitions) -> EntitySet<Value> {
    use UnOp::*;
    let (mut pending, mut rounded) = (Vec::new(), EntitySet::new());
    body.walk(&mut |inst| match inst.op {
        Op::Pure(Expr::Cast(ty, value)) if ty.is_int() => pending.push(value),
        Op::Pure(Expr::Unary(Floor | Ceil | Trunc | Round | RoundEven, value)) => pending.push(value),
        Op::Pure(Expr::Compare(CmpOp::Eq | CmpOp::Ne, a, b) | Expr::Binary(BinOp::FloorDiv | BinOp::Mod, a, b)) => {
            pending.extend([a, b])
        }
        _ => {}
    });
    while let Some(value) = pending.pop() {
        if let Some(expr) = definitions.get(value).filter(|_| program.ty(value).is_float() && rounded.insert(value)) {
            Op::Pure(expr).operands(|&operand| pending.push(operand));
        }
    }
    rounded
}
