//! Emits LLVM IR for a lowered task. A loop with [`Lanes`] runs one iteration in each lane of a vector, under a mask;
//! everything else is the same code at one lane.
//!
//! A block under a mask is entered only if some lane is active. Uniform loads, stores and checks rely on that.

pub(crate) mod abi;
mod address;
mod arithmetic;
mod atomic;
mod check;
mod code;
mod control;
pub(crate) mod lanes;
mod memory;
mod outline;
mod report;
pub(crate) mod shapes;
pub(crate) mod thread;

use code::{Code, Type, Val, length, vector_type};
use fieldnote_ir::*;
use fieldnote_passes::usage::{Definitions, use_counts};

use inkwell::basic_block::BasicBlock;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::{BasicValue, FunctionValue, InstructionOpcode as Opcode};
use shapes::{Shape, Shapes, Vectors};

/// What the emitter needs to know beyond the program.
pub(crate) struct Settings {
    /// The size of a vector register.
    pub register_bits: u32,
    /// Arrays that no other thread writes during the call, whose atomics can be plain.
    pub private: Vec<ArrayId>,
}

/// Adds the task as a function with the signature [`abi::Entry`].
pub(crate) fn emit<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    name: &str,
    program: &Program,
    settings: &Settings,
) {
    let declare = |name: &str, params: &[Value], linkage| {
        outline::declare(context, module, name, linkage, params.iter().map(|_| context.i64_type().into()))
    };
    let functions: Vec<_> =
        program.functions.values().map(|function| declare("", &function.params, Linkage::Internal)).collect();
    let bodies = program.functions.values().map(|function| (&function.params[..], &function.body));
    let entry = (declare(name, &[], Linkage::External), (&[][..], &program.body));
    let shapes = [Vectors::All, Vectors::Most].map(|vectors| shapes::analyse(program, vectors));
    for (function, (params, body)) in functions.iter().copied().zip(bodies).chain([entry]) {
        let emitter = Emitter::new(Code::new(context, module, function), program, settings, &functions, &shapes, body);
        emitter.function(params, body);
    }
}

struct Emitter<'a, 'ctx> {
    code: Code<'a, 'ctx>,
    program: &'a Program,
    settings: &'a Settings,
    functions: &'a [FunctionValue<'ctx>],
    shapes: &'a Shapes,
    /// A guess, which the code tests before it relies on it.
    usual_shapes: &'a Shapes,
    /// The room that the values of any check need.
    report_bytes: u64,
    definitions: Definitions,
    use_counts: SecondaryMap<Value, u32>,
    /// Each value, in the form that its shape says.
    values: SecondaryMap<Value, Option<Val<'ctx>>>,
    arrays: SecondaryMap<ArrayId, Option<Val<'ctx>>>,
    width: u32,
    /// A varying boolean is a vector of these, all ones or all zeros. LLVM's own vectors of bits would be packed and
    /// unpacked at every branch.
    mask_ty: Ty,
    /// The active lanes, unless all are.
    mask: Option<Val<'ctx>>,
    /// The index of the open parallel loop, and its first lane as 64 bits.
    wide_index: Option<(Value, Val<'ctx>)>,
    /// Stores that wait for the rest of their packet.
    interleaved: Vec<(Place, Value)>,
    reporter: Option<report::Reporter<'ctx>>,
}

impl<'a, 'ctx> Emitter<'a, 'ctx> {
    fn new(
        code: Code<'a, 'ctx>,
        program: &'a Program,
        settings: &'a Settings,
        functions: &'a [FunctionValue<'ctx>],
        [shapes, usual_shapes]: &'a [Shapes; 2],
        body: &Block,
    ) -> Self {
        Emitter {
            code,
            program,
            settings,
            functions,
            shapes,
            usual_shapes,
            report_bytes: report::largest_check(program, body),
            definitions: Definitions::of(body),
            use_counts: use_counts(body),
            values: SecondaryMap::new(),
            arrays: SecondaryMap::new(),
            width: 1,
            mask_ty: Ty::I32,
            mask: None,
            wide_index: None,
            interleaved: Vec::new(),
            reporter: None,
        }
    }

    fn argument(&self, position: usize) -> Val<'ctx> {
        self.code.function.get_nth_param(position as u32).expect("the function has this argument")
    }

    fn function(mut self, params: &[Value], body: &Block) {
        let (program, words) = (self.program, self.argument(abi::WORDS));
        let first_param = program.globals().count();
        for (position, array) in program.globals().enumerate() {
            self.arrays[array] = Some(self.code.load(self.code.pointer_type(), self.code.word(words, position), 8));
        }
        for value in program.values.keys() {
            if let Some(Leaf::Param(param)) = program.leaf(value) {
                let word = self.code.load(self.code.ty(Ty::U64), self.code.word(words, first_param + param.index()), 8);
                self.values[value] = Some(self.unpack(word, program.ty(value)));
            }
        }
        for (position, &param) in params.iter().enumerate() {
            self.values[param] = Some(self.unpack(self.argument(abi::DEPTH + 1 + position), program.ty(param)));
        }
        self.block(body);
        for (position, &value) in body.yields.iter().enumerate() {
            self.code.store(self.code.word(self.argument(abi::RESULTS), position), self.pack(value), 8);
        }
        self.leave(true);
    }

    fn unpack(&self, word: Val<'ctx>, ty: Ty) -> Val<'ctx> {
        self.code.bitcast(self.code.resize(word, Ty::U64, ty.unsigned()), self.code.ty(ty))
    }

    /// The bits of a uniform value, as a word.
    fn pack(&self, value: Value) -> Val<'ctx> {
        let bits = self.program.ty(value).unsigned();
        self.code.resize(self.code.bitcast(self.held(value), self.code.ty(bits)), bits, Ty::U64)
    }

    fn block(&mut self, block: &Block) {
        match outline::pieces(block) {
            Some(pieces) => self.outline(&pieces, &block.yields),
            None => self.instructions(&block.insts),
        }
    }

    fn instructions(&mut self, insts: &[Inst]) {
        for inst in insts {
            if !matches!(inst.op, Op::Pure(_) | Op::Store(..)) {
                self.flush_stores();
            }
            let results = match &inst.op {
                Op::Pure(expr) => vec![self.pure(*expr, inst.results[0])],
                Op::Load(place) => vec![self.load(place)],
                Op::Atomic(op, place, value) => {
                    self.atomic(*op, place, *value, self.use_counts[inst.results[0]] > 0).into_iter().collect()
                }
                Op::Thread(ThreadOp::CompareExchange(place, expected, new)) => {
                    vec![self.compare_exchange(place, *expected, *new)]
                }
                Op::If { cond, arms } => self.branch(*cond, arms, &inst.results),
                Op::Loop(l) => self.serial(l, inst),
                Op::Parallel(parallel) => self.parallel(parallel, inst.site),
                Op::Call(function, args) => self.call(*function, args, inst),
                _ => {
                    self.effect(inst);
                    continue;
                }
            };
            self.define(&inst.results, &results);
        }
        self.flush_stores();
    }

    fn effect(&mut self, inst: &Inst) {
        match &inst.op {
            Op::Declare(array) => self.declare(*array),
            Op::Store(place, value) => self.store(place, *value),
            Op::Check { cond, cause, values } => self.check(*cond, *cause, values, inst.site),
            Op::Print(values) => self.print(values, inst.site),
            Op::Assume(_) => {}
            op => unreachable!("{op:?} is lowered before this"),
        }
    }

    fn define(&mut self, names: &[Value], values: &[Val<'ctx>]) {
        names.iter().zip(values).for_each(|(&name, &value)| self.values[name] = Some(value));
    }

    /// A value as its shape holds it.
    fn held(&self, value: Value) -> Val<'ctx> {
        match self.program.as_const(value) {
            Some(constant) => self.code.constant(constant),
            None => self.values[value].expect("a value is emitted before its uses"),
        }
    }

    /// Whether the open function has a value, which one that [`outline`] made has only if it uses it.
    fn is_at_hand(&self, value: Value) -> bool {
        let owner = |held: Val<'ctx>| match held.as_instruction_value() {
            Some(instruction) => instruction.get_parent().and_then(BasicBlock::get_parent) == Some(self.code.function),
            None => self.code.function.get_param_iter().any(|param| param == held),
        };
        self.program.as_const(value).is_some() || self.values[value].is_some_and(owner)
    }

    /// A value with one element for each lane. At one lane, that is a scalar.
    fn spread(&self, value: Value) -> Val<'ctx> {
        let (held, ty) = (self.held(value), self.program.ty(value));
        match self.shapes[value] {
            _ if self.width == 1 => held,
            Shape::Varying => held,
            Shape::Uniform if ty == Ty::U1 => {
                self.code.splat(self.code.convert(Opcode::SExt, held, self.code.ty(self.mask_ty)), self.width)
            }
            Shape::Uniform => self.code.splat(held, self.width),
            Shape::Linear(stride) => {
                let steps = self.code.ints(ty, (0..self.width.into()).map(|lane: i64| lane * stride));
                self.code.binary(Opcode::Add, self.code.splat(held, self.width), steps)
            }
        }
    }

    /// A value in the form in which `model` is held, whose shape is the same or varying.
    fn held_like(&self, value: Value, model: Value) -> Val<'ctx> {
        if self.shapes[model] == Shape::Varying { self.spread(value) } else { self.held(value) }
    }

    /// The type of a [spread](Self::spread) value.
    fn spread_type(&self, ty: Ty) -> Type<'ctx> {
        match self.width {
            1 => self.code.ty(ty),
            width => vector_type(self.code.ty(if ty == Ty::U1 { self.mask_ty } else { ty }), width),
        }
    }

    /// A boolean as LLVM's `i1`, or a vector of them.
    fn to_flags(&self, boolean: Val<'ctx>) -> Val<'ctx> {
        match length(boolean) {
            Some(_) => self.code.compare(inkwell::IntPredicate::SLT, boolean, boolean.get_type().const_zero()),
            None => boolean,
        }
    }

    fn to_boolean(&self, flags: Val<'ctx>) -> Val<'ctx> {
        if length(flags).is_some() { self.code.convert(Opcode::SExt, flags, self.code.ty(self.mask_ty)) } else { flags }
    }

    fn blend(&self, boolean: Val<'ctx>, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        self.code.select(self.to_flags(boolean), a, b)
    }

    /// The lanes that are active and in which a boolean holds.
    fn restrict(&self, boolean: Val<'ctx>) -> Val<'ctx> {
        self.mask.map_or(boolean, |mask| self.code.binary(Opcode::And, mask, boolean))
    }

    /// One bit for each lane, as a word.
    fn lane_bits(&self, boolean: Val<'ctx>) -> Val<'ctx> {
        let packed = self.code.bitcast(self.to_flags(boolean), self.code.int_type(length(boolean).unwrap_or(1)));
        self.code.convert(Opcode::ZExt, packed, self.code.ty(Ty::U64))
    }

    fn any(&self, mut boolean: Val<'ctx>) -> Val<'ctx> {
        while length(boolean).is_some_and(|lanes| lanes * self.mask_ty.bits() > self.settings.register_bits) {
            let [low, high] = self.code.halves(boolean);
            boolean = self.code.binary(Opcode::Or, low, high);
        }
        length(boolean).map_or(boolean, |lanes| {
            self.code.is_nonzero(self.code.bitcast(self.to_flags(boolean), self.code.int_type(lanes)))
        })
    }

    /// Runs `inside` with other active lanes.
    fn masked<R>(&mut self, mask: Option<Val<'ctx>>, inside: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.mask, mask);
        let result = inside(self);
        self.mask = outer;
        result
    }
}
