//! The kernels that are derived from one specialisation: one for each mode and each choice of active arrays.

use std::sync::{Arc, OnceLock};

use fieldnote_frontend::error::tuple_text;
use fieldnote_frontend::fail;
use fieldnote_frontend::gradient::Mode;
use fieldnote_frontend::guards::{Roots, Storages};
use fieldnote_frontend::lower::Binding;
use fieldnote_frontend::objects::{FieldBase, Passing};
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
use crate::engine::signature::Arguments;

/// For each global array of a kernel, a storage or none.
pub type Slots = Vec<Option<Arc<Storage>>>;

/// A specialisation's IR, and what has been derived from it.
#[derive(Default)]
pub struct Derivable {
    program: Program,
    analysis: OnceLock<Analysis>,
}

impl Derivable {
    pub fn new(program: Program) -> Derivable {
        Derivable { program, analysis: OnceLock::new() }
    }
}

pub struct Analysis {
    kernel: Differentiable,
    pub loaded: Vec<bool>,
    accesses: OnceLock<Footprint>,
    spreads: Mutex<Vec<[Vec<bool>; 2]>>,
    variants: Mutex<Vec<Arc<Variant>>>,
}

impl Analysis {
    /// See [`Differentiable::accesses`].
    pub fn accesses(&self, engine: &Engine) -> &Footprint {
        self.accesses.get_or_init(|| with_deep_stack(|| self.kernel.accesses(&engine.session.options().compile)))
    }

    /// See [`Differentiable::spread`].
    pub fn spread(&self, active: Vec<bool>) -> Vec<bool> {
        let mut spreads = self.spreads.lock();
        let position = spreads.iter().position(|[known, _]| *known == active).unwrap_or_else(|| {
            let reached = with_deep_stack(|| self.kernel.spread(&active));
            spreads.push([active, reached]);
            spreads.len() - 1
        });
        spreads[position][1].clone()
    }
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
        let mut given = Vec::new();
        for (param, arg) in roots.kernel.get().params.iter().zip(roots.args) {
            param.visit(arg, &mut |param, arg| {
                match (&param.passing, arg.cast::<FieldBase>()) {
                    (Passing::Array(_), Ok(field)) => given.push(Some(field.get().storage()?.clone())),
                    (Passing::Array(class), _) if !class.is_constant && wants_gradient(arg)? => fail!(
                        GradientError,
                        "`{}` requires a gradient, which only a field or a ti.ndarray can get: copy it into one with \
                     needs_grad=True, or detach it",
                        param.name
                    ),
                    (Passing::Array(_), _) => given.push(None),
                    _ => {}
                }
                Ok(())
            })?;
        }
        let array = |binding: &Binding| match *binding {
            Binding::Field(position) => Some(storages[position].clone()),
            Binding::Argument(number) => given[number].clone(),
        };
        let arrays = original.bindings.iter().map(array).collect();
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
        let (derivable, sites) = (&self.original.derivable, &self.original.origin.sites.sites);
        derivable.analysis.get_or_init(|| {
            let stop = |(site, note)| if let &Note::StopGradient(array) = note { Some((site, array)) } else { None };
            let stops: Vec<_> = sites.iter().map(|(site, info)| (site, &info.note)).filter_map(stop).collect();
            with_deep_stack(|| {
                let kernel = Differentiable::new(derivable.program.clone(), &stops).expect("the kernel compiled");
                let (accesses, spreads, variants) = Default::default();
                Analysis { loaded: kernel.loaded(), kernel, accesses, spreads, variants }
            })
        })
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
            None => self.compile(py, engine, variant, &storages).map(|built| variant.compiled.get_or_init(|| built))?,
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
        let (program, parts) = memories.expand(program.clone(), engine)?;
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

/// Whether this is a PyTorch tensor whose owner expects a gradient for it.
fn wants_gradient(array: &Bound<PyAny>) -> PyResult<bool> {
    array.getattr_opt(pyo3::intern!(array.py(), "requires_grad"))?.map_or(Ok(false), |flag| flag.is_truthy())
}
