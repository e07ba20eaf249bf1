//! The output socket, with a queue for each client.
//!
//! A plain publisher either drops messages for a slow subscriber or blocks everyone on it. Here each connection is
//! subscribed to a topic of its own, so a full pipe fails that client's send alone and the message waits in its
//! queue. A client that is reading slows the program to its pace and loses nothing. One that has stalled holds
//! nobody up; once it is too far behind it loses its oldest output, but not the statuses that it will wait for.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::wire::{self, Codec, Frames, Message, Parent};

/// A client that has taken nothing for this long has stalled.
const PATIENCE: Duration = Duration::from_secs(1);
/// How many bytes are kept for a stalled client.
const KEPT: usize = 64 << 20;
/// How many messages libzmq itself holds for a client, whatever their size.
const PIPE_LENGTH: i32 = 32;

struct Packet {
    frames: Frames,
    parent: Parent,
    weight: usize,
    essential: bool,
}

impl Packet {
    fn new(codec: &mut Codec, message: Message) -> Arc<Self> {
        let essential = matches!(message.kind.as_str(), "status" | "error");
        Arc::new(Self {
            parent: message.parent.clone(),
            weight: message.weight(),
            essential,
            frames: codec.encode(message),
        })
    }
}

#[derive(Default)]
struct Client {
    queue: VecDeque<Arc<Packet>>,
    weight: usize,
    refusing_since: Option<Instant>,
}

impl Client {
    fn push(&mut self, packet: Arc<Packet>) {
        self.weight += packet.weight;
        self.queue.push_back(packet);
    }

    fn stalled(&self) -> bool {
        self.refusing_since.is_some_and(|since| since.elapsed() > PATIENCE)
    }

    fn send(&mut self, socket: &zmq::Socket, topic: &[u8]) {
        while let Some(packet) = self.queue.front() {
            let frames = std::iter::once(topic).chain(packet.frames.iter().map(Vec::as_slice));
            if !wire::send(socket, frames) {
                self.refusing_since.get_or_insert_with(Instant::now);
                return;
            }
            self.weight -= packet.weight;
            self.refusing_since = None;
            self.queue.pop_front();
        }
    }

    /// Halves the queue, oldest first, and says so in place of what was lost.
    fn shed(&mut self, codec: &mut Codec) {
        let mut last = Parent::default();
        for spare_essential in [true, false] {
            self.queue.retain(|packet| {
                let keep = self.weight <= KEPT / 2 || (spare_essential && packet.essential);
                if !keep {
                    self.weight -= packet.weight;
                    last = packet.parent.clone();
                }
                keep
            });
        }
        let notice = json!({ "name": "stderr", "text": "Some output was dropped: this client had stopped reading.\n" });
        let notice = Packet::new(codec, Message::new("stream", &last, &notice));
        self.weight += notice.weight;
        let place = self.queue.iter().position(|packet| !packet.essential && packet.parent == last);
        self.queue.insert(place.unwrap_or(0), notice);
    }
}

pub(crate) struct IoPub {
    pub socket: zmq::Socket,
    /// By topic. libzmq does not say which client has left, so its entry stays, sending into nothing, until
    /// another connection gets its descriptor or the last one closes.
    clients: HashMap<Vec<u8>, Client>,
    subscriptions: usize,
    /// Until anything is published, whoever connects is told that the kernel is starting.
    is_starting: bool,
}

impl IoPub {
    pub fn new(context: &zmq::Context) -> zmq::Result<Self> {
        let mut socket = context.socket(zmq::XPUB)?;
        socket.set_sndhwm(PIPE_LENGTH)?;
        for option in [zmq_sys::ZMQ_XPUB_MANUAL, zmq_sys::ZMQ_XPUB_NODROP] {
            let on: &[u8] = &1_i32.to_ne_bytes();
            // SAFETY: the socket is open, and libzmq copies the `int` that both options take. `zmq` wraps neither.
            if unsafe { zmq_sys::zmq_setsockopt(socket.as_mut_ptr(), option as i32, on.as_ptr().cast(), on.len()) } != 0
            {
                return Err(zmq::Error::EINVAL);
            }
        }
        Ok(Self { socket, clients: HashMap::new(), subscriptions: 0, is_starting: true })
    }

    /// Takes note of clients that have come or gone.
    pub fn greet(&mut self, codec: &mut Codec) {
        while let Ok(mut event) = self.socket.recv_msg(zmq::DONTWAIT) {
            let descriptor = event.gets("__fd").unwrap_or_default().to_owned();
            match event.split_first() {
                Some((1, wanted)) => {
                    // The client filters too, so its topic has to start with what it asked for.
                    let topic = [wanted, b"kernel.", descriptor.as_bytes(), b"."].concat();
                    if self.socket.set_subscribe(&topic).is_ok() {
                        let content = json!({ "subscription": String::from_utf8_lossy(wanted) });
                        let mut client = Client::default();
                        client.push(Packet::new(codec, Message::new("iopub_welcome", &Parent::default(), &content)));
                        if self.is_starting {
                            client.push(Packet::new(codec, Message::status(&Parent::default(), "starting")));
                        }
                        self.clients.insert(topic, client);
                        self.subscriptions += 1;
                    }
                }
                Some((0, _)) => {
                    self.subscriptions = self.subscriptions.saturating_sub(1);
                    if self.subscriptions == 0 {
                        self.clients.clear();
                    }
                }
                _ => {}
            }
        }
    }

    pub fn push(&mut self, codec: &mut Codec, message: Message) {
        let packet = Packet::new(codec, message);
        self.is_starting = false;
        self.clients.values_mut().for_each(|client| client.push(packet.clone()));
    }

    /// Sends each client as much as it will take.
    pub fn send(&mut self, codec: &mut Codec) {
        for (topic, client) in &mut self.clients {
            client.send(&self.socket, topic);
            if client.weight > KEPT && client.stalled() {
                client.shed(codec);
            }
        }
    }

    /// How many bytes the slowest client that is still reading has yet to take.
    pub fn backlog(&self) -> usize {
        self.clients.values().filter(|client| !client.stalled()).map(|client| client.weight).max().unwrap_or(0)
    }

    /// How soon to call [`Self::send`] again. A publisher cannot be polled for room in one pipe.
    pub fn retry_in(&self) -> Option<Duration> {
        let waiting = self.clients.values().filter(|client| !client.queue.is_empty());
        waiting.map(|client| Duration::from_millis(if client.stalled() { 200 } else { 1 })).min()
    }
}
