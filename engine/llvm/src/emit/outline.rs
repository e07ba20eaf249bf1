//! Cuts a very long block into functions. LLVM's time grows faster than a function's length, and with this it grows
//! only with the number of functions.

use fieldnote_ir::*;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::FunctionValue;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, Val};
use super::{Emitter, abi};

/// A block is cut if it is larger than this, into pieces of at least `PIECE`.
const LONG: usize = 1200;
const PIECE: usize = 400;

/// Adds a function that takes the arguments of [`abi::Entry`], then others, and returns false after a fault.
pub(super) fn declare<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    name: &str,
    linkage: Linkage,
    others: impl IntoIterator<Item = BasicMetadataTypeEnum<'ctx>>,
) -> FunctionValue<'ctx> {
    let pointer = context.ptr_type(Default::default()).into();
    let types: Vec<_> = [pointer, pointer, pointer, context.i64_type().into()].into_iter().chain(others).collect();
    let function = module.add_function(name, context.bool_type().fn_type(&types, false), Some(linkage));
    let no_unwind = context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
    function.add_attribute(AttributeLoc::Function, no_unwind);
    function.add_attribute(AttributeLoc::Function, context.create_string_attribute("probe-stack", "inline-asm"));
    function
}

/// About the number of instructions that an instruction becomes.
fn size(inst: &Inst) -> usize {
    let mut size = 0;
    inst.walk(&mut |inner| size += if matches!(inner.op, Op::Pure(_)) { 1 } else { 3 });
    size
}

/// The pieces of a block, if it needs more than one.
pub(super) fn pieces(block: &Block) -> Option<Vec<&[Inst]>> {
    // One long loop among a few instructions is cut inside, not here.
    let sizes: Vec<usize> = block.insts.iter().map(|inst| size(inst).min(PIECE)).collect();
    if sizes.iter().sum::<usize>() <= LONG {
        return None;
    }
    let (mut pieces, mut start, mut filled) = (Vec::new(), 0, 0);
    for (position, size) in sizes.iter().enumerate() {
        filled += size;
        if filled >= PIECE || position + 1 == sizes.len() {
            pieces.push(&block.insts[start..=position]);
            (start, filled) = (position + 1, 0);
        }
    }
    Some(pieces)
}

/// What a piece shares with the code around it.
struct Interface {
    inputs: Vec<Value>,
    arrays: Vec<ArrayId>,
    outputs: Vec<Value>,
}

impl<'ctx> Emitter<'_, 'ctx> {
    fn interface(&self, piece: &[Inst]) -> Interface {
        let (mut uses, mut defined) = (FxHashMap::<Value, u32>::default(), FxHashSet::default());
        let (mut inputs, mut arrays, mut declared) = (Vec::new(), Vec::new(), Vec::new());
        for inst in piece {
            inst.uses(&mut |value| *uses.entry(value).or_default() += 1);
            inst.walk(&mut |inner| {
                defined.extend(inner.results.iter().copied());
                inner.op.bound(|&value| defined.extend([value]));
                if let Op::Declare(_) = inner.op { &mut declared } else { &mut arrays }.extend(inner.op.array());
            });
        }
        arrays.sort();
        arrays.dedup();
        inputs.extend(arrays.iter().flat_map(|&array| &self.program.arrays[array].axes).map(|axis| axis.stride));
        arrays.retain(|array| !declared.contains(array));
        // An address looks through a sum to its root, and a loop through a select to its operands.
        inputs.extend(uses.keys().flat_map(|&value| [value, self.definitions.split_constant(self.program, value).0]));
        inputs.retain(|value| !defined.contains(value) && self.program.as_const(*value).is_none());
        let mut outputs = Vec::new();
        for inst in piece {
            for &result in
                inst.results.iter().filter(|&result| self.use_counts[*result] > uses.get(result).copied().unwrap_or(0))
            {
                outputs.push(result);
                if matches!(inst.op, Op::Pure(Expr::Select(..) | Expr::Binary(BinOp::Add, ..))) {
                    inst.op.operands(|operand| outputs.extend(defined.get(operand)));
                }
            }
        }
        for values in [&mut inputs, &mut outputs] {
            values.sort();
            values.dedup();
        }
        Interface { inputs, arrays, outputs }
    }

    /// Emits instructions as a function of their own, and a call of it.
    pub(super) fn outline(&mut self, piece: &[Inst]) {
        // A variable lives on after the piece that declares it, so it belongs to the caller's frame.
        let (declarations, rest): (Vec<Inst>, Vec<Inst>) =
            piece.iter().cloned().partition(|inst| matches!(inst.op, Op::Declare(_)));
        self.instructions(&declarations);
        let Interface { inputs, arrays, outputs } = self.interface(&rest);
        let mut args: Vec<Val> = (0..=abi::DEPTH).map(|position| self.argument(position)).collect();
        let slot_words = self.width as usize;
        args[abi::RESULTS] = self.code.allocate((8 * slot_words * outputs.len()) as u64);
        args.extend(self.shared_state(&inputs, &arrays, &mut |value| value));

        let (context, module) = (self.code.context, self.code.module);
        let types = args[abi::DEPTH + 1..].iter().map(|arg| arg.get_type().into());
        let function = declare(context, module, "", Linkage::Internal, types);
        let caller = (std::mem::replace(&mut self.code, Code::new(context, module, function)), self.reporter.take());
        let mut params = function.get_param_iter().skip(abi::DEPTH + 1);
        self.shared_state(&inputs, &arrays, &mut |_| params.next().expect("one for each argument"));
        self.instructions(&rest);
        for (position, &output) in outputs.iter().enumerate() {
            self.code.store(self.code.word(self.argument(abi::RESULTS), position * slot_words), self.held(output), 8);
        }
        self.leave(true);

        (self.code, self.reporter) = caller;
        let mut originals = args[abi::DEPTH + 1..].iter().copied();
        self.shared_state(&inputs, &arrays, &mut |_| originals.next().expect("one for each argument"));
        self.call_or_leave(function, &args);
        for (position, &output) in outputs.iter().enumerate() {
            let slot = self.code.word(args[abi::RESULTS], position * slot_words);
            self.values[output] = Some(self.code.load(self.held(output).get_type(), slot, 8));
        }
    }

    /// Replaces each LLVM value that a piece takes from its caller, always in the same order, and returns the new ones.
    fn shared_state(
        &mut self,
        inputs: &[Value],
        arrays: &[ArrayId],
        replace: &mut dyn FnMut(Val<'ctx>) -> Val<'ctx>,
    ) -> Vec<Val<'ctx>> {
        let mut all = Vec::new();
        let mut visit = |slot: Option<&mut Val<'ctx>>| {
            if let Some(slot) = slot {
                *slot = replace(*slot);
                all.push(*slot);
            }
        };
        inputs.iter().for_each(|&value| visit(self.values[value].as_mut()));
        arrays.iter().for_each(|&array| visit(self.arrays[array].as_mut()));
        visit(self.mask.as_mut());
        visit(self.wide_index.as_mut().map(|(_, wide)| wide));
        all
    }
}
