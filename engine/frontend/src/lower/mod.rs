//! The partial evaluator. It runs a kernel's syntax tree: what is known from Python is computed, and the rest emitted.

mod arrays;
mod attribute;
mod builtins;
mod call;
mod choice;
mod expr;
mod format;
mod gradient;
mod group;
mod identity;
mod inline;
mod instance;
mod loops;
mod observe;
mod place;
mod protocols;
pub(crate) mod sparse;
mod stmt;

use std::sync::Arc;

use fieldnote_ir::{ArrayId, Label, Program, Site};
use pyo3::exceptions::{PyException, PyMemoryError, PyNameError, PySyntaxError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyString;

pub use arrays::ArraySignature;

use crate::error::*;
use crate::guards::{Guards, Register, Roots, Storages};
use crate::limits::{MAX_NESTING, MAX_OPERATIONS, MAX_UNROLLED, with_stack};
use crate::math::{Emitter, Math, Num, Shape};
use crate::objects::{Function, Parameter, Passing, Role};
use crate::sites::{Note, Piece, SiteInfo, Sites};
use crate::syntax::{Definition, Name, Span};
use crate::types::Type;
use crate::value::{Record, Val};
use arrays::Array;
use loops::Space;
use place::Place;

/// The values that exist only during lowering.
pub enum Staged<'py> {
    /// A variable or an array's element, or a component of one.
    Place(Place),
    /// A swizzle or a slice of a place.
    Components(Shape, Vec<Place>),
    Array(Array<'py>),
    /// What a loop can run over.
    Space(Space),
    /// A method of one of the language's own values.
    Method(Val<'py>, Bound<'py, PyString>),
    /// A function and its receiver.
    Bound(Val<'py>, Val<'py>),
    /// A `lambda` or `def`, and the frame that it was made in.
    Closure(Arc<Definition>, Frame<'py>, Vec<Val<'py>>),
    /// A string with run-time values in it.
    Text(Vec<Piece>),
    Instance(instance::Instance<'py>),
}

impl Staged<'_> {
    pub fn describe(&self) -> &'static str {
        match self {
            Staged::Place(_) | Staged::Components(..) => "a variable",
            Staged::Array(_) => "a field or an ndarray",
            Staged::Space(_) => "a range",
            Staged::Method(..) | Staged::Bound(..) | Staged::Closure(..) => "a function",
            Staged::Text(_) => "a formatted string",
            Staged::Instance(_) => "an object that holds run-time values",
        }
    }
}

#[derive(Clone)]
struct Variable<'py> {
    name: Name,
    value: Val<'py>,
    is_kernel_argument: bool,
}

#[derive(Clone)]
enum Enclosing {
    /// A loop that is being unrolled, and the depth that it stands at.
    Unrolled(usize),
    /// The scopes that `break` and `continue` leave, once there is one. A parallel loop cannot be broken.
    Loop { parallel: bool, exits: [Option<Label>; 2] },
}

/// One inlined call.
#[derive(Clone)]
pub struct Frame<'py> {
    function: Bound<'py, Function>,
    /// Where a launch finds the function, unless it is one of the package's own.
    register: Option<Register>,
    role: Role,
    /// The entry in [`Sites::calls`].
    call: usize,
    variables: Vec<Variable<'py>>,
    loops: Vec<Enclosing>,
    /// The [`Lowerer::depth`] of the function's outermost statements.
    depth: usize,
    /// For a real function: the scope that `return` leaves, and the variable for the result.
    exit: Option<(Label, Val<'py>)>,
}

/// How a statement ends.
enum Flow<'py> {
    Next,
    /// The next three happen at compile time.
    Break,
    Continue,
    Return(Val<'py>),
    /// A jump was emitted, so the rest of the block is dead.
    Left,
}

/// Whose memory a global array is.
#[derive(Clone, Copy)]
pub enum Binding {
    /// The one at this position in [`Storages`].
    Field(usize),
    /// The array argument with this number among the array arguments.
    Argument(usize),
}

pub struct Lowered {
    pub program: Program,
    pub sites: Sites,
    pub guards: Guards,
    /// One for each global array, in order, with the name that the user knows it by.
    pub bindings: Vec<(Binding, String)>,
    pub storages: Storages,
}

struct Lowerer<'a, 'py> {
    py: Python<'py>,
    math: Math,
    frames: Vec<Frame<'py>>,
    /// How many run-time branches and loops enclose the present statement.
    depth: usize,
    /// As `depth`, counting also the conditions that happened to be known. Only a loop outside them all is parallel.
    nesting: usize,
    /// Set by `ti.loop_config` for the next loop.
    serialize_next: bool,
    /// Set by `ti.loop_config` until the end of the next outermost loop. Only `ti.simt` heeds it.
    block_dim: Val<'py>,
    /// Whether this is inside the arguments of `ti.static`.
    in_static: bool,
    unrolled: usize,
    /// The accesses and products so far, which cost time whether or not they make an IR value.
    operations: usize,
    /// How many run-time loops are open, and how many jumps their bodies have made. Each nests the code after it.
    open_loops: usize,
    jumps: usize,
    reader: observe::Reader<'a, 'py>,
    bindings: Vec<(Binding, String)>,
    /// For each of [`Storages`], its array and its number among the bindings.
    fields: Vec<(ArrayId, usize)>,
    recursions: inline::Recursions<'py>,
}

/// Lowers a kernel for these arguments. `arrays` describes those that are arrays, and `changing` names the numbers
/// that are to be [live](crate::math::live).
pub fn lower(roots: &Roots, arrays: &[ArraySignature], changing: &[String], debug: bool) -> PyResult<Lowered> {
    let mut lowerer = Lowerer {
        py: roots.kernel.py(),
        math: Math { emitter: Some(Box::new(Emitter { debug, ..Emitter::default() })) },
        frames: Vec::new(),
        depth: 0,
        nesting: 0,
        serialize_next: false,
        block_dim: Val::None,
        in_static: false,
        unrolled: 0,
        operations: 0,
        open_loops: 0,
        jumps: 0,
        reader: observe::Reader::new(roots, changing),
        bindings: Vec::new(),
        fields: Vec::new(),
        recursions: Default::default(),
    };
    let outcome = crate::session::on_behalf_of_kernel(|| lowerer.kernel(roots.kernel, arrays));
    let Emitter { builder, sites, live, .. } = *lowerer.math.emitter.take().expect("this is a kernel");
    match outcome {
        Ok(results) => {
            let (mut guards, storages) = lowerer.reader.finish();
            guards.formulas = live.finish();
            Ok(Lowered { program: builder.finish(results), sites, guards, bindings: lowerer.bindings, storages })
        }
        // Something may have needed the value of a live number.
        Err(error) if live.count() > 0 && error.is_instance_of::<PyException>(lowerer.py) => {
            lower(roots, arrays, &[], debug)
        }
        Err(error) => Err(locate(lowerer.py, error, &sites, builder.site)),
    }
}

/// Makes a compilation error of an exception, with the user's lines in its message.
pub fn locate(py: Python, error: PyErr, sites: &Sites, site: Site) -> PyErr {
    if !error.is_instance_of::<PyException>(py) || error.is_instance_of::<PyMemoryError>(py) {
        return error;
    }
    let place = sites.describe(py, site).unwrap_or_default();
    let (class, text) = (error.get_type(py), error.value(py).to_string());
    if error.is_instance_of::<KernelScopeError>(py) {
        return TaichiSyntaxError::new_err(format!("\n{place}{text}"));
    }
    if error.is_instance_of::<TaichiCompilationError>(py) || error.is_instance_of::<TaichiRuntimeError>(py) {
        return PyErr::from_type(class, format!("\n{place}{text}"));
    }
    let message = format!("\n{place}{}: {text}", class.name().map(|name| name.to_string()).unwrap_or_default());
    let located = if error.is_instance_of::<PyTypeError>(py) {
        TaichiTypeError::new_err(message)
    } else if error.is_instance_of::<PyNameError>(py) {
        TaichiNameError::new_err(message)
    } else if error.is_instance_of::<PySyntaxError>(py) {
        TaichiSyntaxError::new_err(message)
    } else {
        TaichiCompilationError::new_err(message)
    };
    // A traceback means that the user's own Python code raised it, and says where.
    located.set_cause(py, error.traceback(py).is_some().then_some(error));
    located
}

impl<'py> Lowerer<'_, 'py> {
    fn frame(&mut self) -> &mut Frame<'py> {
        self.frames.last_mut().expect("a function is being lowered")
    }

    fn is_plain(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame.role == Role::Plain)
    }

    /// Blames what is emitted or raised from now on on this piece of the present function.
    fn at(&mut self, span: Span) {
        let call = self.frame().call;
        let emitter = self.math.emitter();
        emitter.builder.site = emitter.sites.sites.push(SiteInfo { call, span, note: Note::None });
    }

    /// Counts one more round of a static loop against the limits.
    fn unroll(&mut self, rounds: usize) -> PyResult<()> {
        self.unrolled = self.unrolled.saturating_add(rounds);
        self.spend(0)?;
        self.py.check_signals()
    }

    /// Counts operations that are about to be made, and fails if the kernel is then too large.
    fn spend(&mut self, more: usize) -> PyResult<()> {
        self.operations += more;
        let operations = self.operations + self.math.builder().values.len();
        if self.unrolled > MAX_UNROLLED || operations > MAX_OPERATIONS {
            fail!(
                TaichiCompilationError,
                "the kernel is too large once it is unrolled: the limits are {MAX_UNROLLED} rounds of static loops \
                 and inlined calls, and {MAX_OPERATIONS} operations. Use a loop without ti.static, or a field for a \
                 large matrix."
            );
        }
        Ok(())
    }

    fn kernel(
        &mut self,
        kernel: &Bound<'py, Function>,
        arrays: &[ArraySignature],
    ) -> PyResult<Vec<fieldnote_ir::Value>> {
        let register = self.reader.root();
        let definition = self.enter(kernel.clone(), Some(register))?;
        let mut arrays = arrays.iter().enumerate();
        for (param, name) in kernel.get().params.iter().zip(&definition.params) {
            let value = self.parameter(param, &name.text, &mut arrays)?;
            let value = if let Passing::Compound = param.passing { self.variable(name, &value)? } else { value };
            self.frame().variables.push(Variable { name: name.clone(), value, is_kernel_argument: true });
        }
        // Templates come last, since reading one may add live parameters, which follow those of the arguments.
        for (position, param) in kernel.get().params.iter().enumerate() {
            if let Passing::Template = param.passing {
                self.frame().variables[position].value = self.receive(param, position)?;
            }
        }
        let mut results = Vec::new();
        match (self.block(&definition.body)?, kernel.get().returns.is_some()) {
            (Flow::Return(value), true) => value.flatten(&mut results)?,
            (_, false) => {}
            _ => {
                self.at(definition.span);
                fail!(TaichiSyntaxError, "Kernel has a return type but does not have a return statement")
            }
        }
        results.into_iter().map(|result| self.math.typed(result)).collect()
    }

    /// Adds the IR's parameters for one of the kernel's.
    fn parameter<'s>(
        &mut self,
        param: &Parameter,
        name: &str,
        arrays: &mut impl Iterator<Item = (usize, &'s ArraySignature)>,
    ) -> PyResult<Val<'py>> {
        Ok(match (&param.passing, &param.annotation) {
            (Passing::Array(class), _) => {
                let (number, signature) = arrays.next().expect("each array has its signature");
                let array = self.array_argument(number, signature, class.clamp, name);
                if class.is_constant {
                    self.stop_gradient(&array)?;
                }
                array
            }
            (Passing::Scalar(_) | Passing::Compound, Some(annotation)) => {
                let builder = self.math.builder();
                Type::of(annotation.bind(self.py))?.build(&mut |ty| Num::Ir(builder.param(ty)))?
            }
            (Passing::Pack(members), _) => {
                let members = members.iter().map(|member| {
                    let value = self.parameter(member, &format!("{name}.{}", member.name), arrays)?;
                    Ok((member.name.bind(self.py).clone(), value))
                });
                Record { class: None, members: members.collect::<PyResult<_>>()? }.into()
            }
            _ => Val::None,
        })
    }

    /// Lowers into a block of its own, at one more level of run-time control flow.
    fn nested<T>(&mut self, lower: impl FnOnce(&mut Self) -> PyResult<T>) -> PyResult<(fieldnote_ir::Block, T)> {
        if self.depth + self.jumps >= MAX_NESTING {
            fail!(
                TaichiCompilationError,
                "branches and loops are nested more than {MAX_NESTING} deep, counting each elif, and, or, break and \
                 continue as a level"
            );
        }
        let variables = self.frame().variables.len();
        self.math.builder().open();
        (self.depth, self.nesting) = (self.depth + 1, self.nesting + 1);
        let result = with_stack(|| lower(self))?;
        (self.depth, self.nesting) = (self.depth - 1, self.nesting - 1);
        self.frame().variables.truncate(variables);
        Ok((self.math.builder().close(Vec::new()), result))
    }
}

impl<'py> Val<'py> {
    fn is_live(&self) -> bool {
        self.any(&|part| match part {
            Val::Num(number) => matches!(number, Num::Live(_)),
            Val::Mat(mat) => mat.items.iter().any(|item| matches!(item, Num::Live(_))),
            _ => false,
        })
    }

    /// Whether this holds something that only a running kernel knows, or that Python cannot be given.
    fn is_dynamic(&self) -> bool {
        self.any(&|part| match part {
            Val::Num(number) => !number.is_static(),
            Val::Mat(mat) => mat.items.iter().any(|item| !item.is_static()),
            Val::Staged(staged) => match &**staged {
                Staged::Array(array) => array.object.is_none(),
                Staged::Space(space) => !space.is_static(),
                _ => true,
            },
            _ => false,
        })
    }
}
