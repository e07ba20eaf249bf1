//! Which arrays of a launch have derivatives. A field with none gets a hidden one once it holds values that depend on
//! a field that has one, unless its kernel shows that it was left out on purpose.

use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::Mode;
use fieldnote_frontend::lower::Binding;
use pyo3::prelude::*;

use super::Journal;
use crate::engine::gradient::variants::{Operands, Slots};
use crate::engine::gradient::{key, warn};
use crate::engine::signature::ArrayArgument;

impl Journal {
    /// The derivative of each array of a launch that has or now needs one.
    pub(super) fn activate(&mut self, py: Python, operands: &Operands) -> PyResult<Slots> {
        let mut derivatives: Slots = operands.arrays.iter().map(|it| self.derivative(it.as_ref()?)).collect();
        let (analysis, reached) = (operands.analysis(), self.reach(py, operands, &derivatives)?);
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
                Some(storage) => {
                    let is_cut_off = self.records.get(&key(storage)).is_some_and(|record| record.is_cut_off);
                    if is_loaded && is_cut_off {
                        self.warn_of_constant(py, name, "a ti.ad.grad_replaced function wrote it")?;
                    }
                    if !reached[position] {
                        continue;
                    }
                    let (option, record) = (self.option(), self.record(storage));
                    derivatives[position]
                        .get_or_insert_with(|| record.hidden.get_or_insert_with(|| storage.twin()).clone());
                    if is_loaded && record.hidden.is_some() && !std::mem::replace(&mut record.is_read, true) {
                        let text = format!(
                            "the derivative passes through `{name}`, which lacks {option}. Taichi would treat it as a \
                             constant: for that, write ti.stop_grad({name}) where it is read. To keep the true \
                             derivative, give it {option}."
                        );
                        warn(py, &text)?;
                    }
                }
                None => self.follow_foreign(operands, position, reached[position])?,
            }
        }
        Ok(derivatives)
    }

    /// Which arrays are active after a launch.
    ///
    /// The only reason to give a derivative to a scratch field is to let one through. So a kernel with scratch fields
    /// of both kinds has chosen between them, as do programs that hold an element's volume fixed while they vary its
    /// shape.
    fn reach(&self, py: Python, operands: &Operands, derivatives: &Slots) -> PyResult<Vec<bool>> {
        let (analysis, active) = (operands.analysis(), Vec::from_iter(derivatives.iter().map(Option::is_some)));
        let everywhere = analysis.spread(active.clone(), vec![true; active.len()]);
        let scratch = || operands.arrays.iter().enumerate().filter(|(position, _)| analysis.scratch[*position]);
        let chosen = scratch().find(|(_, array)| array.as_ref().is_some_and(|it| it.derivatives.has(self.mode)));
        let Some((chosen, _)) = chosen else { return Ok(everywhere) };
        let mut open = vec![true; active.len()];
        for (position, _) in scratch().filter(|&(at, array)| array.is_some() && everywhere[at] && !active[at]) {
            open[position] = false;
            if analysis.loaded[position] {
                let reason = format!("the kernel's other scratch field, `{}`, has it", operands.name(chosen));
                self.warn_of_constant(py, operands.name(position), &reason)?;
            }
        }
        Ok(analysis.spread(active, open))
    }

    /// Refuses to read active values back from another library's array.
    fn follow_foreign(&mut self, operands: &Operands, position: usize, is_reached: bool) -> PyResult<()> {
        let Binding::Argument(number) = operands.original.bindings[position] else { return Ok(()) };
        let ArrayArgument::Host(host) = &operands.arguments.arrays[number] else { return Ok(()) };
        let range = host.view.range();
        if is_reached && !self.tainted.contains(&range) {
            self.tainted.push(range.clone());
        }
        if operands.analysis().loaded[position]
            && self.tainted.iter().any(|it| it.start < range.end && range.start < it.end)
        {
            fail!(
                GradientError,
                "the gradient would have to pass through `{}`, which is another library's array; use a field or a \
                 ti.ndarray",
                operands.name(position)
            );
        }
        Ok(())
    }

    /// A gradient of the user's can neither read nor add to a hidden one.
    pub(super) fn activate_replaced(&mut self, py: Python, operands: &Operands) -> PyResult<()> {
        let active =
            |array: &Option<_>| array.as_ref().is_some_and(|it: &std::sync::Arc<_>| self.derivative(it).is_some());
        let (analysis, active) = (operands.analysis(), Vec::from_iter(operands.arrays.iter().map(active)));
        let reached = analysis.spread(active.clone(), vec![true; active.len()]);
        for (position, array) in operands.arrays.iter().enumerate() {
            let Some(storage) = array.as_ref().filter(|it| reached[position] && !it.derivatives.has(self.mode)) else {
                continue;
            };
            if active[position] && analysis.loaded[position] {
                self.warn_of_constant(py, operands.name(position), "a ti.ad.grad_replaced function reads it")?;
            }
            self.record(storage).is_cut_off |= !active[position] && !storage.derivatives.is_derivative();
        }
        Ok(())
    }

    /// Drops the hidden derivatives that nothing reads, which stay zero.
    pub(super) fn prune(&self, operands: &Operands, derivatives: &mut Slots) {
        for (array, derivative) in operands.arrays.iter().zip(derivatives) {
            let record = array.as_ref().and_then(|storage| self.records.get(&key(storage)));
            derivative.take_if(|_| record.is_some_and(|record| record.hidden.is_some() && !record.is_read));
        }
    }

    fn option(&self) -> &'static str {
        if self.mode == Mode::Reverse { "needs_grad=True" } else { "needs_dual=True" }
    }

    fn warn_of_constant(&self, py: Python, name: &str, reason: &str) -> PyResult<()> {
        let option = self.option();
        let text = format!(
            "`{name}` counts as a constant, since it lacks {option} and {reason}. If that is meant, write \
             ti.stop_grad({name}) where it is read. For the true derivative, give it {option}."
        );
        warn(py, &text)
    }
}
