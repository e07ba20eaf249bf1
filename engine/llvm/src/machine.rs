//! From an LLVM module to machine code.

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Once;

use fieldnote_runtime::{Error, Result};
use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::llvm_sys::LLVMDiagnosticSeverity;
use inkwell::llvm_sys::core::{LLVMGetDiagInfoDescription, LLVMGetDiagInfoSeverity};
use inkwell::llvm_sys::prelude::{LLVMContextRef, LLVMDiagnosticInfoRef, LLVMMemoryBufferRef, LLVMModuleRef};
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::llvm_sys::target_machine::{LLVMCodeGenFileType, LLVMTargetMachineRef};
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};

/// Our own passes have done the heavy work. These only merge and move the address arithmetic that the emitter repeats.
const PASSES: &str = "function(early-cse,loop-mssa(licm))";

/// LLVM's command line. These steps take a third of its time, and gain nothing measurable on our loops.
const OPTIONS: [&CStr; 4] = [c"fieldnote", c"-disable-post-ra", c"-enable-misched=false", c"-disable-lsr"];

// LLVM ends the process when it cannot generate code, unless its handler never returns. Ours unwind, as a panic does,
// which the bindings' own declarations forbid.
unsafe extern "C-unwind" {
    fn LLVMInstallFatalErrorHandler(handler: extern "C-unwind" fn(*const c_char));
    fn LLVMContextSetDiagnosticHandler(
        context: LLVMContextRef,
        handler: extern "C-unwind" fn(LLVMDiagnosticInfoRef, *mut c_void),
        data: *mut c_void,
    );
    fn LLVMTargetMachineEmitToMemoryBuffer(
        machine: LLVMTargetMachineRef,
        module: LLVMModuleRef,
        kind: LLVMCodeGenFileType,
        message: *mut *mut c_char,
        output: *mut LLVMMemoryBufferRef,
    ) -> i32;
}

extern "C-unwind" fn on_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    std::panic::resume_unwind(Box::new(format!("LLVM: {reason}")))
}

extern "C-unwind" fn on_diagnostic(info: LLVMDiagnosticInfoRef, _: *mut c_void) {
    // SAFETY: the diagnostic lives for the length of this call.
    unsafe {
        if LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            on_fatal_error(LLVMGetDiagInfoDescription(info));
        }
    }
}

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
        unsafe {
            LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), std::ptr::null());
            LLVMInstallFatalErrorHandler(on_fatal_error);
        }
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

    /// Compiles the module that `emit` fills. If LLVM gives up, this unwinds with its message.
    pub fn compile(&self, kind: FileType, emit: impl for<'c> FnOnce(&'c Context, &Module<'c>)) -> Result<Vec<u8>> {
        // Unwinding runs none of LLVM's destructors, and may leave these two pointing into its stack. So they leak.
        let context = ManuallyDrop::new(Context::create());
        let module = ManuallyDrop::new(context.create_module(""));
        // SAFETY: the context is alive, and the handler takes no data.
        unsafe { LLVMContextSetDiagnosticHandler(context.raw(), on_diagnostic, null_mut()) };
        module.set_triple(&self.0.get_triple());
        module.set_data_layout(&self.0.get_target_data().get_data_layout());
        emit(&context, &module);
        let output = self.translate(&module, kind);
        drop(ManuallyDrop::into_inner(module));
        drop(ManuallyDrop::into_inner(context));
        output
    }

    fn translate(&self, module: &Module, kind: FileType) -> Result<Vec<u8>> {
        // LLVM's passes trust a module to be well formed.
        module.verify().map_err(internal)?;
        module.run_passes(PASSES, &self.0, PassBuilderOptions::create()).map_err(internal)?;
        let kind = match kind {
            FileType::Assembly => LLVMCodeGenFileType::LLVMAssemblyFile,
            FileType::Object => LLVMCodeGenFileType::LLVMObjectFile,
        };
        let (machine, mut message, mut output) = (self.0.as_mut_ptr(), null_mut(), null_mut());
        // SAFETY: the machine and the module are alive, and LLVM sets the message if it fails and the output if not.
        unsafe {
            match LLVMTargetMachineEmitToMemoryBuffer(machine, module.as_mut_ptr(), kind, &mut message, &mut output) {
                0 => Ok(MemoryBuffer::new(output).as_slice().to_vec()),
                _ => Err(internal(CStr::from_ptr(message).to_string_lossy())),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// PTX for a function that applies an intrinsic.
    fn compile(intrinsic: &str) -> Result<Vec<u8>> {
        Machine::new("nvptx64-nvidia-cuda", "sm_60", "")?.compile(FileType::Assembly, |context, module| {
            let signature = context.f32_type().fn_type(&[context.f32_type().into()], false);
            let [function, callee] = ["apply", intrinsic].map(|name| module.add_function(name, signature, None));
            let builder = context.create_builder();
            builder.position_at_end(context.append_basic_block(function, ""));
            let call = builder.build_call(callee, &[function.get_first_param().unwrap().into()], "").unwrap();
            builder.build_return(Some(&call.try_as_basic_value().unwrap_basic())).unwrap();
        })
    }

    #[test]
    fn an_instruction_that_the_target_lacks_unwinds_and_spares_llvm() {
        for _ in 0..3 {
            let payload = std::panic::catch_unwind(|| compile("llvm.sin.f32")).unwrap_err();
            assert!(payload.downcast::<String>().unwrap().starts_with("LLVM: Cannot select"));
            assert!(String::from_utf8_lossy(&compile("llvm.sqrt.f32").unwrap()).contains("sqrt.rn.f32"));
        }
    }
}
