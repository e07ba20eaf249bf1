//! The kernel's side of the Jupyter messaging protocol, version 5.4, with `iopub_welcome`.
//!
//! One network thread owns all five sockets and never blocks on any of them, so heartbeat, control, kernel info
//! and output carry on while a cell runs. The thread that calls [`Session::serve`] runs the [`Language`].
//!
//! The sockets are libzmq's. Giving each client its own output queue (see `iopub`) needs manual subscriptions and
//! sends that fail rather than drop or block, which the pure-Rust `zeromq` crate lacks. Requests have their own
//! types here because `jupyter-protocol` rejects messages that real clients send.

mod capture;
mod connection;
mod iopub;
mod network;
mod outbox;
mod request;
mod session;
mod shared;
mod wire;

use std::os::fd::BorrowedFd;

pub use connection::Connection;
pub use outbox::Stream;
pub use request::{Body, Request};
pub use session::{Options, Session};
pub use wire::{Message, Parent};

/// The most bytes in one message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// What runs the cells.
pub trait Language {
    type Error;

    /// Carries out a request and returns the content of its reply, which is ignored for comm messages.
    fn handle(&mut self, request: &Request) -> serde_json::Value;

    /// Does background work, or sleeps, until `ready` is readable. It may return sooner.
    fn wait(&mut self, ready: BorrowedFd<'_>) -> Result<(), Self::Error>;
}

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the connection file {path}: {reason}")]
    ConnectionFile { path: String, reason: String },
    #[error("cannot listen on {endpoint}: {source}")]
    Bind { endpoint: String, source: zmq::Error },
    #[error(transparent)]
    Socket(#[from] zmq::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
