//! Leaves a forked child a working engine, whatever the parent's other threads were doing.

use std::cell::RefCell;
use std::sync::RwLockWriteGuard;

use fieldnote_frontend::session::{self, Engine};
use fieldnote_runtime::pause_compilation;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

thread_local! {
    static PAUSE: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Another thread that forks may hold the pause, and need the interpreter before it lets go.
#[pyfunction]
fn before(py: Python) {
    py.detach(|| PAUSE.set(Some(pause_compilation())));
}

#[pyfunction]
fn in_parent() {
    PAUSE.take();
}

/// The threads that were launching, or waiting to, are gone, and would keep the old session's turn for ever.
#[pyfunction]
fn in_child() {
    PAUSE.take();
    if let Some(old) = session::existing() {
        session::replace(Some(Engine { session: old.session.for_child(), ..*old }));
    }
}

pub fn register(py: Python) -> PyResult<()> {
    let hooks = [
        ("before", wrap_pyfunction!(before, py)?),
        ("after_in_parent", wrap_pyfunction!(in_parent, py)?),
        ("after_in_child", wrap_pyfunction!(in_child, py)?),
    ];
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?)).map(drop)
}
