//! A GPU made of the reference interpreter. It runs lowered kernels thread by thread, for any target, and refuses every
//! access outside a buffer. This is how the lowering for hardware is tested where there is none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fieldnote_ir::*;
use fieldnote_passes::gpu::{Input, Kernel, Space};
use fieldnote_passes::{rewrite, with_deep_stack};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Capabilities, Compiler, Dispatch, Driver, Gpu, Pipeline};
use crate::{Error, Result, interrupt};

/// The interpreter takes no negative index, so this is added to each.
const BIAS: i64 = 1 << 48;
/// Buffers lie this far apart. The count of interrupts lies before the first.
const SPACING: u64 = 1 << 40;
const SIGNAL: u64 = SPACING / 2;

struct Interpreted {
    program: Program,
    inputs: Vec<(Value, Input)>,
    arrays: Vec<(ArrayId, Space)>,
}

type Pipelines = Arc<Mutex<FxHashMap<Pipeline, Arc<Interpreted>>>>;
type Translate = Box<dyn Fn(&Kernel) -> Result<Vec<u8>> + Send + Sync>;

pub struct Simulator {
    pipelines: Pipelines,
    buffers: BTreeMap<u64, Vec<u8>>,
}

impl Simulator {
    /// `translate` sees each kernel, and what it returns is not used.
    pub fn open(
        capabilities: Capabilities,
        translate: impl Fn(&Kernel) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<&'static Gpu> {
        let pipelines = Pipelines::default();
        let loader = Loader { pipelines: pipelines.clone(), translate: Box::new(translate) };
        Gpu::new(capabilities, Box::new(loader), Box::new(Simulator { pipelines, buffers: BTreeMap::new() }))
    }

    fn bytes(&mut self, address: u64, length: usize) -> Option<&mut [u8]> {
        self.buffers.get_mut(&(address / SPACING))?.get_mut((address % SPACING) as usize..)?.get_mut(..length)
    }

    fn transfer(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        self.bytes(address, length)
            .ok_or_else(|| Error::Internal(format!("a transfer at {address:#x} leaves its buffer")))
    }
}

struct Loader {
    pipelines: Pipelines,
    translate: Translate,
}

impl Compiler for Loader {
    fn translate(&self, _: &Kernel) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn load(&self, kernel: &Kernel, _: &[u8]) -> Result<Pipeline> {
        (self.translate)(kernel)?;
        let program = rewrite(kernel.program.clone(), |b, inst| {
            let place = inst.op.place_mut().filter(|place| !b.is_local(place.array))?;
            b.arrays[place.array].axes[0].extent = b.int(Ty::I64, i64::MAX.into());
            let index = b.cast(Ty::I64, place.indices[0]);
            place.indices[0] = b.with_int(BinOp::Add, index, BIAS.into());
            None
        });
        let interpreted =
            Arc::new(Interpreted { program, inputs: kernel.inputs.clone(), arrays: kernel.arrays.clone() });
        let pipeline = Arc::as_ptr(&interpreted) as Pipeline;
        self.pipelines.lock().insert(pipeline, interpreted);
        Ok(pipeline)
    }
}

impl Driver for Simulator {
    fn reserve(&mut self, bytes: u64) -> Result<Option<u64>> {
        let number = self.buffers.last_key_value().map_or(1, |(last, _)| last + 1);
        // Fresh memory holds anything.
        self.buffers.insert(number, vec![0xA5; bytes as usize]);
        Ok(Some(number * SPACING))
    }

    fn release(&mut self, address: u64) -> Result<()> {
        self.buffers.remove(&(address / SPACING));
        Ok(())
    }

    fn signal(&mut self) -> Result<(u64, *mut u32)> {
        Ok((SIGNAL, std::ptr::null_mut()))
    }

    fn clear(&mut self, range: Range<u64>) -> Result<()> {
        self.transfer(range.start, (range.end - range.start) as usize).map(|bytes| bytes.fill(0))
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<()> {
        self.transfer(address, from.len()).map(|bytes| bytes.copy_from_slice(from))
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<()> {
        self.transfer(address, into.len()).map(|bytes| into.copy_from_slice(bytes))
    }

    unsafe fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        let kernel = self.pipelines.lock()[&dispatch.pipeline].clone();
        let program = &kernel.program;
        let slot = |value| match program.leaf(value) {
            Some(Leaf::Param(param)) => param.index(),
            _ => unreachable!("an input is a parameter"),
        };
        let params_of = |group: u32, lane: u32| {
            let mut params: Vec<Const> = program.params.values().map(|param| Const::zero(param.ty)).collect();
            for &(value, input) in &kernel.inputs {
                params[slot(value)] = match input {
                    Input::Lane => Const::int(Ty::U32, lane.into()),
                    Input::Group => Const::int(Ty::U32, group.into()),
                    Input::Argument(argument) => Const::read(argument.ty, &dispatch.arguments[argument.offset..]),
                };
            }
            params
        };
        let (params, mut windows) = (params_of(0, 0), SecondaryMap::new());
        for &(array, space) in &kernel.arrays {
            windows[array] = match space {
                Space::Pointer(address) => Some((params[slot(address)].bits(), 0..u64::MAX)),
                Space::Binding(binding) => Some((dispatch.bindings[binding].start, dispatch.bindings[binding].clone())),
                Space::Private | Space::Workgroup => None,
            };
        }
        let mut host = Host { simulator: self, program, windows, workgroup: FxHashMap::default(), complaint: None };
        for group in 0..dispatch.groups {
            host.workgroup.clear();
            let threads: Vec<_> = (0..dispatch.group_size).map(|lane| params_of(group, lane)).collect();
            let fault = with_deep_stack(|| interpret::run_group(program, &threads, &mut host)).err();
            if let Some(complaint) = host.complaint.take().or(fault.map(|fault| format!("{fault:?}"))) {
                return Err(Error::Internal(format!("the simulated GPU met {complaint}")));
            }
        }
        Ok(())
    }

    fn unload(&mut self, pipeline: Pipeline) -> Result<()> {
        self.pipelines.lock().remove(&pipeline);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Host<'a> {
    simulator: &'a mut Simulator,
    program: &'a Program,
    /// The address of each array in device memory, and the addresses that it may reach.
    windows: SecondaryMap<ArrayId, Option<(u64, Range<u64>)>>,
    workgroup: FxHashMap<(ArrayId, i64), Const>,
    complaint: Option<String>,
}

impl Host<'_> {
    fn element(&mut self, array: ArrayId, offset: i64) -> Option<&mut [u8]> {
        let ((start, window), size) = (self.windows[array].as_ref()?, self.program.arrays[array].ty.bytes());
        let address = start.wrapping_add_signed((offset - BIAS) * size as i64);
        self.simulator.bytes(address, size).filter(|_| window.contains(&address) && address.is_multiple_of(size as u64))
    }

    fn complain(&mut self, array: ArrayId, offset: i64) {
        self.complaint.get_or_insert_with(|| format!("a bad access to {array}[{}]", offset - BIAS));
    }
}

impl interpret::Host for Host<'_> {
    fn load(&mut self, array: ArrayId, offset: i64) -> Const {
        let ty = self.program.arrays[array].ty;
        let value = match self.windows[array] {
            Some((SIGNAL, _)) => {
                Some(Const::int(ty, interrupt::count().load(std::sync::atomic::Ordering::Relaxed).into()))
            }
            Some(_) => self.element(array, offset).map(|bytes| Const::read(ty, bytes)),
            None => self.workgroup.get(&(array, offset)).copied(),
        };
        value.unwrap_or_else(|| {
            self.complain(array, offset);
            Const::zero(ty)
        })
    }

    fn store(&mut self, array: ArrayId, offset: i64, value: Const) {
        if self.windows[array].is_none() {
            self.workgroup.insert((array, offset), value);
        } else if let Some(bytes) = self.element(array, offset) {
            value.write(bytes);
        } else {
            self.complain(array, offset);
        }
    }

    fn print(&mut self, _: Site, _: Vec<Const>) {
        unreachable!("a kernel prints through the mailbox");
    }

    fn interrupted(&mut self) -> bool {
        self.complaint.is_some()
    }
}
