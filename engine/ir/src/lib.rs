//! The intermediate representation: scalar, structured SSA over strided arrays.
//!
//! A [`Program`] is a tree of [`Block`]s. Instructions run in order, and a value is visible from its definition to the
//! end of its block. Vectors, matrices and structs never appear: the front end takes them apart.
#![forbid(unsafe_code)]

mod builder;
pub mod eval;
mod group;
pub mod interpret;
mod op;
mod print;
mod program;
mod types;
mod verify;

pub use builder::Builder;
pub use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
pub use group::{GroupOp, MAX_GROUP_SIZE, Table, WARP_SIZE};
pub use op::{
    BinOp, Block, Cause, CmpOp, Expr, Inst, Lanes, Loop, Op, Parallel, Place, Range, Tail, ThreadOp, UnOp, Values,
};
pub use program::{
    Array, ArrayId, Axis, FuncId, Function, Label, Leaf, Param, ParamId, Program, Site, Storage, Value, ValueInfo,
};
pub use types::{Const, Ty};
pub use verify::verify;

/// See [`Array::padded`].
pub const PADDING: usize = 256;

/// Calls may nest this deep; one more raises [`Cause::Recursion`].
pub const MAX_CALL_DEPTH: u32 = 10_000;
