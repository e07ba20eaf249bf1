//! Gives a meaning to the assignments, inside a parallel loop, to an element that all iterations share: a variable from
//! outside the loop, or a field's element whose indices are constants.
//!
//! A reduction becomes an atomic. An element that each iteration assigns before it reads is a temporary, and gets a
//! private copy. Any other mix of reads and assignments is a race, and the loop is refused or runs in order.

use fieldnote_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Refusal;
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
pub(crate) fn resolve(mut kernel: Program) -> Result<(Program, Vec<Site>), Refusal> {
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
        let (mut temporaries, mut race) = (Vec::new(), None);
        for (array, accesses) in shared_accesses(&b, &parallel.body) {
            match accesses.judge(&b, &parallel.body, array) {
                Sharing::Harmless => {}
                Sharing::Temporary => temporaries.extend(accesses.assigned),
                Sharing::Race { site, is_plain: true } if b.is_local(array) && !is_short => {
                    return Err(Refusal::Race(site));
                }
                Sharing::Race { site, .. } => race = race.or(Some(site)),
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
    Ok((if is_changed { promote(kernel, Indices::Constant) } else { kernel }, ordered))
}

enum Sharing {
    Harmless,
    Temporary,
    /// `is_plain` says that no atomic and no run-time index shows that the sharing is meant.
    Race {
        site: Site,
        is_plain: bool,
    },
}

/// What a loop does to one array.
#[derive(Default)]
struct Accesses {
    /// The elements with constant indices that are stored to, and the first store of a value that is not fixed.
    assigned: Vec<Place>,
    varying_store: Option<Site>,
    /// The one value that all those stores have, if they have one.
    flag: Option<Option<Value>>,
    loaded: FxHashSet<Place>,
    /// The atomics, each with whether its result is used.
    updates: Vec<(Place, BinOp, Site, bool)>,
    has_run_time_index: bool,
    is_exchanged: bool,
}

/// The arrays from outside a loop that it writes at constant indices, in a fixed order.
fn shared_accesses(program: &Program, body: &Block) -> Vec<(ArrayId, Accesses)> {
    let (own, counts) = (defined_arrays(body), use_counts(body));
    let is_users =
        |array: ArrayId| !matches!(program.arrays[array].storage, Storage::Global { group: FIRST_OWN_GROUP.. });
    let mut all = FxHashMap::<ArrayId, Accesses>::default();
    body.walk(&mut |inst| {
        let Some(place) = inst.op.place().filter(|place| !own.contains(place.array) && is_users(place.array)) else {
            return;
        };
        let accesses = all.entry(place.array).or_default();
        match inst.op {
            Op::Thread(_) => accesses.is_exchanged = true,
            _ if !is_fixed(program, place) => accesses.has_run_time_index = true,
            Op::Store(_, value) => {
                accesses.assigned.push(place.clone());
                accesses.flag = Some(accesses.flag.map_or(Some(value), |known| known.filter(|&it| it == value)));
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
            return Sharing::Race { site, is_plain: false };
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
        let is_plain = self.updates.is_empty() && !self.has_run_time_index;
        let is_idle = |place: &&Place| influence(body, place, &|_| false) == Influence::None;
        match self.varying_store {
            Some(site) => Sharing::Race { site, is_plain },
            // This is a flag that any iteration may raise, and that only spares the others some work.
            None if is_plain && self.flag.flatten().is_some() && assigned.iter().all(is_idle) => Sharing::Harmless,
            None => Sharing::Race { site: read, is_plain: false },
        }
    }

    /// An atomic whose order matters: another operation meets it, or the loop uses the value so far.
    fn racing_update(&self, program: &Program, body: &Block, assigned: &FxHashSet<&Place>) -> Option<Site> {
        let mut first = FxHashMap::default();
        let races = |(place, op, _, is_used): &&(Place, BinOp, Site, bool)| {
            let is_first = !first.contains_key(place);
            if *first.entry(place.clone()).or_insert(*op) != *op {
                return true;
            }
            // A test of a field that counts is most often a limit on how much is appended.
            let counts = matches!(op, BinOp::Add | BinOp::Mul | BinOp::Xor) && program.is_local(place.array);
            let allowed = if counts { Influence::None } else { Influence::Control };
            is_first && !is_used && self.loaded.contains(place) && influence(body, place, &|_| false) > allowed
        };
        self.updates.iter().filter(|update| !assigned.contains(&update.0)).find(races).map(|update| update.2)
    }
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
