//! The reference interpreter: the oracle for every pass and back end. It runs the IR at any stage, one iteration after
//! another.

use crate::*;

/// The world outside the program.
pub trait Host {
    /// `offset` counts elements from the array's first.
    fn load(&mut self, array: ArrayId, offset: i64) -> Const;
    fn store(&mut self, array: ArrayId, offset: i64, value: Const);
    fn print(&mut self, site: Site, values: Vec<Const>);
    /// Asked once in each iteration of a loop.
    fn interrupted(&mut self) -> bool {
        false
    }
}

/// Why a run ended early.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub site: Site,
    pub cause: Cause,
    pub values: Vec<Const>,
}

/// Runs the body and returns what it yields. An index out of range faults even where no check was added, but the other
/// checks are explicit, and random numbers must have been lowered.
pub fn run(program: &Program, params: &[Const], host: &mut dyn Host) -> Result<Vec<Const>, Fault> {
    match Frame::new(program, params, 0).block(&program.body, host) {
        Ok(results) => Ok(results),
        Err(Exit::Fault(fault)) => Err(fault),
        Err(Exit::Leave(label)) => panic!("{label} encloses no leave"),
    }
}

/// Runs one group of a GPU's threads, each with parameters of its own, from barrier to barrier.
pub fn run_group(program: &Program, threads: &[Vec<Const>], host: &mut dyn Host) -> Result<(), Fault> {
    let mut frames: Vec<Frame> = threads.iter().map(|params| Frame::new(program, params, 0)).collect();
    for phase in program.body.insts.split(|inst| inst.op == Op::Thread(ThreadOp::Barrier)) {
        for frame in &mut frames {
            if let Err(Exit::Fault(fault)) = frame.sequence(phase, host) {
                return Err(fault);
            }
        }
    }
    Ok(())
}

enum Exit {
    Leave(Label),
    Fault(Fault),
}

fn fault<T>(site: Site, cause: Cause, values: Vec<Const>) -> Result<T, Exit> {
    Err(Exit::Fault(Fault { site, cause, values }))
}

struct Frame<'a> {
    program: &'a Program,
    params: &'a [Const],
    values: SecondaryMap<Value, Option<Const>>,
    locals: SecondaryMap<ArrayId, Vec<Const>>,
    depth: u32,
}

impl<'a> Frame<'a> {
    fn new(program: &'a Program, params: &'a [Const], depth: u32) -> Self {
        Frame { program, params, values: SecondaryMap::new(), locals: SecondaryMap::new(), depth }
    }

    fn get(&self, value: Value) -> Const {
        match self.program.leaf(value) {
            Some(Leaf::Const(constant) | Leaf::Slot(constant)) => constant,
            Some(Leaf::Param(param)) => self.params[param.index()],
            None => self.values[value].expect("a value is defined before its use"),
        }
    }

    fn get_all(&self, values: &[Value]) -> Vec<Const> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn set_all(&mut self, names: &[Value], values: &[Const]) {
        names.iter().zip(values).for_each(|(&name, &value)| self.values[name] = Some(value));
    }

    fn block(&mut self, block: &Block, host: &mut dyn Host) -> Result<Vec<Const>, Exit> {
        self.sequence(&block.insts, host)?;
        Ok(self.get_all(&block.yields))
    }

    fn sequence(&mut self, insts: &[Inst], host: &mut dyn Host) -> Result<(), Exit> {
        for inst in insts {
            if let Op::Pure(expr) = inst.op {
                self.values[inst.results[0]] = eval::expr(expr, |value| Some(self.get(value)));
            } else {
                let results = self.effect(inst, host)?;
                self.set_all(&inst.results, &results);
            }
        }
        Ok(())
    }

    fn effect(&mut self, inst: &Inst, host: &mut dyn Host) -> Result<Vec<Const>, Exit> {
        match &inst.op {
            Op::Pure(_) => unreachable!("evaluated by the caller"),
            Op::Random(_) => panic!("random numbers are lowered before they are interpreted"),
            Op::Declare(array) => {
                let count = self.program.element_count(*array).expect("a variable has a fixed size");
                self.locals[*array] = vec![Const::zero(self.program.arrays[*array].ty); count as usize];
            }
            Op::Thread(ThreadOp::Barrier) => panic!("a barrier stands at the top level of a group's code"),
            Op::Thread(ThreadOp::Group { .. }) => panic!("only a GPU runs groups of threads"),
            Op::Thread(ThreadOp::Fence) => {}
            Op::Thread(ThreadOp::CompareExchange(place, expected, new)) => {
                let offset = self.offset(place, inst.site)?;
                let old = self.load(place.array, offset, host);
                if old == self.get(*expected) {
                    self.store(place.array, offset, self.get(*new), host);
                }
                return Ok(vec![old]);
            }
            Op::Load(place) | Op::Thread(ThreadOp::Poll(place)) => {
                return Ok(vec![self.load(place.array, self.offset(place, inst.site)?, host)]);
            }
            Op::Store(place, value) => self.store(place.array, self.offset(place, inst.site)?, self.get(*value), host),
            Op::Atomic(op, place, value) => {
                let offset = self.offset(place, inst.site)?;
                let old = self.load(place.array, offset, host);
                self.store(place.array, offset, eval::binary(*op, old, self.get(*value)), host);
                return Ok(vec![old]);
            }
            Op::Check { cond, .. } if self.get(*cond).is_true() => {}
            Op::Check { cause, values, .. } => return fault(inst.site, *cause, self.get_all(values)),
            Op::Assume(cond) => assert!(self.get(*cond).is_true(), "the assumption {cond} is false"),
            Op::Print(values) => host.print(inst.site, self.get_all(values)),
            Op::If { cond, arms } => return self.block(&arms[usize::from(!self.get(*cond).is_true())], host),
            Op::Loop(l) => return self.serial(l, inst.site, host),
            Op::Parallel(p) => {
                let identity = |(&op, &result)| eval::identity(op, self.program.ty(result));
                let mut totals: Vec<Const> = p.reductions.iter().zip(&inst.results).map(identity).collect();
                self.nest(p, &p.ranges, &mut totals, inst.site, host)?;
                return Ok(totals);
            }
            Op::Scope(label, body) => match self.block(body, host) {
                Err(Exit::Leave(left)) if left == *label => {}
                outcome => return outcome,
            },
            Op::Leave(label) => return Err(Exit::Leave(*label)),
            Op::Call(..) if self.depth == MAX_CALL_DEPTH => return fault(inst.site, Cause::Recursion, Vec::new()),
            Op::Call(function, args) => {
                let function = &self.program.functions[*function];
                let mut callee = Frame::new(self.program, self.params, self.depth + 1);
                callee.set_all(&function.params, &self.get_all(args));
                return callee.block(&function.body, host);
            }
        }
        Ok(Vec::new())
    }

    fn offset(&self, place: &Place, site: Site) -> Result<i64, Exit> {
        let mut offset = 0;
        for (axis, &index) in self.program.arrays[place.array].axes.iter().zip(&place.indices) {
            let index = self.get(index).as_int();
            if !(0..self.get(axis.extent).as_int()).contains(&index) {
                let extents = self.program.arrays[place.array].axes.iter().map(|axis| &axis.extent);
                return fault(site, Cause::Bounds, place.indices.iter().chain(extents).map(|&v| self.get(v)).collect());
            }
            offset += index * self.get(axis.stride).as_int();
        }
        Ok(offset as i64)
    }

    fn load(&self, array: ArrayId, offset: i64, host: &mut dyn Host) -> Const {
        if self.program.is_local(array) { self.locals[array][offset as usize] } else { host.load(array, offset) }
    }

    fn store(&mut self, array: ArrayId, offset: i64, value: Const, host: &mut dyn Host) {
        if self.program.is_local(array) {
            self.locals[array][offset as usize] = value;
        } else {
            host.store(array, offset, value);
        }
    }

    fn span(&self, range: &Range) -> std::ops::Range<i128> {
        self.get(range.begin).as_int()..self.get(range.end).as_int()
    }

    fn enter(&mut self, range: Option<&Range>, index: i128, site: Site, host: &mut dyn Host) -> Result<(), Exit> {
        if let Some(range) = range {
            self.values[range.index] = Some(Const::int(self.program.ty(range.index), index));
        }
        if host.interrupted() { fault(site, Cause::Interrupted, Vec::new()) } else { Ok(()) }
    }

    fn serial(&mut self, l: &Loop, site: Site, host: &mut dyn Host) -> Result<Vec<Const>, Exit> {
        let mut carried = self.get_all(&l.inits);
        for index in l.range.as_ref().map_or(0..i128::MAX, |range| self.span(range)) {
            self.enter(l.range.as_ref(), index, site, host)?;
            self.set_all(&l.carried, &carried);
            carried = self.block(&l.body, host)?;
            if !carried.remove(0).is_true() {
                break;
            }
        }
        Ok(carried)
    }

    fn nest(
        &mut self,
        p: &Parallel,
        ranges: &[Range],
        totals: &mut [Const],
        site: Site,
        host: &mut dyn Host,
    ) -> Result<(), Exit> {
        let Some((range, inner)) = ranges.split_first() else {
            for ((total, &op), part) in totals.iter_mut().zip(&p.reductions).zip(self.block(&p.body, host)?) {
                *total = eval::binary(op, *total, part);
            }
            return Ok(());
        };
        self.span(range).try_for_each(|index| {
            self.enter(Some(range), index, site, host)?;
            self.nest(p, inner, totals, site, host)
        })
    }
}
