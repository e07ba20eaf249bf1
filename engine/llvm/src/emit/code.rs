//! A thin layer over inkwell's builder, in which scalars and vectors are one kind of value and nothing returns an error.
//! The builder fails only when it is misused, and a panic in the compiler reaches the user as an exception.

use std::num::NonZero;

use fieldnote_ir::{Const, Ty};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicTypeEnum, VectorType};
use inkwell::values::{
    BasicValue, BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode as Opcode, PhiValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};

pub(crate) type Val<'ctx> = BasicValueEnum<'ctx>;
pub(crate) type Type<'ctx> = BasicTypeEnum<'ctx>;

pub(crate) struct Code<'a, 'ctx> {
    pub context: &'ctx Context,
    pub module: &'a Module<'ctx>,
    pub builder: Builder<'ctx>,
    pub function: FunctionValue<'ctx>,
}

/// The number of elements of a vector, or `None` for a scalar.
pub(crate) fn length(value: Val) -> Option<u32> {
    value.is_vector_value().then(|| value.into_vector_value().get_type().get_size())
}

pub(crate) fn vector_type(element: Type, length: u32) -> Type {
    match element {
        Type::IntType(int) => int.vec_type(length).into(),
        float => float.into_float_type().vec_type(length).into(),
    }
}

impl<'a, 'ctx> Code<'a, 'ctx> {
    /// Starts a function. Its first block holds only allocations.
    pub fn new(context: &'ctx Context, module: &'a Module<'ctx>, function: FunctionValue<'ctx>) -> Self {
        let code = Code { context, module, builder: context.create_builder(), function };
        code.enter(code.block());
        code.enter(code.jump(code.block()));
        code
    }

    // Types and constants.

    pub fn int_type(&self, bits: u32) -> Type<'ctx> {
        self.context.custom_width_int_type(NonZero::new(bits).unwrap()).unwrap().into()
    }

    pub fn pointer_type(&self) -> Type<'ctx> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    pub fn ty(&self, ty: Ty) -> Type<'ctx> {
        match ty {
            Ty::F16 => self.context.f16_type().into(),
            Ty::F32 => self.context.f32_type().into(),
            Ty::F64 => self.context.f64_type().into(),
            _ => self.int_type(ty.bits()),
        }
    }

    /// The type with these elements that is a vector if `model` is.
    pub fn shaped(&self, element: Type<'ctx>, model: Val<'ctx>) -> Type<'ctx> {
        length(model).map_or(element, |length| vector_type(element, length))
    }

    pub fn constant(&self, constant: Const) -> Val<'ctx> {
        let bits = self.int_type(constant.ty().bits()).into_int_type().const_int(constant.bits(), false);
        self.convert(Opcode::BitCast, bits.into(), self.ty(constant.ty()))
    }

    pub fn int(&self, ty: Ty, value: i64) -> Val<'ctx> {
        self.constant(Const::int(ty, value.into()))
    }

    pub fn ints(&self, ty: Ty, values: impl IntoIterator<Item = i64>) -> Val<'ctx> {
        VectorType::const_vector(&values.into_iter().map(|value| self.int(ty, value)).collect::<Vec<_>>()).into()
    }

    pub fn poison(&self, ty: Type<'ctx>) -> Val<'ctx> {
        ty.into_vector_type().get_poison().into()
    }

    // Arithmetic.

    pub fn binary(&self, op: Opcode, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        self.builder.build_binop(op, a, b, "").unwrap()
    }

    pub fn not(&self, a: Val<'ctx>) -> Val<'ctx> {
        let element = length(a).map_or(a.get_type(), |_| a.into_vector_value().get_type().get_element_type());
        self.binary(Opcode::Xor, a, self.splat_like(element.into_int_type().const_all_ones().into(), a))
    }

    pub fn negate_float(&self, a: Val<'ctx>) -> Val<'ctx> {
        match a {
            Val::VectorValue(a) => self.builder.build_float_neg(a, "").unwrap().into(),
            _ => self.builder.build_float_neg(a.into_float_value(), "").unwrap().into(),
        }
    }

    /// Converts each element.
    pub fn convert(&self, op: Opcode, a: Val<'ctx>, element: Type<'ctx>) -> Val<'ctx> {
        self.builder.build_cast(op, a, self.shaped(element, a), "").unwrap()
    }

    /// Reinterprets the whole value.
    pub fn bitcast(&self, a: Val<'ctx>, ty: Type<'ctx>) -> Val<'ctx> {
        self.builder.build_cast(Opcode::BitCast, a, ty, "").unwrap()
    }

    /// Converts between integer types.
    pub fn resize(&self, a: Val<'ctx>, from: Ty, to: Ty) -> Val<'ctx> {
        let widen = if from.is_signed() { Opcode::SExt } else { Opcode::ZExt };
        self.convert(if to.bits() < from.bits() { Opcode::Trunc } else { widen }, a, self.ty(to))
    }

    pub fn compare(&self, predicate: IntPredicate, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        match a {
            Val::VectorValue(a) => {
                self.builder.build_int_compare(predicate, a, b.into_vector_value(), "").unwrap().into()
            }
            _ => self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "").unwrap().into(),
        }
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        match a {
            Val::VectorValue(a) => {
                self.builder.build_float_compare(predicate, a, b.into_vector_value(), "").unwrap().into()
            }
            _ => self
                .builder
                .build_float_compare(predicate, a.into_float_value(), b.into_float_value(), "")
                .unwrap()
                .into(),
        }
    }

    pub fn is_nonzero(&self, a: Val<'ctx>) -> Val<'ctx> {
        self.compare(IntPredicate::NE, a, a.get_type().const_zero())
    }

    pub fn select(&self, cond: Val<'ctx>, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        match cond {
            Val::VectorValue(cond) => self.builder.build_select(cond, a, b, "").unwrap(),
            _ => self.builder.build_select(cond.into_int_value(), a, b, "").unwrap(),
        }
    }

    /// Turns LLVM's poison into some fixed value, so that a later check of it means something.
    pub fn freeze(&self, a: Val<'ctx>) -> Val<'ctx> {
        use inkwell::values::AsValueRef;
        // SAFETY: the builder and the value are live, and the result is a value of the same type.
        unsafe {
            Val::new(inkwell::llvm_sys::core::LLVMBuildFreeze(
                self.builder.as_mut_ptr(),
                a.as_value_ref(),
                c"".as_ptr(),
            ))
        }
    }

    pub fn call_intrinsic(&self, name: &str, overloads: &[Type<'ctx>], args: &[Val<'ctx>]) -> CallSiteValue<'ctx> {
        let function = Intrinsic::find(name).and_then(|found| found.get_declaration(self.module, overloads)).unwrap();
        self.builder.build_call(function, &args.iter().map(|&arg| arg.into()).collect::<Vec<_>>(), "").unwrap()
    }

    /// Calls an intrinsic that is overloaded on its first argument's type.
    pub fn intrinsic(&self, name: &str, args: &[Val<'ctx>]) -> Val<'ctx> {
        self.call_intrinsic(name, &[args[0].get_type()], args).try_as_basic_value().unwrap_basic()
    }

    /// Calls a function that returns nothing, through a pointer.
    pub fn call_pointer(&self, pointer: Val<'ctx>, args: &[Val<'ctx>]) {
        let signature =
            self.context.void_type().fn_type(&args.iter().map(|arg| arg.get_type().into()).collect::<Vec<_>>(), false);
        let args: Vec<_> = args.iter().map(|&arg| arg.into()).collect();
        self.builder.build_indirect_call(signature, pointer.into_pointer_value(), &args, "").unwrap();
    }

    // Vectors.

    pub fn splat(&self, a: Val<'ctx>, length: u32) -> Val<'ctx> {
        let first = self.insert(self.poison(vector_type(a.get_type(), length)), a, self.int(Ty::I32, 0));
        self.shuffle(first, first, (0..length).map(|_| 0))
    }

    pub fn splat_like(&self, a: Val<'ctx>, model: Val<'ctx>) -> Val<'ctx> {
        length(model).map_or(a, |length| self.splat(a, length))
    }

    pub fn shuffle(&self, a: Val<'ctx>, b: Val<'ctx>, picks: impl IntoIterator<Item = i64>) -> Val<'ctx> {
        let [a, b, picks] = [a, b, self.ints(Ty::I32, picks)].map(Val::into_vector_value);
        self.builder.build_shuffle_vector(a, b, picks, "").unwrap().into()
    }

    /// The lower and the upper half of a vector.
    pub fn halves(&self, a: Val<'ctx>) -> [Val<'ctx>; 2] {
        let half = i64::from(length(a).unwrap() / 2);
        [0, half].map(|start| self.shuffle(a, a, start..start + half))
    }

    pub fn extract(&self, vector: Val<'ctx>, lane: Val<'ctx>) -> Val<'ctx> {
        self.builder.build_extract_element(vector.into_vector_value(), lane.into_int_value(), "").unwrap()
    }

    pub fn insert(&self, vector: Val<'ctx>, element: Val<'ctx>, lane: Val<'ctx>) -> Val<'ctx> {
        self.builder
            .build_insert_element(vector.into_vector_value(), element, lane.into_int_value(), "")
            .unwrap()
            .into()
    }

    // Memory.

    /// Stack memory for the whole call, aligned for any vector.
    pub fn allocate(&self, bytes: u64) -> Val<'ctx> {
        let here = self.here();
        self.builder.position_before(&self.function.get_first_basic_block().unwrap().get_terminator().unwrap());
        let pointer = self.builder.build_alloca(self.context.i8_type().array_type(bytes as u32), "").unwrap();
        pointer.as_instruction_value().unwrap().set_alignment(bytes.next_power_of_two().clamp(8, 32) as u32).unwrap();
        self.enter(here);
        pointer.into()
    }

    /// A pointer `count` elements further on.
    pub fn offset(&self, pointer: Val<'ctx>, element: Type<'ctx>, count: Val<'ctx>) -> Val<'ctx> {
        // SAFETY: one index suits any element type.
        unsafe {
            self.builder.build_gep(element, pointer.into_pointer_value(), &[count.into_int_value()], "").unwrap().into()
        }
    }

    /// The address of the `position`th 64-bit word.
    pub fn word(&self, pointer: Val<'ctx>, position: usize) -> Val<'ctx> {
        self.offset(pointer, self.ty(Ty::U64), self.int(Ty::I64, position as i64))
    }

    pub fn load(&self, ty: Type<'ctx>, pointer: Val<'ctx>, alignment: usize) -> Val<'ctx> {
        let value = self.builder.build_load(ty, pointer.into_pointer_value(), "").unwrap();
        value.as_instruction_value().unwrap().set_alignment(alignment as u32).unwrap();
        value
    }

    pub fn store(&self, pointer: Val<'ctx>, value: Val<'ctx>, alignment: usize) {
        self.builder.build_store(pointer.into_pointer_value(), value).unwrap().set_alignment(alignment as u32).unwrap();
    }

    // Control flow.

    pub fn block(&self) -> BasicBlock<'ctx> {
        self.context.append_basic_block(self.function, "")
    }

    pub fn here(&self) -> BasicBlock<'ctx> {
        self.builder.get_insert_block().unwrap()
    }

    pub fn enter(&self, block: BasicBlock<'ctx>) {
        self.builder.position_at_end(block);
    }

    pub fn jump(&self, to: BasicBlock<'ctx>) -> BasicBlock<'ctx> {
        self.builder.build_unconditional_branch(to).unwrap();
        to
    }

    /// `odds` are the relative frequencies of the two targets.
    pub fn branch(&self, cond: Val<'ctx>, then: BasicBlock<'ctx>, otherwise: BasicBlock<'ctx>, odds: Option<[i64; 2]>) {
        let branch = self.builder.build_conditional_branch(cond.into_int_value(), then, otherwise).unwrap();
        if let Some(odds) = odds {
            let [a, b] = odds.map(|weight| self.int(Ty::I32, weight).into());
            let weights = self.context.metadata_node(&[self.context.metadata_string("branch_weights").into(), a, b]);
            branch.set_metadata(weights, self.context.get_kind_id("prof")).unwrap();
        }
    }

    /// Starts a phi for each value, as it comes from `source`.
    pub fn phis(&self, values: &[Val<'ctx>], source: BasicBlock<'ctx>) -> Vec<PhiValue<'ctx>> {
        let phis: Vec<_> = values.iter().map(|value| self.builder.build_phi(value.get_type(), "").unwrap()).collect();
        feed(&phis, values, source);
        phis
    }

    /// Merges the values that several blocks bring to the present one.
    pub fn merge(&self, arrivals: &[(BasicBlock<'ctx>, Vec<Val<'ctx>>)]) -> Vec<Val<'ctx>> {
        let phis = self.phis(&arrivals[0].1, arrivals[0].0);
        arrivals[1..].iter().for_each(|(source, values)| feed(&phis, values, *source));
        phis.into_iter().map(PhiValue::as_basic_value).collect()
    }
}

pub(crate) fn feed<'ctx>(phis: &[PhiValue<'ctx>], values: &[Val<'ctx>], source: BasicBlock<'ctx>) {
    phis.iter().zip(values).for_each(|(phi, value)| phi.add_incoming(&[(value, source)]));
}
