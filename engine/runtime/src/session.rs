//! One device under one set of options: what `ti.init` makes.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::copy::Copiers;
use crate::{CompileOptions, Device, Reports, Result};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub compile: CompileOptions,
    pub random_seed: u64,
    /// The most CPU threads that a launch uses. By default, one for each core.
    pub threads: Option<usize>,
    /// A cap on the bytes allocated on the device.
    pub memory_limit: Option<u64>,
    /// The folder of the disk cache, which is made when needed. With none, code is cached in memory only.
    pub cache_dir: Option<PathBuf>,
}

pub struct Session {
    device: Arc<dyn Device>,
    options: Options,
    /// Held for the whole of a launch, so that kernels of different threads never interleave. It guards the random
    /// seed, and the count of tasks that drew random numbers.
    pub(crate) turn: Mutex<(u64, u64)>,
    pub(crate) copiers: Copiers,
}

impl Session {
    pub fn new(device: Arc<dyn Device>, options: Options) -> Session {
        Session { device, turn: Mutex::new((options.random_seed, 0)), options, copiers: Copiers::default() }
    }

    /// In a forked child, the session that takes this one's place. It goes on with the random numbers unless a launch is running.
    pub fn for_child(&self) -> Session {
        let child = Session::new(self.device.clone(), self.options.clone());
        // Releasing the lock could wait for a thread that a fork left behind.
        if let Some(turn) = self.turn.try_lock() {
            child.set_random_state(*parking_lot::MutexGuard::leak(turn));
        }
        child
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// All that decides the random numbers to come: the seed, and how many tasks have drawn some.
    pub fn random_state(&self) -> (u64, u64) {
        *self.turn.lock()
    }

    pub fn set_random_state(&self, state: (u64, u64)) {
        *self.turn.lock() = state;
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Does some work while no launch runs, or gives `None` if one is running now.
    pub fn between_launches<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.turn.try_lock().map(|_turn| work())
    }

    /// Waits for all launches, and adds what they reported.
    pub fn sync(&self, reports: &mut Reports) -> Result<()> {
        self.device.sync(reports)
    }
}
