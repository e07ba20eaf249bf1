//! A piece of a kernel as a program of its own. Everything is numbered by first use, so that equal code is equal data
//! whichever kernel it came from.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use crate::Cost;
use crate::usage::{Definitions, written_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArraySource {
    /// The kernel's global array at this position among them.
    Kernel(usize),
    /// Scratch memory, at this offset in bytes.
    Scratch(u64),
}

/// Serial code, or one parallel loop after a few pure instructions and loads.
pub struct Task {
    /// Its slots all hold zero.
    pub program: Program,
    /// One for each global array.
    pub arrays: Vec<ArraySource>,
    /// The kernel's parameter for each of the task's.
    pub params: Vec<ParamId>,
    pub slots: Vec<(Value, Const)>,
    /// The kernel's site for each of the task's. The first is that of the whole task.
    pub sites: Vec<Site>,
    /// In terms of the kernel's parameters.
    pub cost: Cost,
}

impl Task {
    pub(crate) fn extract(kernel: &Program, mut body: Block, sources: &FxHashMap<ArrayId, ArraySource>) -> Task {
        let cost = Cost::of(kernel, &Definitions::of(&body), &body);
        let main = body.insts.iter().find(|inst| !matches!(inst.op, Op::Pure(_) | Op::Load(_))).map(|inst| inst.site);
        let (arrays, params, slots) = (Vec::new(), Vec::new(), Vec::new());
        let task =
            Task { program: Program::default(), arrays, params, slots, sites: vec![main.unwrap_or_default()], cost };
        let mut numbering = Numbering {
            kernel,
            sources,
            task,
            values: FxHashMap::default(),
            arrays: FxHashMap::default(),
            groups: FxHashMap::default(),
            functions: FxHashMap::default(),
        };
        numbering.block(&mut body);
        numbering.task.program.body = body;
        numbering.task
    }

    /// The program with each slot as a constant or, given `None`, as a further parameter.
    pub fn bind(&self, bindings: &[Option<Const>]) -> Program {
        let mut program = self.program.clone();
        for (&(slot, value), binding) in self.slots.iter().zip(bindings) {
            let param = || Leaf::Param(program.params.push(Param { ty: value.ty(), is_extent: false }));
            program.values[slot].leaf = Some(binding.map_or_else(param, Leaf::Const));
        }
        program
    }

    /// For each global array, whether the task may write to it.
    pub fn written(&self) -> impl Iterator<Item = bool> {
        let written = written_in(&self.program, &self.program.body);
        self.program.globals().map(move |array| written.contains(&array))
    }
}

struct Numbering<'a> {
    kernel: &'a Program,
    sources: &'a FxHashMap<ArrayId, ArraySource>,
    task: Task,
    values: FxHashMap<Value, Value>,
    arrays: FxHashMap<ArrayId, ArrayId>,
    groups: FxHashMap<u32, u32>,
    functions: FxHashMap<FuncId, FuncId>,
}

impl Numbering<'_> {
    fn value(&mut self, value: &mut Value) {
        let (task, mut info) = (&mut self.task, self.kernel.values[*value]);
        *value = *self.values.entry(*value).or_insert_with(|| {
            match &mut info.leaf {
                Some(Leaf::Param(param)) => {
                    task.params.push(*param);
                    *param = task.program.params.push(self.kernel.params[*param]);
                }
                Some(Leaf::Slot(constant)) => {
                    task.slots
                        .push((task.program.values.next_key(), std::mem::replace(constant, Const::zero(info.ty))));
                }
                _ => {}
            }
            task.program.values.push(info)
        });
    }

    fn array(&mut self, old: ArrayId) -> ArrayId {
        if let Some(&new) = self.arrays.get(&old) {
            return new;
        }
        let mut array = self.kernel.arrays[old].clone();
        array.axes.iter_mut().flat_map(|axis| [&mut axis.extent, &mut axis.stride]).for_each(|size| self.value(size));
        if let Storage::Global { group } = &mut array.storage {
            let next = self.groups.len() as u32;
            *group = *self.groups.entry(*group).or_insert(next);
            self.task.arrays.push(self.sources[&old]);
        }
        *self.arrays.entry(old).or_insert(self.task.program.arrays.push(array))
    }

    fn function(&mut self, old: FuncId) -> FuncId {
        if let Some(&new) = self.functions.get(&old) {
            return new;
        }
        let new = self.task.program.functions.push(Function::default());
        self.functions.insert(old, new);
        let mut function = self.kernel.functions[old].clone();
        function.params.iter_mut().for_each(|param| self.value(param));
        self.block(&mut function.body);
        self.task.program.functions[new] = function;
        new
    }

    fn block(&mut self, block: &mut Block) {
        for inst in &mut block.insts {
            if let Op::Pure(_) = inst.op {
                inst.site = Site::default();
            } else {
                self.task.sites.push(inst.site);
                inst.site = Site::new(self.task.sites.len() - 1);
            }
            inst.op.operands_mut(|value| self.value(value));
            inst.op.bound_mut(|value| self.value(value));
            inst.op.array_mut().into_iter().for_each(|array| *array = self.array(*array));
            if let Op::Call(function, _) = &mut inst.op {
                *function = self.function(*function);
            }
            inst.op.blocks_mut().iter_mut().for_each(|inner| self.block(inner));
            inst.results.iter_mut().for_each(|result| self.value(result));
        }
        block.yields.iter_mut().for_each(|value| self.value(value));
    }
}
