//! Messages as signed lists of frames.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

pub(crate) const PROTOCOL_VERSION: &str = "5.4";
const DELIMITER: &[u8] = b"<IDS|MSG>";
/// How many signatures are remembered in order to refuse replays.
const REMEMBERED: usize = 1 << 14;

pub(crate) type Frames = Vec<Vec<u8>>;

/// Whether the socket took the frames. It takes all or none, and never blocks.
pub(crate) fn send<'a>(socket: &zmq::Socket, frames: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut frames = frames.peekable();
    while let Some(frame) = frames.next() {
        let flags = zmq::DONTWAIT | if frames.peek().is_some() { zmq::SNDMORE } else { 0 };
        while let Err(error) = socket.send(frame, flags) {
            if error != zmq::Error::EINTR {
                return false;
            }
        }
    }
    true
}

/// The header of the request that caused a message, in the client's own bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parent {
    header: Arc<[u8]>,
    /// Whether the request asked that none of its output be shown.
    pub(crate) silent: bool,
}

impl Parent {
    pub fn new(header: Vec<u8>) -> Self {
        Self { header: header.into(), silent: false }
    }
}

impl Default for Parent {
    fn default() -> Self {
        Self::new(b"{}".to_vec())
    }
}

/// A message on its way out. `metadata` and `content` are JSON objects.
pub struct Message {
    pub kind: String,
    pub parent: Parent,
    pub metadata: Vec<u8>,
    pub content: Vec<u8>,
    pub buffers: Vec<Vec<u8>>,
}

impl Message {
    pub fn new(kind: impl Into<String>, parent: &Parent, content: &Value) -> Self {
        let content = content.to_string().into_bytes();
        Self { kind: kind.into(), parent: parent.clone(), metadata: b"{}".to_vec(), content, buffers: Vec::new() }
    }

    pub(crate) fn status(parent: &Parent, state: &str) -> Self {
        Self::new("status", parent, &json!({ "execution_state": state }))
    }

    /// Whether this is something that a cell shows, as opposed to a status, a reply or a comm's message.
    pub(crate) fn is_output(&self) -> bool {
        ["display_data", "update_display_data", "clear_output", "execute_result", "error"].contains(&&*self.kind)
    }

    /// About how much memory the message takes while it is queued.
    pub(crate) fn weight(&self) -> usize {
        1024 + self.metadata.len() + self.content.len() + self.buffers.iter().map(Vec::len).sum::<usize>()
    }
}

/// A message whose signature was right. Its parts are not parsed yet.
pub(crate) struct Received {
    pub identities: Frames,
    pub header: Vec<u8>,
    pub metadata: Vec<u8>,
    pub content: Vec<u8>,
    pub buffers: Frames,
}

pub(crate) struct Codec {
    key: Option<Hmac<Sha256>>,
    session: String,
    sent: u64,
    seen: HashSet<Vec<u8>>,
    seen_in_order: VecDeque<Vec<u8>>,
}

impl Codec {
    pub fn new(key: &str) -> Self {
        let key = (!key.is_empty()).then(|| Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes any key length"));
        let session = format!("{:032x}", fastrand::u128(..));
        Self { key, session, sent: 0, seen: HashSet::new(), seen_in_order: VecDeque::new() }
    }

    fn digest(&self, parts: &[Vec<u8>]) -> Option<Hmac<Sha256>> {
        Some(parts.iter().fold(self.key.clone()?, Mac::chain_update))
    }

    /// The frames from the delimiter on.
    pub fn encode(&mut self, message: Message) -> Frames {
        self.sent += 1;
        let header = json!({
            "msg_id": format!("{}_{}", self.session, self.sent),
            "msg_type": message.kind,
            "session": self.session,
            "username": "kernel",
            "date": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            "version": PROTOCOL_VERSION,
        });
        let parts =
            [header.to_string().into_bytes(), message.parent.header.to_vec(), message.metadata, message.content];
        let signature = self.digest(&parts).map(|mac| hex::encode(mac.finalize().into_bytes())).unwrap_or_default();
        [DELIMITER.to_vec(), signature.into_bytes()].into_iter().chain(parts).chain(message.buffers).collect()
    }

    pub fn decode(&mut self, mut frames: Frames) -> Result<Received, &'static str> {
        let start = frames.iter().position(|frame| frame == DELIMITER).ok_or("it has no delimiter")?;
        let buffers = frames.split_off(frames.len().min(start + 6));
        let [_, signature, parts @ ..] = <[_; 6]>::try_from(frames.split_off(start)).or(Err("it is incomplete"))?;
        if let Some(mac) = self.digest(&parts) {
            let signature = hex::decode(signature).unwrap_or_default();
            mac.verify_slice(&signature).or(Err("its signature is wrong"))?;
            self.remember(signature)?;
        }
        let [header, _parent, metadata, content] = parts;
        Ok(Received { identities: frames, header, metadata, content, buffers })
    }

    fn remember(&mut self, signature: Vec<u8>) -> Result<(), &'static str> {
        if !self.seen.insert(signature.clone()) {
            return Err("it was received before");
        }
        self.seen_in_order.push_back(signature);
        if self.seen.len() > REMEMBERED
            && let Some(oldest) = self.seen_in_order.pop_front()
        {
            self.seen.remove(&oldest);
        }
        Ok(())
    }
}
