//! Everything that waits for the network thread, in the order in which it happened.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use crate::Request;
use crate::capture::Capture;
use crate::request::Channel;
use crate::wire::{Frames, Message, Parent};

/// Text is gathered for this long, or up to this size, so that a print in a loop is not a message each time.
const GATHER_FOR: Duration = Duration::from_millis(25);
const GATHER_UP_TO: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

pub(crate) enum Outgoing {
    Broadcast(Message),
    Reply(Channel, Frames, Message),
}

struct Gathered {
    parent: Parent,
    stream: Stream,
    text: String,
    due: Instant,
}

#[derive(Default)]
pub(crate) struct Outbox {
    pub capture: Option<Capture>,
    /// The request that captured output belongs to.
    pub capture_parent: Parent,
    queue: Vec<Outgoing>,
    weight: usize,
    gathered: Option<Gathered>,
    /// What the language last said of its counter.
    execution_count: u64,
    /// Whether the network thread has something new to send, or a new time to wake at.
    pub changed: bool,
}

impl Outbox {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn write(&mut self, parent: &Parent, stream: Stream, text: &str) {
        self.gather_captured();
        self.gather(parent, stream, text);
    }

    pub fn publish(&mut self, message: Message) {
        if !(message.parent.silent && message.is_output()) {
            self.push(Outgoing::Broadcast(message));
        }
    }

    pub fn reply(&mut self, request: &Request, mut content: Value) {
        let Some(kind) = request.reply_kind() else { return };
        // Even a cell that was refused or aborted is told the counter.
        if let ("execute_reply", Some(content)) = (&*kind, content.as_object_mut()) {
            let count = content.entry("execution_count").or_insert(self.execution_count.into());
            self.execution_count = count.as_u64().unwrap_or(self.execution_count);
        }
        let message = Message::new(kind, &request.parent, &content);
        self.push(Outgoing::Reply(request.channel, request.identities.clone(), message));
    }

    /// Queues all text written so far, by whatever means.
    pub fn flush(&mut self) {
        self.gather_captured();
        self.queue_gathered();
    }

    pub fn gather_captured(&mut self) {
        for (stream, text) in self.capture.as_mut().map(Capture::take).unwrap_or_default() {
            self.gather(&self.capture_parent.clone(), stream, &text);
        }
    }

    /// Takes what is ready to be sent, and says when more will be.
    pub fn take(&mut self) -> (Vec<Outgoing>, Option<Instant>) {
        if self.gathered.as_ref().is_some_and(|gathered| gathered.due <= Instant::now()) {
            self.queue_gathered();
        }
        (self.weight, self.changed) = (0, false);
        (std::mem::take(&mut self.queue), self.gathered.as_ref().map(|gathered| gathered.due))
    }

    fn push(&mut self, outgoing: Outgoing) {
        self.flush();
        self.enqueue(outgoing);
    }

    fn enqueue(&mut self, outgoing: Outgoing) {
        let (Outgoing::Broadcast(message) | Outgoing::Reply(_, _, message)) = &outgoing;
        self.weight += message.weight();
        self.changed |= self.queue.is_empty();
        self.queue.push(outgoing);
    }

    fn gather(&mut self, parent: &Parent, stream: Stream, mut text: &str) {
        while !text.is_empty() && !parent.silent {
            let continues = |g: &Gathered| g.stream == stream && g.parent == *parent && g.text.len() < GATHER_UP_TO;
            if !self.gathered.as_ref().is_some_and(continues) {
                self.queue_gathered();
                self.changed = true;
            }
            let (piece, rest) = text.split_at(text.floor_char_boundary(GATHER_UP_TO));
            let due = || Instant::now() + GATHER_FOR;
            let start = || Gathered { parent: parent.clone(), stream, text: String::new(), due: due() };
            self.gathered.get_or_insert_with(start).text.push_str(piece);
            text = rest;
        }
    }

    fn queue_gathered(&mut self) {
        if let Some(Gathered { parent, stream, text, .. }) = self.gathered.take() {
            let message = Message::new("stream", &parent, &json!({ "name": stream, "text": text }));
            self.enqueue(Outgoing::Broadcast(message));
        }
    }
}
