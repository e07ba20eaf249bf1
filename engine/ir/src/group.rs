//! What a kernel's author can ask of a GPU's group of threads: barriers and shared memory.
//!
//! These are opaque to the passes, which neither move nor merge them. The GPU lowering gives them their code.

use crate::{ArrayId, BinOp, Ty};

/// The most threads in a group.
pub const MAX_GROUP_SIZE: u32 = 1024;
pub const WARP_SIZE: u32 = 32;

/// An array of one axis that a group's threads share. Its indices are `i32`, and have been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    pub id: u32,
    pub ty: Ty,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupOp {
    /// The thread's number in its group.
    Lane,
    /// The thread's number in its launch.
    Thread,
    /// Waits for the group. Threads that are not on this path count as having arrived.
    Barrier,
    /// Takes a `u32`, and gives a bit for each thread of the warp that gets here with one that is not zero. This and
    /// the next are for devices with warps of [`WARP_SIZE`]. The lowering passes the warp's threads as a last argument.
    Ballot,
    /// Takes a `u32` and the lane of a thread of the warp that gets here, and gives that thread's number.
    Shuffle,
    /// Makes a local array, declared just before, one that the group shares. All scratch arrays of a loop are the same
    /// memory, and start with any contents. This is gone after planning, and the next four take its place.
    Share {
        array: ArrayId,
        is_scratch: bool,
    },
    /// Fills the table with zeros, between barriers.
    Clear(Table),
    /// Takes an index.
    Load(Table),
    /// Takes an index and a value. So does `Atomic`.
    Store(Table),
    Atomic(BinOp, Table),
}

impl GroupOp {
    pub fn result(self) -> Option<Ty> {
        match self {
            GroupOp::Lane | GroupOp::Thread => Some(Ty::I32),
            GroupOp::Ballot | GroupOp::Shuffle => Some(Ty::U32),
            GroupOp::Load(table) | GroupOp::Atomic(_, table) => Some(table.ty),
            _ => None,
        }
    }
}
