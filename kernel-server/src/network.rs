//! The thread that owns the sockets.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::{Value, json};
use zmq::{DONTWAIT, POLLIN, PollItem, Socket};

use crate::iopub::IoPub;
use crate::outbox::Outgoing;
use crate::request::Channel;
use crate::shared::{Phase, Shared};
use crate::wire::{self, Codec, Frames, Message, PROTOCOL_VERSION};
use crate::{Body, Connection, Error, Options, Request};

/// How long a kernel whose launcher has died is given to leave in good order.
const ORPHAN_GRACE: Duration = Duration::from_secs(3);
/// How soon a question is sent again to a client whose stdin socket has not connected yet.
const ASK_AGAIN: Duration = Duration::from_millis(20);

pub(crate) struct Network {
    shared: Arc<Shared>,
    codec: Codec,
    shell: Socket,
    control: Socket,
    stdin: Socket,
    heartbeat: Socket,
    iopub: IoPub,
    info: Value,
    longest: usize,
    interrupt: Box<dyn Fn() + Send>,
    /// Readable once the process that started this one has died.
    launcher: Option<OwnedFd>,
    /// The standard error of the process, from before it was captured.
    log: File,
}

impl Network {
    pub fn bind(connection: &Connection, options: Options, shared: Arc<Shared>) -> Result<Self, Error> {
        let context = zmq::Context::new();
        let router = |port| -> Result<Socket, Error> {
            let socket = context.socket(zmq::ROUTER)?;
            // A client that reconnects keeps its identity, and one may send many requests before it reads a reply.
            socket.set_router_handover(true)?;
            socket.set_sndhwm(1 << 16)?;
            connection.bind(&socket, port, options.longest)?;
            Ok(socket)
        };
        let iopub = IoPub::new(&context)?;
        connection.bind(&iopub.socket, connection.iopub_port, options.longest)?;
        let stdin = router(connection.stdin_port)?;
        stdin.set_router_mandatory(true)?;
        let mut info = options.info;
        info["status"] = "ok".into();
        info["protocol_version"] = PROTOCOL_VERSION.into();
        Ok(Self {
            shared,
            codec: Codec::new(&connection.key),
            shell: router(connection.shell_port)?,
            control: router(connection.control_port)?,
            heartbeat: router(connection.hb_port)?,
            stdin,
            iopub,
            info,
            longest: options.longest,
            interrupt: options.interrupt,
            // A launcher in another container cannot be seen from this one, and is not watched.
            launcher: options
                .launcher
                .and_then(Pid::from_raw)
                .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()),
            log: std::io::stderr().as_fd().try_clone_to_owned()?.into(),
        })
    }

    pub fn run(mut self) {
        loop {
            let closed = self.shared.lock().phase == Phase::Closed;
            let timeout = self.send();
            if closed && self.iopub.backlog() == 0 {
                return;
            }
            self.receive(timeout);
        }
    }

    /// Sends all that can be sent, and says how soon there will be more even if nothing happens.
    fn send(&mut self) -> Option<Duration> {
        let (outgoing, text_due) = {
            let mut state = self.shared.lock();
            state.backlog += state.outbox.weight();
            state.outbox.take()
        };
        for each in outgoing {
            match each {
                Outgoing::Broadcast(message) => self.iopub.push(&mut self.codec, message),
                Outgoing::Reply(channel, client, message) => {
                    self.iopub.send(&mut self.codec);
                    let frames = self.codec.encode(message);
                    send_to(self.socket(channel), client, frames);
                }
            }
        }
        self.iopub.send(&mut self.codec);

        let mut state = self.shared.lock();
        state.backlog = self.iopub.backlog();
        let mut ask_again = None;
        // What was printed before a question goes out before it.
        let flushed = state.outbox.weight() == 0;
        if let Some(question) = state.question.as_mut().filter(|question| !question.sent) {
            let message = Message::new("input_request", &question.parent, &question.content);
            question.sent = flushed && send_to(&self.stdin, question.client.clone(), self.codec.encode(message));
            ask_again = (!question.sent).then_some(ASK_AGAIN);
        }
        self.shared.progress.notify_all();
        let text_in = text_due.map(|due| due.saturating_duration_since(Instant::now()));
        [text_in, ask_again, self.iopub.retry_in()].into_iter().flatten().min()
    }

    /// Sleeps until something arrives, and deals with it.
    fn receive(&mut self, timeout: Option<Duration>) {
        let pipes = {
            // Left unread, full pipes make native code wait for slow clients too.
            let state = self.shared.lock();
            state.outbox.capture.as_ref().filter(|_| !state.congested()).map(|capture| capture.descriptors())
        };
        // A negative descriptor is never ready.
        let [stdout, stderr] = pipes.unwrap_or([-1; 2]);
        let launcher = self.launcher.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        let mut items = [
            self.control.as_poll_item(POLLIN),
            self.shell.as_poll_item(POLLIN),
            self.stdin.as_poll_item(POLLIN),
            self.heartbeat.as_poll_item(POLLIN),
            self.iopub.socket.as_poll_item(POLLIN),
            PollItem::from_fd(self.shared.network_bell.as_fd().as_raw_fd(), POLLIN),
            PollItem::from_fd(stdout, POLLIN),
            PollItem::from_fd(stderr, POLLIN),
            PollItem::from_fd(launcher, POLLIN),
        ];
        // This fails only when a signal arrives, and the caller comes straight back.
        let _ = zmq::poll(&mut items, timeout.map_or(-1, |time| time.as_micros().div_ceil(1000) as i64));
        let [control, shell, stdin, heartbeat, iopub, bell, stdout, stderr, orphaned] =
            items.map(|item| item.is_readable());

        if bell {
            self.shared.network_bell.clear();
        }
        if iopub {
            self.iopub.greet(&mut self.codec);
        }
        if stdout || stderr {
            self.shared.lock().outbox.gather_captured();
        }
        if heartbeat && let Ok(ping) = self.heartbeat.recv_multipart(DONTWAIT) {
            send_to(&self.heartbeat, ping, Frames::new());
        }
        for (is_ready, channel) in [(control, Channel::Control), (shell, Channel::Shell)] {
            if is_ready && let Some(request) = self.take(channel) {
                self.dispatch(request);
            }
        }
        if stdin
            && let Some(Request { body: Body::InputReply { value }, identities, .. }) = self.take(Channel::Stdin)
            && let Some(question) = self.shared.lock().question.as_mut().filter(|q| q.sent && q.client == identities)
        {
            question.answer = Some(value);
        }
        if orphaned {
            self.launcher = None;
            self.leave();
            std::thread::spawn(|| {
                std::thread::sleep(ORPHAN_GRACE);
                std::process::exit(1)
            });
        }
    }

    fn socket(&self, channel: Channel) -> &Socket {
        match channel {
            Channel::Shell => &self.shell,
            Channel::Control => &self.control,
            Channel::Stdin => &self.stdin,
        }
    }

    fn take(&mut self, channel: Channel) -> Option<Request> {
        let frames = self.socket(channel).recv_multipart(DONTWAIT).ok()?;
        let request = self.codec.decode(frames).and_then(|message| Request::parse(message, channel, self.longest));
        request.inspect_err(|why| self.log_refusal(why)).ok()
    }

    fn log_refusal(&self, why: &str) {
        let _ = writeln!(&self.log, "kernel: refused a message: {why}");
    }

    /// Answers a request that needs no language, or else queues it.
    fn dispatch(&mut self, request: Request) {
        let content = match (&request.body, request.channel) {
            (Body::KernelInfoRequest {}, _) => self.info.clone(),
            (Body::InterruptRequest {}, _) => {
                self.interrupt_if_running();
                json!({ "status": "ok" })
            }
            (Body::ShutdownRequest { restart }, _) => json!({ "status": "ok", "restart": restart }),
            (Body::Invalid(why), _) => {
                self.log_refusal(why);
                Request::failure("InvalidRequest", why)
            }
            (Body::InputReply { .. }, _) => return self.log_refusal("an input_reply belongs on the stdin channel"),
            (_, channel) => {
                // What comes on the control channel does not wait behind cells.
                let requests = &mut self.shared.lock().requests;
                let place = requests.partition_point(|it| channel == Channel::Shell || it.channel == Channel::Control);
                requests.insert(place, request);
                return self.shared.language_bell.ring();
            }
        };
        let leaving = matches!(request.body, Body::ShutdownRequest { .. });
        let mut state = self.shared.lock();
        state.outbox.publish(Message::status(&request.parent, "busy"));
        state.outbox.reply(&request, content.clone());
        if leaving {
            state.outbox.publish(Message::new("shutdown_reply", &request.parent, &content));
        }
        state.finish(&request);
        drop(state);
        if leaving {
            self.leave();
        }
    }

    fn interrupt_if_running(&self) {
        if self.shared.lock().running.is_some() {
            (self.interrupt)();
        }
    }

    fn leave(&self) {
        self.shared.leave();
        self.interrupt_if_running();
    }
}

/// Whether the socket took the message. It does not if the client has gone.
fn send_to(socket: &Socket, client: Frames, message: Frames) -> bool {
    wire::send(socket, client.iter().chain(&message).map(Vec::as_slice))
}
