//! The OpenGL back end. A context belongs to one thread, so it gets a thread of its own, to which all others send their
//! commands. That also leaves any context of the user's alone.

mod context;
mod display;
mod writer;

use std::ops::Range;
use std::sync::mpsc::{SyncSender, sync_channel};

use fieldnote_passes::gpu::Kernel;
use fieldnote_runtime::gpu::{self, Compiler, Dispatch, Driver, Gpu, Pipeline};
use fieldnote_runtime::{Arch, Error, Result};

use context::Context;

/// A sender waits when this many commands are ahead of it.
const BACKLOG: usize = 256;
/// A write of up to this many bytes is copied, so that its sender need not wait.
const SMALL_WRITE: usize = 64 << 10;
/// A launch of this many instructions is worth starting on its own.
const HEAVY_WORK: u64 = 1 << 26;

/// The device, which is opened at the first call, or the reason why there is none.
pub fn open() -> Result<&'static Gpu> {
    gpu::open(Arch::OpenGl, connect)
}

struct Worker {
    context: Context,
    /// The first failure of a command that nobody waited for.
    failure: Option<Error>,
}

type Command = Box<dyn FnOnce(&mut Worker) + Send>;

#[derive(Clone)]
struct Remote {
    commands: SyncSender<Command>,
    extensions: Vec<&'static str>,
}

fn ended<E>(_: E) -> Error {
    Error::Device("the OpenGL thread has ended".into())
}

fn connect() -> Result<&'static Gpu> {
    let ((commands, inbox), (answer, answers)) = (sync_channel::<Command>(BACKLOG), sync_channel(1));
    let serve = move || match Context::new() {
        Ok(context) => {
            answer.send(context.capabilities()).ok();
            let mut worker = Worker { context, failure: None };
            inbox.into_iter().for_each(|command| command(&mut worker));
        }
        Err(error) => drop(answer.send(Err(error))),
    };
    // The driver's compiler recurses over long expressions.
    std::thread::Builder::new().name("fieldnote-gl".into()).stack_size(256 << 20).spawn(serve).map_err(ended)?;
    let (capabilities, extensions) = answers.recv().map_err(ended)??;
    let remote = Remote { commands, extensions };
    Gpu::new(capabilities, Box::new(remote.clone()), Box::new(remote))
}

impl Remote {
    /// Queues a command. If it fails, so does the next `call`.
    fn send(&self, command: impl FnOnce(&mut Context) -> Result<()> + Send + 'static) -> Result<()> {
        let run = |worker: &mut Worker| worker.failure = worker.failure.take().or(command(&mut worker.context).err());
        self.commands.send(Box::new(run)).map_err(ended)
    }

    /// Returns only when the command has run, or never will.
    fn call<T: Send + 'static>(&self, command: impl FnOnce(&mut Context) -> Result<T> + Send + 'static) -> Result<T> {
        let (answer, answers) = sync_channel(1);
        let run = move |worker: &mut Worker| {
            drop(answer.send(worker.failure.take().map_or_else(|| command(&mut worker.context), Err)))
        };
        self.commands.send(Box::new(run)).map_err(ended)?;
        answers.recv().map_err(ended)?
    }
}

impl Compiler for Remote {
    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        Ok(writer::write(kernel, &self.extensions).into_bytes())
    }

    fn load(&self, _: &Kernel, code: &[u8]) -> Result<Pipeline> {
        let source = String::from_utf8_lossy(code).into_owned();
        self.call(move |context| context.load(&source))
    }
}

impl Driver for Remote {
    fn reserve(&mut self, bytes: u64) -> Result<Option<u64>> {
        self.call(move |context| context.reserve(bytes))
    }

    fn release(&mut self, address: u64) -> Result<()> {
        self.call(move |context| context.release(address))
    }

    fn signal(&mut self) -> Result<(u64, *mut u32)> {
        self.call(|context| context.signal()).map(|(address, pointer)| (address, pointer as *mut u32))
    }

    fn clear(&mut self, range: Range<u64>) -> Result<()> {
        self.send(|context| context.clear(range))
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<()> {
        if from.len() <= SMALL_WRITE {
            let bytes = from.to_vec();
            return self.send(move |context| context.write(address, &bytes));
        }
        // SAFETY: `call` does not return while the command can use the slice.
        let from: &'static [u8] = unsafe { &*std::ptr::from_ref(from) };
        self.call(move |context| context.write(address, from))
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: `call` does not return while the command can use the slice.
        let into: &'static mut [u8] = unsafe { &mut *std::ptr::from_mut(into) };
        self.call(move |context| context.read(address, into))
    }

    unsafe fn dispatch(
        &mut self,
        &Dispatch { pipeline, arguments, bindings, groups, work, .. }: &Dispatch,
    ) -> Result<()> {
        let mut words: Vec<u32> = arguments.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        words.resize(words.len().next_multiple_of(4), 0);
        let (bindings, flush) = (bindings.to_vec(), work.is_none_or(|work| work >= HEAVY_WORK));
        self.send(move |context| context.dispatch(pipeline, &words, &bindings, groups, flush))
    }

    fn unload(&mut self, pipeline: Pipeline) -> Result<()> {
        // This happens as Python ends, and the thread must not be inside the driver when that is torn down.
        self.call(move |context| context.unload(pipeline))
    }

    fn wait(&mut self) -> Result<()> {
        self.call(|context| context.wait())
    }
}
