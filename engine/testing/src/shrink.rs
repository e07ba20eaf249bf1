//! Cuts a failing kernel down to the few instructions that matter.

use fieldnote_ir::{Block, Const, Inst, Leaf, verify};

use crate::Case;

/// Removes the instruction at a position in the order of a walk.
fn remove(block: &mut Block, position: &mut usize) -> Option<Inst> {
    for index in 0..block.insts.len() {
        if *position == 0 {
            return Some(block.insts.remove(index));
        }
        *position -= 1;
        if let Some(inst) = block.insts[index].op.blocks_mut().iter_mut().find_map(|inner| remove(inner, position)) {
            return Some(inst);
        }
    }
    None
}

/// Replaces instructions by zeros, one at a time, for as long as the case still fails.
pub(crate) fn shrink(mut case: Case, fails: impl Fn(&Case) -> bool) -> Case {
    loop {
        let before = case.program.body.count(|_| true);
        let mut position = 0;
        loop {
            let mut smaller = case.clone();
            let Some(inst) = remove(&mut smaller.program.body, &mut position.clone()) else { break };
            for result in inst.results {
                smaller.program.values[result].leaf = Some(Leaf::Const(Const::zero(smaller.program.ty(result))));
            }
            if verify(&smaller.program).is_ok() && fails(&smaller) {
                case = smaller;
            } else {
                position += 1;
            }
        }
        if case.program.body.count(|_| true) == before {
            return case;
        }
    }
}
