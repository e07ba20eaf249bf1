//! Python's access to one element, or its count of active cells, which is a small kernel, so that it does just what a kernel would.

use std::sync::Arc;

use fieldnote_ir::{ArrayId, BinOp, Builder, Cause, Const, Place, Ty, Value};
use fieldnote_runtime::{Executable, Reports};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::{Member, POOL_FULL, PartId, Parts, Role, expand};
use crate::lower::sparse::where_active;
use crate::session::{self, Engine, raise};
use crate::storage::Storage;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Read,
    Write,
    /// Writes the constant 0 to a node's hidden field.
    Deactivate,
    /// Counts the cells at which a node's hidden field is active.
    Count,
}

pub struct Accessor {
    /// The engine's generation and the field's revision.
    version: (u64, usize),
    executable: Executable,
    parts: Vec<PartId>,
}

impl Accessor {
    /// The kernel takes an index for each axis, then the value if it writes.
    fn new(storage: &Storage, engine: &Engine, action: Action) -> PyResult<Accessor> {
        let (layout, mut b) = (&storage.placement()?.layout, Builder::default());
        let array = layout.declare(&mut b, 0);
        let place = |b: &mut Builder| Place::new(array, Vec::from_iter(layout.shape.iter().map(|_| b.param(Ty::I32))));
        let results = match action {
            Action::Count => vec![count_active(&mut b, array)],
            Action::Read => {
                let place = place(&mut b);
                vec![b.load(place)]
            }
            Action::Write | Action::Deactivate => {
                let (place, given) = (place(&mut b), b.param(storage.ty));
                let value = if action == Action::Write { given } else { b.int(storage.ty, 0) };
                b.store(place, value);
                Vec::new()
            }
        };
        let (program, parts) = expand(b.finish(results), &[Some(storage)], &[], &engine.session)?;
        let executable = engine.session.compile(program, Arc::new(())).map_err(raise)?;
        Ok(Accessor { version: (engine.generation, storage.revision()), executable, parts })
    }
}

fn count_active(b: &mut Builder, activity: ArrayId) -> Value {
    let (total, zero, one) = (Place::scalar(b.local(Ty::I64, &[])), b.int(Ty::I32, 0), b.int(Ty::I64, 1));
    let ranges: Vec<_> = b.arrays[activity].axes.clone().iter().map(|axis| b.range(zero, axis.extent)).collect();
    let count = b.block(|b| {
        b.atomic(BinOp::Add, total.clone(), one);
        Vec::new()
    });
    let body = where_active(b, Some(activity), &ranges, count);
    b.parallel(ranges, body);
    b.load(total)
}

impl Member {
    /// Writes the scalar at an offset in the field's nominal layout or, given no value, reads it.
    pub fn access(&self, py: Python, storage: &Storage, at: i64, value: Option<Const>) -> PyResult<Const> {
        let is_hidden = || matches!(self.homes.read()[0].role, Role::Activity | Role::Length);
        let action = match value {
            Some(value) if !value.is_true() && is_hidden() => Action::Deactivate,
            Some(_) => Action::Write,
            None => Action::Read,
        };
        let layout = &storage.placement()?.layout;
        let indices = layout.shape.iter().zip(&layout.strides).map(|(&extent, &stride)| (at / stride) as u64 % extent);
        let params: SmallVec<[u64; 8]> = indices.chain(value.map(Const::bits)).collect();
        let result = self.run(py, storage, action, &params)?;
        Ok(value.or(result).expect("a read gives a value"))
    }

    /// The number of active cells, for a node's hidden field.
    pub fn count_active(&self, py: Python, storage: &Storage) -> PyResult<u64> {
        Ok(self.run(py, storage, Action::Count, &[])?.expect("the kernel gives the count").bits())
    }

    fn run(&self, py: Python, storage: &Storage, action: Action, params: &[u64]) -> PyResult<Option<Const>> {
        let (engine, kind) = (session::current(py)?, action as usize);
        let session = &engine.session;
        // What earlier kernels have to report must not come out here.
        session::settle(py)?;
        let known =
            self.accessors.lock()[kind].clone().filter(|known| known.version == (engine.generation, self.revision()));
        let accessor = match known {
            Some(known) => known,
            None => {
                let built = Arc::new(Accessor::new(storage, &engine, action)?);
                self.accessors.lock()[kind].insert(built).clone()
            }
        };
        let (own, executable, mut reports) = (storage.memory(py)?, &accessor.executable, Reports::default());
        let parts = Parts::gather(&accessor.parts, |_| storage, &executable.writes[1..], session)?;
        let results = executable.launch_on(session, [&own].into_iter().chain(&parts.memories), params, &mut reports);
        let results = results.and_then(|results| session.sync(&mut reports).map(|()| results)).map_err(raise)?;
        parts.settle(session)?;
        match reports.fault {
            None => Ok(results.first().copied()),
            Some((Cause::Capacity, _)) => fail!(TaichiRuntimeError, "{POOL_FULL}"),
            Some((cause, _)) => {
                py.check_signals()?;
                fail!(TaichiRuntimeError, "the access to this field's element was stopped ({cause:?})")
            }
        }
    }
}
