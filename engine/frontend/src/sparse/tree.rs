//! A tree's memory, which follows the number of its active blocks.
//!
//! On the CPU a pool is address space, whose pages come when they are first written and go back when blocks are
//! freed. A GPU cannot allocate during a launch, so there a pool has room to spare, and is resized between launches.

use std::collections::BTreeMap;
use std::sync::Arc;

use fieldnote_runtime::{Allocation, Arch, DeviceInfo, Error, Result, Session};
use parking_lot::Mutex;

use super::shape::*;

/// On a GPU, one launch can activate this much of a pool, or as much again as is active if that is more.
const HEADROOM: u64 = 128 << 20;
/// On the CPU, this much of a pool's freed memory is kept for the next activations.
const KEPT: u64 = 8 << 20;
const MAX_SLOTS: u64 = 1 << 30;

pub struct Tree(Mutex<State>);

struct State {
    shape: Shape,
    is_freed: bool,
    /// For each level, how many launches may have deactivated some of its cells.
    deactivations: BTreeMap<usize, u64>,
    memory: Option<Memory>,
}

struct Memory {
    arch: Arch,
    parts: Vec<Arc<Allocation>>,
    capacities: Vec<u64>,
}

type Counters = [u64; COUNTERS];

/// The most blocks that a pool can ever have on a device.
pub(super) fn limit(shape: &Shape, pool: usize, device: &DeviceInfo) -> u64 {
    if pool == 0 {
        return 0;
    }
    let full = volume(&shape.pools[pool].extents).min(MAX_SLOTS);
    let fits = (device.memory_bytes / 4 * 3 / shape.block_bytes(pool)).min(MAX_SLOTS);
    if device.is_host {
        // A block that is deactivated and activated again within one loop takes a new slot.
        return (4 * full + shape.spares(pool)).min(fits);
    }
    let widest = shape.parts_of(pool).map(|part| shape.layout(part, 0).count() as u64).max().unwrap_or(1);
    (full + shape.spares(pool)).min(fits).min(((1 << 30) / widest).saturating_sub(1))
}

fn capacity(shape: &Shape, pool: usize, count: u64, device: &DeviceInfo) -> u64 {
    let room = if device.is_host { MAX_SLOTS } else { HEADROOM.div_ceil(shape.block_bytes(pool)).max(2 * count) };
    (count + room).min(limit(shape, pool, device))
}

impl Memory {
    fn counters(&self) -> Result<Vec<Counters>> {
        let mut bytes = vec![0; 4 * COUNTERS * self.capacities.len()];
        self.parts[STATE].read(0, &mut bytes)?;
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect();
        Ok(words.as_chunks().0.to_vec())
    }

    fn set(&self, pool: usize, counter: usize, value: u64) -> Result<()> {
        self.parts[STATE].write(4 * (pool * COUNTERS + counter) as u64, &(value as u32).to_le_bytes())
    }

    /// Memory on the session's device that suits the present counts. It takes over what it can of the old.
    fn fitted(
        shape: &Shape,
        session: &Session,
        old: Option<&Memory>,
        wanted: &dyn Fn(usize) -> bool,
    ) -> Result<Memory> {
        let device = session.device().info();
        let mut counters = old.map_or(Ok(Vec::new()), Memory::counters)?;
        let known_pools = counters.len();
        counters.resize(shape.pools.len(), [0; COUNTERS]);
        let kept = |pool: usize| old.filter(|old| old.arch == device.arch && !wanted(pool));
        let mut memory = Memory { arch: device.arch, parts: Vec::new(), capacities: Vec::new() };
        for (pool, counters) in counters.iter().enumerate() {
            let (count, fresh) = (counters[COUNT], capacity(shape, pool, counters[COUNT], device));
            if fresh < count {
                let (wanted, limit) = ((count * shape.block_bytes(pool)).into(), device.memory_bytes);
                return Err(Error::OutOfMemory { device: device.arch.name().into(), wanted, used: 0, limit });
            }
            memory.capacities.push(kept(pool).map_or(fresh, |old| old.capacities[pool]));
        }
        for (part, &Part { pool, .. }) in shape.parts.iter().enumerate() {
            let bytes = |slots: u64| (slots + 1) * shape.bytes(part);
            let new = match kept(pool) {
                Some(old) => old.parts[part].clone(),
                None if pool > 0 && device.is_host => session.reserve(bytes(memory.capacities[pool]))?,
                None => session.allocate(bytes(memory.capacities[pool]).into())?,
            };
            if let (Some(old), None) = (old.and_then(|old| old.parts.get(part)), kept(pool)) {
                let used =
                    if part == STATE { (4 * COUNTERS * known_pools) as u64 } else { bytes(counters[pool][COUNT]) };
                new.copy_from(old, used)?;
            }
            memory.parts.push(new);
        }
        memory.capacities.iter().enumerate().try_for_each(|(pool, &slots)| memory.set(pool, CAPACITY, slots))?;
        Ok(memory)
    }

    fn trim(&self, shape: &Shape) -> Result<()> {
        for (pool, counters) in self.counters()?.into_iter().enumerate().skip(1) {
            let (kept, peak) = (counters[COUNT] + KEPT / shape.block_bytes(pool), counters[PEAK]);
            if peak > kept {
                for part in shape.parts_of(pool) {
                    self.parts[part].discard_from((kept + 1) * shape.bytes(part));
                }
                self.set(pool, PEAK, 0)?;
            }
        }
        Ok(())
    }
}

impl Tree {
    pub(super) fn new(shape: Shape) -> Tree {
        Tree(Mutex::new(State { shape, is_freed: false, deactivations: BTreeMap::new(), memory: None }))
    }

    pub(super) fn note_deactivation(&self, level: usize) {
        *self.0.lock().deactivations.entry(level).or_default() += 1;
    }

    /// How many launches may have deactivated cells of this level.
    pub(super) fn deactivations(&self, level: usize) -> u64 {
        let state = self.0.lock();
        state.shape.path(level).filter_map(|above| state.deactivations.get(&above)).sum()
    }

    pub(super) fn extend<T>(&self, add: impl FnOnce(&mut Shape) -> T) -> T {
        add(&mut self.0.lock().shape)
    }

    pub(super) fn shape(&self) -> Shape {
        self.0.lock().shape.clone()
    }

    pub(super) fn revision(&self) -> usize {
        self.0.lock().shape.parts.len()
    }

    pub(super) fn free(&self) {
        let mut state = self.0.lock();
        (state.is_freed, state.memory) = (true, None);
    }

    /// One of the arrays that [`super::expand`] added. Asking for one allocates all, or moves them here.
    pub fn part(&self, part: usize, session: &Session) -> Result<Arc<Allocation>> {
        let state = &mut *self.0.lock();
        if state.is_freed {
            return Err(Error::Freed);
        }
        let memory = match &mut state.memory {
            Some(memory)
                if (memory.arch, memory.parts.len()) == (session.device().info().arch, state.shape.parts.len()) =>
            {
                memory
            }
            old => {
                let new = Memory::fitted(&state.shape, session, old.as_ref(), &|_| true)?;
                old.insert(new)
            }
        };
        Ok(memory.parts[part].clone())
    }

    /// Fits the pools to their counts, after a launch that may have changed those.
    pub fn settle(&self, session: &Session) -> Result<()> {
        let (State { shape, memory, .. }, device) = (&mut *self.0.lock(), session.device().info());
        let Some(old) = memory.as_mut().filter(|old| old.parts.len() == shape.parts.len()) else { return Ok(()) };
        if device.is_host {
            return session.between_launches(|| old.trim(shape)).unwrap_or(Ok(()));
        }
        // Reading the counts waits for the device, which a pool that always has its full size is spared.
        if (1..shape.pools.len()).all(|pool| capacity(shape, pool, 0, device) == limit(shape, pool, device)) {
            return Ok(());
        }
        let counters = old.counters()?;
        let is_unfit = |pool: usize| {
            let (count, has) = (counters[pool][COUNT], old.capacities[pool]);
            let room = capacity(shape, pool, count, device) - count;
            let is_tight = 2 * has.saturating_sub(count) < room;
            is_tight || has > 2 * (count + room)
        };
        if (1..shape.pools.len()).any(is_unfit) {
            match Memory::fitted(shape, session, Some(old), &|pool| pool > 0 && is_unfit(pool)) {
                Ok(new) => *old = new,
                // What is active still fits, and the launch that needs more will say so.
                Err(Error::OutOfMemory { .. } | Error::Unsupported(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn is_allocated(&self) -> bool {
        self.0.lock().memory.is_some()
    }

    /// The device, and the bytes that the tree takes there.
    pub(super) fn usage(&self) -> Result<Option<(Arch, u64)>> {
        let State { shape, memory: Some(memory), .. } = &*self.0.lock() else { return Ok(None) };
        let slots = |(pool, counters): (usize, Counters)| match memory.arch {
            Arch::Cpu => counters[COUNT].max(counters[PEAK]),
            _ => memory.capacities[pool],
        };
        let pools = memory.counters()?.into_iter().enumerate();
        Ok(Some((memory.arch, pools.map(|pool| (slots(pool) + 1) * shape.block_bytes(pool.0)).sum())))
    }
}
