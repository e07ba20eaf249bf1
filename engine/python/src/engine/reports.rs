//! Hands a kernel's prints to `sys.stdout`, and raises its fault with the user's lines in the traceback.

use std::sync::atomic::Ordering::Relaxed;

use fieldnote_frontend::error::*;
use fieldnote_frontend::session::interruption;
use fieldnote_frontend::sites::{Note, Sites};
use fieldnote_frontend::storage::out_of_bounds;
use fieldnote_ir::{Cause, MAX_CALL_DEPTH};
use fieldnote_runtime::interrupt;
use fieldnote_runtime::{Event, Reports};
use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;

/// What the runtime hands back with each print and fault.
pub struct Origin {
    pub sites: Sites,
    /// Of each binding.
    pub names: Vec<String>,
}

fn origin(event: &Event) -> &Origin {
    event.origin.downcast_ref().expect("kernels are compiled with this origin")
}

pub fn deliver(py: Python, reports: Reports) -> PyResult<()> {
    if reports.fault.is_some() {
        super::gradient::note_fault();
    }
    let lines = reports.prints.iter().map(|print| origin(print).sites.message(py, print.site, &print.values));
    let mut text = lines.collect::<PyResult<String>>()?;
    if reports.dropped_prints > 0 {
        text += &format!("[{} more prints were dropped]\n", reports.dropped_prints);
    }
    if !text.is_empty() {
        let end = pyo3::types::IntoPyDict::into_py_dict([("end", "")], py)?;
        py.import("builtins")?.call_method("print", (text,), Some(&end))?;
    }
    reports.fault.map_or(Ok(()), |(cause, event)| Err(fault(py, cause, &event)?))
}

fn bounds_message(event: &Event) -> String {
    let (origin, values) = (origin(event), Vec::from_iter(event.values.iter().map(|value| value.as_int())));
    let (indices, extents) = values.split_at(values.len() / 2);
    let Note::Access(subject) = &origin.sites.sites[event.site].note else {
        return out_of_bounds(indices, extents, &[]);
    };
    let unnamed = if subject.offset.is_empty() { "a vector or matrix" } else { "a shared array" };
    let name = subject.binding.map_or(unnamed.into(), |binding| format!("`{}`", origin.names[binding]));
    let ndim = subject.offset.len().min(indices.len());
    if indices.iter().zip(extents).take(ndim).all(|(index, &extent)| (0..extent).contains(index)) {
        return format!("component {} of {name}", out_of_bounds(&indices[ndim..], &extents[ndim..], &[]));
    }
    let given = Vec::from_iter(indices.iter().zip(&subject.offset).map(|(index, &least)| index + i128::from(least)));
    format!("{} of {name}", out_of_bounds(&given, &extents[..ndim], &subject.offset))
}

fn fault(py: Python, cause: Cause, event: &Event) -> PyResult<PyErr> {
    // A GPU's copies are kernels of the runtime's own, which only an interrupt stops.
    let Some(Origin { sites, .. }) = event.origin.downcast_ref() else { return Ok(interruption(py)) };
    let stack = sites.stack(event.site);
    let place = match stack.last() {
        Some(location) => format!(", at `{}` in {}, line {}", location.excerpt(), location.label(py)?, location.line()),
        None => String::new(),
    };
    let error = match cause {
        Cause::Bounds => OutOfBoundsError::new_err(format!(
            "Out of bound access: {}{place}. With ti.init(check_out_of_bound=False), such reads give zero and such \
             writes are dropped.",
            bounds_message(event)
        )),
        Cause::DivisionByZero => DivisionByZeroError::new_err(format!("integer division or modulo by zero{place}")),
        Cause::NegativeExponent => {
            TaichiRuntimeError::new_err(format!("an integer was raised to a negative power{place}"))
        }
        Cause::Assertion if let Note::Factors(_) = sites.sites[event.site].note => GradientError::new_err(format!(
            "two values of this factorisation coincide{place}, so its vectors have no derivative to pass through a \
             field. Use them in the kernel that computes them, and store what is made of them."
        )),
        Cause::Assertion => TaichiAssertionError::new_err(sites.message(py, event.site, &event.values)?),
        Cause::Capacity => TaichiRuntimeError::new_err(match event.values.first() {
            Some(most) => format!("cannot append to a full list, which holds {} items at most{place}", most.as_int()),
            None => format!("{}{place}", fieldnote_frontend::sparse::POOL_FULL),
        }),
        Cause::Recursion => {
            let most = event.values.first().map_or(MAX_CALL_DEPTH.into(), |most| most.as_int());
            PyRecursionError::new_err(format!("calls are nested more than {most} deep{place}"))
        }
        Cause::LoopCutShort => TaichiRuntimeError::new_err(format!(
            "the driver ended a loop before it was done{place}. Mesa's software drivers let a \
             thread run 65,535 iterations in all; ti.cpu has no such limit."
        )),
        Cause::Interrupted => interruption(py),
    };
    let frames: Vec<_> =
        stack.iter().map(|location| (&location.source.file, &location.source.name, location.line())).collect();
    py.import("fieldnote._source")?.call_method1("add_frames", (error.value(py), frames))?;
    Ok(PyErr::from_value(error.into_value(py).into_bound(py).into_any()))
}

/// Fails if an interrupt comes during `work`. Python raises one wherever it next looks, and some of those places, such
/// as the formatting of an object, can only drop it.
pub fn unless_interrupted<T>(py: Python, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    interrupt::watching(|| {
        let result = py.check_signals().and_then(|()| work())?;
        if interrupt::count().load(Relaxed) == interrupt::baseline() { Ok(result) } else { Err(interruption(py)) }
    })
}
