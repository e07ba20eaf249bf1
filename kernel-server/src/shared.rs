//! The state that the network thread and the language's threads have in common.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use crate::Request;
use crate::outbox::Outbox;
use crate::wire::{Frames, Message, Parent};

/// Producers wait while this many bytes of output are undelivered.
const CONGESTED_AT: usize = 4 << 20;

/// A flag that can be polled along with sockets.
pub(crate) struct Bell(OwnedFd);

impl Bell {
    fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    // Both calls can fail only when the flag is already as wanted.
    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A question put to the user.
pub(crate) struct Question {
    pub client: Frames,
    pub parent: Parent,
    pub content: serde_json::Value,
    pub sent: bool,
    pub answer: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Serving,
    /// A shutdown was asked for; the language may still be writing.
    Leaving,
    Closed,
}

#[derive(Default)]
pub(crate) struct State {
    pub phase: Phase,
    pub requests: VecDeque<Request>,
    /// The request that the language is working on, and the client that sent it.
    pub running: Option<(Parent, Frames)>,
    pub outbox: Outbox,
    /// Bytes that have left the outbox but not yet reached every client that is reading.
    pub backlog: usize,
    pub question: Option<Question>,
}

impl State {
    pub fn congested(&self) -> bool {
        self.phase != Phase::Closed && self.outbox.weight() + self.backlog > CONGESTED_AT
    }

    /// Ends a request. If it overtook another, front ends are told that the kernel is still busy with that one.
    pub fn finish(&mut self, request: &Request) {
        self.outbox.publish(Message::status(&request.parent, "idle"));
        if let Some((parent, _)) = &self.running {
            self.outbox.publish(Message::status(parent, "busy"));
        }
    }
}

pub(crate) struct Shared {
    state: Mutex<State>,
    /// Notified by the network thread when it has changed the state.
    pub progress: Condvar,
    pub network_bell: Bell,
    pub language_bell: Bell,
}

impl Shared {
    pub fn new(state: State) -> io::Result<Self> {
        let (network_bell, language_bell) = (Bell::new()?, Bell::new()?);
        Ok(Self { state: Mutex::new(state), progress: Condvar::new(), network_bell, language_bell })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and wakes the network thread if that gave it work.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        let changed = std::mem::take(&mut state.outbox.changed);
        drop(state);
        if changed {
            self.network_bell.ring();
        }
        result
    }

    pub fn leave(&self) {
        let mut state = self.lock();
        if state.phase == Phase::Serving {
            state.phase = Phase::Leaving;
        }
        self.language_bell.ring();
    }

    pub fn wait_while(&self, timeout: Duration, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.progress.wait_timeout_while(self.lock(), timeout, condition).unwrap_or_else(PoisonError::into_inner).0
    }
}
