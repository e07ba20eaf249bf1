//! A scripted client on real sockets, and a toy language for the server to run.

use std::convert::Infallible;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fieldnote_kernel_server::{Body, Connection, Language, Message, Options, Request, Session, Stream};
use hmac::{Hmac, KeyInit, Mac};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};

pub const KEY: &str = "secret";

/// Cells are `print TEXT`, `flood COUNT BYTES`, `ask`, `spin` or `fail`. The reply repeats the request.
struct Toy {
    session: Arc<Session>,
    interrupted: Arc<AtomicBool>,
}

impl Language for Toy {
    type Error = Infallible;

    fn handle(&mut self, request: &Request) -> Value {
        let print = |text: &str| self.session.write(&request.parent, Stream::Stdout, text);
        let code = if let Body::ExecuteRequest { code, .. } = &request.body { code } else { "" };
        match code.split(' ').collect::<Vec<_>>()[..] {
            ["print", text] => _ = print(text),
            ["ask"] => _ = print(&self.session.input("? ", false, || Ok::<_, ()>(())).unwrap().unwrap()),
            ["flood", count, bytes] => {
                let filler = vec![0; bytes.parse().unwrap()];
                for index in 0..count.parse::<u32>().unwrap() {
                    let mut message = Message::new("display_data", &request.parent, &json!({ "index": index }));
                    message.buffers.push(filler.clone());
                    self.session.publish(message);
                    while !self.session.wait_for_room(Duration::from_secs(1)) {}
                }
            }
            ["spin"] => {
                print("spinning");
                while !self.interrupted.swap(false, Ordering::SeqCst) {
                    thread::sleep(Duration::from_millis(1));
                }
                return Request::failure("Interrupted", "");
            }
            ["fail"] => return json!({ "status": "error", "execution_count": 7 }),
            _ => {}
        }
        json!({ "status": "ok", "request": request })
    }

    fn wait(&mut self, ready: BorrowedFd<'_>) -> Result<(), Infallible> {
        let _ = poll(&mut [PollFd::new(&ready, PollFlags::IN)], None);
        Ok(())
    }
}

pub struct Kernel {
    folder: PathBuf,
    pub session: Arc<Session>,
    interrupted: Arc<AtomicBool>,
}

impl Kernel {
    /// A server with no language yet.
    pub fn bind() -> Self {
        let folder = std::env::temp_dir().join(format!("kernel-{:x}", fastrand::u64(..)));
        std::fs::create_dir(&folder).unwrap();
        let file = json!({
            "transport": "ipc", "ip": folder.join("port"), "key": KEY,
            "shell_port": 1, "control_port": 2, "stdin_port": 3, "iopub_port": 4, "hb_port": 5,
        });
        std::fs::write(folder.join("kernel.json"), file.to_string()).unwrap();
        let interrupted = Arc::new(AtomicBool::new(false));
        let flag = interrupted.clone();
        let interrupt = Box::new(move || flag.store(true, Ordering::SeqCst));
        let info = json!({ "implementation": "toy" });
        let options = Options { info, interrupt, capture: false, launcher: None, longest: 10_000 };
        let session = Session::start(&Connection::read(&folder.join("kernel.json")).unwrap(), options).unwrap();
        Self { folder, session: Arc::new(session), interrupted }
    }

    pub fn serve(&self) -> JoinHandle<()> {
        let mut toy = Toy { session: self.session.clone(), interrupted: self.interrupted.clone() };
        thread::spawn(move || toy.session.clone().serve(&mut toy).unwrap())
    }

    pub fn start() -> Self {
        let kernel = Self::bind();
        kernel.serve();
        kernel
    }

    /// A client that has been welcomed.
    pub fn connect(&self) -> Client {
        let (context, identity) = (zmq::Context::new(), fastrand::u64(..).to_string());
        let connect = |kind, port| {
            let socket = context.socket(kind).unwrap();
            socket.set_identity(identity.as_bytes()).unwrap();
            socket.set_rcvtimeo(60_000).unwrap();
            socket.set_rcvhwm(8).unwrap();
            socket.set_linger(0).unwrap();
            socket.connect(&format!("ipc://{}-{port}", self.folder.join("port").display())).unwrap();
            Channel(socket)
        };
        let [shell, control, stdin] = [1, 2, 3].map(|port| connect(zmq::DEALER, port));
        let client = Client { shell, control, stdin, iopub: connect(zmq::SUB, 4), heartbeat: connect(zmq::REQ, 5).0 };
        client.iopub.0.set_subscribe(b"").unwrap();
        assert_eq!(client.iopub.receive().kind, "iopub_welcome");
        client
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.session.leave();
        self.session.close();
        std::fs::remove_dir_all(&self.folder).unwrap();
    }
}

fn signature(key: &str, parts: &[Vec<u8>]) -> Vec<u8> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).unwrap().chain_update(parts.concat());
    hex::encode(mac.finalize().into_bytes()).into_bytes()
}

pub fn frames(key: &str, header: &str, content: &str) -> Vec<Vec<u8>> {
    let parts = [header, "{}", "{}", content].map(|part| part.as_bytes().to_vec());
    [b"<IDS|MSG>".to_vec(), signature(key, &parts)].into_iter().chain(parts).collect()
}

pub fn header(kind: &str) -> String {
    format!(r#"{{ "msg_type":  "{kind}", "msg_id": "{}" }}"#, fastrand::u64(..))
}

#[derive(Debug)]
pub struct Heard {
    pub kind: String,
    pub parent: String,
    pub content: Value,
}

pub struct Channel(pub zmq::Socket);

impl Channel {
    /// Returns the header that it sent.
    pub fn send(&self, kind: &str, content: Value) -> String {
        let header = header(kind);
        self.0.send_multipart(frames(KEY, &header, &content.to_string()), 0).unwrap();
        header
    }

    pub fn receive(&self) -> Heard {
        let frames = self.0.recv_multipart(0).unwrap();
        let start = frames.iter().position(|frame| frame == b"<IDS|MSG>").unwrap();
        let parts = &frames[start + 2..start + 6];
        assert_eq!(frames[start + 1], signature(KEY, parts));
        let header: Value = serde_json::from_slice(&parts[0]).unwrap();
        Heard {
            kind: header["msg_type"].as_str().unwrap().into(),
            parent: String::from_utf8(parts[1].clone()).unwrap(),
            content: serde_json::from_slice(&parts[3]).unwrap(),
        }
    }

    pub fn ask(&self, kind: &str, content: Value) -> Value {
        let header = self.send(kind, content);
        let reply = self.receive();
        assert_eq!((reply.parent, reply.kind), (header, kind.replace("_request", "_reply")));
        reply.content
    }
}

pub struct Client {
    pub shell: Channel,
    pub control: Channel,
    pub stdin: Channel,
    pub iopub: Channel,
    pub heartbeat: zmq::Socket,
}

impl Client {
    pub fn execute(&self, code: &str) -> String {
        self.shell.send("execute_request", json!({ "code": code }))
    }

    /// The contents of what a request published, statuses apart, up to its `idle`.
    pub fn output(&self, request: &str) -> Vec<Value> {
        let heard = std::iter::repeat_with(|| self.iopub.receive()).filter(|heard| heard.parent == request);
        let until_idle = heard.take_while(|heard| heard.content["execution_state"] != "idle");
        until_idle.filter(|heard| heard.kind != "status").map(|heard| heard.content).collect()
    }

    pub fn spin(&self) {
        self.execute("spin");
        while self.iopub.receive().kind != "stream" {}
    }
}
