//! Follows in a variable an element that one iteration updates several times, as in `v[i] *= a` then `v[i] *= b`.
//! Memory holds only its first and its last value, and the gradient may need those between.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use super::order::{Access, Level, Order};
use super::zero;
use crate::checks::in_range;
use crate::rewrite_block;

pub(super) fn forward_stores(program: Program) -> Program {
    let mut chosen: FxHashMap<Option<usize>, Vec<Place>> = FxHashMap::default();
    let order = Order::of(&program);
    let stage = |access: &Access| {
        access.path.first().and_then(|level| if let Level::Parallel(n) = level { Some(*n) } else { None })
    };
    let mut alike: FxHashMap<(Option<usize>, &Place), Vec<&Access>> = FxHashMap::default();
    for access in order.accesses.iter().filter(|access| !program.is_local(access.place.array)) {
        alike.entry((stage(access), access.place)).or_default().push(access);
    }
    let (mut overwritten, directory) = (FxHashMap::default(), order.writes());
    let near = |access: &Access| directory.near(&program, access).into_iter().map(|number| &order.accesses[number]);
    // If no write may follow a load, memory keeps all that the gradient needs of the array.
    let is_overwritten = |array: ArrayId| {
        let mut loads = order.accesses.iter().filter(|access| access.place.array == array && !access.writes());
        loads.any(|load| near(load).any(|write| write.place.array == array && order.may_follow(load, write)))
    };
    for access in &order.accesses {
        let key = (stage(access), access.place);
        let Some(group) = alike.remove(&key) else { continue };
        let (writes, loads): (Vec<&Access>, Vec<&Access>) = group.iter().partition(|access| access.writes());
        // In serial code, a parallel loop may come between two accesses.
        let rivals = near(access)
            .filter(|other| (stage(other), other.place) != key && (key.0.is_none() || stage(other) == key.0));
        let meets = |rival: &Access| group.iter().any(|it| order.may_follow(it, rival) || order.may_follow(rival, it));
        if access.place.indices.iter().all(|&index| order.depth[index] <= usize::from(key.0.is_some()))
            && loads.iter().any(|load| writes.iter().any(|write| order.may_follow(write, load)))
            && *overwritten.entry(access.place.array).or_insert_with(|| is_overwritten(access.place.array))
            && !rivals.into_iter().any(meets)
        {
            chosen.entry(key.0).or_default().push(access.place.clone());
        }
    }
    if chosen.is_empty() {
        return program;
    }

    let mut b = Builder::resume(program);
    let (mut body, mut number) = (std::mem::take(&mut b.body), 0);
    for inst in &mut body.insts {
        let places = chosen.get(&Some(number + 1));
        inst.walk(&mut |_| number += 1);
        if let (Op::Parallel(parallel), Some(places)) = (&mut inst.op, places) {
            parallel.body = follow(&mut b, std::mem::take(&mut parallel.body), places);
        }
    }
    b.body = follow(&mut b, body, chosen.get(&None).map_or(&[], Vec::as_slice));
    b.into_program()
}

/// Loads each place once, before its first access. The writes stay, and also go to the variable that loads now read.
fn follow(b: &mut Builder, block: Block, places: &[Place]) -> Block {
    let mut variables: FxHashMap<&Place, Place> = FxHashMap::default();
    b.open();
    for mut inst in block.insts {
        if matches!(inst.op, Op::Parallel(_)) {
            b.push(inst);
            continue;
        }
        let mut met = Vec::new();
        inst.walk(&mut |inner| {
            met.extend(places.iter().find(|&it| inner.op.place() == Some(it)).zip(Some(inner.site)))
        });
        for &(place, site) in &met {
            variables.entry(place).or_insert_with(|| {
                b.site = site;
                let (ty, exists) = (b.arrays[place.array].ty, in_range(b, place));
                let (variable, nothing) = (Place::scalar(b.local(ty, &[])), zero(b, ty));
                let first = b.when(exists, &[nothing], |b| vec![b.load(place.clone())])[0];
                b.store(variable.clone(), first);
                variable
            });
        }
        let mut redirect = |b: &mut Builder, inner: &mut Inst| {
            let variable = variables.get(inner.op.place()?)?.clone();
            match &mut inner.op {
                Op::Load(place) => *place = variable,
                Op::Store(_, value) => b.store(variable, *value),
                Op::Atomic(op, _, value) => drop(b.atomic(*op, variable, *value)),
                _ => unreachable!("nothing else has a place"),
            }
            None
        };
        b.site = inst.site;
        redirect(b, &mut inst);
        for inner in inst.op.blocks_mut().iter_mut().filter(|_| !met.is_empty()) {
            *inner = rewrite_block(b, std::mem::take(inner), &mut redirect);
        }
        b.push(inst);
    }
    b.close(block.yields)
}
