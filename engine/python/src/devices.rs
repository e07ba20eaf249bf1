//! Opens the back ends.

use std::sync::{Arc, LazyLock};

use fieldnote_runtime::{Arch, Device, Error, Result};

/// The device of a back end, which is opened once and kept.
pub fn open(arch: Arch) -> Result<Arc<dyn Device>> {
    static CPU: LazyLock<Arc<dyn Device>> = LazyLock::new(|| Arc::new(fieldnote_llvm::Cpu::default()));
    match arch {
        Arch::Cpu => Ok(CPU.clone()),
        _ => Err(Error::Device(format!("this build has no {} back end", arch.name()))),
    }
}
