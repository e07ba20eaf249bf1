//! Launches that take part in differentiation: `kernel.grad`, and those inside `ti.ad.Tape` or `ti.ad.FwdMode`.

mod journal;
mod variants;

use std::cell::RefCell;
use std::sync::Arc;

use fieldnote_frontend::error::contain_panics;
use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::{BEFORE_WRITE, Mode};
use fieldnote_frontend::objects::FieldBase;
use fieldnote_frontend::session::{self, Engine};
use fieldnote_frontend::storage::Storage;
use fieldnote_ir::Const;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;

use journal::{Journal, Role};
pub use variants::{Derivable, Operands};

type Results = SmallVec<[Const; 4]>;

/// The tape or the forward mode that this thread is inside.
struct Context {
    journal: Arc<Mutex<Journal>>,
    /// Gets each kernel that is differentiated, with its arguments.
    calls: Py<PyList>,
    role: Role,
}

thread_local! {
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

#[inline]
pub fn is_active() -> bool {
    CONTEXT.with_borrow(Option::is_some)
}

/// Launches a kernel inside the context.
pub fn launch(kernel: &Bound<PyAny>, args: &[Bound<PyAny>], engine: &Engine, operands: Operands) -> PyResult<Results> {
    let py = kernel.py();
    let (journal, calls, role) = CONTEXT.with_borrow(|context| {
        let context = context.as_ref().expect("the caller checked");
        (context.journal.clone(), context.calls.bind(py).clone(), context.role)
    });
    let Some(mut journal) = journal.try_lock() else { fail!(GradientError, "the tape is in use") };
    let results = journal.launch(py, engine, operands, role)?;
    if role == Role::Derived {
        calls.append((kernel, PyTuple::new(py, args)?))?;
    }
    Ok(results)
}

/// Runs `kernel.grad`.
pub fn launch_gradient(py: Python, engine: &Engine, operands: Operands) -> PyResult<()> {
    Journal::new(Mode::Reverse, false, engine).launch_gradient(py, engine, operands)
}

/// Tells the tape of a fault that a GPU reports after the launch has returned.
pub fn note_fault() {
    CONTEXT.with_borrow(|context| context.as_ref()?.journal.try_lock().map(|mut journal| journal.has_failed = true));
}

fn set_role(role: Role) {
    CONTEXT.with_borrow_mut(|context| context.as_mut().map(|context| context.role = role));
}

fn before_write(py: Python, storage: &Storage, offset: Option<i64>) -> PyResult<()> {
    let Some(journal) = CONTEXT.with_borrow(|context| Some(context.as_ref()?.journal.clone())) else { return Ok(()) };
    let Some(mut journal) = journal.try_lock() else { fail!(GradientError, "the tape is in use") };
    journal.before_write(py, &*session::current(py)?, storage, offset)
}

/// The engine's side of `ti.ad.Tape` and `ti.ad.FwdMode`.
#[pyclass(frozen, module = "fieldnote._core")]
struct Recorder(Arc<Mutex<Journal>>);

impl Recorder {
    fn with<T>(&self, work: impl FnOnce(&mut Journal) -> PyResult<T>) -> PyResult<T> {
        let Some(mut journal) = self.0.try_lock() else { fail!(GradientError, "the tape is in use") };
        contain_panics(|| work(&mut journal))
    }
}

#[pymethods]
impl Recorder {
    /// Starts to follow this thread's launches.
    #[new]
    fn new(calls: Bound<PyList>, forward: bool, validates: bool) -> PyResult<Self> {
        let mode = if forward { Mode::Forward } else { Mode::Reverse };
        let journal = Arc::new(Mutex::new(Journal::new(mode, validates, &*session::current(calls.py())?)));
        CONTEXT.set(Some(Context { journal: journal.clone(), calls: calls.unbind(), role: Role::Derived }));
        Ok(Recorder(journal))
    }

    fn stop(&self) {
        CONTEXT.take();
    }

    /// Leaves launches out of the derivative, and says whether the user gives a gradient for them.
    fn pause(&self, is_replaced: bool) {
        set_role(if is_replaced { Role::Replaced } else { Role::Constant });
    }

    fn resume(&self) {
        set_role(Role::Derived);
    }

    /// The present position on the tape.
    fn mark(&self) -> PyResult<usize> {
        self.with(|journal| Ok(journal.len()))
    }

    /// Runs the backward pass down to a position, and leaves fields as they were there.
    fn unwind(&self, py: Python, mark: usize) -> PyResult<()> {
        self.with(|journal| journal.unwind(py, &*session::current(py)?, mark))
    }

    /// Gives fields their last values again, and lets go of all that was recorded.
    fn finish(&self, py: Python) -> PyResult<()> {
        self.with(|journal| journal.finish(py, &*session::current(py)?))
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
    BEFORE_WRITE.get_or_init(|| before_write);
    module.add_class::<Recorder>()?;
    module.add_function(wrap_pyfunction!(link_derivative, module)?)
}
