//! All that CUDA, Vulkan and OpenGL share on the host: pooled memory, launches and the mailbox. A back end adds a
//! [`Compiler`] and a [`Driver`].

mod code;
mod driver;
mod pages;
mod pool;
mod queue;
mod simulator;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use fieldnote_ir::Program;
use parking_lot::{Mutex, MutexGuard};

pub use driver::{Capabilities, Compiler, Dispatch, Driver, Pipeline, lost, validates};
pub use simulator::Simulator;

use crate::{Arch, Code, CompileOptions, Compiled, Device, DeviceInfo, Error, Memory, Reports, Result, interrupt};
use queue::Queue;

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

static UNSYNCED: AtomicBool = AtomicBool::new(false);

/// Whether anything has been launched on a GPU since the last sync. It costs less than asking the device.
#[inline]
pub fn has_unsynced_launches() -> bool {
    UNSYNCED.load(Relaxed)
}

/// A back end's device, which `connect` opens at the first call.
///
/// [`Error::Unsupported`] says that the device will never do, and is remembered. Other failures may pass, as when
/// another program holds all the memory, so the next call tries again.
pub fn open(arch: Arch, connect: impl FnOnce() -> Result<&'static Gpu>) -> Result<&'static Gpu> {
    type Outcome = std::result::Result<&'static Gpu, String>;
    static OPENED: [Mutex<Option<Outcome>>; Arch::ALL.len()] = [const { Mutex::new(None) }; Arch::ALL.len()];
    let mut opened = OPENED[arch as usize].lock();
    let outcome = match opened.take().map_or_else(connect, |known| known.map_err(Error::Unsupported)) {
        Ok(gpu) => Ok(gpu),
        Err(Error::Unsupported(reason)) => Err(reason),
        Err(error) => return Err(error),
    };
    opened.insert(outcome).clone().map_err(Error::Unsupported)
}

/// An open device. It is never closed, since fields outlive sessions.
pub struct Gpu {
    info: DeviceInfo,
    capabilities: Capabilities,
    compiler: Box<dyn Compiler>,
    queue: Mutex<Queue>,
    /// The addresses of the mailbox and of the count of interrupts.
    own_arrays: [u64; 2],
    generation: u32,
    pipelines: AtomicUsize,
}

extern "C" fn after_fork() {
    GENERATION.fetch_add(1, Relaxed);
    // SAFETY: null pointers. A driver's mappings may be missing in the child.
    Arch::ALL.into_iter().for_each(|arch| unsafe { interrupt::mirror(arch, std::ptr::null_mut()) });
}

impl Gpu {
    pub fn new(
        capabilities: Capabilities,
        compiler: Box<dyn Compiler>,
        driver: Box<dyn Driver>,
    ) -> Result<&'static Gpu> {
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handler only stores to atomics.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(after_fork)) });
        let Capabilities { arch, name, dialect, memory_bytes, target, .. } = capabilities.clone();
        let target = format!("{} {dialect} {target:?} {}", arch.name(), crate::build_id());
        let info = DeviceInfo { arch, name, target, memory_bytes, is_host: false };
        let queue = Queue::new(driver, &capabilities)?;
        let (own_arrays, generation) = ([queue.mailbox, queue.signal], GENERATION.load(Relaxed));
        let (queue, pipelines) = (Mutex::new(queue), AtomicUsize::new(0));
        Ok(Box::leak(Box::new(Gpu { info, capabilities, compiler, queue, own_arrays, generation, pipelines })))
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// The bytes held from the driver, whether or not anything lies in them.
    pub fn reserved_bytes(&self) -> Result<u64> {
        Ok(self.queue()?.pool.reserved_bytes())
    }

    /// How many kernels are loaded.
    pub fn pipelines(&self) -> usize {
        self.pipelines.load(Relaxed)
    }

    /// Copies from device memory that another library owns.
    ///
    /// # Safety
    /// The bytes must lie in live memory of this device.
    pub unsafe fn read_foreign(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.queue()?.driver.read(address, into)
    }

    fn check_process(&self) -> Result<()> {
        if self.generation == GENERATION.load(Relaxed) {
            return Ok(());
        }
        let arch = self.info.arch.name();
        Err(Error::Unsupported(format!(
            "{arch} does not survive a fork; start worker processes with the 'spawn' method"
        )))
    }

    fn queue(&self) -> Result<MutexGuard<'_, Queue>> {
        self.check_process().map(|()| self.queue.lock())
    }
}

impl Device for &'static Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: u64) -> Result<Option<Box<dyn Memory>>> {
        let Capabilities { name, max_buffer_bytes, .. } = &self.capabilities;
        if bytes > *max_buffer_bytes {
            let [wanted, limit] = [bytes.div_ceil(1 << 20), max_buffer_bytes >> 20];
            return Err(Error::Unsupported(format!(
                "cannot allocate {wanted} MiB of memory in one piece: the largest buffer on {name} is {limit} MiB"
            )));
        }
        let Queue { driver, pool, pages, .. } = &mut *self.queue()?;
        let Some(range) = pool.allocate(&mut **driver, bytes)? else { return Ok(None) };
        pages.clear_later(&range);
        Ok(Some(Box::new(DeviceMemory { gpu: self, range })))
    }

    fn compile(&self, task: Program, options: &CompileOptions) -> Result<Compiled> {
        let (task, code) = code::Task::new(self, task, options, None)?;
        Ok(Compiled { code: Arc::new(task), artefact: Some(code) })
    }

    fn load(&self, _: &[u8]) -> Result<Arc<dyn Code>> {
        Err(Error::Unsupported("a GPU's code cannot be loaded without its task".into()))
    }

    fn revive(&self, artefact: &[u8], task: &dyn Fn() -> Program, options: &CompileOptions) -> Result<Arc<dyn Code>> {
        Ok(Arc::new(code::Task::new(self, task(), options, Some(artefact))?.0))
    }

    fn sync(&self, reports: &mut Reports) -> Result<()> {
        let mut queue = self.queue()?;
        UNSYNCED.store(false, Relaxed);
        let (_senders, unread) = (queue.collect()?, std::mem::take(&mut queue.unread));
        drop(queue);
        unread.prints.into_iter().for_each(|event| reports.add_print(event));
        reports.dropped_prints += unread.dropped_prints;
        unread.fault.into_iter().for_each(|(cause, event)| reports.add_fault(cause, event));
        Ok(())
    }
}

struct DeviceMemory {
    gpu: &'static Gpu,
    range: Range<u64>,
}

impl DeviceMemory {
    fn at(&self, offset: u64, length: usize) -> u64 {
        assert!(offset + length as u64 <= self.range.end - self.range.start, "a transfer stays inside its allocation");
        self.range.start + offset
    }
}

impl Memory for DeviceMemory {
    fn address(&self) -> u64 {
        self.range.start
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let Queue { driver, pages, .. } = &mut *self.gpu.queue()?;
        pages.read(&mut **driver, &self.range, self.at(offset, into.len()), into)
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<()> {
        let Queue { driver, pages, .. } = &mut *self.gpu.queue()?;
        pages.write(&mut **driver, &self.range, self.at(offset, from.len()), from)
    }

    fn lend(&self) -> Result<()> {
        let Queue { driver, pages, .. } = &mut *self.gpu.queue()?;
        pages.lend(&mut **driver, &self.range)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if let Ok(Queue { driver, pool, pages, .. }) = self.gpu.queue().as_deref_mut() {
            // A device that fails here fails again at its next use, where that can be raised.
            pages.discard(&mut **driver, &self.range).ok();
            pool.free(&mut **driver, self.range.clone()).ok();
        }
    }
}
