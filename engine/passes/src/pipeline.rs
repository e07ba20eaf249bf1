//! The order of the passes.
//!
//! [`plan`] runs on every lowering of a kernel, and is kept light. The rest runs only on tasks that the code cache
//! lacks: [`optimize`], then the back end's own scheduling, then [`lower`].

use std::fmt;

use fieldnote_ir::{Program, Site, verify};

use crate::promote::Indices;
use crate::*;

/// The most bytes that one local vector or matrix may take.
pub const MAX_LOCAL_BYTES: u64 = 1 << 20;
/// The most that all the variables of a recursive function may take, since a stack must hold them for every call.
pub const MAX_FRAME_BYTES: u64 = 32 << 10;

/// A run-time index into a variable of up to this many elements becomes a chain of selects.
const MAX_SELECTED: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whether an index out of range faults. If not, such a read gives zero and such a write is dropped.
    pub check_bounds: bool,
    /// Allows rewrites that change only rounding or the sign of a zero. NaN and infinity are always kept.
    pub fast_math: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options { check_bounds: true, fast_math: true }
    }
}

/// Why a kernel cannot be compiled as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    LocalTooLarge(Site),
    FrameTooLarge(Site),
}

impl Refusal {
    pub fn site(self) -> Site {
        let (Refusal::LocalTooLarge(site) | Refusal::FrameTooLarge(site)) = self;
        site
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Refusal::FrameTooLarge(_) => {
                write!(f, "the variables of a recursive function may take {MAX_FRAME_BYTES} bytes at most; use a field")
            }
            Refusal::LocalTooLarge(_) => {
                write!(f, "a local vector or matrix may take {MAX_LOCAL_BYTES} bytes at most; use a field")
            }
        }
    }
}

/// Splits a kernel into tasks: one for each parallel loop, and one for each stretch of serial code.
pub fn plan(kernel: Program, options: &Options) -> Result<Plan, Refusal> {
    // First, so that no later pass meets a jump, or a parallel loop that cannot run in parallel.
    let kernel = verified("exits", exits::structure(verified("the front end", kernel)));
    // Before any simplification, which may then move or speculate whatever is pure.
    let kernel = verified("checks", checks::insert(kernel, options)?);
    // With their indices checked, and before anything takes shared arrays for variables.
    let kernel = verified("tables", tables::seal(kernel));
    let kernel = verified("promote", promote::promote(kernel, Indices::Constant));
    // Before loads are merged, which would hide each assignment's own read.
    let (kernel, races) = sharing::resolve(kernel);
    let kernel = verified("sharing", kernel);
    // Values that are cheap to compute again must be visible as such, or they would cross tasks through memory.
    Ok(Plan { races, ..split::split(clean_up(kernel, options)) })
}

/// Optimises a task whose slots are bound. Adds one `u64` parameter: the key for random numbers.
pub fn optimize(task: Program, options: &Options) -> Program {
    let task = verified("random", random::lower(task));
    // Folding the slots and unrolling short loops makes more indices constant.
    let task = verified("conditions", conditions::nest(clean_up(task, options)));
    let task = if options.fast_math { verified("zeros", zeros::drop_products(task)) } else { task };
    // Hoisting shows which atomics go to one place for the whole loop.
    let task = verified("atomics", atomics::reduce(hoist(task)));
    let task = verified("preload", preload::preload(task));
    let task = verified("recurrences", recurrences::carry(task));
    let task = verified("counters", counters::expose(task));
    let task = verified("promote", promote::promote(task, Indices::UpTo(MAX_SELECTED)));
    clean_up(task, options)
}

/// Expands what back ends do not implement: floor division, powers, rounding and the maths functions. This comes last
/// because the range analysis reads those operations. `Sin`, `Cos` and `Tan` remain, for huge arguments only.
pub fn lower(task: Program, options: &Options) -> Program {
    lower_with(task, options, math::Means { fused: true, library: true })
}

pub(crate) fn lower_with(task: Program, options: &Options, means: math::Means) -> Program {
    // Before the expansions, whose formulas depend on being rounded as they are written.
    let task = if options.fast_math { rearrange(task, options) } else { task };
    let task = verified("expand", expand::expand(task, means));
    verified("hoist", hoist(clean_up(task, options)))
}

/// The rewrites that change how floats are rounded.
fn rearrange(task: Program, options: &Options) -> Program {
    // Fusing goes by the number of uses, which is right only once regrouped sums share their pairs.
    let task = sums::regroup(task, |regrouped| clean_up(regrouped, options));
    verified("fuse", fuse::fuse(reciprocals::share(task)))
}

/// Simplifies, then removes what that left unused. The input may define a value more than once, in copies of a block.
pub fn clean_up(program: Program, options: &Options) -> Program {
    verified("dead code", dead_code::remove(verified("simplify", simplify::simplify(program, options))))
}

/// The passes recurse over nested blocks, and generated code can nest thousands deep. Untouched stack costs nothing.
pub fn with_deep_stack<R>(work: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(256 << 20, 1 << 30, work)
}

pub(crate) fn verified(after: &str, program: Program) -> Program {
    if cfg!(debug_assertions)
        && let Err(fault) = verify(&program)
    {
        panic!("after {after}: {fault}\n{program}");
    }
    program
}
