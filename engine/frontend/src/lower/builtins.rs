//! What the functions of Python's `builtins`, `math` and `operator` modules, and NumPy's, mean in a kernel.

use pyo3::intern;
use pyo3::prelude::*;

use super::{Lowerer, Staged};
use crate::library::{self, Entry, Keywords, Op};
use crate::math::{Binary, Num, Shape, Unary};
use crate::objects::{DataType, Matrix, Struct, Vector};
use crate::value::Val;
use crate::{defaults, foreign};

const OPERATORS: [Binary; 19] = {
    use Binary::*;
    [Add, Sub, Mul, Div, FloorDiv, Mod, Pow, MatMul, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le, Gt, Ge]
};

/// The language's function for one of `math` or NumPy that has another name.
fn synonym(name: &str) -> &str {
    match name {
        "fabs" | "absolute" => "abs",
        "arcsin" => "asin",
        "arccos" => "acos",
        "arctan2" => "atan2",
        "arctan" => "atan",
        "power" => "pow",
        "fmod" => "raw_mod",
        "minimum" | "fmin" => "min",
        "maximum" | "fmax" => "max",
        "where" => "select",
        "dot" => "Matrix.dot",
        "cross" => "Matrix.cross",
        "norm" => "Matrix.norm",
        "array" | "asarray" => "array",
        same => same,
    }
}

impl<'py> Lowerer<'_, 'py> {
    /// Calls a constant Python function in the language's own way, or gives `None` to leave it to Python.
    pub(super) fn python_builtin(
        &mut self,
        callee: &Bound<'py, PyAny>,
        args: &[Val<'py>],
        keywords: &Keywords<'py>,
    ) -> PyResult<Option<Val<'py>>> {
        let py = self.py;
        let text =
            |name| callee.getattr_opt(name).map(|it| it.and_then(|it| it.extract::<String>().ok()).unwrap_or_default());
        let module = if foreign::is_numpy(callee, "ufunc") { "numpy".into() } else { text(intern!(py, "__module__"))? };
        let name = text(intern!(py, "__name__"))?;
        if module == "builtins"
            && name == "len"
            && let [only] = args
            && let Some(shape) = only.shape().filter(|&it| it != Shape::Scalar)
        {
            return Ok(Some(Num::index(shape.size().0).into()));
        }
        if module.starts_with("fieldnote") && name != "ndrange" {
            return Ok(None);
        }
        let (args, keywords) = self.loaded(args.to_vec(), keywords.clone())?;
        let is_ours = args.iter().any(|arg| arg.is_dynamic() || matches!(arg, Val::Mat(_)));
        // These give on a live number just what Python gives, and leave it live.
        const EXACT: [&str; 13] =
            ["sin", "cos", "tan", "asin", "acos", "atan2", "tanh", "exp", "sqrt", "abs", "min", "max", "float"];
        let is_scalar = |arg: &Val| matches!(arg, Val::Num(_));
        let is_ours =
            is_ours || (EXACT.contains(&&*name) && args.iter().all(is_scalar) && args.iter().any(Val::is_live));
        match (&*module, &*name) {
            (_, "ndrange") => self.ndrange(&args).map(Some),
            ("builtins", _) => self.standard(&name, args, keywords, is_ours),
            ("_operator", _) if is_ours => self.operator(&name, &args),
            ("math" | "numpy" | "numpy.linalg", _) if is_ours => {
                self.mathematical(callee, &module, synonym(&name), args, keywords)
            }
            _ => Ok(None),
        }
    }

    fn operator(&mut self, name: &str, args: &[Val<'py>]) -> PyResult<Option<Val<'py>>> {
        let is_named = |op: &Binary| [name, name.strip_prefix('i').unwrap_or(name)].contains(&op.spelling().1);
        let unary = [
            ("neg", Unary::Neg),
            ("pos", Unary::Plus),
            ("abs", Unary::Abs),
            ("invert", Unary::Invert),
            ("not_", Unary::Not),
        ];
        match (args, OPERATORS.into_iter().find(is_named), unary.into_iter().find(|(known, _)| *known == name)) {
            ([a, b], Some(op), _) => self.binary(op, a, b).map(Some),
            ([a], _, Some((_, op))) => self.unary(op, a).map(Some),
            ([a, b], ..) if name == "getitem" => self.subscript(a, b).map(Some),
            _ => Ok(None),
        }
    }

    fn mathematical(
        &mut self,
        callee: &Bound<'py, PyAny>,
        module: &str,
        name: &str,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
    ) -> PyResult<Option<Val<'py>>> {
        if let (Some(element), [value]) = (DataType::parse(callee)?, &args[..]) {
            return self.cast(value, element.resolve()).map(Some);
        }
        // The language's function of the same name would take a further argument, such as an axis, for something else.
        let most = match name {
            "Matrix.norm" | "array" | "round" | "rint" => 1,
            "min" | "max" if !foreign::is_numpy(callee, "ufunc") => 1,
            "select" | "clip" => 3,
            _ if module == "math" => usize::MAX,
            _ => 2,
        };
        if args.len() > most || !keywords.is_empty() {
            if args.iter().any(Val::is_dynamic) {
                let name = callee.getattr("__name__")?;
                fail!(TaichiTypeError, "on run-time values, `{name}` takes no keyword, and no further argument");
            }
            return Ok(None);
        }
        match (name, &args[..]) {
            ("round" | "rint", [value]) if value.is_dynamic() => {
                let mat = self.math.matrix(value)?;
                Ok(Some(mat.map(|item| Ok(self.round_even(item)))?.into()))
            }
            ("round" | "rint", _) => Ok(None),
            ("Matrix.dot", [a, b]) if [a, b].iter().any(|it| matches!(it.shape(), Some(Shape::Matrix(..)))) => {
                self.binary(Binary::MatMul, a, b).map(Some)
            }
            ("floor" | "ceil" | "trunc", [value]) => {
                let op = [Unary::Ceil, Unary::Floor, Unary::Trunc]
                    [["ceil", "floor"].iter().position(|it| *it == name).unwrap_or(2)];
                let rounded = self.math.call(Op::Unary(op), std::slice::from_ref(value))?;
                if module == "math" { self.cast(&rounded, defaults::int()) } else { Ok(rounded) }.map(Some)
            }
            ("array", [items]) => Ok(Some(self.concrete(items).and_then(|items| self.math.matrix(&items))?.into())),
            ("pow", [base, exponent]) if module == "math" => {
                let base = self.binary(Binary::Mul, base, &Num::float(1.0).into())?;
                self.binary(Binary::Pow, &base, exponent).map(Some)
            }
            _ if let Some(entry) = Entry::find(name).filter(|entry| !matches!(entry.op, Op::Special(_))) => {
                self.call_entry(entry, args, keywords).map(Some)
            }
            // The rest are written in the language itself.
            _ => match self.py.import("fieldnote._stand_ins")?.getattr_opt(name)? {
                Some(function) => self.call(&Val::constant(function), args, keywords).map(Some),
                None => Ok(None),
            },
        }
    }

    fn round_even(&mut self, number: Num) -> Num {
        let ty = self.math.ty(number);
        if !ty.is_float() {
            return number;
        }
        let value = self.math.value(number, ty);
        Num::Ir(self.math.builder().unary(fieldnote_ir::UnOp::RoundEven, value))
    }

    fn cast(&mut self, value: &Val<'py>, ty: fieldnote_ir::Ty) -> PyResult<Val<'py>> {
        let value = self.concrete(value)?;
        self.math.call(Op::Cast, &[value, Val::constant(DataType::of(self.py, ty))])
    }

    /// The functions of `builtins`. Those on sequences are always computed here, so that their items may be anything.
    fn standard(
        &mut self,
        name: &str,
        args: Vec<Val<'py>>,
        keywords: Keywords<'py>,
        is_ours: bool,
    ) -> PyResult<Option<Val<'py>>> {
        let is_sequence = |value: &Val| !matches!(value, Val::Object(_) | Val::Num(_) | Val::None);
        let is_number = |value: &Val| matches!(value, Val::Num(_));
        Ok(Some(match (name, &args[..]) {
            ("print", _) => self.print(&args, keywords)?,
            ("globals" | "locals" | "eval" | "exec", _) => {
                fail!(TaichiSyntaxError, "`{name}` cannot be called in a kernel, which has no Python frame")
            }
            ("range", _) => self.range(&args)?,
            ("int", [value]) if is_ours => self.cast(value, defaults::int())?,
            ("float", [value @ Val::Num(Num::Live(_))]) => self.binary(Binary::Mul, value, &Num::float(1.0).into())?,
            ("float", [value]) if is_ours => self.cast(value, defaults::float())?,
            ("bool", [value]) if is_ours => self.cast(value, fieldnote_ir::Ty::U1)?,
            ("abs" | "min" | "max" | "pow", _)
                if is_ours || (keywords.is_empty() && args.len() <= 2 && args.iter().all(is_number)) =>
            {
                self.call_entry(Entry::find(name).expect("it is in the table"), args, keywords)?
            }
            ("round", [Val::Num(number @ Num::Ir(_))]) => {
                let rounded = self.round_even(*number);
                self.math.cast(rounded, defaults::int()).into()
            }
            ("divmod", [a, b]) if is_ours => {
                Val::Tuple([self.binary(Binary::FloorDiv, a, b)?, self.binary(Binary::Mod, a, b)?].into())
            }
            ("any" | "all", [value]) if is_ours => {
                let mut numbers = Vec::new();
                self.concrete(value)?.flatten(&mut numbers)?;
                let op = if name == "any" { Binary::Or } else { Binary::And };
                let truths: Vec<_> = numbers.into_iter().map(|number| self.math.truth(number)).collect();
                self.math.reduce(op, truths)?.into()
            }
            ("sum", _) if is_ours => {
                let args = library::bind(name, &["iterable", "start?"], args, keywords)?;
                let mut items = self.items(&args[0])?.into_iter();
                let start =
                    if let Val::None = args[1] { items.next().unwrap_or(Num::int(0).into()) } else { args[1].clone() };
                items.try_fold(start, |total, item| self.binary(Binary::Add, &total, &item))?
            }
            ("len", [Val::Object(object)]) if let Some(register) = object.register => {
                self.read(crate::guards::Read::Length(register))?
            }
            ("len", [value]) if is_sequence(value) && !matches!(value.staged(), Some(Staged::Array(_))) => {
                Num::index(self.items(value)?.len()).into()
            }
            ("list", [value]) => Val::list(self.items(value)?),
            ("list", []) => Val::list(Vec::new()),
            ("tuple", [value]) => Val::Tuple(self.items(value)?.into()),
            ("dict", []) => Val::dict(keywords.into_iter().map(|(key, value)| (Val::constant(key), value)).collect()),
            ("reversed", [value]) => Val::list(self.items(value)?.into_iter().rev().collect()),
            ("enumerate", _) => {
                let args = library::bind(name, &["iterable", "start?"], args, keywords)?;
                let start = library::optional(&args[1], |start| self.math.static_int(start))?.unwrap_or(0);
                Val::list(
                    (start..)
                        .zip(self.items(&args[0])?)
                        .map(|(at, item)| Val::Tuple([Num::int(at).into(), item].into()))
                        .collect(),
                )
            }
            ("zip", _) => Val::list(self.zip(&args)?.into_iter().map(|row| Val::Tuple(row.into())).collect()),
            ("map", [function, lists @ ..]) => Val::list(
                self.zip(lists)?
                    .into_iter()
                    .map(|row| self.call(function, row, Vec::new()))
                    .collect::<PyResult<_>>()?,
            ),
            ("getattr", [base, key]) if let Some(key) = key.text() => self.attribute(base, key)?,
            ("hasattr", [base, key]) if let (Some(key), true) = (key.text(), is_ours) => {
                Num::bool(self.attribute(base, key).is_ok()).into()
            }
            ("isinstance", [value, classes]) if is_ours => {
                let py = self.py;
                let class = match value {
                    Val::Mat(mat) if mat.shape.dims().len() == 1 => py.get_type::<Vector>(),
                    Val::Mat(_) => py.get_type::<Matrix>(),
                    Val::Struct(_) => py.get_type::<Struct>(),
                    Val::List(_) => py.get_type::<pyo3::types::PyList>(),
                    Val::Tuple(_) => py.get_type::<pyo3::types::PyTuple>(),
                    // In a kernel, Taichi's programs tell a run-time number from a constant by this.
                    &Val::Num(number) if self.is_plain() => match self.math.ty(number) {
                        fieldnote_ir::Ty::U1 => py.get_type::<pyo3::types::PyBool>(),
                        ty if ty.is_float() => py.get_type::<pyo3::types::PyFloat>(),
                        _ => py.get_type::<pyo3::types::PyInt>(),
                    },
                    _ if let Some(Staged::Instance(instance)) = value.staged() => {
                        let test = Val::constant(py.import("builtins")?.getattr("issubclass")?);
                        return self
                            .python_call(&test, &[instance.class.clone(), classes.clone()], &Vec::new())
                            .map(Some);
                    }
                    _ => py.get_type::<PyAny>(),
                };
                Num::bool(class.is_subclass(&classes.to_python(py)?)?).into()
            }
            ("str", [value]) if is_ours => Staged::Text(self.pieces(value, "", false)?).into(),
            ("super", []) => {
                let class = self.class_cell()?;
                let receiver = self.frame().variables.first().map_or(Val::None, |first| first.value.clone());
                self.python_call(
                    &Val::constant(self.py.get_type::<pyo3::types::PySuper>()),
                    &[class, receiver],
                    &Vec::new(),
                )?
            }
            _ => return Ok(None),
        }))
    }

    fn zip(&mut self, lists: &[Val<'py>]) -> PyResult<Vec<Vec<Val<'py>>>> {
        let columns = lists.iter().map(|list| self.items(list)).collect::<PyResult<Vec<_>>>()?;
        let length = columns.iter().map(Vec::len).min().unwrap_or(0);
        Ok((0..length).map(|row| columns.iter().map(|column| column[row].clone()).collect()).collect())
    }

    /// The class that the present method was defined in.
    fn class_cell(&mut self) -> PyResult<Val<'py>> {
        self.outer(&crate::syntax::Identifier::new(self.py, "__class__"))
    }
}
