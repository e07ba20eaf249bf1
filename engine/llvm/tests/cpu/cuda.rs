//! The lowering for CUDA gives the interpreter's outcome, and LLVM can write all of it as PTX.

use std::path::Path;
use std::sync::Arc;

use fieldnote_testing::{check_maths, compare_with_interpreter, seeds};

#[test]
fn a_simulated_device_agrees_with_the_interpreter() {
    // `install/test` assembles what is left here.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ptx");
    std::fs::remove_dir_all(&folder).ok();
    std::fs::create_dir(&folder).unwrap();
    let device = Arc::new(fieldnote_llvm::cuda::simulate(folder).unwrap());
    compare_with_interpreter(device.clone(), seeds(400..480));
    check_maths(device);
}
