//! The CUDA back end. LLVM writes PTX, and the driver compiles that for the device, so no toolkit is needed.

mod driver;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::OnceLock;

use fieldnote_passes::gpu::{Kernel, Target};
use fieldnote_runtime::gpu::{Capabilities, Gpu, Simulator};
use fieldnote_runtime::{Arch, Error, Result, host};
use inkwell::context::Context;
use inkwell::targets::FileType;

use crate::emit::thread;
use crate::machine::Machine;

/// The oldest compute capability that runs the code: the first with atomic addition of `f64`.
const OLDEST: (i32, i32) = (6, 0);
const ENTRY: &std::ffi::CStr = c"task";

/// The device, which is opened at the first call, or the reason why there is none.
///
/// If `FIELDNOTE_SIMULATE_CUDA` names a folder, the device is [`simulate`]d.
pub fn open() -> Result<&'static Gpu> {
    static GPU: OnceLock<std::result::Result<&'static Gpu, String>> = OnceLock::new();
    let connect =
        || std::env::var_os("FIELDNOTE_SIMULATE_CUDA").map_or_else(driver::connect, |folder| simulate(folder.into()));
    GPU.get_or_init(|| connect().map_err(|error| error.to_string())).clone().map_err(Error::Device)
}

/// For tests with no GPU: a device that lowers kernels as for CUDA, writes their PTX into a folder, where `ptxas` can
/// check it, and runs the lowered code in the interpreter.
pub fn simulate(folder: PathBuf) -> Result<&'static Gpu> {
    let capabilities =
        capabilities("simulated CUDA device".into(), "reference interpreter".into(), host::memory_bytes(), 4);
    Simulator::open(capabilities, move |kernel| {
        let (ptx, mut hasher) = (translate(kernel)?, DefaultHasher::new());
        ptx.hash(&mut hasher);
        let path = folder.join(format!("{:016x}.ptx", hasher.finish()));
        std::fs::write(&path, &ptx)
            .map_err(|error| Error::Device(format!("cannot write {}: {error}", path.display())))?;
        Ok(ptx)
    })
}

fn capabilities(name: String, driver: String, memory_bytes: u64, resident_groups: u32) -> Capabilities {
    let target = Target {
        f64: true,
        small_accesses: true,
        atomics_64: true,
        float_atomics: [true; 2],
        resident_groups,
        max_groups: i32::MAX as u32,
        ..Target::default()
    };
    let dialect = String::new();
    Capabilities {
        arch: Arch::Cuda,
        name,
        driver,
        dialect,
        memory_bytes,
        max_buffer_bytes: memory_bytes,
        max_argument_bytes: 4096,
        target,
    }
}

fn translate(kernel: &Kernel) -> Result<Vec<u8>> {
    let machine = Machine::new("nvptx64-nvidia-cuda", &format!("sm_{}{}", OLDEST.0, OLDEST.1), "+ptx60")?;
    let context = Context::create();
    let module = context.create_module("");
    machine.prepare(&module);
    thread::emit(&context, &module, &ENTRY.to_string_lossy(), kernel);
    let mut ptx = machine.compile(&module, FileType::Assembly)?;
    ptx.retain(|&byte| byte != 0);
    Ok(ptx)
}
