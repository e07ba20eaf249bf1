//! The threads that compile. They are started for the occasion, since those of a standing pool would be missing after
//! a fork.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread;
use std::time::Duration;

use fieldnote_passes::with_deep_stack;

use crate::{Error, Result, interrupt};

/// The standard library's lock never hands itself over to a waiting thread, which a forked child would lack.
static COMPILING: RwLock<()> = RwLock::new(());

/// Waits until no thread compiles, and keeps any from starting. A fork must do so, or the child may inherit a lock
/// that nobody will release.
pub fn pause_compilation() -> RwLockWriteGuard<'static, ()> {
    COMPILING.write().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn begin_compilation() -> RwLockReadGuard<'static, ()> {
    COMPILING.read().unwrap_or_else(PoisonError::into_inner)
}

fn is_interrupted(baseline: u32) -> bool {
    interrupt::count().load(Relaxed) != baseline
}

fn contained<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Internal(text.unwrap_or("a pass panicked").into()))
    })
}

/// Does each job on as many threads as help. After an interrupt, none is started.
pub(crate) fn in_parallel<T: Sync, R: Send + Sync>(
    jobs: &[T],
    interrupts: u32,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Vec<Result<R>> {
    let results: Vec<OnceLock<Result<R>>> = jobs.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let drain = || {
        while let position = next.fetch_add(1, Relaxed)
            && position < jobs.len()
        {
            let run = || if is_interrupted(interrupts) { Err(Error::Interrupted) } else { work(&jobs[position]) };
            results[position].get_or_init(|| contained(run));
        }
    };
    thread::scope(|scope| {
        for _ in 1..jobs.len().min(crate::host::cores()) {
            // With no thread to be had, this one does the work.
            thread::Builder::new().spawn_scoped(scope, || with_deep_stack(drain)).ok();
        }
        drain();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Waits for a long job, which nothing can stop, unless an interrupt comes. It then ends by itself, unheeded.
pub(crate) fn abandonable<R: Send + 'static>(
    interrupts: u32,
    work: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<R> {
    let (sender, receiver) = channel();
    thread::Builder::new()
        .spawn(move || sender.send(contained(|| with_deep_stack(work))).ok())
        .map_err(|error| Error::Device(format!("cannot start a thread to compile on: {error}")))?;
    loop {
        match receiver.recv_timeout(Duration::from_millis(20)) {
            Err(RecvTimeoutError::Timeout) if !is_interrupted(interrupts) => {}
            outcome => return outcome.unwrap_or(Err(Error::Interrupted)),
        }
    }
}
