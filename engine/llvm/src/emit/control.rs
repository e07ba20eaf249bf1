//! Branches and serial loops. Where lanes disagree, each side runs under a mask and the results are blended.

use fieldnote_ir::*;
use fieldnote_passes::static_work;
use inkwell::values::{BasicValue, InstructionOpcode as Opcode, PhiValue};

use super::code::{Val, feed};
use super::report::RARELY;
use super::shapes::{diverges, if_staying};
use super::{Emitter, Shape};

/// A loop that surely ends within this many instructions does not poll for interrupts.
const UNPOLLED_WORK: u64 = 1 << 20;
/// Nor does one with a body this light that ends with an array.
const LIGHT_WORK: u64 = 32;

impl<'ctx> Emitter<'_, 'ctx> {
    /// Runs `then` if a scalar flag holds, and `otherwise` if not, and merges what they return.
    pub(super) fn either(
        &mut self,
        flag: Val<'ctx>,
        odds: Option<[i64; 2]>,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Val<'ctx>>,
    ) -> Vec<Val<'ctx>> {
        let [then, otherwise, after] = [(); 3].map(|()| self.code.block());
        self.code.branch(flag, then, otherwise, odds);
        let arrivals = [(then, true), (otherwise, false)].map(|(block, holds)| {
            self.code.enter(block);
            let values = arm(self, holds);
            let last = self.code.here();
            self.code.jump(after);
            (last, values)
        });
        self.code.enter(after);
        self.code.merge(&arrivals)
    }

    /// Runs `step` on the state until the flag that it returns is false, and returns the last state that it gave.
    pub(super) fn repeat(
        &mut self,
        state: &[Val<'ctx>],
        step: impl FnOnce(&mut Self, Vec<Val<'ctx>>) -> (Val<'ctx>, Vec<Val<'ctx>>),
    ) -> Vec<Val<'ctx>> {
        let (before, top) = (self.code.here(), self.code.jump(self.code.block()));
        self.code.enter(top);
        let phis = self.code.phis(state, before);
        let (again, next) = step(self, phis.iter().copied().map(PhiValue::as_basic_value).collect());
        let after = self.code.block();
        feed(&phis, &next, self.code.here());
        self.code.branch(again, top, after, None);
        self.code.enter(after);
        next
    }

    /// Calls `visit` with the number of each active lane, in order, threading a state through.
    pub(super) fn each_lane(
        &mut self,
        state: &[Val<'ctx>],
        visit: impl FnOnce(&mut Self, Val<'ctx>, Vec<Val<'ctx>>) -> Vec<Val<'ctx>>,
    ) -> Vec<Val<'ctx>> {
        let all = self.code.constant(Const::from_bits(Ty::U64, u64::MAX >> (64 - self.width)));
        let lanes = self.mask.map_or(all, |mask| self.lane_bits(mask));
        let mut last = self.repeat(&[state, &[lanes]].concat(), |this, mut state| {
            let lanes = state.pop().expect("added above");
            let mut next = visit(this, this.first_lane(lanes), state);
            let rest =
                this.code.binary(Opcode::And, lanes, this.code.binary(Opcode::Sub, lanes, this.code.int(Ty::U64, 1)));
            next.push(rest);
            (this.code.is_nonzero(rest), next)
        });
        last.pop();
        last
    }

    /// The position of the lowest bit of a word that is not zero.
    pub(super) fn first_lane(&self, lanes: Val<'ctx>) -> Val<'ctx> {
        self.code.intrinsic("llvm.cttz", &[lanes, self.code.int(Ty::U1, 1)])
    }

    fn arm(&mut self, arm: &Block, results: &[Value]) -> Vec<Val<'ctx>> {
        self.block(arm);
        arm.yields.iter().zip(results).map(|(&value, &result)| self.held_like(value, result)).collect()
    }

    pub(super) fn branch(&mut self, cond: Value, arms: &[Block; 2], results: &[Value]) -> Vec<Val<'ctx>> {
        // What is left of the maths functions after their expansion is for huge arguments.
        let is_rare = |arm: &Block| {
            matches!(&arm.insts[..], [Inst { op: Op::Pure(Expr::Unary(UnOp::Sin | UnOp::Cos | UnOp::Tan, _)), .. }])
        };
        let odds = |arm: &Block| RARELY.filter(|_| is_rare(arm));
        let holds = self.held(cond);
        if self.shapes[cond] == Shape::Uniform {
            return self.either(holds, odds(&arms[0]), |this, holds| this.arm(&arms[usize::from(!holds)], results));
        }
        // An arm with no instructions is only a default for the other to be blended into.
        let order = if arms[0].insts.is_empty() { [0, 1] } else { [1, 0] };
        let mut merged: Option<Vec<Val>> = None;
        for position in order {
            let arm = &arms[position];
            if arm.insts.is_empty() && merged.is_none() {
                merged = Some(self.arm(arm, results));
                continue;
            }
            let chosen = if position == 0 { holds } else { self.code.not(holds) };
            let mask = self.restrict(chosen);
            merged = Some(self.either(self.any(mask), odds(arm), |this, runs| {
                if !runs {
                    let zero = |&result: &Value| this.spread_type(this.program.ty(result)).const_zero();
                    return merged.clone().unwrap_or_else(|| results.iter().map(zero).collect());
                }
                let values = this.masked(Some(mask), |this| this.arm(arm, results));
                match &merged {
                    Some(others) => {
                        values.iter().zip(others).map(|(&value, &other)| this.blend(chosen, value, other)).collect()
                    }
                    None => values,
                }
            }));
        }
        merged.expect("there are two arms")
    }

    pub(super) fn serial(&mut self, l: &Loop, inst: &Inst) -> Vec<Val<'ctx>> {
        let diverges = diverges(self.shapes, l);
        let outcome = |this: &Self, values: &[Value]| -> Vec<Val<'ctx>> {
            values.iter().zip(&inst.results).map(|(&value, &result)| this.held_like(value, result)).collect()
        };
        let inits = outcome(self, &l.inits);
        let Some(range) = l.range else { return self.iterate(l, inst, diverges, &inits) };
        let enters = self.is_below_end(&range, self.held(range.begin));
        if enters.is_int_value() {
            return self.either(enters, None, |this, runs| {
                if runs { this.iterate(l, inst, diverges, &inits) } else { inits.clone() }
            });
        }
        let mask = self.restrict(enters);
        self.either(self.any(mask), None, |this, runs| {
            if runs { this.masked(Some(mask), |this| this.iterate(l, inst, diverges, &inits)) } else { inits.clone() }
        })
    }

    /// Defines the loop's index, and compares it with the end.
    fn is_below_end(&mut self, range: &Range, index: Val<'ctx>) -> Val<'ctx> {
        self.values[range.index] = Some(index);
        let is_uniform = self.shapes[range.index] == Shape::Uniform && self.shapes[range.end] == Shape::Uniform;
        let [index, end] =
            [range.index, range.end].map(|value| if is_uniform { self.held(value) } else { self.spread(value) });
        self.compare(CmpOp::Lt, self.program.ty(range.index), index, end)
    }

    /// Whether each iteration accesses the next element along some axis.
    fn walks_array(&self, l: &Loop) -> bool {
        let mut indices = l.body.insts.iter().filter_map(|inst| inst.op.place()).flat_map(|place| &place.indices);
        l.range
            .is_some_and(|range| indices.any(|&it| self.definitions.split_constant(self.program, it).0 == range.index))
    }

    /// Runs a loop that some active lane enters. If it diverges, the state also has the lanes that are still in it and
    /// the results so far: lanes that have left compute on, harmlessly, so that no blend delays the next iteration.
    fn iterate(&mut self, l: &Loop, inst: &Inst, diverges: bool, inits: &[Val<'ctx>]) -> Vec<Val<'ctx>> {
        let program = self.program;
        let trips = l.range.and_then(|range| Some(program.as_int(range.end)? - program.as_int(range.begin)?));
        let is_brief = static_work(program, &l.body).is_some_and(|work| {
            trips.is_some_and(|trips| trips.saturating_mul(work.into()) <= UNPOLLED_WORK.into())
                || (work <= LIGHT_WORK && self.walks_array(l))
        });
        let count = l.carried.len();
        let mut state: Vec<Val> =
            l.inits.iter().zip(&l.carried).map(|(&init, &carried)| self.held_like(init, carried)).collect();
        if diverges {
            state.extend(inits);
            state.push(self.mask.unwrap_or_else(|| self.identity(BinOp::And, Ty::U1)));
        }
        state.extend(l.range.map(|range| self.held(range.begin)));
        let last = self.repeat(&state, |this, mut state| {
            let index = l.range.and_then(|range| state.pop().inspect(|&index| this.values[range.index] = Some(index)));
            let mask = if diverges { state.pop() } else { this.mask };
            this.define(&l.carried, &state);
            if !is_brief {
                this.poll(inst.site);
            }
            this.masked(mask, |this| this.block(&l.body));
            let go = l.body.yields[0];
            let staying: Vec<_> =
                (0..count).map(|position| if_staying(program, l, position).filter(|_| diverges)).collect();
            let yielded = || staying.iter().zip(&l.body.yields[1..]).map(|(staying, &value)| staying.unwrap_or(value));
            let mut next: Vec<Val> =
                yielded().zip(&l.carried).map(|(value, &carried)| this.held_like(value, carried)).collect();
            let mut conditions = vec![this.held(go)];
            if let Some(mask) = mask.filter(|_| diverges) {
                let stays = this.code.binary(Opcode::And, mask, this.spread(go));
                for ((value, staying), &so_far) in yielded().zip(&staying).zip(&state[count..]) {
                    next.push(this.blend(if staying.is_some() { stays } else { mask }, this.spread(value), so_far));
                }
                conditions.push(mask);
            }
            let index = index.zip(l.range).map(|(index, range)| {
                let ty = program.ty(range.index);
                let following = this.code.binary(Opcode::Add, index, this.code.splat_like(this.code.int(ty, 1), index));
                // It is below the end, so it cannot wrap; knowing that, LLVM keeps addresses in 64 bits.
                if this.shapes[range.index] == Shape::Uniform && ty.is_signed() {
                    following.as_instruction_value().unwrap().set_no_signed_wrap_flag(true).unwrap();
                }
                conditions.push(this.is_below_end(&range, following));
                following
            });
            let (flags, masks): (Vec<Val>, Vec<Val>) = conditions.into_iter().partition(|it| it.is_int_value());
            let both = |a, b| this.code.binary(Opcode::And, a, b);
            let remaining = masks.into_iter().reduce(both);
            next.extend(remaining.into_iter().chain(index));
            (
                flags
                    .into_iter()
                    .chain(remaining.map(|mask| this.any(mask)))
                    .reduce(both)
                    .expect("there is a condition"),
                next,
            )
        });
        last[if diverges { count } else { 0 }..][..count].to_vec()
    }
}
