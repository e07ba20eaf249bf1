//! Buffers in this process's own memory.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fieldnote_ir::PADDING;
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

use crate::{Memory, Result};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// From this size on, a buffer has pages of its own, which go back to the system with it.
const MAPPED: usize = 128 << 10;

/// The memory that this process may use: the machine's, or its container's limit.
pub fn memory_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let physical = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64 };
    let limit = |path| std::fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .into_iter()
        .filter_map(limit)
        .fold(physical, u64::min)
}

/// Equal offsets in a page would make the same cell of every field compete for one cache set.
fn stagger() -> usize {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    MADE.fetch_add(1, Relaxed) * 17 % 64 * CACHE_LINE + PADDING
}

enum Backing {
    Heap(Layout),
    Mapped { pages: MmapRaw },
}

/// Zeroed bytes that start on a cache line, with padding around them.
pub struct HostMemory {
    start: NonNull<u8>,
    bytes: usize,
    backing: Backing,
}

// SAFETY: the buffer is plain bytes that no reference points into; racing kernels are the user's to order.
unsafe impl Send for HostMemory {}
// SAFETY: as above.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    pub fn new(bytes: u64) -> Option<HostMemory> {
        let bytes = usize::try_from(bytes).ok()?;
        if bytes < MAPPED {
            let layout = Layout::from_size_align(bytes + 2 * PADDING, CACHE_LINE).ok()?;
            // SAFETY: the size is not zero.
            let start = unsafe { NonNull::new(std::alloc::alloc_zeroed(layout))?.add(PADDING) };
            return Some(HostMemory { start, bytes, backing: Backing::Heap(layout) });
        }
        let stagger = stagger();
        // A huge page saves hundreds of page faults. One that would be mostly empty is not worth its memory.
        let huge_bytes = (bytes + stagger + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE;
        let alignment = if huge_bytes > 0 { HUGE_PAGE } else { CACHE_LINE };
        let pages = MmapRaw::from(MmapMut::map_anon(huge_bytes.max(bytes + stagger + PADDING) + alignment).ok()?);
        let skipped = pages.as_ptr().align_offset(alignment);
        pages.advise_range(Advice::HugePage, skipped, huge_bytes).ok();
        let start = NonNull::new(pages.as_mut_ptr().wrapping_add(skipped + stagger))?;
        Some(HostMemory { start, bytes, backing: Backing::Mapped { pages } })
    }

    /// Address space, which takes memory only where it is written.
    pub fn reserve(bytes: u64) -> Option<HostMemory> {
        let bytes = usize::try_from(bytes).ok()?;
        if bytes < MAPPED {
            return HostMemory::new(bytes as u64);
        }
        let pages =
            MmapRaw::from(MmapOptions::new().len(bytes + HUGE_PAGE + PADDING).no_reserve_swap().map_anon().ok()?);
        let skipped = pages.as_ptr().align_offset(HUGE_PAGE);
        // Small pages come first, so that a buffer that is hardly used takes hardly anything.
        pages.advise_range(Advice::HugePage, skipped + HUGE_PAGE.min(bytes), bytes.saturating_sub(HUGE_PAGE)).ok();
        let start = NonNull::new(pages.as_mut_ptr().wrapping_add(stagger()))?;
        Some(HostMemory { start, bytes, backing: Backing::Mapped { pages } })
    }

    /// As [`crate::Device::allocate`].
    pub fn boxed(bytes: u64) -> Result<Option<Box<dyn Memory>>> {
        Ok(HostMemory::new(bytes).map(|memory| Box::new(memory) as Box<dyn Memory>))
    }

    fn at(&self, offset: u64, length: usize) -> *mut u8 {
        assert!(offset as usize + length <= self.bytes, "a transfer stays inside its buffer");
        self.start.as_ptr().wrapping_add(offset as usize)
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: `new` allocated the bytes and their padding with this layout.
            unsafe { std::alloc::dealloc(self.start.as_ptr().sub(PADDING), layout) };
        }
    }
}

impl Memory for HostMemory {
    fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        Some(self.start)
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: `at` checked the range.
        unsafe { std::ptr::copy(self.at(offset, into.len()), into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<()> {
        // SAFETY: `at` checked the range.
        unsafe { std::ptr::copy(from.as_ptr(), self.at(offset, from.len()), from.len()) };
        Ok(())
    }

    fn discard_from(&self, offset: u64) {
        let Backing::Mapped { pages } = &self.backing else { return };
        let first = (self.at(offset, 0).addr().next_multiple_of(HUGE_PAGE) - pages.as_ptr().addr()).min(pages.len());
        // SAFETY: no reference points into the pages, and they read as the zeros that they held.
        unsafe { pages.unchecked_advise_range(UncheckedAdvice::DontNeed, first, pages.len() - first) }.ok();
    }
}

/// The number of cores that this process may use.
pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
