//! The CPU device: vector code on a pool of threads.

mod estimate;
mod interior;
mod jit;
mod launch;
mod pool;
mod prechecks;
mod scatter;
mod schedule;
mod vectorise;

use std::sync::Arc;

use fieldnote_ir::Program;
use fieldnote_runtime::host::{self, HostMemory};
use fieldnote_runtime::{Arch, Code, CompileOptions, Compiled, Device, DeviceInfo, Memory, Result, build_id};
use inkwell::targets::{FileType, TargetMachine};
use parking_lot::Mutex;

use crate::emit::{Settings, emit};
use crate::machine::{Machine, internal};
use launch::CpuCode;
use schedule::{Manifest, Processor};

const TRIPLE: &str = "x86_64-unknown-linux-gnu";

pub struct Cpu {
    info: DeviceInfo,
    model: String,
    features: String,
    processor: Processor,
    idle_machines: Mutex<Vec<Machine>>,
}

impl Default for Cpu {
    /// Uses the widest vectors that this processor has.
    fn default() -> Cpu {
        let avx = if is_x86_feature_detected!("avx2") { 256 } else { 128 };
        Cpu::with_register_bits(if is_x86_feature_detected!("avx512vl") { 512 } else { avx })
    }
}

impl Cpu {
    /// Schedules loops for vector registers of this size. Any power of two from 128 to 512 runs on any processor.
    pub fn with_register_bits(register_bits: u32) -> Cpu {
        let model = TargetMachine::get_host_cpu_name().to_string();
        // LLVM would split the widest vectors on processors where it thinks that they lower the clock.
        let features = format!("{},-prefer-256-bit", TargetMachine::get_host_cpu_features().to_string_lossy());
        let processor = Processor { register_bits, cores: 1 << host::cores().ilog2() };
        let info = DeviceInfo {
            arch: Arch::Cpu,
            name: format!("{model}, {} cores, {register_bits}-bit vectors", host::cores()),
            target: format!("{} {model} {features} {processor:?}", build_id()),
            memory_bytes: host::memory_bytes(),
            is_host: true,
        };
        Cpu { info, model, features, processor, idle_machines: Mutex::default() }
    }

    /// The assembly for a task that [`fieldnote_passes::optimize`] has been run on.
    pub fn assembly(&self, task: Program, options: &CompileOptions) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.generate(task, options, FileType::Assembly)?.1).into_owned())
    }

    fn generate(&self, task: Program, options: &CompileOptions, kind: FileType) -> Result<(Manifest, Vec<u8>)> {
        let (program, manifest, private) = schedule::schedule(task, &self.processor, options);
        let idle = self.idle_machines.lock().pop();
        let machine = idle.map_or_else(|| Machine::new(TRIPLE, &self.model, &self.features), Ok)?;
        let settings = Settings { register_bits: self.processor.register_bits, private };
        let output = machine.compile(kind, |context, module| emit(context, module, jit::ENTRY, &program, &settings))?;
        self.idle_machines.lock().push(machine);
        Ok((manifest, output))
    }
}

impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: u64) -> Result<Option<Box<dyn Memory>>> {
        HostMemory::boxed(bytes)
    }

    fn compile(&self, task: Program, options: &CompileOptions) -> Result<Compiled> {
        let (manifest, object) = self.generate(task, options, FileType::Object)?;
        let artefact = [postcard::to_allocvec(&manifest).map_err(internal)?, object].concat();
        Ok(Compiled { code: self.load(&artefact)?, artefact: Some(artefact) })
    }

    fn load(&self, artefact: &[u8]) -> Result<Arc<dyn Code>> {
        let (manifest, object) = postcard::take_from_bytes(artefact).map_err(internal)?;
        Ok(Arc::new(CpuCode { manifest, loaded: jit::load(object)? }))
    }
}
