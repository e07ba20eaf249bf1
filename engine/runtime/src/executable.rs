//! A compiled kernel: its tasks, and how a launch's arguments reach each of them.

use std::sync::Arc;

use std::time::Duration;

use fieldnote_ir::{Const, EntityRef, Op, Program, Site, Ty};
use fieldnote_passes::{ArraySource, Cost, with_deep_stack};
use smallvec::SmallVec;

use crate::{
    Allocation, Code, Error, Launch, Origin, Provenance, Reports, Result, Session, TaskOrigin, cache, interrupt,
};

/// A launch of fewer instructions than this ends within about a millisecond.
const QUICK_WORK: u64 = 2_000_000;

/// Where one word of a task's arguments comes from.
enum Word {
    Address(usize),
    Param(usize),
    Fixed(u64),
}

struct BoundTask {
    code: Arc<dyn Code>,
    words: Vec<Word>,
    cost: Cost,
    is_random: bool,
    origin: Arc<TaskOrigin>,
}

/// How one task of a kernel was obtained.
#[derive(Clone, Debug)]
pub struct TaskReport {
    /// The site of the loop, or of the first statement of serial code.
    pub site: Site,
    pub is_loop: bool,
    pub provenance: Provenance,
    pub time: Duration,
}

pub struct Executable {
    tasks: Vec<BoundTask>,
    /// Holds the variables that tasks share, and the results.
    scratch: Option<Arc<Allocation>>,
    /// The first results lie in the scratch memory, one in each word.
    results: Vec<Ty>,
    prints: bool,
    /// Whether a launch returns soon, if that does not depend on the parameters.
    is_brief: Option<bool>,
    /// For each global array, in order, whether the kernel may write to it.
    pub writes: Vec<bool>,
    pub reports: Vec<TaskReport>,
    /// The accesses for whose sake a long parallel loop runs in order.
    pub races: Vec<Site>,
}

impl Session {
    /// Splits a kernel into tasks, and compiles those that the cache lacks. The result is valid for any session with
    /// the same device and [`crate::CompileOptions`].
    pub fn compile(&self, kernel: Program, origin: Origin) -> Result<Executable> {
        with_deep_stack(|| self.compile_here(kernel, origin))
    }

    fn compile_here(&self, kernel: Program, origin: Origin) -> Result<Executable> {
        let mut writes = vec![false; kernel.globals().count()];
        let plan = fieldnote_passes::plan(kernel, &self.options().compile).map_err(Error::Refused)?;
        let scratch = (plan.scratch_bytes > 0).then(|| self.allocate(plan.scratch_bytes.into())).transpose()?;
        let found = cache::find_or_compile(self, &plan.tasks)?;
        let (mut tasks, mut reports, mut prints) = (Vec::new(), Vec::new(), false);
        for (task, found) in plan.tasks.into_iter().zip(found) {
            let has = |test: fn(&Op) -> bool| task.program.bodies().any(|body| body.any(test));
            prints |= has(|op| matches!(op, Op::Print(_)));
            let mut words = Vec::new();
            for (source, written) in task.arrays.iter().zip(task.written()) {
                words.push(match *source {
                    ArraySource::Kernel(position) => {
                        writes[position] |= written;
                        Word::Address(position)
                    }
                    ArraySource::Scratch(offset) => Word::Fixed(scratch.as_ref().map_or(0, |it| it.address()) + offset),
                });
            }
            words.extend(task.params.iter().map(|param| Word::Param(param.index())));
            words.extend(found.arguments.iter().map(|value| Word::Fixed(value.bits())));
            let is_loop = has(|op| matches!(op, Op::Parallel(_)));
            reports.push(TaskReport { site: task.sites[0], is_loop, provenance: found.provenance, time: found.time });
            let is_random = has(|op| matches!(op, Op::Random(_)));
            let origin = Arc::new(TaskOrigin { kernel: origin.clone(), sites: task.sites });
            tasks.push(BoundTask { code: found.code, words, cost: task.cost, is_random, origin });
        }
        let is_brief = match self.device().info().is_host {
            true => are_brief(&tasks, &[]).then_some(true),
            false => Some(!prints && plan.results.is_empty()),
        };
        Ok(Executable { tasks, scratch, results: plan.results, prints, is_brief, writes, reports, races: plan.races })
    }
}

impl Executable {
    /// Whether a launch with these parameters returns so soon that the caller need not let other threads run.
    #[inline]
    pub fn is_quick(&self, session: &Session, params: &[u64]) -> bool {
        self.is_brief.unwrap_or_else(|| are_brief(&self.tasks, params)) && !session.turn.is_locked()
    }

    /// As [`launch`](Self::launch), on whole allocations that were made for the layouts that the program states.
    pub fn launch_on<'a>(
        &self,
        session: &Session,
        memories: impl Iterator<Item = &'a Arc<Allocation>>,
        params: &[u64],
        reports: &mut Reports,
    ) -> Result<SmallVec<[Const; 4]>> {
        let addresses: SmallVec<[u64; 16]> = memories.map(|memory| memory.address()).collect();
        // SAFETY: the borrows keep the memory alive, and separate allocations never overlap.
        unsafe { self.launch(session, &addresses, params, reports) }
    }

    /// Runs the kernel and returns what its body yields, which means nothing if `reports` then holds a fault. A GPU
    /// only queues a kernel that neither returns nor prints, and reports its fault at the next [`Session::sync`].
    ///
    /// `addresses` has one entry for each global array, and `params` the bits of each parameter.
    ///
    /// # Safety
    /// Each address must be that of the first element of live memory on the session's device, with the layout and the
    /// overlaps that the program states. On the host it must stay alive until this returns.
    pub unsafe fn launch(
        &self,
        session: &Session,
        addresses: &[u64],
        params: &[u64],
        reports: &mut Reports,
    ) -> Result<SmallVec<[Const; 4]>> {
        let interrupts = interrupt::baseline();
        let (seed, random_tasks) = &mut *session.turn.lock();
        let threads = session.options().threads.unwrap_or(usize::MAX);
        let (mut buffer, mut large) = ([0; 24], Vec::new());
        for task in &self.tasks {
            let words = buffer.get_mut(..=task.words.len()).unwrap_or_else(|| {
                large.resize(task.words.len() + 1, 0);
                &mut large
            });
            for (word, source) in words.iter_mut().zip(&task.words) {
                *word = match *source {
                    Word::Address(position) => addresses[position],
                    Word::Param(position) => params[position],
                    Word::Fixed(bits) => bits,
                };
            }
            *random_tasks += u64::from(task.is_random);
            words[task.words.len()] = if task.is_random { random_key(*seed, *random_tasks) } else { 0 };
            let work = task.cost.evaluate(params);
            let launch = Launch { words, work, threads, interrupts, origin: &task.origin };
            // SAFETY: the caller vouches for the kernel's arrays, and the scratch memory is this executable's.
            unsafe { task.code.launch(&launch, reports)? };
            if reports.fault.is_some() {
                break;
            }
        }
        if !self.prints && self.results.is_empty() {
            return Ok(SmallVec::new());
        }
        session.sync(reports)?;
        let mut bytes = SmallVec::<[u8; 32]>::from_elem(0, 8 * self.results.len());
        if let Some(scratch) = self.scratch.as_ref().filter(|_| !bytes.is_empty()) {
            scratch.read(0, &mut bytes)?;
        }
        Ok(self.results.iter().zip(bytes.chunks(8)).map(|(&ty, word)| Const::read(ty, word)).collect())
    }
}

fn are_brief(tasks: &[BoundTask], params: &[u64]) -> bool {
    tasks.iter().all(|task| task.cost.evaluate(params).is_some_and(|work| work < QUICK_WORK))
}

fn random_key(seed: u64, count: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&count.to_le_bytes(), seed)
}
