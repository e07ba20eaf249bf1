//! Keeps in a register, for the length of a serial loop, an element that the loop updates again and again:
//! `force[i] += ...` inside `for j`.

use fieldnote_ir::*;

use crate::checks::load_if_present;
use crate::dependence::{Variation, are_distinct, overlapping, places};
use crate::rewrite::rewrite_block;

/// More elements than this would not fit in registers.
const MAX_ELEMENTS: usize = 16;

/// `exclusive` are the arrays whose written elements belong to one iteration of the parallel loop each, which can
/// therefore write back an element that it never changed.
pub(crate) fn keep_elements(b: &mut Builder, body: Block, exclusive: &[ArrayId]) -> Block {
    rewrite_block(b, body, &mut |b, inst| {
        let Op::Loop(l) = &mut inst.op else { return None };
        let kept = candidates(b, l, exclusive);
        if kept.is_empty() {
            return None;
        }
        let mut variables = Vec::new();
        for place in &kept {
            // The loop may never reach the access, or may check its index only then.
            let (first, exists) = load_if_present(b, place);
            let variable = Place::scalar(b.local(b.ty(first), &[]));
            b.store(variable.clone(), first);
            variables.push((variable, exists));
        }
        l.body.walk_mut(&mut |inner| {
            if let Some(place) = inner.op.place_mut()
                && let Some(position) = kept.iter().position(|other| other == place)
            {
                *place = variables[position].0.clone();
            }
        });
        b.push(inst.clone());
        for (place, (variable, exists)) in kept.into_iter().zip(variables) {
            b.when(exists, &[], |b| {
                let last = b.load(variable);
                b.store(place, last);
                Vec::new()
            });
        }
        Some(inst.results.clone())
    })
}

fn candidates(program: &Program, l: &Loop, exclusive: &[ArrayId]) -> Vec<Place> {
    let written = places(&l.body, |op| op.written().is_some_and(|array| exclusive.contains(&array)));
    if written.is_empty() || written.len() > MAX_ELEMENTS {
        return Vec::new();
    }
    let (variation, all) = (Variation::of(l.range.as_slice(), &l.carried, &l.body), places(&l.body, |_| true));
    let is_alone = |place: &Place| {
        overlapping(program, &all, place.array)
            .iter()
            .all(|&other| other == place || are_distinct(program, place, other))
    };
    written.into_iter().filter(|place| variation.is_fixed(place) && is_alone(place)).cloned().collect()
}
