//! Joins the kernel server to `fieldnote.jupyter`, which runs the cells.

mod json;

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use fieldnote_kernel_server as server;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use server::{Connection, Language, MAX_MESSAGE_BYTES, Message, Options, Request, Session, Stream};

/// How often a writer that is waiting for a slow client looks for an interrupt.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The header of the request that output belongs to.
#[pyclass(frozen, module = "fieldnote._core")]
struct Parent(server::Parent);

#[pymethods]
impl Parent {
    #[new]
    fn new(header: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(server::Parent::new(json::to_bytes(header, &mut { MAX_MESSAGE_BYTES })?)))
    }
}

/// A Python object with the methods `handle` and `wait`.
struct Kernel<'py>(Bound<'py, PyAny>);

impl Language for Kernel<'_> {
    type Error = PyErr;

    fn handle(&mut self, request: &Request) -> serde_json::Value {
        let py = self.0.py();
        let message = serde_json::to_string(request).expect("a request holds only JSON values");
        let buffers: Vec<_> = request.buffers.iter().map(|buffer| PyBytes::new(py, buffer)).collect();
        let reply = self.0.call_method1("handle", (message, buffers, Parent(request.parent.clone())));
        reply.and_then(|reply| json::to_value(&reply)).unwrap_or_else(|error| {
            let name = error.get_type(py).name().map(|name| name.to_string()).unwrap_or_default();
            Request::failure(&name, &error.value(py).to_string())
        })
    }

    fn wait(&mut self, ready: BorrowedFd<'_>) -> PyResult<()> {
        self.0.call_method1("wait", (ready.as_raw_fd(),)).map(drop)
    }
}

/// The sockets of a Jupyter kernel. Making one takes over descriptors 1 and 2.
#[pyclass(frozen, module = "fieldnote._core")]
struct KernelServer(Session);

impl KernelServer {
    fn wait_for_room(&self, py: Python<'_>, mut room: bool) -> PyResult<()> {
        while !room {
            py.check_signals()?;
            room = py.detach(|| self.0.wait_for_room(SIGNAL_CHECK));
        }
        Ok(())
    }
}

#[pymethods]
impl KernelServer {
    #[new]
    fn new(connection_file: PathBuf, info: &Bound<'_, PyAny>) -> PyResult<Self> {
        let options = Options::for_process(json::to_value(info)?);
        let session = Connection::read(&connection_file).and_then(|connection| Session::start(&connection, options));
        session.map(Self).map_err(|error| PyOSError::new_err(error.to_string()))
    }

    fn serve(&self, kernel: Bound<'_, PyAny>) -> PyResult<()> {
        self.0.serve(&mut Kernel(kernel))
    }

    fn serve_comms(&self, kernel: Bound<'_, PyAny>) {
        self.0.serve_comms(&mut Kernel(kernel));
    }

    fn publish(
        &self,
        parent: &Parent,
        kind: String,
        content: &Bound<'_, PyAny>,
        metadata: &Bound<'_, PyAny>,
        buffers: Vec<Bound<'_, PyBytes>>,
    ) -> PyResult<()> {
        let room = &mut { MAX_MESSAGE_BYTES };
        json::spend(room, buffers.iter().map(|buffer| buffer.as_bytes().len()).sum()).map_err(json::refusal)?;
        let message = Message {
            kind,
            parent: parent.0.clone(),
            metadata: json::to_bytes(metadata, room)?,
            content: json::to_bytes(content, room)?,
            buffers: buffers.iter().map(|buffer| buffer.as_bytes().to_vec()).collect(),
        };
        self.wait_for_room(content.py(), self.0.publish(message))
    }

    fn write(&self, parent: &Parent, descriptor: u8, text: &Bound<'_, PyString>) -> PyResult<()> {
        let stream = if descriptor == 1 { Stream::Stdout } else { Stream::Stderr };
        self.wait_for_room(text.py(), self.0.write(&parent.0, stream, &text.to_string_lossy()))
    }

    fn input(&self, py: Python<'_>, prompt: &str, password: bool) -> PyResult<Option<String>> {
        py.detach(|| self.0.input(prompt, password, || Python::attach(|py| py.check_signals())))
    }

    fn leave(&self) {
        self.0.leave();
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Parent>()?;
    module.add_class::<KernelServer>()
}
