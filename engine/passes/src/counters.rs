//! Brings the step of a `while` loop's counter out of the branches that `and` and `break` put it in. As
//! `select(goes_on, step, counter)`, it shows that all lanes that are still in the loop agree on it.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use crate::rewrite;
use crate::usage::defined_in;

/// Deeper branches are not looked into.
const MAX_DEPTH: u32 = 8;

pub(crate) fn expose(task: Program) -> Program {
    rewrite(task, |b, inst| {
        let Op::Loop(l) = &mut inst.op else { return None };
        let go = l.body.yields[0];
        if b.leaf(go).is_some() || l.body.any(|op| matches!(op, Op::Loop(_))) {
            return None;
        }
        let (mut definitions, inner) = (FxHashMap::default(), defined_in(&l.body));
        l.body.walk(&mut |inst| definitions.extend(inst.results.iter().map(|&result| (result, inst))));
        let step_of = |(&counter, &next): (&Value, &Value)| {
            let [leaving, staying] = [false, true].map(|holds| given(b, &definitions, next, (go, holds), MAX_DEPTH));
            match definitions.get(&staying)?.op {
                Op::Pure(step @ Expr::Binary(BinOp::Add | BinOp::Sub, old, amount)) => {
                    ([old, leaving] == [counter; 2] && !inner.contains(amount)).then_some(step)
                }
                _ => None,
            }
        };
        let steps: Vec<Option<Expr>> = l.carried.iter().zip(&l.body.yields[1..]).map(step_of).collect();
        l.body = b.block(|b| {
            let mut yields = b.splice(std::mem::take(&mut l.body));
            for ((next, &counter), step) in yields[1..].iter_mut().zip(&l.carried).zip(steps) {
                if let Some(step) = step {
                    let stepped = b.pure(step);
                    *next = b.select(go, stepped, counter);
                }
            }
            yields
        });
        None
    })
}

/// What a value is when a condition is known.
fn given(
    program: &Program,
    definitions: &FxHashMap<Value, &Inst>,
    value: Value,
    (cond, holds): (Value, bool),
    depth: u32,
) -> Value {
    let Some(inst) = definitions.get(&value).filter(|_| depth > 0) else { return value };
    let position = |wanted| inst.results.iter().position(|&result| result == wanted);
    let own = position(value).expect("the instruction defines it");
    match (&inst.op, position(cond)) {
        (&Op::Pure(Expr::Select(test, x, y)), _) if test == cond => {
            if holds {
                x
            } else {
                y
            }
        }
        (Op::If { cond: test, arms }, _) if *test == cond => arms[usize::from(!holds)].yields[own],
        (Op::If { arms, .. }, Some(beside)) => {
            let possible = arms.iter().filter(|arm| program.as_int(arm.yields[beside]) != Some((!holds).into()));
            let values = possible
                .map(|arm| given(program, definitions, arm.yields[own], (arm.yields[beside], holds), depth - 1));
            values.reduce(|first, second| if first == second { first } else { value }).unwrap_or(value)
        }
        _ => value,
    }
}
