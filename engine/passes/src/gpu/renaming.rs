//! Gives fresh names to all that a block defines, so that it can be emitted again.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Renaming {
    pub values: FxHashMap<Value, Value>,
    arrays: FxHashMap<ArrayId, ArrayId>,
}

impl Renaming {
    fn define(&mut self, b: &mut Builder, value: &mut Value) {
        let fresh = b.fresh(b.ty(*value));
        self.values.insert(std::mem::replace(value, fresh), fresh);
    }

    fn rename(&self, value: &mut Value) {
        *value = self.values.get(value).copied().unwrap_or(*value);
    }

    pub fn block(&mut self, b: &mut Builder, block: &mut Block) {
        for inst in &mut block.insts {
            inst.op.operands_mut(|value| self.rename(value));
            inst.op.bound_mut(|value| self.define(b, value));
            if let Op::Declare(array) = inst.op {
                let description = b.arrays[array].clone();
                self.arrays.insert(array, b.arrays.push(description));
            }
            inst.op
                .array_mut()
                .into_iter()
                .for_each(|array| *array = self.arrays.get(array).copied().unwrap_or(*array));
            inst.op.blocks_mut().iter_mut().for_each(|inner| self.block(b, inner));
            inst.results.iter_mut().for_each(|result| self.define(b, result));
        }
        block.yields.iter_mut().for_each(|value| self.rename(value));
    }
}
