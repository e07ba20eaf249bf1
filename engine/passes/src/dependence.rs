//! Which accesses of different iterations of a loop can meet.

use fieldnote_ir::*;

use crate::usage::{Definitions, defined_in};

/// What differs from one iteration of a loop to another.
pub(crate) struct Variation<'a> {
    ranges: &'a [Range],
    pub definitions: Definitions,
    varying: EntitySet<Value>,
}

impl<'a> Variation<'a> {
    pub fn of(ranges: &'a [Range], carried: &[Value], body: &Block) -> Self {
        let mut varying = defined_in(body);
        varying.extend(ranges.iter().map(|range| range.index).chain(carried.iter().copied()));
        Variation { ranges, definitions: Definitions::of(body), varying }
    }

    /// Whether all iterations mean the same element.
    pub fn is_fixed(&self, place: &Place) -> bool {
        !place.indices.iter().any(|&index| self.varying.contains(index))
    }

    /// Whether no two iterations can reach one element through these places: for each of the loop's indices, they all
    /// agree on an axis that tells its values apart.
    pub fn keeps_apart(&self, program: &Program, places: &[&Place]) -> bool {
        let separates = |range: &Range| {
            places[0].indices.iter().enumerate().any(|(axis, &value)| {
                places.iter().all(|place| place.indices[axis] == value) && self.determines(program, value, range.index)
            })
        };
        places.iter().all(|place| place.array == places[0].array) && self.ranges.iter().all(separates)
    }

    /// Whether a value differs whenever `index` does.
    fn determines(&self, program: &Program, value: Value, index: Value) -> bool {
        match self.definitions.get(value) {
            Some(Expr::Binary(BinOp::Add | BinOp::Sub, left, right)) => [(left, right), (right, left)]
                .into_iter()
                .any(|(term, rest)| !self.varying.contains(rest) && self.determines(program, term, index)),
            Some(Expr::Binary(BinOp::Mul, term, factor)) => {
                program.as_int(factor).is_some_and(|factor| factor % 2 != 0) && self.determines(program, term, index)
            }
            Some(Expr::Cast(ty, term)) => {
                ty.is_int() && ty.bits() >= program.ty(term).bits() && self.determines(program, term, index)
            }
            _ => value == index,
        }
    }
}

/// Whether two places are never the same element.
pub(crate) fn are_distinct(program: &Program, a: &Place, b: &Place) -> bool {
    let constants_differ = |(&x, &y)| program.as_int(x).zip(program.as_int(y)).is_some_and(|(x, y)| x != y);
    !program.may_overlap(a.array, b.array)
        || (a.array == b.array && a.indices.iter().zip(&b.indices).any(constants_differ))
}

/// The distinct places that a block accesses in a way that passes the test, in order.
pub(crate) fn places(block: &Block, test: impl Fn(&Op) -> bool) -> Vec<&Place> {
    let (mut seen, mut places) = (rustc_hash::FxHashSet::default(), Vec::new());
    block.walk(&mut |inst| places.extend(inst.op.place().filter(|&place| test(&inst.op) && seen.insert(place))));
    places
}

/// Those of the places that may lie in an array.
pub(crate) fn overlapping<'a>(program: &Program, places: &[&'a Place], array: ArrayId) -> Vec<&'a Place> {
    places.iter().copied().filter(|place| program.may_overlap(place.array, array)).collect()
}
