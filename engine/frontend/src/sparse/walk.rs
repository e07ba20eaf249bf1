//! The code that finds, activates and deactivates a cell.
//!
//! A table entry is 0, a slot, or [`CLAIMED`]. Of the threads that find it 0, one claims it, takes the next slot and
//! publishes that, all within one round of the loop in which the others look again. So lanes that move in step never
//! wait for each other. A thread that finds the claim for long, because its holder has lost its core, takes a slot of
//! its own and races to publish it. The loser's slot is left for the collector.

use fieldnote_ir::*;

use super::shape::*;

const CLAIMED: i128 = 1 << 31;
/// How many rounds a thread waits for a claim.
const PATIENCE: i128 = 512;

pub type Coordinates = [Value; AXES];

/// A cell of some level.
#[derive(Clone, Copy)]
pub struct Point {
    pub extents: Extents,
    pub at: Coordinates,
    pub tile: Option<Tile>,
    /// A pool, and the cell's slot in it, if that is at hand.
    pub slot: Option<(usize, Value)>,
}

/// A box around a cell that is the same for many iterations, so that they look its block up once.
#[derive(Clone, Copy)]
pub struct Tile {
    /// A multiple of `size`.
    pub origin: Coordinates,
    pub size: Extents,
    /// The cell's position in the box, row by row.
    pub cell: Value,
}

/// A tree in one program.
pub struct View {
    pub shape: Shape,
    pub arrays: Vec<ArrayId>,
}

pub fn int(b: &mut Builder, value: impl TryInto<i128, Error: std::fmt::Debug>) -> Value {
    b.int(Ty::I32, value.try_into().expect("sizes fit"))
}

/// The quotient of a value that is not negative.
pub fn quotient(b: &mut Builder, value: Value, by: u64) -> Value {
    match by {
        1 => value,
        _ if by.is_power_of_two() => b.with_int(BinOp::Shr, value, by.ilog2().into()),
        _ => b.with_int(BinOp::Div, value, by.into()),
    }
}

pub fn remainder(b: &mut Builder, value: Value, by: u64) -> Value {
    match by {
        1 => b.int(b.ty(value), 0),
        _ if by.is_power_of_two() => b.with_int(BinOp::And, value, (by - 1).into()),
        _ => b.with_int(BinOp::Rem, value, by.into()),
    }
}

/// Whether `0 <= value < end`.
pub fn below(b: &mut Builder, value: Value, end: u64) -> Value {
    let [zero, end] = [0, end].map(|bound| b.int(b.ty(value), bound.into()));
    let (low, high) = (b.le(zero, value), b.lt(value, end));
    b.and(low, high)
}

pub fn assume_below(b: &mut Builder, value: Value, end: u64) {
    if b.as_const(value).is_none() {
        let holds = below(b, value, end);
        b.assume(holds);
    }
}

pub fn is_nonzero(b: &mut Builder, value: Value) -> Value {
    let zero = b.int(b.ty(value), 0);
    b.ne(value, zero)
}

pub fn only_if(b: &mut Builder, cond: Value, then: impl FnOnce(&mut Builder)) {
    b.when(cond, &[], |b| {
        then(b);
        Vec::new()
    });
}

/// Loops from zero to each end.
pub fn each(b: &mut Builder, ends: &[Value], parallel: bool, body: impl FnOnce(&mut Builder, &[Value])) {
    let zero = int(b, 0);
    let ranges: Vec<Range> = ends.iter().map(|&end| b.range(zero, end)).collect();
    b.open();
    body(b, &Vec::from_iter(ranges.iter().map(|range| range.index)));
    let body = b.close(Vec::new());
    if parallel {
        return b.parallel(ranges, body);
    }
    let nest = ranges.into_iter().rev().fold(body, |inner, range| {
        b.open();
        b.repeat(Some(range), inner);
        b.close(Vec::new())
    });
    b.splice(nest);
}

pub fn compare_exchange(b: &mut Builder, place: Place, expected: Value, new: Value) -> Value {
    b.emit(Op::Thread(ThreadOp::CompareExchange(place, expected, new)), [b.ty(new)])[0]
}

impl Point {
    pub fn new(extents: Extents, at: Coordinates) -> Point {
        Point { extents, at, tile: None, slot: None }
    }

    /// The cell's coordinate in the grid of a level above.
    fn scaled(&self, b: &mut Builder, extents: &Extents, axis: usize) -> Value {
        let step = self.extents[axis] / extents[axis];
        match self.tile {
            _ if extents[axis] == 1 => int(b, 0),
            Some(tile) if step.is_multiple_of(tile.size[axis]) => quotient(b, tile.origin[axis], step),
            _ => quotient(b, self.at[axis], step),
        }
    }
}

impl View {
    /// An element of a part. It is known to exist, and saying so spares its bounds check.
    pub fn place(&self, b: &mut Builder, part: usize, indices: [Value; 3]) -> Place {
        for (axis, &index) in indices.iter().enumerate() {
            let extent = b.as_int(b.arrays[self.arrays[part]].axes[axis].extent).expect("parts have fixed extents");
            assume_below(b, index, extent as u64);
        }
        Place::new(self.arrays[part], indices)
    }

    pub fn counter(&self, b: &mut Builder, pool: usize, counter: usize) -> Place {
        Place::new(self.arrays[STATE], [0, pool, counter].map(|index| int(b, index)))
    }

    pub fn ledger(&self, b: &mut Builder, pool: usize, slot: Value, component: usize) -> Place {
        let indices = [slot, int(b, component), int(b, 0)];
        self.place(b, self.shape.pools[pool].ledger, indices)
    }

    /// The position in a part's block of the cell that a point lies in.
    pub fn cell(&self, b: &mut Builder, part: usize, point: &Point) -> Value {
        let part = &self.shape.parts[part];
        let (extents, cells) = (&self.shape.levels[part.level].extents, self.shape.cells(part));
        if let Some(tile) = point.tile.filter(|tile| tile.size == cells && *extents == point.extents) {
            return tile.cell;
        }
        (0..AXES).filter(|&axis| cells[axis] > 1).fold(int(b, 0), |position, axis| {
            let at = point.scaled(b, extents, axis);
            let within = if cells[axis] == extents[axis] { at } else { remainder(b, at, cells[axis]) };
            let row = b.with_int(BinOp::Mul, position, cells[axis].into());
            b.add(row, within)
        })
    }

    /// The element for a point in a table, a mask or an array of lengths.
    pub fn entry(&self, b: &mut Builder, part: usize, slot: Value, point: &Point) -> Place {
        let indices = [slot, int(b, 0), self.cell(b, part, point)];
        self.place(b, part, indices)
    }

    pub fn table(&self, pool: usize) -> usize {
        let Kind::Pointer { table } = self.shape.levels[self.shape.pools[pool].level].kind else {
            unreachable!("every pool but the first has a pointer level")
        };
        table
    }

    /// The slot of the block that holds a point, or 0.
    pub fn find(&self, b: &mut Builder, pool: usize, point: &Point) -> Value {
        match point.slot {
            _ if pool == 0 => int(b, 0),
            Some((known, slot)) if known == pool => slot,
            _ => {
                let entry = self.read(b, self.table(pool), point).1;
                let slot = b.with_int(BinOp::And, entry, CLAIMED - 1);
                b.cast(Ty::I32, slot)
            }
        }
    }

    /// The slot that an [`entry`](Self::entry) lies in, and its value.
    fn read(&self, b: &mut Builder, part: usize, point: &Point) -> (Value, Value) {
        let slot = self.find(b, self.shape.parts[part].pool, point);
        let place = self.entry(b, part, slot, point);
        (slot, b.load(place))
    }

    pub fn length(&self, b: &mut Builder, level: usize, point: &Point) -> Value {
        let Kind::Dynamic { lengths, limit, .. } = self.shape.levels[level].kind else { unreachable!("it has lists") };
        // An append to a full list overshoots for a moment.
        let length = self.read(b, lengths, point).1;
        b.with_int(BinOp::Min, length, limit.into())
    }

    pub fn is_active(&self, b: &mut Builder, level: usize, point: &Point) -> Value {
        let level = self.shape.guard(level);
        let Level { kind, pool, .. } = self.shape.levels[level];
        let witness = match kind {
            Kind::Dense => return b.bool(true),
            Kind::Pointer { .. } if point.slot.is_some_and(|(known, _)| known == pool) => return b.bool(true),
            Kind::Pointer { .. } => self.find(b, pool, point),
            Kind::Bitmasked { mask } => self.read(b, mask, point).1,
            Kind::Dynamic { axis, .. } => {
                let length = self.length(b, level, point);
                return b.lt(point.at[axis], length);
            }
        };
        is_nonzero(b, witness)
    }

    /// Activates a point at a level and all above it, and gives its slot in the level's pool.
    pub fn activate(&self, b: &mut Builder, level: usize, point: &Point) -> Value {
        let level = self.shape.guard(level);
        let Level { parent, kind, pool, .. } = self.shape.levels[level];
        let (slot, is_active) = (self.find(b, pool, point), self.is_active(b, level, point));
        let is_inactive = b.not(is_active);
        match kind {
            Kind::Dense => slot,
            Kind::Pointer { .. } if b.as_int(is_active) == Some(1) => slot,
            Kind::Pointer { table } => b.when(is_inactive, &[slot], |b| {
                let above = self.activate(b, parent, point);
                let entry = self.entry(b, table, above, point);
                vec![self.allocate(b, pool, entry, point)]
            })[0],
            Kind::Bitmasked { mask } => b.when(is_inactive, &[slot], |b| {
                let slot = self.activate(b, parent, point);
                let (place, one) = (self.entry(b, mask, slot, point), b.int(Ty::U8, 1));
                b.store(place, one);
                vec![slot]
            })[0],
            Kind::Dynamic { lengths, axis, .. } => {
                only_if(b, is_inactive, |b| {
                    let slot = self.activate(b, self.shape.lists(level), point);
                    let (place, end) = (self.entry(b, lengths, slot, point), b.with_int(BinOp::Add, point.at[axis], 1));
                    b.atomic(BinOp::Max, place, end);
                });
                self.activate(b, parent, point)
            }
        }
    }

    /// Gives the slot in a table's entry, after putting one there unless another thread does.
    fn allocate(&self, b: &mut Builder, pool: usize, entry: Place, point: &Point) -> Value {
        let [empty, claimed, no_room] = [0, CLAIMED, CLAIMED + 1].map(|code| b.int(Ty::U32, code));
        let (zero, one, patience) = (int(b, 0), int(b, 1), int(b, PATIENCE));
        let outcome = b.fold(None, &[empty, zero], |b, state| {
            let (seen, rounds) = (compare_exchange(b, entry.clone(), empty, claimed), state[1]);
            let (is_mine, is_claimed, is_late) = (b.eq(seen, empty), b.eq(seen, claimed), b.eq(rounds, patience));
            let is_stuck = b.and(is_claimed, is_late);
            let takes = b.when(is_stuck, &[is_mine], |b| {
                let (spares, most) = (self.counter(b, pool, SPARES), int(b, self.shape.spares(pool)));
                let taken = b.atomic(BinOp::Add, spares, one);
                vec![b.lt(taken, most)]
            })[0];
            let found = b.when(takes, &[seen], |b| {
                let slot = self.take_slot(b, pool, point);
                let slot = b.cast(Ty::U32, slot);
                let before = compare_exchange(b, entry.clone(), claimed, slot);
                // An entry that was emptied meanwhile counts as deactivated after this thread's access. Trying again
                // would never end on Mesa, whose idle lanes run loops too, and get zero from every atomic.
                let other = b.with_int(BinOp::And, before, CLAIMED - 1);
                let (has_lost, has_none) = (is_nonzero(b, other), b.eq(slot, empty));
                let own = b.select(has_none, no_room, slot);
                vec![b.select(has_lost, other, own)]
            })[0];
            let slot = b.with_int(BinOp::And, found, CLAIMED - 1);
            vec![b.eq(slot, empty), found, b.add(rounds, one)]
        })[0];
        let has_room = b.ne(outcome, no_room);
        b.check(has_room, Cause::Capacity, []);
        b.cast(Ty::I32, outcome)
    }

    /// The next slot, with the point's block noted in its ledger, or 0 if the pool is full.
    fn take_slot(&self, b: &mut Builder, pool: usize, point: &Point) -> Value {
        let (count, capacity, one) = (self.counter(b, pool, COUNT), self.counter(b, pool, CAPACITY), int(b, 1));
        let (taken, capacity) = (b.atomic(BinOp::Add, count.clone(), one), b.load(capacity));
        let then = b.block(|b| {
            let (slot, blocks) = (b.add(taken, one), &self.shape.pools[pool]);
            for (axis, component) in blocks.axes() {
                let (place, at) = (self.ledger(b, pool, slot, component), point.scaled(b, &blocks.extents, axis));
                b.store(place, at);
            }
            vec![slot]
        });
        let otherwise = b.block(|b| {
            b.atomic(BinOp::Min, count, capacity);
            vec![int(b, 0)]
        });
        let fits = b.lt(taken, capacity);
        b.branch(fits, then, otherwise)[0]
    }

    /// Makes a list one longer, and gives its old length.
    pub fn append(&self, b: &mut Builder, level: usize, list: &Point) -> Value {
        let Kind::Dynamic { lengths, limit, .. } = self.shape.levels[level].kind else { unreachable!("it has lists") };
        let slot = self.activate(b, self.shape.lists(level), list);
        let (place, one, limit) = (self.entry(b, lengths, slot, list), int(b, 1), int(b, limit));
        let old = b.atomic(BinOp::Add, place.clone(), one);
        let (fits, is_full) = (b.lt(old, limit), b.le(limit, old));
        only_if(b, is_full, |b| _ = b.atomic(BinOp::Min, place, limit));
        b.check(fits, Cause::Capacity, [limit]);
        old
    }

    /// Deactivates a cell of a pointer or bitmasked level. The blocks that this cuts off are left for the collector.
    pub fn deactivate(&self, b: &mut Builder, level: usize, point: &Point) {
        let Level { kind, pool, .. } = self.shape.levels[level];
        let (Kind::Pointer { table: part } | Kind::Bitmasked { mask: part }) = kind else {
            unreachable!("the package deactivates only these")
        };
        let (slot, entry) = self.read(b, part, point);
        let is_active = is_nonzero(b, entry);
        only_if(b, is_active, |b| match kind {
            Kind::Pointer { .. } => self.clear(b, part, slot, point),
            _ => {
                let below = |&part: &usize| self.shape.descends(self.shape.parts[part].level, level);
                self.shape.contents(pool).filter(below).for_each(|part| self.clear(b, part, slot, point));
            }
        });
    }

    /// Empties a list. It keeps its chunks until the collector comes, so that a loop can fill it again and again.
    pub fn empty(&self, b: &mut Builder, level: usize, list: &Point, parallel: bool) {
        let Level { kind: Kind::Dynamic { lengths, axis, .. }, extents, pool, .. } = self.shape.levels[level] else {
            unreachable!("it has lists")
        };
        let length = self.length(b, level, list);
        each(b, &[length], parallel, |b, index| {
            let mut item = Point::new(extents, list.at);
            item.at[axis] = index[0];
            let slot = self.find(b, pool, &item);
            let exists = is_nonzero(b, slot);
            only_if(b, exists, |b| self.shape.contents(pool).for_each(|part| self.clear(b, part, slot, &item)));
        });
        let has_items = is_nonzero(b, length);
        only_if(b, has_items, |b| {
            let slot = self.find(b, self.shape.parts[lengths].pool, list);
            self.clear(b, lengths, slot, list);
        });
    }

    /// Zeroes all of a part that lies under a point.
    fn clear(&self, b: &mut Builder, part: usize, slot: Value, point: &Point) {
        let Part { level, ty, components, cell_bits, .. } = self.shape.parts[part];
        let extents = self.shape.levels[level].extents;
        let size = ratio(&extents, &point.extents);
        let axes: Vec<usize> = (0..AXES).filter(|&axis| size[axis] > 1).collect();
        let ends = [components].into_iter().chain(axes.iter().map(|&axis| size[axis]));
        let ends: Vec<Value> = ends.map(|end| int(b, end)).collect();
        each(b, &ends, false, |b, indices| {
            let mut inner = if axes.is_empty() { *point } else { Point::new(extents, point.at) };
            for (&axis, &index) in axes.iter().zip(&indices[1..]) {
                let first = b.with_int(BinOp::Mul, point.at[axis], size[axis].into());
                inner.at[axis] = b.add(first, index);
            }
            let cell = self.cell(b, part, &inner);
            match cell_bits {
                Some(_) => self.word(b, part, slot, cell).clear(b),
                None => {
                    let (place, zero) = (self.place(b, part, [slot, indices[0], cell]), b.int(ty, 0));
                    b.store(place, zero);
                }
            }
        });
    }
}
