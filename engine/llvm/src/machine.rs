//! From an LLVM module to machine code.

use std::ffi::CStr;
use std::sync::Once;

use fieldnote_runtime::{Error, Result};
use inkwell::OptimizationLevel;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};

/// Our own passes have done the heavy work. These only merge and move the address arithmetic that the emitter repeats.
const PASSES: &str = "function(early-cse,loop-mssa(licm))";

/// LLVM's command line. These steps take a third of its time, and gain nothing measurable on our loops.
const OPTIONS: [&CStr; 4] = [c"fieldnote", c"-disable-post-ra", c"-enable-misched=false", c"-disable-lsr"];

pub(crate) fn internal(error: impl ToString) -> Error {
    Error::Internal(error.to_string())
}

pub(crate) fn initialise() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let parts = InitializationConfig { asm_parser: false, disassembler: false, ..Default::default() };
        Target::initialize_x86(&parts);
        Target::initialize_nvptx(&parts);
        let arguments = OPTIONS.map(CStr::as_ptr);
        // SAFETY: the arguments are C strings, and this copy of LLVM is ours alone.
        unsafe { LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), std::ptr::null()) };
    });
}

/// A target machine serves one thread at a time, and is costly enough to make that idle ones are kept.
pub(crate) struct Machine(TargetMachine);

// SAFETY: a target machine is tied to no thread; it only must not be used by two at once.
unsafe impl Send for Machine {}

impl Machine {
    pub fn new(triple: &str, cpu: &str, features: &str) -> Result<Machine> {
        initialise();
        let triple = TargetTriple::create(triple);
        let target = Target::from_triple(&triple).map_err(internal)?;
        let machine = target.create_target_machine(
            &triple,
            cpu,
            features,
            OptimizationLevel::Default,
            RelocMode::PIC,
            CodeModel::Small,
        );
        machine.map(Machine).ok_or_else(|| internal(format!("LLVM cannot target {cpu}")))
    }

    /// Tells a new module how this machine lays data out.
    pub fn prepare(&self, module: &Module) {
        module.set_triple(&self.0.get_triple());
        module.set_data_layout(&self.0.get_target_data().get_data_layout());
    }

    pub fn compile(&self, module: &Module, kind: FileType) -> Result<Vec<u8>> {
        // LLVM ends the process when it meets a malformed module, so one must never get past here.
        module.verify().map_err(internal)?;
        module.run_passes(PASSES, &self.0, PassBuilderOptions::create()).map_err(internal)?;
        Ok(self.0.write_to_memory_buffer(module, kind).map_err(internal)?.as_slice().to_vec())
    }
}
