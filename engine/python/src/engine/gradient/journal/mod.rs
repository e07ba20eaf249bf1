//! What a tape records: the launches, and a copy of whatever is overwritten while a gradient still needs it.
//!
//! A simulation that keeps each time step in its own slice overwrites nothing, and nothing is copied.

mod activity;
mod cells;
mod custom;

use std::ops::Range;
use std::sync::Arc;

use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::Mode;
use fieldnote_frontend::lower::Binding;
use fieldnote_frontend::session::{Engine, raise};
use fieldnote_frontend::storage::Storage;
use fieldnote_passes::autodiff::{Conflict, Extent, Footprint, Regions};
use fieldnote_runtime::Patch;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rustc_hash::FxHashMap;

use self::cells::Cells;
use super::variants::{Operands, Slots};
use super::{Results, history, key, locate};
use crate::engine::signature::ArrayArgument;

/// Where the gradient of a launch comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Derived,
    /// From a function of the user's.
    Replaced,
    Constant,
    /// The launch is part of such a function, in the backward pass.
    Backward,
}

/// What the journal knows of one field.
struct Record {
    storage: Arc<Storage>,
    /// The elements whose present values a recorded launch needs for its gradient.
    needed: Regions,
    /// Those that replaced functions wrote. Their gradients are often written to compute them again.
    lent: Regions,
    /// Those that were lent, and that do not hold their values at this point of the backward pass.
    lost: Regions,
    written: Regions,
    hidden: Option<Arc<Storage>>,
    /// Whether a launch has read the field since it got its hidden derivative.
    is_read: bool,
    /// Whether a replaced function wrote active values here, with no derivative for its gradient to read.
    is_cut_off: bool,
}

struct Saved {
    storage: Arc<Storage>,
    extent: Extent,
    patch: Patch,
}

impl Saved {
    fn restore(&self, py: Python, engine: &Engine) -> PyResult<()> {
        engine.session.restore(self.storage.tensor(py)?, &self.patch).map_err(raise)
    }
}

enum Step {
    Launch(Box<Operands>, Slots, Cells),
    Overwrite(Saved),
    /// A constant replaced what a launch had written. The storage is that of the derivative.
    Forget(Arc<Storage>, Extent),
    /// Lent values were overwritten, and not saved.
    Lose(Arc<Storage>, Extent),
    /// A replaced function ended.
    Call(custom::Call),
}

pub struct Journal {
    mode: Mode,
    /// Whether to raise where a copy would be made.
    validates: bool,
    generation: u64,
    records: FxHashMap<usize, Record>,
    steps: Vec<Step>,
    /// The later values that the backward pass has replaced so far.
    replaced: Vec<Saved>,
    /// The addresses of other libraries' arrays that hold active values.
    tainted: Vec<Range<usize>>,
    /// The last copy of each such array that a gradient reads, by its address.
    copies: FxHashMap<usize, Option<Py<PyBytes>>>,
    /// What the replaced function that is running has done to each field.
    call: FxHashMap<usize, custom::Use>,
    /// What the gradient of the user's that is running must leave as it found it.
    guarded: Vec<(Arc<Storage>, Extent)>,
    /// Those of the boxes that it has written to, as they were.
    borrowed: Vec<Saved>,
    pub has_failed: bool,
}

impl Journal {
    pub fn new(mode: Mode, validates: bool, engine: &Engine) -> Journal {
        let (records, steps, replaced, tainted, copies, call, guarded, borrowed, has_failed) = Default::default();
        Journal {
            mode,
            validates,
            generation: engine.generation,
            records,
            steps,
            replaced,
            tainted,
            copies,
            call,
            guarded,
            borrowed,
            has_failed,
        }
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    fn record(&mut self, storage: &Arc<Storage>) -> &mut Record {
        self.records.entry(key(storage)).or_insert_with(|| {
            let (needed, lent, lost, written, hidden, is_read, is_cut_off) = Default::default();
            Record { storage: storage.clone(), needed, lent, lost, written, hidden, is_read, is_cut_off }
        })
    }

    fn derivative(&self, storage: &Storage) -> Option<Arc<Storage>> {
        self.records.get(&key(storage)).and_then(|it| it.hidden.clone()).or_else(|| storage.derivatives.get(self.mode))
    }

    /// Runs a gradient on fields as they are, with nothing to bring older values back. `tape` is in its backward pass.
    pub fn launch_gradient(
        &mut self,
        py: Python,
        engine: &Engine,
        operands: Operands,
        tape: Option<&Journal>,
    ) -> PyResult<()> {
        let mut derivatives = self.activate(py, &operands)?;
        self.prune(&operands, &mut derivatives);
        let variant = operands.variant(py, engine, Mode::Reverse, &derivatives)?;
        let footprint = &variant.footprint;
        if footprint.conflicts.iter().any(|conflict| conflict.overwrites) {
            let extents = footprint.extents(&operands.arguments.params);
            if let Some(conflict) = conflicts(footprint, &extents).find(|conflict| conflict.overwrites) {
                let lines = explain(py, &operands, footprint, conflict);
                fail!(GradientError, "{lines}Use ti.ad.Tape, which saves the old values, or write to another field.");
            }
        }
        tape.map_or(Ok(()), |tape| tape.require_values(py, &operands, footprint, |_| true))?;
        history::check_values(py, engine, &operands, footprint)?;
        history::check_continuity(&operands, &derivatives)?;
        operands.run_derived(py, engine, &variant, &derivatives).map(drop)
    }

    /// Runs a kernel inside the tape or the forward mode.
    pub fn launch(&mut self, py: Python, engine: &Engine, operands: Operands, role: Role) -> PyResult<Results> {
        let outcome = match (role, self.mode) {
            (Role::Derived, Mode::Reverse) => self.launch_recorded(py, engine, operands),
            (Role::Derived, Mode::Forward) => self.launch_with_tangents(py, engine, &operands),
            _ => self.prepare_custom(py, engine, &operands, role).and_then(|()| operands.run_original(py, engine)),
        };
        self.has_failed |= outcome.is_err();
        outcome
    }

    fn launch_with_tangents(&mut self, py: Python, engine: &Engine, operands: &Operands) -> PyResult<Results> {
        let derivatives = self.activate(py, operands)?;
        let written = operands.arrays.iter().zip(&operands.original.executable.writes).filter(|(_, writes)| **writes);
        for storage in written.filter_map(|(array, _)| array.as_ref()) {
            self.record(storage).written.insert(locate(&storage.placement()?.layout, None));
        }
        operands.run_derived(py, engine, &*operands.variant(py, engine, Mode::Forward, &derivatives)?, &derivatives)
    }

    fn launch_recorded(&mut self, py: Python, engine: &Engine, mut operands: Operands) -> PyResult<Results> {
        let derivatives = self.activate(py, &operands)?;
        let variant = operands.variant(py, engine, Mode::Reverse, &derivatives)?;
        let (footprint, groups) = (&variant.footprint, operands.original.groups.clone());
        let extents = footprint.extents(&operands.arguments.params);

        // The gradient reads each array as the launch found it, or as it left it.
        let group = |conflict: &Conflict| groups[footprint.needs[conflict.need].array];
        let mut early = Vec::new();
        for conflict in conflicts(footprint, &extents).filter(|conflict| conflict.overwrites) {
            if conflicts(footprint, &extents).any(|other| !other.overwrites && group(&other) == group(&conflict)) {
                fail!(
                    GradientError,
                    "{}A tape saves values between launches, but the gradient also needs some that this kernel \
                     itself may have written there. Split the kernel, or write to another field.",
                    explain(py, &operands, footprint, conflict)
                );
            }
            early.push(group(&conflict));
        }
        let is_early = |array: usize| early.contains(&groups[array]);

        self.note_needs(py, &mut operands, footprint, &extents[0], &is_early)?;
        let mut saved_early = Vec::new();
        for (position, storage) in operands.arrays.iter().enumerate() {
            let writes = || footprint.writes.iter().zip(&extents[1]).filter(|(write, _)| write.array == position);
            let Some(storage) = storage.as_ref().filter(|_| writes().next().is_some()) else { continue };
            let (validates, mut boxes) = (self.validates, Regions::default());
            let record = self.record(storage);
            if let Some((write, _)) = writes().find(|(_, extent)| validates && record.needed.meets(extent)) {
                let (lines, name) = (operands.quote(py, write.site), operands.name(position));
                fail!(
                    TaichiAssertionError,
                    "\n{lines}Breaks the global data access rule: this may overwrite elements of `{name}` that the \
                     backward pass needs. Without validation=True, the tape saves a copy of them."
                );
            }
            writes().for_each(|(_, extent)| boxes.insert(extent.clone()));
            for extent in boxes.boxes() {
                let saved = self.overwrite(py, engine, storage, extent)?;
                if is_early(position) { &mut saved_early } else { &mut self.steps }.extend(saved);
                self.record(storage).written.insert(extent.clone());
            }
        }
        let cells = Cells::before_launch(&operands);
        let results = operands.run_original(py, engine)?;
        self.note_needs(py, &mut operands, footprint, &extents[0], &|array| !is_early(array))?;
        if derivatives.iter().any(Option::is_some) {
            let cells = cells.after_launch(py, &operands, footprint)?;
            self.steps.push(Step::Launch(Box::new(operands), derivatives, cells));
        }
        self.steps.append(&mut saved_early);
        Ok(results)
    }

    /// Remembers that a gradient needs the present values of the chosen arrays. Another library's array may change
    /// unseen, so the gradient gets a copy.
    fn note_needs(
        &mut self,
        py: Python,
        operands: &mut Operands,
        footprint: &Footprint,
        extents: &[Extent],
        is_chosen: &dyn Fn(usize) -> bool,
    ) -> PyResult<()> {
        let mut foreign = Vec::new();
        for (need, extent) in footprint.needs.iter().zip(extents).filter(|(need, _)| is_chosen(need.array)) {
            match (&operands.arrays[need.array], operands.original.bindings[need.array]) {
                (Some(storage), _) => self.record(storage).needed.insert(extent.clone()),
                (None, Binding::Argument(number)) if !foreign.contains(&number) => foreign.push(number),
                _ => {}
            }
        }
        for number in foreign {
            if let ArrayArgument::Host(host) = &operands.arguments.arrays[number] {
                let copy = host.duplicate(py, self.copies.entry(host.view.range().start).or_default())?;
                operands.duplicates.push((number, copy));
            }
        }
        Ok(())
    }

    /// Saves a box that is about to change, if a gradient needs some of it.
    fn overwrite(&mut self, py: Python, engine: &Engine, storage: &Storage, extent: &Extent) -> PyResult<Option<Step>> {
        let is_wanted = |it: &&mut Record| it.needed.meets(extent) || it.lent.meets(extent);
        let Some(record) = self.records.get_mut(&key(storage)).filter(is_wanted) else { return Ok(None) };
        let saved = save(py, engine, record.storage.clone(), extent.clone())?;
        record.needed.remove(extent);
        record.lent.remove(extent);
        Ok(Some(Step::Overwrite(saved)))
    }

    pub fn unwind(&mut self, py: Python, engine: &Engine, mark: usize) -> PyResult<()> {
        if self.has_failed || self.generation != engine.generation {
            let reason = if self.has_failed { "a launch failed" } else { "ti.init was called" };
            fail!(GradientError, "the tape has no gradient, because {reason} while it recorded");
        }
        while self.steps.len() > mark {
            match self.steps.pop().expect("there is a step") {
                Step::Launch(mut operands, mut derivatives, cells) => {
                    cells.require_unchanged(py, &operands)?;
                    self.prune(&operands, &mut derivatives);
                    for (number, copy) in std::mem::take(&mut operands.duplicates) {
                        operands.arguments.arrays[number] = ArrayArgument::Host(Box::new(copy));
                    }
                    let variant = operands.variant(py, engine, Mode::Reverse, &derivatives)?;
                    operands.run_derived(py, engine, &variant, &derivatives)?;
                }
                Step::Overwrite(old) => {
                    // Once is enough: the first values to be replaced are the last to be put back.
                    let is_alike =
                        |later: &Saved| Arc::ptr_eq(&later.storage, &old.storage) && later.extent == old.extent;
                    if !self.replaced.iter().rev().take(64).any(is_alike) {
                        self.replaced.push(save(py, engine, old.storage.clone(), old.extent.clone())?);
                    }
                    old.restore(py, engine)?;
                    self.record(&old.storage).lost.remove_meeting(&old.extent);
                    history::note_restoration(&old.storage);
                }
                Step::Forget(derivative, extent) => clear(py, engine, &derivative, &extent)?,
                Step::Lose(storage, extent) => self.record(&storage).lost.insert(extent),
                Step::Call(call) => self.begin_gradient(call),
            }
            py.check_signals()?;
        }
        Ok(())
    }

    pub fn finish(&mut self, py: Python, engine: &Engine) -> PyResult<()> {
        let finished = std::mem::replace(self, Journal::new(self.mode, self.validates, engine));
        finished.replaced.iter().rev().try_for_each(|later| later.restore(py, engine))
    }
}

fn save(py: Python, engine: &Engine, storage: Arc<Storage>, extent: Extent) -> PyResult<Saved> {
    if storage.member().is_some() {
        fail!(GradientError, "a sparse or quantised field cannot be overwritten while a tape needs its values");
    }
    let patch = engine.session.save(storage.tensor(py)?, &extent.0).map_err(raise)?;
    Ok(Saved { storage, extent, patch })
}

fn clear(py: Python, engine: &Engine, storage: &Storage, extent: &Extent) -> PyResult<()> {
    let (session, tensor) = (&engine.session, storage.tensor(py)?);
    session.blank_patch(tensor.layout(), &extent.0).and_then(|zeros| session.restore(tensor, &zeros)).map_err(raise)
}

/// The conflicts that one launch has.
fn conflicts<'a>(
    footprint: &'a Footprint,
    [needs, writes]: &'a [Vec<Extent>; 2],
) -> impl Iterator<Item = Conflict> + 'a {
    // Two views of one NumPy array have indices that cannot be compared.
    let is_alias = |it: &Conflict| footprint.needs[it.need].array != footprint.writes[it.write].array;
    footprint.conflicts.iter().copied().filter(move |it| is_alias(it) || needs[it.need].meets(&writes[it.write]))
}

fn explain(py: Python, operands: &Operands, footprint: &Footprint, conflict: Conflict) -> String {
    let (need, write) = (&footprint.needs[conflict.need], &footprint.writes[conflict.write]);
    let (read, written) = (operands.quote(py, need.site), operands.quote(py, write.site));
    format!(
        "the gradient needs the values of `{}` that are read at\n{read}and may be overwritten at\n{written}",
        operands.name(need.array)
    )
}
