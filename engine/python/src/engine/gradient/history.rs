//! Recent launches and writes, from which `kernel.grad` can tell that the values its launch read are gone.
//!
//! Nothing is copied or analysed until a gradient is asked for. A *watched* field is one that has a derivative, is one,
//! or shares a kernel with one. Work that touches none leaves no trace here.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::Mode;
use fieldnote_frontend::session::Engine;
use fieldnote_frontend::storage::Storage;
use fieldnote_passes::autodiff::{Extent, Footprint, Regions, Touch};
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::variants::{Operands, Slots};
use super::{key, locate, warn};
use crate::engine::launch::Specialisation;

/// At least this many of the latest events are remembered, and at most twice as many.
const KEPT: u64 = 8192;
/// This many of the writes that meet one need are looked at, in search of a sure one.
const SAMPLED: usize = 32;

static HISTORY: LazyLock<Mutex<History>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Default)]
struct Moment {
    /// Counts events.
    time: u64,
    /// Counts writes to gradients. One between a launch and a later write means that the backward pass had begun.
    phase: u64,
    /// Counts gradients. The launches of one forward pass have none between them.
    pass: u64,
}

struct Launch {
    kernel: Weak<Specialisation>,
    params: SmallVec<[u64; 4]>,
    at: Moment,
    /// One more than the last sweep that took this launch's gradient.
    undone: AtomicU64,
}

enum Writer {
    /// With the field's position among the kernel's arrays.
    Kernel(Arc<Launch>, usize),
    /// With the offsets of the elements, unless it wrote all.
    Python(Option<Offsets>),
}

/// A set of elements, as a bitmap that has only the words in use.
#[derive(Default)]
struct Offsets(FxHashMap<i64, u64>);

impl Offsets {
    fn of(offset: i64) -> Offsets {
        let mut offsets = Offsets::default();
        offsets.insert(offset);
        offsets
    }

    fn insert(&mut self, offset: i64) {
        *self.0.entry(offset >> 6).or_default() |= 1 << (offset & 63);
    }

    /// In order, so that neighbours join into few boxes.
    fn iter(&self) -> impl Iterator<Item = i64> {
        let mut words = Vec::from_iter(self.0.iter().map(|(&word, &bits)| (word, bits)));
        words.sort_unstable();
        let members = |(word, bits): (i64, u64)| {
            (0..64).filter(move |bit| (bits >> bit) & 1 == 1).map(move |bit| word * 64 + bit)
        };
        words.into_iter().flat_map(members)
    }
}

struct Record {
    /// Keeps the address, which is the record's key, from being used again.
    storage: Weak<Storage>,
    writes: Vec<(Moment, Writer)>,
    /// What this many of the last writes cover. A backward pass asks about ever more of them.
    latest: (usize, Regions),
    /// The last sweep whose gradient read these values, and had no gradient to give them.
    stranded: Option<u64>,
}

#[derive(Default)]
struct History {
    now: Moment,
    /// The time of the latest launch. Python's writes to one field since then are one event.
    launched: u64,
    /// Counts writes to gradients other than by `kernel.grad`. Each may seed a new backward pass over old launches.
    sweep: u64,
    /// By a hash of the kernel and all that it was given.
    launches: FxHashMap<u64, Vec<Arc<Launch>>>,
    records: FxHashMap<usize, Record>,
}

/// A write over what a gradient needs.
struct Loss {
    /// The kernel and the site, unless it was Python.
    writer: Option<(Arc<Specialisation>, fieldnote_ir::Site)>,
    is_sure: bool,
}

fn signature(kernel: &Arc<Specialisation>, params: &[u64], arrays: &Slots) -> u64 {
    use std::hash::BuildHasher;
    let arrays: SmallVec<[_; 8]> = arrays.iter().flatten().map(|storage| key(storage)).collect();
    rustc_hash::FxBuildHasher.hash_one((Arc::as_ptr(kernel), params, arrays))
}

pub fn note_launch(kernel: &Arc<Specialisation>, params: &[u64], arrays: &Slots) {
    let mut history = HISTORY.lock();
    let at = history.tick();
    history.launched = at.time;
    let launch = Arc::new(Launch { kernel: Arc::downgrade(kernel), params: params.into(), at, undone: 0.into() });
    if arrays.iter().flatten().any(|storage| storage.derivatives.has(Mode::Reverse)) {
        arrays.iter().flatten().for_each(|storage| storage.derivatives.watch());
        history.launches.entry(signature(kernel, params, arrays)).or_default().push(launch.clone());
    }
    for (position, (array, &is_written)) in arrays.iter().zip(&kernel.executable.writes).enumerate() {
        if let Some(storage) = array.as_ref().filter(|it| is_written && it.derivatives.is_watched()) {
            history.write(storage, Writer::Kernel(launch.clone(), position));
        }
    }
}

/// `offset` is that of the one element that Python writes, unless it writes all.
pub fn note_write(storage: &Storage, offset: Option<i64>) {
    let mut history = HISTORY.lock();
    let (now, launched) = (history.now, history.launched);
    if let Some(Record { writes, latest, .. }) = history.records.get_mut(&key(storage))
        && let (Some(offset), Some((at, Writer::Python(Some(offsets))))) = (offset, writes.last_mut())
        && at.time > launched
        && at.phase == now.phase
    {
        offsets.insert(offset);
        latest.0 = 0;
    } else if !history.launches.is_empty() {
        history.tick();
        history.write(storage, Writer::Python(offset.map(Offsets::of)));
    }
}

/// No gradient from here on undoes both a launch that is yet to come and an earlier one.
pub fn begin_pass() {
    HISTORY.lock().now.pass += 1;
}

/// A tape has put older values back.
pub fn note_restoration(storage: &Storage) {
    HISTORY.lock().now.phase += 1;
    note_write(storage, None);
}

/// Fails if the launch that this gradient undoes read other values than it will. With no such launch, the gradient is
/// simply that of the present state.
pub fn check_values(py: Python, engine: &Engine, operands: &Operands, footprint: &Footprint) -> PyResult<()> {
    let Some((need, Loss { writer, is_sure })) = HISTORY.lock().undo(engine, operands, footprint) else {
        return Ok(());
    };
    let (name, read) = (operands.name(need.array), operands.quote(py, need.site));
    let by = match writer {
        Some((kernel, site)) => format!("at\n{}", kernel.origin.sites.describe(py, site)?),
        None => "from Python.\n".into(),
    };
    let text = format!(
        "the gradient needs the values of `{name}` that were read at\n{read}and they {} been overwritten since, \
         {by}Use ti.ad.Tape, which saves them, or put them back and launch the kernel again before its gradient.",
        if is_sure { "have" } else { "may have" }
    );
    if is_sure { fail!(GradientError, "{text}") } else { warn(py, &text) }
}

/// Fails if this gradient should take up what an earlier one of its sweep could not leave in a field.
pub fn check_continuity(operands: &Operands, derivatives: &Slots) -> PyResult<()> {
    let (analysis, mut history) = (operands.analysis(), HISTORY.lock());
    let (sweep, active) = (history.sweep, Vec::from_iter(derivatives.iter().map(Option::is_some)));
    for (position, array) in operands.arrays.iter().enumerate() {
        let is_bare = |it: &&Arc<Storage>| it.ty.is_float() && !it.derivatives.has(Mode::Reverse);
        let Some(storage) = array.as_ref().filter(is_bare) else { continue };
        if analysis.is_fed(position, &active) && history.record(storage).stranded.take() == Some(sweep) {
            let name = operands.name(position);
            fail!(
                GradientError,
                "the gradient passes from one kernel to another through `{name}`, which lacks needs_grad=True. Give \
                 it that, or use ti.ad.Tape. If it is meant as a constant, write ti.stop_grad({name}) where it is read."
            );
        }
        if !analysis.scratch[position] && analysis.feeds(position, &active) {
            history.record(storage).stranded = Some(sweep);
        }
    }
    Ok(())
}

impl History {
    fn tick(&mut self) -> Moment {
        self.now.time += 1;
        if self.now.time.is_multiple_of(KEPT) {
            let oldest = self.now.time - KEPT;
            self.launches.retain(|_, launches| {
                launches.retain(|launch| launch.at.time >= oldest);
                !launches.is_empty()
            });
            self.records.retain(|_, record| {
                record.writes.retain(|(at, _)| at.time >= oldest);
                record.latest.0 = 0;
                record.storage.strong_count() > 0
            });
        }
        self.now
    }

    fn record(&mut self, storage: &Storage) -> &mut Record {
        self.records.entry(key(storage)).or_insert_with(|| {
            let (writes, latest, stranded) = Default::default();
            Record { storage: storage.downgrade(), writes, latest, stranded }
        })
    }

    fn write(&mut self, storage: &Storage, writer: Writer) {
        if storage.derivatives.is_derivative() {
            (self.now.phase, self.sweep) = (self.now.phase + 1, self.sweep + 1);
            return;
        }
        let (now, record) = (self.now, self.record(storage));
        record.writes.push((now, writer));
        (record.latest.0, record.stranded) = (0, None);
    }

    /// Pairs a gradient with the latest like launch that has none yet, and finds a need whose values it has lost.
    fn undo<'a>(&mut self, engine: &Engine, given: &Operands, footprint: &'a Footprint) -> Option<(&'a Touch, Loss)> {
        (self.now.phase, self.now.pass) = (self.now.phase + 1, self.now.pass + 1);
        let (params, undone) = (&given.arguments.params, self.sweep + 1);
        let alike = self.launches.get(&signature(&given.original, params, &given.arrays))?;
        let pass = alike.last()?.at.pass;
        let launch =
            alike.iter().rev().take_while(|it| it.at.pass == pass).find(|it| it.undone.load(Relaxed) != undone)?;
        launch.undone.store(undone, Relaxed);
        let [needs, _] = footprint.extents(params);
        footprint.needs.iter().zip(needs).find_map(|(need, extent)| {
            let storage = given.arrays[need.array].as_ref()?;
            let record = self.records.get_mut(&key(storage))?;
            // What is written during the backward pass is taken to bring old values back.
            let is_restoration = |(at, writer): &(Moment, Writer)| {
                at.phase > launch.at.phase
                    && !matches!(writer, Writer::Kernel(it, _) if it.undone.load(Relaxed) == undone)
            };
            if record.writes.last().is_none_or(is_restoration) {
                return None;
            }
            let loss = record.loss(engine, storage, launch.at.time, &extent)?;
            Some((need, loss))
        })
    }
}

impl Record {
    /// The surest of the writes after a time that meet a box.
    fn loss(&mut self, engine: &Engine, storage: &Storage, time: u64, extent: &Extent) -> Option<Loss> {
        let later = &self.writes[self.writes.partition_point(|(at, _)| at.time <= time)..];
        let (count, covered) = &mut self.latest;
        if *count == 0 || *count > later.len() {
            (*count, *covered) = Default::default();
        }
        for (_, writer) in later[..later.len() - std::mem::replace(count, later.len())].iter().rev() {
            writer.boxes(engine, storage).into_iter().for_each(|(written, _)| covered.insert(written));
        }
        let suspects = covered.meets(extent).then_some(later)?.iter().flat_map(|(_, it)| it.boxes(engine, storage));
        let losses = suspects.filter(|(written, _)| written.meets(extent)).map(|(_, loss)| loss);
        losses.take(SAMPLED).reduce(|surest, loss| if surest.is_sure { surest } else { loss })
    }
}

impl Writer {
    fn boxes(&self, engine: &Engine, storage: &Storage) -> Vec<(Extent, Loss)> {
        match (self, storage.placed()) {
            (Writer::Kernel(launch, position), _) if let Some(kernel) = launch.kernel.upgrade() => {
                let footprint = kernel.analysis().accesses(engine);
                let [_, extents] = footprint.extents(&launch.params);
                let own = footprint.writes.iter().zip(extents).filter(|(write, _)| write.array == *position);
                let loss = |it: &Touch| Loss { writer: Some((kernel.clone(), it.site)), is_sure: it.is_tight };
                own.map(|(write, extent)| (extent, loss(write))).collect()
            }
            (Writer::Python(offsets), Some(placement)) => {
                let offsets = offsets.as_ref().map_or(vec![None], |all| all.iter().map(Some).collect());
                let written = |offset| (locate(&placement.layout, offset), Loss { writer: None, is_sure: true });
                offsets.into_iter().map(written).collect()
            }
            _ => Vec::new(),
        }
    }
}
