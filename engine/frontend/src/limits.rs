//! The sizes past which a kernel is refused. They bound the time, the memory and the native stack that lowering takes.

use pyo3::prelude::*;

use crate::value::Val;

/// A kernel may grow to this many operations as its static loops are unrolled and its calls inlined.
pub const MAX_OPERATIONS: usize = 2_000_000;
/// Static loops, comprehensions and inlined calls may make this many rounds in all.
pub const MAX_UNROLLED: usize = 250_000;
pub const MAX_INLINE_DEPTH: usize = 200;
/// How deep the syntax of one function may nest, as in a long sum.
pub const MAX_SYNTAX_DEPTH: usize = 5000;
/// How deep run-time branches and loops may nest. Each `elif`, `and`, `or`, `break` and `continue` is a level.
pub const MAX_NESTING: usize = 1000;
pub const MAX_LOOP_NESTING: usize = 64;
/// How deep lists, tuples, dicts and structs may nest.
pub const MAX_VALUE_DEPTH: usize = 64;

/// Runs one level of a recursion over the user's code.
#[inline]
pub fn with_stack<R>(work: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(128 << 10, 4 << 20, work)
}

impl Val<'_> {
    /// Refuses a value too deep or too large to walk. A part that it holds twice counts twice.
    pub fn require_bounded(&self) -> PyResult<()> {
        fn fits(value: &Val, depth: usize, room: &mut usize) -> bool {
            *room = room.saturating_sub(1);
            let is_within = *room > 0 && depth <= MAX_VALUE_DEPTH;
            let mut inner = |part: &Val| fits(part, depth + 1, room);
            is_within
                && match value {
                    Val::Tuple(items) => items.iter().all(inner),
                    Val::List(items) => items.borrow().iter().all(inner),
                    Val::Dict(entries) => entries.borrow().iter().all(|(key, value)| inner(key) && inner(value)),
                    Val::Struct(record) => record.members.iter().all(|(_, value)| inner(value)),
                    _ => true,
                }
        }
        if !fits(self, 0, &mut { MAX_OPERATIONS }) {
            fail!(
                TaichiCompilationError,
                "this value is too large: the limits are {MAX_VALUE_DEPTH} levels and {MAX_OPERATIONS} parts"
            );
        }
        Ok(())
    }
}
