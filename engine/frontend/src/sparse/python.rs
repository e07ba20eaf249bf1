//! How the package's nodes describe a tree to the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fieldnote_ir::Ty;
use fieldnote_runtime::Layout;
use pyo3::prelude::*;

use super::packing::Format;
use super::shape::*;
use super::{Home, Role, Tree};
use crate::objects::{Contents, FieldBase};
use crate::session::raise;
use crate::storage::Placement;

/// Pairs of an axis and its extent, in the order of the axes.
type Grid = Vec<(usize, u64)>;

/// The nodes from one sparse node down, or the quantised fields of a dense one. Levels are known by their numbers.
#[pyclass(frozen, weakref, module = "fieldnote._core")]
pub struct SparseTree(Arc<Tree>);

fn extents(grid: &Grid) -> PyResult<Extents> {
    let mut extents = [1; AXES];
    for &(axis, extent) in grid {
        if axis >= AXES || extent > MAX_EXTENT {
            fail!(TaichiRuntimeError, "a sparse or quantised field may have {AXES} axes of {MAX_EXTENT} cells at most");
        }
        extents[axis] = extent;
    }
    // Python names a scalar by its offset in 64 bits.
    if volume(&extents) > 1 << 56 {
        fail!(TaichiRuntimeError, "a sparse field may have 2**56 cells at most");
    }
    Ok(extents)
}

impl SparseTree {
    fn settle(&self, field: &FieldBase, level: usize, grid: Grid, offset: Vec<i64>, role: Role) -> PyResult<()> {
        static PLACED: AtomicU64 = AtomicU64::new(0);
        let Contents::Numeric { storage, component } = &field.contents else {
            fail!(PyTypeError, "the members of a struct field are placed one by one")
        };
        let (axes, shape): (Vec<usize>, Vec<u64>) = grid.into_iter().unzip();
        let dims = storage.element.dims().into_iter().map(|dim| dim as u64);
        let layout = Layout::contiguous(storage.ty, &Vec::from_iter(shape.iter().copied().chain(dims)));
        let (element, order) = (storage.element, (0..shape.len()).collect());
        let member =
            storage.join(Placement { layout, element, offset, order, identity: PLACED.fetch_add(1, Relaxed) + 1 })?;
        let mut homes = member.homes.write();
        if homes.iter().any(|home| home.component.is_none() || home.component == *component || home.axes != axes) {
            fail!(TaichiRuntimeError, "this field has been placed already");
        }
        homes.push(Home { component: *component, tree: self.0.clone(), level, axes, role });
        Ok(())
    }
}

#[pymethods]
impl SparseTree {
    /// Level 0 is dense, and has this grid.
    #[new]
    fn new(grid: Grid) -> PyResult<SparseTree> {
        Ok(SparseTree(Arc::new(Tree::new(Shape::new(extents(&grid)?)))))
    }

    /// Adds a level whose grid, counted from the root, is this. A dynamic level's own axis is the last.
    #[pyo3(signature = (parent, kind, grid, chunk=1))]
    fn add_level(&self, parent: usize, kind: &str, grid: Grid, chunk: u64) -> PyResult<usize> {
        let extents = extents(&grid)?;
        self.0.extend(|shape| match (kind, grid.last()) {
            ("pointer", _) => shape.add_pointer(parent, extents),
            ("bitmasked", _) => shape.add_bitmasked(parent, extents),
            ("dynamic", Some(&(axis, limit))) => shape.add_dynamic(parent, axis, limit, chunk),
            _ => Ok(shape.add_dense(parent, extents)),
        })
    }

    fn place(&self, field: &FieldBase, level: usize, grid: Grid, offset: Vec<i64>) -> PyResult<()> {
        let (ty, components) = (field.first_storage().ty, field.element().count() as u64);
        let part = self.0.extend(|shape| shape.add_part(level, ty, components, None))?;
        self.settle(field, level, grid, offset, Role::Data(part))
    }

    /// Places scalar fields or components that together take this many bits of each cell.
    fn pack(
        &self,
        fields: Vec<(Py<FieldBase>, Format)>,
        bits: u32,
        level: usize,
        grid: Grid,
        offset: Vec<i64>,
    ) -> PyResult<()> {
        let word = if bits > 32 { Ty::U64 } else { Ty::U32 };
        let part = self.0.extend(|shape| shape.add_part(level, word, 1, Some(bits)))?;
        fields.into_iter().try_for_each(|(field, format)| {
            self.settle(field.get(), level, grid.clone(), offset.clone(), Role::Packed(part, Arc::new(format)))
        })
    }

    /// Makes an `i32` field stand for the activity of a level, or for the lengths of its lists.
    fn expose(&self, field: &FieldBase, level: usize, grid: Grid, lengths: bool) -> PyResult<()> {
        let offset = vec![0; grid.len()];
        self.settle(field, level, grid, offset, if lengths { Role::Length } else { Role::Activity })
    }

    /// Whether the tree has been used, and not freed since.
    #[getter]
    fn is_allocated(&self) -> bool {
        self.0.is_allocated()
    }

    /// The device and the bytes that the tree has there, unless it has none.
    #[getter]
    fn memory(&self) -> PyResult<Option<(&'static str, u64)>> {
        Ok(self.0.usage().map_err(raise)?.map(|(arch, bytes)| (arch.name(), bytes)))
    }
}
