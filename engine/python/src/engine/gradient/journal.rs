//! What a tape records: the launches, and a copy of whatever is overwritten while a gradient still needs it.
//!
//! A simulation that keeps each time step in its own slice overwrites nothing, and nothing is copied. A field with no
//! derivative gets a hidden one once it holds values that depend on a field that has one.

use std::ops::Range;
use std::sync::Arc;

use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::Mode;
use fieldnote_frontend::lower::Binding;
use fieldnote_frontend::session::{Engine, raise};
use fieldnote_frontend::storage::Storage;
use fieldnote_passes::autodiff::{Conflict, Extent, Footprint, Regions};
use fieldnote_runtime::{Layout, Patch};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rustc_hash::FxHashMap;

use super::Results;
use super::variants::{Operands, Slots};
use crate::engine::signature::ArrayArgument;

/// Where the gradient of a launch comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Derived,
    /// From a function of the user's.
    Replaced,
    Constant,
}

/// What the journal knows of one field.
struct Record {
    storage: Arc<Storage>,
    /// The elements whose present values a recorded launch needs for its gradient.
    needed: Regions,
    /// Those that replaced launches touched. Such launches may overwrite them, since their gradients are often written
    /// to compute them again.
    lent: Regions,
    written: Regions,
    hidden: Option<Arc<Storage>>,
    /// Whether a launch has read the field since it got its hidden derivative.
    is_read: bool,
}

struct Saved {
    storage: Arc<Storage>,
    extent: Extent,
    patch: Patch,
}

enum Step {
    Launch(Box<Operands>, Slots),
    Overwrite(Saved),
    /// Python wrote over what a launch had written. The storage is that of the derivative.
    Forget(Arc<Storage>, Extent),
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
    pub has_failed: bool,
}

fn key(storage: &Storage) -> usize {
    std::ptr::from_ref(storage) as usize
}

impl Journal {
    pub fn new(mode: Mode, validates: bool, engine: &Engine) -> Journal {
        let (records, steps, replaced, tainted, copies, has_failed) = Default::default();
        Journal {
            mode,
            validates,
            generation: engine.generation,
            records,
            steps,
            replaced,
            tainted,
            copies,
            has_failed,
        }
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    fn record(&mut self, storage: &Arc<Storage>) -> &mut Record {
        self.records.entry(key(storage)).or_insert_with(|| {
            let (needed, lent, written, hidden, is_read) = Default::default();
            Record { storage: storage.clone(), needed, lent, written, hidden, is_read }
        })
    }

    fn derivative(&self, storage: &Storage) -> Option<Arc<Storage>> {
        self.records.get(&key(storage)).and_then(|it| it.hidden.clone()).or_else(|| storage.derivatives.get(self.mode))
    }

    /// The derivative of each array of a launch that has or now needs one.
    fn activate(&mut self, py: Python, operands: &Operands) -> PyResult<Slots> {
        let mut derivatives: Slots = operands.arrays.iter().map(|it| self.derivative(it.as_ref()?)).collect();
        let analysis = operands.analysis();
        let reached = analysis.spread(derivatives.iter().map(Option::is_some).collect());
        for (position, array) in operands.arrays.iter().enumerate() {
            let (name, is_loaded) = (operands.name(position), analysis.loaded[position]);
            match array {
                Some(storage) if storage.derivatives.is_derivative() => {
                    if is_loaded {
                        fail!(
                            GradientError,
                            "Cannot automatically differentiate through a grad tensor: the kernel reads `{name}`. To \
                             treat it as a constant, use ti.stop_grad, or launch the kernel in a ti.ad.no_grad function."
                        );
                    }
                }
                Some(storage) if reached[position] => {
                    let record = self.record(storage);
                    derivatives[position]
                        .get_or_insert_with(|| record.hidden.get_or_insert_with(|| storage.twin()).clone());
                    if is_loaded && record.hidden.is_some() && !std::mem::replace(&mut record.is_read, true) {
                        warn_of_hidden(py, name, self.mode)?;
                    }
                }
                Some(_) => {}
                None => {
                    let Binding::Argument(number) = operands.original.bindings[position] else { continue };
                    let ArrayArgument::Host(host) = &operands.arguments.arrays[number] else { continue };
                    let range = host.view.range();
                    if reached[position] && !self.tainted.contains(&range) {
                        self.tainted.push(range.clone());
                    }
                    if is_loaded && self.tainted.iter().any(|it| it.start < range.end && range.start < it.end) {
                        fail!(
                            GradientError,
                            "the gradient would have to pass through `{name}`, which is another library's array; use \
                             a field or a ti.ndarray"
                        );
                    }
                }
            }
        }
        Ok(derivatives)
    }

    /// Drops the hidden derivatives that nothing reads, which stay zero.
    fn prune(&self, operands: &Operands, derivatives: &mut Slots) {
        for (array, derivative) in operands.arrays.iter().zip(derivatives) {
            let record = array.as_ref().and_then(|storage| self.records.get(&key(storage)));
            derivative.take_if(|_| record.is_some_and(|record| record.hidden.is_some() && !record.is_read));
        }
    }

    /// Runs a gradient on fields as they are, with no tape to bring older values back.
    pub fn launch_gradient(&mut self, py: Python, engine: &Engine, operands: Operands) -> PyResult<()> {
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
        operands.run_derived(py, engine, &variant, &derivatives).map(drop)
    }

    /// Runs a kernel inside the tape or the forward mode.
    pub fn launch(&mut self, py: Python, engine: &Engine, operands: Operands, role: Role) -> PyResult<Results> {
        let outcome = match self.mode {
            Mode::Reverse if role == Role::Derived => self.launch_recorded(py, engine, operands),
            Mode::Reverse => self.launch_unrecorded(py, engine, &operands, role),
            Mode::Forward if role == Role::Derived => self.launch_with_tangents(py, engine, &operands),
            Mode::Forward => operands.run_original(py, engine),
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
                let saved = self.overwrite(py, engine, key(storage), extent, Role::Derived)?.map(Step::Overwrite);
                if is_early(position) { &mut saved_early } else { &mut self.steps }.extend(saved);
                self.record(storage).written.insert(extent.clone());
            }
        }
        let results = operands.run_original(py, engine)?;
        self.note_needs(py, &mut operands, footprint, &extents[0], &|array| !is_early(array))?;
        if derivatives.iter().any(Option::is_some) {
            self.steps.push(Step::Launch(Box::new(operands), derivatives));
        }
        self.steps.append(&mut saved_early);
        Ok(results)
    }

    fn launch_unrecorded(&mut self, py: Python, engine: &Engine, operands: &Operands, role: Role) -> PyResult<Results> {
        let footprint = operands.analysis().accesses(engine);
        let [reads, writes] = footprint.extents(&operands.arguments.params);
        let (reads, writes) = (footprint.needs.iter().zip(&reads), footprint.writes.iter().zip(&writes));
        for (write, extent) in writes.clone() {
            if let Some(storage) = &operands.arrays[write.array] {
                let saved = self.overwrite(py, engine, key(storage), extent, role)?;
                self.steps.extend(saved.map(Step::Overwrite));
            }
        }
        for (touch, extent) in reads.chain(writes).filter(|_| role == Role::Replaced) {
            operands.arrays[touch.array].iter().for_each(|storage| self.record(storage).lent.insert(extent.clone()));
        }
        operands.run_original(py, engine)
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
    fn overwrite(
        &mut self,
        py: Python,
        engine: &Engine,
        key: usize,
        extent: &Extent,
        writer: Role,
    ) -> PyResult<Option<Saved>> {
        let is_wanted = |it: &Record| it.needed.meets(extent) || (writer != Role::Replaced && it.lent.meets(extent));
        let Some(record) = self.records.get_mut(&key).filter(|record| is_wanted(record)) else {
            return Ok(None);
        };
        let saved = save(py, engine, record.storage.clone(), extent.clone())?;
        record.needed.remove(extent);
        record.lent.remove(extent);
        Ok(Some(saved))
    }

    pub fn before_write(
        &mut self,
        py: Python,
        engine: &Engine,
        storage: &Storage,
        offset: Option<i64>,
    ) -> PyResult<()> {
        let Some(record) = self.records.get(&key(storage)) else { return Ok(()) };
        let extent = locate(&storage.placement()?.layout, offset);
        // What Python writes is a constant. Where no launch wrote before, its gradient is left for the user to read.
        let derivative = self.derivative(storage).filter(|_| record.written.meets(&extent));
        let saved = self.overwrite(py, engine, key(storage), &extent, Role::Constant)?;
        self.steps.extend(saved.map(Step::Overwrite));
        match (derivative, self.mode) {
            (Some(derivative), Mode::Reverse) => self.steps.push(Step::Forget(derivative, extent)),
            (Some(derivative), Mode::Forward) => clear(py, engine, &derivative, &extent)?,
            (None, _) => {}
        }
        Ok(())
    }

    pub fn unwind(&mut self, py: Python, engine: &Engine, mark: usize) -> PyResult<()> {
        if self.has_failed || self.generation != engine.generation {
            let reason = if self.has_failed { "a launch failed" } else { "ti.init was called" };
            fail!(GradientError, "the tape has no gradient, because {reason} while it recorded");
        }
        while self.steps.len() > mark {
            match self.steps.pop().expect("there is a step") {
                Step::Launch(mut operands, mut derivatives) => {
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
                    engine.session.restore(old.storage.tensor(py)?, &old.patch).map_err(raise)?;
                }
                Step::Forget(derivative, extent) => clear(py, engine, &derivative, &extent)?,
            }
            py.check_signals()?;
        }
        Ok(())
    }

    pub fn finish(&mut self, py: Python, engine: &Engine) -> PyResult<()> {
        let finished = std::mem::replace(self, Journal::new(self.mode, self.validates, engine));
        let restore = |later: &Saved| engine.session.restore(later.storage.tensor(py)?, &later.patch).map_err(raise);
        finished.replaced.iter().rev().try_for_each(restore)
    }
}

/// Some programs for Taichi leave out a field's gradient on purpose.
fn warn_of_hidden(py: Python, name: &str, mode: Mode) -> PyResult<()> {
    let option = if mode == Mode::Reverse { "needs_grad" } else { "needs_dual" };
    let text = format!(
        "the derivative passes through `{name}`, which lacks {option}=True. Taichi would treat it as a constant: for \
         that, write ti.stop_grad({name}) where it is read. To keep the true derivative, give it {option}=True."
    );
    py.import("warnings")?.call_method1("warn", (text,)).map(drop)
}

fn save(py: Python, engine: &Engine, storage: Arc<Storage>, extent: Extent) -> PyResult<Saved> {
    let patch = engine.session.save(storage.tensor(py)?, &extent.0).map_err(raise)?;
    Ok(Saved { storage, extent, patch })
}

fn clear(py: Python, engine: &Engine, storage: &Storage, extent: &Extent) -> PyResult<()> {
    let (session, tensor) = (&engine.session, storage.tensor(py)?);
    session.blank_patch(tensor.layout(), &extent.0).and_then(|zeros| session.restore(tensor, &zeros)).map_err(raise)
}

/// The box of the element at an offset, or of all elements.
fn locate(layout: &Layout, offset: Option<i64>) -> Extent {
    let mut extent = Extent(layout.shape.iter().map(|&size| (0, size)).collect());
    if let Some(mut rest) = offset {
        let mut axes: Vec<usize> = (0..layout.shape.len()).filter(|&axis| layout.shape[axis] > 1).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis]));
        for axis in axes {
            let index = (rest / layout.strides[axis]) as u64;
            (extent.0[axis], rest) = ((index, index + 1), rest % layout.strides[axis]);
        }
    }
    extent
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
