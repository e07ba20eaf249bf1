//! Drops products with a constant zero, which dot products with fixed directions are full of.
//!
//! `x * 0` differs from zero only if `x` is NaN or infinite. It is dropped only if every result that it goes into is
//! then NaN or infinite anyway, because `x` reaches it on another path. A blow-up therefore shows wherever it did.

use fieldnote_ir::*;

use crate::rewrite::{each_body, rewrite_block};

/// One bit for each factor of a zero. Those that get no bit keep their products.
type Factors = u128;

pub(crate) fn drop_products(task: Program) -> Program {
    each_body(task, |b, body| {
        let (mut bits, mut count) = (SecondaryMap::<Value, Factors>::new(), 0);
        body.walk(&mut |inst| {
            if let Some(factor) = zeroed(b, inst).filter(|&factor| bits[factor] == 0) {
                (bits[factor], count) = (Factors::checked_shl(1, count).unwrap_or(0), count + 1);
            }
        });
        if count == 0 {
            return body;
        }
        let needed = needed_factors(b, &body, &bits);
        rewrite_block(b, body, &mut |b, inst| {
            let factor = zeroed(b, inst).filter(|&factor| bits[factor] & !needed != 0)?;
            Some([b.float(b.ty(factor), 0.0)].into_iter().collect())
        })
    })
}

/// The float that an instruction multiplies by zero.
fn zeroed(program: &Program, inst: &Inst) -> Option<Value> {
    let Op::Pure(Expr::Binary(BinOp::Mul, factor, other)) = inst.op else { return None };
    program.as_const(other).filter(|it| it.ty().is_float() && it.as_float() == 0.0).map(|_| factor)
}

/// The factors that some effect, branch or loop would hear of only through their products with zero.
fn needed_factors(program: &Program, body: &Block, bits: &SecondaryMap<Value, Factors>) -> Factors {
    // For each value: the factors that surely spoil it, and those whose products it depends on.
    let (mut spoiling, mut through_zero) = (bits.clone(), SecondaryMap::<Value, Factors>::new());
    let mut leaving = body.yields.clone();
    body.walk(&mut |inst| {
        let Op::Pure(expr) = inst.op else {
            inst.op.operands(|&value| leaving.push(value));
            return inst.op.blocks().iter().for_each(|inner| leaving.extend(&inner.yields));
        };
        let result = inst.results[0];
        inst.op.operands(|&value| through_zero[result] |= through_zero[value]);
        if let Some(factor) = zeroed(program, inst) {
            return through_zero[result] |= bits[factor];
        }
        spoiling[result] |= match expr {
            Expr::Binary(BinOp::Add | BinOp::Sub | BinOp::Mul, a, b) => spoiling[a] | spoiling[b],
            Expr::Binary(BinOp::Div, a, _) | Expr::Unary(UnOp::Neg | UnOp::Abs | UnOp::Sqrt, a) => spoiling[a],
            _ => 0,
        };
    });
    leaving.into_iter().fold(0, |needed, value| needed | through_zero[value] & !spoiling[value])
}
