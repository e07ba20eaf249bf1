//! Tests of the CPU back end, and of CUDA with no GPU. They share one program because linking LLVM is slow.

mod cuda;
mod differential;
mod maths;
mod planted;
mod sessions;
mod vector_code;
