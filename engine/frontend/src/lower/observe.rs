//! Every read of Python's state, each of which leaves a step in the guards.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBytes, PyCFunction, PyFunction, PyList, PyRange, PyRangeMethods, PySlice, PyString, PyTuple, PyType,
    PyWeakrefReference,
};
use rustc_hash::FxHashMap;

use super::{Lowerer, Staged};
use crate::foreign;
use crate::guards::{self, Expect, Guards, Operand, Read, Register, Roots, Step, Storages};
use crate::library::Keywords;
use crate::limits::MAX_VALUE_DEPTH;
use crate::math::live::can_be_live;
use crate::math::{Mat, Num, Origin, Shape};
use crate::objects::{
    Builtin, Contents, DataType, FieldBase, Function, Matrix, MatrixType, Method, Struct, StructType,
};
use crate::syntax::Name;
use crate::value::{Object, Record, Val};

type Any<'py> = Bound<'py, PyAny>;

pub struct Reader<'a, 'py> {
    pub roots: &'a Roots<'a, 'py>,
    pub guards: Guards,
    registers: Vec<Any<'py>>,
    /// Where each object was first met.
    seen: FxHashMap<usize, Register>,
    /// The results of the reads so far, by kind, object, and name or index.
    known: FxHashMap<(u8, Register, usize), Option<Val<'py>>>,
    pub storages: Storages,
    /// The spellings of the numbers that are to be live.
    changing: &'a [String],
}

impl<'a, 'py> Reader<'a, 'py> {
    pub fn new(roots: &'a Roots<'a, 'py>, changing: &'a [String]) -> Self {
        let (guards, registers, seen, known, storages) = Default::default();
        Reader { roots, changing, guards, registers, seen, known, storages }
    }

    pub fn finish(self) -> (Guards, Storages) {
        (self.guards, self.storages)
    }

    pub fn root(&mut self) -> Register {
        self.push(Read::Kernel, Expect::Anything, self.roots.kernel.as_any())
    }

    pub fn spell(&self, register: Register) -> String {
        self.guards.spell(register, self.roots.kernel)
    }

    pub fn push(&mut self, read: Read, expect: Expect, object: &Any<'py>) -> Register {
        self.guards.steps.push(Step { read, expect });
        self.registers.push(object.clone());
        Register(self.registers.len() - 1)
    }

    /// The register of an object that lowering did not come by through a read.
    pub fn locate(&mut self, object: &Any<'py>) -> PyResult<Register> {
        self.admit(Read::Weak(weak(object)?), || Ok(Expect::Anything), object)
    }

    /// Adds a step for an object that is told apart by its identity, and gives the register that it was first met in.
    fn admit(
        &mut self,
        read: Read,
        expect: impl FnOnce() -> PyResult<Expect>,
        object: &Any<'py>,
    ) -> PyResult<Register> {
        if let Some(&first) = self.seen.get(&(object.as_ptr() as usize)) {
            self.push(read, Expect::SameAs(first), object);
            return Ok(first);
        }
        let register = self.push(read, expect()?, object);
        self.seen.insert(object.as_ptr() as usize, register);
        Ok(register)
    }
}

pub fn weak(object: &Any) -> PyResult<Py<PyWeakrefReference>> {
    Ok(PyWeakrefReference::new(object)?.unbind())
}

/// Modules whose contents never change, and whose functions are pure.
fn is_trusted(module: PyResult<Any>) -> bool {
    let name = module.and_then(|name| name.extract::<String>()).unwrap_or_default();
    ["builtins", "math", "operator", "_operator", "numpy", "numpy.linalg", "fieldnote"].contains(&&*name)
        || name.starts_with("fieldnote.")
}

/// Whether an object can never change, and is harmless to keep alive.
pub fn is_constant(object: &Any) -> bool {
    is_constant_within(object, MAX_VALUE_DEPTH)
}

fn is_constant_within(object: &Any, levels: usize) -> bool {
    let py = object.py();
    if let Ok(tuple) = object.cast_exact::<PyTuple>() {
        return levels > 0 && tuple.iter().all(|item| is_constant_within(&item, levels - 1));
    }
    if object.is_instance_of::<PyModule>() {
        return is_trusted(object.getattr(intern!(py, "__name__")));
    }
    // A wrapper may have copied its `__module__` from what it wraps, but its globals are its own.
    let function = object.cast::<Function>().map_or(object, |function| function.get().python.bind(py));
    if function.is_instance_of::<PyFunction>() {
        return is_trusted(
            function.getattr(intern!(py, "__globals__")).and_then(|names| names.get_item(intern!(py, "__name__"))),
        );
    }
    if object.is_instance_of::<PyCFunction>() || object.is_instance_of::<PyType>() {
        // A class that `exec` defined calls its module `builtins`.
        let is_impostor = |module: &Any| {
            module.eq("builtins").unwrap_or(false)
                && object.getattr(intern!(py, "__dict__")).is_ok_and(|own| own.contains("__module__").unwrap_or(false))
        };
        let module = object.getattr(intern!(py, "__module__"));
        return !module.as_ref().is_ok_and(is_impostor) && is_trusted(module);
    }
    object.is_none()
        || matches!(Num::from_python(object), Ok(Some(_)))
        || object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyBytes>()
        || object.is_instance_of::<PyRange>()
        || object.is_instance_of::<PySlice>()
        || object.is_instance_of::<Builtin>()
        || object.is_instance_of::<DataType>()
        || object.is_instance_of::<MatrixType>()
        || foreign::is_numpy(object, "ufunc")
}

impl<'py> Lowerer<'_, 'py> {
    /// The value of an object that no launch need look at again.
    pub(super) fn constant(&mut self, object: Any<'py>, origin: Origin) -> PyResult<Val<'py>> {
        if let Some(number) = Num::from_python(&object)? {
            return Ok(number.with_origin(origin).into());
        }
        if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            return Ok(Val::Tuple(tuple.iter().map(|item| self.constant(item, origin)).collect::<PyResult<_>>()?));
        }
        if let Ok(range) = object.cast::<PyRange>() {
            let bounds = [range.start()?, range.stop()?, range.step()?].map(|bound| Num::int(bound as i64).into());
            return self.range(&bounds);
        }
        if object.is_none() || object.is_instance_of::<Matrix>() || object.is_instance_of::<PySlice>() {
            return Val::from_python(&object);
        }
        if object.is_instance_of::<FieldBase>() || (object.is_instance_of::<PyModule>() && !is_constant(&object)) {
            return self.observe(Read::Weak(weak(&object)?), object, origin);
        }
        Ok(Val::constant(object))
    }

    /// Adds the step that read an object, and gives the object's value.
    fn observe(&mut self, read: Read, object: Any<'py>, origin: Origin) -> PyResult<Val<'py>> {
        let py = self.py;
        if let Ok(field) = object.cast::<FieldBase>() {
            return match &field.get().contents {
                Contents::Numeric { .. } => self.numeric_field(read, field),
                Contents::Struct { class, .. } => {
                    let class = class.bind(py);
                    let expect = Expect::Struct { is_field: true, class: Some(weak(class)?), names: Vec::new() };
                    let register = self.reader.push(read, expect, &object);
                    let names = class.get().members.iter().map(|(name, _)| name.bind(py).clone()).collect();
                    let members = self.parts(register, Some(class.clone()), names)?;
                    Ok(self.struct_field(Object { bound: object, register: Some(register) }, members))
                }
            };
        }
        if let Some(mat) = guards::numeric(&object) {
            return self.observe_numbers(read, &object, mat, origin);
        }
        if is_constant(&object) {
            self.reader.push(read, Expect::Equal(object.clone().unbind()), &object);
            return self.constant(object, origin);
        }
        if let Ok(record) = object.cast::<Struct>() {
            let Record { class, members } = record.try_borrow()?.read(py)?;
            let names: Vec<_> = members.into_iter().map(|(name, _)| name).collect();
            let expect = Expect::Struct {
                is_field: false,
                class: class.as_deref().map(weak).transpose()?,
                names: names.iter().cloned().map(Bound::unbind).collect(),
            };
            let register = self.reader.push(read, expect, &object);
            let record = self.parts(register, class.clone(), names)?.into();
            return class.map_or(Ok(Val::clone(&record)), |class| {
                self.math.convert(&record, &crate::types::Type::Struct(class))
            });
        }
        let expect = || {
            Ok(if let Ok(function) = object.cast::<Function>() {
                Expect::Function(function.get().id)
            } else if object.is_instance_of::<PyFunction>() {
                Expect::Code(object.getattr(intern!(py, "__code__"))?.unbind())
            } else if object.is_instance_of::<StructType>() {
                Expect::Identical(weak(&object)?)
            } else {
                Expect::Class(weak(&object.get_type())?)
            })
        };
        let register = self.reader.admit(read, expect, &object)?;
        if object.is_instance_of::<Method>() {
            return Ok(Staged::Bound(self.read(Read::Part(register, 0))?, self.read(Read::Part(register, 1))?).into());
        }
        Ok(Val::Object(Object { bound: object, register: Some(register) }))
    }

    fn observe_numbers(&mut self, read: Read, object: &Any<'py>, mat: Mat, origin: Origin) -> PyResult<Val<'py>> {
        let expect = if mat.shape == Shape::Scalar {
            Expect::Equal(object.clone().unbind())
        } else {
            Expect::Matrix(mat.clone())
        };
        let register = self.reader.push(read, expect, object);
        let is_live = origin == Origin::State
            && !self.reader.changing.is_empty()
            && self.reader.changing.contains(&self.reader.spell(register))
            && mat.items.iter().all(|&item| can_be_live(item));
        let live = &mut self.math.emitter().live;
        if is_live {
            self.reader.guards.steps[register.0].expect = Expect::Live { shape: mat.shape, first: live.count() };
        }
        let mut mat = mat.map(|item| Ok(if is_live { live.read(register, item) } else { item.with_origin(origin) }))?;
        self.math.unify(&mut mat.items)?;
        Ok(mat.into())
    }

    /// A value with each live number in it settled.
    pub(super) fn settled(&self, value: &Val<'py>) -> PyResult<Val<'py>> {
        Ok(match value {
            _ if !value.is_live() => value.clone(),
            Val::Num(number) => self.math.settle(*number).into(),
            Val::Mat(mat) => mat.map(|item| Ok(self.math.settle(item)))?.into(),
            _ => value.map_parts(|part| self.settled(part))?.unwrap_or_else(|| value.clone()),
        })
    }

    fn parts(
        &mut self,
        whole: Register,
        class: Option<Bound<'py, StructType>>,
        names: Vec<Bound<'py, PyString>>,
    ) -> PyResult<Record<'py>> {
        let members = names.into_iter().enumerate().map(|(at, name)| Ok((name, self.read(Read::Part(whole, at))?)));
        Ok(Record { class, members: members.collect::<PyResult<_>>()? })
    }

    /// Performs a read, unless the same one was made before. Gives `None` for a global that does not exist.
    fn try_read(&mut self, read: Read) -> PyResult<Option<Val<'py>>> {
        let key = match &read {
            Read::Global(globals, name) => Some((0, *globals, name.as_ptr() as usize)),
            Read::Attribute(object, name) => Some((1, *object, name.as_ptr() as usize)),
            Read::Item(object, Operand::Constant(key)) => Some((2, *object, key.as_ptr() as usize)),
            Read::Cell(function, position, _) => Some((3, *function, *position)),
            Read::Globals(function) => Some((4, *function, 0)),
            Read::Length(object) => Some((5, *object, 0)),
            Read::Part(object, position) => Some((6, *object, *position)),
            _ => None,
        };
        if let Read::Call { callee: Operand::Register(_), .. } = read {
            // The user's function may change any attribute, item or length.
            self.reader.known.retain(|key, _| !matches!(key.0, 1 | 2 | 5));
        }
        if let Some(known) = key.and_then(|key| self.reader.known.get(&key)) {
            return Ok(known.clone());
        }
        let origin = if matches!(read, Read::Argument(_) | Read::Length(_)) { Origin::Literal } else { Origin::State };
        let value = match read.perform(self.reader.roots, &self.reader.registers)? {
            Some(object) => Some(self.observe(read, object, origin)?),
            None => {
                self.reader.push(read, Expect::Absent, self.py.None().bind(self.py));
                None
            }
        };
        self.reader.known.extend(key.map(|key| (key, value.clone())));
        Ok(value)
    }

    pub(super) fn read(&mut self, read: Read) -> PyResult<Val<'py>> {
        Ok(self.try_read(read)?.expect("only a global can be absent"))
    }

    pub(super) fn argument(&mut self, position: usize) -> PyResult<Val<'py>> {
        if self.reader.roots.args[position].cast::<FieldBase>().is_ok_and(|field| field.get().is_ndarray) {
            fail!(
                TaichiRuntimeTypeError,
                "Ndarray shouldn't be passed in via `ti.template()`: annotate the parameter with `ti.types.ndarray()`"
            );
        }
        self.read(Read::Argument(position))
    }

    /// A name that is not a local variable: a free variable, a global or a builtin.
    pub(super) fn outer(&mut self, name: &Name) -> PyResult<Val<'py>> {
        let (py, frame) = (self.py, self.frame());
        let (function, register, key) = (frame.function.clone(), frame.register, || name.object.clone_ref(py));
        let (function, mut found) = (function.get(), None);
        if !function.closure.is_none(py) {
            let free =
                function.python.bind(py).getattr(intern!(py, "__code__"))?.getattr(intern!(py, "co_freevars"))?;
            if let Some(position) =
                free.cast::<PyTuple>()?.iter().position(|free| free.eq(&name.object).unwrap_or(false))
            {
                let Ok(contents) = function.closure.bind(py).get_item(position)?.getattr(intern!(py, "cell_contents"))
                else {
                    fail!(TaichiNameError, "Name \"{}\" is not defined yet", name.text);
                };
                return match register {
                    Some(register) => self.read(Read::Cell(register, position, key())),
                    None => self.constant(contents, Origin::Literal),
                };
            }
        }
        if let Some(register) = register {
            let Val::Object(Object { register: Some(globals), .. }) = self.read(Read::Globals(register))? else {
                unreachable!("a dict is no constant")
            };
            found = self.try_read(Read::Global(globals, key()))?;
        } else if let Some(object) = function.globals.bind(py).get_item(&name.object)? {
            found = Some(self.constant(object, Origin::Literal)?);
        }
        match (found, foreign::loaded(py, "builtins")) {
            (Some(value), _) => Ok(value),
            (None, Some(builtins)) if builtins.hasattr(&name.object)? => {
                let object = builtins.getattr(&name.object)?;
                if object.is_callable() && is_constant(&object) {
                    return Ok(Val::constant(object));
                }
                // The user's own addition, which may change.
                let builtins = self.reader.locate(&builtins)?;
                self.read(Read::Attribute(builtins, key()))
            }
            _ => fail!(TaichiNameError, "Name \"{}\" is not defined", name.text),
        }
    }

    pub(super) fn python_attribute(&mut self, object: &Object<'py>, name: &Bound<'py, PyString>) -> PyResult<Val<'py>> {
        match object.register {
            Some(register) => self.read(Read::Attribute(register, name.clone().unbind())),
            None => self.constant(object.bound.getattr(name)?, Origin::Literal),
        }
    }

    pub(super) fn python_item(&mut self, object: &Object<'py>, key: &Val<'py>) -> PyResult<Val<'py>> {
        match (object.register, self.operand(key)?) {
            (Some(register), key) => self.read(Read::Item(register, key)),
            _ => self.python_operator("getitem", &[Val::Object(object.clone()), key.clone()]),
        }
    }

    /// How a launch can make the Python object for a value again.
    fn operand(&mut self, value: &Val<'py>) -> PyResult<Operand> {
        let mut all = |items: Vec<Val<'py>>| items.iter().map(|item| self.operand(item)).collect::<PyResult<_>>();
        Ok(match (value, value.staged()) {
            (Val::Object(Object { register: Some(register), .. }), _) => Operand::Register(*register),
            (Val::Tuple(items), _) => Operand::Tuple(all(items.to_vec())?),
            (Val::List(items), _) => Operand::List(all(items.borrow().clone())?),
            (_, Some(Staged::Array(array))) if array.object.is_some() => {
                Operand::Register(array.object.as_ref().and_then(|object| object.register).expect("fields are read"))
            }
            (_, Some(Staged::Space(space))) => {
                let axes = space.axes.iter().map(|axis| axis.map(|bound| self.math.settle(bound))).collect();
                Operand::Constant(super::loops::Space { axes, ..space.clone() }.to_python(self.py)?.unbind())
            }
            _ if value.any(&|part| matches!(part, Val::Object(Object { register: Some(_), .. }))) => {
                fail!(KernelScopeError, "{} that holds Python objects cannot be handed to Python", value.describe())
            }
            _ => Operand::Constant(self.settled(value)?.to_python(self.py)?.unbind()),
        })
    }

    /// Calls Python now and, unless the call is known to be pure, at every launch.
    pub(super) fn python_call(
        &mut self,
        callee: &Val<'py>,
        args: &[Val<'py>],
        keywords: &Keywords<'py>,
    ) -> PyResult<Val<'py>> {
        let mut origin = Origin::Literal;
        for arg in args.iter().chain(keywords.iter().map(|(_, value)| value)) {
            if arg.any(&|part| matches!(part, Val::Num(number) if number.origin() == Origin::State)) {
                origin = Origin::State;
            }
        }
        let callee = self.operand(callee)?;
        let args = args.iter().map(|arg| self.operand(arg)).collect::<PyResult<Vec<_>>>()?;
        let keywords = keywords.iter().map(|(key, value)| Ok((key.clone().unbind(), self.operand(value)?)));
        let keywords = keywords.collect::<PyResult<Vec<_>>>()?;
        let is_pure =
            args.iter().chain(keywords.iter().map(|(_, value)| value)).chain([&callee]).all(Operand::is_constant);
        let read = Read::Call { callee, args, keywords };
        if !is_pure {
            return self.read(read);
        }
        let result = read.perform(self.reader.roots, &self.reader.registers)?.expect("a call has a result");
        self.constant(result, origin)
    }

    /// Calls a function of the `operator` module.
    pub(super) fn python_operator(&mut self, name: &str, args: &[Val<'py>]) -> PyResult<Val<'py>> {
        self.python_call(&Val::constant(self.py.import("_operator")?.getattr(name)?), args, &Vec::new())
    }

    /// The items of any iterable Python object.
    pub(super) fn python_items(&mut self, object: &Object<'py>) -> PyResult<Vec<Val<'py>>> {
        if !(object.bound.is_exact_instance_of::<PyList>() || object.bound.is_exact_instance_of::<PyTuple>()) {
            self.unroll(object.bound.len().unwrap_or(0))?;
            let list = Val::constant(self.py.get_type::<PyList>());
            let mut items = Val::Object(object.clone());
            if object.bound.len().is_err() {
                // An iterator may never end.
                let islice = Val::constant(self.py.import("itertools")?.getattr("islice")?);
                items = self.python_call(&islice, &[items, Num::index(super::MAX_UNROLLED + 1).into()], &Vec::new())?;
            }
            let list = self.python_call(&list, &[items], &Vec::new())?;
            return self.items(&list);
        }
        let length = object.bound.len()?;
        self.unroll(length)?;
        if let Some(register) = object.register {
            self.read(Read::Length(register))?;
        }
        (0..length).map(|position| self.python_item(object, &Num::index(position).into())).collect()
    }

    /// Replaces Python's lists and NumPy's arrays, at any depth, with the language's own lists and numbers.
    pub(super) fn concrete(&mut self, value: &Val<'py>) -> PyResult<Val<'py>> {
        self.concrete_within(value, MAX_VALUE_DEPTH)
    }

    fn concrete_within(&mut self, value: &Val<'py>, levels: usize) -> PyResult<Val<'py>> {
        let Some(levels) = levels.checked_sub(1) else { fail!(TaichiTypeError, "this value is nested too deeply") };
        let Val::Object(object) = value else {
            if let Some(Staged::Space(_)) = value.staged() {
                return Ok(Val::list(self.items(value)?));
            }
            if !value.any(&|part| matches!(part, Val::Object(_))) {
                return Ok(value.clone());
            }
            return Ok(value.map_parts(|part| self.concrete_within(part, levels))?.unwrap_or_else(|| value.clone()));
        };
        let plain = if object.bound.is_instance_of::<PyList>() || object.bound.is_instance_of::<PyTuple>() {
            Val::list(self.python_items(object)?)
        } else if let Some(reader) = foreign::plain_reader(&object.bound)? {
            self.unroll(
                object.bound.getattr_opt(intern!(self.py, "size"))?.and_then(|size| size.extract().ok()).unwrap_or(0),
            )?;
            self.python_call(&Val::constant(reader), std::slice::from_ref(value), &Vec::new())?
        } else {
            return Ok(value.clone());
        };
        self.concrete_within(&plain, levels)
    }
}
