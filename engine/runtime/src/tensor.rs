//! Device memory with a layout: what a field or an ndarray holds.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fieldnote_ir::Const;
use parking_lot::RwLock;

use crate::host::HostMemory;
use crate::{Arch, Error, Layout, Memory, Result, Session};

/// The bytes allocated on each back end. Memory outlives the session that made it, so the count does too.
static USED: [AtomicU64; Arch::ALL.len()] = [const { AtomicU64::new(0) }; Arch::ALL.len()];

/// Device memory that counts against the device's limit for as long as it lives.
pub struct Allocation {
    memory: Box<dyn Memory>,
    arch: Arch,
    bytes: u64,
}

impl Allocation {
    /// The bytes of all living allocations, on all back ends.
    pub fn total_bytes() -> u64 {
        USED.iter().map(|used| used.load(Relaxed)).sum()
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Copies the first bytes of memory that may be on another device.
    pub fn copy_from(&self, source: &Allocation, bytes: u64) -> Result<()> {
        const STEP: u64 = 16 << 20;
        let mut buffer = vec![0; bytes.min(STEP) as usize];
        for offset in (0..bytes).step_by(STEP as usize) {
            let part = &mut buffer[..(bytes - offset).min(STEP) as usize];
            source.read(offset, part)?;
            self.write(offset, part)?;
        }
        Ok(())
    }
}

impl Deref for Allocation {
    type Target = dyn Memory;

    fn deref(&self) -> &Self::Target {
        &*self.memory
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        USED[self.arch as usize].fetch_sub(self.bytes, Relaxed);
    }
}

impl Session {
    /// Zeroed memory. The system hands out pages that it cannot back and kills the process when they are touched, so
    /// the limit is checked here.
    pub fn allocate(&self, wanted: u128) -> Result<Arc<Allocation>> {
        let info = self.device().info();
        let limit = info.memory_bytes.min(self.options().memory_limit.unwrap_or(u64::MAX));
        let counter = &USED[info.arch as usize];
        let used = counter.load(Relaxed);
        let fits = wanted <= limit.saturating_sub(used).into();
        let memory = if fits { self.device().allocate(wanted as u64)? } else { None };
        let memory =
            memory.ok_or_else(|| Error::OutOfMemory { device: info.arch.name().into(), wanted, used, limit })?;
        counter.fetch_add(wanted as u64, Relaxed);
        Ok(Arc::new(Allocation { memory, arch: info.arch, bytes: wanted as u64 }))
    }

    /// Address space for a device that is the host. It has no pages yet, and counts as no bytes.
    pub fn reserve(&self, bytes: u64) -> Result<Arc<Allocation>> {
        let info = self.device().info();
        let (used, limit) = (USED[info.arch as usize].load(Relaxed), info.memory_bytes);
        let refusal = || Error::OutOfMemory { device: info.arch.name().into(), wanted: bytes.into(), used, limit };
        let memory = Box::new(HostMemory::reserve(bytes).ok_or_else(refusal)?);
        Ok(Arc::new(Allocation { memory, arch: info.arch, bytes: 0 }))
    }

    /// A tensor of zeros. The layout has no negative stride.
    pub fn tensor(&self, layout: Layout) -> Result<Tensor> {
        let bytes = (layout.span().end as u128).max(layout.count().saturating_mul(layout.ty.bytes() as u128));
        Ok(Tensor { memory: RwLock::new(Some(self.allocate(bytes)?)), layout })
    }

    /// Moves a tensor to this session's device, unless it is there already or was freed.
    pub fn adopt(&self, tensor: &Tensor) -> Result<()> {
        let mut slot = tensor.memory.write();
        let Some(old) = slot.as_ref().filter(|old| old.arch != self.device().info().arch) else { return Ok(()) };
        let new = self.allocate(old.bytes.into())?;
        new.copy_from(old, old.bytes)?;
        *slot = Some(new);
        Ok(())
    }
}

/// The layout never changes. The memory may move to another device, or be freed early.
pub struct Tensor {
    layout: Layout,
    memory: RwLock<Option<Arc<Allocation>>>,
}

impl Tensor {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The memory, which stays alive for as long as the result does. A launch or a view holds this.
    #[inline]
    pub fn memory(&self) -> Result<Arc<Allocation>> {
        self.memory.read().clone().ok_or(Error::Freed)
    }

    /// Lets go of the memory. Every later use is an error.
    pub fn free(&self) {
        self.memory.write().take();
    }

    /// Reads the element at an offset that [`Layout::offset`] gave.
    pub fn get(&self, offset: i64) -> Result<Const> {
        let (ty, mut bytes) = (self.layout.ty, [0; 8]);
        let memory = self.memory.read();
        memory.as_ref().ok_or(Error::Freed)?.read(offset as u64 * ty.bytes() as u64, &mut bytes[..ty.bytes()])?;
        Ok(Const::read(ty, &bytes))
    }

    /// Writes the element at an offset that [`Layout::offset`] gave, converting the value.
    pub fn set(&self, offset: i64, value: Const) -> Result<()> {
        let ty = self.layout.ty;
        let bytes = value.cast(ty).bits().to_le_bytes();
        self.memory.read().as_ref().ok_or(Error::Freed)?.write(offset as u64 * ty.bytes() as u64, &bytes[..ty.bytes()])
    }
}
