//! Fields and array arguments, and their elements.

use std::sync::Arc;

use fieldnote_ir::{Axis, BinOp, Ty};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::place::Place;
use super::{Binding, Lowerer, Staged};
use crate::guards::{Expect, Read};
use crate::math::{Binary, Index, Num, Shape};
use crate::objects::{Contents, FieldBase};
use crate::sites::{Note, Subject};
use crate::value::{Object, Record, Val};

/// What a specialisation knows of an array argument.
#[derive(Clone, PartialEq, Eq)]
pub struct ArraySignature {
    pub ty: Ty,
    pub element: Shape,
    /// The extent and stride of each axis, the element's included. A launch passes those that are `None`, in order.
    pub axes: SmallVec<[[Option<i32>; 2]; 4]>,
    /// Whether all extents and offsets fit in 32 bits.
    pub compact: bool,
}

pub struct Array<'py> {
    /// The field. An argument has none.
    pub object: Option<Object<'py>>,
    pub shape: Vec<Num>,
    pub offset: Vec<i64>,
    /// The axes from the slowest in memory to the fastest.
    pub order: Vec<usize>,
    pub elements: Elements<'py>,
}

pub enum Elements<'py> {
    /// The place of an element, before its indices. `component` is the indices that follow them.
    Numeric { place: Place, component: SmallVec<[usize; 2]>, subject: Arc<Subject> },
    /// The members' own arrays.
    Struct(Record<'py>),
}

impl<'py> Lowerer<'_, 'py> {
    pub(super) fn numeric_field(&mut self, read: Read, field: &Bound<'py, FieldBase>) -> PyResult<Val<'py>> {
        let Contents::Numeric { storage, component } = &field.get().contents else {
            unreachable!("the caller checked")
        };
        let placement = storage.placement()?;
        let known = self.reader.storages.iter().position(|known| Arc::ptr_eq(known, storage));
        let binding = known.unwrap_or(self.fields.len());
        let expect = Expect::Field {
            placement: placement.clone(),
            component: *component,
            binding,
            revision: storage.revision(),
        };
        let register = self.reader.push(read, expect, field);
        if known.is_none() {
            self.reader.storages.push(storage.clone());
            self.fields.push((placement.layout.declare(self.math.builder(), 0), self.bindings.len()));
            self.bindings.push((Binding::Field(binding), self.reader.spell(register)));
        }
        let (array, number) = self.fields[binding];
        let subject = Subject { binding: Some(number), offset: placement.offset.clone() };
        let array = Array {
            object: Some(Object { bound: field.clone().into_any(), register: Some(register) }),
            shape: placement.shape().iter().map(|&extent| Num::int(extent)).collect(),
            offset: placement.offset.clone(),
            order: placement.order.clone(),
            elements: Elements::Numeric {
                place: Place::whole(array, storage.ty, field.get().element()),
                component: component.map(|position| storage.element.coordinates(position)).unwrap_or_default(),
                subject: Arc::new(subject),
            },
        };
        Ok(Staged::Array(array).into())
    }

    pub(super) fn struct_field(&mut self, object: Object<'py>, members: Record<'py>) -> Val<'py> {
        let Some(Staged::Array(first)) = members.members[0].1.staged() else { unreachable!("members are fields") };
        let (shape, offset, order) = (first.shape.clone(), first.offset.clone(), first.order.clone());
        Staged::Array(Array { object: Some(object), shape, offset, order, elements: Elements::Struct(members) }).into()
    }

    pub(super) fn array_argument(
        &mut self,
        number: usize,
        signature: &ArraySignature,
        clamp: bool,
        name: &str,
    ) -> Val<'py> {
        let builder = self.math.builder();
        let extent_type = if signature.compact { Ty::I32 } else { Ty::I64 };
        let axes = signature.axes.iter().map(|[extent, stride]| Axis {
            extent: match extent {
                Some(known) => builder.int(extent_type, (*known).into()),
                None => builder.extent_param(extent_type),
            },
            stride: match stride {
                Some(known) => builder.int(Ty::I64, (*known).into()),
                None => builder.param(Ty::I64),
            },
        });
        let axes: Vec<Axis> = axes.collect();
        let ndim = axes.len() - signature.element.dims().len();
        let shape = axes[..ndim].iter().map(|axis| Num::Ir(axis.extent)).collect();
        let mut place =
            Place::whole(builder.global(signature.ty, axes, 0, signature.compact), signature.ty, signature.element);
        place.clamp = clamp;
        let subject = Arc::new(Subject { binding: Some(self.bindings.len()), offset: vec![0; ndim] });
        self.bindings.push((Binding::Argument(number), name.into()));
        // In a column-major array the first axis is the one with no gaps.
        let is_unit = |axis: usize| signature.axes[axis][1] == Some(1);
        let mut order: Vec<usize> = (0..ndim).collect();
        if ndim > 1 && is_unit(0) && !is_unit(ndim - 1) {
            order.reverse();
        }
        let elements = Elements::Numeric { place, component: SmallVec::new(), subject };
        Staged::Array(Array { object: None, shape, offset: vec![0; ndim], order, elements }).into()
    }

    /// The place, or the struct of places, that `array[key]` names.
    pub(super) fn element(&mut self, array: &Array<'py>, key: &Val<'py>) -> PyResult<Val<'py>> {
        let (place, component, subject) = match &array.elements {
            Elements::Numeric { place, component, subject } => (place, component, subject),
            Elements::Struct(members) => return members.map(|member| self.subscript(member, key)),
        };
        let mut indices = SmallVec::new();
        self.math.indices(key, &mut indices)?;
        if indices.len() != array.shape.len() {
            fail!(
                TaichiIndexError,
                "Field with dim {} accessed with indices of dim {}",
                array.shape.len(),
                indices.len()
            );
        }
        let mut place = place.clone();
        for (index, &least) in indices.into_iter().zip(&array.offset) {
            let Index::At(index) = index else {
                fail!(TaichiSyntaxError, "a field or an ndarray cannot be sliced in a kernel")
            };
            let index = if least == 0 { index } else { self.math.binary(Binary::Sub, index, Num::int(least))? };
            self.add_index(&mut place, index)?;
        }
        component.iter().try_for_each(|&at| self.add_index(&mut place, Num::index(at)))?;
        place.site = Some(self.math.emitter().noted(Note::Access(subject.clone())));
        Ok(Staged::Place(place).into())
    }

    /// `ti.get_addr`. Where the field starts is read from Python like any other number.
    pub(super) fn address(&mut self, field: &Val<'py>, key: &Val<'py>) -> PyResult<Val<'py>> {
        // The leaf where a field is placed stands for the field.
        let field = &match field {
            Val::Object(leaf) => self.python_attribute(leaf, pyo3::intern!(self.py, "_field"))?,
            _ => field.clone(),
        };
        let element = self.subscript(field, key)?;
        let (Some(Staged::Array(Array { object: Some(object), .. })), Some(Staged::Place(place))) =
            (field.staged(), element.staged())
        else {
            fail!(TaichiTypeError, "ti.get_addr takes a field of scalars, vectors or matrices")
        };
        let start = self.python_attribute(object, pyo3::intern!(self.py, "_address"))?;
        let mut address = self.math.value(self.math.scalar(&start)?, Ty::I64);
        let builder = self.math.builder();
        for (axis, &index) in builder.arrays[place.array].axes.clone().into_iter().zip(&place.indices) {
            let (index, stride) =
                (builder.cast(Ty::I64, index), builder.with_int(BinOp::Mul, axis.stride, place.ty.bytes() as i128));
            let step = builder.mul(index, stride);
            address = builder.add(address, step);
        }
        Ok(Num::Ir(builder.cast(Ty::U64, address)).into())
    }
}
