//! Turns local arrays into SSA values: results of branches, and values carried by loops.

use fieldnote_ir::*;
use rustc_hash::FxHashSet;

use crate::rewrite::{Substitution, each_body};
use crate::usage::outer_locals_written;

/// Which indices an array may be accessed with and still be promoted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Indices {
    Constant,
    /// Also run-time ones, as chains of selects, if the array has this many elements at most.
    UpTo(u64),
}

pub(crate) fn promote(program: Program, indices: Indices) -> Program {
    each_body(program, |b, body| {
        let kept = kept_in_memory(b, &body, indices);
        let (first, current, log) = (SecondaryMap::new(), Vec::new(), Vec::new());
        Promotion { b, kept, first, current, log, substitution: Substitution::default() }.block(body)
    })
}

/// The position of an element whose indices are constants in range.
pub(crate) fn constant_offset(program: &Program, place: &Place) -> Option<usize> {
    let step = |(axis, &index): (&Axis, &Value)| {
        let index =
            program.as_int(index).filter(|index| (0..program.as_int(axis.extent).unwrap_or(0)).contains(index))?;
        Some((index * program.as_int(axis.stride)?) as usize)
    };
    program.arrays[place.array].axes.iter().zip(&place.indices).map(step).sum()
}

fn kept_in_memory(program: &Program, body: &Block, indices: Indices) -> EntitySet<ArrayId> {
    let most = match indices {
        Indices::Constant => 0,

        Indices::UpTo(most) => most,
    };
    let mut kept = EntitySet::new();
    kept.extend(program.globals());
    body.walk(&mut |inst| {
        if let Op::Parallel(parallel) = &inst.op {
            kept.extend(outer_locals_written(program, &parallel.body));
        } else if let Some(place) = inst.op.place().filter(|place| !kept.contains(place.array)) {
            let small = program.element_count(place.array).is_some_and(|count| (1..=most).contains(&count));
            if !small && constant_offset(program, place).is_none() {
                kept.insert(place.array);
            }
        }
    });
    kept
}

/// Each element of a promoted array is a variable, numbered in the order of the declarations.
struct Promotion<'a> {
    b: &'a mut Builder,
    kept: EntitySet<ArrayId>,
    first: SecondaryMap<ArrayId, usize>,
    current: Vec<Value>,
    /// Each assignment, with the value that it replaced.
    log: Vec<(usize, Value)>,
    substitution: Substitution,
}

impl Promotion<'_> {
    fn assign(&mut self, variable: usize, value: Value) {
        self.log.push((variable, std::mem::replace(&mut self.current[variable], value)));
    }

    fn block(&mut self, block: Block) -> Block {
        self.b.open();
        block.insts.into_iter().for_each(|inst| self.inst(inst));
        self.b.close(self.substitution.get_all(&block.yields))
    }

    /// Converts a block and undoes its assignments. Returns the last value of each older variable that it assigned.
    fn tentatively(&mut self, block: &mut Block) -> Vec<(usize, Value)> {
        let (mark, older) = (self.log.len(), self.current.len());
        *block = self.block(std::mem::take(block));
        let mut assigned: Vec<_> = self.log[mark..]
            .iter()
            .filter(|(variable, _)| *variable < older)
            .map(|&(variable, _)| (variable, self.current[variable]))
            .collect();
        assigned.sort();
        assigned.dedup();
        self.log.drain(mark..).rev().for_each(|(variable, old)| self.current[variable] = old);
        self.current.truncate(older);
        assigned
    }

    fn inst(&mut self, mut inst: Inst) {
        inst.op.operands_mut(|value| *value = self.substitution.get(*value));
        self.b.site = inst.site;
        if inst.op.array().is_some_and(|array| !self.kept.contains(array)) {
            return self.access(&inst);
        }
        let mut merged = Vec::new();
        match &mut inst.op {
            Op::If { arms, .. } => {
                let assigned = [0, 1].map(|arm| self.tentatively(&mut arms[arm]));
                merged = assigned.iter().flatten().map(|&(variable, _)| variable).collect();
                merged.sort();
                merged.dedup();
                for (arm, assigned) in arms.iter_mut().zip(&assigned) {
                    arm.yields.extend(merged.iter().map(|&variable| self.last_value(assigned, variable)));
                }
            }
            Op::Loop(l) => {
                merged = self.assigned_in(&l.body);
                for &variable in &merged {
                    let carried = self.b.fresh(self.b.ty(self.current[variable]));
                    l.inits.push(self.current[variable]);
                    l.carried.push(carried);
                    self.assign(variable, carried);
                }
                let assigned = self.tentatively(&mut l.body);
                l.body.yields.extend(merged.iter().map(|&variable| self.last_value(&assigned, variable)));
            }
            op => op.blocks_mut().iter_mut().for_each(|block| drop(self.tentatively(block))),
        }
        for variable in merged {
            let result = self.b.fresh(self.b.ty(self.current[variable]));
            inst.results.push(result);
            self.assign(variable, result);
        }
        self.b.push(inst);
    }

    fn last_value(&self, assigned: &[(usize, Value)], variable: usize) -> Value {
        assigned
            .binary_search_by_key(&variable, |&(variable, _)| variable)
            .map_or(self.current[variable], |at| assigned[at].1)
    }

    /// The variables that a block, not yet converted, may assign and does not declare.
    fn assigned_in(&self, block: &Block) -> Vec<usize> {
        let (mut declared, mut variables) = (FxHashSet::default(), Vec::new());
        block.walk(&mut |inst| match &inst.op {
            Op::Declare(array) => drop(declared.insert(*array)),
            Op::Store(place, _) | Op::Atomic(_, place, _)
                if !self.kept.contains(place.array) && !declared.contains(&place.array) =>
            {
                match constant_offset(self.b, place) {
                    Some(offset) => variables.push(self.first[place.array] + offset),
                    None => variables.extend(self.variables(place.array)),
                }
            }
            _ => {}
        });
        variables.sort();
        variables.dedup();
        variables
    }

    fn variables(&self, array: ArrayId) -> std::ops::Range<usize> {
        self.first[array]
            ..self.first[array] + self.b.element_count(array).expect("a variable has a fixed size") as usize
    }

    /// The variables that a place may be, each with the condition on which it is.
    fn candidates(&mut self, place: &Place) -> Vec<(usize, Value)> {
        let mut candidates = vec![(self.first[place.array], self.b.bool(true))];
        for (position, &index) in place.indices.iter().enumerate() {
            let axis = self.b.arrays[place.array].axes[position];
            let [extent, stride] =
                [axis.extent, axis.stride].map(|size| self.b.as_int(size).expect("a variable has a fixed size"));
            if let Some(index) = self.b.as_int(index) {
                candidates
                    .iter_mut()
                    .for_each(|(variable, _)| *variable += (index.clamp(0, extent - 1) * stride) as usize);
                continue;
            }
            let outer = std::mem::take(&mut candidates);
            for step in 0..extent {
                let constant = self.b.int(self.b.ty(index), step);
                let here = self.b.eq(index, constant);
                candidates.extend(
                    outer.iter().map(|&(variable, cond)| (variable + (step * stride) as usize, self.b.and(cond, here))),
                );
            }
        }
        candidates
    }

    fn access(&mut self, inst: &Inst) {
        let Some(place) = inst.op.place() else {
            let array = inst.op.array().expect("this is a declaration");
            self.first[array] = self.current.len();
            let zero = self.b.constant(Const::zero(self.b.arrays[array].ty));
            return self.current.resize(self.variables(array).end, zero);
        };
        let candidates = self.candidates(place);
        let mut old = self.current[candidates[0].0];
        if let Some(&result) = inst.results.first() {
            for &(variable, cond) in &candidates[1..] {
                old = self.b.select(cond, self.current[variable], old);
            }
            self.substitution.set(result, old);
        }
        let new = match inst.op {
            Op::Store(_, value) => value,
            Op::Atomic(op, _, value) => self.b.binary(op, old, value),
            _ => return,
        };
        for (variable, cond) in candidates {
            let value = self.b.select(cond, new, self.current[variable]);
            self.assign(variable, value);
        }
    }
}
