//! The collector, which runs after code that deactivates. It moves a pool's last blocks into the slots of those that
//! no table leads to any more. The active blocks are then the first slots again, which is the list that loops run
//! over, and the memory after them holds only zeros and can be given back.
//!
//! The tree is sound after every step, so an interrupt may come at any of them.

use fieldnote_ir::*;

use super::shape::*;
use super::walk::*;

impl View {
    pub fn count(&self, b: &mut Builder, pool: usize) -> Value {
        let place = self.counter(b, pool, COUNT);
        b.load(place)
    }

    /// The cell of its pointer level that a slot was taken for.
    pub fn owner(&self, b: &mut Builder, pool: usize, slot: Value) -> Point {
        let blocks = &self.shape.pools[pool];
        let mut point = Point::new(blocks.extents, [int(b, 0); AXES]);
        for (axis, component) in blocks.axes() {
            let place = self.ledger(b, pool, slot, component);
            point.at[axis] = b.load(place);
            assume_below(b, point.at[axis], blocks.extents[axis]);
        }
        point
    }

    fn link(&self, b: &mut Builder, pool: usize, owner: &Point, slot: Value) {
        let above = self.find(b, self.shape.parts[self.table(pool)].pool, owner);
        let (entry, slot) = (self.entry(b, self.table(pool), above, owner), b.cast(Ty::U32, slot));
        b.store(entry, slot);
    }

    /// Notes in the ledger which of the first `count` slots are in use, and gives how many are.
    pub fn mark(&self, b: &mut Builder, pool: usize, count: Value) -> Value {
        let total = Place::scalar(b.local(Ty::I32, &[]));
        let items = (0..self.shape.levels.len()).find_map(|level| match self.shape.levels[level] {
            Level { kind: Kind::Dynamic { axis, .. }, pool: chunks, .. } if chunks == pool => Some((level, axis)),
            _ => None,
        });
        each(b, &[count], true, |b, index| {
            let slot = b.with_int(BinOp::Add, index[0], 1);
            let owner = self.owner(b, pool, slot);
            let found = self.find(b, pool, &owner);
            let mut is_alive = b.eq(found, slot);
            if let Some((level, axis)) = items {
                let first = b.with_int(BinOp::Mul, owner.at[axis], self.shape.block(level)[axis].into());
                let length = self.length(b, level, &owner);
                let (is_used, is_spare) = (b.lt(first, length), b.le(length, first));
                let (goes, none) = (b.and(is_alive, is_spare), int(b, 0));
                only_if(b, goes, |b| self.link(b, pool, &owner, none));
                is_alive = b.and(is_alive, is_used);
            }
            let (place, flag) = (self.ledger(b, pool, slot, ALIVE), b.cast(Ty::I32, is_alive));
            b.store(place, flag);
            b.atomic(BinOp::Add, total.clone(), flag);
        });
        b.load(total)
    }

    pub fn is_marked(&self, b: &mut Builder, pool: usize, slot: Value) -> Value {
        let place = self.ledger(b, pool, slot, ALIVE);
        let flag = b.load(place);
        is_nonzero(b, flag)
    }

    pub fn collect(&self, b: &mut Builder, pool: usize) {
        let count = self.count(b, pool);
        let alive = self.mark(b, pool, count);
        let moves = self.pair_up(b, pool, count, alive);
        let pair = |b: &mut Builder, number: Value| {
            [MOVER, HOLE].map(|list| {
                let place = self.ledger(b, pool, number, list);
                b.load(place)
            })
        };
        self.each_word(b, pool, moves, &|b, number, place| {
            let [from, to] = pair(b, number).map(|slot| place(b, slot));
            let word = b.load(from);
            b.store(to, word);
        });
        each(b, &[moves], true, |b, number| {
            let [from, to] = pair(b, number[0]);
            let owner = self.owner(b, pool, from);
            for (axis, component) in self.shape.pools[pool].axes() {
                let place = self.ledger(b, pool, to, component);
                b.store(place, owner.at[axis]);
            }
            self.link(b, pool, &owner, to);
        });
        let (freed, first) = (b.sub(count, alive), b.with_int(BinOp::Add, alive, 1));
        self.each_word(b, pool, freed, &|b, number, place| {
            let slot = b.add(first, number);
            let place = place(b, slot);
            let zero = b.int(b.arrays[place.array].ty, 0);
            b.store(place, zero);
        });
        let [counter, spares, peak] = [COUNT, SPARES, PEAK].map(|counter| self.counter(b, pool, counter));
        let zero = int(b, 0);
        b.store(counter, alive);
        b.store(spares, zero);
        b.atomic(BinOp::Max, peak, count);
    }

    /// Lists the free slots among the first `alive`, and the blocks after those. Gives the length of both lists.
    fn pair_up(&self, b: &mut Builder, pool: usize, count: Value, alive: Value) -> Value {
        let lengths = [(); 2].map(|()| Place::scalar(b.local(Ty::I32, &[])));
        each(b, &[count], true, |b, index| {
            let slot = b.with_int(BinOp::Add, index[0], 1);
            let (is_used, stays) = (self.is_marked(b, pool, slot), b.le(slot, alive));
            let (is_misplaced, one) = (b.ne(is_used, stays), int(b, 1));
            for ((list, length), side) in [HOLE, MOVER].into_iter().zip(&lengths).zip([stays, is_used]) {
                let belongs = b.and(is_misplaced, side);
                only_if(b, belongs, |b| {
                    let position = b.atomic(BinOp::Add, length.clone(), one);
                    let place = self.ledger(b, pool, position, list);
                    b.store(place, slot);
                });
            }
        });
        b.load(lengths[0].clone())
    }

    /// Loops over `count` blocks and all that is in them. `body` gets the block's number, and what makes the element's
    /// place of a slot.
    fn each_word(&self, b: &mut Builder, pool: usize, count: Value, body: &WordBody) {
        let words = |part: usize| self.shape.words(&self.shape.parts[part]);
        let Some(most) = self.shape.contents(pool).map(words).max() else { return };
        let ends = [count, int(b, most)];
        each(b, &ends, true, |b, indices| {
            for part in self.shape.contents(pool) {
                let (exists, components) =
                    (below(b, indices[1], words(part)), int(b, self.shape.parts[part].components));
                only_if(b, exists, |b| {
                    each(b, &[components], false, |b, component| {
                        body(b, indices[0], &|b, slot| self.place(b, part, [slot, component[0], indices[1]]));
                    });
                });
            }
        });
    }
}

type WordBody<'a> = dyn Fn(&mut Builder, Value, &dyn Fn(&mut Builder, Value) -> Place) + 'a;
