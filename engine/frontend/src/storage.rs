//! The memory behind a field or an ndarray. It refers to no Python object, and goes when its last holder does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use fieldnote_ir::{Const, Ty};
use fieldnote_runtime::{Allocation, Error, Layout, Tensor};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::tuple_text;
use crate::gradient::{self, Derivatives};
use crate::math::{Mat, Shape};
use crate::session::{self, raise};
use crate::sparse::Member;

/// All that a kernel's code depends on in a field. Fields with equal placements share their kernels.
#[derive(PartialEq, Eq)]
pub struct Placement {
    pub layout: Layout,
    pub element: Shape,
    /// The least index on each axis.
    pub offset: Vec<i64>,
    /// The axes from the slowest in memory to the fastest.
    pub order: Vec<usize>,
    /// Zero, except that each sparse or quantised field has a number of its own.
    pub identity: u64,
}

impl Placement {
    pub fn shape(&self) -> &[u64] {
        &self.layout.shape[..self.offset.len()]
    }

    /// How far a component lies from the first of its cell, in elements.
    fn component_offset(&self, position: usize) -> i64 {
        match (self.element, &self.layout.strides[self.offset.len()..]) {
            (Shape::Vector(_), [stride]) => position as i64 * stride,
            (Shape::Matrix(_, m), [row, column]) => (position / m) as i64 * row + (position % m) as i64 * column,
            _ => 0,
        }
    }
}

pub struct Storage {
    pub ty: Ty,
    pub element: Shape,
    placement: OnceLock<Arc<Placement>>,
    tensor: OnceLock<Tensor>,
    freed: AtomicBool,
    member: OnceLock<Member>,
    pub derivatives: Derivatives,
    this: Weak<Storage>,
}

static LIVING: Mutex<Vec<Weak<Storage>>> = Mutex::new(Vec::new());

/// Every storage that someone still holds.
pub fn living() -> Vec<Arc<Storage>> {
    LIVING.lock().iter().filter_map(Weak::upgrade).collect()
}

impl Storage {
    pub fn new(ty: Ty, element: Shape) -> Arc<Storage> {
        let (placement, tensor, freed, member, derivatives) = Default::default();
        let storage = Arc::new_cyclic(|this| Storage {
            ty,
            element,
            placement,
            tensor,
            freed,
            member,
            derivatives,
            this: this.clone(),
        });
        let mut living = LIVING.lock();
        if living.len() == living.capacity() {
            living.retain(|storage| storage.strong_count() > 0);
            let room = living.len();
            living.reserve(room);
        }
        living.push(Arc::downgrade(&storage));
        storage
    }

    pub fn downgrade(&self) -> Weak<Storage> {
        self.this.clone()
    }

    /// Another of zeros, with the same placement.
    pub fn twin(&self) -> Arc<Storage> {
        let twin = Storage::new(self.ty, self.element);
        self.placed().map(|placement| twin.placement.set(placement.clone()));
        twin
    }

    /// Fixes the shape. The components of one field may each be placed, as long as they agree on it.
    pub fn place(&self, placement: Placement) -> PyResult<()> {
        let shape = placement.shape().to_vec();
        if self.placement.get_or_init(|| Arc::new(placement)).shape() != shape {
            fail!(TaichiRuntimeError, "the components of a field must be placed with one shape");
        }
        Ok(())
    }

    /// As [`place`](Self::place), for a field whose elements lie in a tree's memory.
    pub(crate) fn join(&self, placement: Placement) -> PyResult<&Member> {
        if self.placed().is_some() && self.member().is_none() {
            fail!(TaichiRuntimeError, "the components of a field must all be dense, or all be sparse or quantised");
        }
        self.place(placement)?;
        Ok(self.member.get_or_init(Member::default))
    }

    #[inline]
    pub fn member(&self) -> Option<&Member> {
        self.member.get()
    }

    /// See [`Member::revision`].
    #[inline]
    pub fn revision(&self) -> usize {
        self.member().map_or(0, Member::revision)
    }

    pub fn placed(&self) -> Option<&Arc<Placement>> {
        self.placement.get()
    }

    pub fn placement(&self) -> PyResult<&Arc<Placement>> {
        match self.placed() {
            Some(placement) => Ok(placement),
            None => fail!(TaichiRuntimeError, "this field has not been placed: give it a shape, or place it in a tree"),
        }
    }

    pub fn allocated(&self) -> Option<&Tensor> {
        self.tensor.get()
    }

    /// The tensor, which is allocated at its first use.
    #[inline]
    pub fn tensor(&self, py: Python) -> PyResult<&Tensor> {
        if self.member().is_some() {
            fail!(
                TaichiRuntimeError,
                "this needs a dense field: a sparse or quantised one cannot be viewed in place, nor be overwritten \
                 while a tape needs its gradient"
            );
        }
        self.tensor.get().map_or_else(|| self.allocate(py), Ok)
    }

    fn allocate(&self, py: Python) -> PyResult<&Tensor> {
        if self.freed.load(Relaxed) {
            return Err(raise(Error::Freed));
        }
        // A field in a tree has one scalar of its own, to stand for it in a launch.
        let token = self.member().map(|_| Layout::contiguous(self.ty, &[]));
        let (layout, engine) = (token.as_ref().unwrap_or(&self.placement()?.layout), session::current(py)?);
        let tensor = match engine.session.tensor(layout.clone()) {
            // Fields that only reference cycles hold may be in the way.
            Err(Error::OutOfMemory { .. }) => {
                py.import("gc")?.call_method0("collect")?;
                engine.session.tensor(layout.clone())
            }
            first => first,
        };
        let tensor = tensor.map_err(raise)?;
        Ok(self.tensor.get_or_init(|| tensor))
    }

    #[inline]
    pub fn memory(&self, py: Python) -> PyResult<Arc<Allocation>> {
        self.tensor.get().map_or_else(|| self.allocate(py), Ok)?.memory().map_err(raise)
    }

    pub fn free(&self) {
        self.freed.store(true, Relaxed);
        self.tensor.get().map(Tensor::free);
        self.member().map(Member::free);
    }

    /// The offset of the cell at these indices, or of one of its components.
    #[inline]
    pub fn locate(&self, indices: &[i64], component: Option<usize>) -> PyResult<i64> {
        let placement = self.placement()?;
        let (layout, mut at) = (&placement.layout, component.map_or(0, |at| placement.component_offset(at)));
        for (axis, (&index, &least)) in indices.iter().zip(&placement.offset).enumerate() {
            let step = index.wrapping_sub(least);
            if step as u64 >= layout.shape[axis] {
                fail!(OutOfBoundsError, "{}", out_of_bounds(indices, placement.shape(), &placement.offset));
            }
            at += step * layout.strides[axis];
        }
        Ok(at)
    }

    /// Reads the scalar, or the whole cell, that starts at an offset from [`locate`](Self::locate).
    #[inline]
    pub fn read(&self, py: Python, at: i64, shape: Shape) -> PyResult<Mat> {
        session::settle(py)?;
        let placement = self.placement()?;
        Mat::build(shape, |position| Ok(self.get(py, at + placement.component_offset(position))?.into()))
    }

    #[inline]
    pub fn get(&self, py: Python, at: i64) -> PyResult<Const> {
        gradient::before_read(py, self, Some(at))?;
        match self.member() {
            Some(member) => member.access(py, self, at, None),
            None => self.tensor(py)?.get(at).map_err(raise),
        }
    }

    /// Writes a cell's component.
    #[inline]
    pub fn write(&self, py: Python, at: i64, position: usize, value: crate::math::Num) -> PyResult<()> {
        let at = at + self.placement()?.component_offset(position);
        gradient::before_write(py, self, Some(at))?;
        match self.member() {
            Some(member) => member.access(py, self, at, Some(value.to_const(self.ty))).map(drop),
            None => self.tensor(py)?.set(at, value.to_const(self.ty)).map_err(raise),
        }
    }
}

/// Says that an index lies outside a shape.
pub fn out_of_bounds(indices: &[impl std::fmt::Display], shape: &[impl std::fmt::Display], offset: &[i64]) -> String {
    let shifted = offset.iter().any(|&least| least != 0).then(|| format!(" and offset {}", tuple_text(offset)));
    format!("index {} is outside shape {}{}", tuple_text(indices), tuple_text(shape), shifted.unwrap_or_default())
}
