//! The gradients of a block's values, as reverse mode sums them.
//!
//! A gradient that comes through one side of a choice has a guard, and means zero where the guard fails, whatever it
//! holds. Multiplying it on needs no select, and an infinity on the side that was not chosen never becomes a NaN.

use std::collections::BTreeMap;

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use super::rules::Partial;

#[derive(Clone, Copy)]
pub(super) struct Adjoint {
    pub value: Value,
    pub guard: Option<Value>,
}

impl Adjoint {
    pub fn plain(value: Value) -> Adjoint {
        Adjoint { value, guard: None }
    }

    /// The gradient as one value.
    pub fn settle(self, b: &mut Builder) -> Value {
        let ty = b.ty(self.value);
        self.guard.map_or(self.value, |guard| Partial::Where(guard, true).apply(b, self.value, ty))
    }
}

#[derive(Default)]
pub(super) struct Adjoints {
    /// Ordered, so that equal kernels give equal gradients.
    pub sums: BTreeMap<Value, Adjoint>,
    /// The two guards that a guard and a condition split into, the one where the condition fails first.
    halves: FxHashMap<(Option<Value>, Value), [Value; 2]>,
    /// For two such guards, in either order, the one that they came from.
    wholes: FxHashMap<[Value; 2], Option<Value>>,
}

impl Adjoints {
    /// The guard that holds where `guard` does and `cond` has this value.
    pub fn narrow(&mut self, b: &mut Builder, guard: Option<Value>, cond: Value, holds: bool) -> Value {
        let halves = self.halves.entry((guard, cond)).or_insert_with(|| {
            let [no, yes] = [b.not(cond), cond].map(|side| guard.map_or(side, |guard| b.and(guard, side)));
            self.wholes.extend([([no, yes], guard), ([yes, no], guard)]);
            [no, yes]
        });
        halves[usize::from(holds)]
    }

    /// Passes the gradient of a result to one of its inputs.
    pub fn pass(&mut self, b: &mut Builder, from: Adjoint, partial: Partial, input: Value) {
        let term = match partial {
            Partial::Where(cond, holds) => Adjoint { guard: Some(self.narrow(b, from.guard, cond, holds)), ..from },
            _ => Adjoint { value: partial.apply(b, from.value, b.ty(input)), ..from },
        };
        self.add(b, input, term);
    }

    pub fn add(&mut self, b: &mut Builder, value: Value, term: Adjoint) {
        let sum = self.sums.get(&value).map_or(term, |&sum| self.sum(b, sum, term));
        self.sums.insert(value, sum);
    }

    fn sum(&self, b: &mut Builder, x: Adjoint, y: Adjoint) -> Adjoint {
        if x.guard == y.guard {
            return Adjoint { value: b.add(x.value, y.value), guard: x.guard };
        }
        let guards = x.guard.zip(y.guard);
        if let Some((first, second)) = guards
            && let Some(&guard) = self.wholes.get(&[first, second])
        {
            let value = if x.value == y.value { x.value } else { b.select(first, x.value, y.value) };
            return Adjoint { value, guard };
        }
        let (left, right) = (x.settle(b), y.settle(b));
        Adjoint { value: b.add(left, right), guard: guards.map(|(first, second)| b.or(first, second)) }
    }
}
