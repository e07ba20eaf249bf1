//! A value in Python scope, which may stand for an element of a field, or share its entries with a NumPy array.

use std::borrow::Cow;
use std::sync::{Arc, Weak};

use fieldnote_ir::Ty;
use pyo3::prelude::*;

use super::entries::{Entries, natural_type};
use crate::math::{Mat, Num, Shape};
use crate::storage::Storage;

pub struct Cell {
    value: Mat,
    link: Link,
}

enum Link {
    None,
    /// While the field lives, reads and writes go to it. Afterwards the cell is an ordinary value.
    Field(Weak<Storage>, i64),
    Array(Box<Entries>),
}

impl Cell {
    pub fn detached(value: Mat) -> Cell {
        Cell { value, link: Link::None }
    }

    pub fn new(py: Python, storage: &Arc<Storage>, at: i64, shape: Shape) -> PyResult<Cell> {
        Ok(Cell { value: storage.read(py, at, shape)?, link: Link::Field(Arc::downgrade(storage), at) })
    }

    pub fn shape(&self) -> Shape {
        self.value.shape
    }

    #[inline]
    pub fn read(&self, py: Python) -> PyResult<Cow<'_, Mat>> {
        Ok(match &self.link {
            Link::Field(storage, at) if let Some(storage) = storage.upgrade() => {
                Cow::Owned(storage.read(py, *at, self.shape())?)
            }
            Link::Array(entries) => Cow::Owned(entries.update(py, self.value.clone())),
            _ => Cow::Borrowed(&self.value),
        })
    }

    #[inline]
    pub fn item(&self, py: Python, position: usize) -> PyResult<Num> {
        Ok(if let Link::None = self.link { self.value.items[position] } else { self.read(py)?.items[position] })
    }

    /// `ty` is the type that the entries were given, if they were.
    pub fn write(&mut self, py: Python, position: usize, item: Num, ty: Option<Ty>) -> PyResult<()> {
        let mut item = ty.map_or(item, |ty| item.to_const(ty).into());
        match &self.link {
            Link::Field(storage, at) if let Some(storage) = storage.upgrade() => {
                storage.write(py, *at, position, item)?;
                item = item.to_const(storage.ty).into();
            }
            // The array's type cannot hold the number, so the two part.
            Link::Array(entries) if ty.is_none() && natural_type(item) > entries.ty => {
                *self = Cell::detached(self.read(py)?.into_owned());
            }
            Link::Array(entries) => entries.set(py, position, item)?,
            _ => {}
        }
        self.value.items[position] = item;
        Ok(())
    }

    pub fn copy_to_array<'py>(&self, py: Python<'py>, ty: Option<Ty>) -> PyResult<Bound<'py, PyAny>> {
        Ok(Entries::new(py, &*self.read(py)?, ty)?.array.into_bound(py))
    }

    /// The array that shares the entries, or a copy of a field's element.
    pub fn array<'py>(&mut self, py: Python<'py>, ty: Option<Ty>) -> PyResult<Bound<'py, PyAny>> {
        match &self.link {
            Link::Array(entries) => Ok(entries.array.bind(py).clone()),
            Link::Field(..) => self.copy_to_array(py, ty),
            Link::None => {
                self.link = Link::Array(Box::new(Entries::new(py, &self.value, ty)?));
                self.array(py, ty)
            }
        }
    }
}
