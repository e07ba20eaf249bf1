//! Spells a kernel in SPIR-V 1.5. Integers have no sign in their types, and arrays are reached by address.

use fieldnote_ir::*;
use fieldnote_passes::gpu::{Input, Kernel, Space};
use spirv::{
    BuiltIn, Capability, Decoration, GlslStd450Op as Std, MemoryAccess, MemorySemantics, Op as Code, Scope,
    StorageClass,
};

use super::module::{Dialect, Id, Module, push};

pub(super) fn write(kernel: &Kernel, dialect: Dialect) -> Vec<u32> {
    let mut writer = Writer {
        kernel,
        module: Module::default(),
        values: SecondaryMap::new(),
        arrays: SecondaryMap::new(),
        label: 0,
        argument_buffer: 0,
        buffered: SecondaryMap::new(),
    };
    let main = writer.function(dialect);
    writer.module.assemble(main, kernel.grid.group_size, dialect)
}

struct Writer<'a> {
    kernel: &'a Kernel,
    module: Module,
    values: SecondaryMap<Value, Id>,
    /// Each array's variable or address.
    arrays: SecondaryMap<ArrayId, (Id, Space)>,
    /// The block being written.
    label: Id,
    /// Too many arguments for push constants lie at offsets from this address. They are also too many to keep in
    /// registers, so each is loaded where it is used.
    argument_buffer: Id,
    buffered: SecondaryMap<Value, Option<usize>>,
}

impl Writer<'_> {
    fn ty(&self, value: Value) -> Ty {
        self.kernel.program.ty(value)
    }

    fn value(&mut self, value: Value) -> Id {
        if let Some(offset) = self.buffered[value] {
            let (ty, offset) = (self.ty(value), self.module.constant(Const::from_bits(Ty::U64, offset as u64)));
            let pointer = self.at(self.argument_buffer, offset, ty);
            return self.module.op(Code::Load, ty, &[pointer, MemoryAccess::ALIGNED.bits(), ty.bytes() as u32]);
        }
        self.kernel.program.as_const(value).map_or(self.values[value], |constant| self.module.constant(constant))
    }

    fn enter(&mut self, label: Id) {
        self.module.statement(Code::Label, &[label]);
        self.label = label;
    }

    fn function(&mut self, dialect: Dialect) -> Id {
        let (kernel, m) = (self.kernel, &mut self.module);
        let void = m.declare(Code::TypeVoid, &[]);
        let signature = m.declare(Code::TypeFunction, &[void]);
        let (main, entry) = (m.typed(Code::Function, void, &[0, signature]), m.id());
        self.enter(entry);
        for &(array, space) in &kernel.arrays {
            let Some(class) = storage_class(space) else { continue };
            let m = &mut self.module;
            let operands = [m.ty(kernel.program.arrays[array].ty), m.word(kernel.length(array))];
            let ty = m.declare(Code::TypeArray, &operands);
            self.arrays[array] = (m.variable(class, ty), space);
        }
        self.inputs(dialect);
        for &(array, space) in &kernel.arrays {
            if let Space::Pointer(address) = space {
                self.arrays[array] = (self.value(address), space);
            }
        }
        self.block(&kernel.program.body);
        self.module.statement(Code::Return, &[]);
        self.module.statement(Code::FunctionEnd, &[]);
        main
    }

    /// Declares the push constants, as pairs of type and offset, and loads them.
    fn pushed(&mut self, members: &[(Ty, usize)]) -> Vec<Id> {
        let m = &mut self.module;
        let types: Vec<Id> = members.iter().map(|&(ty, _)| m.ty(ty)).collect();
        let block = m.declare(Code::TypeStruct, &types);
        push(&mut m.decorations, Code::Decorate, &[block, Decoration::Block as u32]);
        let variable = m.variable(StorageClass::PushConstant, block);
        let load = |(member, (&(_, offset), &ty)): (u32, (&(Ty, usize), &Id))| {
            push(&mut m.decorations, Code::MemberDecorate, &[block, member, Decoration::Offset as u32, offset as u32]);
            let (pointer, member) = (m.pointer(StorageClass::PushConstant, ty), m.word(member));
            let pointer = m.typed(Code::AccessChain, pointer, &[variable, member]);
            m.typed(Code::Load, ty, &[pointer])
        };
        (0..).zip(members.iter().zip(&types)).map(load).collect()
    }

    fn inputs(&mut self, dialect: Dialect) {
        let mut members: Vec<_> = self.kernel.arguments().map(|argument| (argument.ty, argument.offset)).collect();
        if self.kernel.argument_bytes > dialect.push_bytes {
            self.argument_buffer = self.pushed(&[(Ty::U64, 0)])[0];
            members.clear();
        }
        let mut pushed = if members.is_empty() { Vec::new() } else { self.pushed(&members) }.into_iter();
        for &(value, input) in &self.kernel.inputs {
            match input {
                Input::Lane => self.values[value] = self.built_in(BuiltIn::LocalInvocationId),
                Input::Group => self.values[value] = self.built_in(BuiltIn::WorkgroupId),
                Input::Argument(argument) => match pushed.next() {
                    Some(id) => self.values[value] = id,
                    None => self.buffered[value] = Some(argument.offset),
                },
            }
        }
    }

    fn built_in(&mut self, name: BuiltIn) -> Id {
        let m = &mut self.module;
        let word = m.ty(Ty::U32);
        let triple = m.declare(Code::TypeVector, &[word, 3]);
        let variable = m.variable(StorageClass::Input, triple);
        push(&mut m.decorations, Code::Decorate, &[variable, Decoration::BuiltIn as u32, name as u32]);
        let all = m.typed(Code::Load, triple, &[variable]);
        m.typed(Code::CompositeExtract, word, &[all, 0])
    }

    /// Returns the yields.
    fn block(&mut self, block: &Block) -> Vec<Id> {
        for inst in &block.insts {
            let results = match &inst.op {
                Op::Pure(expr) => vec![self.pure(*expr, self.ty(inst.results[0]))],
                Op::If { cond, arms } => self.branch(*cond, arms, &inst.results),
                Op::Loop(l) => self.repeat(l),
                op => self.effect(op).into_iter().collect(),
            };
            inst.results.iter().zip(results).for_each(|(&result, id)| self.values[result] = id);
        }
        block.yields.iter().map(|&value| self.value(value)).collect()
    }

    fn branch(&mut self, cond: Value, arms: &[Block; 2], results: &[Value]) -> Vec<Id> {
        let (cond, [then, otherwise, merge]) = (self.value(cond), [(); 3].map(|()| self.module.id()));
        self.module.statement(Code::SelectionMerge, &[merge, 0]);
        self.module.statement(Code::BranchConditional, &[cond, then, otherwise]);
        let [(a, from_a), (b, from_b)] = [(then, &arms[0]), (otherwise, &arms[1])].map(|(label, arm)| {
            self.enter(label);
            let yields = self.block(arm);
            self.module.statement(Code::Branch, &[merge]);
            (yields, self.label)
        });
        self.enter(merge);
        (0..results.len())
            .map(|it| self.module.op(Code::Phi, self.ty(results[it]), &[a[it], from_a, b[it], from_b]))
            .collect()
    }

    fn repeat(&mut self, l: &Loop) -> Vec<Id> {
        let inits: Vec<Id> = l.inits.iter().map(|&init| self.value(init)).collect();
        let (before, [header, body, latch, merge]) = (self.label, [(); 4].map(|()| self.module.id()));
        self.module.statement(Code::Branch, &[header]);
        self.enter(header);
        // Where each phi takes its next value, which has no id yet.
        let mut gaps = Vec::new();
        for (&carried, init) in l.carried.iter().zip(inits) {
            self.values[carried] = self.module.op(Code::Phi, self.ty(carried), &[init, before, 0, latch]);
            gaps.push(self.module.code.len() - 2);
        }
        self.module.statement(Code::LoopMerge, &[merge, latch, 0]);
        self.module.statement(Code::Branch, &[body]);
        self.enter(body);
        let mut yields = self.block(&l.body);
        let go = yields.remove(0);
        gaps.iter().zip(&yields).for_each(|(&gap, &next)| self.module.code[gap] = next);
        self.module.statement(Code::Branch, &[latch]);
        self.enter(latch);
        self.module.statement(Code::BranchConditional, &[go, header, merge]);
        self.enter(merge);
        yields
    }

    fn at(&mut self, address: Id, bytes: Id, ty: Ty) -> Id {
        let m = &mut self.module;
        let (sum, element) = (m.op(Code::IAdd, Ty::U64, &[address, bytes]), m.ty(ty));
        let pointer = m.pointer(StorageClass::PhysicalStorageBuffer, element);
        m.typed(Code::ConvertUToPtr, pointer, &[sum])
    }

    fn pointer(&mut self, place: &Place, ty: Ty) -> Id {
        let ((base, space), index) = (self.arrays[place.array], self.value(place.indices[0]));
        if let Some(class) = storage_class(space) {
            let element = self.module.ty(ty);
            let pointer = self.module.pointer(class, element);
            return self.module.typed(Code::AccessChain, pointer, &[base, index]);
        }
        let index = self.cast(index, self.ty(place.indices[0]), Ty::I64);
        let shift = self.module.word(ty.bytes().ilog2());
        let bytes = self.module.op(Code::ShiftLeftLogical, Ty::U64, &[index, shift]);
        self.at(base, bytes, ty)
    }

    fn effect(&mut self, op: &Op) -> Option<Id> {
        let Some(place) = op.place() else {
            let m = &mut self.module;
            let mut order = |scope: Scope, memory: MemorySemantics| {
                [scope as u32, (MemorySemantics::ACQUIRE_RELEASE | memory).bits()].map(|it| m.word(it))
            };
            match op {
                Op::Thread(ThreadOp::Barrier) => {
                    let [scope, semantics] = order(Scope::Workgroup, MemorySemantics::WORKGROUP_MEMORY);
                    m.statement(Code::ControlBarrier, &[scope, scope, semantics]);
                }
                Op::Thread(ThreadOp::Fence) => {
                    let operands = order(Scope::Device, MemorySemantics::UNIFORM_MEMORY);
                    m.statement(Code::MemoryBarrier, &operands);
                }
                Op::Declare(_) => {}
                _ => unreachable!("{op:?} is lowered before this"),
            }
            return None;
        };
        let ty = self.kernel.program.arrays[place.array].ty;
        let pointer = self.pointer(place, ty);
        let aligned = [MemoryAccess::ALIGNED.bits(), ty.bytes() as u32];
        let access = if storage_class(self.arrays[place.array].1).is_none() { &aligned[..] } else { &[] };
        let (code, operands) = match *op {
            Op::Load(_) => return Some(self.module.op(Code::Load, ty, &[&[pointer], access].concat())),
            Op::Store(_, value) => {
                let value = self.value(value);
                self.module.statement(Code::Store, &[&[pointer, value], access].concat());
                return None;
            }
            // The device may have no atomics of this width.
            Op::Thread(ThreadOp::Poll(_)) if ty.bits() == 64 => {
                return Some(self.module.op(
                    Code::Load,
                    ty,
                    &[pointer, aligned[0] | MemoryAccess::VOLATILE.bits(), aligned[1]],
                ));
            }
            Op::Thread(ThreadOp::Poll(_)) => (Code::AtomicLoad, Vec::new()),
            Op::Thread(ThreadOp::CompareExchange(_, expected, new)) => {
                (Code::AtomicCompareExchange, vec![self.module.word(0), self.value(new), self.value(expected)])
            }
            Op::Atomic(op, _, value) => (atomic(op, ty), vec![self.value(value)]),
            _ => unreachable!("{op:?} has no place"),
        };
        let m = &mut self.module;
        match ty {
            Ty::F32 => m.require(Capability::AtomicFloat32AddEXT),
            Ty::F64 => m.require(Capability::AtomicFloat64AddEXT),
            Ty::I64 | Ty::U64 => m.require(Capability::Int64Atomics),
            _ => {}
        }
        let (scope, relaxed) = (m.word(Scope::Device as u32), m.word(0));
        Some(m.op(code, ty, &[&[pointer, scope, relaxed], &operands[..]].concat()))
    }

    fn cast(&mut self, a: Id, from: Ty, to: Ty) -> Id {
        let code = match (from.is_float(), to.is_float()) {
            (false, false) if from.bits() == to.bits() => return a,
            (false, false) if from.is_signed() => Code::SConvert,
            (false, false) => Code::UConvert,
            (false, true) if from.is_signed() => Code::ConvertSToF,
            (false, true) => Code::ConvertUToF,
            (true, false) if to.is_signed() => Code::ConvertFToS,
            (true, false) => Code::ConvertFToU,
            (true, true) => Code::FConvert,
        };
        self.module.op(code, to, &[a])
    }

    fn pure(&mut self, expr: Expr, result: Ty) -> Id {
        let (mut operands, mut ty) = (Vec::new(), result);
        Op::Pure(expr).operands(|&operand| {
            operands.push(self.value(operand));
            ty = self.ty(operand);
        });
        let id = match expr {
            Expr::Bitcast(..) if ty.is_float() != result.is_float() => {
                return self.module.op(Code::Bitcast, result, &operands);
            }
            Expr::Cast(..) | Expr::Bitcast(..) => return self.cast(operands[0], ty, result),
            Expr::Select(..) => return self.module.op(Code::Select, result, &operands),
            Expr::Unary(UnOp::LeadingZeros, _) => {
                let operands = [self.module.word(31), self.module.standard(Std::FindUMsb, ty, &operands)];
                return self.module.op(Code::ISub, ty, &operands);
            }
            _ => match instruction(expr, ty) {
                Ok(code) => self.module.op(code, result, &operands),
                Err(function) => self.module.standard(function, result, &operands),
            },
        };
        // Otherwise the driver may rearrange the maths functions' formulas, and assume that there is no NaN.
        if result.is_float() {
            push(&mut self.module.decorations, Code::Decorate, &[id, Decoration::NoContraction as u32]);
        }
        id
    }
}

fn storage_class(space: Space) -> Option<StorageClass> {
    match space {
        Space::Private => Some(StorageClass::Function),
        Space::Workgroup => Some(StorageClass::Workgroup),
        Space::Pointer(_) | Space::Binding(_) => None,
    }
}

/// The choice for a float, a signed integer or an unsigned one.
fn by_kind<T: Copy>(ty: Ty, [float, signed, unsigned]: [T; 3]) -> T {
    if ty.is_float() {
        float
    } else if ty.is_signed() {
        signed
    } else {
        unsigned
    }
}

/// The core instruction for an operation on operands of a type, or else the standard function.
fn instruction(expr: Expr, ty: Ty) -> Result<Code, Std> {
    use {BinOp::*, Code::*};
    let is_bool = ty == Ty::U1;
    Ok(match expr {
        Expr::Unary(UnOp::Neg, _) => by_kind(ty, [FNegate, SNegate, SNegate]),
        Expr::Unary(UnOp::Not, _) if is_bool => LogicalNot,
        Expr::Unary(UnOp::Not, _) => Not,
        Expr::Unary(UnOp::Popcount, _) => BitCount,
        Expr::Unary(UnOp::Abs, _) => return Err(if ty.is_float() { Std::FAbs } else { Std::SAbs }),
        Expr::Unary(UnOp::Sqrt, _) => return Err(Std::Sqrt),
        Expr::Unary(UnOp::Floor, _) => return Err(Std::Floor),
        Expr::Unary(UnOp::Ceil, _) => return Err(Std::Ceil),
        Expr::Unary(UnOp::Trunc, _) => return Err(Std::Trunc),
        Expr::Unary(UnOp::RoundEven, _) => return Err(Std::RoundEven),
        Expr::Fma(..) => return Err(Std::Fma),
        Expr::Binary(Min, ..) => return Err(by_kind(ty, [Std::NMin, Std::SMin, Std::UMin])),
        Expr::Binary(Max, ..) => return Err(by_kind(ty, [Std::NMax, Std::SMax, Std::UMax])),
        Expr::Binary(Add, ..) => by_kind(ty, [FAdd, IAdd, IAdd]),
        Expr::Binary(Sub, ..) => by_kind(ty, [FSub, ISub, ISub]),
        Expr::Binary(Mul, ..) => by_kind(ty, [FMul, IMul, IMul]),
        Expr::Binary(Div, ..) => by_kind(ty, [FDiv, SDiv, UDiv]),
        Expr::Binary(And, ..) if is_bool => LogicalAnd,
        Expr::Binary(Or, ..) if is_bool => LogicalOr,
        Expr::Binary(Xor, ..) | Expr::Compare(CmpOp::Ne, ..) if is_bool => LogicalNotEqual,
        Expr::Compare(CmpOp::Eq, ..) if is_bool => LogicalEqual,
        Expr::Binary(And, ..) => BitwiseAnd,
        Expr::Binary(Or, ..) => BitwiseOr,
        Expr::Binary(Xor, ..) => BitwiseXor,
        Expr::Binary(Shl, ..) => ShiftLeftLogical,
        Expr::Binary(Shr, ..) if ty.is_signed() => ShiftRightArithmetic,
        Expr::Binary(Shr, ..) => ShiftRightLogical,
        Expr::Compare(CmpOp::Eq, ..) => by_kind(ty, [FOrdEqual, IEqual, IEqual]),
        Expr::Compare(CmpOp::Ne, ..) => by_kind(ty, [FUnordNotEqual, INotEqual, INotEqual]),
        Expr::Compare(CmpOp::Lt, ..) => by_kind(ty, [FOrdLessThan, SLessThan, ULessThan]),
        Expr::Compare(CmpOp::Le, ..) => by_kind(ty, [FOrdLessThanEqual, SLessThanEqual, ULessThanEqual]),
        _ => unreachable!("{expr:?} is lowered before this"),
    })
}

fn atomic(op: BinOp, ty: Ty) -> Code {
    match op {
        BinOp::Add if ty.is_float() => Code::AtomicFAddEXT,
        BinOp::Add => Code::AtomicIAdd,
        BinOp::Min if ty.is_signed() => Code::AtomicSMin,
        BinOp::Min => Code::AtomicUMin,
        BinOp::Max if ty.is_signed() => Code::AtomicSMax,
        BinOp::Max => Code::AtomicUMax,
        BinOp::And => Code::AtomicAnd,
        BinOp::Or => Code::AtomicOr,
        BinOp::Xor => Code::AtomicXor,
        _ => unreachable!("no device has an atomic {op:?}"),
    }
}
