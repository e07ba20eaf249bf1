//! Loops over active cells.
//!
//! Lowering writes one as a loop over the whole grid that tests each cell. Here it becomes a loop over the slots of a
//! pool and the cells of a block. An access at the loop's own cell then needs no lookup, and one at a constant distance
//! needs one for each neighbouring block that it can fall in. Either way, neighbouring iterations touch neighbouring
//! words, so vector loads and stores serve.

use fieldnote_ir::*;

use super::shape::*;
use super::walk::*;

/// An access may be off the loop's cell along this many axes, each of which doubles its code.
const MAX_SHIFTED: usize = 3;

/// What the body of a loop over blocks knows.
#[derive(Clone)]
pub struct Sweep {
    pub view: usize,
    pub level: usize,
    /// For each axis of the field: the tree's axis, the loop's index, and that index at the field's first cell.
    pub indices: Vec<(usize, Value, i128)>,
    pub point: Point,
}

/// The access that decides whether a loop's body does anything, if the body is no more than that test.
pub fn tested(body: &Block, program: &Program) -> Option<Place> {
    let mut acting = body.insts.iter().filter(|inst| !matches!(inst.op, Op::Pure(_)));
    let (load, branch) = (acting.next()?, acting.next()?);
    let (Op::Load(place), Op::If { cond, arms }, None) = (&load.op, &branch.op, acting.next()) else { return None };
    let is_test = |inst: &Inst| match inst.op {
        Op::Pure(Expr::Compare(CmpOp::Ne, flag, zero)) => {
            inst.results[0] == *cond && flag == load.results[0] && program.as_int(zero) == Some(0)
        }
        _ => false,
    };
    (body.yields.is_empty() && arms[1].insts.is_empty() && body.insts.iter().any(is_test)).then(|| place.clone())
}

impl View {
    /// Emits a parallel loop over the cells of a level's blocks, or over the items of its lists. If the body may
    /// deactivate, it still visits all that were there at the start, but its point then holds no slot.
    pub fn sweep(&self, b: &mut Builder, level: usize, deactivates: bool, body: &mut dyn FnMut(&mut Builder, Point)) {
        let Level { kind, extents, pool, .. } = self.shape.levels[level];
        let zero = int(b, 0);
        if let Kind::Dynamic { axis, .. } = kind {
            let lists = self.shape.lists(level);
            let is_single = volume(&self.shape.levels[lists].extents) == 1;
            let mut items = |b: &mut Builder, list: Point| {
                let length = self.length(b, level, &list);
                each(b, &[length], is_single, |b, index| {
                    let mut item = Point::new(extents, list.at);
                    item.at[axis] = index[0];
                    body(b, item);
                });
            };
            return match is_single {
                true => items(b, Point::new([1; AXES], [zero; AXES])),
                false => self.sweep(b, lists, deactivates, &mut items),
            };
        }
        let size = self.shape.block(level);
        if pool == 0 {
            let axes: Vec<usize> = (0..AXES).filter(|&axis| size[axis] > 1).collect();
            let ends: Vec<Value> = axes.iter().map(|&axis| int(b, size[axis])).collect();
            return each(b, &ends, true, |b, indices| {
                let mut point = Point::new(extents, [zero; AXES]);
                axes.iter().zip(indices).for_each(|(&axis, &index)| point.at[axis] = index);
                body(b, point);
            });
        }
        let count = self.count(b, pool);
        if deactivates {
            self.mark(b, pool, count);
        }
        let ends = [count, int(b, volume(&size))];
        each(b, &ends[..if volume(&size) > 1 { 2 } else { 1 }], true, |b, indices| {
            let (slot, cell) = (b.with_int(BinOp::Add, indices[0], 1), *indices.get(1).unwrap_or(&zero));
            let owner = self.owner(b, pool, slot);
            let is_alive = if deactivates {
                self.is_marked(b, pool, slot)
            } else {
                let found = self.find(b, pool, &owner);
                b.eq(found, slot)
            };
            only_if(b, is_alive, |b| {
                let (mut point, mut tile) =
                    (Point::new(extents, [zero; AXES]), Tile { origin: [zero; AXES], size, cell });
                for axis in (0..AXES).filter(|&axis| extents[axis] > 1) {
                    tile.origin[axis] = b.with_int(BinOp::Mul, owner.at[axis], size[axis].into());
                    let within = tile.within(b, axis);
                    point.at[axis] = b.add(tile.origin[axis], within);
                }
                body(b, Point { tile: Some(tile), slot: (!deactivates).then_some((pool, slot)), ..point });
            });
        });
    }
}

impl Tile {
    fn stride(&self, axis: usize) -> u64 {
        self.size[axis + 1..].iter().product()
    }

    fn within(&self, b: &mut Builder, axis: usize) -> Value {
        let rows = quotient(b, self.cell, self.stride(axis));
        remainder(b, rows, self.size[axis])
    }

    /// Emits `access` for the cell at these distances along some axes, once for each box that it may lie in.
    pub fn shifted(
        self,
        b: &mut Builder,
        shifts: &[(usize, i128)],
        access: &mut dyn FnMut(&mut Builder, Tile) -> Vec<Value>,
    ) -> Vec<Value> {
        self.shifted_from(b, &self, shifts, access)
    }

    fn shifted_from(
        self,
        b: &mut Builder,
        start: &Tile,
        shifts: &[(usize, i128)],
        access: &mut dyn FnMut(&mut Builder, Tile) -> Vec<Value>,
    ) -> Vec<Value> {
        let Some((&(axis, shift), rest)) = shifts.split_first() else { return access(b, self) };
        let (within, size) = (start.within(b, axis), i128::from(self.size[axis]));
        let edge = int(b, if shift > 0 { size - shift } else { -shift });
        let stays = if shift > 0 { b.lt(within, edge) } else { b.le(edge, within) };
        let [near, far] = [0, size * shift.signum()].map(|step| {
            b.block(|b| {
                let mut tile = self;
                if step != 0 {
                    tile.origin[axis] = b.with_int(BinOp::Add, self.origin[axis], step);
                }
                tile.cell = b.with_int(BinOp::Add, self.cell, (shift - step) * i128::from(self.stride(axis)));
                tile.shifted_from(b, start, rest, access)
            })
        });
        b.branch(stays, near, far).to_vec()
    }
}

impl Sweep {
    /// If indices, each a value plus a constant, are near the loop's own: the loop's box, and the distance from its
    /// cell along each axis that has one.
    pub fn near(&self, axes: &[usize], indices: &[(Value, i128)]) -> Option<(Tile, Vec<(usize, i128)>)> {
        let (tile, mut shifts) = (self.point.tile?, Vec::new());
        if !self.indices.iter().map(|own| &own.0).eq(axes) {
            return None;
        }
        for (&(axis, index, first), &(root, shift)) in self.indices.iter().zip(indices) {
            let distance = shift + first;
            if root != index || distance.abs() >= tile.size[axis].into() {
                return None;
            }
            shifts.extend((distance != 0).then_some((axis, distance)));
        }
        (shifts.len() <= MAX_SHIFTED).then_some((tile, shifts))
    }
}
