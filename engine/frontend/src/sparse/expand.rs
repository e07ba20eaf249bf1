//! Rewrites a program's accesses to fields in trees as accesses to the trees' parts.

use std::collections::BTreeSet;
use std::sync::Arc;

use fieldnote_ir::*;
use fieldnote_passes::FIRST_OWN_GROUP;
use fieldnote_runtime::{Allocation, Session};
use pyo3::PyResult;
use rustc_hash::FxHashMap;

use super::shape::*;
use super::sweep::{Sweep, tested};
use super::walk::*;
use super::{Home, Role, Tree, exponents, tree};
use crate::session::raise;
use crate::storage::Storage as FieldStorage;

/// The memory of a global array that [`expand`] added: a part of the tree that one of a field's homes is in.
#[derive(Clone)]
pub struct PartId {
    /// The field's position among the global arrays.
    pub array: usize,
    home: usize,
    part: usize,
    /// With a tree's state, the levels at which the program may deactivate.
    doomed: Vec<usize>,
}

/// The parts that one launch uses.
#[derive(Default)]
pub struct Parts {
    pub memories: Vec<Arc<Allocation>>,
    /// The trees whose counts the launch may change.
    changing: Vec<Arc<Tree>>,
}

impl Parts {
    /// `field` gives the storage of a global array, and `writes` says of each part whether the launch writes to it.
    pub fn gather<'a>(
        ids: &[PartId],
        field: impl Fn(usize) -> &'a FieldStorage,
        writes: &[bool],
        session: &Session,
    ) -> PyResult<Parts> {
        let mut parts = Parts::default();
        for (id, &is_written) in ids.iter().zip(writes) {
            let homes = field(id.array).member().expect("the field is in a tree").homes.read();
            let tree = &homes[id.home].tree;
            parts.memories.push(tree.part(id.part, session).map_err(raise)?);
            id.doomed.iter().for_each(|&level| tree.note_deactivation(level));
            parts.changing.extend((id.part == STATE && is_written).then(|| tree.clone()));
        }
        Ok(parts)
    }

    /// Ends the launch.
    pub fn settle(self, session: &Session) -> PyResult<()> {
        drop(self.memories);
        self.changing.iter().try_for_each(|tree| tree.settle(session)).map_err(raise)
    }
}

/// `fields` has the storage of each global array that is a field. The program gains a global array for each part.
/// `gradients` pairs the position of each gradient that a backward pass writes with that of its field.
pub fn expand(
    program: Program,
    fields: &[Option<&FieldStorage>],
    gradients: &[[usize; 2]],
    session: &Session,
) -> PyResult<(Program, Vec<PartId>)> {
    if fields.iter().flatten().all(|field| field.member().is_none()) {
        return Ok((program, Vec::new()));
    }
    let (globals, mut added) = (Vec::from_iter(program.globals()), Vec::new());
    let is_member = |array| {
        globals.iter().zip(fields).any(|(&it, field)| it == array && field.is_some_and(|it| it.member().is_some()))
    };
    let mut program = fieldnote_passes::expose_reductions(program, is_member);
    let mut bodies: Vec<Block> = program.bodies_mut().map(std::mem::take).collect();
    let mut b = Builder::resume(program);
    let (mut trees, mut views, mut homes) = (Vec::<Arc<Tree>>::new(), Vec::new(), FxHashMap::<_, Vec<_>>::default());
    for (position, field) in fields.iter().enumerate() {
        let Some((field, member)) = field.and_then(|field| Some((field, field.member()?))) else { continue };
        let own = member.homes.read().clone();
        if own[0].component.is_some() && own.len() < field.element.count() {
            fail!(TaichiRuntimeError, "some components of this field have not been placed, or not in the same way");
        }
        let mut placed = Vec::new();
        for (number, home) in own.into_iter().enumerate() {
            let view = trees.iter().position(|known| Arc::ptr_eq(known, &home.tree)).unwrap_or(trees.len());
            if view == trees.len() {
                let shape = home.tree.shape();
                let declare = |part: usize| {
                    added.push(PartId { array: position, home: number, part, doomed: Vec::new() });
                    let slots = tree::limit(&shape, shape.parts[part].pool, session.device().info());
                    shape.layout(part, slots).declare(&mut b, FIRST_OWN_GROUP + added.len() as u32)
                };
                let arrays = (0..shape.parts.len()).map(declare).collect();
                trees.push(home.tree.clone());
                views.push(View { shape, arrays });
            }
            placed.push((view, home));
        }
        homes.insert(globals[position], placed);
    }
    let sums = Sums::of(&b, &bodies);
    let rank = |array| Some(homes.get(&array)?.iter().find(|(_, home)| home.shares_exponent())?.1.axes.len());
    for body in &mut bodies {
        *body = exponents::clear_first(&mut b, std::mem::take(body), &rank, &|x, y| sums.get(x) == sums.get(y));
    }
    let node = |position: usize| {
        let (view, home) = &homes.get(&globals[position])?[0];
        Some((*view, views[*view].shape.guard(home.level)))
    };
    let passive = gradients.iter().filter(|&&[gradient, field]| node(gradient) == node(field));
    let mut expander = Expander {
        passive: passive.map(|&[gradient, _]| globals[gradient]).collect(),
        views: &views,
        homes: &homes,
        check_bounds: session.options().compile.check_bounds,
        is_host: session.device().info().is_host,
        sums,
        doomed: BTreeSet::new(),
        sweep: None,
        activated: Vec::new(),
        depth: 0,
    };
    let mut doomed = BTreeSet::new();
    bodies.iter().flat_map(|body| &body.insts).for_each(|inst| expander.deactivations(&b, inst, &mut doomed));
    for (view, state) in added.iter_mut().filter(|id| id.part == STATE).enumerate() {
        state.doomed = doomed.iter().filter(|it| it.0 == view).map(|it| it.1).collect();
    }
    let bodies = expander.bodies(&mut b, bodies);
    b.bodies_mut().zip(bodies).for_each(|(place, body)| *place = body);
    Ok((b.into_program(), added))
}

/// Each pure value as another plus a constant. Values that are computed alike have the same form.
#[derive(Default)]
struct Sums(FxHashMap<Value, (Value, i128)>);

impl Sums {
    fn of(program: &Program, bodies: &[Block]) -> Sums {
        let (mut sums, mut first) = (Sums::default(), FxHashMap::default());
        let mut visit = |inst: &Inst| {
            let Op::Pure(expr) = inst.op else { return };
            let plus = |value, constant: Option<i128>| {
                let (root, shift) = sums.get(value);
                constant.filter(|_| program.ty(value) == Ty::I32).map(|constant| (root, shift + constant))
            };
            let sum = match expr {
                Expr::Binary(BinOp::Add, a, b) => plus(a, program.as_int(b)).or(plus(b, program.as_int(a))),
                Expr::Binary(BinOp::Sub, a, b) => plus(a, program.as_int(b).map(|constant| -constant)),
                _ => None,
            };
            let (mut op, mut operands) = (inst.op.clone(), Vec::new());
            op.operands_mut(|value| operands.push(sums.get(std::mem::take(value))));
            let sum = sum.unwrap_or_else(|| (*first.entry((op, operands)).or_insert(inst.results[0]), 0));
            sums.0.insert(inst.results[0], sum);
        };
        bodies.iter().for_each(|body| body.walk(&mut visit));
        sums
    }

    fn get(&self, value: Value) -> (Value, i128) {
        self.0.get(&value).copied().unwrap_or((value, 0))
    }
}

/// A view, a level, and indices as [`Sums`] has them.
type Cell = (usize, usize, Vec<(Value, i128)>);

struct Expander<'a> {
    views: &'a [View],
    /// For each array that is a field in a tree: its homes, each with its view.
    homes: &'a FxHashMap<ArrayId, Vec<(usize, Home)>>,
    /// The gradients that share a node with their field. Activating it would change what other loops visit.
    passive: Vec<ArrayId>,
    check_bounds: bool,
    is_host: bool,
    sums: Sums,
    /// The views and levels at which the present top-level instruction may deactivate.
    doomed: BTreeSet<(usize, usize)>,
    sweep: Option<Sweep>,
    /// The cells that the code so far has surely activated, with their slots.
    activated: Vec<(Cell, Value)>,
    depth: usize,
}

impl Expander<'_> {
    /// The first is the kernel's.
    fn bodies(&mut self, b: &mut Builder, mut bodies: Vec<Block>) -> Vec<Block> {
        let (kernel, mut by_calls, mut pending) = (bodies.remove(0), BTreeSet::new(), BTreeSet::new());
        bodies.iter().flat_map(|body| &body.insts).for_each(|inst| self.deactivations(b, inst, &mut by_calls));
        b.open();
        for inst in kernel.insts {
            let mut doomed = BTreeSet::new();
            self.deactivations(b, &inst, &mut doomed);
            inst.walk(&mut |inner| doomed.extend(by_calls.iter().filter(|_| matches!(inner.op, Op::Call(..)))));
            let is_parallel = matches!(inst.op, Op::Parallel(_));
            if is_parallel {
                self.collect(b, std::mem::take(&mut pending));
            }
            pending.extend(&doomed);
            self.doomed = doomed;
            self.inst(b, inst);
            self.activated.clear();
            if is_parallel {
                self.collect(b, std::mem::take(&mut pending));
            }
        }
        self.collect(b, pending);
        let kernel = b.close(kernel.yields);
        self.doomed = by_calls;
        [kernel].into_iter().chain(bodies.into_iter().map(|body| self.block(b, body))).collect()
    }

    fn deactivations(&self, program: &Program, inst: &Inst, found: &mut BTreeSet<(usize, usize)>) {
        inst.walk(&mut |inst| {
            if let Op::Store(place, value) = &inst.op
                && let Some([(view, home)]) = self.homes.get(&place.array).map(Vec::as_slice)
                && matches!(home.role, Role::Activity | Role::Length)
                && program.as_int(*value) == Some(0)
            {
                found.insert((*view, home.level));
            }
        });
    }

    /// Runs the collector on every pool that may have lost blocks at these levels.
    fn collect(&self, b: &mut Builder, levels: BTreeSet<(usize, usize)>) {
        for (number, view) in self.views.iter().enumerate() {
            let shape = &view.shape;
            let is_hit = |pool: usize, level: usize| match shape.levels[level].kind {
                Kind::Dynamic { .. } => shape.levels[level].pool == pool,
                _ => shape.descends(shape.pools[pool].level, level),
            };
            (1..shape.pools.len())
                .filter(|&pool| levels.iter().any(|&(tree, level)| tree == number && is_hit(pool, level)))
                .for_each(|pool| view.collect(b, pool));
        }
    }

    fn may_deactivate(&self, view: usize) -> bool {
        self.doomed.iter().any(|&(doomed, _)| doomed == view)
    }

    fn block(&mut self, b: &mut Builder, block: Block) -> Block {
        let known = self.activated.len();
        b.open();
        self.depth += 1;
        block.insts.into_iter().for_each(|inst| self.inst(b, inst));
        self.depth -= 1;
        self.activated.truncate(known);
        b.close(block.yields)
    }

    fn inst(&mut self, b: &mut Builder, mut inst: Inst) {
        b.site = inst.site;
        if let Some(homes) = inst.op.place().and_then(|place| self.homes.get(&place.array)) {
            let values = self.access(b, &inst.op, homes);
            return inst.results.iter().zip(values).for_each(|(&result, value)| b.define(result, value));
        }
        if let Op::Parallel(parallel) = &mut inst.op
            && let Some(sweep) = self.as_sweep(b, parallel)
        {
            return self.emit_sweep(b, sweep, std::mem::take(&mut parallel.body));
        }
        inst.op.blocks_mut().iter_mut().for_each(|block| *block = self.block(b, std::mem::take(block)));
        b.site = inst.site;
        b.push(inst);
    }

    /// Recognises a loop over a whole grid that acts only on cells that lie in blocks or lists.
    fn as_sweep(&self, b: &mut Builder, parallel: &Parallel) -> Option<Sweep> {
        let place = tested(&parallel.body, b).filter(|place| place.indices.len() == parallel.ranges.len())?;
        let [(view, Home { role: Role::Activity, level, axes, .. })] = &self.homes.get(&place.array)?[..] else {
            return None;
        };
        let Level { pool: 1.., extents, .. } = self.views[*view].shape.levels[*level] else { return None };
        let (mut ranges, mut indices) = (parallel.ranges.clone(), Vec::new());
        for ((&index, own), &axis) in place.indices.iter().zip(&b.arrays[place.array].axes).zip(axes) {
            let (root, shift) = self.sums.get(index);
            let range = ranges.swap_remove(ranges.iter().position(|range| range.index == root)?);
            if b.as_int(range.begin)? + shift != 0 || b.as_int(range.end)? + shift != b.as_int(own.extent)? {
                return None;
            }
            indices.push((axis, root, -shift));
        }
        Some(Sweep { view: *view, level: *level, indices, point: Point::new(extents, [int(b, 0); AXES]) })
    }

    fn emit_sweep(&mut self, b: &mut Builder, sweep: Sweep, mut body: Block) {
        let (view, site) = (&self.views[sweep.view], b.site);
        // Only a mask is left to test. A block or an item is visited even if the loop itself has deactivated it.
        if !matches!(view.shape.levels[view.shape.guard(sweep.level)].kind, Kind::Bitmasked { .. }) {
            let test = body.insts.iter_mut().find(|inst| matches!(inst.op, Op::Load(_))).expect("it was recognised");
            test.op = Op::Pure(Expr::Bitcast(Ty::I32, int(b, 1)));
        }
        view.sweep(b, sweep.level, self.may_deactivate(sweep.view), &mut |b, point| {
            for &(axis, index, first) in &sweep.indices {
                let at = b.with_int(BinOp::Add, point.at[axis], first);
                let at = b.cast(b.ty(index), at);
                b.define(index, at);
            }
            self.sweep = Some(Sweep { point, ..sweep.clone() });
            let body = self.block(b, std::mem::take(&mut body));
            b.splice(body);
            (self.sweep, b.site) = (None, site);
        });
    }

    /// Emits a load, store or atomic of a field, and gives its results.
    fn access(&mut self, b: &mut Builder, op: &Op, homes: &[(usize, Home)]) -> Vec<Value> {
        let (place, (view, home)) = (op.place().expect("this is an access"), &homes[0]);
        let sums: Vec<_> = place.indices[..home.axes.len()].iter().map(|&index| self.sums.get(index)).collect();
        let shape = &self.views[*view].shape;
        let near = self.sweep.as_ref().and_then(|sweep| sweep.near(&home.axes, &sums));
        match near {
            Some((tile, shifts)) if shifts.is_empty() => self.checked(b, op, homes, Some((tile, true))),
            // Only a load is worth a copy for each block: a store brings the code that activates.
            Some((tile, shifts)) if matches!(op, Op::Load(_)) && shape.block(home.level) == tile.size => {
                let own = tile.origin;
                tile.shifted(b, &shifts, &mut |b, tile| self.checked(b, op, homes, Some((tile, tile.origin == own))))
            }
            _ => self.checked(b, op, homes, None),
        }
    }

    /// `tile` holds the cell, and comes with whether it is the loop's own.
    fn checked(&mut self, b: &mut Builder, op: &Op, homes: &[(usize, Home)], tile: Option<(Tile, bool)>) -> Vec<Value> {
        let place = op.place().expect("this is an access");
        let (array, mut inside) = (b.arrays[place.array].clone(), b.bool(true));
        for (position, (&index, own)) in place.indices.iter().zip(&array.axes).enumerate() {
            let extent = b.as_int(own.extent).expect("a field has fixed extents") as u64;
            let tested = match tile.zip(homes[0].1.axes.get(position)) {
                Some(((tile, _), &axis)) if extent.is_multiple_of(tile.size[axis]) => tile.origin[axis],
                _ if b.ty(index).bits() < 32 => b.cast(Ty::I32, index),
                _ => index,
            };
            let holds = below(b, tested, extent);
            inside = b.and(inside, holds);
        }
        let zeros = Vec::from_iter((!matches!(op, Op::Store(..))).then(|| b.int(array.ty, 0)));
        let emit = |b: &mut Builder, this: &mut Self| {
            let indices: Vec<Value> = place.indices.iter().map(|&index| b.cast(Ty::I32, index)).collect();
            let (indices, within) = indices.split_at(homes[0].1.axes.len());
            let component = within.iter().zip(&array.axes[indices.len()..]).fold(int(b, 0), |row, (&index, axis)| {
                let first = b.mul(row, axis.extent);
                b.add(first, index)
            });
            let mut results = zeros.clone();
            for (view, home) in homes {
                let point = this.point(b, *view, home, indices, tile);
                let Some(own) = home.component.map(|own| int(b, own)) else {
                    return this.at_home(b, op, *view, home, &point, component);
                };
                let (is_here, only, known) = (b.eq(component, own), int(b, 0), this.activated.len());
                if b.as_int(is_here) != Some(0) {
                    results = b.when(is_here, &results, |b| this.at_home(b, op, *view, home, &point, only)).to_vec();
                    this.activated.truncate(known);
                }
            }
            results
        };
        if self.check_bounds {
            let extents = array.axes.iter().map(|axis| axis.extent);
            b.check(inside, Cause::Bounds, place.indices.iter().copied().chain(extents));
            return emit(b, self);
        }
        let known = self.activated.len();
        let results = b.when(inside, &zeros, |b| emit(b, self)).to_vec();
        self.activated.truncate(known);
        results
    }

    fn point(&self, b: &mut Builder, view: usize, home: &Home, indices: &[Value], tile: Option<(Tile, bool)>) -> Point {
        let shape = &self.views[view].shape;
        let level = if let Role::Length = home.role { shape.lists(home.level) } else { home.level };
        let mut point = Point::new(shape.levels[level].extents, [int(b, 0); AXES]);
        home.axes.iter().zip(indices).for_each(|(&axis, &index)| point.at[axis] = index);
        if let Some(((tile, is_own), sweep)) = tile.zip(self.sweep.as_ref()) {
            let is_same = is_own && sweep.view == view && sweep.point.extents == point.extents;
            (point.tile, point.slot) = (Some(tile), sweep.point.slot.filter(|_| is_same));
        }
        point
    }

    fn at_home(
        &mut self,
        b: &mut Builder,
        op: &Op,
        number: usize,
        home: &Home,
        point: &Point,
        at: Value,
    ) -> Vec<Value> {
        let (view, level) = (&self.views[number], home.level);
        match (&home.role, op) {
            (&Role::Data(part), _) => {
                let is_passive = op.written().is_some_and(|array| self.passive.contains(&array));
                let slot = match is_passive {
                    true => view.find(b, view.shape.levels[level].pool, point),
                    false => self.slot(b, op, number, home, point),
                };
                let indices = [slot, at, view.cell(b, part, point)];
                let (mut op, ty) = (op.clone(), view.shape.parts[part].ty);
                *op.place_mut().expect("this is an access") = view.place(b, part, indices);
                let result = (!matches!(op, Op::Store(..))).then_some(ty);
                if !is_passive {
                    return b.emit(op, result).to_vec();
                }
                let (is_active, zero) = (view.is_active(b, level, point), result.map(|ty| b.int(ty, 0)));
                return b.when(is_active, zero.as_slice(), |b| b.emit(op, result).to_vec()).to_vec();
            }
            (Role::Packed(part, format), _) => {
                let (slot, cell) = (self.slot(b, op, number, home, point), view.cell(b, *part, point));
                let word = view.word(b, *part, slot, cell);
                match *op {
                    Op::Store(_, value) => word.store(b, format, value),
                    Op::Atomic(combine, _, value) => {
                        return vec![word.update(b, format, b.ty(value), |b, old| b.binary(combine, old, value))];
                    }
                    _ => return vec![word.load(b, format, b.arrays[op.array().expect("this is an access")].ty)],
                }
            }
            (Role::Activity, &Op::Store(_, value)) if b.as_int(value) == Some(0) => view.deactivate(b, level, point),
            (Role::Activity, Op::Store(..)) => _ = self.slot(b, op, number, home, point),
            (Role::Activity, _) => {
                let is_active = view.is_active(b, level, point);
                return vec![b.cast(Ty::I32, is_active)];
            }
            (Role::Length, Op::Store(..)) => view.empty(b, level, point, self.depth == 0),
            (Role::Length, Op::Atomic(..)) => {
                return vec![view.append(b, level, point)];
            }
            (Role::Length, _) => return vec![view.length(b, level, point)],
        }
        Vec::new()
    }

    /// The slot that an access goes to. A write activates it first.
    fn slot(&mut self, b: &mut Builder, op: &Op, number: usize, home: &Home, point: &Point) -> Value {
        let (view, indices) = (&self.views[number], &op.place().expect("this is an access").indices);
        let cell = (number, home.level, indices[..home.axes.len()].iter().map(|&index| self.sums.get(index)).collect());
        let pool = view.shape.levels[home.level].pool;
        if let Some(&(_, slot)) = self.activated.iter().rev().find(|(known, _)| *known == cell) {
            return slot;
        }
        if let Op::Load(_) = op {
            return view.find(b, pool, point);
        }
        let mut slot = view.activate(b, home.level, point);
        if !self.may_deactivate(number) {
            // Looked up again, the slot is plainly the same for a whole block. A GPU's cache may hold the old entry.
            if self.is_host && point.tile.is_some() {
                slot = view.find(b, pool, point);
            }
            self.activated.push((cell, slot));
        }
        slot
    }
}
