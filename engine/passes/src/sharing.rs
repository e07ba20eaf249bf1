//! Gives a meaning to the assignments, inside a parallel loop, to an element that all iterations share: a variable from
//! outside the loop, or a field's element whose indices are constants.
//!
//! A reduction becomes an atomic. An element that each iteration assigns before it reads is a temporary, and gets a
//! private copy. Any other mix of reads and assignments is a race, and the loop runs in order.

use fieldnote_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::exits::serialise;
use crate::influence::{Influence, influence};
use crate::promote::{Indices, promote};
use crate::reductions::{find_reductions, fixed_number};
use crate::rewrite::rewrite_block;
use crate::usage::{defined_arrays, use_counts};

/// The engine's own arrays, such as a sparse tree's tables, have groups from here on. They are shared with care.
pub const FIRST_OWN_GROUP: u32 = 1 << 24;

/// A loop of this many iterations at most loses nothing by running in order.
const SHORT: i128 = 64;

/// Also returns the site of a racing access in each long loop that now runs in order.
pub(crate) fn resolve(mut kernel: Program) -> (Program, Vec<Site>) {
    let body = std::mem::take(&mut kernel.body);
    let (mut b, mut is_changed, mut ordered) = (Builder::resume(kernel), false, Vec::new());
    for mut inst in body.insts {
        let Op::Parallel(parallel) = &mut inst.op else {
            b.push(inst);
            continue;
        };
        find_reductions(&mut b, &mut parallel.body);
        let length = |range: &Range| Some((fixed_number(&b, range.end)? - fixed_number(&b, range.begin)?).max(0));
        let count = parallel.ranges.iter().try_fold(1, |count: i128, range| count.checked_mul(length(range)?));
        let is_short = count.is_some_and(|count| count <= SHORT);
        let (mut temporaries, mut race) = (Vec::new(), race_over_components(&b, parallel));
        for (array, accesses) in shared_accesses(&b, &parallel.body) {
            match accesses.judge(&b, &parallel.body, array) {
                Sharing::Harmless => {}
                Sharing::Temporary => temporaries.extend(accesses.assigned),
                Sharing::Race(site) => race = race.or(Some(site)),
            }
        }
        // Threads that work together wait for each other, and order their own accesses.
        let is_team = parallel.body.any(|op| matches!(op, Op::Thread(ThreadOp::Group { .. } | ThreadOp::Fence)));
        is_changed |= race.is_some() || !temporaries.is_empty();
        if let Some(site) = race.filter(|_| !is_team) {
            ordered.extend((!is_short).then_some(site));
            serialise(&mut b, &mut inst);
            continue;
        }
        temporaries.retain(|place| b.is_local(place.array) || !is_team);
        privatise(&mut b, &mut parallel.body, &temporaries);
        b.push(inst);
    }
    let kernel = b.finish(body.yields);
    (if is_changed { promote(kernel, Indices::Constant) } else { kernel }, ordered)
}

enum Sharing {
    Harmless,
    Temporary,
    Race(Site),
}

/// What a loop does to one array.
#[derive(Default)]
struct Accesses {
    /// The elements with constant indices that are stored to, and the first store of a value that is not fixed.
    assigned: Vec<Place>,
    varying_store: Option<Site>,
    /// The fixed values of the other stores.
    constants: Vec<Leaf>,
    loaded: FxHashSet<Place>,
    /// The atomics, each with whether its result is used.
    updates: Vec<(Place, BinOp, Site, bool)>,
    has_run_time_index: bool,
    is_exchanged: bool,
}

/// The arrays from outside a loop that it writes at constant indices, in a fixed order.
fn shared_accesses(program: &Program, body: &Block) -> Vec<(ArrayId, Accesses)> {
    let (own, counts) = (defined_arrays(body), use_counts(body));
    let mut all = FxHashMap::<ArrayId, Accesses>::default();
    body.walk(&mut |inst| {
        let Some(place) = inst.op.place().filter(|place| !own.contains(place.array) && is_users(program, place.array))
        else {
            return;
        };
        let accesses = all.entry(place.array).or_default();
        match inst.op {
            Op::Thread(_) => accesses.is_exchanged = true,
            _ if !is_fixed(program, place) => accesses.has_run_time_index = true,
            Op::Store(_, value) => {
                accesses.assigned.push(place.clone());
                accesses.constants.extend(
                    program.leaf(value).map(|leaf| if let Leaf::Slot(it) = leaf { Leaf::Const(it) } else { leaf }),
                );
                accesses.varying_store = accesses.varying_store.or(program.leaf(value).is_none().then_some(inst.site));
            }
            Op::Atomic(op, ..) => accesses.updates.push((place.clone(), op, inst.site, counts[inst.results[0]] > 0)),
            _ => _ = accesses.loaded.insert(place.clone()),
        }
    });
    let used: Vec<ArrayId> = all.keys().copied().collect();
    // A field that is also indexed at run time is a grid, and the constant indices are those of its edges.
    let is_table = |array, accesses: &Accesses| {
        !program.is_local(array)
            && (accesses.has_run_time_index || used.iter().any(|&it| it != array && program.may_overlap(it, array)))
    };
    let is_written = |accesses: &Accesses| !(accesses.assigned.is_empty() && accesses.updates.is_empty());
    let mut shared: Vec<_> =
        all.into_iter().filter(|(array, it)| is_written(it) && !it.is_exchanged && !is_table(*array, it)).collect();
    shared.sort_by_key(|(array, _)| *array);
    shared
}

impl Accesses {
    fn judge(&self, program: &Program, body: &Block, array: ArrayId) -> Sharing {
        let assigned: FxHashSet<&Place> = self.assigned.iter().collect();
        if let Some(site) = self.racing_update(program, body, &assigned) {
            return Sharing::Race(site);
        }
        let mut first_read = None;
        body.walk(&mut |inst| {
            let is_read = |place: &Place| match is_fixed(program, place) {
                true => assigned.contains(place),
                false => place.array == array && !assigned.is_empty(),
            };
            if !matches!(inst.op, Op::Store(..)) && inst.op.place().is_some_and(is_read) {
                first_read = first_read.or(Some(inst.site));
            }
        });
        let Some(read) = first_read else { return Sharing::Harmless };
        if !self.has_run_time_index && reads_follow_writes(body, &assigned, &mut FxHashSet::default()) {
            return Sharing::Temporary;
        }
        // This is a flag that any iteration may raise. One in a field may guard work that any of them is to do.
        let allowed = if program.is_local(array) { Influence::None } else { Influence::Control };
        let is_flag = self.updates.is_empty()
            && !self.has_run_time_index
            && self.constants.iter().all(|it| *it == self.constants[0])
            && assigned.iter().all(|place| influence(body, place, &|_| false) <= allowed);
        self.varying_store.or((!is_flag).then_some(read)).map_or(Sharing::Harmless, Sharing::Race)
    }

    /// An atomic whose order matters: another operation meets it, or the loop uses the value so far.
    fn racing_update(&self, program: &Program, body: &Block, assigned: &FxHashSet<&Place>) -> Option<Site> {
        let mut first = FxHashMap::default();
        let races = |(place, op, ..): &&(Place, BinOp, Site, bool)| {
            let is_first = !first.contains_key(place);
            let other = *first.entry(place.clone()).or_insert(*op);
            // Whoever sets and clears bits knows about atomics.
            if other != *op && ![other, *op].iter().all(|it| matches!(it, BinOp::And | BinOp::Or)) {
                return true;
            }
            // A test of a field that counts is most often a limit on how much is appended.
            let counts = matches!(op, BinOp::Add | BinOp::Mul | BinOp::Xor) && program.is_local(place.array);
            let allowed = if counts { Influence::None } else { Influence::Control };
            is_first && self.loaded.contains(place) && influence(body, place, &|_| false) > allowed
        };
        // So does whoever uses an atomic's result.
        let known: FxHashSet<&Place> = self.updates.iter().filter(|it| it.3).map(|it| &it.0).collect();
        self.updates
            .iter()
            .filter(|it| !assigned.contains(&it.0) && !known.contains(&it.0))
            .find(races)
            .map(|update| update.2)
    }
}

/// A store to a vector from outside the loop, which the loop also reads, at an index that all iterations go through.
fn race_over_components(program: &Program, parallel: &Parallel) -> Option<Site> {
    let (own, mut apart, mut read) = (defined_arrays(&parallel.body), EntitySet::new(), EntitySet::new());
    apart.extend(parallel.ranges.iter().map(|range| range.index));
    let mut stores = Vec::new();
    parallel.body.walk(&mut |inst| {
        let mut differs = !matches!(inst.op, Op::Pure(_) | Op::Loop(_));
        inst.op.operands(|&value| differs |= apart.contains(value));
        apart.extend(inst.results.iter().copied().filter(|_| differs || matches!(inst.op, Op::Loop(_))));
        match &inst.op {
            Op::Loop(l) => {
                apart.extend(l.carried.iter().copied().chain(l.range.filter(|_| differs).map(|it| it.index)))
            }
            Op::Load(place) => _ = read.insert(place.array),
            Op::Store(place, value) if !is_fixed(program, place) && program.leaf(*value).is_none() => {
                stores.extend(place.indices.iter().all(|&it| !apart.contains(it)).then_some((place.array, inst.site)))
            }
            _ => {}
        }
    });
    let is_vector = |array| program.is_local(array) || program.element_count(array).is_some_and(|count| count <= 16);
    let races = |&(array, _): &(ArrayId, Site)| {
        read.contains(array) && !own.contains(array) && is_users(program, array) && is_vector(array)
    };
    stores.into_iter().find(races).map(|(_, site)| site)
}

fn is_users(program: &Program, array: ArrayId) -> bool {
    !matches!(program.arrays[array].storage, Storage::Global { group: FIRST_OWN_GROUP.. })
}

fn is_fixed(program: &Program, place: &Place) -> bool {
    place.indices.iter().all(|&index| fixed_number(program, index).is_some())
}

fn reads_follow_writes<'a>(block: &'a Block, written: &FxHashSet<&Place>, assigned: &mut FxHashSet<&'a Place>) -> bool {
    block.insts.iter().all(|inst| match &inst.op {
        Op::Load(place) | Op::Atomic(_, place, _) => !written.contains(place) || assigned.contains(place),
        Op::Store(place, _) if written.contains(place) => {
            assigned.insert(place);
            true
        }
        Op::If { arms, .. } => {
            let mut other = assigned.clone();
            let sound =
                reads_follow_writes(&arms[0], written, assigned) && reads_follow_writes(&arms[1], written, &mut other);
            assigned.retain(|place| other.contains(place));
            sound
        }
        op => op.blocks().iter().all(|inner| reads_follow_writes(inner, written, &mut assigned.clone())),
    })
}

/// Makes the loop read its own copies of these elements. It still assigns the originals, for the code after the loop.
fn privatise(b: &mut Builder, body: &mut Block, places: &[Place]) {
    if places.is_empty() {
        return;
    }
    *body = b.block(|b| {
        let mut copies = FxHashMap::default();
        for place in places {
            copies.entry(place).or_insert_with(|| Place::scalar(b.local(b.arrays[place.array].ty, &[])));
        }
        let rewritten = rewrite_block(b, std::mem::take(body), &mut |b, inst| {
            let place = inst.op.place()?.clone();
            let copy = copies.get(&place)?.clone();
            let (old, new) = match inst.op {
                Op::Store(_, value) => (None, value),
                Op::Atomic(op, _, value) => {
                    let old = b.load(copy.clone());
                    (Some(old), b.binary(op, old, value))
                }
                _ => return Some([b.load(copy)].into_iter().collect()),
            };
            b.store(copy, new);
            b.store(place, new);
            Some(old.into_iter().collect())
        });
        b.splice(rewritten)
    });
}
