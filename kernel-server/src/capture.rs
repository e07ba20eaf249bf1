//! Catches what native code and child processes write to descriptors 1 and 2.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::{dup2_stderr, dup2_stdout};

use crate::Stream;

/// A pipe's default capacity, so one read takes all that has been written.
const CAPACITY: usize = 1 << 16;

struct Pipe {
    stream: Stream,
    reader: PipeReader,
    /// Keeps the pipe from reporting its end for ever if the program closes the descriptor.
    _writer: OwnedFd,
    original: OwnedFd,
    /// The first bytes of a character whose last ones are still to come.
    partial: Vec<u8>,
}

fn redirect(stream: Stream, to: impl AsFd) -> io::Result<()> {
    Ok(if stream == Stream::Stdout { dup2_stdout(to) } else { dup2_stderr(to) }?)
}

impl Pipe {
    fn open(stream: Stream, current: impl AsFd) -> io::Result<Self> {
        let original = current.as_fd().try_clone_to_owned()?;
        let (reader, writer) = io::pipe()?;
        redirect(stream, &writer)?;
        Ok(Self { stream, reader, _writer: writer.into(), original, partial: Vec::new() })
    }

    fn read(&mut self) -> String {
        let mut bytes = std::mem::take(&mut self.partial);
        let start = bytes.len();
        bytes.resize(start + CAPACITY, 0);
        let count = self.reader.read(&mut bytes[start..]).unwrap_or(0);
        bytes.truncate(start + count);
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) {
            self.partial = bytes.split_off(bytes.len() - tail.len());
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // Nowhere is left to report a failure to.
        let _ = redirect(self.stream, &self.original);
    }
}

/// Holds the descriptors until it is dropped.
pub(crate) struct Capture([Pipe; 2]);

impl Capture {
    pub fn start() -> io::Result<Self> {
        Ok(Self([Pipe::open(Stream::Stdout, io::stdout())?, Pipe::open(Stream::Stderr, io::stderr())?]))
    }

    /// Readable when [`Self::take`] has something to give.
    pub fn descriptors(&self) -> [RawFd; 2] {
        self.0.each_ref().map(|pipe| pipe.reader.as_raw_fd())
    }

    /// What was written since the last call. Never blocks.
    pub fn take(&mut self) -> Vec<(Stream, String)> {
        let mut polled = self.0.each_ref().map(|pipe| PollFd::new(&pipe.reader, PollFlags::IN));
        while poll(&mut polled, Some(&Timespec::default())) == Err(rustix::io::Errno::INTR) {}
        let ready = polled.map(|each| each.revents().contains(PollFlags::IN));
        self.0.iter_mut().zip(ready).filter(|(_, ready)| *ready).map(|(pipe, _)| (pipe.stream, pipe.read())).collect()
    }
}
