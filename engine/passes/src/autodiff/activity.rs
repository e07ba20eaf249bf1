//! Which values and arrays depend smoothly on an array that has a derivative.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use super::{Obstacle, Outcome, rules};

#[derive(Default)]
pub(super) struct Activity {
    pub values: EntitySet<Value>,
    pub arrays: EntitySet<ArrayId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Value(Value),
    Array(ArrayId),
}

impl Activity {
    /// Of the global arrays, `seeds` are active, and `open` become so if an active value is written to them.
    pub fn of(program: &Program, seeds: Vec<ArrayId>, open: Vec<ArrayId>) -> Activity {
        let mut flows: FxHashMap<Node, Vec<Node>> = FxHashMap::default();
        let mut flow = |from, to| flows.entry(from).or_default().push(to);
        program.body.walk(&mut |inst| {
            let results = || inst.results.iter().map(|&result| Node::Value(result));
            if let Op::Store(place, value) | Op::Atomic(_, place, value) = &inst.op
                && (program.is_local(place.array) || open.contains(&place.array))
            {
                flow(Node::Value(*value), Node::Array(place.array));
            }
            let mut pass = |from: &[Value], to: &[Value]| {
                from.iter().zip(to).for_each(|(&from, &to)| flow(Node::Value(from), Node::Value(to)))
            };
            match &inst.op {
                Op::Pure(expr) => rules::inputs(program, *expr).iter().for_each(|&input| pass(&[input], &inst.results)),
                Op::If { arms, .. } => arms.iter().for_each(|arm| pass(&arm.yields, &inst.results)),
                Op::Loop(l) => {
                    pass(&l.inits, &l.carried);
                    pass(&l.body.yields[1..], &l.carried);
                    pass(&l.carried, &inst.results);
                }
                Op::Load(place) | Op::Atomic(_, place, _) => {
                    results().for_each(|to| flow(Node::Array(place.array), to))
                }
                _ => {}
            }
        });
        let (mut activity, mut pending) = (Activity::default(), Vec::from_iter(seeds.into_iter().map(Node::Array)));
        while let Some(node) = pending.pop() {
            match node {
                Node::Value(value) => activity.values.insert(value),
                Node::Array(array) => activity.arrays.insert(array),
            };
            pending.extend(flows.remove(&node).into_iter().flatten());
        }
        activity
    }

    /// Refuses a call that a derivative would have to pass through.
    pub fn check_calls(&self, program: &Program) -> Outcome<()> {
        let is_active = |op: &Op| op.array().is_some_and(|array| self.arrays.contains(array));
        let touches = program.functions.values().any(|function| function.body.any(is_active));
        let mut outcome = Ok(());
        program.body.walk(&mut |inst| {
            if matches!(&inst.op, Op::Call(_, args) if touches || args.iter().any(|&arg| self.values.contains(arg))) {
                outcome = outcome.and(Err((Obstacle::Recursion, inst.site)));
            }
            if let Op::Thread(_) = inst.op {
                outcome = outcome.and(Err((Obstacle::Group, inst.site)));
            }
        });
        outcome
    }
}
