//! What running kernels have to say: prints and faults.

use std::any::Any;
use std::sync::Arc;

use fieldnote_ir::{Cause, Const, EntityRef, Site};

/// Whatever a kernel's author needs to turn a site into words.
pub type Origin = Arc<dyn Any + Send + Sync>;

/// Compiled code is shared among kernels, so it reports by ordinal. This leads back to one kernel's sites.
pub struct TaskOrigin {
    pub(crate) kernel: Origin,
    pub(crate) sites: Vec<Site>,
}

impl TaskOrigin {
    /// `ordinal` is a site of the task's own program.
    pub fn event(&self, ordinal: Site, values: Vec<Const>) -> Event {
        Event { origin: self.kernel.clone(), site: self.sites[ordinal.index()], values }
    }
}

pub struct Event {
    pub origin: Origin,
    pub site: Site,
    pub values: Vec<Const>,
}

#[derive(Default)]
pub struct Reports {
    pub prints: Vec<Event>,
    /// How many prints did not fit.
    pub dropped_prints: u64,
    /// The first fault, which came after the prints.
    pub fault: Option<(Cause, Event)>,
}

impl Reports {
    /// One launch keeps this many prints, so that an endless loop cannot fill the memory with them.
    pub const MAX_PRINTS: usize = 1 << 20;

    pub fn is_empty(&self) -> bool {
        self.prints.is_empty() && self.dropped_prints == 0 && self.fault.is_none()
    }

    pub fn add_print(&mut self, event: Event) {
        if self.prints.len() < Self::MAX_PRINTS {
            self.prints.push(event);
        } else {
            self.dropped_prints += 1;
        }
    }

    pub fn add_fault(&mut self, cause: Cause, event: Event) {
        self.fault.get_or_insert((cause, event));
    }
}
