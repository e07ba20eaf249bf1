//! The built-in functions and methods. Those that only compute are defined here, for both scopes.

mod table;

use fieldnote_ir::Ty;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

pub use table::TABLE;

use crate::defaults;
use crate::math::{Binary, Mat, Math, Num, Shape, Unary};
use crate::types::Type;
use crate::value::Val;

pub struct Entry {
    /// `sin`, or `Matrix.norm`.
    pub path: &'static str,
    pub params: &'static [&'static str],
    pub op: Op,
    pub doc: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Unary(Unary),
    Round(Unary),
    Binary(Binary),
    Extreme(Binary),
    Reduce(Binary),
    Test(Binary),
    Like(i32),
    Filled(i32),
    Frexp,
    Select,
    Cast,
    BitCast,
    First,
    Dot,
    Cross,
    OuterProduct,
    Norm,
    NormInverse,
    NormSquared,
    Normalized,
    Transpose,
    Trace,
    Determinant,
    Inverse,
    GetShape,
    ToList,
    Identity,
    Unit,
    Diagonal,
    Rows,
    Columns,
    Special(Special),
}

/// The functions that need a kernel around them.
#[derive(Clone, Copy, PartialEq)]
pub enum Special {
    Random,
    Atomic(Binary),
    Static,
    StaticAssert,
    StaticPrint,
    Grouped,
    LoopConfig,
    StopGradient,
    Factors,
    Hint,
    Address,
    Group(Cooperation),
}

/// The primitives of `ti.simt`.
#[derive(Clone, Copy, PartialEq)]
pub enum Cooperation {
    Size,
    Lane,
    HasWarps,
    Ballot,
    Shuffle,
    Thread,
    Barrier,
    Fence,
    Scratch,
    SharedArray,
}

pub type Keywords<'py> = Vec<(Bound<'py, PyString>, Val<'py>)>;

impl Entry {
    pub fn find(path: &str) -> Option<&'static Entry> {
        TABLE.iter().find(|entry| entry.path == path)
    }

    pub fn method(name: &str) -> Option<&'static Entry> {
        TABLE.iter().find(|entry| entry.path.strip_prefix("Matrix.") == Some(name))
    }

    pub fn name(&self) -> &'static str {
        self.path.strip_prefix("Matrix.").unwrap_or(self.path)
    }

    pub fn is_method(&self) -> bool {
        self.params.first() == Some(&"self")
    }

    /// Puts the arguments in the order of the parameters, with `None` for those left out.
    pub fn bind<'py>(&self, args: Vec<Val<'py>>, keywords: Keywords<'py>) -> PyResult<Vec<Val<'py>>> {
        bind(self.name(), self.params, args, keywords)
    }
}

pub fn bind<'py>(
    function: &str,
    params: &[&str],
    mut args: Vec<Val<'py>>,
    keywords: Keywords<'py>,
) -> PyResult<Vec<Val<'py>>> {
    let (given, variadic) = (args.len(), params.first().is_some_and(|param| param.starts_with('*')));
    if !variadic {
        if given > params.len() {
            fail!(TaichiTypeError, "{function}() takes {} arguments at most, but got {given}", params.len());
        }
        args.resize(params.len(), Val::None);
    }
    for (key, value) in keywords {
        match params.iter().position(|param| key == param.trim_end_matches('?')).filter(|&at| at >= given) {
            Some(position) => args[position] = value,
            None => fail!(TaichiTypeError, "{function}() got an unexpected argument '{key}'"),
        }
    }
    match params.iter().zip(&args).skip(given).find(|(param, arg)| matches!(arg, Val::None) && !param.ends_with('?')) {
        Some((param, _)) => fail!(TaichiTypeError, "{function}() is missing its argument '{param}'"),
        None => Ok(args),
    }
}

/// The element type that a `dtype` argument names.
pub fn dtype(value: &Val) -> PyResult<Ty> {
    match value.object().map(Type::of).transpose()? {
        Some(Type::Numeric(ty, _)) => Ok(ty),
        _ => fail!(TaichiTypeError, "expected a data type such as ti.f32, got {}", value.describe()),
    }
}

pub fn optional<'a, 'py, T>(
    value: &'a Val<'py>,
    read: impl FnOnce(&'a Val<'py>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    if let Val::None = value { Ok(None) } else { read(value).map(Some) }
}

impl Mat {
    /// The components of a vector, or the rows of a matrix as lists.
    pub fn rows<'py>(&self) -> Vec<Val<'py>> {
        let numbers = |items: &[Num]| items.iter().copied().map(Val::Num).collect();
        match self.shape {
            Shape::Matrix(n, m) => (0..n).map(|row| Val::list(numbers(&self.items[row * m..][..m]))).collect(),
            _ => numbers(&self.items),
        }
    }
}

impl Math {
    fn cast_each(&mut self, a: &Mat, ty: Ty) -> PyResult<Mat> {
        a.map(|item| Ok(self.cast(item, ty)))
    }

    /// A square matrix with `value` on its diagonal.
    fn diagonal(&mut self, n: usize, value: Num) -> PyResult<Mat> {
        let zero = self.cast(Num::int(0), self.ty(value));
        let mut mat = Mat::build(Shape::new(&[n, n])?, |at| Ok(if at % (n + 1) == 0 { value } else { zero }))?;
        self.unify(&mut mat.items)?;
        Ok(mat)
    }

    /// Calls a built-in function on arguments that [`Entry::bind`] has put in order.
    pub fn call<'py>(&mut self, op: Op, args: &[Val<'py>]) -> PyResult<Val<'py>> {
        let mat = match op {
            Op::First => return Ok(args[0].clone()),
            Op::Frexp => return Ok(Val::numbers(self.frexp(self.scalar(&args[0])?)?)),
            Op::Extreme(op) => {
                // As in Python, one list or vector stands for its items.
                let spread = match args {
                    [Val::Mat(mat)] => Some(mat.rows()),
                    [only] => only.items(),
                    _ => None,
                };
                let Some((first, rest)) = spread.as_deref().unwrap_or(args).split_first() else {
                    fail!(TaichiTypeError, "{}() needs an argument", op.spelling().0)
                };
                rest.iter().try_fold(self.matrix(first)?, |best, next| {
                    let next = self.matrix(next)?;
                    self.combine(op, &best, &next)
                })?
            }
            Op::Filled(value) => {
                let mut dims = SmallVec::<[usize; 2]>::new();
                for dim in &args[1..] {
                    dims.extend(optional(dim, |dim| self.size(dim))?);
                }
                Mat::filled(Shape::new(&dims)?, self.cast(Num::int(value), dtype(&args[0])?))
            }
            Op::Identity => {
                let one = self.cast(Num::int(1), dtype(&args[0])?);
                self.diagonal(self.size(&args[1])?, one)?
            }
            Op::Diagonal => self.diagonal(self.size(&args[0])?, self.scalar(&args[1])?)?,
            Op::Unit => {
                let (axis, ty) = (self.scalar(&args[1])?, optional(&args[2], dtype)?);
                Mat::build(Shape::new(&[self.size(&args[0])?])?, |at| {
                    let hit = self.binary(Binary::Eq, axis, Num::index(at))?;
                    Ok(match (ty, hit.as_int()) {
                        (None, Some(bit)) => Num::int(bit),
                        _ => self.cast(hit, ty.unwrap_or_else(defaults::int)),
                    })
                })?
            }
            Op::GetShape => {
                return Ok(Val::numbers(self.matrix(&args[0])?.shape.dims().into_iter().map(Num::index)));
            }
            Op::ToList => return Ok(Val::list(self.matrix(&args[0])?.rows())),
            Op::Special(_) => unreachable!("each scope handles these itself"),
            _ => {
                let first = self.matrix(&args[0])?;
                self.apply(op, &first, &args[1..])?
            }
        };
        Ok(mat.into())
    }

    /// The functions whose first argument and result are numbers or matrices.
    fn apply(&mut self, op: Op, a: &Mat, rest: &[Val]) -> PyResult<Mat> {
        let eps = |math: &Math| optional(&rest[0], |eps| math.scalar(eps));
        Ok(match op {
            Op::Unary(op) => a.map(|item| self.unary(op, item))?,
            Op::Round(op) => {
                let rounded = a.map(|item| self.unary(op, item))?;
                optional(&rest[0], dtype)?.map_or(Ok(rounded.clone()), |ty| self.cast_each(&rounded, ty))?
            }
            Op::Cast => self.cast_each(a, dtype(&rest[0])?)?,
            Op::BitCast => a.map(|item| self.bit_cast(item, dtype(&rest[0])?))?,
            Op::Like(value) => Mat::filled(a.shape, self.cast(Num::int(value), self.common_type(&a.items))),
            Op::Reduce(op) => self.reduce(op, a.items.iter().copied())?.into(),
            Op::Test(op) => {
                let truths = a.map(|item| Ok(self.truth(item)))?;
                self.reduce(op, truths.items).unwrap_or(Num::bool(op == Binary::And)).into()
            }
            Op::Norm => self.norm(a, eps(self)?)?.into(),
            Op::NormInverse => {
                let norm = self.norm(a, eps(self)?)?;
                self.reciprocal(norm)?.into()
            }
            Op::NormSquared => self.dot(a, a)?.into(),
            Op::Normalized => self.normalized(a, eps(self)?)?,
            Op::Transpose | Op::Columns => a.transposed()?,
            Op::Rows => a.clone(),
            Op::Trace => self.trace(a)?.into(),
            Op::Determinant => self.determinant(a)?.into(),
            Op::Inverse => self.inverse(a)?,
            _ => {
                let b = &self.matrix(&rest[0])?;
                match op {
                    Op::Binary(op) => self.combine(op, a, b)?,
                    Op::Dot => self.dot(a, b)?.into(),
                    Op::Cross => self.cross(a, b)?,
                    Op::OuterProduct => self.outer_product(a, b)?,
                    _ => {
                        let otherwise = self.matrix(&rest[1])?;
                        self.select_each(a, b, &otherwise)?
                    }
                }
            }
        })
    }
}
