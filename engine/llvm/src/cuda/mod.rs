//! The CUDA back end. LLVM writes PTX, and the driver compiles that for the device, so no toolkit is needed.

mod driver;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use fieldnote_passes::gpu::{Kernel, Space, Target};
use fieldnote_runtime::gpu::{self, Capabilities, Gpu, Simulator};
use fieldnote_runtime::{Arch, Error, Result, host};
use inkwell::targets::FileType;

use crate::emit::thread;
use crate::machine::Machine;

const ENTRY: &std::ffi::CStr = c"task";
/// The most local memory that a thread may have.
const PRIVATE_BYTES: u64 = 512 << 10;

/// A compute capability that code is written for, and the first version of PTX that has it. Both are in tenths.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Generation {
    capability: i32,
    ptx: i32,
}

impl Generation {
    /// The first has atomic addition of `f64`. Code for it would tie the threads of a later device's warp together.
    const ALL: [(i32, i32); 5] = [(60, 60), (70, 60), (75, 63), (80, 70), (90, 78)];

    /// The newest that a device runs. A driver that knows the device knows its PTX, and compiles older PTX too.
    fn of(device: i32) -> Option<Generation> {
        let (capability, ptx) = Self::ALL.into_iter().rfind(|&(capability, _)| capability <= device)?;
        Some(Generation { capability, ptx })
    }
}

/// The device, which is opened at the first call, or the reason why there is none.
///
/// If `FIELDNOTE_SIMULATE_CUDA` names a folder, the device is [`simulate`]d.
pub fn open() -> Result<&'static Gpu> {
    gpu::open(Arch::Cuda, || {
        std::env::var_os("FIELDNOTE_SIMULATE_CUDA").map_or_else(driver::connect, |folder| simulate(folder.into()))
    })
}

/// For tests with no GPU: a device that lowers kernels as for CUDA, writes their PTX into a folder, where `ptxas` can
/// check it, and runs the lowered code in the interpreter.
pub fn simulate(folder: PathBuf) -> Result<&'static Gpu> {
    // Every later device can assemble the oldest code.
    let (capability, ptx) = Generation::ALL[0];
    let generation = Generation { capability, ptx };
    let (name, driver) = ("simulated CUDA device".into(), "reference interpreter".into());
    Simulator::open(capabilities(name, driver, generation, host::memory_bytes(), 4), move |kernel| {
        let (ptx, mut hasher) = (translate(kernel, generation)?, DefaultHasher::new());
        ptx.hash(&mut hasher);
        let path = folder.join(format!("{:016x}.ptx", hasher.finish()));
        std::fs::write(&path, &ptx)
            .map_err(|error| Error::Device(format!("cannot write {}: {error}", path.display())))?;
        Ok(ptx)
    })
}

fn capabilities(
    name: String,
    driver: String,
    generation: Generation,
    memory_bytes: u64,
    resident_groups: u32,
) -> Capabilities {
    let target = Target {
        f64: true,
        small_accesses: true,
        atomics_64: true,
        float_atomics: [true; 2],
        resident_groups,
        max_groups: i32::MAX as u32,
        max_group_size: 1024,
        shared_bytes: 48 << 10,
        ..Target::default()
    };
    Capabilities {
        arch: Arch::Cuda,
        name,
        driver,
        dialect: format!("{generation:?}"),
        memory_bytes,
        max_buffer_bytes: memory_bytes,
        max_argument_bytes: 4096,
        target,
    }
}

fn translate(kernel: &Kernel, Generation { capability, ptx }: Generation) -> Result<Vec<u8>> {
    let private = kernel.arrays.iter().filter(|(_, space)| *space == Space::Private);
    let bytes: u64 =
        private.map(|&(it, _)| u64::from(kernel.length(it)) * kernel.program.arrays[it].ty.bytes() as u64).sum();
    if bytes > PRIVATE_BYTES {
        return Err(Error::Unsupported(format!(
            "the local vectors and matrices of this loop take {bytes} bytes, and CUDA allows {PRIVATE_BYTES}; use a field"
        )));
    }
    let machine = Machine::new("nvptx64-nvidia-cuda", &format!("sm_{capability}"), &format!("+ptx{ptx}"))?;
    let entry = ENTRY.to_string_lossy();
    let mut ptx =
        machine.compile(FileType::Assembly, |context, module| thread::emit(context, module, &entry, kernel))?;
    ptx.retain(|&byte| byte != 0);
    Ok(ptx)
}

#[cfg(test)]
mod tests {
    use super::Generation;

    #[test]
    fn a_device_gets_the_newest_code_that_it_runs() {
        let chosen = [52, 61, 72, 89, 90, 120].map(|device| Generation::of(device).map(|it| it.capability));
        assert_eq!(chosen, [None, Some(60), Some(70), Some(80), Some(90), Some(90)]);
    }
}
