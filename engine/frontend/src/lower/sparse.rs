//! The little that lowering knows of sparse fields: loops skip their inactive cells, and `x[i]` may name a list.

use fieldnote_ir::{ArrayId, Block, Builder, Place, Range, Ty, Values};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use super::arrays::{Array, Elements};
use super::{Lowerer, Staged};
use crate::objects::FieldBase;
use crate::value::{Object, Record, Val};

impl<'py> Array<'py> {
    /// The field, if it is in a tree.
    fn in_tree(&self) -> Option<&Object<'py>> {
        let is_member = |field: &Bound<FieldBase>| field.get().first_storage().member().is_some();
        self.object.as_ref().filter(|object| object.bound.cast().is_ok_and(is_member))
    }
}

impl<'py> Lowerer<'_, 'py> {
    /// The array that says which cells of a field or a node are active, unless all are.
    pub(super) fn activity(&mut self, object: &Object<'py>) -> PyResult<Option<ArrayId>> {
        Ok(match self.python_attribute(object, intern!(self.py, "_activity"))?.staged() {
            Some(Staged::Array(Array { elements: Elements::Numeric { place, .. }, .. })) => Some(place.array),
            _ => None,
        })
    }

    pub(super) fn activity_of_field(&mut self, array: &Array<'py>) -> PyResult<Option<ArrayId>> {
        array.in_tree().map_or(Ok(None), |field| self.activity(field))
    }

    /// If a key lacks only the last index of a field in a tree, the methods of the list that it names.
    pub(super) fn list(&mut self, field: &Val<'py>, array: &Array<'py>, key: &Val<'py>) -> PyResult<Option<Val<'py>>> {
        let (Some(object), mut indices) = (array.in_tree(), SmallVec::new()) else { return Ok(None) };
        self.math.indices(key, &mut indices)?;
        if indices.len() + 1 != array.shape.len()
            || matches!(self.python_attribute(object, intern!(self.py, "_lengths"))?, Val::None)
        {
            return Ok(None);
        }
        let (module, list) = (self.py.import("fieldnote.sparse")?, Val::Tuple([field.clone(), key.clone()].into()));
        let method = |name: &str| {
            let function = Val::constant(module.getattr(format!("_list_{name}"))?);
            Ok((PyString::new(self.py, name), Staged::Bound(function, list.clone()).into()))
        };
        let members = ["append", "length", "deactivate"].into_iter().map(method).collect::<PyResult<_>>()?;
        Ok(Some(Record { class: None, members }.into()))
    }
}

/// A loop's body, for active cells only. [`crate::sparse`] knows this form, and spares the loop the other cells.
pub(crate) fn where_active(b: &mut Builder, activity: Option<ArrayId>, ranges: &[Range], body: Block) -> Block {
    let Some(array) = activity else { return body };
    b.block(|b| {
        let indices: Values = ranges.iter().map(|range| b.sub(range.index, range.begin)).collect();
        let (flag, zero) = (b.load(Place { array, indices }), b.int(Ty::I32, 0));
        let is_active = b.ne(flag, zero);
        b.branch(is_active, body, Block::default());
        Vec::new()
    })
}
