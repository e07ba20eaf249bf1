//! A value in Python scope, which may stand for an element of a field.

use std::sync::{Arc, Weak};

use pyo3::prelude::*;

use crate::math::{Mat, Num, Shape};
use crate::storage::Storage;

/// While its field lives, reads and writes go to the field. It does not keep the field alive, and afterwards it is an
/// ordinary value.
pub struct Cell {
    value: Mat,
    home: Option<(Weak<Storage>, i64)>,
}

impl Cell {
    pub fn detached(value: Mat) -> Cell {
        Cell { value, home: None }
    }

    pub fn new(py: Python, storage: &Arc<Storage>, at: i64, shape: Shape) -> PyResult<Cell> {
        Ok(Cell { value: storage.read(py, at, shape)?, home: Some((Arc::downgrade(storage), at)) })
    }

    pub fn shape(&self) -> Shape {
        self.value.shape
    }

    fn home(&self) -> Option<(Arc<Storage>, i64)> {
        self.home.as_ref().and_then(|(storage, at)| Some((storage.upgrade()?, *at)))
    }

    pub fn read(&self, py: Python) -> PyResult<Mat> {
        match self.home() {
            Some((storage, at)) => storage.read(py, at, self.shape()),
            None => Ok(self.value.clone()),
        }
    }

    pub fn write(&mut self, py: Python, position: usize, mut item: Num) -> PyResult<()> {
        if let Some((storage, at)) = self.home() {
            storage.write(py, at, position, item)?;
            item = item.to_const(storage.ty).into();
        }
        self.value.items[position] = item;
        Ok(())
    }
}
