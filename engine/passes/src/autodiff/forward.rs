//! Forward mode: each active value gets a tangent, computed beside it.

use fieldnote_ir::*;

use super::activity::Activity;
use super::{beside, declare_like, rules, zero};

pub(super) fn transform(mut b: Builder, activity: &Activity, duals: SecondaryMap<ArrayId, Option<ArrayId>>) -> Program {
    let body = std::mem::take(&mut b.body);
    let mut forward = Forward { b, activity, duals, tangents: SecondaryMap::new() };
    forward.b.body = forward.block(body, &[]);
    forward.b.into_program()
}

struct Forward<'a> {
    b: Builder,
    activity: &'a Activity,
    duals: SecondaryMap<ArrayId, Option<ArrayId>>,
    tangents: SecondaryMap<Value, Option<Value>>,
}

impl Forward<'_> {
    fn tangent(&mut self, value: Value) -> Value {
        let ty = self.b.ty(value);
        self.tangents[value].unwrap_or_else(|| zero(&mut self.b, ty))
    }

    /// Appends a new name for the tangent of each value at these positions.
    fn name_tangents(&mut self, values: &[Value], positions: &[usize]) -> Vec<Value> {
        let name = |&position: &usize| {
            let ty = self.b.ty(values[position]);
            *self.tangents[values[position]].insert(self.b.fresh(ty))
        };
        positions.iter().map(name).collect()
    }

    /// The block, which also yields the tangents of its yields at these positions.
    fn block(&mut self, block: Block, positions: &[usize]) -> Block {
        self.b.open();
        block.insts.into_iter().for_each(|inst| self.inst(inst));
        let tangents: Vec<Value> = positions.iter().map(|&position| self.tangent(block.yields[position])).collect();
        self.b.close([block.yields, tangents].concat())
    }

    fn inst(&mut self, mut inst: Inst) {
        let active: Vec<usize> =
            (0..inst.results.len()).filter(|&position| self.activity.values.contains(inst.results[position])).collect();
        if !inst.op.blocks().is_empty() {
            let mut yielded = active.clone();
            if let Op::Loop(l) = &mut inst.op {
                let inits: Vec<Value> = active.iter().map(|&position| self.tangent(l.inits[position])).collect();
                l.inits.extend(inits);
                l.carried.extend(self.name_tangents(&l.carried, &active));
                yielded.iter_mut().for_each(|position| *position += 1);
            }
            inst.op.blocks_mut().iter_mut().for_each(|inner| *inner = self.block(std::mem::take(inner), &yielded));
            inst.results.extend(self.name_tangents(&inst.results, &active));
            return self.b.push(inst);
        }
        self.b.site = inst.site;
        self.b.push(inst.clone());
        let dual = inst.op.place().and_then(|place| Some(beside(place, self.duals[place.array]?)));
        match (inst.op, dual) {
            (Op::Pure(expr), _) if !active.is_empty() => self.pure(expr, inst.results[0]),
            (Op::Declare(array), _) if self.activity.arrays.contains(array) => {
                self.duals[array] = Some(declare_like(&mut self.b, array))
            }
            (Op::Load(_), Some(dual)) => self.tangents[inst.results[0]] = Some(self.b.load(dual)),
            (Op::Store(_, value), Some(dual)) => {
                let tangent = self.tangent(value);
                self.b.store(dual, tangent);
            }
            // Only sums with no result are still atomic.
            (Op::Atomic(op, _, value), Some(dual)) => {
                self.tangents[value].map(|tangent| self.b.atomic(op, dual, tangent));
            }
            _ => {}
        }
    }

    fn pure(&mut self, expr: Expr, result: Value) {
        let (ty, inputs) = (self.b.ty(result), rules::inputs(&self.b, expr));
        for (input, partial) in inputs.into_iter().zip(rules::partials(&mut self.b, expr, result)) {
            if let Some(tangent) = self.tangents[input] {
                let term = partial.apply(&mut self.b, tangent, ty);
                self.tangents[result] = Some(self.tangents[result].map_or(term, |sum| self.b.add(sum, term)));
            }
        }
    }
}
