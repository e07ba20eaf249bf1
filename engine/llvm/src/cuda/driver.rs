//! The calls to NVIDIA's driver. They go to the device's primary context and its default stream, as those of PyTorch
//! and CuPy do, so that work of all three stays in order.

use std::ffi::{CStr, CString, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut, without_provenance_mut};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use fieldnote_passes::gpu::Kernel;
use fieldnote_runtime::gpu::{Compiler, Dispatch, Driver, Gpu, Pipeline, lost};
use fieldnote_runtime::{Error, Result};

use super::{ENTRY, Generation};

const STREAM: sys::CUstream = null_mut();
/// The keys of `cuLaunchKernel`'s list of extra options.
const PARAM_BUFFER_POINTER: usize = 1;
const PARAM_BUFFER_SIZE: usize = 2;
/// The size of each of the two pinned buffers that transfers go through.
const STAGING: usize = 4 << 20;
/// The driver puts a write of up to this size into the stream itself.
const INLINE_WRITE: usize = 64 << 10;
/// Unloading needs a wait, so this many modules are gathered for one.
const MAX_RETIRED: usize = 256;

/// The errors after which a context refuses all work: failed memory, a watchdog, and faults in any library's kernel.
const FATAL: [u32; 14] = [214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721];

fn checked(call: &str, status: CUresult) -> Result<()> {
    // A newer driver has codes that the bindings lack, so only the number is looked at.
    let (code, mut text) = (status as u32, null());
    if code == 0 {
        return Ok(());
    }
    // SAFETY: the driver gives a static string, or leaves the pointer null.
    let text = unsafe {
        _ = sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let message = format!("{call} failed: {} (CUDA error {code})", text.to_string_lossy());
    Err(if FATAL.contains(&code) { lost(message) } else { Error::Device(message) })
}

/// Adds what an error of the driver's usually means.
fn explain(error: Error, meaning: &str) -> Error {
    Error::Device(format!("{error}. {meaning}"))
}

/// Calls the driver and checks the status.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        checked(stringify!($name), sys::$name($($argument),*))
    };
}

/// Calls a function whose first argument is the place for its result.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        call!($name(&mut result $(, $argument)*)).map(|()| result)
    }};
}

#[derive(Clone, Copy)]
struct Context {
    handle: sys::CUcontext,
    generation: Generation,
}

// SAFETY: the driver may be called from any thread, and the context is never released.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Runs `work` in this context, and leaves the thread in the one that it had.
    fn with<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is live.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle))? };
        let outcome = work();
        // SAFETY: this undoes the push above.
        let popped: Result<sys::CUcontext> = unsafe { get!(cuCtxPopCurrent_v2()) };
        outcome.and_then(|value| popped.map(|_| value))
    }
}

pub(super) fn connect() -> Result<&'static Gpu> {
    // SAFETY: the library is there, each call gets handles that earlier ones made, and the name has the stated room.
    unsafe {
        if !sys::is_culib_present() {
            return Err(Error::Device("no NVIDIA driver is installed (libcuda.so.1 is missing)".into()));
        }
        let status = sys::cuInit(0);
        checked("cuInit", status).map_err(|error| match status == CUresult::CUDA_ERROR_NOT_INITIALIZED {
            true => explain(error, "CUDA does not survive a fork; start worker processes with the 'spawn' method"),
            false => error,
        })?;
        let device = get!(cuDeviceGet(0))?;
        let mut name = [0; 256];
        call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
        let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned();
        let attribute = |which| -> Result<i32> { get!(cuDeviceGetAttribute(which, device)) };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let Some(generation) = Generation::of(10 * major + minor) else {
            return Err(Error::Unsupported(format!(
                "{name} has compute capability {major}.{minor}, and 6.0 is needed"
            )));
        };
        let threads = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
            * attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        let (version, bytes): (i32, usize) = (get!(cuDriverGetVersion())?, get!(cuDeviceTotalMem_v2(device))?);
        if version < 11_000 {
            return Err(Error::Unsupported(format!("the driver of {name} is too old: 450 (CUDA 11.0) is needed")));
        }
        let driver = format!("CUDA {}.{}, compute capability {major}.{minor}", version / 1000, version % 1000 / 10);
        // Several waves of groups, so that it matters little if fewer fit at once.
        let capabilities = super::capabilities(name, driver, generation, bytes as u64, 4 * threads as u32 / 256);

        let context = Context { handle: get!(cuDevicePrimaryCtxRetain(device))?, generation };
        let stage = || -> Result<Stage> {
            let event = get!(cuEventCreate(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            Ok(Stage { bytes: get!(cuMemHostAlloc(STAGING, 0))?, event })
        };
        let stages = context.with(|| Ok([stage()?, stage()?]))?;
        Gpu::new(capabilities, Box::new(context), Box::new(Stream { context, stages, retired: Vec::new() }))
    }
}

impl Compiler for Context {
    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        super::translate(kernel, self.generation)
    }

    fn load(&self, _: &Kernel, code: &[u8]) -> Result<Pipeline> {
        use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        let (ptx, mut log) = (CString::new(code).map_err(crate::machine::internal)?, [0; 4096]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr() as *mut c_void, (log.len() - 1) as *mut c_void];
        // SAFETY: the text ends in a zero, and the log has the stated room and one more zero.
        self.with(|| unsafe {
            let module = get!(cuModuleLoadDataEx(ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()));
            let module = module.map_err(|error| explain(error, &CStr::from_ptr(log.as_ptr()).to_string_lossy()))?;
            get!(cuModuleGetFunction(module, ENTRY.as_ptr())).map(|function: sys::CUfunction| function as Pipeline)
        })
    }
}

/// Pinned memory, and the event that follows the last copy to or from it.
struct Stage {
    bytes: *mut c_void,
    event: sys::CUevent,
}

struct Stream {
    context: Context,
    stages: [Stage; 2],
    retired: Vec<Pipeline>,
}

// SAFETY: the pinned memory and the events are this object's own, and belong to no thread.
unsafe impl Send for Stream {}

impl Driver for Stream {
    fn reserve(&mut self, bytes: u64) -> Result<Option<u64>> {
        let mut address = 0;
        // SAFETY: the context is current.
        self.context.with(|| match unsafe { sys::cuMemAlloc_v2(&mut address, bytes as usize) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            status => checked("cuMemAlloc", status).map(|()| Some(address)),
        })
    }

    fn release(&mut self, address: u64) -> Result<()> {
        self.wait()?;
        // SAFETY: `reserve` gave this address, and no command is left that could use it.
        self.context.with(|| unsafe { call!(cuMemFree_v2(address)) })
    }

    fn signal(&mut self) -> Result<(u64, *mut u32)> {
        // SAFETY: the memory is allocated as mapped.
        self.context.with(|| unsafe {
            let word: *mut c_void = get!(cuMemHostAlloc(4, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            Ok((get!(cuMemHostGetDevicePointer_v2(word, 0))?, word.cast()))
        })
    }

    fn clear(&mut self, range: Range<u64>) -> Result<()> {
        // SAFETY: the range is whole words of one buffer.
        self.context
            .with(|| unsafe { call!(cuMemsetD32Async(range.start, 0, (range.end - range.start) as usize / 4, STREAM)) })
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the driver has taken pageable bytes when it returns, and a stage is filled only after its last copy.
        self.context.with(|| unsafe {
            if from.len() <= INLINE_WRITE {
                // The caller's bytes may be pinned, as a PyTorch tensor's can be. The driver would read those later.
                let pageable = from.to_vec();
                return call!(cuMemcpyHtoDAsync_v2(address, pageable.as_ptr().cast(), from.len(), STREAM));
            }
            for ((chunk, to), stage) in
                from.chunks(STAGING).zip((address..).step_by(STAGING)).zip(self.stages.iter().cycle())
            {
                call!(cuEventSynchronize(stage.event))?;
                std::ptr::copy_nonoverlapping(chunk.as_ptr(), stage.bytes.cast(), chunk.len());
                call!(cuMemcpyHtoDAsync_v2(to, stage.bytes, chunk.len(), STREAM))?;
                call!(cuEventRecord(stage.event, STREAM))?;
            }
            Ok(())
        })
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: a chunk fits a stage, which is emptied after its copy and before its next.
        self.context.with(|| unsafe {
            let take = |(chunk, stage): (&mut [u8], &Stage)| {
                call!(cuEventSynchronize(stage.event))?;
                std::ptr::copy_nonoverlapping(stage.bytes.cast(), chunk.as_mut_ptr(), chunk.len());
                Ok(())
            };
            // The device copies one chunk while the host takes the one before.
            let mut pending = None;
            for ((chunk, from), stage) in
                into.chunks_mut(STAGING).zip((address..).step_by(STAGING)).zip(self.stages.iter().cycle())
            {
                call!(cuMemcpyDtoHAsync_v2(stage.bytes, from, chunk.len(), STREAM))?;
                call!(cuEventRecord(stage.event, STREAM))?;
                pending.replace((chunk, stage)).map_or(Ok(()), take)?;
            }
            pending.map_or(Ok(()), take)
        })
    }

    unsafe fn dispatch(&mut self, &Dispatch { pipeline, arguments, groups, group_size, .. }: &Dispatch) -> Result<()> {
        let mut size = arguments.len();
        let mut packed: [*mut c_void; 5] = [
            without_provenance_mut(PARAM_BUFFER_POINTER),
            arguments.as_ptr().cast_mut().cast(),
            without_provenance_mut(PARAM_BUFFER_SIZE),
            (&raw mut size).cast(),
            null_mut(),
        ];
        let extra = if arguments.is_empty() { null_mut() } else { packed.as_mut_ptr() };
        let function = pipeline as sys::CUfunction;
        // SAFETY: the caller vouches for the arguments, which the driver copies.
        let launch =
            || unsafe { sys::cuLaunchKernel(function, groups, 1, 1, group_size, 1, 1, 0, STREAM, null_mut(), extra) };
        let status = self.context.with(|| Ok(launch()))?;
        checked("cuLaunchKernel", status).map_err(|error| match status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            true => explain(error, "Every thread of the device needs room for this loop's local matrices and calls"),
            false => error,
        })
    }

    fn unload(&mut self, pipeline: Pipeline) -> Result<()> {
        self.retired.push(pipeline);
        if self.retired.len() < MAX_RETIRED { Ok(()) } else { self.wait() }
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: once the stream is empty, nothing runs the retired functions.
        self.context.with(|| unsafe {
            call!(cuStreamSynchronize(STREAM))?;
            self.retired
                .drain(..)
                .try_for_each(|function| call!(cuModuleUnload(get!(cuFuncGetModule(function as sys::CUfunction))?)))
        })
    }

    fn wait_for_all(&mut self) -> Result<()> {
        // SAFETY: the context is current.
        self.context.with(|| unsafe { call!(cuCtxSynchronize()) })
    }
}
