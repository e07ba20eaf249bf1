//! `@ti.kernel`: finds or builds the specialisation that fits Python's present state, and launches it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use fieldnote_frontend::error::contain_panics;
use fieldnote_frontend::fail;
use fieldnote_frontend::guards::{Register, Roots, Storages};
use fieldnote_frontend::lower::{self, Lowered};
use fieldnote_frontend::math::{Num, Shape};
use fieldnote_frontend::objects::{Function, Matrix, Role, pickling};
use fieldnote_frontend::session::{self, Engine, raise};
use fieldnote_frontend::types::Type;
use fieldnote_frontend::value::Val;
use fieldnote_ir::{Const, Storage};
use fieldnote_runtime::{Error, Provenance};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use super::gradient::{self, Derivable, Operands};
use super::launch::{Memories, Specialisation};
use super::reports::Origin;
use super::reports::unless_interrupted;
use super::signature::Arguments;

type Any<'py> = Bound<'py, PyAny>;

/// A kernel keeps this many specialisations.
const KEPT: usize = 256;
/// Of those, this many may be for earlier values of globals, which seldom come back.
const KEPT_FOR_OLD_GLOBALS: usize = 8;

/// The specialisations for one engine. A launch works on a snapshot, since checking guards may run Python code.
#[derive(Default)]
struct Variants {
    generation: u64,
    all: Vec<Arc<Specialisation>>,
}

/// Why a specialisation does not fit a launch.
#[derive(Clone, Copy)]
enum Miss {
    Guard(Register),
    Signature,
    Overlap,
}

/// What `%kernels` shows of the last build.
#[derive(Clone, IntoPyObject)]
struct Build {
    /// What changed, as the user would write it. If nothing did, `reason` says why.
    changed: Option<String>,
    reason: &'static str,
    cell: Option<u64>,
    previous_cell: Option<u64>,
    seconds: f64,
    /// For each task: its line, whether it is a loop, and where its code came from.
    tasks: Vec<(u32, bool, &'static str)>,
}

#[pyclass(frozen, extends = Function, module = "fieldnote._core")]
pub struct Kernel {
    variants: Mutex<Arc<Variants>>,
    /// The numbers that have been seen to change, which are passed at each launch from then on.
    changing: Mutex<Vec<String>>,
    last: AtomicUsize,
    launches: AtomicU64,
    builds: AtomicU64,
    build: Mutex<Option<Build>>,
}

/// The count, and the total, least and greatest seconds, of the launches of each kernel.
type Times = BTreeMap<String, (u64, f64, f64, f64)>;

static TIMES: Mutex<Times> = Mutex::new(BTreeMap::new());

#[pyfunction]
pub fn kernel_times(clear: bool) -> Times {
    if clear { std::mem::take(&mut TIMES.lock()) } else { TIMES.lock().clone() }
}

/// Everything that one launch gathers.
#[derive(Default)]
struct Call {
    arguments: Arguments,
    /// How many of the parameters come from the arguments. Live numbers follow.
    given: usize,
    storages: Storages,
    memories: Memories,
}

impl Call {
    #[inline]
    fn fits(&mut self, roots: &Roots, candidate: &Specialisation) -> PyResult<Option<Miss>> {
        if candidate.signatures[..] != self.arguments.signatures[..] {
            return Ok(Some(Miss::Signature));
        }
        self.arguments.params.truncate(self.given);
        if let Some(step) = session::on_behalf_of_kernel(|| {
            candidate.guards.check(roots, &mut self.storages, &mut self.arguments.params)
        })? {
            return Ok(Some(Miss::Guard(step)));
        }
        self.memories.gather(roots.kernel.py(), &candidate.bindings, &self.storages, &self.arguments)?;
        Ok((!self.memories.has_groups(&candidate.groups)).then_some(Miss::Overlap))
    }
}

impl Kernel {
    fn call<'py>(
        this: &Bound<'py, Kernel>,
        receiver: Option<&Any<'py>>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
        is_gradient: bool,
    ) -> PyResult<Any<'py>> {
        let (py, function) = (this.py(), this.as_super());
        if session::in_kernel() {
            fail!(TaichiSyntaxError, "Kernels cannot call other kernels. Make the inner one a @ti.func.");
        }
        let (given, mut args) = (args, SmallVec::<[Any; 8]>::new());
        if let Some(receiver) = receiver {
            args.push(receiver.clone());
        }
        given.iter().for_each(|arg| args.push(arg));
        if keywords.is_some() || args.len() != function.get().params.len() {
            let names: Vec<_> = function.get().params.iter().map(|param| param.name.bind(py).clone()).collect();
            let keywords = keywords
                .into_iter()
                .flatten()
                .filter_map(|(key, value)| Some((key.cast_into::<PyString>().ok()?, value)));
            let slots = Function::arrange(&names, args, keywords)?.into_iter().enumerate();
            args = slots
                .map(|(position, arg)| arg.map_or_else(|| function.get().default(py, position), Ok))
                .collect::<PyResult<_>>()?;
        }
        let (engine, roots, kernel) = (session::current(py)?, Roots { kernel: function, args: &args }, this.get());
        let mut call = Call::default();
        call.arguments.read(function.get(), &args)?;
        call.given = call.arguments.params.len();
        let chosen = kernel.choose(&engine, &roots, &mut call)?;
        // The GIL orders launches, so a count needs no locked instruction.
        let count = kernel.launches.load(Relaxed) + 1;
        kernel.launches.store(count, Relaxed);
        chosen.used.store(count, Relaxed);
        let began = engine.profile.then(Instant::now);
        if !is_gradient && fieldnote_frontend::gradient::is_any_watched() {
            gradient::note_launch(&roots, &chosen, &call.arguments.params, &call.storages)?;
        }
        let results = if is_gradient || gradient::is_active() {
            let operands = Operands::new(&roots, chosen, call.arguments, call.storages)?;
            if is_gradient {
                return gradient::launch_gradient(py, &engine, operands).map(|()| py.None().into_bound(py));
            }
            gradient::launch(this, &args, &engine, operands)?
        } else {
            chosen.launch(py, &engine, &call.arguments, &mut call.memories)?
        };
        if let Some(seconds) = began.map(|began| began.elapsed().as_secs_f64()) {
            let name = function.get().source(py)?.name.clone();
            let mut times = TIMES.lock();
            let time = times.entry(name).or_insert((0, 0.0, f64::INFINITY, 0.0));
            *time = (time.0 + 1, time.1 + seconds, time.2.min(seconds), time.3.max(seconds));
        }
        result(py, function.get(), &results)
    }

    #[inline]
    fn choose(&self, engine: &Engine, roots: &Roots, call: &mut Call) -> PyResult<Arc<Specialisation>> {
        let variants = self.variants.lock().clone();
        let all = if variants.generation == engine.generation { &variants.all[..] } else { &[] };
        let previous = all.get(self.last.load(Relaxed));
        let guess = previous.map_or(0, |previous| previous.successor.load(Relaxed));
        let mut misses = Vec::new();
        for position in (guess..all.len()).take(1).chain((0..all.len()).rev().filter(|&position| position != guess)) {
            match call.fits(roots, &all[position])? {
                Some(miss) => misses.push((&all[position], miss)),
                None => {
                    previous.inspect(|previous| previous.successor.store(position, Relaxed));
                    self.last.store(position, Relaxed);
                    return Ok(all[position].clone());
                }
            }
        }
        unless_interrupted(roots.kernel.py(), || self.rebuild(engine, roots, call, misses))
    }

    #[cold]
    fn rebuild(
        &self,
        engine: &Engine,
        roots: &Roots,
        call: &mut Call,
        mut misses: Vec<(&Arc<Specialisation>, Miss)>,
    ) -> PyResult<Arc<Specialisation>> {
        let (py, began) = (roots.kernel.py(), Instant::now());
        misses.sort_by_key(|(old, _)| std::cmp::Reverse(old.used.load(Relaxed)));
        let mut changing = self.changing.lock().clone();
        if let Some((old, Miss::Guard(_))) = misses.first() {
            changing.extend(session::on_behalf_of_kernel(|| old.guards.changed_numbers(roots))?);
            changing.sort_unstable();
            changing.dedup();
            self.changing.lock().clone_from(&changing);
        }
        let built = Arc::new(unless_interrupted(py, || specialise(engine, roots, call, &changing))?);
        let seconds = began.elapsed().as_secs_f64();

        let (changed, reason) = match misses.first() {
            Some((old, Miss::Guard(step))) => (Some(old.guards.spell(*step, roots.kernel)), "changed"),
            Some((_, Miss::Signature)) => (None, "an array of another type or layout"),
            Some((_, Miss::Overlap)) => (None, "its arrays overlap in another way"),
            None if self.builds.load(Relaxed) > 0 => (None, "ti.init was called"),
            None => (None, "first call"),
        };
        let task = |report: &fieldnote_runtime::TaskReport| {
            let line = built.origin.sites.stack(report.site).first().map_or(0, |location| location.line());
            let source = match report.provenance {
                Provenance::Memory => "memory",
                Provenance::Disk => "disk",
                Provenance::Compiled => "compiled",
            };
            (line, report.is_loop, source)
        };
        let cell = fieldnote_frontend::foreign::loaded(py, "fieldnote.cells")
            .map(|cells| cells.call_method0("current")?.extract())
            .transpose()?
            .flatten();
        let previous_cell = self.build.lock().as_ref().and_then(|build| build.cell);
        *self.build.lock() = Some(Build {
            changed,
            reason,
            cell,
            previous_cell,
            seconds,
            tasks: built.executable.reports.iter().map(task).collect(),
        });
        self.builds.fetch_add(1, Relaxed);

        let mut old_globals = 0;
        misses.retain(|(old, miss)| {
            let is_old_global = matches!(miss, Miss::Guard(step) if !old.guards.depends_on_argument(*step));
            old_globals += usize::from(is_old_global);
            !is_old_global || old_globals <= KEPT_FOR_OLD_GLOBALS
        });
        let mut all: Vec<_> = misses.iter().take(KEPT - 1).rev().map(|(old, _)| Arc::clone(old)).collect();
        built.successor.store(all.len(), Relaxed);
        self.last.store(all.len(), Relaxed);
        all.push(built.clone());
        let replaced =
            std::mem::replace(&mut *self.variants.lock(), Arc::new(Variants { generation: engine.generation, all }));
        drop(replaced);
        Ok(built)
    }
}

fn specialise(engine: &Engine, roots: &Roots, call: &mut Call, changing: &[String]) -> PyResult<Specialisation> {
    let py = roots.kernel.py();
    let Lowered { mut program, sites, guards, bindings, storages } =
        lower::lower(roots, &call.arguments.signatures, changing, engine.debug)?;
    call.arguments.params.truncate(call.given);
    call.arguments.params.extend(guards.formulas.params(&guards.formulas.numbers()));
    let (bindings, names): (Vec<_>, _) = bindings.into_iter().unzip();
    call.memories.gather(py, &bindings, &storages, &call.arguments)?;
    let groups = call.memories.groups();
    let globals = program.arrays.values_mut().filter(|array| array.storage != Storage::Local);
    globals.zip(&groups).for_each(|(array, &group)| array.storage = Storage::Global { group });
    if engine.print_ir {
        py.import("builtins")?.call_method1("print", (program.to_string(),))?;
    }
    let (origin, derivable) = (Arc::new(Origin { sites, names }), Derivable::new(&program));
    call.storages = storages;
    let (program, parts) = call.memories.expand(program, &[], engine)?;
    let executable = py.detach(|| engine.session.compile(program, origin.clone())).map_err(|error| match error {
        Error::Refused(refusal) => lower::locate(py, raise(error), &origin.sites, refusal.site()),
        _ => raise(error),
    })?;
    for &site in &executable.races {
        let text = format!(
            "a parallel loop runs in order, since its iterations would race to read and assign one element:\n{}\
             Use a variable of the loop's own or an atomic, or put ti.loop_config(serialize=True) before the loop.",
            origin.sites.describe(py, site)?
        );
        py.import("warnings")?.call_method1("warn", (text,))?;
    }
    let (signatures, (used, successor)) = (call.arguments.signatures.to_vec(), Default::default());
    Ok(Specialisation { guards, signatures, bindings, groups, executable, parts, origin, derivable, used, successor })
}

/// The Python value of what a kernel yielded.
#[inline]
fn result<'py>(py: Python<'py>, function: &Function, results: &[Const]) -> PyResult<Any<'py>> {
    let Some(class) = function.return_type(py)? else { return Ok(py.None().into_bound(py)) };
    let mut results = results.iter().map(|&result| Num::from(result));
    match (class.build(&mut |_| results.next().expect("the kernel yields its type"))?, class) {
        (Val::Mat(mat), Type::Numeric(ty, Shape::Vector(_) | Shape::Matrix(..))) => {
            Matrix::wrap(py, std::rc::Rc::unwrap_or_clone(mat), Some(ty))
        }
        (value, _) => value.to_python(py),
    }
}

#[pymethods]
impl Kernel {
    #[staticmethod]
    fn decorate<'py>(function: &Any<'py>) -> PyResult<Bound<'py, Kernel>> {
        let (variants, changing, last, launches, builds, build) = Default::default();
        let base = PyClassInitializer::from(Function::define(function, Role::Kernel)?);
        let kernel = Function::create(
            function.py(),
            base.add_subclass(Kernel { variants, changing, last, launches, builds, build }),
        )?;
        Function::document(kernel.as_super())?;
        Ok(kernel)
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Any<'py>> {
        contain_panics(|| Kernel::call(this, None, args, keywords, false))
    }

    fn __get__<'py>(this: Bound<'py, Self>, instance: Option<Any<'py>>, _owner: &Any) -> PyResult<Any<'py>> {
        let Some(receiver) = instance else { return Ok(this.into_any()) };
        Ok(Bound::new(this.py(), BoundKernel { kernel: this.unbind(), receiver: receiver.unbind() })?.into_any())
    }

    /// Takes the kernel's arguments, and adds to the gradients of what it reads, given those of what it writes.
    #[pyo3(signature = (*args, **keywords))]
    fn grad<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Any<'py>> {
        contain_panics(|| Kernel::call(this, None, args, keywords, true))
    }

    /// The counts of launches, builds and living specialisations, and the last build.
    #[getter]
    fn _history(&self) -> (u64, u64, usize, Option<Build>) {
        (
            self.launches.load(Relaxed),
            self.builds.load(Relaxed),
            self.variants.lock().all.len(),
            self.build.lock().clone(),
        )
    }
}

#[pyclass(frozen, module = "fieldnote._core")]
pub struct BoundKernel {
    #[pyo3(get, name = "__func__")]
    kernel: Py<Kernel>,
    #[pyo3(get, name = "__self__")]
    receiver: Py<PyAny>,
}

#[pymethods]
impl BoundKernel {
    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Any<'py>> {
        let py = args.py();
        contain_panics(|| Kernel::call(self.kernel.bind(py), Some(self.receiver.bind(py)), args, keywords, false))
    }

    #[pyo3(signature = (*args, **keywords))]
    fn grad<'py>(&self, args: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Any<'py>> {
        let py = args.py();
        contain_panics(|| Kernel::call(self.kernel.bind(py), Some(self.receiver.bind(py)), args, keywords, true))
    }

    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Any<'py>> {
        self.kernel.bind(name.py()).getattr(name)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (pickling(py, "bind")?, (&self.kernel, &self.receiver)).into_pyobject(py)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.kernel)?;
        visit.call(&self.receiver)
    }
}
