//! The record of what lowering read from Python, and the check that a launch makes of it.
//!
//! The record is a straight-line program. Each step reads one object, from the arguments or from the objects that
//! earlier steps read, and says what it must be like. Numbers and other constants must be equal. Any other object need
//! only be of the same class, since all that lowering learnt about it has steps of its own. So the record holds no
//! field or instance of the user's, and all instances that look alike share one specialisation.

use std::sync::Arc;

use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple, PyWeakrefReference};
use smallvec::SmallVec;

use crate::limits::with_stack;
use crate::math::live::{Formulas, Numbers};
use crate::math::{Mat, Num, Shape};
use crate::objects::{Contents, FieldBase, Function, Matrix, Method, Struct};
use crate::storage::{Placement, Storage};

type Any<'py> = Bound<'py, PyAny>;

/// The object that the step of this number read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register(pub usize);

pub enum Operand {
    Register(Register),
    Constant(Py<PyAny>),
    Tuple(Vec<Operand>),
    List(Vec<Operand>),
}

pub enum Read {
    Kernel,
    Argument(usize),
    Weak(Py<PyWeakrefReference>),
    /// The dictionary of a function's globals.
    Globals(Register),
    Global(Register, Py<PyString>),
    /// A function's free variable, by position and name.
    Cell(Register, usize, Py<PyString>),
    Attribute(Register, Py<PyString>),
    Item(Register, Operand),
    Length(Register),
    /// Part of a struct, of a struct field, or of a [`Method`]: its function, then its receiver.
    Part(Register, usize),
    Call {
        callee: Operand,
        args: Vec<Operand>,
        keywords: Vec<(Py<PyString>, Operand)>,
    },
}

pub enum Expect {
    Anything,
    /// The read finds nothing, as for a global that is a builtin.
    Absent,
    Equal(Py<PyAny>),
    SameAs(Register),
    /// That very object, which is not kept alive.
    Identical(Py<PyWeakrefReference>),
    Class(Py<PyWeakrefReference>),
    Function(u64),
    /// An undecorated function with this code.
    Code(Py<PyAny>),
    Matrix(Mat),
    /// A number or a matrix of any value, whose items are the live numbers from `first` on.
    Live {
        shape: Shape,
        first: usize,
    },
    /// A struct or a struct field, of this type if it has one, with these members.
    Struct {
        is_field: bool,
        class: Option<Py<PyWeakrefReference>>,
        names: Vec<Py<PyString>>,
    },
    /// `binding` numbers the distinct storages in the order in which they are met.
    Field {
        placement: Arc<Placement>,
        component: Option<usize>,
        binding: usize,
        revision: usize,
    },
}

pub struct Step {
    pub read: Read,
    pub expect: Expect,
}

#[derive(Default)]
pub struct Guards {
    pub steps: Vec<Step>,
    pub formulas: Formulas,
}

pub type Storages = SmallVec<[Arc<Storage>; 8]>;

impl Operand {
    pub fn get<'py>(&self, py: Python<'py>, registers: &[Any<'py>]) -> PyResult<Any<'py>> {
        let all = |items: &[Operand]| items.iter().map(|item| item.get(py, registers)).collect::<PyResult<Vec<_>>>();
        Ok(match self {
            Operand::Register(register) => registers[register.0].clone(),
            Operand::Constant(object) => object.bind(py).clone(),
            Operand::Tuple(items) => PyTuple::new(py, all(items)?)?.into_any(),
            Operand::List(items) => PyList::new(py, all(items)?)?.into_any(),
        })
    }

    pub fn is_constant(&self) -> bool {
        match self {
            Operand::Register(_) => false,
            Operand::Constant(_) => true,
            Operand::Tuple(items) | Operand::List(items) => items.iter().all(Operand::is_constant),
        }
    }
}

/// What a check starts from.
pub struct Roots<'a, 'py> {
    pub kernel: &'a Bound<'py, Function>,
    pub args: &'a [Any<'py>],
}

impl Read {
    /// Gives `None` for a global that does not exist.
    #[inline]
    pub fn perform<'py>(&self, roots: &Roots<'_, 'py>, registers: &[Any<'py>]) -> PyResult<Option<Any<'py>>> {
        let py = roots.kernel.py();
        let at = |register: &Register| &registers[register.0];
        Ok(Some(match self {
            Read::Kernel => roots.kernel.clone().into_any(),
            Read::Argument(position) => roots.args[*position].clone(),
            Read::Weak(reference) => return Ok(reference.bind(py).upgrade()),
            Read::Globals(function) => match at(function).cast::<Function>() {
                Ok(function) => function.get().globals.bind(py).clone().into_any(),
                Err(_) => at(function).getattr(intern!(py, "__globals__"))?,
            },
            Read::Global(globals, name) => return at(globals).cast::<PyDict>()?.get_item(name),
            Read::Cell(function, position, _) => {
                let cells = match at(function).cast::<Function>() {
                    Ok(function) => function.get().closure.bind(py).clone(),
                    Err(_) => at(function).getattr(intern!(py, "__closure__"))?,
                };
                cells.cast::<PyTuple>()?.get_borrowed_item(*position)?.getattr(intern!(py, "cell_contents"))?
            }
            Read::Attribute(object, name) => at(object).getattr(name)?,
            Read::Item(object, key) => at(object).get_item(key.get(py, registers)?)?,
            Read::Length(object) => at(object).len()?.into_pyobject(py)?.into_any(),
            Read::Part(object, position) => {
                if let Ok(method) = at(object).cast_exact::<Method>() {
                    [&method.get().function, &method.get().receiver][*position].bind(py).clone()
                } else if let Ok(Contents::Struct { members, .. }) =
                    at(object).cast::<FieldBase>().map(|it| &it.get().contents)
                {
                    members[*position].bind(py).clone().into_any()
                } else {
                    at(object).cast::<Struct>()?.try_borrow()?.member(py, *position)?
                }
            }
            Read::Call { callee, args, keywords } => {
                let args = args.iter().map(|arg| arg.get(py, registers)).collect::<PyResult<Vec<_>>>()?;
                let named = (!keywords.is_empty()).then(|| PyDict::new(py));
                for ((key, value), named) in keywords.iter().zip(named.iter().cycle()) {
                    named.set_item(key, value.get(py, registers)?)?;
                }
                callee.get(py, registers)?.call(PyTuple::new(py, args)?, named.as_ref())?
            }
        }))
    }
}

/// Equality of constants that tells types and the two zeros apart, and that NaN satisfies.
pub fn same_constant(a: &Any, b: &Any) -> bool {
    if a.is(b) {
        return true;
    }
    if a.get_type_ptr() != b.get_type_ptr() {
        return false;
    }
    if let (Ok(Some(Num::Float(a, _))), Ok(Some(Num::Float(b, _)))) = (Num::from_python(a), Num::from_python(b)) {
        return a.to_bits() == b.to_bits();
    }
    match (a.cast_exact::<PyTuple>(), b.cast_exact::<PyTuple>()) {
        (Ok(a), Ok(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_constant(&a, &b)),
        _ => a.eq(b).unwrap_or(false),
    }
}

fn refers_to(py: Python, reference: &Py<PyWeakrefReference>, object: *mut pyo3::ffi::PyObject) -> bool {
    reference.bind(py).upgrade().is_some_and(|target| target.as_ptr() == object)
}

/// The value of a number or a matrix.
#[inline]
pub fn numeric(object: &Any) -> Option<Mat> {
    match object.cast::<Matrix>() {
        Ok(matrix) => matrix.try_borrow().ok()?.read(object.py()).ok(),
        Err(_) => Num::from_python(object).ok()?.map(Mat::from),
    }
}

impl Expect {
    #[inline]
    fn admits(&self, object: &Any, registers: &[Any], storages: &mut Storages, numbers: &mut Numbers) -> bool {
        let py = object.py();
        match self {
            Expect::Anything => true,
            Expect::Absent => false,
            Expect::Live { shape, first } => numeric(object).is_some_and(|found| {
                found.shape == *shape
                    && (*first..).zip(found.items).all(|(id, item)| Formulas::accept(numbers, id, item))
            }),
            Expect::Equal(constant) => same_constant(object, constant.bind(py)),
            Expect::SameAs(register) => object.is(&registers[register.0]),
            Expect::Identical(reference) => refers_to(py, reference, object.as_ptr()),
            Expect::Class(class) => refers_to(py, class, object.get_type_ptr().cast()),
            Expect::Function(id) => object.cast::<Function>().is_ok_and(|function| function.get().id == *id),
            Expect::Code(code) => {
                object.is_exact_instance_of::<pyo3::types::PyFunction>()
                    && object.getattr(intern!(py, "__code__")).is_ok_and(|found| found.is(code))
            }
            Expect::Matrix(expected) => numeric(object).is_some_and(|found| {
                found.shape == expected.shape
                    && found.items.iter().zip(&expected.items).all(|(a, b)| a.is_identical(*b))
            }),
            Expect::Struct { is_field: true, class, .. } => {
                match object.cast::<FieldBase>().map(|it| &it.get().contents) {
                    Ok(Contents::Struct { class: found, .. }) => {
                        class.iter().any(|class| refers_to(py, class, found.as_ptr()))
                    }
                    _ => false,
                }
            }
            Expect::Struct { class, names, .. } => {
                let Some(record) = object.cast::<Struct>().ok().and_then(|it| it.try_borrow().ok()) else {
                    return false;
                };
                match (class, record.class()) {
                    (Some(class), Some(found)) => refers_to(py, class, found.as_ptr()),
                    (None, None) => record
                        .names()
                        .map(|name| name.to_str(py).ok())
                        .eq(names.iter().map(|name| name.to_str(py).ok())),
                    _ => false,
                }
            }
            Expect::Field { placement, component, binding, revision } => {
                let Ok(Contents::Numeric { storage, component: found }) =
                    object.cast::<FieldBase>().map(|it| &it.get().contents)
                else {
                    return false;
                };
                if *binding == storages.len() {
                    storages.push(storage.clone());
                }
                found == component
                    && storage.revision() == *revision
                    && storage.placed() == Some(placement)
                    && Arc::ptr_eq(storage, &storages[*binding])
            }
        }
    }
}

impl Guards {
    /// Runs the steps. `excuse` may let one that does not hold pass.
    #[inline]
    fn run<'py>(
        &self,
        roots: &Roots<'_, 'py>,
        storages: &mut Storages,
        numbers: &mut Numbers,
        mut excuse: impl FnMut(Register, &Any<'py>) -> bool,
    ) -> PyResult<Option<Register>> {
        let py = roots.kernel.py();
        let mut registers = SmallVec::<[Any; 32]>::new();
        storages.clear();
        for step in &self.steps {
            let here = Register(registers.len());
            let known = registers.as_slice();
            match step.read.perform(roots, known) {
                Ok(Some(object)) if step.expect.admits(&object, known, storages, numbers) || excuse(here, &object) => {
                    registers.push(object)
                }
                Ok(None) if matches!(step.expect, Expect::Absent) => registers.push(py.None().into_bound(py)),
                Err(error) if !error.is_instance_of::<PyException>(py) => return Err(error),
                _ => return Ok(Some(here)),
            }
        }
        Ok(None)
    }

    /// Finds a launch's fields and appends its live parameters, or gives the first step that no longer holds.
    pub fn check(
        &self,
        roots: &Roots,
        storages: &mut Storages,
        params: &mut impl Extend<u64>,
    ) -> PyResult<Option<Register>> {
        if self.formulas.is_empty() {
            return self.run(roots, storages, &mut Numbers::new(), |_, _| false);
        }
        let mut numbers = self.formulas.numbers();
        let miss = self
            .run(roots, storages, &mut numbers, |_, _| false)?
            .or_else(|| self.formulas.evaluate(&mut numbers).err());
        if miss.is_none() {
            params.extend(self.formulas.params(&numbers));
        }
        Ok(miss)
    }

    /// The numbers and matrices that have other values now, as the user would write them, if nothing else has changed.
    pub fn changed_numbers(&self, roots: &Roots) -> PyResult<Vec<String>> {
        let mut changed = Vec::new();
        let excuse = |register: Register, object: &Any| {
            let step = &self.steps[register.0];
            let was_numeric = match &step.expect {
                Expect::Equal(old) => numeric(old.bind(object.py())).is_some(),
                other => matches!(other, Expect::Matrix(_) | Expect::Live { .. }),
            };
            changed.push(self.spell(register, roots.kernel));
            was_numeric && numeric(object).is_some() && !matches!(step.read, Read::Argument(_) | Read::Length(_))
        };
        let miss = self.run(roots, &mut Storages::new(), &mut self.formulas.numbers(), excuse)?;
        Ok(if miss.is_none() { changed } else { Vec::new() })
    }

    fn parent(&self, register: Register) -> Option<Register> {
        match &self.steps[register.0].read {
            Read::Globals(parent) | Read::Global(parent, _) | Read::Cell(parent, ..) | Read::Attribute(parent, _) => {
                Some(*parent)
            }
            Read::Item(parent, _) | Read::Length(parent) | Read::Part(parent, _) => Some(*parent),
            Read::Call { callee, args, .. } => std::iter::once(callee).chain(args).find_map(|operand| match operand {
                Operand::Register(register) => Some(*register),
                _ => None,
            }),
            Read::Kernel | Read::Argument(_) | Read::Weak(_) => None,
        }
    }

    /// Whether a step reads something that the caller passed, so that its old value may well come back.
    pub fn depends_on_argument(&self, register: Register) -> bool {
        std::iter::successors(Some(register), |&register| self.parent(register))
            .map(|register| &self.steps[register.0].read)
            .take_while(|read| !matches!(read, Read::Global(..)))
            .any(|read| matches!(read, Read::Argument(_)))
    }

    /// What a step reads, as the user would write it.
    pub fn spell(&self, register: Register, kernel: &Bound<Function>) -> String {
        // `Display` would let Python raise an interrupt where it can only be printed and dropped.
        let py = kernel.py();
        let text = |name: &Py<PyString>| name.to_string_lossy(py).into_owned();
        let parent = || self.parent(register).map_or("a value".into(), |it| with_stack(|| self.spell(it, kernel)));
        match &self.steps[register.0].read {
            Read::Argument(position) => text(&kernel.get().params[*position].name),
            Read::Global(_, name) | Read::Cell(_, _, name) => text(name),
            Read::Attribute(_, name) if !text(name).starts_with("__") => format!("{}.{}", parent(), text(name)),
            Read::Item(_, Operand::Constant(key)) => {
                format!("{}[{}]", parent(), key.bind(py).repr().map_or("...".into(), |key| text(key.as_unbound())))
            }
            Read::Length(_) => format!("len({})", parent()),
            Read::Call { callee: Operand::Register(_), .. } => format!("{}()", parent()),
            _ => parent(),
        }
    }
}
