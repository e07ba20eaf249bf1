//! Random kernels give the interpreter's outcome after the passes, and in machine code at each vector width.

use std::sync::Arc;

use fieldnote_llvm::Cpu;
use fieldnote_runtime::Interpreter;
use fieldnote_testing::{check_fast_math, compare_with_interpreter, seeds};

#[test]
fn the_passes_keep_the_meaning() {
    compare_with_interpreter(Arc::new(Interpreter::default()), seeds(0..600));
}

#[test]
fn fast_math_changes_only_rounding() {
    check_fast_math(Arc::new(Cpu::default()), seeds(0..150));
}

#[test]
fn vectors_of_128_bits() {
    compare_with_interpreter(Arc::new(Cpu::with_register_bits(128)), seeds(0..100));
}

#[test]
fn vectors_of_256_bits() {
    compare_with_interpreter(Arc::new(Cpu::with_register_bits(256)), seeds(100..300));
}

#[test]
fn vectors_of_512_bits() {
    compare_with_interpreter(Arc::new(Cpu::with_register_bits(512)), seeds(300..380));
}
