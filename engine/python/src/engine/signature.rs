//! Turns a kernel's arguments into parameters and memory, and checks them against their annotations.

use std::sync::Arc;

use fieldnote_frontend::error::tuple_text;
use fieldnote_frontend::fail;
use fieldnote_frontend::lower::ArraySignature;
use fieldnote_frontend::math::{Math, Num, Shape};
use fieldnote_frontend::objects::{ArrayType, Element, FieldBase, Function, MatrixType, Parameter, Passing};
use fieldnote_frontend::storage::Placement;
use fieldnote_frontend::types::{Type, type_text};
use fieldnote_frontend::value::Val;
use fieldnote_ir::Const;
use fieldnote_runtime::{Allocation, Layout};
use pyo3::prelude::*;
use pyo3::types::PyFloat;
use smallvec::SmallVec;

use super::buffer::HostArray;

/// Extents and strides up to this size are compiled in, since they decide how a loop vectorises.
const SMALL: usize = 16;

pub enum ArrayArgument {
    Device(Arc<Allocation>, Arc<Placement>),
    Host(Box<HostArray>),
}

impl ArrayArgument {
    pub fn layout(&self) -> &Layout {
        match self {
            ArrayArgument::Device(_, placement) => &placement.layout,
            ArrayArgument::Host(array) => &array.view.layout,
        }
    }
}

#[derive(Default)]
pub struct Arguments {
    pub params: SmallVec<[u64; 16]>,
    pub arrays: SmallVec<[ArrayArgument; 4]>,
    pub signatures: SmallVec<[ArraySignature; 2]>,
}

impl Arguments {
    #[inline]
    pub fn read(&mut self, kernel: &Function, args: &[Bound<PyAny>]) -> PyResult<()> {
        for (position, (param, arg)) in kernel.params.iter().zip(args).enumerate() {
            match (&param.passing, arg.cast_exact::<PyFloat>()) {
                (Passing::Template, _) => {}
                (Passing::Scalar(element), Ok(number)) if element.resolve().is_float() => {
                    self.params.push(Const::float(element.resolve(), number.value()).bits())
                }
                _ => param.visit(arg, &mut |param, arg| self.argument(position, param, arg))?,
            }
        }
        Ok(())
    }

    fn argument(&mut self, position: usize, param: &Parameter, arg: &Bound<PyAny>) -> PyResult<()> {
        match &param.passing {
            Passing::Scalar(element) => {
                let ty = element.resolve();
                let number = Num::from_python(arg)?.or_else(|| arg.extract::<i128>().ok().map(Num::int));
                let Some(number) = number.filter(|number| ty.is_float() || number.as_int().is_some()) else {
                    return refuse(position, param, arg, None);
                };
                self.params.push(number.to_const(ty).bits());
                Ok(())
            }
            Passing::Compound => self.compound(param, arg).or_else(|error| refuse(position, param, arg, Some(error))),
            Passing::Array(class) => self.array(class, param, arg),
            _ => Ok(()),
        }
    }

    fn compound(&mut self, param: &Parameter, arg: &Bound<PyAny>) -> PyResult<()> {
        let class = Type::of(param.annotation.as_ref().expect("it has a type").bind(arg.py()))?;
        let (value, mut numbers) = (Val::from_python(arg)?, SmallVec::<[Num; 16]>::new());
        if let Val::Num(_) = value {
            fail!(PyTypeError, "it is a scalar");
        }
        Math::python().convert(&value, &class)?.flatten(&mut numbers)?;
        let mut numbers = numbers.into_iter();
        let mut next = |ty| {
            let number = numbers.next().expect("the value has this type");
            self.params.push(number.to_const(ty).bits());
            number
        };
        class.build(&mut next).map(drop)
    }

    fn array(&mut self, class: &ArrayType, param: &Parameter, arg: &Bound<PyAny>) -> PyResult<()> {
        let (array, element) = if let Ok(field) = arg.cast::<FieldBase>() {
            let storage = field.get().storage()?;
            let placement = storage.placement()?;
            check_ndarray(class, param, placement)?;
            (ArrayArgument::Device(storage.memory(arg.py())?, placement.clone()), placement.element)
        } else if let Some(array) = HostArray::borrow(arg)? {
            let element = check_foreign(class, param, &array.view.layout)?;
            (ArrayArgument::Host(Box::new(array)), element)
        } else {
            fail!(
                TaichiRuntimeTypeError,
                "Invalid type for argument {}, got {arg}: it must be an ndarray, or an array of NumPy or another library",
                param.name
            );
        };
        let layout = array.layout();
        let (ndim, limit) = (layout.shape.len() - element.dims().len(), SMALL.max(element.count()) as u64);
        let compact = layout.is_compact() && layout.shape.iter().all(|&extent| extent < 1 << 31);
        let axes = layout.shape.iter().zip(&layout.strides).enumerate().map(|(axis, (&extent, &stride))| {
            let is_short_row = axis > 0 && axis + 1 == layout.shape.len() && extent <= SMALL as u64;
            let known = [
                (axis >= ndim || is_short_row).then_some(extent as i32),
                (stride.unsigned_abs() <= limit).then_some(stride as i32),
            ];
            self.params.extend(
                [extent, stride as u64]
                    .into_iter()
                    .zip(known)
                    .filter(|(_, known)| known.is_none())
                    .map(|(bits, _)| bits),
            );
            known
        });
        let signature = ArraySignature { ty: layout.ty, element, axes: axes.collect(), compact };
        self.signatures.push(signature);
        self.arrays.push(array);
        Ok(())
    }
}

fn refuse(position: usize, param: &Parameter, arg: &Bound<PyAny>, cause: Option<PyErr>) -> PyResult<()> {
    let py = arg.py();
    let wanted = match &param.passing {
        Passing::Scalar(element) => element.resolve().name().into(),
        _ => param.annotation.as_ref().map(|it| it.bind(py).to_string()).unwrap_or_default(),
    };
    let (given, cause) = (arg.get_type(), cause.map(|cause| format!(": {}", cause.value(py))).unwrap_or_default());
    fail!(
        TaichiRuntimeTypeError,
        "Argument ({position},) (type={given}) cannot be converted into required type {wanted} of `{}`{cause}",
        param.name
    )
}

fn check_ndarray(class: &ArrayType, param: &Parameter, given: &Placement) -> PyResult<()> {
    let name = &param.name;
    let wanted = class.wanted(given.layout.ty, given.element.dims().into_iter());
    if let Some((ty, shape)) = wanted.filter(|&wanted| wanted != (given.layout.ty, given.element)) {
        let given = type_text(given.layout.ty, given.element);
        if shape == Shape::Scalar {
            fail!(PyTypeError, "Expect element type {} for argument {name}, but get {given}", ty.name());
        }
        let wanted = MatrixType { element: Element::Exact(ty), shape }.__repr__();
        fail!(
            PyValueError,
            "Invalid value for argument {name} - required element type: {wanted}, but {given} is provided"
        );
    }
    if let Some(ndim) = class.ndim.filter(|&ndim| ndim != given.shape().len()) {
        let (count, shape) = (given.shape().len(), tuple_text(given.shape()));
        fail!(
            PyValueError,
            "Invalid value for argument {name} - required ndim={ndim}, but {count}d ndarray with shape {shape} is provided"
        );
    }
    Ok(())
}

/// The shape of the array's elements, which is the annotation's.
fn check_foreign(class: &ArrayType, param: &Parameter, given: &Layout) -> PyResult<Shape> {
    let wanted = class.wanted(given.ty, given.shape.iter().map(|&extent| extent as usize));
    let (name, element, count) = (&param.name, wanted.map_or(Shape::Scalar, |(_, shape)| shape), given.shape.len());
    if element.count() > Shape::LIMIT {
        fail!(PyValueError, "Invalid value for argument {name} - its elements, of shape {element}, are too large");
    }
    let dims = element.dims();
    if let Some(ty) = class.element.map(Element::resolve).filter(|&ty| dims.is_empty() && ty != given.ty) {
        fail!(
            PyValueError,
            "Invalid value for argument {name} - required array has dtype={}, array with dtype={} is provided",
            ty.name(),
            given.ty.name()
        );
    }
    if class.ndim.map_or(count < dims.len(), |ndim| count != ndim + dims.len()) {
        let ndim = class.ndim.map_or("any".into(), |ndim| ndim.to_string());
        let element_dim = if dims.is_empty() { String::new() } else { format!(" element_dim={}", dims.len()) };
        fail!(
            PyValueError,
            "Invalid value for argument {name} - required array has ndim={ndim}{element_dim}, array with {count} dimensions is provided"
        );
    }
    let last = &given.shape[count - dims.len()..];
    if !last.iter().copied().eq(dims.iter().map(|&dim| dim as u64)) {
        fail!(
            PyValueError,
            "Invalid value for argument {name} - required element_shape={element}, array with element shape of {} is provided",
            tuple_text(last)
        );
    }
    Ok(element)
}
