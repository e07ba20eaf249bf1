//! The parameters and arrays that a kernel has beyond those of its task.

use fieldnote_ir::*;

use super::Source;

pub(super) struct Interface {
    /// What the host passes for each parameter. The device itself supplies `lane` and `group`.
    pub sources: SecondaryMap<ParamId, Option<Source>>,
    pub lane: Value,
    group: Value,
    first_group: Value,
    pub groups: Value,
    pub launch: Value,
    interrupts: Value,
    /// The one axis of every array that is not private. Its extent is unknown, so that no pass thinks a load safe.
    pub flat: Axis,
    mailbox: ArrayId,
    signal: ArrayId,
}

impl Interface {
    pub fn add_to(b: &mut Builder) -> Interface {
        let (mut sources, first_word) = (SecondaryMap::new(), b.globals().count());
        b.params.keys().for_each(|param| sources[param] = Some(Source::Word(first_word + param.index())));
        let flat = Axis { extent: b.extent_param(Ty::I64), stride: b.int(Ty::I64, 1) };
        let [mailbox, signal] = [(); 2].map(|()| add_array(b, Ty::U32, flat));
        let [lane, group] = [(); 2].map(|()| b.param(Ty::U32));
        let [first_group, groups, launch, interrupts] =
            [Source::FirstGroup, Source::Groups, Source::Launch, Source::Interrupts].map(|source| {
                sources[b.params.next_key()] = Some(source);
                b.param(Ty::U32)
            });
        Interface { sources, lane, group, first_group, groups, launch, interrupts, flat, mailbox, signal }
    }

    pub fn argument(&mut self, b: &mut Builder, ty: Ty, source: Source) -> Value {
        self.sources[b.params.next_key()] = Some(source);
        b.param(ty)
    }

    /// Whether an array comes after the global ones that the host supplies.
    pub fn is_workgroup(&self, program: &Program, array: ArrayId) -> bool {
        array > self.signal && !program.is_local(array)
    }

    pub fn workgroup_array(&self, b: &mut Builder, ty: Ty) -> ArrayId {
        add_array(b, ty, self.flat)
    }

    /// The group's number within the launch.
    pub fn group(&self, b: &mut Builder) -> Value {
        b.add(self.group, self.first_group)
    }

    /// A `u32` zero that the driver's compiler cannot see through.
    pub fn unknown_zero(&self, b: &mut Builder) -> Value {
        b.with_int(BinOp::Shr, self.groups, 31)
    }

    /// The word of the mailbox at `start`, plus `offset` if there is one.
    pub fn mailbox(&self, b: &mut Builder, start: u32, offset: Option<Value>) -> Place {
        let start = b.int(Ty::U32, start.into());
        let index = offset.map_or(start, |offset| b.add(offset, start));
        Place::new(self.mailbox, [b.cast(Ty::I32, index)])
    }

    /// Faults if an interrupt has come since the launch, but looks only when `is_due`: the count lies across the bus.
    pub fn poll(&self, b: &mut Builder, is_due: Value) {
        b.when(is_due, &[], |b| {
            let place = Place::new(self.signal, [b.int(Ty::I32, 0)]);
            let count = b.emit(Op::Thread(ThreadOp::Poll(place)), [Ty::U32])[0];
            let is_calm = b.eq(count, self.interrupts);
            b.check(is_calm, Cause::Interrupted, []);
            Vec::new()
        });
    }

    /// Makes each parameter of fewer than 32 bits a value that is computed from a wider one.
    pub fn widen_params(&self, program: Program) -> Program {
        let mut b = Builder::resume(program);
        for value in b.values.keys() {
            if let ValueInfo { ty, leaf: Some(Leaf::Param(param)) } = b.values[value]
                && ty.bits() < 32
            {
                b.params[param].ty = Ty::U32;
                let word = b.values.push(ValueInfo { ty: Ty::U32, leaf: Some(Leaf::Param(param)) });
                b.values[value].leaf = None;
                let op = Op::Pure(Expr::Bitcast(ty, b.cast(ty.unsigned(), word)));
                b.push(Inst { op, results: [value].into_iter().collect(), site: Site::default() });
            }
        }
        let body = std::mem::take(&mut b.body);
        b.splice(body);
        b.finish(Vec::new())
    }
}

fn add_array(b: &mut Builder, ty: Ty, flat: Axis) -> ArrayId {
    // A task numbers its groups from zero, so this one is free.
    let group = b.arrays.len() as u32;
    b.global(ty, vec![flat], group, true)
}
