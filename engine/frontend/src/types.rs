//! The types of values, and how values are converted to them and built from them.

use fieldnote_ir::Ty;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use crate::math::{Mat, Math, Num, Shape};
use crate::objects::{DataType, MatrixType, StructType};
use crate::value::{Record, Val};

#[derive(Clone)]
pub enum Type<'py> {
    /// A scalar, vector or matrix.
    Numeric(Ty, Shape),
    Struct(Bound<'py, StructType>),
    Tuple(Vec<Type<'py>>),
}

/// A scalar, vector or matrix type as error messages write it.
pub fn type_text(ty: Ty, shape: Shape) -> String {
    match shape {
        Shape::Scalar => ty.name().into(),
        Shape::Vector(n) => format!("[Tensor ({n}) {}]", ty.name()),
        Shape::Matrix(n, m) => format!("[Tensor ({n}, {m}) {}]", ty.name()),
    }
}

impl<'py> Type<'py> {
    /// The type that an annotation names, if it names one.
    pub fn parse(object: &Bound<'py, PyAny>) -> PyResult<Option<Type<'py>>> {
        if let Ok(matrix) = object.cast::<MatrixType>() {
            return Ok(Some(Type::Numeric(matrix.get().element.resolve(), matrix.get().shape)));
        }
        if let Ok(class) = object.cast::<StructType>() {
            return Ok(Some(Type::Struct(class.clone())));
        }
        if let Some(element) = DataType::parse(object)? {
            return Ok(Some(Type::Numeric(element.resolve(), Shape::Scalar)));
        }
        let is_sequence =
            object.is_instance_of::<pyo3::types::PyTuple>() || object.is_instance_of::<pyo3::types::PyList>();
        let Some(parts) = (if is_sequence { Some(object.clone()) } else { object.getattr_opt("__args__")? }) else {
            return Ok(None);
        };
        Ok(parts.try_iter()?.map(|part| Type::parse(&part?)).collect::<PyResult<Option<_>>>()?.map(Type::Tuple))
    }

    pub fn of(object: &Bound<'py, PyAny>) -> PyResult<Type<'py>> {
        Type::parse(object)?.map_or_else(|| fail!(TaichiTypeError, "{} is not a data type", object.repr()?), Ok)
    }

    pub fn members(class: &Bound<'py, StructType>) -> PyResult<Vec<(Bound<'py, PyString>, Type<'py>)>> {
        let py = class.py();
        class.get().members.iter().map(|(name, ty)| Ok((name.bind(py).clone(), Type::of(ty.bind(py))?))).collect()
    }

    /// A value of this type whose scalars come, in order, from `next`.
    pub fn build(&self, next: &mut impl FnMut(Ty) -> Num) -> PyResult<Val<'py>> {
        Ok(match self {
            Type::Numeric(ty, shape) => Mat::build(*shape, |_| Ok(next(*ty)))?.into(),
            Type::Tuple(parts) => Val::Tuple(parts.iter().map(|part| part.build(next)).collect::<PyResult<_>>()?),
            Type::Struct(class) => {
                let members = Type::members(class)?.into_iter().map(|(name, ty)| Ok((name, ty.build(next)?)));
                Record { class: Some(class.clone()), members: members.collect::<PyResult<_>>()? }.into()
            }
        })
    }

    pub fn scalars(&self) -> PyResult<Vec<Ty>> {
        let mut types = Vec::new();
        self.build(&mut |ty| {
            types.push(ty);
            Num::int(0)
        })?;
        Ok(types)
    }
}

impl<'py> Val<'py> {
    /// The members of a struct, or of a dictionary whose keys are strings.
    pub fn record(&self) -> Option<Record<'py>> {
        match self {
            Val::Struct(record) => Some(Record::clone(record)),
            Val::Dict(entries) => {
                let members: Option<_> =
                    entries.borrow().iter().map(|(key, value)| Some((key.text()?.clone(), value.clone()))).collect();
                Some(Record { class: None, members: members? })
            }
            _ => None,
        }
    }
}

impl Math {
    /// A value that can be stored in a scalar, vector or matrix: one of that shape, or a scalar for all components.
    pub fn fit(&mut self, value: &Val, ty: Ty, shape: Shape) -> PyResult<Mat> {
        let mut mat = self.matrix(value)?;
        if mat.shape == Shape::Scalar {
            return Ok(Mat::filled(shape, mat.items[0]));
        }
        if mat.shape.size() != shape.size() || shape == Shape::Scalar {
            fail!(TaichiTypeError, "cannot assign '{}' to '{}'", self.type_text(&mat), type_text(ty, shape));
        }
        mat.shape = shape;
        Ok(mat)
    }

    /// Casts a value to a type of the same structure.
    pub fn convert<'py>(&mut self, value: &Val<'py>, to: &Type<'py>) -> PyResult<Val<'py>> {
        match to {
            Type::Numeric(ty, shape) => Ok(self.fit(value, *ty, *shape)?.map(|item| Ok(self.cast(item, *ty)))?.into()),
            Type::Tuple(parts) => match value.items().filter(|items| items.len() == parts.len()) {
                Some(items) => {
                    let items = items.iter().zip(parts).map(|(item, part)| self.convert(item, part));
                    Ok(Val::Tuple(items.collect::<PyResult<_>>()?))
                }
                None => fail!(TaichiTypeError, "expected {} values, got {}", parts.len(), value.describe()),
            },
            Type::Struct(class) => match (value, value.record()) {
                (Val::Num(number), _) => to.build(&mut |ty| self.cast(*number, ty)),
                (_, Some(record)) if record.members.len() == class.get().members.len() => {
                    self.construct(to, &[], &record.members)
                }
                _ => fail!(TaichiTypeError, "cannot convert {} to {}", value.describe(), class.repr()?),
            },
        }
    }

    /// Calls a type, as in `ti.f32(x)`, `vec3(v, 1)` or `Ray(origin=o)`.
    pub fn construct<'py>(
        &mut self,
        class: &Type<'py>,
        args: &[Val<'py>],
        keywords: &[(Bound<'py, PyString>, Val<'py>)],
    ) -> PyResult<Val<'py>> {
        match class {
            Type::Numeric(ty, Shape::Scalar) => match (args, keywords) {
                ([Val::Num(number)], []) => Ok(self.annotate(*number, *ty)?.into()),
                ([_], []) => {
                    fail!(TaichiSyntaxError, "A primitive type cannot decorate an expression with a compound type.")
                }
                _ => fail!(TaichiSyntaxError, "A primitive type can only decorate a single expression."),
            },
            Type::Numeric(ty, shape) => {
                let mut items = SmallVec::<[Num; 4]>::new();
                args.iter().try_for_each(|arg| arg.flatten(&mut items))?;
                if !keywords.is_empty() || (items.len() != 1 && items.len() != shape.count()) {
                    let (class, count) = (type_text(*ty, *shape), shape.count());
                    fail!(TaichiSyntaxError, "{class} takes one number or {count} of them, but got {}", items.len());
                }
                Ok(Mat::build(*shape, |at| Ok(self.cast(items[at % items.len()], *ty)))?.into())
            }
            Type::Struct(class) => {
                let types = Type::members(class)?;
                if args.len() > types.len() {
                    fail!(TaichiSyntaxError, "{} has {} members, but got {}", class.repr()?, types.len(), args.len());
                }
                let same = |a: &Bound<PyString>, b: &Bound<PyString>| a.is(b) || a.to_str().ok() == b.to_str().ok();
                let is_open = |key| types[args.len()..].iter().any(|(name, _)| same(name, key));
                if let Some((key, _)) = keywords.iter().find(|(key, _)| !is_open(key)) {
                    fail!(TaichiTypeError, "{} has no member '{key}' left to set", class.repr()?);
                }
                let mut members = Vec::with_capacity(types.len());
                for (position, (name, ty)) in types.into_iter().enumerate() {
                    let named = || keywords.iter().find(|(key, _)| same(key, &name)).map(|(_, value)| value);
                    let value = match (args.get(position).or_else(named), &ty) {
                        (None, _) => ty.build(&mut |ty| self.cast(Num::int(0), ty))?,
                        (Some(Val::Num(number)), Type::Struct(_)) => self.construct(&ty, &[Val::Num(*number)], &[])?,
                        (Some(value), _) => self.convert(value, &ty)?,
                    };
                    members.push((name, value));
                }
                Ok(Record { class: Some(class.clone()), members }.into())
            }
            Type::Tuple(_) => fail!(TaichiTypeError, "a tuple of types cannot be called"),
        }
    }

    /// `ti.Vector(items, dt)` and `ti.Matrix(rows, dt)`.
    pub fn new_matrix(&mut self, items: &Val, ty: Option<Ty>) -> PyResult<Mat> {
        if let Val::Num(_) = items {
            fail!(TaichiTypeError, "a Matrix or Vector is made from a list, not from a scalar");
        }
        // Casting each entry first spares it a detour through the type of its neighbours.
        fn cast_all<'py>(math: &mut Math, value: &Val<'py>, ty: Ty) -> PyResult<Val<'py>> {
            match value.map_parts(|part| cast_all(math, part, ty))? {
                Some(parts) => Ok(parts),
                None => Ok(math.matrix(value)?.map(|item| Ok(math.cast(item, ty)))?.into()),
            }
        }
        let cast = ty.map(|ty| cast_all(self, items, ty)).transpose()?;
        self.matrix(cast.as_ref().unwrap_or(items))
    }

    /// `ti.Struct(a=1)` and `ti.Struct({"a": 1})`. Lists become matrices, and dictionaries structs.
    pub fn new_struct<'py>(
        &mut self,
        args: &[Val<'py>],
        keywords: &[(Bound<'py, PyString>, Val<'py>)],
    ) -> PyResult<Val<'py>> {
        let record = match (args, keywords) {
            ([], _) => Some(Record { class: None, members: keywords.to_vec() }),
            ([entries], []) => entries.record(),
            _ => None,
        };
        let Some(record) = record else { fail!(TaichiSyntaxError, "a Struct is made from one dict, or from keywords") };
        record.map(|value| match value {
            Val::Dict(_) | Val::Struct(_) => self.new_struct(std::slice::from_ref(value), &[]),
            _ => Ok(self.matrix(value)?.into()),
        })
    }
}
