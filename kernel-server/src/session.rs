//! The handle through which a language serves requests and produces output.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpgrp, getpid, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::capture::Capture;
use crate::network::Network;
use crate::shared::{Phase, Question, Shared, State};
use crate::{Body, Connection, Error, Language, Message, Parent, Request, Stream};

/// "Run all" sends its cells one after another, and the first may fail before the last has arrived. So the reply to
/// a failed cell waits until no request has come for this long, or at most for the limit.
const STRAGGLERS: Duration = Duration::from_millis(20);
const STRAGGLERS_LIMIT: Duration = Duration::from_secs(1);

pub struct Options {
    /// The content of `kernel_info_reply`, less its status and protocol version. It must be an object.
    pub info: Value,
    /// Stops the running request. Called on the network thread.
    pub interrupt: Box<dyn Fn() + Send>,
    /// Whether output to descriptors 1 and 2 goes to the clients.
    pub capture: bool,
    /// The id of a process that the kernel is not to outlive.
    pub launcher: Option<i32>,
    /// A request of more bytes is refused.
    pub longest: usize,
}

impl Options {
    /// For a kernel that has its process to itself: descriptors are captured, an interrupt is a SIGINT, and the
    /// process ends with the one that started it.
    pub fn for_process(info: Value) -> Self {
        let launcher = std::env::var("JPY_PARENT_PID").ok().and_then(|id| id.parse().ok()).filter(|id| *id > 1);
        let interrupt = Box::new(|| {
            // Children are interrupted too, as in a terminal, unless the group is somebody else's.
            let kill = if getpgrp() == getpid() { kill_process_group } else { kill_process };
            let _ = kill(getpid(), Signal::INT);
        });
        Self { info, interrupt, capture: true, launcher, longest: crate::MAX_MESSAGE_BYTES }
    }
}

/// A running server. Output may be produced from any thread.
pub struct Session {
    shared: Arc<Shared>,
    network: Mutex<Option<JoinHandle<()>>>,
}

impl Session {
    /// Binds the sockets. Kernel info is answered from now on; other requests wait for [`Self::serve`].
    pub fn start(connection: &Connection, options: Options) -> Result<Self, Error> {
        let shared = Arc::new(Shared::new(State::default())?);
        let capture = options.capture;
        let network = Network::bind(connection, options, shared.clone())?;
        shared.lock().outbox.capture = capture.then(Capture::start).transpose()?;
        let network = thread::Builder::new().name("jupyter".into()).spawn(|| network.run())?;
        Ok(Self { shared, network: Mutex::new(Some(network)) })
    }

    /// Hands requests to the language, in order, until a shutdown is asked for.
    pub fn serve<L: Language>(&self, language: &mut L) -> Result<(), L::Error> {
        loop {
            self.shared.language_bell.clear();
            let mut state = self.shared.lock();
            if state.phase != Phase::Serving {
                return Ok(());
            }
            let request = state.requests.pop_front();
            drop(state);
            match request {
                Some(request) => self.run(language, &request),
                None => language.wait(self.shared.language_bell.as_fd())?,
            }
        }
    }

    /// From inside a request: handles the comm messages that are waiting, ahead of any other requests.
    pub fn serve_comms(&self, language: &mut impl Language) {
        let comms = self.take_requests(|body| body.is_comm() || matches!(body, Body::CommInfoRequest { .. }));
        comms.iter().for_each(|request| self.run(language, request));
    }

    fn take_requests(&self, wanted: impl Fn(&Body) -> bool) -> Vec<Request> {
        let mut state = self.shared.lock();
        let (taken, left): (Vec<_>, Vec<_>) = state.requests.drain(..).partition(|request| wanted(&request.body));
        state.requests.extend(left);
        taken
    }

    fn run(&self, language: &mut impl Language, request: &Request) {
        let (outer, outer_capture) = self.shared.update(|state| {
            state.outbox.publish(Message::status(&request.parent, "busy"));
            let outer = state.running.replace((request.parent.clone(), request.identities.clone()));
            (outer, std::mem::replace(&mut state.outbox.capture_parent, request.parent.clone()))
        });
        let reply = language.handle(request);
        let stops = matches!(request.body, Body::ExecuteRequest { silent: false, stop_on_error: true, .. });
        let aborted = if stops && reply["status"] == "error" { self.take_queued_cells() } else { Vec::new() };
        self.shared.update(|state| {
            state.running = outer;
            state.outbox.reply(request, reply);
            state.finish(request);
            // What a child process writes between requests goes to the latest cell.
            if !matches!(request.body, Body::ExecuteRequest { silent: false, .. }) {
                state.outbox.capture_parent = outer_capture;
            }
            for request in &aborted {
                state.outbox.publish(Message::status(&request.parent, "busy"));
                state.outbox.reply(request, json!({ "status": "aborted" }));
                state.finish(request);
            }
        });
    }

    fn take_queued_cells(&self) -> Vec<Request> {
        let start = Instant::now();
        loop {
            let queued = self.shared.lock().requests.len();
            let now_queued = self.shared.wait_while(STRAGGLERS, |state| state.requests.len() == queued).requests.len();
            if now_queued == queued || start.elapsed() > STRAGGLERS_LIMIT {
                return self.take_requests(|body| matches!(body, Body::ExecuteRequest { .. }));
            }
        }
    }

    /// Sends a message to every client. Returns whether there is room for more: see [`Self::wait_for_room`].
    pub fn publish(&self, message: Message) -> bool {
        self.produce(|state| state.outbox.publish(message))
    }

    /// Adds text to a stream. Returns whether there is room for more: see [`Self::wait_for_room`].
    pub fn write(&self, parent: &Parent, stream: Stream, text: &str) -> bool {
        self.produce(|state| state.outbox.write(parent, stream, text))
    }

    fn produce(&self, output: impl FnOnce(&mut State)) -> bool {
        self.shared.update(|state| {
            if state.phase != Phase::Closed {
                output(state);
            }
            !state.congested()
        })
    }

    /// Waits for clients to catch up with the output, and says whether they have. Memory stays bounded as long as
    /// producers wait here whenever they are told that there is no room.
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        !self.shared.wait_while(timeout, |state| state.congested()).congested()
    }

    /// Asks the user of the running request for a line. `keep_waiting` is called often and may give up with an
    /// error. There is no answer if no request is running or the kernel is shutting down.
    pub fn input<E>(
        &self,
        prompt: &str,
        password: bool,
        mut keep_waiting: impl FnMut() -> Result<(), E>,
    ) -> Result<Option<String>, E> {
        self.shared.update(|state| {
            state.outbox.flush();
            state.outbox.changed = true;
            let content = json!({ "prompt": prompt, "password": password });
            state.question = state.running.clone().map(|(parent, client)| Question {
                client,
                parent,
                content,
                sent: false,
                answer: None,
            });
        });
        let open = |state: &mut State| {
            state.phase == Phase::Serving && state.question.as_ref().is_some_and(|question| question.answer.is_none())
        };
        let mut waited = Ok(());
        while waited.is_ok() && open(&mut self.shared.wait_while(Duration::from_millis(50), open)) {
            waited = keep_waiting();
        }
        let question = self.shared.lock().question.take();
        waited.map(|()| question.and_then(|question| question.answer))
    }

    /// Makes [`Self::serve`] return once the running request is answered.
    pub fn leave(&self) {
        self.shared.leave();
    }

    /// Sends what is left, closes the sockets and gives the descriptors back.
    pub fn close(&self) {
        let capture = self.shared.update(|state| {
            state.outbox.flush();
            state.outbox.changed = true;
            state.phase = Phase::Closed;
            state.outbox.capture.take()
        });
        if let Some(network) = self.network.lock().ok().and_then(|mut network| network.take()) {
            // A panic there has been reported already.
            let _ = network.join();
        }
        drop(capture);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}
