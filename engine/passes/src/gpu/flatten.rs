//! Gives every array one axis, and every access one offset.

use fieldnote_ir::*;

use super::interface::Interface;
use crate::rewrite;

/// Also returns the arrays that surely have an element at offset zero.
pub(super) fn flatten(b: Builder, interface: &Interface) -> (Builder, EntitySet<ArrayId>) {
    let mut b = Builder::resume(rewrite(b.into_program(), |b, inst| {
        let place = inst.op.place_mut()?;
        let array = b.arrays[place.array].clone();
        let ty = if array.compact { Ty::I32 } else { Ty::I64 };
        let mut offset = b.int(ty, 0);
        for (axis, &index) in array.axes.iter().zip(&place.indices) {
            let (index, stride) = (b.cast(ty, index), b.cast(ty, axis.stride));
            let step = b.mul(index, stride);
            offset = b.add(offset, step);
        }
        *place = Place::new(place.array, [offset]);
        None
    }));
    let mut occupied = EntitySet::new();
    for array in b.arrays.keys() {
        let count = b.element_count(array);
        occupied.extend((count > Some(0)).then_some(array));
        let axis = count.filter(|_| b.is_local(array)).map_or(interface.flat, |count| b.axis(count, 1));
        b.arrays[array].axes = vec![axis];
    }
    (b, occupied)
}
