//! Turns `Scope` and `Leave` into flags and branches, and parallel loops that are not at the top level into serial ones.
//!
//! Afterwards control enters each block at its top and leaves at its bottom, which is what lane masks need.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use crate::rewrite::{each_body, rewrite_block};

pub(crate) fn structure(program: Program) -> Program {
    let mut is_kernel = true;
    each_body(program, |b, body| {
        b.open();
        Lowering { b, flags: FxHashMap::default() }.sequence(&mut body.insts.into_iter());
        let mut body = b.close(body.yields);
        if std::mem::take(&mut is_kernel) {
            b.open();
            for mut inst in body.insts {
                for inner in inst.op.blocks_mut().iter_mut().filter(|inner| inner.any(is_parallel)) {
                    *inner = rewrite_block(b, std::mem::take(inner), &mut serialise);
                }
                // A loop of one iteration is the usual way to ask for serial code.
                let once = |range: &Range| {
                    b.as_int(range.begin).zip(b.as_int(range.end)).is_some_and(|(from, to)| to - from <= 1)
                };
                match &inst.op {
                    Op::Parallel(parallel) if parallel.ranges.iter().all(once) => drop(serialise(b, &mut inst)),
                    _ => b.push(inst),
                }
            }
            body = b.close(body.yields);
            return body;
        }
        rewrite_block(b, body, &mut serialise)
    })
}

fn is_parallel(op: &Op) -> bool {
    matches!(op, Op::Parallel(_))
}

pub(crate) fn serialise(b: &mut Builder, inst: &mut Inst) -> Option<Values> {
    let Op::Parallel(parallel) = &mut inst.op else { return None };
    b.site = inst.site;
    let nest = parallel.ranges.iter().rev().fold(std::mem::take(&mut parallel.body), |body, &range| {
        b.open();
        b.repeat(Some(range), body);
        b.close(Vec::new())
    });
    b.splice(nest);
    Some(Values::new())
}

/// How some code may end early.
#[derive(Default)]
struct Exits {
    /// The enclosing scopes that it may leave.
    labels: Vec<Label>,
    /// Whether it never reaches its end.
    always: bool,
}

impl Exits {
    fn merge(mut self, other: &Exits, always: bool) -> Exits {
        self.labels.extend(&other.labels);
        self.labels.sort();
        self.labels.dedup();
        Exits { labels: self.labels, always }
    }
}

struct Lowering<'a> {
    b: &'a mut Builder,
    /// For each open scope, the variable that says that it is being left.
    flags: FxHashMap<Label, ArrayId>,
}

impl Lowering<'_> {
    fn nested(&mut self, block: &mut Block) -> Exits {
        self.b.open();
        let exits = self.sequence(&mut std::mem::take(&mut block.insts).into_iter());
        *block = self.b.close(std::mem::take(&mut block.yields));
        exits
    }

    /// Whether none of these scopes is being left.
    fn staying(&mut self, labels: &[Label]) -> Value {
        let flags: Vec<Value> = labels.iter().map(|label| self.b.load(Place::scalar(self.flags[label]))).collect();
        let leaving = flags.into_iter().reduce(|a, b| self.b.or(a, b)).expect("there is a label");
        self.b.not(leaving)
    }

    fn sequence(&mut self, rest: &mut std::vec::IntoIter<Inst>) -> Exits {
        while let Some(mut inst) = rest.next() {
            let exits = match &mut inst.op {
                Op::Leave(label) => {
                    let yes = self.b.bool(true);
                    self.b.store(Place::scalar(self.flags[label]), yes);
                    return Exits { labels: vec![*label], always: true };
                }
                Op::Scope(label, body) => {
                    self.flags.insert(*label, self.b.local(Ty::U1, &[]));
                    let mut exits = self.sequence(&mut std::mem::take(&mut body.insts).into_iter());
                    exits.always &= !exits.labels.contains(label);
                    exits.labels.retain(|other| other != label);
                    exits
                }
                Op::If { arms, .. } => {
                    let exits = [0, 1].map(|arm| self.nested(&mut arms[arm]));
                    // After `if c: break`, the rest belongs in the other arm and needs no flag.
                    if let Some(open) = (0..2).find(|&arm| exits[arm].labels.is_empty() && exits[1 - arm].always) {
                        self.b.reopen(std::mem::take(&mut arms[open]));
                        let later = self.sequence(rest);
                        arms[open] = self.b.close(Vec::new());
                        self.b.push(inst);
                        let always = later.always;
                        return later.merge(&exits[1 - open], always);
                    }
                    self.b.push(inst);
                    let [then, otherwise] = exits;
                    let always = then.always && otherwise.always;
                    then.merge(&otherwise, always)
                }
                Op::Loop(l) => {
                    let labels = self.nested(&mut l.body).labels;
                    if !labels.is_empty() {
                        self.end_on_leave(&mut l.body, &labels);
                    }
                    self.b.push(inst);
                    Exits { labels, always: false }
                }
                op => {
                    op.blocks_mut().iter_mut().for_each(|block| drop(self.nested(block)));
                    self.b.push(inst);
                    continue;
                }
            };
            if exits.always || (rest.len() == 0 && !exits.labels.is_empty()) {
                return exits;
            }
            if !exits.labels.is_empty() {
                let staying = self.staying(&exits.labels);
                self.b.open();
                let later = self.sequence(rest);
                let guarded = self.b.close(Vec::new());
                self.b.branch(staying, guarded, Block::default());
                return exits.merge(&later, later.always);
            }
        }
        Exits::default()
    }

    fn end_on_leave(&mut self, body: &mut Block, labels: &[Label]) {
        self.b.open();
        // The flags are false here anyway; saying so keeps them from being carried around the loop.
        let no = self.b.bool(false);
        labels.iter().for_each(|label| self.b.store(Place::scalar(self.flags[label]), no));
        let mut yields = self.b.splice(std::mem::take(body));
        let staying = self.staying(labels);
        yields[0] = self.b.and(staying, yields[0]);
        *body = self.b.close(yields);
    }
}
