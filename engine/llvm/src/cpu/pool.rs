//! The worker threads. A launch takes microseconds, so workers spin for a moment before they sleep, and the caller
//! never waits for one that has not started.

use std::cell::UnsafeCell;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU8};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const SPIN: Duration = Duration::from_micros(300);
const STACK_BYTES: usize = 16 << 20;

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const RUNNING: u8 = 2;

type Job = dyn Fn(usize) + Sync;

#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    /// Written by the caller while the state is idle, and read by the worker while it is running.
    job: UnsafeCell<Option<&'static Job>>,
    callers_core: AtomicI32,
}

// SAFETY: `state` orders all accesses to `job`.
unsafe impl Sync for Mailbox {}

type Workers = Mutex<Vec<(&'static Mailbox, Thread)>>;

/// Leaked, and forgotten in the child of a fork, which has none of the threads.
static WORKERS: AtomicPtr<Workers> = AtomicPtr::new(std::ptr::null_mut());

fn workers() -> &'static Workers {
    extern "C" fn forget() {
        WORKERS.store(std::ptr::null_mut(), Relaxed);
    }
    static REGISTERED: Once = Once::new();
    if WORKERS.load(Acquire).is_null() {
        REGISTERED.call_once(|| {
            // SAFETY: the handler only stores to an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(forget)) };
        });
        WORKERS.compare_exchange(std::ptr::null_mut(), Box::into_raw(Box::default()), AcqRel, Acquire).ok();
    }
    // SAFETY: the pointer is a leaked box.
    unsafe { &*WORKERS.load(Acquire) }
}

/// Calls `job(0)` here, and `job(1)` to `job(threads - 1)` on the workers that start before it returns. A job must
/// therefore finish, from any number, whatever work is left.
pub(super) fn run(threads: usize, job: &(dyn Fn(usize) + Sync)) {
    let Some(mut workers) = (threads > 1).then(|| workers().try_lock()).flatten() else { return job(0) };
    while workers.len() + 1 < threads {
        let mailbox = &*Box::leak(Box::new(Mailbox { state: IDLE.into(), job: None.into(), callers_core: 0.into() }));
        let number = workers.len() + 1;
        let builder = thread::Builder::new().name(format!("fieldnote-{number}")).stack_size(STACK_BYTES);
        let Ok(handle) = builder.spawn(move || work(mailbox, number)) else { break };
        workers.push((mailbox, handle.thread().clone()));
    }
    let workers = &workers[..workers.len().min(threads - 1)];
    for (mailbox, thread) in workers {
        // SAFETY: the mailbox is idle, and is idle again before the job's borrow ends.
        unsafe { *mailbox.job.get() = Some(std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static Job>(job)) };
        mailbox.callers_core.store(core(), Relaxed);
        mailbox.state.store(POSTED, Release);
        thread.unpark();
    }
    job(0);
    for (mailbox, _) in workers {
        let is_idle = || mailbox.state.load(Acquire) == IDLE;
        if mailbox.state.compare_exchange(POSTED, IDLE, Acquire, Acquire).is_err() && !spin_until(is_idle) {
            while !is_idle() {
                thread::sleep(Duration::from_micros(20));
            }
        }
    }
}

/// Returns false if the condition did not come true in time.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < SPIN {
        for _ in 0..200 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        // Whoever else wants this core has more use for it.
        thread::yield_now();
    }
    false
}

fn work(mailbox: &Mailbox, number: usize) {
    loop {
        if !spin_until(|| mailbox.state.load(Relaxed) == POSTED) {
            thread::park();
        }
        if mailbox.callers_core.load(Relaxed) == core() {
            leave_core();
        }
        if mailbox.state.compare_exchange(POSTED, RUNNING, Acquire, Relaxed).is_ok() {
            // SAFETY: the state is running, so the caller leaves the job alone and keeps it alive.
            unsafe { *mailbox.job.get() }.expect("a job was posted")(number);
            mailbox.state.store(IDLE, Release);
        }
    }
}

fn core() -> i32 {
    // SAFETY: `sched_getcpu` has no preconditions.
    unsafe { libc::sched_getcpu() }
}

/// Linux likes to wake a thread on the core of the one that woke it, and may leave both there for many milliseconds.
fn leave_core() {
    // SAFETY: both sets are valid, and the thread's own is restored.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed) == 0
            && (0..libc::CPU_SETSIZE).contains(&core())
        {
            let mut others = allowed;
            libc::CPU_CLR(core() as usize, &mut others);
            libc::sched_setaffinity(0, size_of_val(&others), &others);
            libc::sched_setaffinity(0, size_of_val(&allowed), &allowed);
        }
    }
}
