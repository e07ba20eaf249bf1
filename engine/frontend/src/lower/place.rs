//! Variables and elements: making, reading and writing them. A struct or list in memory is a struct or list of places.

use std::sync::Arc;

use fieldnote_ir::{self as ir, ArrayId, BinOp, Builder, Site, Ty, UnOp, Value, Values};
use pyo3::prelude::*;

use super::{Lowerer, Staged};
use crate::foreign;
use crate::math::{Binary, Coordinates, Mat, Num, Origin, Shape};
use crate::sites::{Note, Subject};
use crate::syntax::Name;
use crate::value::Val;

/// A value of up to this many components stays in registers, unless its variable is written to.
const SMALL: usize = 16;

/// One of more than this many is copied in a loop, since compilers are slow on so long a run of accesses.
const LARGE: usize = 1024;

/// A scalar, vector or matrix in memory.
#[derive(Clone)]
pub struct Place {
    pub array: ArrayId,
    /// The indices so far. Those of `shape` are still to come.
    pub indices: Values,
    pub ty: Ty,
    pub shape: Shape,
    /// Whether indices move to the nearest element.
    pub clamp: bool,
    /// What a bad index is blamed on.
    pub site: Option<Site>,
}

impl Place {
    pub fn whole(array: ArrayId, ty: Ty, shape: Shape) -> Place {
        Place { array, indices: Values::new(), ty, shape, clamp: false, site: None }
    }
}

impl Staged<'_> {
    /// The type and shape of something that can be written to.
    pub(super) fn layout(&self) -> Option<(Ty, Shape)> {
        match self {
            Staged::Place(place) => Some((place.ty, place.shape)),
            Staged::Components(shape, places) => Some((places.first().map_or(Ty::I32, |place| place.ty), *shape)),
            _ => None,
        }
    }
}

impl<'py> Val<'py> {
    pub(super) fn is_in_memory(&self) -> bool {
        self.any(&|part| part.staged().is_some_and(|staged| staged.layout().is_some()))
    }
}

impl<'py> Lowerer<'_, 'py> {
    pub(super) fn add_index(&mut self, place: &mut Place, index: Num) -> PyResult<()> {
        let ty = match index {
            Num::Int(value, _) if i32::try_from(value).is_err() => Ty::I64,
            Num::Int(..) => Ty::I32,
            _ if self.math.ty(index) == Ty::U1 => Ty::I32,
            _ => self.math.ty(index),
        };
        let mut index = Num::Ir(self.math.implicit(index, ty)?);
        if place.clamp {
            let extent = self.math.builder().arrays[place.array].axes[place.indices.len()].extent;
            let last = self.math.binary(Binary::Sub, Num::Ir(extent), Num::int(1))?;
            index = self.math.binary(Binary::Min, index, last)?;
            index = self.math.binary(Binary::Max, index, Num::int(0))?;
        }
        place.indices.push(self.math.typed(index)?);
        Ok(())
    }

    /// Emits one access for each component of a place, in order.
    fn each_component(
        &mut self,
        target: &Staged,
        mut access: impl FnMut(&mut Builder, ir::Place, usize) -> Num,
    ) -> PyResult<Mat> {
        let (_, shape) = target.layout().expect("the caller checked");
        self.spend(shape.count())?;
        let emitter = self.math.emitter();
        Mat::build(shape, |position| {
            let (place, within) = match target {
                Staged::Components(_, places) => (&places[position], 0),
                Staged::Place(place) => (place, position),
                _ => unreachable!("it has a layout"),
            };
            Ok(emitter.at(place.site.unwrap_or(emitter.builder.site), |builder| {
                let mut indices = place.indices.clone();
                indices.extend(place.shape.coordinates(within).into_iter().map(|at| builder.int(Ty::I32, at as i128)));
                access(builder, ir::Place { array: place.array, indices }, position)
            }))
        })
    }

    /// The present contents of a place, or of all the places in a value.
    pub(super) fn load(&mut self, value: Val<'py>) -> PyResult<Val<'py>> {
        match value.staged() {
            Some(staged) if staged.layout().is_some() => {
                Ok(self.each_component(staged, |builder, place, _| Num::Ir(builder.load(place)))?.into())
            }
            None if value.is_in_memory() => Ok(value.map_parts(|part| self.load(part.clone()))?.unwrap_or(value)),
            _ => Ok(value),
        }
    }

    /// A value as the IR values to put in a place.
    fn fitted(&mut self, value: &Val<'py>, ty: Ty, shape: Shape) -> PyResult<Values> {
        let value = self.concrete(value)?;
        self.math.fit(&value, ty, shape)?.items.into_iter().map(|item| self.math.implicit(item, ty)).collect()
    }

    /// Pairs the places in a struct or list with the parts of a value.
    fn pair_up(&mut self, target: &Val<'py>, value: &Val<'py>) -> PyResult<Vec<(Val<'py>, Val<'py>)>> {
        let (Val::Struct(record), None) = (target, target.items()) else {
            let (places, parts) = (target.items().unwrap_or_default(), self.items(value)?);
            if places.len() != parts.len() {
                fail!(TaichiSyntaxError, "cannot assign {} values to a list of {}", parts.len(), places.len());
            }
            return Ok(places.into_iter().zip(parts).collect());
        };
        let source = value.record().filter(|source| source.members.len() == record.members.len());
        let pair = |(name, place): &(Bound<'py, pyo3::types::PyString>, Val<'py>)| match (value, &source) {
            (Val::Num(_), _) => Ok((place.clone(), value.clone())),
            (_, Some(source)) if source.get(name.to_str()?).is_some() => {
                Ok((place.clone(), source.get(name.to_str()?).cloned().unwrap_or(Val::None)))
            }
            _ => fail!(
                TaichiTypeError,
                "cannot assign {} to a struct with other members, such as '{name}'",
                value.describe()
            ),
        };
        record.members.iter().map(pair).collect()
    }

    pub(super) fn has_floats(&self, value: &Val<'py>) -> bool {
        let is_float = |number: &Num| self.math.ty(*number).is_float();
        value.any(&|part| match part {
            Val::Num(number) => is_float(number),
            Val::Mat(mat) => mat.items.iter().any(is_float),
            _ => false,
        })
    }

    /// After `total = 0`, adding floats to `total` drops their fractions, which is seldom meant.
    pub(super) fn warn_of_truncation(&mut self, name: &Name, variable: &Val<'py>, value: &Val<'py>) -> PyResult<()> {
        let Some((ty, shape)) = variable.staged().and_then(Staged::layout) else { return Ok(()) };
        if !ty.is_int() || !self.has_floats(value) || value.shape().is_some_and(|it| it != shape && it != Shape::Scalar)
        {
            return Ok(());
        }
        let emitter = self.math.emitter();
        let here = emitter.sites.stack(emitter.builder.site).pop();
        let Some(here) = here.filter(|here| !here.source.is_library) else { return Ok(()) };
        let text = format!(
            "`{}` is of type {}, so the floats that it gets in {}, line {} lose their fractions. Start it as a float, \
             such as 0.0, or write int(...).",
            name.text,
            ty.name(),
            here.label(self.py)?,
            here.line()
        );
        self.py.import("warnings")?.call_method1("warn", (text,)).map(drop)
    }

    pub(super) fn store(&mut self, target: &Val<'py>, value: &Val<'py>) -> PyResult<()> {
        if let Some((staged, (ty, shape))) = target.staged().and_then(|staged| Some((staged, staged.layout()?))) {
            let values = self.fitted(value, ty, shape)?;
            let store = |builder: &mut Builder, place, position: usize| {
                builder.store(place, values[position]);
                Num::int(0)
            };
            return self.each_component(staged, store).map(drop);
        }
        if !target.is_in_memory() {
            fail!(
                TaichiSyntaxError,
                "cannot assign to {}, which is not a variable of this kernel: Python's values, temporaries and \
                 static values are read-only here",
                target.describe()
            );
        }
        self.pair_up(target, value)?.iter().try_for_each(|(place, part)| self.store(place, part))
    }

    /// `target op= value` in one step for each component. Gives the old contents.
    pub(super) fn atomic(&mut self, op: Binary, target: &Val<'py>, value: &Val<'py>) -> PyResult<Val<'py>> {
        let primitive = if op == Binary::Sub { BinOp::Add } else { op.primitive() };
        let Some((staged, (ty, shape))) = target.staged().and_then(|staged| Some((staged, staged.layout()?))) else {
            let name = format!("{op:?}").to_lowercase();
            fail!(TaichiSyntaxError, "cannot use a non-writable target as the first operand of 'atomic_{name}'");
        };
        if ty.is_float() && matches!(op, Binary::And | Binary::Or | Binary::Xor) {
            fail!(TaichiTypeError, "unsupported operand type(s) for '{}=': '{}'", op.spelling().0, ty.name());
        }
        let mut values: Vec<Value> = self.fitted(value, ty, shape)?.to_vec();
        if op == Binary::Sub {
            values.iter_mut().for_each(|value| *value = self.math.builder().unary(UnOp::Neg, *value));
        }
        Ok(self
            .each_component(staged, |builder, place, at| Num::Ir(builder.atomic(primitive, place, values[at])))?
            .into())
    }

    /// A new variable that holds a number or a matrix.
    pub(super) fn allocate(&mut self, mat: &Mat) -> PyResult<Place> {
        let ty = self.math.common_type(&mat.items);
        let values = self.fitted(&mat.clone().into(), ty, mat.shape)?;
        let place = Place::whole(self.math.builder().local(ty, &mat.shape.dims()), ty, mat.shape);
        self.each_component(&Staged::Place(place.clone()), |builder, place, position| {
            // A variable starts as zeros.
            if builder.as_const(values[position]).is_none_or(|constant| constant.bits() != 0) {
                builder.store(place, values[position]);
            }
            Num::int(0)
        })?;
        Ok(place)
    }

    /// A new variable that holds a copy of a [`LARGE`] one.
    pub(super) fn copy_if_large(&mut self, value: &Val<'py>) -> Option<Val<'py>> {
        let (Staged::Place(from), b) = (value.staged()?, self.math.builder()) else { return None };
        if from.shape.count() <= LARGE || !b.is_local(from.array) || !from.indices.is_empty() {
            return None;
        }
        let (to, zero) = (b.local(from.ty, &from.shape.dims()), b.int(Ty::I32, 0));
        let ranges = Vec::from_iter(b.arrays[to].axes.clone().iter().map(|axis| b.range(zero, axis.extent)));
        let place = |array| ir::Place::new(array, ranges.iter().map(|range| range.index));
        ranges.iter().for_each(|_| b.open());
        let element = b.load(place(from.array));
        b.store(place(to), element);
        for &range in ranges.iter().rev() {
            let body = b.close(Vec::new());
            b.repeat(Some(range), body);
        }
        Some(Staged::Place(Place::whole(to, from.ty, from.shape)).into())
    }

    /// Gives each number in a value its type and, if asked, a variable. All else stays a compile-time value.
    pub(super) fn materialize(&mut self, value: &Val<'py>, in_memory: bool) -> PyResult<Val<'py>> {
        Ok(match value {
            Val::Num(_) | Val::Mat(_) => {
                let mat = self.math.matrix(value)?;
                if in_memory || mat.items.len() > SMALL {
                    Staged::Place(self.allocate(&mat)?).into()
                } else {
                    mat.map(|item| self.math.typed(item).map(Num::Ir))?.into()
                }
            }
            _ => value.map_parts(|part| self.materialize(part, in_memory))?.unwrap_or_else(|| value.clone()),
        })
    }

    /// What a new variable of this name is bound to.
    pub(super) fn variable(&mut self, name: &Name, value: &Val<'py>) -> PyResult<Val<'py>> {
        self.materialize(value, name.needs_memory())
    }

    /// As [`variable`](Self::variable), for an assignment, which copies a Python list.
    pub(super) fn assigned_variable(&mut self, name: &Name, value: &Val<'py>) -> PyResult<Val<'py>> {
        if let Some(array) = value.object().filter(|object| foreign::is_numpy(object, "ndarray"))
            && array.getattr("ndim")?.ne(0)?
        {
            fail!(
                TaichiTypeError,
                "Only 0-dimensional numpy array can be used to initialize a scalar expression. Use ti.Vector or \
                 ti.Matrix to make a variable of an array, or ti.static to give it a name."
            );
        }
        let value = if value.staged().is_some() { value.clone() } else { self.concrete(value)? };
        self.variable(name, &value)
    }

    /// The components of a matrix, or of a matrix in memory, at these coordinates.
    pub(super) fn pick(&mut self, whole: &Val<'py>, (shape, picked): (Shape, Vec<Coordinates>)) -> PyResult<Val<'py>> {
        let from = whole.shape().expect("the caller checked");
        let known = |coordinates: &Coordinates| from.position(coordinates.iter().map(|&at| self.math.known_int(at)));
        let positions: Option<Vec<usize>> = picked.iter().map(known).collect();
        if positions.is_none()
            && let Some(coordinates) =
                picked.iter().find(|at| at.iter().all(|at| at.is_static()) && known(at).is_none())
            && !matches!(whole.staged(), Some(Staged::Place(Place { clamp: true, .. })))
            && self.depth == 0
        {
            let indices = Vec::from_iter(coordinates.iter().filter_map(|at| at.as_int()));
            fail!(TaichiIndexError, "{}", crate::storage::out_of_bounds(&indices, &from.dims(), &[]));
        }
        let places = match (whole, whole.staged(), positions) {
            (Val::Mat(mat), _, Some(positions)) => {
                return Ok(Mat::build(shape, |at| Ok(mat.items[positions[at]]))?.into());
            }
            (_, Some(Staged::Components(_, places)), Some(positions)) => {
                positions.iter().map(|&at| places[at].clone()).collect()
            }
            (_, Some(Staged::Place(place)), positions) => {
                let mut base = Place { shape: Shape::Scalar, ..place.clone() };
                if positions.is_none() && base.site.is_none() {
                    let subject = Subject { binding: None, offset: Vec::new() };
                    base.site = Some(self.math.emitter().noted(Note::Access(Arc::new(subject))));
                }
                let mut component = |coordinates: &Coordinates| {
                    let mut place = base.clone();
                    coordinates
                        .iter()
                        .try_for_each(|at| self.add_index(&mut place, at.with_origin(Origin::Literal)))?;
                    Ok(place)
                };
                picked.iter().map(&mut component).collect::<PyResult<Vec<_>>>()?
            }
            _ => {
                let value = self.load(whole.clone())?;
                let spilled = self.materialize(&value, true)?;
                let part = self.pick(&spilled, (shape, picked))?;
                return self.load(part);
            }
        };
        Ok(if shape == Shape::Scalar { Staged::Place(places[0].clone()) } else { Staged::Components(shape, places) }
            .into())
    }
}

impl Val<'_> {
    /// The shape of a number or matrix, in memory or not.
    pub(super) fn shape(&self) -> Option<Shape> {
        match self {
            Val::Num(_) => Some(Shape::Scalar),
            Val::Mat(mat) => Some(mat.shape),
            _ => self.staged()?.layout().map(|(_, shape)| shape),
        }
    }
}
