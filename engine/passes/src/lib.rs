//! Analyses and transformations of the IR, one to a file. [`pipeline`] lists them in order.
#![forbid(unsafe_code)]

mod atomics;
pub mod autodiff;
mod checks;
mod conditions;
mod cost;
mod counters;
mod dead_code;
mod dependence;
mod exits;
mod expand;
mod extremes;
mod fuse;
pub mod gpu;
mod hoist;
mod independence;
mod influence;
mod math;
pub mod pipeline;
mod preload;
mod promote;
mod random;
mod reciprocals;
mod recurrences;
mod reductions;
mod registers;
mod rewrite;
mod sharing;
mod simplify;
mod split;
mod sums;
mod tables;
mod task;
pub mod usage;
mod zeros;

pub use cost::{Cost, static_work, weight};
pub use hoist::hoist;
pub use independence::as_parallel;
pub use pipeline::{MAX_LOCAL_BYTES, Options, Refusal, clean_up, lower, optimize, plan, with_deep_stack};
pub use reductions::expose_reductions;
pub use rewrite::{rewrite, rewrite_block};
pub use sharing::FIRST_OWN_GROUP;
pub use split::Plan;
pub use task::{ArraySource, Task};
