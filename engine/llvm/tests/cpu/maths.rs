//! The maths functions keep their error bounds, and agree with the C library on zeros, infinities and NaN.

use std::sync::Arc;

use fieldnote_llvm::Cpu;
use fieldnote_testing::check_maths;

#[test]
fn errors_are_within_their_bounds() {
    check_maths(Arc::new(Cpu::default()));
}
