//! Moves the code that `a and b` guards into the branch that computes `b`. What `b` loaded, computed or proved is then
//! at hand there.

use fieldnote_ir::*;

use crate::rewrite::{Substitution, each_body};

pub(crate) fn nest(task: Program) -> Program {
    each_body(task, |b, mut body| {
        nest_in(b, &mut body);
        body
    })
}

fn nest_in(b: &mut Builder, block: &mut Block) {
    for mut inst in std::mem::take(&mut block.insts) {
        inst.op.blocks_mut().iter_mut().for_each(|inner| nest_in(b, inner));
        append(b, &mut block.insts, inst);
    }
}

/// If `second` has nothing to do after one arm of `first`, which is empty: that arm, and the one of `second` that
/// follows it.
fn shortcut(program: &Program, first: &Inst, second: &Inst) -> Option<[usize; 2]> {
    let (Op::If { arms: deciding, .. }, Op::If { cond, arms }) = (&first.op, &second.op) else { return None };
    let position = first.results.iter().position(|result| result == cond)?;
    let idle = deciding.iter().position(|arm| arm.insts.is_empty())?;
    let taken = usize::from(!program.as_const(deciding[idle].yields[position])?.is_true());
    arms[taken].insts.is_empty().then_some([idle, taken])
}

fn append(b: &mut Builder, insts: &mut Vec<Inst>, mut second: Inst) {
    let Some((first, [idle, taken])) = insts.last_mut().and_then(|it| shortcut(b, it, &second).map(|arms| (it, arms)))
    else {
        return insts.push(second);
    };
    let arms = first.op.blocks_mut();
    let [after_idle, after_busy] = [idle, 1 - idle].map(|arm| {
        let mut substitution = Substitution::default();
        substitution.set_all(&first.results, &arms[arm].yields);
        substitution
    });
    arms[idle].yields.extend(after_idle.get_all::<Values>(&second.op.blocks()[taken].yields));
    after_busy.apply(&mut second);
    for result in &mut second.results {
        first.results.push(*result);
        *result = b.fresh(b.ty(*result));
    }
    let busy = &mut arms[1 - idle];
    busy.yields.extend(&second.results);
    append(b, &mut busy.insts, second);
}
