//! The kernels that are derived from one specialisation: one for each mode and each choice of active arrays.

use std::sync::{Arc, OnceLock};

use fieldnote_frontend::error::tuple_text;
use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::Mode;
use fieldnote_frontend::guards::{Roots, Storages};
use fieldnote_frontend::lower::Binding;
use fieldnote_frontend::objects::{FieldBase, Parameter, Passing};
use fieldnote_frontend::session::{Engine, raise};
use fieldnote_frontend::sites::Note;
use fieldnote_frontend::storage::Storage;
use fieldnote_ir::{Program, Site};
use fieldnote_passes::autodiff::{Derivative, Derived, Differentiable, Footprint, Source};
use fieldnote_passes::with_deep_stack;
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::Results;
use crate::engine::buffer::HostArray;
use crate::engine::launch::{Groups, Memories, Specialisation};
use crate::engine::reports::unless_interrupted;
use crate::engine::signature::Arguments;

/// For each global array of a kernel, a storage or none.
pub type Slots = smallvec::SmallVec<[Option<Arc<Storage>>; 8]>;

/// A specialisation's IR, and what has been derived from it.
#[derive(Default)]
pub struct Derivable {
    program: Program,
    analysis: OnceLock<Analysis>,
}

impl Derivable {
    pub fn new(program: &Program) -> Derivable {
        Derivable { program: with_deep_stack(|| program.clone()), analysis: OnceLock::new() }
    }
}

pub struct Analysis {
    kernel: Differentiable,
    pub loaded: Vec<bool>,
    pub scratch: Vec<bool>,
    accesses: OnceLock<Footprint>,
    spreads: Mutex<Vec<[Vec<bool>; 3]>>,
    variants: Mutex<Vec<Arc<Variant>>>,
}

impl Analysis {
    /// See [`Differentiable::accesses`].
    pub fn accesses(&self, engine: &Engine) -> &Footprint {
        self.accesses.get_or_init(|| with_deep_stack(|| self.kernel.accesses(&engine.session.options().compile)))
    }

    /// See [`Differentiable::spread`].
    pub fn spread(&self, active: Vec<bool>, open: Vec<bool>) -> Vec<bool> {
        let mut spreads = self.spreads.lock();
        let position = spreads.iter().position(|known| known[0] == active && known[1] == open).unwrap_or_else(|| {
            let reached = with_deep_stack(|| self.kernel.spread(&active, &open));
            spreads.push([active, open, reached]);
            spreads.len() - 1
        });
        spreads[position][2].clone()
    }

    /// Whether what is written to an array depends on another that is active.
    pub fn is_fed(&self, position: usize, active: &[bool]) -> bool {
        let others = active.iter().enumerate().map(|(at, &is_active)| is_active && at != position).collect();
        self.spread(others, vec![true; active.len()])[position]
    }

    /// Whether what is read from an array reaches another that is active.
    pub fn feeds(&self, position: usize, active: &[bool]) -> bool {
        let reached = self.spread((0..active.len()).map(|at| at == position).collect(), vec![true; active.len()]);
        (0..active.len()).any(|at| at != position && active[at] && reached[at])
    }
}

impl Specialisation {
    pub fn analysis(&self) -> &Analysis {
        self.derivable.analysis.get_or_init(|| {
            let (mut stops, mut factors) = (Vec::new(), Vec::new());
            for (site, info) in &self.origin.sites.sites {
                match info.note {
                    Note::StopGradient(array) => stops.push((site, array)),
                    Note::Factors(mark) => factors.push((site, mark)),
                    _ => {}
                }
            }
            with_deep_stack(|| {
                let kernel = Differentiable::new(self.derivable.program.clone(), &stops, factors);
                let (accesses, spreads, variants) = Default::default();
                Analysis { loaded: kernel.loaded(), scratch: kernel.scratch(), kernel, accesses, spreads, variants }
            })
        })
    }
}

/// The storage of each global array of a launch. `foreign` is shown each argument that is another library's array.
pub fn slots(
    roots: &Roots,
    kernel: &Specialisation,
    storages: &Storages,
    mut foreign: impl FnMut(&Parameter, &Bound<PyAny>) -> PyResult<()>,
) -> PyResult<Slots> {
    let mut given = Slots::new();
    for (param, arg) in roots.kernel.get().params.iter().zip(roots.args) {
        param.visit(arg, &mut |param, arg| {
            match (&param.passing, arg.cast::<FieldBase>()) {
                (Passing::Array(_), Ok(field)) => given.push(Some(field.get().storage()?.clone())),
                (Passing::Array(_), _) => given.push(foreign(param, arg).map(|()| None)?),
                _ => {}
            }
            Ok(())
        })?;
    }
    let array = |binding: &Binding| match *binding {
        Binding::Field(position) => Some(storages[position].clone()),
        Binding::Argument(number) => given[number].clone(),
    };
    Ok(kernel.bindings.iter().map(array).collect())
}

pub struct Variant {
    mode: Mode,
    derivatives: Vec<Option<Derivative>>,
    /// For each derivative that is in a tree, its identity and revision.
    members: Vec<(u64, usize)>,
    derived: Derived,
    pub footprint: Footprint,
    compiled: OnceLock<Specialisation>,
}

/// All that one launch was given.
pub struct Operands {
    pub original: Arc<Specialisation>,
    pub arguments: Arguments,
    storages: Storages,
    /// Other libraries' arrays have none.
    pub arrays: Slots,
    /// Copies of those for the gradient to read, each with its number among the array arguments.
    pub duplicates: Vec<(usize, HostArray)>,
}

impl Operands {
    pub fn new(
        roots: &Roots,
        original: Arc<Specialisation>,
        arguments: Arguments,
        storages: Storages,
    ) -> PyResult<Self> {
        let arrays = slots(roots, &original, &storages, refuse_gradient)?;
        Ok(Operands { original, arguments, storages, arrays, duplicates: Vec::new() })
    }

    pub fn name(&self, position: usize) -> &str {
        &self.original.origin.names[position]
    }

    /// The user's lines, to start or to end a message with.
    pub fn quote(&self, py: Python, site: Site) -> String {
        self.original.origin.sites.describe(py, site).unwrap_or_default()
    }

    pub fn analysis(&self) -> &Analysis {
        self.original.analysis()
    }

    fn describe(&self, position: usize, derivatives: &Slots) -> PyResult<Option<Derivative>> {
        let (Some(array), Some(derivative)) = (&self.arrays[position], &derivatives[position]) else { return Ok(None) };
        let (own, other) = (array.placement()?, derivative.placement()?);
        if (own.layout.ty, &own.layout.shape, &own.offset) != (other.layout.ty, &other.layout.shape, &other.offset) {
            fail!(
                GradientError,
                "`{}` and its derivative must have one type, shape and offset, but their shapes are {} and {}",
                self.name(position),
                tuple_text(&own.layout.shape),
                tuple_text(&other.layout.shape)
            );
        }
        let is_same = |slot: &Option<Arc<Storage>>| slot.as_ref().is_some_and(|it| Arc::ptr_eq(it, derivative));
        let first = self.arrays.iter().chain(derivatives).position(is_same).expect("it is among the derivatives");
        let layout = (own.layout != other.layout).then(|| (other.layout.strides.clone(), other.layout.is_compact()));
        Ok(Some(Derivative { group: self.original.groups.get(first).copied().unwrap_or(first as u32), layout }))
    }

    /// The kernel for these derivatives, which is not compiled until it runs.
    pub fn variant(&self, py: Python, engine: &Engine, mode: Mode, derivatives: &Slots) -> PyResult<Arc<Variant>> {
        let version = |storage: &Arc<Storage>| Some((storage.placed()?.identity, storage.member()?.revision()));
        let members: Vec<_> = derivatives.iter().flatten().filter_map(version).collect();
        let described = (0..derivatives.len()).map(|position| self.describe(position, derivatives));
        let (derivatives, analysis) = (described.collect::<PyResult<Vec<_>>>()?, self.analysis());
        let fits = |variant: &&Arc<Variant>| {
            variant.mode == mode && variant.derivatives == derivatives && variant.members == members
        };
        if let Some(known) = analysis.variants.lock().iter().find(fits) {
            return Ok(known.clone());
        }
        let derive = || match mode {
            Mode::Reverse => analysis.kernel.reverse(&derivatives, &engine.session.options().compile),
            Mode::Forward => analysis.kernel.forward(&derivatives).map(|derived| (derived, Footprint::default())),
        };
        let (derived, footprint) = match py.detach(|| with_deep_stack(derive)) {
            Ok(found) => found,
            Err((obstacle, site)) => fail!(GradientError, "\n{}{obstacle}", self.quote(py, site)),
        };
        let variant = Arc::new(Variant { mode, derivatives, members, derived, footprint, compiled: OnceLock::new() });
        analysis.variants.lock().push(variant.clone());
        Ok(variant)
    }

    pub fn run_original(&self, py: Python, engine: &Engine) -> PyResult<Results> {
        self.run(py, engine, &self.original, &self.storages)
    }

    pub fn run_derived(
        &self,
        py: Python,
        engine: &Engine,
        variant: &Variant,
        derivatives: &Slots,
    ) -> PyResult<Results> {
        let storages = self.storages.iter().chain(derivatives.iter().flatten()).cloned().collect();
        let compiled = match variant.compiled.get() {
            Some(compiled) => compiled,
            None => {
                let built = unless_interrupted(py, || self.compile(py, engine, variant, &storages))?;
                variant.compiled.get_or_init(|| built)
            }
        };
        self.run(py, engine, compiled, &storages)
    }

    fn run(&self, py: Python, engine: &Engine, kernel: &Specialisation, storages: &Storages) -> PyResult<Results> {
        let mut memories = Memories::default();
        memories.gather(py, &kernel.bindings, storages, &self.arguments)?;
        kernel.launch(py, engine, &self.arguments, &mut memories)
    }

    fn compile(&self, py: Python, engine: &Engine, variant: &Variant, storages: &Storages) -> PyResult<Specialisation> {
        let (original, Derived { program, arrays }) = (&self.original, &variant.derived);
        if engine.print_ir {
            py.import("builtins")?.call_method1("print", (program.to_string(),))?;
        }
        let mut next = self.storages.len()..;
        let binding = |source: &Source| match *source {
            Source::Primal(position) => (original.bindings[position], original.groups[position]),
            Source::Derivative(position) => (
                Binding::Field(next.next().expect("the range is endless")),
                variant.derivatives[position].as_ref().expect("the array is active").group,
            ),
        };
        let (bindings, mut groups): (Vec<_>, Groups) = arrays.iter().map(binding).unzip();
        let mut memories = Memories::default();
        memories.gather(py, &bindings, storages, &self.arguments)?;
        let pair = |(own, source): (usize, &Source)| match *source {
            Source::Derivative(field) if variant.mode == Mode::Reverse => {
                Some([own, arrays.iter().position(|it| matches!(*it, Source::Primal(other) if other == field))?])
            }
            _ => None,
        };
        let gradients: Vec<_> = arrays.iter().enumerate().filter_map(pair).collect();
        let (program, parts) = memories.expand(with_deep_stack(|| program.clone()), &gradients, engine)?;
        let executable = py.detach(|| engine.session.compile(program, original.origin.clone())).map_err(raise)?;
        if variant.mode == Mode::Reverse {
            // A gradient writes to no other library's array, and may get a separate copy of each.
            groups = (0..groups.len() as u32).collect();
        }
        let (guards, signatures, derivable, used, successor) = Default::default();
        let origin = original.origin.clone();
        Ok(Specialisation {
            guards,
            signatures,
            bindings,
            groups,
            executable,
            parts,
            origin,
            derivable,
            used,
            successor,
        })
    }
}

/// Refuses a PyTorch tensor whose owner expects a gradient for it.
fn refuse_gradient(param: &Parameter, array: &Bound<PyAny>) -> PyResult<()> {
    if matches!(&param.passing, Passing::Array(class) if !class.is_constant)
        && array.getattr_opt(pyo3::intern!(array.py(), "requires_grad"))?.map_or(Ok(false), |flag| flag.is_truthy())?
    {
        fail!(
            GradientError,
            "`{}` requires a gradient, which only a field or a ti.ndarray can get: copy it into one with \
             needs_grad=True, or detach it",
            param.name
        );
    }
    Ok(())
}
