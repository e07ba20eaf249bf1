//! Moves work that is the same in every iteration out of loops.

use fieldnote_ir::*;

use crate::promote::constant_offset;
use crate::usage::written_in;

pub fn hoist(mut program: Program) -> Program {
    let mut bodies: Vec<Block> = program.bodies_mut().map(std::mem::take).collect();
    for body in &mut bodies {
        let mut hoisting = Hoisting { program: &program, depth: SecondaryMap::new(), loops: Vec::new() };
        hoisting.block(body, true);
    }
    program.bodies_mut().zip(bodies).for_each(|(place, body)| *place = body);
    program
}

struct OpenLoop {
    /// What has been moved to just before this loop.
    before: Vec<Inst>,
    written: Vec<ArrayId>,
    /// Whether the loop surely runs, and nothing so far in its body can have stopped it.
    is_reached: bool,
}

struct Hoisting<'a> {
    program: &'a Program,
    /// How many loops enclose each value's definition.
    depth: SecondaryMap<Value, usize>,
    loops: Vec<OpenLoop>,
}

impl Hoisting<'_> {
    /// `is_body` says that the block runs in every iteration of the innermost open loop.
    fn block(&mut self, block: &mut Block, is_body: bool) {
        for mut inst in std::mem::take(&mut block.insts) {
            let target = self.target(&inst, is_body);
            inst.results.iter().for_each(|&result| self.depth[result] = target);
            if let Some(left) = self.loops.get_mut(target) {
                left.before.push(inst);
                continue;
            }
            match &mut inst.op {
                Op::If { arms, .. } => arms.iter_mut().for_each(|arm| self.block(arm, false)),
                Op::Loop(_) | Op::Parallel(_) => block.insts.extend(self.nested_loop(&mut inst.op)),
                Op::Check { .. } => self.loops.last_mut().into_iter().for_each(|open| open.is_reached = false),
                _ => {}
            }
            block.insts.push(inst);
        }
    }

    fn nested_loop(&mut self, op: &mut Op) -> Vec<Inst> {
        let program = self.program;
        let runs = |range: &Range| {
            program.as_int(range.begin).zip(program.as_int(range.end)).is_some_and(|(from, to)| from < to)
        };
        let is_reached = match &*op {
            Op::Loop(l) => l.range.iter().all(runs),
            Op::Parallel(parallel) => parallel.lanes.is_some() && parallel.ranges.iter().all(runs),
            _ => unreachable!("only loops come here"),
        };
        self.loops.push(OpenLoop { before: Vec::new(), written: written_in(program, &op.blocks()[0]), is_reached });
        op.bound(|&value| self.depth[value] = self.loops.len());
        self.block(&mut op.blocks_mut()[0], true);
        self.loops.pop().expect("pushed above").before
    }

    /// How many loops must still enclose the instruction.
    fn target(&self, inst: &Inst, is_body: bool) -> usize {
        let mut needed = 0;
        inst.op.operands(|&value| needed = needed.max(self.depth[value]));
        let here = self.loops.len();
        match &inst.op {
            Op::Pure(_) => needed,
            Op::Load(place) => {
                let writes =
                    |open: &OpenLoop| open.written.iter().any(|&other| self.program.may_overlap(other, place.array));
                let unwritten = self.loops.iter().rposition(writes).map_or(0, |position| position + 1);
                // An index that only a check or a branch keeps in range must stay behind it.
                let is_reached = is_body && self.loops.last().is_some_and(|open| open.is_reached);
                let safe =
                    if constant_offset(self.program, place).is_some() { 0 } else { here - usize::from(is_reached) };
                needed.max(unwritten).max(safe)
            }
            _ => here,
        }
    }
}
