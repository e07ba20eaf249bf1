//! Says where the memory has gone, when there is no more.

use std::sync::Arc;

use fieldnote_runtime::size_text;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::tuple_text;
use crate::objects::FieldBase;
use crate::storage::{self, Storage};

const LISTED: usize = 5;

/// A line for each of the largest living fields, under a heading, or nothing if there are none.
pub fn largest_fields(py: Python) -> String {
    let sized = |storage: Arc<Storage>| Some((storage.allocated()?.memory().ok()?.bytes(), storage));
    let mut living: Vec<_> = storage::living().into_iter().filter_map(sized).collect();
    living.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    let line = |(bytes, storage): &(u64, Arc<Storage>)| {
        let name = name_of(py, storage).ok().flatten().map_or(String::new(), |name| format!("`{name}`, "));
        let shape = tuple_text(&storage.allocated()?.layout().shape);
        Some(format!("\n  {}: {name}{} of shape {shape}", size_text((*bytes).into()), storage.ty))
    };
    let lines: String = living.iter().take(LISTED).filter_map(line).collect();
    if lines.is_empty() { lines } else { format!(". The largest living fields are:{lines}") }
}

/// The name of a global variable that holds the field, in the running code or in what called it.
fn name_of(py: Python, storage: &Arc<Storage>) -> PyResult<Option<String>> {
    let mut frame = py.import("sys")?.call_method0("_getframe")?;
    while !frame.is_none() {
        // The package's own variables mean nothing to the user.
        let globals = frame.getattr("f_globals")?.cast_into::<PyDict>()?;
        let module = globals.get_item("__name__")?.map(|name| name.to_string()).unwrap_or_default();
        if module.split('.').next() != Some("fieldnote") {
            for (name, value) in globals.copy()? {
                let held = value.cast::<FieldBase>().ok().and_then(|field| field.get().storage().ok());
                if held.is_some_and(|held| Arc::ptr_eq(held, storage)) {
                    return Ok(Some(name.to_string()));
                }
            }
        }
        frame = frame.getattr("f_back")?;
    }
    Ok(None)
}
