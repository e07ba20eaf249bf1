//! Emits a GPU's kernel for NVPTX: the same arithmetic and control flow at one lane, with the device's own memory.

use fieldnote_ir::*;
use fieldnote_passes::gpu::{Input, Kernel, Space};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::types::BasicType;
use inkwell::values::{AsValueRef, BasicValue, InstructionOpcode as Opcode};
use inkwell::{AddressSpace, AtomicOrdering};

use super::code::{Code, Val};
use super::{Emitter, Settings, Shapes, atomic};

const GLOBAL_SPACE: u16 = 1;
const SHARED_SPACE: u16 = 3;

/// Adds a kernel whose parameters lie as [`Kernel::arguments`] says.
pub(crate) fn emit<'ctx>(context: &'ctx Context, module: &Module<'ctx>, name: &str, kernel: &Kernel) {
    let word = |ty: Ty| if ty.bits() == 64 { context.i64_type() } else { context.i32_type() }.into();
    let types: Vec<_> = kernel.arguments().map(|argument| word(argument.ty)).collect();
    let function = module.add_function(name, context.void_type().fn_type(&types, false), None);
    // Knowing the group's size, the assembler keeps to the registers that let it start.
    for (key, number) in [("kernel", 1), ("maxntidx", kernel.grid.group_size)] {
        let (subject, number) =
            (function.as_global_value().as_pointer_value(), context.i32_type().const_int(number.into(), false));
        let note = context.metadata_node(&[subject.into(), context.metadata_string(key).into(), number.into()]);
        module.add_global_metadata("nvvm.annotations", &note).unwrap();
    }
    let (program, shapes) = (&kernel.program, <[Shapes; 2]>::default());
    let settings = Settings { register_bits: 32, private: Vec::new() };
    let mut emitter =
        Emitter::new(Code::new(context, module, function), program, &settings, &[], &shapes, &program.body);
    emitter.enter_thread(kernel);
    let mut written = Vec::new();
    program.body.walk(&mut |inst| written.extend(inst.op.written()));
    let mut constant = EntitySet::new();
    constant.extend(program.globals().filter(|&array| !written.iter().any(|&other| program.may_overlap(array, other))));
    emitter.thread_block(&program.body, &constant);
    emitter.code.builder.build_return(None).unwrap();
}

impl<'ctx> Emitter<'_, 'ctx> {
    fn enter_thread(&mut self, kernel: &Kernel) {
        let (code, mut arguments) = (&self.code, self.code.function.get_param_iter());
        let register = |name| code.call_intrinsic(name, &[], &[]).try_as_basic_value().unwrap_basic();
        for &(value, input) in &kernel.inputs {
            self.values[value] = Some(match input {
                Input::Lane => register("llvm.nvvm.read.ptx.sreg.tid.x"),
                Input::Group => register("llvm.nvvm.read.ptx.sreg.ctaid.x"),
                Input::Argument(argument) => code.bitcast(arguments.next().unwrap(), code.ty(argument.ty)),
            });
        }
        for &(array, space) in &kernel.arrays {
            let ty = self.program.arrays[array].ty;
            self.arrays[array] = Some(match space {
                Space::Private => code.allocate(u64::from(kernel.length(array)) * ty.bytes() as u64),
                Space::Workgroup => {
                    let table = code.ty(ty).array_type(kernel.length(array));
                    let global =
                        code.module.add_global(table, Some(AddressSpace::from(SHARED_SPACE)), &array.to_string());
                    global.set_linkage(Linkage::Internal);
                    global.set_initializer(&table.get_undef());
                    global.as_pointer_value().into()
                }
                Space::Pointer(address) => {
                    let pointer = code.context.ptr_type(AddressSpace::from(GLOBAL_SPACE));
                    code.convert(Opcode::IntToPtr, self.held(address), pointer.into())
                }
                Space::Binding(_) => unreachable!("CUDA has addresses"),
            });
        }
    }

    /// Returns the yields. `constant` holds the arrays that the kernel does not change.
    fn thread_block(&mut self, block: &Block, constant: &EntitySet<ArrayId>) -> Vec<Val<'ctx>> {
        for inst in &block.insts {
            let results = match &inst.op {
                Op::Pure(expr) => vec![self.pure(*expr, inst.results[0])],
                Op::If { cond, arms } => self.either(self.held(*cond), None, |this, holds| {
                    this.thread_block(&arms[usize::from(!holds)], constant)
                }),
                Op::Loop(l) => {
                    let inits: Vec<Val> = l.inits.iter().map(|&value| self.held(value)).collect();
                    self.repeat(&inits, |this, carried| {
                        this.define(&l.carried, &carried);
                        let mut yields = this.thread_block(&l.body, constant);
                        (yields.remove(0), yields)
                    })
                }
                op => self.thread_effect(op, constant).into_iter().collect(),
            };
            self.define(&inst.results, &results);
        }
        block.yields.iter().map(|&value| self.held(value)).collect()
    }

    fn in_warp(&self, op: GroupOp, args: &[Value]) -> Val<'ctx> {
        let (code, args) = (&self.code, Vec::from_iter(args.iter().map(|&value| self.held(value))));
        let call = match (op, &args[..]) {
            (GroupOp::Ballot, &[word, threads]) => {
                code.call_intrinsic("llvm.nvvm.vote.ballot.sync", &[], &[threads, code.is_nonzero(word)])
            }
            (GroupOp::Shuffle, &[word, lane, threads]) => {
                let last_lane = code.int(Ty::U32, i64::from(WARP_SIZE) - 1);
                code.call_intrinsic("llvm.nvvm.shfl.sync.idx.i32", &[], &[threads, word, lane, last_lane])
            }
            _ => unreachable!("{op:?} is lowered before this"),
        };
        call.try_as_basic_value().unwrap_basic()
    }

    fn thread_effect(&self, op: &Op, constant: &EntitySet<ArrayId>) -> Option<Val<'ctx>> {
        let (code, relaxed) = (&self.code, AtomicOrdering::Monotonic);
        let Some(place) = op.place() else {
            match op {
                Op::Thread(ThreadOp::Barrier) => drop(code.call_intrinsic("llvm.nvvm.barrier0", &[], &[])),
                Op::Thread(ThreadOp::Fence) => drop(code.call_intrinsic("llvm.nvvm.membar.gl", &[], &[])),
                Op::Thread(ThreadOp::Group { op, args, .. }) => return Some(self.in_warp(*op, args)),
                Op::Declare(_) => {}
                _ => unreachable!("{op:?} is lowered before this"),
            }
            return None;
        };
        let (ty, base) = (self.program.arrays[place.array].ty, self.arrays[place.array].expect("the array is listed"));
        // A constant goes into the instruction. Offsets are small enough that the rest does not wrap without it.
        let pointer = match self.definitions.split_constant(self.program, place.indices[0]) {
            (root, step) if step != 0 && step.abs() < 1 << 29 => {
                let near = code.offset(base, code.ty(ty), self.held(root));
                code.offset(near, code.ty(ty), code.int(Ty::I64, step as i64))
            }
            _ => code.offset(base, code.ty(ty), self.held(place.indices[0])),
        };
        Some(match *op {
            Op::Store(_, value) => {
                code.store(pointer, self.held(value), ty.bytes());
                return None;
            }
            Op::Atomic(BinOp::Add, _, value) if ty.is_float() => {
                use inkwell::llvm_sys::{
                    LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic, LLVMAtomicRMWBinOp::LLVMAtomicRMWBinOpFAdd, core,
                };
                let [pointer, value] = [pointer, self.held(value)].map(|it| it.as_value_ref());
                // SAFETY: the builder and both values are live, and the result is a float. inkwell has this only for integers.
                unsafe {
                    Val::new(core::LLVMBuildAtomicRMW(
                        code.builder.as_mut_ptr(),
                        LLVMAtomicRMWBinOpFAdd,
                        pointer,
                        value,
                        LLVMAtomicOrderingMonotonic,
                        0,
                    ))
                }
            }
            Op::Atomic(op, _, value) => {
                let (op, value) =
                    (atomic::native(op, ty).expect("other atomics are lowered"), self.held(value).into_int_value());
                code.builder.build_atomicrmw(op, pointer.into_pointer_value(), value, relaxed).unwrap().into()
            }
            Op::Thread(ThreadOp::CompareExchange(_, expected, new)) => {
                let outcome = code.builder.build_cmpxchg(
                    pointer.into_pointer_value(),
                    self.held(expected),
                    self.held(new),
                    relaxed,
                    relaxed,
                );
                code.builder.build_extract_value(outcome.unwrap(), 0, "").unwrap()
            }
            _ => {
                let value = code.load(code.ty(ty), pointer, ty.bytes());
                let load = value.as_instruction_value().unwrap();
                load.set_volatile(matches!(op, Op::Thread(_))).unwrap();
                // Such a load takes the read-only cache, and may pass stores.
                if constant.contains(place.array) {
                    load.set_metadata(code.context.metadata_node(&[]), code.context.get_kind_id("invariant.load"))
                        .unwrap();
                }
                value
            }
        })
    }
}
