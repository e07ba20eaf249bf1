//! Puts off the host's changes to device memory until a launch needs them. Small pieces stay on the host, so that `x[i]`
//! in a Python loop is not a trip across the bus each time, and memory that is about to be overwritten is never cleared.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Driver;
use crate::Result;

const PAGE: u64 = 16 << 10;
const MAX_PAGES: usize = 1024;
/// Larger transfers go straight to the device.
const SMALL: usize = 256;
/// Fetching a page waits for the device, so this many writes after each launch are queued instead.
const QUEUED_WRITES: u32 = 16;

struct Page {
    bytes: Vec<u8>,
    is_changed: bool,
}

#[derive(Default)]
pub(super) struct Pages {
    /// By address. A page never reaches beyond its allocation.
    pages: FxHashMap<u64, Page>,
    queued_writes: u32,
    /// The allocations that are yet to be cleared: each one's end, by its start.
    blank: FxHashMap<u64, u64>,
    /// The starts of the allocations that another library may use at any time. Nothing of them stays on the host.
    lent: FxHashSet<u64>,
}

impl Pages {
    /// The page that holds all of a small transfer.
    fn page_of(&self, allocation: &Range<u64>, address: u64, length: usize) -> Option<Range<u64>> {
        let start = address - (address - allocation.start) % PAGE;
        let end = (start + PAGE).min(allocation.end);
        let fits = length <= SMALL && address + length as u64 <= end;
        (fits && !self.lent.contains(&allocation.start)).then_some(start..end)
    }

    pub fn lend(&mut self, driver: &mut dyn Driver, allocation: &Range<u64>) -> Result<()> {
        self.lent.insert(allocation.start);
        self.publish(driver)?;
        driver.wait()
    }

    pub fn clear_later(&mut self, allocation: &Range<u64>) {
        self.blank.insert(allocation.start, allocation.end);
    }

    /// Clears an allocation if that is still due, except for a start of `spared` bytes.
    fn clear(&mut self, driver: &mut dyn Driver, allocation: &Range<u64>, spared: usize) -> Result<()> {
        let rest = allocation.start + spared as u64 / 4 * 4..allocation.end;
        if !self.blank.is_empty() && self.blank.remove(&allocation.start).is_some() && !rest.is_empty() {
            driver.clear(rest)
        } else {
            Ok(())
        }
    }

    pub fn read(
        &mut self,
        driver: &mut dyn Driver,
        allocation: &Range<u64>,
        address: u64,
        into: &mut [u8],
    ) -> Result<()> {
        self.clear(driver, allocation, 0)?;
        let Some(range) = self.page_of(allocation, address, into.len()) else {
            self.flush(driver)?;
            return driver.read(address, into);
        };
        into.copy_from_slice(&self.fetch(driver, &range)?.bytes[(address - range.start) as usize..][..into.len()]);
        Ok(())
    }

    pub fn write(&mut self, driver: &mut dyn Driver, allocation: &Range<u64>, address: u64, from: &[u8]) -> Result<()> {
        let page = self.page_of(allocation, address, from.len());
        self.clear(driver, allocation, if address == allocation.start { from.len() } else { 0 })?;
        let Some(range) = page else {
            self.flush(driver)?;
            return driver.write(address, from);
        };
        if self.queued_writes < QUEUED_WRITES && !self.pages.contains_key(&range.start) {
            self.queued_writes += 1;
            return driver.write(address, from);
        }
        let page = self.fetch(driver, &range)?;
        page.bytes[(address - range.start) as usize..][..from.len()].copy_from_slice(from);
        page.is_changed = true;
        Ok(())
    }

    fn fetch(&mut self, driver: &mut dyn Driver, range: &Range<u64>) -> Result<&mut Page> {
        if self.pages.len() == MAX_PAGES {
            self.flush(driver)?;
        }
        Ok(match self.pages.entry(range.start) {
            Entry::Occupied(page) => page.into_mut(),
            Entry::Vacant(place) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                driver.read(range.start, &mut bytes)?;
                place.insert(Page { bytes, is_changed: false })
            }
        })
    }

    /// Makes the device's memory what the host has said it is.
    pub fn publish(&mut self, driver: &mut dyn Driver) -> Result<()> {
        if !self.blank.is_empty() {
            self.blank.drain().try_for_each(|(start, end)| driver.clear(start..end))?;
        }
        self.flush(driver)
    }

    /// Sends the changed pages to the device, and forgets every page.
    fn flush(&mut self, driver: &mut dyn Driver) -> Result<()> {
        self.queued_writes = 0;
        if self.pages.is_empty() {
            return Ok(());
        }
        self.pages
            .drain()
            .filter(|(_, page)| page.is_changed)
            .try_for_each(|(start, page)| driver.write(start, &page.bytes))
    }

    /// Makes an allocation ready to be handed out again.
    pub fn discard(&mut self, driver: &mut dyn Driver, allocation: &Range<u64>) -> Result<()> {
        self.blank.remove(&allocation.start);
        self.pages.retain(|start, _| !allocation.contains(start));
        // A borrower may let go while its own queue still works on the memory.
        if self.lent.remove(&allocation.start) { driver.wait_for_all() } else { Ok(()) }
    }
}
