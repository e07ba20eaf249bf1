//! A compiled task, and its launch.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fieldnote_ir::{Const, Program};
use fieldnote_passes::gpu::{self, Bindings, Kernel, Placement, Source};
use fieldnote_passes::with_deep_stack;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::queue::Queue;
use super::{Dispatch, Gpu, Pipeline};
use crate::{Code, CompileOptions, Error, Launch, Reports, Result, interrupt};

/// A launch of fewer instructions than this ends before anyone could interrupt it.
const BRIEF_WORK: u64 = 1 << 26;

/// Fields that are made anew keep falling into buffers in new ways, so a task forgets its variants at this many.
const MAX_VARIANTS: usize = 16;

/// A kernel that the driver has loaded.
struct Loaded {
    gpu: &'static Gpu,
    kernel: Arc<Kernel>,
    pipeline: Pipeline,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.gpu.pipelines.fetch_sub(1, Relaxed);
        // A device that fails here fails again at its next use, where that can be raised.
        self.gpu.queue().and_then(|mut queue| queue.driver.unload(self.pipeline)).ok();
    }
}

pub(super) struct Task {
    gpu: &'static Gpu,
    /// How many global arrays the task has.
    arrays: usize,
    /// The kernel with one binding or address for each array.
    plain: Arc<Kernel>,
    /// That kernel, unless it has more bindings than the device.
    loaded: Option<Loaded>,
    /// What a device with bindings needs to lower the task again.
    source: Option<(Program, CompileOptions)>,
    variants: Mutex<FxHashMap<Vec<Placement>, Arc<Loaded>>>,
}

impl Gpu {
    fn lower(&self, task: Program, options: &CompileOptions, placements: &[Placement]) -> Result<Arc<Kernel>> {
        let capabilities = &self.capabilities;
        let kernel = gpu::lower(task, options, &capabilities.target, placements).map_err(Error::Unsupported)?;
        if kernel.argument_bytes > capabilities.max_argument_bytes {
            return Err(Error::Unsupported(format!(
                "the arguments of this loop take {} bytes, and {} allows {}; pass them in a field or an ndarray",
                kernel.argument_bytes, capabilities.name, capabilities.max_argument_bytes
            )));
        }
        Ok(Arc::new(kernel))
    }

    fn load(&'static self, kernel: Arc<Kernel>, code: &[u8]) -> Result<Loaded> {
        let pipeline = self.compiler.load(&kernel, code)?;
        self.pipelines.fetch_add(1, Relaxed);
        Ok(Loaded { gpu: self, pipeline, kernel })
    }
}

impl Task {
    /// Compiles a task, with the translation that an earlier call returned if there is one.
    pub fn new(
        gpu: &'static Gpu,
        task: Program,
        options: &CompileOptions,
        stored: Option<&[u8]>,
    ) -> Result<(Task, Vec<u8>)> {
        gpu.check_process()?;
        let (arrays, bindings) = (task.globals().count(), gpu.capabilities.target.bindings);
        let source = bindings.map(|_| (task.clone(), *options));
        let plain = gpu.lower(task, options, &[])?;
        let (mut code, mut loaded) = (Vec::new(), None);
        if bindings.is_none_or(|limits| plain.bindings.len() <= limits.count) {
            code = stored.map_or_else(|| gpu.compiler.translate(&plain), |code| Ok(code.to_vec()))?;
            loaded = Some(gpu.load(plain.clone(), &code)?);
        }
        Ok((Task { gpu, arrays, plain, loaded, source, variants: Mutex::default() }, code))
    }

    /// How to bind arrays that lie in these buffers, or `None` if the plain kernel will do.
    fn placements(&self, buffers: &[Range<u64>], limits: Bindings) -> Result<Option<Vec<Placement>>> {
        let windows = |array: usize| (buffers[array].end - buffers[array].start).div_ceil(limits.bytes) as u32;
        let used = &self.plain.bindings;
        let needed: u32 = used.iter().map(|binding| windows(binding.array)).sum();
        if self.loaded.is_some() && needed as usize == used.len() {
            return Ok(None);
        }
        let mut placements: Vec<_> = (0..buffers.len()).map(|owner| Placement { owner, windows: 1 }).collect();
        let mut bound = 0;
        for binding in used {
            // Sharing ties the code to where the fields happen to lie, so it is the last resort.
            let is_twin =
                |other: &&gpu::Binding| other.ty == binding.ty && buffers[other.array] == buffers[binding.array];
            let twin = used.iter().find(is_twin).filter(|_| needed as usize > limits.count).unwrap_or(binding);
            placements[binding.array] = Placement { owner: twin.array, windows: windows(binding.array) };
            bound += if twin == binding { windows(binding.array) as usize } else { 0 };
        }
        if bound > limits.count {
            return Err(Error::Unsupported(format!(
                "the fields of this loop need {bound} storage blocks of {} MiB, and {} has {}; split the loop, or use ti.vulkan",
                limits.bytes >> 20,
                self.gpu.capabilities.name,
                limits.count
            )));
        }
        Ok(Some(placements))
    }

    fn variant(&self, placements: Vec<Placement>) -> Result<Arc<Loaded>> {
        if let Some(known) = self.variants.lock().get(&placements) {
            return Ok(known.clone());
        }
        let (task, options) = self.source.as_ref().expect("a device with bindings keeps the task");
        let loaded = with_deep_stack(|| {
            let kernel = self.gpu.lower(task.clone(), options, &placements)?;
            self.gpu.load(kernel.clone(), &self.gpu.compiler.translate(&kernel)?)
        })?;
        let mut variants = self.variants.lock();
        if variants.len() == MAX_VARIANTS {
            variants.clear();
        }
        Ok(variants.entry(placements).or_insert(Arc::new(loaded)).clone())
    }

    /// The number of iterations, if the host can know it.
    fn count(&self, queue: &mut Queue, words: &[u64]) -> Result<Option<u64>> {
        let Some(count) = &self.plain.grid.count else { return Ok(None) };
        let mut outcome = Ok(());
        // Hardware is not worth stalling for this, but a software driver's threads can only loop for so long.
        let count = count.evaluate(words, |address, ty| {
            let mut bytes = self.gpu.capabilities.target.is_software.then_some([0; 8])?;
            outcome = queue.driver.read(address, &mut bytes[..ty.bytes()]);
            outcome.is_ok().then(|| Const::read(ty, &bytes))
        });
        outcome?;
        let too_many = |_| Error::Unsupported("a parallel loop on a GPU can have 2^64 - 1 iterations at most".into());
        count.map(u64::try_from).transpose().map_err(too_many)
    }
}

impl Code for Task {
    unsafe fn launch(&self, launch: &Launch, _: &mut Reports) -> Result<()> {
        let target = &self.gpu.capabilities.target;
        let mut addresses = SmallVec::<[u64; 32]>::from_slice(&launch.words[..self.arrays]);
        addresses.extend(self.gpu.own_arrays);
        let (mut buffers, mut variant) = (Vec::new(), None);
        if let Some(limits) = target.bindings {
            let queue = self.gpu.queue()?;
            buffers.extend(addresses.iter().map(|&address| queue.buffer_of(address)));
            drop(queue);
            variant = self.placements(&buffers, limits)?.map(|placements| self.variant(placements)).transpose()?;
        }
        let Loaded { kernel, pipeline, .. } = variant.as_deref().or(self.loaded.as_ref()).expect("one of them fits");
        let window = |binding: &gpu::Binding| {
            let (buffer, size) = (&buffers[binding.array], target.bindings.map_or(0, |limits| limits.bytes));
            let start = buffer.start + u64::from(binding.window) * size;
            start..buffer.end.min(start + size)
        };
        let bindings: Vec<Range<u64>> = kernel.bindings.iter().map(window).collect();

        let _forgotten;
        let queue = &mut *self.gpu.queue()?;
        if queue.is_crowded() {
            _forgotten = queue.collect()?;
        }
        if queue.unread.fault.is_some() {
            return Ok(());
        }
        queue.pages.publish(&mut *queue.driver)?;
        let count = self.count(queue, launch.words)?;
        if count == Some(0) {
            return Ok(());
        }
        if launch.work.is_none_or(|work| work >= BRIEF_WORK) {
            // A full queue makes the launch itself wait.
            interrupt::listen();
        }
        let number = if kernel.messages.is_empty() { 0 } else { queue.enrol(launch.origin, kernel) };
        queue.is_busy = true;
        super::UNSYNCED.store(true, Relaxed);
        let (groups, most) = (kernel.grid.groups(count), if kernel.grid.one_at_a_time { 1 } else { target.max_groups });
        let mut arguments: SmallVec<[u8; 256]> = smallvec![0; kernel.argument_bytes];
        for first in (0..groups).step_by(most as usize) {
            for argument in kernel.arguments() {
                let bits = match argument.source {
                    Source::Word(word) => launch.words[word],
                    Source::Address { array, alignment } => addresses[array] & !(alignment - 1),
                    Source::Skew { array, size, period } => match buffers.get(array) {
                        Some(buffer) => addresses[array].wrapping_sub(buffer.start) / size,
                        None => addresses[array] % period / size,
                    },
                    Source::FirstGroup => first.into(),
                    Source::Groups => groups.into(),
                    Source::Launch => number.into(),
                    Source::Interrupts => launch.interrupts.into(),
                };
                Const::from_bits(argument.ty, bits).write(&mut arguments[argument.offset..]);
            }
            let (groups, group_size) = (most.min(groups - first), kernel.grid.group_size);
            let dispatch = Dispatch {
                pipeline: *pipeline,
                arguments: &arguments,
                bindings: &bindings,
                groups,
                group_size,
                work: launch.work,
            };
            // SAFETY: the arguments follow the kernel's own list, and the caller vouches for the memory.
            unsafe { queue.driver.dispatch(&dispatch)? };
        }
        Ok(())
    }
}
