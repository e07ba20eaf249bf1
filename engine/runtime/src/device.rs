//! What a back end provides. Limits, caching and bookkeeping live above these traits, once for all back ends.

use std::ptr::NonNull;
use std::sync::Arc;

use fieldnote_ir::Program;

use crate::{CompileOptions, Reports, Result, TaskOrigin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    Cpu,
    Cuda,
    Vulkan,
    OpenGl,
}

impl Arch {
    pub const ALL: [Arch; 4] = [Arch::Cpu, Arch::Cuda, Arch::Vulkan, Arch::OpenGl];

    pub fn name(self) -> &'static str {
        ["cpu", "cuda", "vulkan", "opengl"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub arch: Arch,
    /// For people.
    pub name: String,
    /// Everything about the device and the compiler's build that the generated code depends on.
    pub target: String,
    pub memory_bytes: u64,
    /// Whether a device address is a pointer of this process, and a launch has ended when it returns.
    pub is_host: bool,
}

pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Memory filled with zeros, or `None` if the device has too little.
    fn allocate(&self, bytes: u64) -> Result<Option<Box<dyn Memory>>>;

    /// Compiles one task that [`fieldnote_passes::optimize`] has been run on. Several threads may call this at once.
    fn compile(&self, task: Program, options: &CompileOptions) -> Result<Compiled>;

    /// Loads the artefact of an earlier `compile` for the same target.
    fn load(&self, artefact: &[u8]) -> Result<Arc<dyn Code>>;

    /// As `load`, for a device whose artefact is only the costly part of its code, and that needs the task again.
    fn revive(&self, artefact: &[u8], _task: &dyn Fn() -> Program, _: &CompileOptions) -> Result<Arc<dyn Code>> {
        self.load(artefact)
    }

    /// Waits for all launches, and adds what they reported.
    fn sync(&self, _reports: &mut Reports) -> Result<()> {
        Ok(())
    }
}

pub struct Compiled {
    pub code: Arc<dyn Code>,
    /// What the disk cache keeps.
    pub artefact: Option<Vec<u8>>,
}

/// One allocation. Reads and writes come after all earlier launches, and so does its release.
pub trait Memory: Send + Sync {
    /// The number by which kernels know the first byte. Later bytes have the numbers that follow.
    fn address(&self) -> u64;

    /// The first byte, if this process can use it directly.
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        None
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()>;
    fn write(&self, offset: u64, from: &[u8]) -> Result<()>;

    /// Says that another library may use this memory from now on, and returns when it holds all that was written.
    fn lend(&self) -> Result<()> {
        Ok(())
    }

    /// Says that all from this offset on is zeros, whose pages the system may have back.
    fn discard_from(&self, _offset: u64) {}
}

/// The arguments of one task's launch.
pub struct Launch<'a> {
    /// The address of each global array, the bits of each parameter, and last the key for random numbers, which is
    /// the parameter that [`fieldnote_passes::optimize`] adds.
    pub words: &'a [u64],
    /// About how many instructions the task will run, unless that depends on data.
    pub work: Option<u64>,
    /// The most threads that a CPU may use.
    pub threads: usize,
    /// The task stops when [`crate::interrupt::count`] differs from this.
    pub interrupts: u32,
    pub origin: &'a Arc<TaskOrigin>,
}

/// One compiled task.
pub trait Code: Send + Sync {
    /// Runs the task, or queues it. A device that queues skips every task from a fault to the next `sync`.
    ///
    /// # Safety
    /// The addresses must be those of live memory of this device, laid out as the task's arrays say.
    unsafe fn launch(&self, launch: &Launch, reports: &mut Reports) -> Result<()>;
}
