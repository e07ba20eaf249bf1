//! Writes that a tape does not differentiate: Python's, and those of `no_grad` and `grad_replaced` functions.
//!
//! The gradient of a replaced function sees what that function read as it was. What the function wrote is only *lent*:
//! a later one may assign over it at no cost, as a simulation does with a grid that its gradient computes again. The
//! values are then *lost*, and reading them in the backward pass is an error.
//!
//! Such a gradient may write anywhere. What earlier steps rely on is *guarded*, and is put back when it returns.

use std::sync::Arc;

use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::Mode;
use fieldnote_frontend::session::Engine;
use fieldnote_frontend::storage::Storage;
use fieldnote_passes::autodiff::{Extent, Footprint, Regions};
use pyo3::prelude::*;

use super::{Journal, Record, Role, Step, clear, save};
use crate::engine::gradient::variants::Operands;
use crate::engine::gradient::{history, key};

/// What one call of a replaced function has done to a field.
#[derive(Default)]
pub(super) struct Use {
    inputs: Regions,
    written: Regions,
}

const LOST: &str = "a later one has overwritten them. Compute them again in the ti.ad.grad_for function, or keep each \
                    step in its own slice.";

/// The boxes that earlier steps relied on when a replaced function ended.
#[derive(Default)]
pub(super) struct Call {
    needed: Vec<(Arc<Storage>, Extent)>,
    lent: Vec<(Arc<Storage>, Extent)>,
}

impl Journal {
    /// Comes before a launch that is not differentiated.
    pub(super) fn prepare_custom(
        &mut self,
        py: Python,
        engine: &Engine,
        operands: &Operands,
        role: Role,
    ) -> PyResult<()> {
        let (analysis, footprint) = (operands.analysis(), operands.analysis().accesses(engine));
        let [reads, writes] = footprint.extents(&operands.arguments.params);
        let is_input = |position: usize| !analysis.scratch[position];
        if role == Role::Backward {
            self.require_values(py, operands, footprint, is_input)?;
        }
        if role == Role::Replaced {
            self.activate_replaced(py, operands)?;
            for (read, extent) in footprint.needs.iter().zip(&reads).filter(|(read, _)| is_input(read.array)) {
                operands.arrays[read.array].iter().for_each(|storage| self.note_input(storage, extent.clone()));
            }
        }
        // The components of a vector are written one by one, and are best saved together.
        let mut boxes: Vec<((usize, bool), Regions)> = Vec::new();
        for (write, extent) in footprint.writes.iter().zip(writes) {
            // An update in place, such as a clamp or a rounding, lets the gradient through.
            let is_update = is_input(write.array)
                && footprint
                    .needs
                    .iter()
                    .zip(&reads)
                    .any(|(read, from)| read.array == write.array && from.meets(&extent));
            let kind = (write.array, write.replaces && !is_update);
            let known = boxes.iter().position(|(other, _)| *other == kind).unwrap_or(boxes.len());
            boxes.extend((known == boxes.len()).then(|| (kind, Regions::default())));
            boxes[known].1.insert(extent);
        }
        for ((position, replaces), regions) in boxes {
            let Some(storage) = &operands.arrays[position] else { continue };
            regions.boxes().iter().try_for_each(|it| self.write(py, engine, storage, it.clone(), role, replaces))?;
        }
        Ok(())
    }

    /// Comes before a read of Python's, in a replaced function or its gradient.
    pub fn before_read(&mut self, storage: &Arc<Storage>, extent: Extent, role: Role) -> PyResult<()> {
        if role == Role::Replaced {
            self.note_input(storage, extent);
        } else if self.is_lost(storage, &extent) {
            fail!(GradientError, "Python reads values that a ti.ad.grad_replaced function left in a field, and {LOST}");
        }
        Ok(())
    }

    /// Comes before a write of Python's.
    pub fn before_write(
        &mut self,
        py: Python,
        engine: &Engine,
        storage: &Arc<Storage>,
        extent: Extent,
        role: Role,
    ) -> PyResult<()> {
        self.write(py, engine, storage, extent, role, true)
    }

    /// `replaces` says that every element gets a value that owes nothing to its last one.
    fn write(
        &mut self,
        py: Python,
        engine: &Engine,
        storage: &Arc<Storage>,
        extent: Extent,
        role: Role,
        replaces: bool,
    ) -> PyResult<()> {
        if storage.derivatives.is_derivative() || extent.is_empty() {
            return Ok(());
        }
        if role == Role::Replaced {
            self.record(storage);
            self.call.entry(key(storage)).or_default().written.insert(extent.clone());
        }
        let Some(record) = self.records.get_mut(&key(storage)) else { return Ok(()) };
        if role == Role::Backward {
            record.lost.remove_meeting(&extent);
            return self.borrow(py, engine, storage, &extent);
        }
        let (is_active, is_spare) = (record.written.meets(&extent), !record.needed.meets(&extent));
        // A field in a tree cannot be saved.
        if role == Role::Replaced && is_spare && (replaces || storage.member().is_some()) {
            if replaces && record.lent.meets(&extent) {
                record.lent.remove(&extent);
                self.steps.push(Step::Lose(storage.clone(), extent));
            }
            return Ok(());
        }
        let saved = self.overwrite(py, engine, storage, &extent)?;
        self.steps.extend(saved);
        // Where no launch wrote before, a constant's gradient is left for the user to read.
        match (self.derivative(storage).filter(|_| is_active && replaces && role != Role::Replaced), self.mode) {
            (Some(derivative), Mode::Reverse) => self.steps.push(Step::Forget(derivative, extent)),
            (Some(derivative), Mode::Forward) => clear(py, engine, &derivative, &extent)?,
            (None, _) => {}
        }
        Ok(())
    }

    /// A replaced function reads a box.
    fn note_input(&mut self, storage: &Arc<Storage>, extent: Extent) {
        let own = self.call.entry(key(storage)).or_default();
        if !storage.derivatives.is_derivative() && !own.written.covers(&extent) {
            own.inputs.insert(extent.clone());
            let record = self.record(storage);
            // It may be about to overwrite what an earlier one left.
            if record.lent.meets(&extent) {
                record.needed.insert(extent);
            }
        }
    }

    /// Ends a replaced function.
    pub fn end_call(&mut self) {
        let mut call = Call::default();
        for Record { storage, needed, lent, .. } in self.records.values() {
            let place = |extent: &Extent| (storage.clone(), extent.clone());
            call.needed.extend(needed.boxes().iter().map(place));
            // A field in a tree cannot be saved, and replaced functions share it.
            call.lent.extend(lent.boxes().iter().filter(|_| storage.member().is_none()).map(place));
        }
        self.steps.push(Step::Call(call));
        for (key, own) in self.call.drain() {
            let Some(record) = self.records.get_mut(&key) else { continue };
            own.inputs.boxes().iter().for_each(|extent| record.needed.insert(extent.clone()));
            for extent in own.written.boxes() {
                record.lent.insert(extent.clone());
                record.written.insert(extent.clone());
            }
        }
    }

    /// Comes before the gradient of a replaced function. What is lost, it may compute again for earlier ones too.
    pub(super) fn begin_gradient(&mut self, call: Call) {
        let is_kept = |(storage, extent): &(Arc<Storage>, Extent)| !self.is_lost(storage, extent);
        self.guarded = call.lent.into_iter().filter(is_kept).chain(call.needed).collect();
    }

    /// Saves what that gradient is about to overwrite, of the guarded values and of the last ones that steps read.
    fn borrow(&mut self, py: Python, engine: &Engine, storage: &Arc<Storage>, extent: &Extent) -> PyResult<()> {
        for (storage, guarded) in
            self.guarded.extract_if(.., |(it, guarded)| Arc::ptr_eq(it, storage) && guarded.meets(extent))
        {
            self.borrowed.push(save(py, engine, storage, guarded)?);
        }
        let Some(record) = self.records.get_mut(&key(storage)).filter(|_| storage.member().is_none()) else {
            return Ok(());
        };
        for last in record.needed.boxes().iter().filter(|last| last.meets(extent)) {
            self.replaced.push(save(py, engine, storage.clone(), last.clone())?);
        }
        record.needed.remove_meeting(extent);
        Ok(())
    }

    pub fn end_gradient(&mut self, py: Python, engine: &Engine) -> PyResult<()> {
        self.guarded.clear();
        while let Some(old) = self.borrowed.pop() {
            old.restore(py, engine)?;
            history::note_restoration(&old.storage);
        }
        Ok(())
    }

    fn is_lost(&self, storage: &Storage, extent: &Extent) -> bool {
        self.records.get(&key(storage)).is_some_and(|record| record.lost.meets(extent))
    }

    /// Fails if a launch of the backward pass needs lost values from one of the chosen arrays.
    pub(super) fn require_values(
        &self,
        py: Python,
        operands: &Operands,
        footprint: &Footprint,
        is_chosen: impl Fn(usize) -> bool,
    ) -> PyResult<()> {
        let [needs, _] = footprint.extents(&operands.arguments.params);
        for (need, extent) in footprint.needs.iter().zip(needs).filter(|(need, _)| is_chosen(need.array)) {
            if operands.arrays[need.array].as_ref().is_some_and(|storage| self.is_lost(storage, &extent)) {
                fail!(
                    GradientError,
                    "\n{}the gradient needs the values that its ti.ad.grad_replaced function left in `{}`, and {LOST}",
                    operands.quote(py, need.site),
                    operands.name(need.array)
                );
            }
        }
        Ok(())
    }
}
