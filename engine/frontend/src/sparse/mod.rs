//! Sparse and quantised fields, as plain IR over ordinary arrays.
//!
//! Lowering and autodiff take such a field for a dense array, which has no memory. So too a node's activity, and the
//! lengths of its lists: they are hidden fields, and `ti.is_active` or `ti.append` are accesses to them. [`expand`]
//! then rewrites those accesses as walks through the [`shape`] of their tree, so no back end knows of any of this.
//!
//! One invariant keeps reads free of branches: whatever is inactive holds zeros.

mod collect;
mod element;
mod expand;
mod exponents;
mod packing;
mod python;
mod shape;
mod sweep;
mod tree;
mod walk;

use std::sync::Arc;

pub use expand::{PartId, Parts, expand};
use parking_lot::{Mutex, RwLock};
pub use python::SparseTree;
use tree::Tree;

/// What running out of blocks says.
pub const POOL_FULL: &str = "a sparse field has run out of blocks: its active cells do not fit in the device's memory, \
                             or one launch on a GPU activated more than the room kept for it (see docs/sparse.md)";

/// What the accesses to a field mean.
#[derive(Clone)]
enum Role {
    /// Its elements lie in this part.
    Data(usize),
    /// They are bits of the words in this part.
    Packed(usize, Arc<packing::Format>),
    /// It reads as 1 where the level is active. Storing the constant 1 activates, and 0 deactivates.
    Activity,
    /// It holds the length of each list of a dynamic level. Adding 1 appends, and storing 0 empties the list.
    Length,
}

/// Where a field, or one component of it, is placed.
#[derive(Clone)]
struct Home {
    component: Option<usize>,
    tree: Arc<Tree>,
    level: usize,
    /// The tree's axis for each of the field's.
    axes: Vec<usize>,
    role: Role,
}

impl Home {
    fn shares_exponent(&self) -> bool {
        matches!(&self.role, Role::Packed(_, format) if !format.sharers.is_empty())
    }
}

/// What a field in a tree has in place of a tensor.
#[derive(Default)]
pub struct Member {
    homes: RwLock<Vec<Home>>,
    /// The kernels that do each [`element::Action`] for Python.
    accessors: Mutex<[Option<Arc<element::Accessor>>; 4]>,
}

impl Member {
    /// Grows whenever a node or field joins one of the field's trees, after which code for them is out of date.
    pub fn revision(&self) -> usize {
        self.homes.read().iter().map(|home| home.tree.revision()).sum()
    }

    /// Grows whenever some of the field's cells may have been deactivated.
    pub fn deactivations(&self) -> u64 {
        self.homes.read().iter().map(|home| home.tree.deactivations(home.level)).sum()
    }

    /// Whether this is the hidden field that says where a node is active.
    pub fn is_activity(&self) -> bool {
        self.homes.read().iter().any(|home| matches!(home.role, Role::Activity))
    }

    pub fn shares_exponent(&self) -> bool {
        self.homes.read().iter().any(Home::shares_exponent)
    }

    pub fn free(&self) {
        self.homes.read().iter().for_each(|home| home.tree.free());
    }
}
