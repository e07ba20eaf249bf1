//! What an expression evaluates to.

use std::cell::RefCell;
use std::rc::Rc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySlice, PyString, PyTuple};

use crate::foreign;
use crate::guards::Register;
use crate::lower::Staged;
use crate::math::{Index, Mat, Math, Num, Shape};
use crate::objects::{Matrix, Struct, StructType};

#[derive(Clone)]
pub enum Val<'py> {
    None,
    Num(Num),
    /// Never of [`Shape::Scalar`].
    Mat(Rc<Mat>),
    Struct(Rc<Record<'py>>),
    Tuple(Rc<[Val<'py>]>),
    List(Rc<RefCell<Vec<Val<'py>>>>),
    Dict(Rc<RefCell<Vec<(Val<'py>, Val<'py>)>>>),
    Slice(Rc<[Option<i128>; 3]>),
    Object(Object<'py>),
    /// Something that exists only while a kernel is lowered.
    Staged(Rc<Staged<'py>>),
}

/// A Python object that the language has no form of its own for.
#[derive(Clone)]
pub struct Object<'py> {
    pub bound: Bound<'py, PyAny>,
    /// Where a launch finds the object. With none it is a constant, and so is all that is read from it.
    pub register: Option<Register>,
}

#[derive(Clone)]
pub struct Record<'py> {
    pub class: Option<Bound<'py, StructType>>,
    pub members: Vec<(Bound<'py, PyString>, Val<'py>)>,
}

impl<'py> Record<'py> {
    pub fn get(&self, name: &str) -> Option<&Val<'py>> {
        self.members.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn map(&self, mut change: impl FnMut(&Val<'py>) -> PyResult<Val<'py>>) -> PyResult<Val<'py>> {
        let members = self.members.iter().map(|(name, value)| Ok((name.clone(), change(value)?)));
        Ok(Record { class: self.class.clone(), members: members.collect::<PyResult<_>>()? }.into())
    }
}

impl From<Num> for Val<'_> {
    fn from(number: Num) -> Self {
        Val::Num(number)
    }
}

impl From<Mat> for Val<'_> {
    fn from(mat: Mat) -> Self {
        if mat.shape == Shape::Scalar { Val::Num(mat.items[0]) } else { Val::Mat(Rc::new(mat)) }
    }
}

impl<'py> From<Record<'py>> for Val<'py> {
    fn from(record: Record<'py>) -> Self {
        Val::Struct(Rc::new(record))
    }
}

impl<'py> From<Staged<'py>> for Val<'py> {
    fn from(staged: Staged<'py>) -> Self {
        Val::Staged(Rc::new(staged))
    }
}

impl<'py> Val<'py> {
    pub fn constant<T>(object: Bound<'py, T>) -> Val<'py> {
        Val::Object(Object { bound: object.into_any(), register: None })
    }

    pub fn list(items: Vec<Val<'py>>) -> Val<'py> {
        Val::List(Rc::new(items.into()))
    }

    pub fn dict(entries: Vec<(Val<'py>, Val<'py>)>) -> Val<'py> {
        Val::Dict(Rc::new(entries.into()))
    }

    pub fn numbers(items: impl IntoIterator<Item = Num>) -> Val<'py> {
        Val::Tuple(items.into_iter().map(Val::Num).collect())
    }

    pub fn staged(&self) -> Option<&Staged<'py>> {
        if let Val::Staged(staged) = self { Some(staged) } else { None }
    }

    pub fn object(&self) -> Option<&Bound<'py, PyAny>> {
        if let Val::Object(object) = self { Some(&object.bound) } else { None }
    }

    pub fn text(&self) -> Option<&Bound<'py, PyString>> {
        self.object()?.cast().ok()
    }

    /// The items of a list or tuple.
    pub fn items(&self) -> Option<Vec<Val<'py>>> {
        match self {
            Val::Tuple(items) => Some(items.to_vec()),
            Val::List(items) => Some(items.borrow().clone()),
            _ => None,
        }
    }

    /// Whether this, or anything that it holds, passes a test.
    pub fn any(&self, test: &impl Fn(&Val<'py>) -> bool) -> bool {
        test(self)
            || match self {
                Val::Tuple(items) => items.iter().any(|item| item.any(test)),
                Val::List(items) => items.borrow().iter().any(|item| item.any(test)),
                Val::Dict(entries) => entries.borrow().iter().any(|(key, value)| key.any(test) || value.any(test)),
                Val::Struct(record) => record.members.iter().any(|(_, value)| value.any(test)),
                _ => false,
            }
    }

    /// A copy of a tuple, list or struct with each part changed, or `None` for anything else.
    pub fn map_parts(&self, mut change: impl FnMut(&Val<'py>) -> PyResult<Val<'py>>) -> PyResult<Option<Val<'py>>> {
        Ok(Some(match self {
            Val::Tuple(items) => Val::Tuple(items.iter().map(change).collect::<PyResult<_>>()?),
            Val::List(items) => Val::list(items.borrow().iter().map(change).collect::<PyResult<_>>()?),
            Val::Struct(record) => record.map(&mut change)?,
            Val::Dict(entries) => {
                let entries = entries.borrow();
                Val::dict(
                    entries.iter().map(|(key, value)| Ok((key.clone(), change(value)?))).collect::<PyResult<_>>()?,
                )
            }
            _ => return Ok(None),
        }))
    }

    /// Appends all the numbers in this value, in order.
    pub fn flatten(&self, into: &mut impl Extend<Num>) -> PyResult<()> {
        match self {
            Val::Num(number) => into.extend([*number]),
            Val::Mat(mat) => into.extend(mat.items.iter().copied()),
            Val::Struct(record) => record.members.iter().try_for_each(|(_, value)| value.flatten(into))?,
            Val::Tuple(items) => items.iter().try_for_each(|item| item.flatten(into))?,
            Val::List(items) => items.borrow().iter().try_for_each(|item| item.flatten(into))?,
            other => fail!(TaichiTypeError, "expected numbers, got {}", other.describe()),
        }
        Ok(())
    }

    /// A few words for an error message.
    pub fn describe(&self) -> String {
        match self {
            Val::None => "None".into(),
            Val::Num(_) => "a scalar".into(),
            Val::Mat(mat) if mat.shape.dims().len() == 1 => format!("a vector of {}", mat.items.len()),
            Val::Mat(mat) => format!("a matrix of shape {}", mat.shape),
            Val::Struct(_) => "a struct".into(),
            Val::Tuple(_) => "a tuple".into(),
            Val::List(_) => "a list".into(),
            Val::Dict(_) => "a dict".into(),
            Val::Slice(_) => "a slice".into(),
            Val::Object(object) => {
                object.bound.get_type().name().map_or("an object".into(), |name| format!("an object of type '{name}'"))
            }
            Val::Staged(staged) => staged.describe().into(),
        }
    }

    /// Reads a Python value, and all that it holds, in Python scope.
    pub fn from_python(object: &Bound<'py, PyAny>) -> PyResult<Val<'py>> {
        Val::read(object, 0)
    }

    fn read(object: &Bound<'py, PyAny>, depth: usize) -> PyResult<Val<'py>> {
        if depth > crate::limits::MAX_VALUE_DEPTH {
            fail!(PyValueError, "this value is nested too deeply");
        }
        let inner = |item: Bound<'py, PyAny>| Val::read(&item, depth + 1);
        Ok(if let Some(number) = Num::from_builtin(object)? {
            Val::Num(number)
        } else if let Ok(list) = object.cast::<PyList>() {
            Val::list(list.iter().map(inner).collect::<PyResult<_>>()?)
        } else if let Ok(tuple) = object.cast::<PyTuple>() {
            Val::Tuple(tuple.iter().map(inner).collect::<PyResult<_>>()?)
        } else if let Ok(matrix) = object.cast::<Matrix>() {
            matrix.try_borrow()?.read(object.py())?.into()
        } else if object.is_none() {
            Val::None
        } else if let Ok(record) = object.cast::<Struct>() {
            record.try_borrow()?.read(object.py())?.into()
        } else if let Ok(dict) = object.cast::<PyDict>() {
            Val::dict(dict.iter().map(|(key, value)| Ok((inner(key)?, inner(value)?))).collect::<PyResult<_>>()?)
        } else if let Ok(slice) = object.cast::<PySlice>() {
            let bound = |name| slice.getattr(name)?.extract::<Option<i128>>();
            Val::Slice(Rc::new([bound("start")?, bound("stop")?, bound("step")?]))
        } else if let Some(plain) = foreign::plain_reader(object)? {
            inner(plain.call1((object,))?)?
        } else {
            Val::constant(object.clone())
        })
    }

    /// The Python value of something that holds no IR value.
    pub fn to_python(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let all = |items: &[Val<'py>]| items.iter().map(|item| item.to_python(py)).collect::<PyResult<Vec<_>>>();
        Ok(match self {
            Val::None => py.None().into_bound(py),
            Val::Num(number) => number.to_python(py)?,
            Val::Mat(mat) => Matrix::wrap(py, Mat::clone(mat), None)?,
            Val::Struct(record) => Struct::wrap(py, record)?,
            Val::Tuple(items) => PyTuple::new(py, all(items)?)?.into_any(),
            Val::List(items) => PyList::new(py, all(&items.borrow())?)?.into_any(),
            Val::Dict(entries) => {
                let dict = PyDict::new(py);
                entries
                    .borrow()
                    .iter()
                    .try_for_each(|(key, value)| dict.set_item(key.to_python(py)?, value.to_python(py)?))?;
                dict.into_any()
            }
            Val::Slice(bounds) => py.get_type::<PySlice>().call1((bounds[0], bounds[1], bounds[2]))?,
            Val::Object(object) => object.bound.clone(),
            Val::Staged(staged) => fail!(TaichiTypeError, "{} cannot be handed to Python", staged.describe()),
        })
    }
}

impl Math {
    /// A number, vector or matrix, which may be written as a list or as a list of rows.
    pub fn matrix(&mut self, value: &Val) -> PyResult<Mat> {
        let items = match value {
            Val::Num(number) => return Ok((*number).into()),
            Val::Mat(mat) => return Ok(Mat::clone(mat)),
            _ => value.items(),
        };
        let Some(items) = items else {
            fail!(TaichiTypeError, "expected a number, vector or matrix, got {}", value.describe())
        };
        let mut result = Mat { shape: Shape::Vector(items.len()), items: Default::default() };
        let mut row_shape = None;
        for item in &items {
            let row = self.matrix(item)?;
            if *row_shape.get_or_insert(row.shape) != row.shape {
                fail!(TaichiTypeError, "the rows of a matrix must have one length");
            }
            result.items.extend(row.items);
        }
        match row_shape {
            None | Some(Shape::Scalar) => {}
            Some(Shape::Vector(m) | Shape::Matrix(m, 1)) => result.shape = Shape::new(&[items.len(), m])?,
            Some(_) => fail!(TaichiTypeError, "a matrix has two axes at most"),
        }
        self.unify(&mut result.items)?;
        Ok(result)
    }

    pub fn scalar(&self, value: &Val) -> PyResult<Num> {
        match value {
            Val::Num(number) => Ok(*number),
            other => fail!(TaichiTypeError, "expected a scalar, got {}", other.describe()),
        }
    }

    /// An integer that must be known when the kernel is compiled.
    pub fn static_int(&self, value: &Val) -> PyResult<i128> {
        match self.known_int(self.scalar(value)?) {
            Some(known) => Ok(known),
            None => fail!(TaichiTypeError, "expected an integer that is known at compile time"),
        }
    }

    pub fn size(&self, value: &Val) -> PyResult<usize> {
        let size = self.static_int(value)?;
        usize::try_from(size).or_else(|_| fail!(PyValueError, "{size} is not a valid size"))
    }

    /// The subscripts in `a[key]`. A vector stands for its components, and `None` for no index.
    pub fn indices(&self, key: &Val, into: &mut smallvec::SmallVec<[Index; 4]>) -> PyResult<()> {
        match key {
            Val::None => {}
            Val::Slice(bounds) => into.push(Index::Slice(**bounds)),
            Val::Num(number) if self.ty(*number).is_float() => {
                fail!(TaichiTypeError, "indices must be integers, not {}", self.ty(*number).name())
            }
            Val::Num(number) => into.push(Index::At(*number)),
            Val::Mat(mat) => mat.items.iter().try_for_each(|&item| self.indices(&Val::Num(item), into))?,
            _ => match key.items() {
                Some(items) => items.iter().try_for_each(|item| self.indices(item, into))?,
                None => fail!(TaichiTypeError, "indices must be integers, not {}", key.describe()),
            },
        }
        Ok(())
    }
}
