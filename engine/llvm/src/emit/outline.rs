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
const PIECE: usize = 240;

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

/// The word of the frame at which each value that outlives its piece starts.
type Slots = FxHashMap<Value, usize>;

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
        for inst in piece.iter().filter(|inst| !matches!(inst.op, Op::Declare(_))) {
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

    /// Emits each piece of a block as a function, and calls of them. Their values pass through one frame in memory,
    /// which the caller reads only for the block's yields.
    pub(super) fn outline(&mut self, pieces: &[&[Inst]], yields: &[Value]) {
        let interfaces: Vec<Interface> = pieces.iter().map(|piece| self.interface(piece)).collect();
        let outputs = interfaces.iter().flat_map(|interface| &interface.outputs);
        let slots: Slots = outputs.copied().zip((0..).step_by(self.width as usize)).collect();
        let frame = self.code.allocate((8 * self.width as usize * slots.len()) as u64);
        for (piece, interface) in pieces.iter().zip(interfaces) {
            self.call_piece(piece, interface, frame, &slots);
        }
        // A loop looks through a select to its operands.
        let mut wanted = yields.to_vec();
        for select in yields.iter().filter_map(|&value| self.definitions.get(value)) {
            Op::Pure(select).operands(|&operand| wanted.push(operand));
        }
        self.fetch(&wanted, frame, &slots);
    }

    /// Loads those of the values that an earlier piece left in the frame.
    fn fetch(&mut self, values: &[Value], frame: Val<'ctx>, slots: &Slots) {
        for (value, &slot) in values.iter().filter_map(|&value| Some((value, slots.get(&value)?))) {
            self.values[value] = Some(self.code.load(self.held(value).get_type(), self.code.word(frame, slot), 8));
        }
    }

    fn call_piece(&mut self, piece: &[Inst], interface: Interface, frame: Val<'ctx>, slots: &Slots) {
        // A variable lives on after the piece that declares it, so it belongs to the caller's frame.
        let (declarations, rest): (Vec<Inst>, Vec<Inst>) =
            piece.iter().cloned().partition(|inst| matches!(inst.op, Op::Declare(_)));
        self.instructions(&declarations);
        let Interface { inputs, arrays, outputs } = interface;
        let (stored, passed): (Vec<Value>, Vec<Value>) = inputs.into_iter().partition(|it| slots.contains_key(it));
        let mut args: Vec<Val> = (0..=abi::DEPTH).map(|position| self.argument(position)).collect();
        args[abi::RESULTS] = frame;
        args.extend(self.shared_state(&passed, &arrays, &mut |value| value));

        let (context, module) = (self.code.context, self.code.module);
        let types = args[abi::DEPTH + 1..].iter().map(|arg| arg.get_type().into());
        let function = declare(context, module, "", Linkage::Internal, types);
        let caller = (std::mem::replace(&mut self.code, Code::new(context, module, function)), self.reporter.take());
        let mut params = function.get_param_iter().skip(abi::DEPTH + 1);
        self.shared_state(&passed, &arrays, &mut |_| params.next().expect("one for each argument"));
        self.fetch(&stored, self.argument(abi::RESULTS), slots);
        self.instructions(&rest);
        for output in outputs {
            self.code.store(self.code.word(self.argument(abi::RESULTS), slots[&output]), self.held(output), 8);
        }
        self.leave(true);

        (self.code, self.reporter) = caller;
        let mut originals = args[abi::DEPTH + 1..].iter().copied();
        self.shared_state(&passed, &arrays, &mut |_| originals.next().expect("one for each argument"));
        self.call_or_leave(function, &args);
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
