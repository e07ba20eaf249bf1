//! Whether one access can reach the element of another, later in the same launch.
//!
//! Iterations of a parallel loop are taken not to race, so only accesses of one iteration are compared.

use std::collections::BTreeMap;

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

/// A block that encloses an access.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    /// The number of the branch, and which arm.
    Arm(usize, usize),
    /// The number of the loop, its index, and whether it runs over all of a range.
    Serial(usize, Option<Value>, bool),
    Parallel(usize),
}

pub(super) struct Access<'a> {
    pub inst: &'a Inst,
    pub place: &'a Place,
    pub path: Vec<Level>,
    number: usize,
    indices: Vec<Linear>,
    /// For each index that no serial loop changes: a number for its terms, and its constant.
    pattern: Vec<Option<(usize, i64)>>,
}

impl Access<'_> {
    pub fn writes(&self) -> bool {
        self.inst.op.written().is_some()
    }
}

type Shelf = BTreeMap<Vec<i64>, Vec<usize>>;

/// Accesses, sorted so that those that can never reach one element are not compared.
#[derive(Default)]
pub(super) struct Directory {
    /// By array and the terms of the pattern, and then by its constants.
    shelves: BTreeMap<(ArrayId, Vec<Option<usize>>), Shelf>,
}

impl Directory {
    pub fn of<'a>(accesses: impl IntoIterator<Item = (usize, &'a Access<'a>)>) -> Directory {
        let mut directory = Directory::default();
        for (number, access) in accesses {
            let kinds = access.pattern.iter().map(|index| index.map(|(terms, _)| terms)).collect();
            let shelf = directory.shelves.entry((access.place.array, kinds)).or_default();
            shelf
                .entry(access.pattern.iter().flatten().map(|&(_, constant)| constant).collect())
                .or_default()
                .push(number);
        }
        directory
    }

    /// The numbers of all the accesses that may reach the element of this one, and some others, in order.
    pub fn near(&self, program: &Program, access: &Access) -> Vec<usize> {
        let mut found = Vec::new();
        for ((_, kinds), shelf) in
            self.shelves.iter().filter(|((array, _), _)| program.may_overlap(*array, access.place.array))
        {
            let own = |(kind, index): (&Option<usize>, &Option<(usize, i64)>)| {
                kind.map(|kind| index.filter(|&(terms, _)| terms == kind).map(|(_, constant)| constant))
            };
            let constants: Option<Vec<i64>> = kinds.iter().zip(&access.pattern).filter_map(own).collect();
            match constants.filter(|_| kinds.len() == access.pattern.len()) {
                Some(constants) => found.extend(shelf.get(&constants).into_iter().flatten()),
                None => found.extend(shelf.values().flatten()),
            }
        }
        found.sort_unstable();
        found
    }
}

/// A sum of multiples of values, and a constant.
#[derive(Clone, Default)]
struct Linear {
    terms: BTreeMap<Value, i64>,
    constant: i64,
}

impl Linear {
    fn plus(mut self, other: &Linear, factor: i64) -> Option<Linear> {
        for (&value, &multiple) in &other.terms {
            let sum = self.terms.entry(value).or_default();
            *sum = sum.checked_add(multiple.checked_mul(factor)?)?;
        }
        self.terms.retain(|_, multiple| *multiple != 0);
        self.constant = self.constant.checked_add(other.constant.checked_mul(factor)?)?;
        Some(self).filter(|sum| sum.terms.len() <= 8)
    }
}

/// A kernel's accesses in the order in which they are written.
pub(super) struct Order<'a> {
    program: &'a Program,
    pub accesses: Vec<Access<'a>>,
    /// How many blocks enclose each value's definition.
    pub depth: SecondaryMap<Value, usize>,
    forms: FxHashMap<Value, Linear>,
    kinds: FxHashMap<BTreeMap<Value, i64>, usize>,
    count: usize,
}

impl<'a> Order<'a> {
    pub fn of(program: &'a Program) -> Order<'a> {
        let (accesses, depth, forms) = (Vec::new(), SecondaryMap::new(), FxHashMap::default());
        let mut order = Order { program, accesses, depth, forms, kinds: FxHashMap::default(), count: 0 };
        order.block(&program.body, &mut Vec::new());
        order
    }

    fn block(&mut self, block: &'a Block, path: &mut Vec<Level>) {
        for inst in &block.insts {
            self.count += 1;
            let number = self.count;
            inst.results.iter().for_each(|&result| self.depth[result] = path.len());
            inst.op.bound(|&value| self.depth[value] = path.len() + 1);
            if let Op::Pure(expr) = inst.op
                && self.program.ty(inst.results[0]).is_int()
            {
                let form = self.combine(expr);
                self.forms.extend(form.map(|form| (inst.results[0], form)));
            }
            if let Some(place) = inst.op.place() {
                let indices: Vec<Linear> = place.indices.iter().map(|&index| self.form(index)).collect();
                let steady = path.iter().take_while(|level| !matches!(level, Level::Serial(..))).count();
                let mut describe = |form: &Linear| {
                    let next = self.kinds.len();
                    let is_steady = form.terms.keys().all(|&term| self.depth[term] <= steady);
                    is_steady.then(|| (*self.kinds.entry(form.terms.clone()).or_insert(next), form.constant))
                };
                let pattern = indices.iter().map(&mut describe).collect();
                self.accesses.push(Access { inst, place, path: path.clone(), number, indices, pattern });
            }
            for (arm, inner) in inst.op.blocks().iter().enumerate() {
                path.push(match &inst.op {
                    Op::Loop(l) => {
                        let goes_on =
                            matches!(self.program.leaf(l.body.yields[0]), Some(Leaf::Const(it)) if it.is_true());
                        Level::Serial(number, l.range.map(|range| range.index), l.range.is_some() && goes_on)
                    }
                    Op::Parallel(_) => Level::Parallel(number),
                    _ => Level::Arm(number, arm),
                });
                self.block(inner, path);
                path.pop();
            }
        }
    }

    fn form(&self, value: Value) -> Linear {
        if let Some(Leaf::Const(number) | Leaf::Slot(number)) = self.program.leaf(value) {
            return Linear { constant: number.as_int() as i64, ..Linear::default() };
        }
        self.forms.get(&value).cloned().unwrap_or_else(|| Linear { terms: [(value, 1)].into(), constant: 0 })
    }

    /// Types narrower than 32 bits are left out, since their sums do wrap in practice.
    fn combine(&self, expr: Expr) -> Option<Linear> {
        let is_wide = |ty: Ty| ty.is_int() && ty.bits() >= 32;
        match expr {
            Expr::Cast(ty, a) if is_wide(ty) && self.program.ty(a).is_int() => Some(self.form(a)),
            Expr::Unary(UnOp::Neg, a) if is_wide(self.program.ty(a)) => Linear::default().plus(&self.form(a), -1),
            Expr::Binary(op, a, b) if is_wide(self.program.ty(a)) => match (op, self.form(a), self.form(b)) {
                (BinOp::Add, a, b) => a.plus(&b, 1),
                (BinOp::Sub, a, b) => a.plus(&b, -1),
                (BinOp::Mul, a, b) if b.terms.is_empty() => Linear::default().plus(&a, b.constant),
                (BinOp::Mul, a, b) if a.terms.is_empty() => Linear::default().plus(&b, a.constant),
                (BinOp::Shl, a, b) if b.terms.is_empty() => Linear::default().plus(&a, 1 << (b.constant & 31)),
                _ => None,
            },
            _ => None,
        }
    }

    /// The writes, by their positions in `accesses`.
    pub fn writes(&self) -> Directory {
        Directory::of(self.accesses.iter().enumerate().filter(|(_, access)| access.writes()))
    }

    /// Whether `second` may reach the element of `first` after it.
    pub fn may_follow(&self, first: &Access, second: &Access) -> bool {
        if !self.program.may_overlap(first.place.array, second.place.array) {
            return false;
        }
        // Arrays that overlap and have one rank are the same array under two names.
        let is_comparable = first.indices.len() == second.indices.len();
        let alike = first.indices.iter().zip(&second.indices).filter(|(a, b)| is_comparable && a.terms == b.terms);
        let gaps: Vec<(&Linear, i64)> = alike.map(|(a, b)| (a, a.constant.wrapping_sub(b.constant))).collect();
        let common = first.path.iter().zip(&second.path).take_while(|(a, b)| a == b).count();
        let in_later_iteration = |level: usize| {
            let Level::Serial(_, index, _) = first.path[level] else { return false };
            gaps.iter().all(|&(form, gap)| {
                let is_affine = form.terms.keys().all(|&term| Some(term) == index || self.depth[term] <= level);
                match index.and_then(|index| form.terms.get(&index)) {
                    _ if !is_affine => true,
                    Some(&step) => gap % step == 0 && gap / step > 0,
                    None => gap == 0,
                }
            })
        };
        let are_alternatives = matches!((first.path.get(common), second.path.get(common)), (Some(Level::Arm(a, _)), Some(Level::Arm(b, _))) if a == b);
        (first.number < second.number && !are_alternatives && gaps.iter().all(|&(_, gap)| gap == 0))
            || (0..common).any(in_later_iteration)
    }
}
