//! A tape cannot bring back which cells of a sparse field were active, so it checks that they are the same.

use fieldnote_frontend::fail;
use fieldnote_passes::autodiff::Footprint;
use pyo3::prelude::*;

use super::super::variants::Operands;

/// For each sparse array of a launch, by its position.
pub(super) struct Cells {
    deactivations: Vec<(usize, u64)>,
    /// Of the nodes whose activity the gradient reads. With no deactivation, the count tells all.
    counts: Vec<(usize, u64)>,
}

impl Cells {
    pub fn before_launch(operands: &Operands) -> Cells {
        let arrays = operands.arrays.iter().enumerate();
        let deactivations =
            arrays.filter_map(|(position, it)| Some((position, it.as_ref()?.member()?.deactivations())));
        Cells { deactivations: deactivations.collect(), counts: Vec::new() }
    }

    /// One loop of a kernel often activates the cells that the next one visits.
    pub fn after_launch(mut self, py: Python, operands: &Operands, footprint: &Footprint) -> PyResult<Cells> {
        for &(position, _) in &self.deactivations {
            if footprint.needs.iter().any(|need| need.array == position) {
                self.counts.extend(count(py, operands, position)?.map(|count| (position, count)));
            }
        }
        Ok(self)
    }

    pub fn require_unchanged(&self, py: Python, operands: &Operands) -> PyResult<()> {
        let now = Cells::before_launch(operands).deactivations;
        if let Some((&(position, _), _)) = self.deactivations.iter().zip(now).find(|(then, now)| *then != now) {
            let name = operands.name(position);
            fail!(GradientError, "cells of `{name}` were deactivated while the tape needed them; do so after the tape");
        }
        for &(position, then) in &self.counts {
            if count(py, operands, position)? != Some(then) {
                fail!(
                    GradientError,
                    "a kernel on the tape visited the active cells of a sparse field, and more were activated later, \
                     so its gradient would visit those too. Activate them first, or give the later writes a node of \
                     their own."
                );
            }
        }
        Ok(())
    }
}

fn count(py: Python, operands: &Operands, position: usize) -> PyResult<Option<u64>> {
    let Some(storage) = &operands.arrays[position] else { return Ok(None) };
    storage.member().filter(|it| it.is_activity()).map(|it| it.count_active(py, storage)).transpose()
}
