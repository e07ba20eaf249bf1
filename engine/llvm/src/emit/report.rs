//! Everything that calls back to the host: checks, prints and the poll for interrupts.

use std::mem::offset_of;

use fieldnote_ir::*;
use inkwell::basic_block::BasicBlock;
use inkwell::module::Linkage;
use inkwell::values::{BasicValue, FunctionValue, InstructionOpcode as Opcode, PhiValue};
use inkwell::{AtomicOrdering, IntPredicate};

use super::abi::{self, Form, Services};
use super::code::{Type, Val, feed, length};
use super::{Emitter, Shape};

pub(super) const RARELY: Option<[i64; 2]> = Some([1, 1 << 20]);

/// The one block of a function that reports a fault and returns.
pub(super) struct Reporter<'ctx> {
    block: BasicBlock<'ctx>,
    /// The description, and the lanes.
    phis: Vec<PhiValue<'ctx>>,
    buffer: Val<'ctx>,
}

fn buffer_for(program: &Program, values: &[Value]) -> u64 {
    (values.iter().filter(|&&value| program.as_const(value).is_none()).count() * abi::VALUE_BYTES) as u64
}

pub(super) fn largest_check(program: &Program, body: &Block) -> u64 {
    let mut bytes = 0;
    body.walk(&mut |inst| {
        if let Op::Check { values, .. } = &inst.op {
            bytes = bytes.max(buffer_for(program, values));
        }
    });
    bytes
}

impl<'ctx> Emitter<'_, 'ctx> {
    pub(super) fn service(&self, ty: Type<'ctx>, offset: usize) -> Val<'ctx> {
        let field =
            self.code.offset(self.argument(abi::SERVICES), self.code.ty(Ty::U8), self.code.int(Ty::I64, offset as i64));
        let value = self.code.load(ty, field, 4);
        let (context, load) = (self.code.context, value.as_instruction_value().unwrap());
        load.set_metadata(context.metadata_node(&[]), context.get_kind_id("invariant.load")).unwrap();
        value
    }

    /// Stores the values in the buffer, and returns the message's description.
    fn describe(&self, site: Site, cause: u64, values: &[Value], buffer: Val<'ctx>) -> Val<'ctx> {
        let (mut words, mut stored) = (vec![site.index() as u64, cause, values.len() as u64], 0);
        for &value in values {
            let ty = self.program.ty(value);
            let (form, detail) = match (self.program.as_const(value), self.shapes[value]) {
                (Some(constant), _) => (Form::Constant, constant.bits()),
                (_, Shape::Uniform) => (Form::Linear, 0),
                (_, Shape::Linear(stride)) => (Form::Linear, stride as u64),
                (_, Shape::Varying) => (Form::Varying, if ty == Ty::U1 { self.mask_ty } else { ty }.bytes() as u64),
            };
            if !matches!(form, Form::Constant) {
                self.code.store(self.code.word(buffer, stored * abi::VALUE_BYTES / 8), self.held(value), 8);
                stored += 1;
            }
            words.extend([ty as u64, form as u64, detail]);
        }
        let word = self.code.context.i64_type();
        let array = word.const_array(&words.iter().map(|&bits| word.const_int(bits, false)).collect::<Vec<_>>());
        let global = self.code.module.add_global(array.get_type(), None, "");
        global.set_initializer(&array);
        global.set_constant(true);
        global.set_linkage(Linkage::Private);
        global.as_basic_value_enum()
    }

    fn send(&self, description: Val<'ctx>, buffer: Val<'ctx>, lanes: Val<'ctx>) {
        let report = self.service(self.code.pointer_type(), offset_of!(Services, report));
        self.code.call_pointer(report, &[self.argument(abi::SERVICES), description, buffer, lanes]);
    }

    pub(super) fn print(&mut self, values: &[Value], site: Site) {
        assert_eq!(self.width, 1, "loops that print are not vectorised");
        let buffer = self.code.allocate(buffer_for(self.program, values));
        self.send(self.describe(site, abi::PRINT, values, buffer), buffer, self.code.int(Ty::U64, 1));
    }

    /// Ends the call with a fault, if a boolean holds in any lane. One lane's fault stops them all.
    pub(super) fn fail_if(&mut self, failing: Val<'ctx>, cause: Cause, values: &[Value], site: Site) {
        let (failure, rest) = (self.code.block(), self.code.block());
        self.code.branch(self.any(failing), failure, rest, RARELY);
        let buffer =
            self.reporter.as_ref().map_or_else(|| self.code.allocate(self.report_bytes), |reporter| reporter.buffer);
        self.code.enter(failure);
        let lanes =
            length(failing).map(|_| failing).or(self.mask).map_or(self.code.int(Ty::U64, 1), |it| self.lane_bits(it));
        let message = [self.describe(site, cause as u64, values, buffer), lanes];
        if let Some(reporter) = &self.reporter {
            self.code.jump(reporter.block);
            feed(&reporter.phis, &message, failure);
        } else {
            let block = self.code.jump(self.code.block());
            self.code.enter(block);
            let phis = self.code.phis(&message, failure);
            self.send(phis[0].as_basic_value(), buffer, phis[1].as_basic_value());
            self.leave(false);
            self.reporter = Some(Reporter { block, phis, buffer });
        }
        self.code.enter(rest);
    }

    pub(super) fn leave(&self, succeeded: bool) {
        self.code.builder.build_return(Some(&self.code.int(Ty::U1, succeeded.into()))).unwrap();
    }

    /// Calls a generated function, and passes its fault on.
    pub(super) fn call_or_leave(&self, function: FunctionValue<'ctx>, args: &[Val<'ctx>]) {
        let call = self
            .code
            .builder
            .build_call(function, &args.iter().map(|&arg| arg.into()).collect::<Vec<_>>(), "")
            .unwrap();
        let (failure, rest) = (self.code.block(), self.code.block());
        self.code.branch(self.code.not(call.try_as_basic_value().unwrap_basic()), failure, rest, RARELY);
        self.code.enter(failure);
        self.leave(false);
        self.code.enter(rest);
    }

    pub(super) fn poll(&mut self, site: Site) {
        let word = self.code.ty(Ty::U32);
        let count =
            self.code.load(word, self.service(self.code.pointer_type(), offset_of!(Services, interrupt_count)), 4);
        count.as_instruction_value().unwrap().set_atomic_ordering(AtomicOrdering::Monotonic).unwrap();
        let changed = self.code.compare(IntPredicate::NE, count, self.service(word, offset_of!(Services, interrupts)));
        self.masked(None, |this| this.fail_if(changed, Cause::Interrupted, &[], site));
    }

    pub(super) fn call(&mut self, function: FuncId, args: &[Value], inst: &Inst) -> Vec<Val<'ctx>> {
        assert_eq!(self.width, 1, "loops that call are not vectorised");
        let (depth, results) = (self.argument(abi::DEPTH), self.code.allocate(8 * inst.results.len() as u64));
        let too_deep = self.code.compare(IntPredicate::UGE, depth, self.code.int(Ty::U64, MAX_CALL_DEPTH.into()));
        self.fail_if(too_deep, Cause::Recursion, &[], inst.site);
        self.poll(inst.site);
        let deeper = self.code.binary(Opcode::Add, depth, self.code.int(Ty::U64, 1));
        let fixed = [self.argument(abi::WORDS), self.argument(abi::SERVICES), results, deeper];
        let args: Vec<_> = fixed.into_iter().chain(args.iter().map(|&arg| self.pack(arg))).collect();
        self.call_or_leave(self.functions[function.index()], &args);
        let word = |position| self.code.load(self.code.ty(Ty::U64), self.code.word(results, position), 8);
        inst.results
            .iter()
            .enumerate()
            .map(|(position, &result)| self.unpack(word(position), self.program.ty(result)))
            .collect()
    }
}
