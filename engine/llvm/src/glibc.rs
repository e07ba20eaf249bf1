//! Keeps the module loadable on glibc 2.35.

use std::hash::{BuildHasher, RandomState};

/// Debian's LLVM names temporary files with this function, its one use of glibc 2.36.
// SAFETY: this is libc's signature, and either definition serves any caller.
#[unsafe(no_mangle)]
extern "C" fn arc4random() -> u32 {
    RandomState::new().hash_one(()) as u32
}
