//! Cuts allocations out of a few large buffers. That spares calls to the driver, and lets a kernel reach many fields
//! through few bindings.

use std::collections::BTreeMap;
use std::ops::Range;

use range_alloc::RangeAllocator;

use super::{Capabilities, Driver};
use crate::Result;

/// Every allocation starts on a multiple of this, so that a warp's accesses fall in whole cache lines.
const GRAIN: u64 = 256;
const LEAST_BUFFER: u64 = 16 << 20;
/// Buffers grow up to this size, and one empty buffer no larger is kept for the next allocation.
const USUAL_BUFFER: u64 = 64 << 20;

pub(super) struct Pool {
    /// By address.
    buffers: BTreeMap<u64, RangeAllocator<u64>>,
    /// The size of the largest buffer that allocations share.
    most_shared: u64,
    /// The address of the empty buffer.
    spare: Option<u64>,
}

impl Pool {
    pub fn new(capabilities: &Capabilities) -> Pool {
        let most_shared = capabilities.target.bindings.map_or(USUAL_BUFFER, |bindings| bindings.bytes);
        Pool { buffers: BTreeMap::new(), most_shared: most_shared.min(capabilities.max_buffer_bytes), spare: None }
    }

    pub fn allocate(&mut self, driver: &mut dyn Driver, bytes: u64) -> Result<Option<Range<u64>>> {
        let bytes = bytes.max(1).next_multiple_of(GRAIN);
        // A small allocation must not keep a huge buffer alive.
        let fits = |buffer: &&mut RangeAllocator<u64>| length(buffer) <= self.most_shared;
        if let Some(range) = self.buffers.values_mut().filter(fits).find_map(|buffer| buffer.allocate_range(bytes).ok())
        {
            self.spare.take_if(|spare| *spare == range.start);
            return Ok(Some(range));
        }
        self.release_spare(driver)?;
        // Doubling the total keeps the buffers few.
        let shared: u64 = self.buffers.values().map(length).filter(|&length| length <= self.most_shared).sum();
        let roomy = if bytes > self.most_shared / 2 {
            bytes
        } else {
            shared.max(LEAST_BUFFER).min(self.most_shared).max(bytes)
        };
        for size in [roomy, bytes] {
            if let Some(start) = driver.reserve(size)? {
                let buffer = self.buffers.entry(start).or_insert(RangeAllocator::new(start..start + size));
                return Ok(buffer.allocate_range(bytes).ok());
            }
        }
        Ok(None)
    }

    /// Commands run in order, so the range can be handed out again at once.
    pub fn free(&mut self, driver: &mut dyn Driver, range: Range<u64>) -> Result<()> {
        let (&start, buffer) = self.buffers.range_mut(..=range.start).next_back().expect("the range came from here");
        buffer.free_range(range);
        if !buffer.is_empty() {
            return Ok(());
        }
        if length(buffer) > USUAL_BUFFER.min(self.most_shared) {
            return self.release(driver, start);
        }
        self.spare.replace(start).map_or(Ok(()), |older| self.release(driver, older))
    }

    fn release_spare(&mut self, driver: &mut dyn Driver) -> Result<()> {
        self.spare.take().map_or(Ok(()), |spare| self.release(driver, spare))
    }

    fn release(&mut self, driver: &mut dyn Driver, start: u64) -> Result<()> {
        self.buffers.remove(&start);
        driver.release(start)
    }

    pub fn buffer_of(&self, address: u64) -> Option<Range<u64>> {
        let (_, buffer) = self.buffers.range(..=address).next_back()?;
        Some(buffer.initial_range().clone()).filter(|range| range.contains(&address))
    }

    /// The bytes that the pool holds from the driver.
    pub fn reserved_bytes(&self) -> u64 {
        self.buffers.values().map(length).sum()
    }
}

fn length(buffer: &RangeAllocator<u64>) -> u64 {
    buffer.initial_range().end - buffer.initial_range().start
}
