//! The reference interpreter as a device, so that whole kernels can be checked against it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fieldnote_ir::{ArrayId, Const, Program, SecondaryMap, Site, interpret};
use fieldnote_passes::with_deep_stack;

use crate::host::{self, HostMemory};
use crate::*;

pub struct Interpreter {
    info: DeviceInfo,
}

impl Default for Interpreter {
    fn default() -> Interpreter {
        let name = String::from("reference interpreter");
        Interpreter {
            info: DeviceInfo {
                arch: Arch::Cpu,
                target: name.clone(),
                name,
                memory_bytes: host::memory_bytes(),
                is_host: true,
            },
        }
    }
}

impl Device for Interpreter {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: u64) -> Result<Option<Box<dyn Memory>>> {
        HostMemory::boxed(bytes)
    }

    fn compile(&self, task: Program, _: &CompileOptions) -> Result<Compiled> {
        Ok(Compiled { code: Arc::new(task), artefact: None })
    }

    fn load(&self, _: &[u8]) -> Result<Arc<dyn Code>> {
        Err(Error::Unsupported("the interpreter stores no code".into()))
    }
}

struct Host<'a> {
    program: &'a Program,
    addresses: SecondaryMap<ArrayId, u64>,
    launch: &'a Launch<'a>,
    reports: &'a mut Reports,
}

impl Host<'_> {
    fn element(&mut self, array: ArrayId, offset: i64) -> &mut [u8] {
        let size = self.program.arrays[array].ty.bytes();
        let address = self.addresses[array].wrapping_add_signed(offset * size as i64);
        // SAFETY: the launch vouches for the array, and the interpreter checks every index.
        unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) }
    }
}

impl interpret::Host for Host<'_> {
    fn load(&mut self, array: ArrayId, offset: i64) -> Const {
        Const::read(self.program.arrays[array].ty, self.element(array, offset))
    }

    fn store(&mut self, array: ArrayId, offset: i64, value: Const) {
        value.write(self.element(array, offset));
    }

    fn print(&mut self, site: Site, values: Vec<Const>) {
        self.reports.add_print(self.launch.origin.event(site, values));
    }

    fn interrupted(&mut self) -> bool {
        interrupt::count().load(Relaxed) != self.launch.interrupts
    }
}

impl Code for Program {
    unsafe fn launch(&self, launch: &Launch, reports: &mut Reports) -> Result<()> {
        let mut words = launch.words.iter().copied();
        let mut addresses = SecondaryMap::new();
        self.globals().zip(&mut words).for_each(|(array, address)| addresses[array] = address);
        let params: Vec<Const> =
            self.params.values().zip(words).map(|(param, bits)| Const::from_bits(param.ty, bits)).collect();
        let mut host = Host { program: self, addresses, launch, reports };
        let mut run = || interpret::run(self, &params, &mut host);
        if let Err(fault) = if self.functions.is_empty() { run() } else { with_deep_stack(run) } {
            reports.add_fault(fault.cause, launch.origin.event(fault.site, fault.values));
        }
        Ok(())
    }
}
