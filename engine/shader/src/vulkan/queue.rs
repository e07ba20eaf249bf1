//! Records commands into a ring of batches. The host fills one while the device works on the others.

use std::collections::BTreeMap;
use std::ops::Range;

use ash::vk::{self, AccessFlags as Access, Handle, MemoryPropertyFlags as Flags, PipelineStageFlags as Stage};
use fieldnote_runtime::gpu::{Dispatch, Driver, Pipeline};
use fieldnote_runtime::{Error, Result};

use super::{Context, checked};

const BATCHES: usize = 4;
/// Each batch's share of the pinned buffer that transfers go through.
const STAGING: usize = 4 << 20;
/// A batch is submitted when it holds about this many instructions of work. That keeps the device fed, and spreads the
/// cost of a submission over up to 64 small commands.
const BATCH_WORK: u64 = 1 << 26;
const COMMAND_WORK: u64 = BATCH_WORK / 64;

const OUT_OF_MEMORY: [vk::Result; 3] =
    [vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, vk::Result::ERROR_OUT_OF_HOST_MEMORY, vk::Result::ERROR_TOO_MANY_OBJECTS];

struct Buffer {
    handle: vk::Buffer,
    memory: vk::DeviceMemory,
}

struct Batch {
    commands: vk::CommandBuffer,
    fence: vk::Fence,
    is_submitted: bool,
    /// Pipelines that this batch is the last to use.
    retired: Vec<vk::Pipeline>,
}

pub(super) struct Queue {
    context: Context,
    queue: vk::Queue,
    memory: vk::PhysicalDeviceMemoryProperties,
    /// By address.
    buffers: BTreeMap<u64, Buffer>,
    staging: (u64, *mut u8),
    batches: Vec<Batch>,
    current: usize,
    /// The work recorded in the current batch, which has begun unless this is zero.
    work: u64,
    staged: usize,
}

// SAFETY: the pointer is to the queue's own mapping, and Vulkan's objects belong to no thread.
unsafe impl Send for Queue {}

impl Queue {
    pub fn new(context: Context, family: u32, memory: vk::PhysicalDeviceMemoryProperties) -> Result<Queue> {
        let device = &context.device;
        // SAFETY: the device has one queue of this family.
        let (queue, commands) = unsafe {
            let info = vk::CommandPoolCreateInfo::default()
                .queue_family_index(family)
                .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
            let pool = checked("vkCreateCommandPool", device.create_command_pool(&info, None))?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(BATCHES as u32);
            (
                device.get_device_queue(family, 0),
                checked("vkAllocateCommandBuffers", device.allocate_command_buffers(&info))?,
            )
        };
        let batch = |commands| {
            // SAFETY: the device is live.
            let fence = checked("vkCreateFence", unsafe { device.create_fence(&Default::default(), None) })?;
            Ok(Batch { commands, fence, is_submitted: false, retired: Vec::new() })
        };
        let batches = commands.into_iter().map(batch).collect::<Result<_>>()?;
        let (buffers, staging) = (BTreeMap::new(), (0, std::ptr::null_mut()));
        let mut queue = Queue { context, queue, memory, buffers, staging, batches, current: 0, work: 0, staged: 0 };
        queue.staging = queue.create_mapped(BATCHES * STAGING)?;
        Ok(queue)
    }

    /// Makes a buffer in the first kind of memory that the device has, and returns its address.
    fn create(&mut self, bytes: u64, kinds: &[Flags]) -> Result<Option<u64>> {
        use vk::BufferUsageFlags as Usage;
        let device = &self.context.device;
        let usage = Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        // SAFETY: the memory is allocated as the buffer requires, and nothing uses either before they are bound.
        unsafe {
            let handle = match device.create_buffer(&vk::BufferCreateInfo::default().size(bytes).usage(usage), None) {
                Err(error) if OUT_OF_MEMORY.contains(&error) => return Ok(None),
                outcome => checked("vkCreateBuffer", outcome)?,
            };
            let needs = device.get_buffer_memory_requirements(handle);
            let find = |&kind| {
                let mut types = self.memory.memory_types_as_slice().iter().enumerate();
                types.position(|(number, it)| {
                    needs.memory_type_bits >> number & 1 == 1 && it.property_flags.contains(kind)
                })
            };
            let kind = kinds
                .iter()
                .find_map(find)
                .ok_or_else(|| Error::Device("the device has no memory for buffers".into()))?;
            let mut addressed = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(kind as u32)
                .push_next(&mut addressed);
            let memory = match device.allocate_memory(&info, None) {
                Err(error) if OUT_OF_MEMORY.contains(&error) => {
                    device.destroy_buffer(handle, None);
                    return Ok(None);
                }
                outcome => checked("vkAllocateMemory", outcome)?,
            };
            checked("vkBindBufferMemory", device.bind_buffer_memory(handle, memory, 0))?;
            let address = device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(handle));
            self.buffers.insert(address, Buffer { handle, memory });
            Ok(Some(address))
        }
    }

    fn create_mapped(&mut self, bytes: usize) -> Result<(u64, *mut u8)> {
        let shared = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let address = self.create(bytes as u64, &[shared | Flags::HOST_CACHED, shared])?;
        let address = address.ok_or_else(|| Error::Device("there is no free memory to pin".into()))?;
        // SAFETY: the memory is visible to the host, and not yet mapped.
        let pointer = unsafe {
            self.context.device.map_memory(self.buffers[&address].memory, 0, vk::WHOLE_SIZE, Default::default())
        };
        Ok((address, checked("vkMapMemory", pointer)?.cast()))
    }

    fn locate(&self, address: u64) -> (vk::Buffer, u64) {
        let (start, buffer) = self.buffers.range(..=address).next_back().expect("an address lies in a buffer");
        (buffer.handle, address - start)
    }

    /// Waits for a batch, and frees what it held.
    fn finish(&mut self, batch: usize) -> Result<()> {
        let (device, batch) = (&self.context.device, &mut self.batches[batch]);
        if !batch.is_submitted {
            return Ok(());
        }
        // SAFETY: the fence was submitted, and once it has been signalled nothing uses it or the retired pipelines.
        unsafe {
            checked("vkWaitForFences", device.wait_for_fences(&[batch.fence], true, u64::MAX))?;
            batch.is_submitted = false;
            batch.retired.drain(..).for_each(|pipeline| device.destroy_pipeline(pipeline, None));
            checked("vkResetFences", device.reset_fences(&[batch.fence]))
        }
    }

    fn barrier(&self, stage: Stage, access: Access) {
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(Access::SHADER_WRITE | Access::TRANSFER_WRITE)
            .dst_access_mask(access);
        let (commands, before) = (self.batches[self.current].commands, Stage::COMPUTE_SHADER | Stage::TRANSFER);
        // SAFETY: the current batch has begun.
        unsafe {
            self.context.device.cmd_pipeline_barrier(commands, before, stage, Default::default(), &[barrier], &[], &[])
        };
    }

    /// Makes ready for one more command, with room for `bytes` in the staging buffer. Returns where to record it, and
    /// the offset of that room.
    fn prepare(&mut self, bytes: usize) -> Result<(vk::CommandBuffer, usize)> {
        if self.work >= BATCH_WORK || self.staged + bytes > STAGING {
            self.submit()?;
        }
        let commands = self.batches[self.current].commands;
        if self.work == 0 {
            self.finish(self.current)?;
            let info = vk::CommandBufferBeginInfo::default().flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
            // SAFETY: the device is done with this batch.
            checked("vkBeginCommandBuffer", unsafe { self.context.device.begin_command_buffer(commands, &info) })?;
        }
        let access = Access::SHADER_READ | Access::SHADER_WRITE | Access::TRANSFER_READ | Access::TRANSFER_WRITE;
        self.barrier(Stage::COMPUTE_SHADER | Stage::TRANSFER, access);
        let offset = self.current * STAGING + self.staged;
        self.staged += bytes.next_multiple_of(16);
        self.work += COMMAND_WORK;
        Ok((commands, offset))
    }

    /// As `prepare`, with these bytes in the staging buffer. Returns their address.
    fn stage(&mut self, bytes: &[u8]) -> Result<(vk::CommandBuffer, u64)> {
        let (commands, offset) = self.prepare(bytes.len())?;
        // SAFETY: `prepare` set this much of the mapping aside.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.staging.1.add(offset), bytes.len()) };
        Ok((commands, self.staging.0 + offset as u64))
    }

    fn copy(&self, commands: vk::CommandBuffer, from: u64, to: u64, bytes: usize) {
        let [(from, src_offset), (to, dst_offset)] = [from, to].map(|address| self.locate(address));
        // SAFETY: the batch has begun, and callers keep both ranges inside their buffers.
        unsafe {
            self.context.device.cmd_copy_buffer(
                commands,
                from,
                to,
                &[vk::BufferCopy { src_offset, dst_offset, size: bytes as u64 }],
            )
        };
    }

    fn submit(&mut self) -> Result<()> {
        if self.work == 0 {
            return Ok(());
        }
        self.barrier(Stage::HOST, Access::HOST_READ);
        let (device, batch) = (&self.context.device, &mut self.batches[self.current]);
        (self.current, self.work, self.staged) = ((self.current + 1) % BATCHES, 0, 0);
        // SAFETY: the batch has begun, its fence is reset, and only this object uses the queue.
        unsafe {
            checked("vkEndCommandBuffer", device.end_command_buffer(batch.commands))?;
            let commands = [batch.commands];
            let outcome =
                device.queue_submit(self.queue, &[vk::SubmitInfo::default().command_buffers(&commands)], batch.fence);
            batch.is_submitted = outcome.is_ok();
            checked("vkQueueSubmit", outcome)
        }
    }

    /// Waits for a batch, and copies out what it staged at an offset.
    fn unstage(&mut self, (batch, offset, into): (usize, usize, &mut [u8])) -> Result<()> {
        self.finish(batch)?;
        // SAFETY: `prepare` set this much of the mapping aside, and the batch has not begun again.
        unsafe { std::ptr::copy_nonoverlapping(self.staging.1.add(offset), into.as_mut_ptr(), into.len()) };
        Ok(())
    }
}

impl Driver for Queue {
    fn reserve(&mut self, bytes: u64) -> Result<Option<u64>> {
        self.create(bytes, &[Flags::DEVICE_LOCAL])
    }

    fn release(&mut self, address: u64) -> Result<()> {
        self.wait()?;
        let buffer = self.buffers.remove(&address).expect("the address is that of a buffer");
        // SAFETY: no command is left that could use the buffer.
        unsafe {
            self.context.device.destroy_buffer(buffer.handle, None);
            self.context.device.free_memory(buffer.memory, None);
        }
        Ok(())
    }

    fn signal(&mut self) -> Result<(u64, *mut u32)> {
        self.create_mapped(4).map(|(address, pointer)| (address, pointer.cast()))
    }

    fn clear(&mut self, range: Range<u64>) -> Result<()> {
        let ((commands, _), (buffer, offset)) = (self.prepare(0)?, self.locate(range.start));
        // SAFETY: the batch has begun, and the range lies in the buffer.
        unsafe { self.context.device.cmd_fill_buffer(commands, buffer, offset, range.end - range.start, 0) };
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<()> {
        for (chunk, to) in from.chunks(STAGING).zip((address..).step_by(STAGING)) {
            let (commands, staged) = self.stage(chunk)?;
            self.copy(commands, staged, to, chunk.len());
        }
        Ok(())
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<()> {
        // The device copies one chunk while the host takes the one before.
        let mut pending = None;
        for (chunk, from) in into.chunks_mut(STAGING).zip((address..).step_by(STAGING)) {
            let (commands, offset) = self.prepare(chunk.len())?;
            self.copy(commands, from, self.staging.0 + offset as u64, chunk.len());
            let previous = pending.replace((self.current, offset, chunk));
            self.submit()?;
            previous.map_or(Ok(()), |previous| self.unstage(previous))?;
        }
        pending.map_or(Ok(()), |last| self.unstage(last))
    }

    unsafe fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        let is_pushed = dispatch.arguments.len() <= self.context.dialect.push_bytes;
        let (commands, address) = self.stage(if is_pushed { &[] } else { dispatch.arguments })?;
        let pushed = if is_pushed { dispatch.arguments } else { &address.to_le_bytes() };
        let Context { device, layout, .. } = &self.context;
        // SAFETY: the batch has begun, and the caller vouches for the arguments.
        unsafe {
            device.cmd_bind_pipeline(
                commands,
                vk::PipelineBindPoint::COMPUTE,
                vk::Pipeline::from_raw(dispatch.pipeline),
            );
            if !pushed.is_empty() {
                device.cmd_push_constants(commands, *layout, vk::ShaderStageFlags::COMPUTE, 0, pushed);
            }
            device.cmd_dispatch(commands, dispatch.groups, 1, 1);
        }
        self.work += dispatch.work.unwrap_or(BATCH_WORK / 8).min(BATCH_WORK);
        if self.work >= BATCH_WORK { self.submit() } else { Ok(()) }
    }

    fn unload(&mut self, pipeline: Pipeline) -> Result<()> {
        self.prepare(0)?;
        self.batches[self.current].retired.push(vk::Pipeline::from_raw(pipeline));
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.submit()?;
        (0..BATCHES).try_for_each(|age| self.finish((self.current + age) % BATCHES))
    }
}
