//! Launches that take part in differentiation: `kernel.grad`, and those inside `ti.ad.Tape` or `ti.ad.FwdMode`.

mod history;
mod journal;
mod variants;

use std::cell::RefCell;
use std::sync::Arc;

use fieldnote_frontend::error::contain_panics;
use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::{BEFORE_READ, BEFORE_WRITE, Mode, observe_reads};
use fieldnote_frontend::guards::{Roots, Storages};
use fieldnote_frontend::objects::FieldBase;
use fieldnote_frontend::session::{self, Engine};
use fieldnote_frontend::storage::Storage;
use fieldnote_ir::Const;
use fieldnote_passes::autodiff::Extent;
use fieldnote_runtime::Layout;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;

use super::launch::Specialisation;
use journal::{Journal, Role};
pub use variants::{Derivable, Operands};

type Results = SmallVec<[Const; 4]>;

/// The tape or the forward mode that this thread is inside.
#[derive(Clone)]
struct Context {
    journal: Arc<Mutex<Journal>>,
    /// Gets each kernel that is differentiated, with its arguments.
    calls: Option<Arc<Py<PyList>>>,
    role: Role,
}

thread_local! {
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

#[inline]
pub fn is_active() -> bool {
    CONTEXT.with_borrow(Option::is_some)
}

/// Does nothing outside a context.
fn with_journal<T>(work: impl FnOnce(&mut Journal, &Context) -> PyResult<T>) -> PyResult<Option<T>> {
    let Some(context) = CONTEXT.with_borrow(Option::clone) else { return Ok(None) };
    context.with(|journal| work(journal, &context)).map(Some)
}

impl Context {
    fn with<T>(&self, work: impl FnOnce(&mut Journal) -> PyResult<T>) -> PyResult<T> {
        let Some(mut journal) = self.journal.try_lock() else { fail!(GradientError, "the tape is in use") };
        contain_panics(|| work(&mut journal))
    }
}

/// Launches a kernel inside the context.
pub fn launch(kernel: &Bound<PyAny>, args: &[Bound<PyAny>], engine: &Engine, operands: Operands) -> PyResult<Results> {
    let py = kernel.py();
    let results = with_journal(|journal, context| {
        let results = journal.launch(py, engine, operands, context.role)?;
        if let (Role::Derived, Some(calls)) = (context.role, &context.calls) {
            calls.bind(py).append((kernel, PyTuple::new(py, args)?))?;
        }
        Ok(results)
    });
    Ok(results?.expect("the caller checked"))
}

/// Runs `kernel.grad`.
pub fn launch_gradient(py: Python, engine: &Engine, operands: Operands) -> PyResult<()> {
    let mut own = Journal::new(Mode::Reverse, false, engine);
    match CONTEXT.with_borrow(Option::clone) {
        Some(context) if context.role == Role::Backward => {
            context.with(|tape| own.launch_gradient(py, engine, operands, Some(tape)))
        }
        _ => own.launch_gradient(py, engine, operands, None),
    }
}

/// Remembers a launch that a later `kernel.grad` may undo, or that may spoil one.
pub fn note_launch(roots: &Roots, kernel: &Arc<Specialisation>, params: &[u64], storages: &Storages) -> PyResult<()> {
    let is_watched = |storage: &Arc<Storage>| storage.derivatives.is_watched();
    if !kernel.signatures.is_empty() || storages.iter().any(is_watched) {
        let arrays = variants::slots(roots, kernel, storages, |_, _| Ok(()))?;
        if arrays.iter().flatten().any(is_watched) {
            history::note_launch(kernel, params, &arrays);
        }
    }
    Ok(())
}

/// Tells the tape of a fault that a GPU reports after the launch has returned.
pub fn note_fault() {
    CONTEXT.with_borrow(|context| context.as_ref()?.journal.try_lock().map(|mut journal| journal.has_failed = true));
}

/// Gives back the context that this thread was in.
fn set_context(context: Option<Context>) -> Option<Context> {
    observe_reads(context.as_ref().is_some_and(|it| matches!(it.role, Role::Replaced | Role::Backward)));
    CONTEXT.replace(context)
}

fn set_role(role: Role) {
    set_context(CONTEXT.take().map(|context| Context { role, ..context }));
}

fn before_read(_: Python, storage: &Storage, offset: Option<i64>) -> PyResult<()> {
    let tell = |journal: &mut Journal, context: &Context| {
        let storage = storage.downgrade().upgrade().expect("it is in use");
        journal.before_read(&storage, locate(&storage.placement()?.layout, offset), context.role)
    };
    with_journal(tell).map(drop)
}

fn before_write(py: Python, storage: &Storage, offset: Option<i64>) -> PyResult<()> {
    if storage.derivatives.is_watched() {
        history::note_write(storage, offset);
    }
    let tell = |journal: &mut Journal, context: &Context| {
        let (storage, engine) = (storage.downgrade().upgrade().expect("it is in use"), session::current(py)?);
        journal.before_write(py, &engine, &storage, locate(&storage.placement()?.layout, offset), context.role)
    };
    with_journal(tell).map(drop)
}

fn key(storage: &Storage) -> usize {
    std::ptr::from_ref(storage) as usize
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

fn warn(py: Python, text: &str) -> PyResult<()> {
    py.import("warnings")?.call_method1("warn", (text,)).map(drop)
}

/// The engine's side of `ti.ad.Tape` and `ti.ad.FwdMode`.
#[pyclass(frozen, module = "fieldnote._core")]
struct Recorder(Context);

#[pymethods]
impl Recorder {
    /// Starts to follow this thread's launches.
    #[new]
    fn new(calls: Bound<PyList>, forward: bool, validates: bool) -> PyResult<Self> {
        let mode = if forward { Mode::Forward } else { Mode::Reverse };
        let journal = Arc::new(Mutex::new(Journal::new(mode, validates, &*session::current(calls.py())?)));
        history::begin_pass();
        let context = Context { journal, calls: None, role: Role::Backward };
        set_context(Some(Context { calls: Some(Arc::new(calls.unbind())), role: Role::Derived, ..context.clone() }));
        Ok(Recorder(context))
    }

    fn stop(&self) {
        set_context(None);
    }

    /// Leaves launches out of the derivative, and says whether the user gives a gradient for them.
    fn pause(&self, is_replaced: bool) {
        set_role(if is_replaced { Role::Replaced } else { Role::Constant });
    }

    fn resume(&self) -> PyResult<()> {
        let is_replaced = CONTEXT.with_borrow(|context| context.as_ref().is_some_and(|it| it.role == Role::Replaced));
        set_role(Role::Derived);
        self.0.with(|journal| {
            if is_replaced {
                journal.end_call();
            }
            Ok(())
        })
    }

    /// Calls a gradient of the user's, at the point that the backward pass has reached.
    fn call(&self, gradient: &Bound<PyAny>) -> PyResult<()> {
        let py = gradient.py();
        let outer = set_context(Some(self.0.clone()));
        let outcome = gradient.call0();
        set_context(outer);
        let restored = self.0.with(|journal| journal.end_gradient(py, &*session::current(py)?));
        outcome.and(restored)
    }

    /// The present position on the tape.
    fn mark(&self) -> PyResult<usize> {
        self.0.with(|journal| Ok(journal.len()))
    }

    /// Runs the backward pass down to a position, and leaves fields as they were there.
    fn unwind(&self, py: Python, mark: usize) -> PyResult<()> {
        self.0.with(|journal| journal.unwind(py, &*session::current(py)?, mark))
    }

    /// Gives fields their last values again, and lets go of all that was recorded.
    fn finish(&self, py: Python) -> PyResult<()> {
        self.0.with(|journal| journal.finish(py, &*session::current(py)?))
    }
}

/// Makes one field the gradient or the dual of another.
#[pyfunction]
fn link_derivative(field: &Bound<FieldBase>, derivative: &Bound<FieldBase>, forward: bool) -> PyResult<()> {
    let mode = if forward { Mode::Forward } else { Mode::Reverse };
    field.get().storage()?.derivatives.set(mode, derivative.get().storage()?.clone());
    Ok(())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    BEFORE_READ.get_or_init(|| before_read);
    BEFORE_WRITE.get_or_init(|| before_write);
    module.add_class::<Recorder>()?;
    module.add_function(wrap_pyfunction!(link_derivative, module)?)
}
