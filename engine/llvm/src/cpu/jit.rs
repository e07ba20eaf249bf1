//! Loads object files into this process, and unloads them, through one ORC JIT.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use fieldnote_runtime::Result;
use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::llvm_sys::orc2::*;
use parking_lot::Mutex;

use crate::emit::abi::Entry;
use crate::machine::{initialise, internal};

/// The entry's name in an object. One object may be loaded many times, so each load writes a serial number over the
/// zeros.
pub(super) const ENTRY: &str = "fieldnote_task_0000000000000000";

struct Jit {
    raw: LLVMOrcLLJITRef,
    loads: u64,
}

// SAFETY: an LLJIT may be used from any thread.
unsafe impl Send for Jit {}

static JIT: Mutex<Jit> = Mutex::new(Jit { raw: null_mut(), loads: 0 });

/// Code that stays in memory for as long as this lives.
pub(super) struct Loaded {
    pub entry: Entry,
    _resources: Resources,
}

struct Resources(LLVMOrcResourceTrackerRef);

// SAFETY: the tracker is touched only when it is dropped, under the JIT's lock.
unsafe impl Send for Resources {}
// SAFETY: as above.
unsafe impl Sync for Resources {}

fn check(error: LLVMErrorRef) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the error is LLVM's and is consumed once; its message is freed after the copy.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let error = internal(CStr::from_ptr(message).to_string_lossy());
        LLVMDisposeErrorMessage(message);
        Err(error)
    }
}

pub(super) fn load(object: &[u8]) -> Result<Loaded> {
    // Declared before the lock is taken, so that it is dropped after the lock is released.
    let resources;
    let mut jit = JIT.lock();
    jit.loads += 1;
    let name = format!("{}{:016x}", ENTRY.trim_end_matches('0'), jit.loads);
    let position = object.windows(ENTRY.len()).rposition(|window| window == ENTRY.as_bytes());
    let mut object = object.to_vec();
    object[position.ok_or_else(|| internal("an object has no entry"))?..][..ENTRY.len()]
        .copy_from_slice(name.as_bytes());
    let name = CString::new(name).map_err(internal)?;
    // SAFETY: the JIT is never disposed of, it takes over the buffer, and the entry was emitted with this signature.
    unsafe {
        if jit.raw.is_null() {
            initialise();
            if !is_x86_feature_detected!("f16c") {
                // `f16` is then converted by libgcc's routines, and the JIT finds only global symbols.
                libc::dlopen(c"libgcc_s.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
            }
            check(LLVMOrcCreateLLJIT(&mut jit.raw, null_mut()))?;
        }
        resources = Resources(LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit.raw)));
        let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), c"".as_ptr());
        check(LLVMOrcLLJITAddObjectFileWithRT(jit.raw, resources.0, buffer))?;
        let mut address = 0;
        check(LLVMOrcLLJITLookup(jit.raw, &mut address, name.as_ptr()))?;
        Ok(Loaded { entry: std::mem::transmute::<u64, Entry>(address), _resources: resources })
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        let jit = JIT.lock();
        // SAFETY: nothing runs this code any more, since whoever does holds its `Loaded`.
        unsafe {
            check(LLVMOrcResourceTrackerRemove(self.0)).ok();
            LLVMOrcReleaseResourceTracker(self.0);
            let names = LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(jit.raw));
            LLVMOrcSymbolStringPoolClearDeadEntries(names);
        }
    }
}
