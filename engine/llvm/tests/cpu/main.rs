//! Tests of the CPU back end. They share one program because linking LLVM is slow.

mod differential;
mod maths;
mod sessions;
mod vector_code;
