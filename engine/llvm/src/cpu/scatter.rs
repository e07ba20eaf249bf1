//! Arrays that a loop only adds to. Each thread adds into a copy of its own with plain instructions, which is many
//! times faster than atomics, and the copies are then added up in a fixed order.

use std::ops::Add;

use fieldnote_ir::*;
use fieldnote_passes::usage::use_counts;
use fieldnote_runtime::Memory;
use fieldnote_runtime::host::HostMemory;
use parking_lot::Mutex;

use super::schedule::Processor;

/// With many cores, atomics on a larger array beat the few threads that could afford a copy of it.
const MAX_COPIED_BYTES: u64 = 32 << 20;
/// All copies of one launch together take this much at most.
pub(super) const MAX_TOTAL_BYTES: u64 = 512 << 20;
/// Up to this much memory for copies is kept for the next launch.
const MAX_KEPT_BYTES: u64 = 32 << 20;

pub(super) fn private_arrays(program: &Program, body: &Block, processor: &Processor) -> Vec<ArrayId> {
    // A loop that activates blocks adds into pools, of which a copy would be nearly all waste.
    if body.any(|op| matches!(op, Op::Thread(ThreadOp::CompareExchange(..)))) {
        return Vec::new();
    }
    let counts = use_counts(body);
    let (mut added, mut otherwise_used) = (EntitySet::new(), EntitySet::new());
    body.walk(&mut |inst| match &inst.op {
        Op::Atomic(BinOp::Add, place, _) if counts[inst.results[0]] == 0 => added.extend([place.array]),
        op => otherwise_used.extend(op.array()),
    });
    let qualifies = |&array: &ArrayId| {
        let ty = program.arrays[array].ty;
        let is_large = program.element_count(array).is_some_and(|count| count * ty.bytes() as u64 > MAX_COPIED_BYTES);
        let is_alone = program.globals().all(|other| other == array || !program.may_overlap(array, other));
        let is_summed = added.contains(array) && !otherwise_used.contains(array) && program.functions.is_empty();
        is_summed && is_alone && ty.bits() >= 32 && !(is_large && processor.cores > 4)
    };
    program.globals().filter(qualifies).collect()
}

/// The offsets of an array's first and last element in memory.
pub(super) fn span(b: &mut Builder, array: ArrayId) -> [Value; 2] {
    let zero = b.int(Ty::I64, 0);
    b.arrays[array].axes.clone().into_iter().fold([zero, zero], |[low, high], axis| {
        let extent = b.cast(Ty::I64, axis.extent);
        let last = b.with_int(BinOp::Add, extent, -1);
        let last = b.max(last, zero);
        let reach = b.mul(last, axis.stride);
        let (below, above) = (b.min(reach, zero), b.max(reach, zero));
        [b.add(low, below), b.add(high, above)]
    })
}

/// One private array of a launch.
pub(super) struct Target {
    /// Its position among the launch's words.
    pub word: usize,
    pub ty: Ty,
    /// The offset of its first element in memory, and the number from there to the last.
    pub first: i64,
    pub count: usize,
}

impl Target {
    pub fn bytes(&self) -> u64 {
        ((self.count * self.ty.bytes()) as u64).next_multiple_of(64)
    }
}

/// Memory of zeros, and its size.
static SPARE: Mutex<Option<(HostMemory, u64)>> = Mutex::new(None);

/// The copies for every part of a launch but the first, which adds into the arrays themselves.
pub(super) struct Copies<'a> {
    targets: &'a [Target],
    memory: Option<(HostMemory, u64)>,
    pub parts: usize,
}

impl<'a> Copies<'a> {
    /// Falls back to one part if there is no memory for more.
    pub fn new(targets: &'a [Target], parts: usize) -> Copies<'a> {
        let bytes = targets.iter().map(Target::bytes).sum::<u64>() * (parts as u64 - 1);
        let spare = || SPARE.lock().take_if(|(_, size)| *size >= bytes);
        let memory = (bytes > 0).then(|| spare().or_else(|| Some((HostMemory::new(bytes)?, bytes)))).flatten();
        Copies { targets, parts: if memory.is_some() { parts } else { 1 }, memory }
    }

    /// Where each array's copy for a part after the first starts.
    fn starts(&self, part: usize) -> impl Iterator<Item = (&Target, u64)> {
        let total: u64 = self.targets.iter().map(Target::bytes).sum();
        let start = self.memory.as_ref().map_or(0, |(memory, _)| memory.address()) + total * (part as u64 - 1);
        self.targets.iter().scan(start, |next, target| Some((target, std::mem::replace(next, *next + target.bytes()))))
    }

    /// Points a launch's words at the arrays that a part adds into.
    pub fn redirect(&self, part: usize, words: &mut [u64]) {
        if part > 0 {
            for (target, start) in self.starts(part) {
                words[target.word] = start.wrapping_add_signed(-target.first * target.ty.bytes() as i64);
            }
        }
    }

    /// Adds one of `parts` slices of each copy into its array, and leaves zeros behind.
    ///
    /// # Safety
    /// `words` must be the launch's, no part may still be running, and each slice is merged by one thread.
    pub unsafe fn merge(&self, slice: usize, words: &[u64]) {
        for (target, start) in (1..self.parts).flat_map(|part| self.starts(part)) {
            let [from, to] = [slice, slice + 1].map(|edge| target.count * edge / self.parts);
            let size = target.ty.bytes();
            let array = words[target.word].wrapping_add_signed((target.first + from as i64) * size as i64);
            let copy = start + (from * size) as u64;
            // SAFETY: both ranges lie in the span that the task measured.
            unsafe {
                match target.ty {
                    Ty::F32 => drain::<f32>(array, copy, to - from),
                    Ty::F64 => drain::<f64>(array, copy, to - from),
                    Ty::I32 | Ty::U32 => drain::<std::num::Wrapping<u32>>(array, copy, to - from),
                    _ => drain::<std::num::Wrapping<u64>>(array, copy, to - from),
                }
            }
        }
    }

    /// Keeps the memory, all of whose slices have been merged, for another launch.
    pub fn recycle(self) {
        if let Some(memory) = self.memory.filter(|(_, size)| *size <= MAX_KEPT_BYTES) {
            *SPARE.lock() = Some(memory);
        }
    }
}

/// # Safety
/// Both addresses must be of `count` elements that no other thread uses.
unsafe fn drain<T: Copy + Default + PartialEq + Add<Output = T>>(array: u64, copy: u64, count: usize) {
    // SAFETY: the caller's promise.
    let [array, copy] =
        [array, copy].map(|address| unsafe { std::slice::from_raw_parts_mut(address as *mut T, count) });
    for (totals, parts) in array.chunks_mut(64).zip(copy.chunks_mut(64)) {
        // Skipping untouched stretches keeps their pages unmapped.
        if parts.iter().fold(false, |touched, &part| touched | (part != T::default())) {
            // The gaps of a strided array may hold anything, which adding zero could change.
            totals
                .iter_mut()
                .zip(&*parts)
                .for_each(|(total, &part)| *total = if part == T::default() { *total } else { *total + part });
            parts.fill(T::default());
        }
    }
}
