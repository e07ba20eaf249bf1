//! The back ends that compile through LLVM.

mod cpu;
mod emit;
mod machine;

pub use cpu::Cpu;
