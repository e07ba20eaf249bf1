//! The walk that passes share when they replace single instructions.

use fieldnote_ir::{Block, Builder, Inst, Program, SecondaryMap, Value, Values};

/// Which values stand for which.
#[derive(Default)]
pub(crate) struct Substitution(SecondaryMap<Value, Option<Value>>);

impl Substitution {
    pub fn get(&self, value: Value) -> Value {
        self.0[value].unwrap_or(value)
    }

    pub fn get_all<T: FromIterator<Value>>(&self, values: &[Value]) -> T {
        values.iter().map(|&value| self.get(value)).collect()
    }

    pub fn set(&mut self, old: Value, new: Value) {
        self.0[old] = Some(new);
    }

    pub fn set_all(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.set(old, new));
    }

    /// Replaces the values that an instruction reads, at any depth.
    pub fn apply(&self, inst: &mut Inst) {
        inst.op.operands_mut(|value| *value = self.get(*value));
        for inner in inst.op.blocks_mut() {
            inner.insts.iter_mut().for_each(|inst| self.apply(inst));
            inner.yields = self.get_all(&inner.yields);
        }
    }
}

/// Replaces the body, and that of each function, with what `transform` makes of it.
pub(crate) fn each_body(program: Program, mut transform: impl FnMut(&mut Builder, Block) -> Block) -> Program {
    let mut b = Builder::resume(program);
    let old: Vec<Block> = b.bodies_mut().map(std::mem::take).collect();
    let new: Vec<Block> = old.into_iter().map(|body| transform(&mut b, body)).collect();
    b.bodies_mut().zip(new).for_each(|(place, body)| *place = body);
    b.into_program()
}

/// Offers each instruction to `replace`, inner ones first. To replace one, emit others and return the new results.
pub fn rewrite(program: Program, mut replace: impl FnMut(&mut Builder, &mut Inst) -> Option<Values>) -> Program {
    each_body(program, |b, body| rewrite_block(b, body, &mut replace))
}

/// As [`rewrite`], for one block.
pub fn rewrite_block(
    b: &mut Builder,
    block: Block,
    replace: &mut impl FnMut(&mut Builder, &mut Inst) -> Option<Values>,
) -> Block {
    walk(b, block, &mut Substitution::default(), replace)
}

fn walk(
    b: &mut Builder,
    block: Block,
    substitution: &mut Substitution,
    replace: &mut impl FnMut(&mut Builder, &mut Inst) -> Option<Values>,
) -> Block {
    b.open();
    for mut inst in block.insts {
        inst.op.operands_mut(|value| *value = substitution.get(*value));
        for inner in inst.op.blocks_mut() {
            *inner = walk(b, std::mem::take(inner), substitution, replace);
        }
        b.site = inst.site;
        match replace(b, &mut inst) {
            Some(results) => substitution.set_all(&inst.results, &results),
            None => b.push(inst),
        }
    }
    b.close(substitution.get_all(&block.yields))
}
