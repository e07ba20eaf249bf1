//! Turns checks and prints into writes to the mailbox.
//!
//! A thread cannot simply return at a fault: its group may wait for it at a barrier, and drivers turn each early return
//! into one more level of nesting. So an iteration carries a flag that says that all is well. Once the flag is down its
//! loads are harmless, its writes are skipped and its loops end. The thread keeps the fault, and posts it at its end.

use fieldnote_ir::*;

use super::interface::Interface;
use super::mailbox::*;

pub(super) struct Reporter<'a> {
    interface: &'a Interface,
    occupied: EntitySet<ArrayId>,
    may_be_cut: bool,
    messages: Vec<Message>,
    /// The thread's fault: a code, then the words of the values.
    record: Place,
    values: ArrayId,
    value_words: usize,
}

/// The flag of the code being lowered.
#[derive(Clone, Copy)]
struct Health {
    flag: ArrayId,
    /// Whether no check can have failed on the way here.
    is_sure: bool,
    in_loop: bool,
}

impl Health {
    fn get(self, b: &mut Builder) -> Value {
        let place = element(b, self.flag, 0);
        if self.is_sure { b.bool(true) } else { b.load(place) }
    }

    fn require(&mut self, b: &mut Builder, cond: Value) {
        let before = self.get(b);
        let (after, place) = (b.and(before, cond), element(b, self.flag, 0));
        b.store(place, after);
        self.is_sure = false;
    }
}

pub(super) fn element(b: &mut Builder, array: ArrayId, position: usize) -> Place {
    Place::new(array, [b.int(Ty::I32, position as i128)])
}

impl<'a> Reporter<'a> {
    /// Declares the thread's record in the open block.
    pub fn start(b: &mut Builder, interface: &'a Interface, occupied: EntitySet<ArrayId>, may_be_cut: bool) -> Self {
        let mut most_words = 0;
        b.body.walk(&mut |inst| {
            if let Op::Check { values, .. } = &inst.op {
                most_words = most_words.max(2 * values.len());
            }
        });
        let (code, values) = (b.local(Ty::U32, &[1]), b.local(Ty::U32, &[most_words]));
        let record = element(b, code, 0);
        Reporter { interface, occupied, may_be_cut, messages: Vec::new(), record, values, value_words: 0 }
    }

    pub fn into_messages(self) -> Result<Vec<Message>, String> {
        let room = (LOCKS - FAULT_VALUES) as usize;
        if self.value_words > room {
            return Err(format!("an assertion on a GPU can report {} values at most", room / 2));
        }
        Ok(self.messages)
    }

    /// Whether no earlier launch, or group, has posted a fault.
    pub fn is_clear(&self, b: &mut Builder) -> Value {
        let place = self.interface.mailbox(b, FAULT, None);
        let (code, zero) = (b.load(place), b.int(Ty::U32, 0));
        b.eq(code, zero)
    }

    /// Whether this thread has met no fault.
    pub fn is_well(&self, b: &mut Builder) -> Value {
        let (code, zero) = (b.load(self.record.clone()), b.int(Ty::U32, 0));
        b.eq(code, zero)
    }

    /// Lowers the checks and prints of one iteration. After a fault, the result yields `otherwise`.
    pub fn guard(&mut self, b: &mut Builder, block: Block, otherwise: &[Value]) -> Block {
        b.open();
        let mut health = Health { flag: b.local(Ty::U1, &[1]), is_sure: true, in_loop: false };
        let (place, yes) = (element(b, health.flag, 0), b.bool(true));
        b.store(place, yes);
        let yields = self.sequence(b, block, &mut health);
        let is_well = health.get(b);
        let yields = yields.iter().zip(otherwise).map(|(&value, &other)| b.select(is_well, value, other)).collect();
        b.close(yields)
    }

    fn sequence(&mut self, b: &mut Builder, block: Block, health: &mut Health) -> Vec<Value> {
        for inst in block.insts {
            b.site = inst.site;
            self.inst(b, inst, health);
        }
        block.yields
    }

    fn inst(&mut self, b: &mut Builder, mut inst: Inst, health: &mut Health) {
        match &mut inst.op {
            // Its index may be the one that has just failed a check.
            Op::Thread(ThreadOp::Poll(place)) if b.leaf(place.indices[0]).is_none() => push_if_well(b, inst, *health),
            Op::Pure(_) | Op::Declare(_) | Op::Assume(_) | Op::Thread(_) => b.push(inst),
            Op::Check { cond, cause, values } => {
                let (code, words) = self.describe(b, Some(*cause), values);
                let (was_well, fails) = (health.get(b), b.not(*cond));
                let is_first = b.and(was_well, fails);
                self.keep(b, is_first, code, &words);
                health.require(b, *cond);
            }
            Op::Print(values) => {
                let (code, words) = self.describe(b, None, values);
                let is_well = health.get(b);
                self.log(b, is_well, code, &words);
            }
            Op::Load(place) if self.occupied.contains(place.array) => {
                let (is_well, zero) = (health.get(b), b.int(b.ty(place.indices[0]), 0));
                place.indices[0] = b.select(is_well, place.indices[0], zero);
                b.push(inst);
            }
            Op::If { arms, .. } => {
                let before = *health;
                for arm in arms.iter_mut() {
                    let mut inside = before;
                    *arm = b.block(|b| self.sequence(b, std::mem::take(arm), &mut inside));
                    health.is_sure &= inside.is_sure;
                }
                b.push(inst);
            }
            Op::Loop(l) => {
                let mut inside = Health { is_sure: true, in_loop: true, ..*health };
                l.body = b.block(|b| {
                    // Saying so keeps the flag from being carried around the loop.
                    let (place, yes) = (element(b, inside.flag, 0), b.bool(true));
                    b.store(place, yes);
                    let mut yields = self.sequence(b, std::mem::take(&mut l.body), &mut inside);
                    let is_well = inside.get(b);
                    yields[0] = b.and(yields[0], is_well);
                    yields
                });
                let site = inst.site;
                push_if_well(b, inst, *health);
                health.is_sure &= inside.is_sure;
                if self.may_be_cut && !health.in_loop {
                    b.site = site;
                    let is_whole = self.detect_cut(b);
                    health.require(b, is_whole);
                }
            }
            _ => push_if_well(b, inst, *health),
        }
    }

    /// Adds a message for the present site. Returns its code, and the words to send with it.
    fn describe(&mut self, b: &mut Builder, cause: Option<Cause>, values: &[Value]) -> (u32, Vec<Value>) {
        let mut words = Vec::new();
        let part = |&value: &Value| {
            if let Some(constant) = b.as_const(value) {
                return Part::Known(constant);
            }
            let ty = b.ty(value);
            let bits = b.bitcast(ty.unsigned(), value);
            words.push(b.cast(Ty::U32, bits));
            if ty.bits() == 64 {
                let high = b.with_int(BinOp::Shr, bits, 32);
                words.push(b.cast(Ty::U32, high));
            }
            Part::Sent(ty)
        };
        let values = values.iter().map(part).collect();
        self.messages.push(Message { site: b.site, cause, values });
        (self.messages.len() as u32, words)
    }

    fn keep(&mut self, b: &mut Builder, cond: Value, code: u32, words: &[Value]) {
        self.value_words = self.value_words.max(words.len());
        b.when(cond, &[], |b| {
            let code = b.int(Ty::U32, code.into());
            b.store(self.record.clone(), code);
            for (position, &word) in words.iter().enumerate() {
                let place = element(b, self.values, position);
                b.store(place, word);
            }
            Vec::new()
        });
    }

    /// Whether the driver still lets loops run, which a loop of four iterations shows. If not, that replaces any other
    /// fault, which may have come of a half-finished result.
    fn detect_cut(&mut self, b: &mut Builder) -> Value {
        let [zero, four, mark] = [0, 4, CUT_SHORT].map(|number| b.int(Ty::U32, number.into()));
        // The driver must not know the bound, or it would unroll the loop.
        let unknown_zero = self.interface.unknown_zero(b);
        let bound = b.add(unknown_zero, four);
        let rounds = b.fold(None, &[zero], |b, rounds| {
            let next = b.with_int(BinOp::Add, rounds[0], 1);
            vec![b.lt(next, bound), next]
        })[0];
        let (is_whole, old) = (b.eq(rounds, four), b.load(self.record.clone()));
        let (is_cut, is_news) = (b.not(is_whole), b.lt(old, mark));
        let (is_first, (code, _)) = (b.and(is_cut, is_news), self.describe(b, Some(Cause::LoopCutShort), &[]));
        self.keep(b, is_first, code | CUT_SHORT, &[]);
        is_whole
    }

    fn log(&self, b: &mut Builder, cond: Value, code: u32, values: &[Value]) {
        let interface = self.interface;
        let words = [&[interface.launch, b.int(Ty::U32, code.into())], values].concat();
        let room = (WORDS - LOG).saturating_sub(words.len() as u32);
        let [one, length, room] = [1, words.len() as u32, room].map(|number| b.int(Ty::U32, number.into()));
        let [claimed, logged, dropped] = [CLAIMED, LOGGED, DROPPED].map(|word| interface.mailbox(b, word, None));
        b.when(cond, &[], |b| {
            // Claims stop when the log is full, so that the count never wraps.
            let so_far = b.emit(Op::Thread(ThreadOp::Poll(claimed.clone())), [Ty::U32])[0];
            let has_room = b.lt(so_far, room);
            let start = b.when(has_room, &[so_far], |b| vec![b.atomic(BinOp::Add, claimed, length)])[0];
            let fits = b.lt(start, room);
            let write = b.block(|b| {
                for (position, &word) in (LOG..).zip(&words) {
                    let place = interface.mailbox(b, position, Some(start));
                    b.store(place, word);
                }
                vec![b.atomic(BinOp::Add, logged, length)]
            });
            let count = b.block(|b| vec![b.atomic(BinOp::Add, dropped, one)]);
            b.branch(fits, write, count);
            Vec::new()
        });
    }

    /// Ends the thread: posts its fault, if it has one and the mailbox has none.
    pub fn post(&mut self, b: &mut Builder) {
        if self.may_be_cut {
            b.site = Site::default();
            self.detect_cut(b);
        }
        if self.messages.iter().all(|message| message.cause.is_none()) {
            return;
        }
        let (code, zero) = (b.load(self.record.clone()), b.int(Ty::U32, 0));
        let has_fault = b.ne(code, zero);
        b.when(has_fault, &[], |b| {
            let fault = self.interface.mailbox(b, FAULT, None);
            let before = b.emit(Op::Thread(ThreadOp::CompareExchange(fault, zero, code)), [Ty::U32])[0];
            let is_first = b.eq(before, zero);
            b.when(is_first, &[], |b| {
                let place = self.interface.mailbox(b, FAULT_LAUNCH, None);
                b.store(place, self.interface.launch);
                for position in 0..self.value_words {
                    let from = element(b, self.values, position);
                    let (word, to) = (b.load(from), self.interface.mailbox(b, FAULT_VALUES + position as u32, None));
                    b.store(to, word);
                }
                Vec::new()
            });
            Vec::new()
        });
    }
}

/// Appends an instruction that runs only while the flag is up, and whose results are zero otherwise.
fn push_if_well(b: &mut Builder, inst: Inst, health: Health) {
    if health.is_sure {
        return b.push(inst);
    }
    let (cond, types) = (health.get(b), inst.results.iter().map(|&result| b.ty(result)).collect::<Vec<_>>());
    let otherwise = b.block(|b| types.iter().map(|&ty| b.int(ty, 0)).collect());
    let then = b.block(|b| b.emit(inst.op, types).to_vec());
    b.push(Inst { op: Op::If { cond, arms: Box::new([then, otherwise]) }, ..inst });
}
