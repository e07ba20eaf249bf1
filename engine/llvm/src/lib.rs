//! The back ends that compile through LLVM.

mod cpu;
pub mod cuda;
mod emit;
mod glibc;
mod machine;

pub use cpu::Cpu;
