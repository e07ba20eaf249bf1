//! The language as users meet it: its values in Python scope, and the partial evaluator that turns a kernel into IR.
//!
//! [`math`] and [`library`] define each operation once, for both scopes. [`lower`] walks a function's [`syntax`] with
//! [`value`]s that are either Python's or the IR's, and writes down in [`guards`] all that it read from Python.
#![forbid(unsafe_code)]

#[macro_use]
pub mod error;

mod census;
pub mod defaults;
pub mod foreign;
pub mod gradient;
pub mod guards;
pub mod library;
mod limits;
pub mod lower;
pub mod math;
pub mod objects;
pub mod session;
pub mod sites;
pub mod sparse;
pub mod storage;
pub mod syntax;
pub mod types;
pub mod value;
