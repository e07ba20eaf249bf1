//! Floats that share an exponent are stored one at a time, each rounded against what the others hold then. So where
//! several are assigned together, the later ones are cleared first, and their old values cost the earlier no digits.

use fieldnote_ir::*;

/// `rank` gives the number of a cell's indices, for the arrays whose floats share an exponent. `is_same` says whether
/// two indices are equal.
pub(super) fn clear_first(
    b: &mut Builder,
    mut block: Block,
    rank: &impl Fn(ArrayId) -> Option<usize>,
    is_same: &impl Fn(Value, Value) -> bool,
) -> Block {
    let shared_store = |inst: &Inst| match &inst.op {
        Op::Store(place, _) => Some((place.clone(), rank(place.array)?)),
        _ => None,
    };
    let mut rest = std::mem::take(&mut block.insts).into_iter();
    while let Some(mut inst) = rest.next() {
        inst.op.blocks_mut().iter_mut().for_each(|inner| *inner = clear_first(b, std::mem::take(inner), rank, is_same));
        if let Some((first, count)) = shared_store(&inst) {
            let is_apart = |op: &Op| {
                matches!(op, Op::Pure(_) | Op::Load(_) | Op::Store(..)) && op.array().and_then(rank).is_none()
            };
            let effects = rest.as_slice().iter().filter(|later| !is_apart(&later.op));
            for (mut place, own) in effects.map_while(shared_store) {
                let (cell, within) = place.indices.split_at_mut(own);
                if own != count || !cell.iter().zip(&first.indices).all(|(&x, &y)| is_same(x, y)) {
                    break;
                }
                if within.iter().all(|&index| b.as_int(index).is_some()) {
                    cell.copy_from_slice(&first.indices[..own]);
                    let zero = b.int(b.arrays[place.array].ty, 0);
                    block.insts.push(Inst { op: Op::Store(place, zero), ..inst.clone() });
                }
            }
        }
        block.insts.push(inst);
    }
    block
}
