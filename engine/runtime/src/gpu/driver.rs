//! The little that differs from one GPU interface to the next.

use std::ops::Range;

use fieldnote_passes::gpu::{Kernel, Target};

use crate::{Arch, Error, Result};

/// What a back end found out about its device.
#[derive(Clone, Debug)]
pub struct Capabilities {
    pub arch: Arch,
    pub name: String,
    /// The driver and its version.
    pub driver: String,
    /// Whatever else the translated code depends on.
    pub dialect: String,
    pub memory_bytes: u64,
    /// The largest single allocation.
    pub max_buffer_bytes: u64,
    pub max_argument_bytes: usize,
    pub target: Target,
}

/// A loaded kernel, as its driver knows it.
pub type Pipeline = u64;

/// Makes pipelines. Several threads may use it at once, also while kernels run.
pub trait Compiler: Send + Sync {
    /// Writes the kernel in the driver's language.
    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>>;

    fn load(&self, kernel: &Kernel, code: &[u8]) -> Result<Pipeline>;
}

pub struct Dispatch<'a> {
    pub pipeline: Pipeline,
    pub arguments: &'a [u8],
    /// The addresses that each of the kernel's bindings shows.
    pub bindings: &'a [Range<u64>],
    pub groups: u32,
    pub group_size: u32,
    /// About how many instructions the launch runs, unless that depends on data.
    pub work: Option<u64>,
}

/// One queue of commands. Each command sees all that earlier ones wrote, and only `read` and `wait` need to wait.
pub trait Driver: Send {
    /// Makes a buffer and returns its address, or `None` if the device has too little memory.
    fn reserve(&mut self, bytes: u64) -> Result<Option<u64>>;

    /// Frees a buffer when the commands so far are done with it.
    fn release(&mut self, address: u64) -> Result<()>;

    /// Makes a word that lives for ever, and that the host can change under a running kernel. Returns its address on
    /// the device and on the host.
    fn signal(&mut self) -> Result<(u64, *mut u32)>;

    /// The ends of the range are multiples of four.
    fn clear(&mut self, range: Range<u64>) -> Result<()>;
    fn write(&mut self, address: u64, from: &[u8]) -> Result<()>;
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<()>;

    /// # Safety
    /// The arguments and bindings must be those that the pipeline's kernel asks for, and name live memory.
    unsafe fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()>;

    /// Frees a pipeline when the commands so far are done with it.
    fn unload(&mut self, pipeline: Pipeline) -> Result<()>;

    fn wait(&mut self) -> Result<()>;

    /// Also waits for the queues of other libraries that share the device's memory.
    fn wait_for_all(&mut self) -> Result<()> {
        self.wait()
    }
}

/// The error of a device that will run nothing more.
pub fn lost(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!(
        "the GPU was lost, and its fields with it: {cause}. A GPU that drives a display ends kernels that run for more \
         than a few seconds. Restart Python, or go on with ti.reset() and ti.init(arch=ti.cpu)"
    ))
}

/// Whether `FIELDNOTE_VALIDATE` asks for the driver's own checks, any complaint of which becomes an error.
pub fn validates() -> bool {
    std::env::var_os("FIELDNOTE_VALIDATE").is_some_and(|value| value != "0")
}
