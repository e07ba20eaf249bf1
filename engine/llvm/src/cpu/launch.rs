//! Runs a task's code: cuts its table into chunks, shares them among threads, and merges what they give.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fieldnote_ir::{Cause, Const, Site, Ty, eval};
use fieldnote_runtime::{Code, Launch, Reports, Result, host, interrupt};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::jit::Loaded;
use super::pool;
use super::scatter::{Copies, MAX_TOTAL_BYTES, Target};
use super::schedule::{Manifest, Phase, REDUCTIONS};
use crate::emit::abi::{self, Services};
use crate::emit::lanes::MAX_WIDTH;

/// The work that makes one more thread worth waking, in scalar instructions.
const THREAD_WORK: u64 = 60_000;
/// A chunk has about this much work: enough to hide its cost, and little enough to balance threads and to stop soon.
const CHUNK_WORK: u64 = 150_000;
/// A running sum in `f32` stays accurate over this many cells.
const MAX_SUMMED_CELLS: u64 = 1 << 14;
/// Chunks are grouped into this many units at most, each of which one thread runs and has one partial result.
const MAX_UNITS: u64 = 4096;

/// A small launch with this many words at most needs no measuring and no buffer.
const FEW_WORDS: usize = 19;

pub(super) struct CpuCode {
    pub manifest: Manifest,
    pub loaded: Loaded,
}

type Words = SmallVec<[u64; 64]>;

/// What all threads of a launch share. Generated code sees its first field.
#[repr(C)]
struct Run<'a> {
    services: Services,
    code: &'a CpuCode,
    launch: &'a Launch<'a>,
    reports: Mutex<&'a mut Reports>,
    has_failed: AtomicBool,
}

// SAFETY: the only pointer is to the count of interrupts, which is atomic.
unsafe impl Sync for Run<'_> {}

unsafe extern "C" fn report(services: *const Services, description: *const u64, values: *const u8, lanes: u64) {
    // SAFETY: generated code passes back the pointer that it was given, and a message that it built.
    let (run, (cause, site, values)) = unsafe { (&*services.cast::<Run>(), abi::decode(description, values, lanes)) };
    let event = run.launch.origin.event(site, values);
    match cause {
        Some(cause) => run.reports.lock().add_fault(cause, event),
        None => run.reports.lock().add_print(event),
    }
}

unsafe extern "C" fn trigonometric(function: u64, values: *mut f64, count: u64) {
    let function = [f64::sin, f64::cos, f64::tan][function as usize];
    // SAFETY: generated code passes a buffer of this many numbers.
    unsafe { std::slice::from_raw_parts_mut(values, count as usize) }
        .iter_mut()
        .for_each(|value| *value = function(*value));
}

/// Runs with denormal numbers taken as zero: they are a hundred times slower, and decaying fields are full of them.
fn flushing_denormals<R>(work: impl FnOnce() -> R) -> R {
    const FLUSH_TO_ZERO_AND_DENORMALS_ARE_ZERO: u32 = 0x8040;
    let mut saved = 0u32;
    // SAFETY: this changes only how floats underflow, in code that expects it, and puts the mode back.
    unsafe {
        std::arch::asm!("stmxcsr [{}]", in(reg) &mut saved);
        std::arch::asm!("ldmxcsr [{}]", in(reg) &(saved | FLUSH_TO_ZERO_AND_DENORMALS_ARE_ZERO));
        let result = work();
        std::arch::asm!("ldmxcsr [{}]", in(reg) &saved);
        result
    }
}

impl Code for CpuCode {
    unsafe fn launch(&self, launch: &Launch, reports: &mut Reports) -> Result<()> {
        let services = Services {
            report,
            trigonometric,
            interrupt_count: interrupt::count().as_ptr(),
            interrupts: launch.interrupts,
        };
        let run = Run { services, code: self, launch, reports: Mutex::new(reports), has_failed: false.into() };
        let is_small = launch.work.is_some_and(|work| work < 2 * THREAD_WORK) && launch.words.len() <= FEW_WORDS;
        run.prepared(|| match self.manifest.plain_size {
            Some([rows, columns]) if is_small && rows.min(columns) > 0 => {
                let mut words = [0; FEW_WORDS + 5];
                words.iter_mut().zip(launch.words).for_each(|(word, &bits)| *word = bits);
                run.ask(&mut words, Phase::Run, [0, rows, 0, columns], &mut [0; 2]);
            }
            _ if self.manifest.is_parallel => run.parallel(),
            _ => run.call(launch.words, &mut []),
        });
        Ok(())
    }
}

/// The table, cut into rectangles: whole rows, or pieces of one row that start at a multiple of any vector's width.
/// The cuts depend on the work alone, so that sums come out the same on any number of threads.
struct Chunks {
    rows: u64,
    columns: u64,
    height: u64,
    width: u64,
    across: u64,
    count: u64,
}

impl Chunks {
    fn new(rows: u64, columns: u64, cells: u64) -> Chunks {
        let width = cells.next_multiple_of(MAX_WIDTH.into());
        let (height, across) = ((cells / columns).max(1), (columns / width).max(1));
        Chunks { rows, columns, height, width, across, count: rows.div_ceil(height).saturating_mul(across) }
    }

    fn rectangle(&self, chunk: u64) -> [u64; 4] {
        let (top, piece) = (chunk / self.across * self.height, chunk % self.across);
        let right = if piece + 1 == self.across { self.columns } else { (piece + 1) * self.width };
        [top, (top + self.height).min(self.rows), piece * self.width, right]
    }
}

/// The `part`th of `parts` nearly equal pieces of `0..count`.
fn share(count: u64, part: u64, parts: u64) -> std::ops::Range<u64> {
    let edge = |part: u64| count / parts * part + count % parts * part / parts;
    edge(part)..edge(part + 1)
}

#[repr(align(128))]
struct Cursor(AtomicU64);

impl Run<'_> {
    /// Sets a thread up to run the code.
    fn prepared<R>(&self, work: impl FnOnce() -> R) -> R {
        let stack_bytes = self.code.manifest.stack_bytes as usize + (64 << 10);
        stacker::maybe_grow(stack_bytes, stack_bytes, || flushing_denormals(work))
    }

    fn call(&self, words: &[u64], results: &mut [u64]) {
        // SAFETY: the launch vouches for the words, and each caller gives the room that the manifest implies.
        if unsafe { (self.code.loaded.entry)(words.as_ptr(), std::ptr::from_ref(self).cast(), results.as_mut_ptr(), 0) }
            & 1
            == 0
        {
            self.has_failed.store(true, Relaxed);
        }
    }

    fn should_stop(&self) -> bool {
        if interrupt::count().load(Relaxed) != self.launch.interrupts {
            self.reports.lock().add_fault(Cause::Interrupted, self.launch.origin.event(Site::default(), Vec::new()));
            self.has_failed.store(true, Relaxed);
        }
        self.has_failed.load(Relaxed)
    }

    /// The launch's words, then room for the phase, a rectangle and the reductions.
    fn words(&self) -> Words {
        let mut words = Words::from_slice(self.launch.words);
        words.resize(words.len() + 5 + self.code.manifest.reductions.len(), 0);
        words
    }

    fn ask(&self, words: &mut [u64], phase: Phase, rectangle: [u64; 4], results: &mut [u64]) {
        let own = self.launch.words.len();
        words[own] = phase as u64;
        words[own + 1..own + 5].copy_from_slice(&rectangle);
        self.call(words, results);
    }

    fn results(&self) -> SmallVec<[u64; 8]> {
        let manifest = &self.code.manifest;
        smallvec![0; manifest.reductions.len().max(2 + 2 * manifest.private.len())]
    }

    /// Each reduction's operation and type, and the type that its partial results are merged in.
    fn reductions(&self) -> impl Iterator<Item = (fieldnote_ir::BinOp, Ty, Ty)> {
        self.code.manifest.reductions.iter().map(|&(op, ty)| {
            let ty = Ty::ALL[ty as usize];
            (REDUCTIONS[op as usize], ty, if ty.is_float() { Ty::F64 } else { ty })
        })
    }

    #[inline(never)]
    fn parallel(&self) {
        let (manifest, mut words, mut sizes) = (&self.code.manifest, self.words(), self.results());
        self.ask(&mut words, Phase::Measure, [0; 4], &mut sizes);
        let (rows, columns) = (sizes[0], sizes[1]);
        let cells = rows.saturating_mul(columns);
        if cells == 0 {
            return;
        }
        let work = self.launch.work.unwrap_or(cells.saturating_mul(manifest.cell_work));
        let is_reduced = !manifest.reductions.is_empty();
        if !is_reduced && self.launch.work.is_some_and(|work| work < 2 * THREAD_WORK) {
            return self.ask(&mut words, Phase::Run, [0, rows, 0, columns], &mut sizes);
        }
        // Where the work depends on data, even a few cells may be worth all threads.
        let (most_cells, least_work) =
            if self.launch.work.is_some() { (cells / 8, 0) } else { (cells / 256, cells / 64 * THREAD_WORK) };
        let chunk_cells = (CHUNK_WORK / (work / cells).max(1))
            .min(most_cells)
            .clamp(1, if is_reduced { MAX_SUMMED_CELLS } else { u64::MAX });
        let chunks = Chunks::new(rows, columns, chunk_cells);
        let wanted = (work.max(least_work) / THREAD_WORK).min(chunks.count).max(1);
        let threads =
            if manifest.is_alone { 1 } else { self.launch.threads.min(host::cores()).clamp(1, wanted as usize) };

        let target = |(&(word, ty), span): (&(u32, u8), &[u64])| Target {
            word: word as usize,
            ty: Ty::ALL[ty as usize],
            first: span[0] as i64,
            count: span[1].wrapping_sub(span[0]) as usize + 1,
        };
        let targets: Vec<Target> = manifest.private.iter().zip(sizes[2..].chunks(2)).map(target).collect();
        let totals = if targets.is_empty() {
            self.spread(&chunks, chunks.count.min(MAX_UNITS), threads, None)
        } else {
            // Merging a byte of a copy costs about as much as an instruction.
            let bytes: u64 = targets.iter().map(Target::bytes).sum();
            let copies = Copies::new(&targets, threads.min(1 + (work.min(MAX_TOTAL_BYTES) / bytes) as usize));
            let totals = self.spread(&chunks, copies.parts as u64, copies.parts, Some(&copies));
            // SAFETY: all parts have ended, and each slice is taken once.
            self.each_unit(copies.parts as u64, copies.parts, &|slice| unsafe {
                copies.merge(slice as usize, self.launch.words)
            });
            copies.recycle();
            totals
        };
        if is_reduced {
            let first = words.len() - totals.len();
            words[first..].copy_from_slice(&totals);
            self.ask(&mut words, Phase::Finish, [0; 4], &mut sizes);
        }
    }

    /// Runs all chunks, in `units` groups, and returns the bits of each reduction.
    fn spread(&self, chunks: &Chunks, units: u64, threads: usize, copies: Option<&Copies>) -> SmallVec<[u64; 8]> {
        let count = self.code.manifest.reductions.len();
        let identities = || self.reductions().map(|(op, _, wide)| eval::identity(op, wide));
        let partials: SmallVec<[AtomicU64; 16]> =
            (0..units).flat_map(|_| identities()).map(|it| it.bits().into()).collect();
        self.each_unit(units, threads, &|unit| {
            let (mut words, mut results) = (self.words(), self.results());
            copies.inspect(|copies| copies.redirect(unit as usize, &mut words));
            // Units that cannot be stolen get every other chunk, if the work may be uneven.
            let (own, step) = match copies.filter(|_| self.launch.work.is_none()) {
                Some(_) => (unit..chunks.count, units as usize),
                None => (share(chunks.count, unit, units), 1),
            };
            for chunk in own.step_by(step).take_while(|_| !self.should_stop()) {
                results
                    .iter_mut()
                    .zip(self.reductions())
                    .for_each(|(bits, (op, ty, _))| *bits = eval::identity(op, ty).bits());
                self.ask(&mut words, Phase::Run, chunks.rectangle(chunk), &mut results);
                for ((partial, &bits), (op, ty, wide)) in
                    partials[unit as usize * count..].iter().zip(&results).zip(self.reductions())
                {
                    let sum = eval::binary(
                        op,
                        Const::from_bits(wide, partial.load(Relaxed)),
                        Const::from_bits(ty, bits).cast(wide),
                    );
                    partial.store(sum.bits(), Relaxed);
                }
            }
        });
        let total = |(position, (op, ty, wide)): (usize, (_, Ty, Ty))| {
            let parts =
                partials.iter().skip(position).step_by(count).map(|bits| Const::from_bits(wide, bits.load(Relaxed)));
            parts.fold(eval::identity(op, wide), |total, part| eval::binary(op, total, part)).cast(ty).bits()
        };
        self.reductions().enumerate().map(total).collect()
    }

    /// Each thread starts on its own stretch of the units, which it had in the last launch too and may still have in
    /// its cache, and then helps with the others'.
    fn each_unit(&self, units: u64, threads: usize, run: &(dyn Fn(u64) + Sync)) {
        let stretch = |thread: usize| share(units, thread as u64, threads as u64);
        let cursors: SmallVec<[Cursor; 4]> = (0..threads).map(|thread| Cursor(stretch(thread).start.into())).collect();
        pool::run(threads, &|thread| {
            self.prepared(|| {
                for owner in (thread..threads).chain(0..thread) {
                    let (cursor, end) = (&cursors[owner].0, stretch(owner).end);
                    std::iter::repeat_with(|| cursor.fetch_add(1, Relaxed))
                        .take_while(|&unit| unit < end)
                        .for_each(run);
                }
            })
        });
    }
}
