//! The connection file, in which whoever starts a kernel says where it is to listen.

use std::path::Path;

use serde::Deserialize;

use crate::Error;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Tcp,
    Ipc,
}

#[derive(Default, Deserialize)]
enum Scheme {
    #[default]
    #[serde(rename = "hmac-sha256")]
    HmacSha256,
}

#[derive(Deserialize)]
pub struct Connection {
    transport: Transport,
    ip: String,
    pub(crate) shell_port: u16,
    pub(crate) control_port: u16,
    pub(crate) stdin_port: u16,
    pub(crate) iopub_port: u16,
    pub(crate) hb_port: u16,
    /// An empty key turns signing off.
    pub(crate) key: String,
    /// Read only so that any other scheme is refused.
    #[serde(default, rename = "signature_scheme")]
    _scheme: Scheme,
}

impl Connection {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let refuse = |reason| Error::ConnectionFile { path: path.display().to_string(), reason };
        let text = std::fs::read_to_string(path).map_err(|error| refuse(error.to_string()))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| refuse(error.to_string()))
    }

    pub(crate) fn bind(&self, socket: &zmq::Socket, port: u16, longest: usize) -> Result<(), Error> {
        let endpoint = match self.transport {
            Transport::Tcp => format!("tcp://{}:{port}", self.ip),
            Transport::Ipc => format!("ipc://{}-{port}", self.ip),
        };
        socket.set_ipv6(self.ip.contains(':'))?;
        // Long enough for last words to leave, short enough that a stalled client cannot hold up the exit.
        socket.set_linger(500)?;
        // A message that is too long is read, so that it can be refused in words. Far longer, it ends the connection.
        socket.set_maxmsgsize(2 * longest as i64)?;
        socket.bind(&endpoint).map_err(|source| Error::Bind { endpoint, source })
    }
}
