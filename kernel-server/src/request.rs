//! What clients ask for. Defaults are filled in here, once, so that a language sees complete requests.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::wire::{Frames, Parent, Received};

type Object = Map<String, Value>;

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Shell,
    Control,
    Stdin,
}

/// A request's type and content.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "msg_type", content = "content", rename_all = "snake_case")]
pub enum Body {
    ExecuteRequest {
        code: String,
        #[serde(default)]
        silent: bool,
        #[serde(default = "yes")]
        store_history: bool,
        #[serde(default)]
        user_expressions: Object,
        #[serde(default)]
        allow_stdin: bool,
        #[serde(default = "yes")]
        stop_on_error: bool,
    },
    CompleteRequest {
        code: String,
        cursor_pos: Option<usize>,
    },
    InspectRequest {
        code: String,
        cursor_pos: Option<usize>,
        #[serde(default)]
        detail_level: u8,
    },
    IsCompleteRequest {
        code: String,
    },
    HistoryRequest {
        hist_access_type: String,
        #[serde(default)]
        output: bool,
        #[serde(default = "yes")]
        raw: bool,
        #[serde(default)]
        session: i64,
        #[serde(default)]
        start: i64,
        stop: Option<i64>,
        n: Option<u64>,
        pattern: Option<String>,
        #[serde(default)]
        unique: bool,
    },
    CommInfoRequest {
        target_name: Option<String>,
    },
    CommOpen {
        comm_id: String,
        target_name: String,
        #[serde(default)]
        data: Object,
    },
    CommMsg {
        comm_id: String,
        #[serde(default)]
        data: Object,
    },
    CommClose {
        comm_id: String,
        #[serde(default)]
        data: Object,
    },
    // The server answers the rest itself.
    KernelInfoRequest {},
    InterruptRequest {},
    ShutdownRequest {
        #[serde(default)]
        restart: bool,
    },
    InputReply {
        value: String,
    },
    /// A type that is unknown, or content that does not fit its type.
    #[serde(skip)]
    Invalid(String),
}

impl Body {
    fn parse(kind: &str, content: &[u8]) -> serde_json::Result<Self> {
        let mut content: Object = serde_json::from_slice(content)?;
        content.retain(|_, value| !value.is_null());
        let tagged = Object::from_iter([("msg_type".into(), kind.into()), ("content".into(), content.into())]);
        serde_json::from_value(tagged.into())
    }

    pub(crate) fn is_comm(&self) -> bool {
        matches!(self, Self::CommOpen { .. } | Self::CommMsg { .. } | Self::CommClose { .. })
    }
}

/// Serialises to the dictionary by which Jupyter's libraries know a message, without its buffers.
#[derive(Serialize)]
pub struct Request {
    header: Object,
    metadata: Object,
    #[serde(flatten)]
    pub body: Body,
    #[serde(skip)]
    pub buffers: Frames,
    /// The parent of whatever this request causes.
    #[serde(skip)]
    pub parent: Parent,
    #[serde(skip)]
    pub(crate) identities: Frames,
    #[serde(skip)]
    pub(crate) channel: Channel,
    #[serde(skip)]
    kind: String,
}

impl Request {
    pub(crate) fn parse(message: Received, channel: Channel, longest: usize) -> Result<Self, &'static str> {
        let header: Object = serde_json::from_slice(&message.header).or(Err("its header is not a JSON object"))?;
        let kind = header.get("msg_type").and_then(Value::as_str).ok_or("its header has no msg_type")?.to_owned();
        let bytes: usize = message.buffers.iter().chain([&message.metadata, &message.content]).map(Vec::len).sum();
        let body = if bytes > longest {
            Body::Invalid(format!("{kind}: it has {bytes} bytes, and a message may have {longest} at most"))
        } else {
            Body::parse(&kind, &message.content).unwrap_or_else(|why| Body::Invalid(format!("{kind}: {why}")))
        };
        let mut parent = Parent::new(message.header);
        parent.silent = matches!(body, Body::ExecuteRequest { silent: true, .. });
        Ok(Self {
            header,
            metadata: serde_json::from_slice(&message.metadata).unwrap_or_default(),
            body,
            buffers: message.buffers,
            parent,
            channel,
            identities: message.identities,
            kind,
        })
    }

    /// The type of the reply, if one is expected.
    pub(crate) fn reply_kind(&self) -> Option<String> {
        self.kind.strip_suffix("_request").map(|stem| format!("{stem}_reply"))
    }

    /// The content of a reply that reports a failure.
    pub fn failure(name: &str, reason: &str) -> Value {
        json!({ "status": "error", "ename": name, "evalue": reason, "traceback": [] })
    }
}
