//! Estimates how many instructions a task runs, to decide on threads, on the GIL and on polling for interrupts.

use fieldnote_ir::*;

use crate::usage::Definitions;

/// A constant, plus a parameter if there is one.
#[derive(Clone, Copy, Debug)]
struct Bound(Option<(ParamId, Ty)>, i128);

impl Bound {
    fn of(program: &Program, definitions: &Definitions, value: Value) -> Option<Bound> {
        match (program.leaf(value), definitions.get(value)) {
            (Some(Leaf::Const(constant) | Leaf::Slot(constant)), _) => Some(Bound(None, constant.as_int())),
            (Some(Leaf::Param(param)), _) => Some(Bound(Some((param, program.ty(value))), 0)),
            (_, Some(Expr::Binary(op, left, right))) if program.ty(value).is_int() && program.leaf(right).is_some() => {
                match (Bound::of(program, definitions, left)?, op, Bound::of(program, definitions, right)?) {
                    (Bound(None, x), _, Bound(None, y)) => {
                        let [x, y] = [x, y].map(|operand| Const::int(program.ty(value), operand));
                        Some(Bound(None, eval::binary(op, x, y).as_int()))
                    }
                    (Bound(param, x), BinOp::Add, Bound(None, y)) => Some(Bound(param, x + y)),
                    (Bound(param, x), BinOp::Sub, Bound(None, y)) => Some(Bound(param, x - y)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn evaluate(self, params: &[u64]) -> Option<i128> {
        let Some((param, ty)) = self.0 else { return Some(self.1) };
        let sum = Const::from_bits(ty, *params.get(param.index())?).as_int() + self.1;
        (ty.limits().0..=ty.limits().1).contains(&sum).then_some(sum)
    }
}

/// An upper estimate of a block's work, as a function of the parameters.
#[derive(Clone, Debug)]
pub struct Cost {
    /// `None` if the work depends on data.
    fixed: Option<u64>,
    /// The loops whose length depends on parameters.
    loops: Vec<(Bound, Bound, Cost)>,
}

impl Cost {
    pub fn of(program: &Program, definitions: &Definitions, block: &Block) -> Cost {
        let mut total = Cost { fixed: Some(1), loops: Vec::new() };
        for inst in &block.insts {
            let ranges = match &inst.op {
                Op::Loop(l) if l.range.is_some() => l.range.as_slice(),
                Op::Loop(_) | Op::Call(..) => return Cost { fixed: None, loops: Vec::new() },
                Op::Parallel(parallel) => &parallel.ranges,
                _ => &[],
            };
            total.add(Cost { fixed: Some(weight(&inst.op)), loops: Vec::new() });
            for inner in inst.op.blocks() {
                let repeat = |cost: Cost, range: &Range| {
                    cost.repeated([range.begin, range.end].map(|it| Bound::of(program, definitions, it)))
                };
                total.add(ranges.iter().fold(Cost::of(program, definitions, inner), repeat));
            }
        }
        total
    }

    fn add(&mut self, other: Cost) {
        self.fixed = self.fixed.zip(other.fixed).map(|(a, b)| a.saturating_add(b));
        self.loops.extend(other.loops);
    }

    fn repeated(self, bounds: [Option<Bound>; 2]) -> Cost {
        let [Some(begin), Some(end)] = bounds else { return Cost { fixed: None, loops: Vec::new() } };
        let cost = Cost { fixed: Some(0), loops: vec![(begin, end, self)] };
        cost.evaluate(&[]).map_or(cost, |work| Cost { fixed: Some(work), loops: Vec::new() })
    }

    /// `None` if the work depends on data, or on a parameter that is not given.
    #[inline]
    pub fn evaluate(&self, params: &[u64]) -> Option<u64> {
        self.loops.iter().try_fold(self.fixed?, |total, (begin, end, body)| {
            let trips = (end.evaluate(params)? - begin.evaluate(params)?).clamp(0, u64::MAX.into()) as u64;
            Some(total.saturating_add(trips.saturating_mul(body.evaluate(params)?)))
        })
    }
}

/// The work of a block, if it is the same in every launch.
pub fn static_work(program: &Program, block: &Block) -> Option<u64> {
    Cost::of(program, &Definitions::default(), block).evaluate(&[])
}

/// Roughly the number of simple instructions that an operation is worth, apart from its blocks.
pub fn weight(op: &Op) -> u64 {
    use {BinOp::*, UnOp::*};
    match op {
        Op::Pure(Expr::Unary(Sin | Cos | Tan | Asin | Acos | Tanh | Exp | Log, _) | Expr::Binary(Pow | Atan2, ..)) => {
            30
        }
        Op::Pure(Expr::Unary(Sqrt, _) | Expr::Binary(Div | Rem | FloorDiv | Mod, ..)) => 6,
        Op::Random(_) | Op::Atomic(..) => 12,
        Op::Load(_) | Op::Store(..) => 2,
        Op::Print(_) => 1000,
        _ => 1,
    }
}
