//! Lets SIGINT stop running kernels. Python notes a signal and acts on it later, which never comes while a kernel
//! runs, so a native handler in front of Python's counts the signals and kernels watch the count.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::Arch;

static COUNT: AtomicU32 = AtomicU32::new(0);
/// Each GPU's copy of the count, in memory that it can read while a kernel runs.
static MIRRORS: [AtomicPtr<u32>; Arch::ALL.len()] = [const { AtomicPtr::new(std::ptr::null_mut()) }; Arch::ALL.len()];
/// The handlers that ours has displaced, the oldest first, and how many there are.
static DISPLACED: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];
static DISPLACED_COUNT: AtomicUsize = AtomicUsize::new(0);
/// How many calls of our handler are under way.
static DEPTH: AtomicUsize = AtomicUsize::new(0);

/// The number of interrupts so far. Generated code reads it through [`AtomicU32::as_ptr`].
pub fn count() -> &'static AtomicU32 {
    &COUNT
}

thread_local! {
    static WATCHED_SINCE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Runs `work`, whose launches also stop for an interrupt that comes before they start. The caller should look for
/// earlier ones first thing in `work`: then none falls in between.
pub fn watching<R>(work: impl FnOnce() -> R) -> R {
    listen();
    struct Restore(Option<u32>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WATCHED_SINCE.set(self.0);
        }
    }
    let _restore = Restore(WATCHED_SINCE.replace(Some(COUNT.load(Relaxed))));
    work()
}

/// The count from which a launch that starts now is interrupted.
pub fn baseline() -> u32 {
    WATCHED_SINCE.get().unwrap_or_else(|| COUNT.load(Relaxed))
}

/// Stops the kernels that are running now.
pub fn request() {
    let count = COUNT.fetch_add(1, Relaxed).wrapping_add(1);
    for word in MIRRORS.iter().map(|mirror| mirror.load(Relaxed)).filter(|word| !word.is_null()) {
        // SAFETY: the promise made to `mirror`.
        unsafe { word.write_volatile(count) };
    }
}

/// Keeps a word equal to the count from now on. A null pointer stops that.
///
/// # Safety
/// The word must stay writable for the life of the process.
pub(crate) unsafe fn mirror(arch: Arch, word: *mut u32) {
    MIRRORS[arch as usize].store(word, Relaxed);
    if !word.is_null() {
        // SAFETY: the caller's promise.
        unsafe { word.write_volatile(COUNT.load(Relaxed)) };
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    request();
    // A library's handler may call the one that it displaced, which is ours. That call is meant for an older one.
    let depth = DEPTH.fetch_add(1, Relaxed);
    if let Some(position) = DISPLACED_COUNT.load(Relaxed).checked_sub(depth + 1) {
        type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
        // SAFETY: `listen` stored a signal handler here. One that takes only the signal's number ignores the other
        // argument registers.
        let next = unsafe { std::mem::transmute::<usize, Handler>(DISPLACED[position].load(Relaxed)) };
        next(signal, info, context);
    }
    DEPTH.fetch_sub(1, Relaxed);
}

/// Makes a handler the one that ours calls. If it has come back, those that were in front of it are gone.
fn displace(handler: usize) {
    let count = DISPLACED_COUNT.load(Relaxed).min(DISPLACED.len() - 1);
    let position = DISPLACED[..count].iter().position(|known| known.load(Relaxed) == handler).unwrap_or(count);
    DISPLACED[position].store(handler, Relaxed);
    DISPLACED_COUNT.store(position + 1, Relaxed);
}

/// Puts the counting handler in front of the present one. Any `signal.signal` call undoes this, so each long wait
/// calls it again.
pub fn listen() {
    let ours = on_signal as *const () as usize;
    // SAFETY: `action` is a valid place for the call to fill, and the handler installed is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
        if ![ours, libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
            displace(action.sa_sigaction);
            action.sa_sigaction = ours;
            action.sa_flags |= libc::SA_SIGINFO;
            libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut());
        }
    }
}
