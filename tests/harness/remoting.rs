//! A mock cluster's remoting port, behind one that records the requests and can replace the replies.
//! Its topic is `orders`, with one queue on any broker.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rmqcore::mock::MockCluster;
use rmqcore::wire::v2;
use serde_json::{Value, json};

use super::{lock, message};

pub const PULL: i64 = 11;
pub const COMMIT: i64 = 15;

#[derive(Clone, Debug)]
pub struct Request {
    /// Connections are numbered from 0.
    pub connection: usize,
    pub code: i64,
    pub id: i64,
    pub fields: BTreeMap<String, String>,
}

type Rule = Box<dyn FnMut(&Request, Vec<u8>) -> Vec<u8> + Send>;

#[derive(Default)]
pub struct State {
    /// The brokers that the proxy has no route to.
    pub down: BTreeSet<&'static str>,
    /// How many messages each broker has had.
    counts: BTreeMap<String, usize>,
    pub seen: Vec<Request>,
    /// Requests that came before the one ahead of them on their connection was answered.
    pub pipelined: usize,
    pub open: usize,
    /// Replaces the bytes of a reply.
    pub rule: Option<Rule>,
}

pub struct RemotingPort {
    pub address: String,
    pub mock: MockCluster,
    state: Arc<Mutex<State>>,
}

impl RemotingPort {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, mock) =
            (listener.local_addr().unwrap().to_string(), MockCluster::start().unwrap());
        let port = Self { address, mock, state: Arc::default() };
        let (state, upstream) = (port.state.clone(), port.mock.address());
        std::thread::spawn(move || {
            for (connection, stream) in listener.incoming().map_while(Result::ok).enumerate() {
                let state = state.clone();
                lock(&state).open += 1;
                std::thread::spawn(move || {
                    let _until_it_closes = serve(stream, upstream, connection, &state);
                    lock(&state).open -= 1;
                });
            }
        });
        port
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Stores messages whose bodies are their offsets.
    pub fn put(&self, broker: &str, count: usize) {
        let first = *self.state().counts.entry(broker.to_owned()).or_default();
        self.put_all(
            broker,
            (first..first + count).map(|it| message("orders", "id", it.to_string())),
        );
    }

    pub fn put_all(&self, broker: &str, messages: impl ExactSizeIterator<Item = v2::Message>) {
        *self.state().counts.entry(broker.to_owned()).or_default() += messages.len();
        self.mock.proxy().put(broker, messages).unwrap();
    }

    /// As another member of the group `billing` would.
    pub fn commit(&self, broker: &str, offset: i64) {
        let fields = json!({
            "bname": broker, "topic": "orders", "queueId": "0", "consumerGroup": "billing",
            "commitOffset": offset.to_string(),
        });
        let header = json!({"code": COMMIT, "opaque": 1, "flag": 0, "extFields": fields});
        ask(&mut TcpStream::connect(self.mock.address()).unwrap(), &header).unwrap();
    }

    pub fn seen(&self, code: i64) -> Vec<Request> {
        self.state().seen.iter().filter(|request| request.code == code).cloned().collect()
    }
}

/// A commit log record.
pub fn record(offset: i64, flags: u32, body: &[u8], properties: &str) -> Vec<u8> {
    let host = [127, 0, 0, 1, 0, 0, 0x2a, 0x9f];
    let rest: [&[u8]; 16] = [
        &0xDAA3_20A7_u32.to_be_bytes(),
        &(crc32fast::hash(body) & 0x7fff_ffff).to_be_bytes(),
        &[0; 8],
        &offset.to_be_bytes(),
        &offset.to_be_bytes(),
        &flags.to_be_bytes(),
        &[0; 8],
        &host,
        &[0; 8],
        &host,
        &[0; 12],
        &(body.len() as u32).to_be_bytes(),
        body,
        b"\x06orders",
        &(properties.len() as u16).to_be_bytes(),
        properties.as_bytes(),
    ];
    let rest = rest.concat();
    [&(rest.len() as u32 + 4).to_be_bytes(), &rest[..]].concat()
}

pub fn reply(id: i64, code: i64, remark: &str, fields: &[(&str, i64)], body: &[u8]) -> Vec<u8> {
    let fields = BTreeMap::from_iter(fields.iter().map(|(name, value)| (name, value.to_string())));
    let header =
        json!({"code": code, "opaque": id, "flag": 1, "remark": remark, "extFields": fields});
    frame(&header, body)
}

fn frame(header: &Value, body: &[u8]) -> Vec<u8> {
    let header = header.to_string().into_bytes();
    let lengths = [4 + header.len() + body.len(), header.len()].map(|n| (n as u32).to_be_bytes());
    [&lengths.concat()[..], &header, body].concat()
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame)?;
    frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}

fn ask(mock: &mut TcpStream, header: &Value) -> io::Result<Vec<u8>> {
    mock.write_all(&frame(header, &[]))?;
    read_frame(mock)
}

fn serve(
    mut stream: TcpStream,
    mock: SocketAddr,
    connection: usize,
    state: &Mutex<State>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut mock = TcpStream::connect(mock)?;
    loop {
        let mut header: Value = serde_json::from_slice(&read_frame(&mut stream)?[8..])?;
        let (code, id) = (header["code"].as_i64().unwrap(), header["opaque"].as_i64().unwrap());
        let fields = serde_json::from_value(header["extFields"].clone())?;
        let request = Request { connection, code, id, fields };
        // Time for a careless client to send its next request.
        stream.set_read_timeout(Some(Duration::from_millis(1)))?;
        let is_pipelined = matches!(stream.peek(&mut [0]), Ok(1));
        stream.set_read_timeout(None)?;
        // So that a new rule soon meets a pull.
        header["extFields"]["suspendTimeoutMillis"] = "10".into();
        let mut bytes = ask(&mut mock, &header)?;
        let mut state = lock(state);
        state.pipelined += usize::from(is_pipelined);
        state.seen.push(request.clone());
        if request.fields.get("bname").is_some_and(|broker| state.down.contains(&**broker)) {
            bytes = reply(id, 17, "no route", &[], &[]);
        }
        if let Some(rule) = &mut state.rule {
            bytes = rule(&request, bytes);
        }
        drop(state);
        stream.write_all(&bytes)?;
    }
}
