//! A remoting port for pull consumers, with the real one's traps. Each broker has one queue.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};

use super::lock;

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

#[derive(Default)]
pub struct Log {
    /// Every record that was ever stored, so an index is an offset.
    pub records: Vec<Vec<u8>>,
    pub beginning: i64,
    pub committed: Option<i64>,
    pub is_down: bool,
}

type Rule = Box<dyn FnMut(&Request, Vec<u8>) -> Vec<u8> + Send>;

#[derive(Default)]
pub struct State {
    pub brokers: BTreeMap<String, Log>,
    pub seen: Vec<Request>,
    /// Requests that came before the one ahead of them on their connection was answered.
    pub pipelined: usize,
    pub open: usize,
    /// Replaces the bytes of a reply.
    pub rule: Option<Rule>,
}

pub struct RemotingPort {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl RemotingPort {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port =
            Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = port.state.clone();
        std::thread::spawn(move || {
            for (connection, stream) in listener.incoming().map_while(Result::ok).enumerate() {
                let state = state.clone();
                lock(&state).open += 1;
                std::thread::spawn(move || {
                    let _until_it_closes = serve(stream, connection, &state);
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
        let mut state = self.state();
        let records = &mut state.brokers.entry(broker.to_owned()).or_default().records;
        for offset in records.len()..records.len() + count {
            records.push(record(offset as i64, 0, offset.to_string().as_bytes(), ""));
        }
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
    let header = header.to_string().into_bytes();
    let lengths = [4 + header.len() + body.len(), header.len()].map(|n| (n as u32).to_be_bytes());
    [&lengths.concat()[..], &header, body].concat()
}

fn serve(mut stream: TcpStream, connection: usize, state: &Mutex<State>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut lengths = [0; 8];
        stream.read_exact(&mut lengths)?;
        let mut header = vec![0; u32::from_be_bytes(lengths[4..].try_into().unwrap()) as usize];
        stream.read_exact(&mut header)?;
        let header: Value = serde_json::from_slice(&header)?;
        let (code, id) = (header["code"].as_i64().unwrap(), header["opaque"].as_i64().unwrap());
        let fields = serde_json::from_value(header["extFields"].clone())?;
        let request = Request { connection, code, id, fields };
        // Time for a careless client to send its next request.
        stream.set_read_timeout(Some(Duration::from_millis(1)))?;
        let is_pipelined = matches!(stream.peek(&mut [0]), Ok(1));
        stream.set_read_timeout(None)?;
        let mut state = lock(state);
        state.pipelined += usize::from(is_pipelined);
        state.seen.push(request.clone());
        let mut bytes = answer(&request, &mut state.brokers);
        if let Some(rule) = &mut state.rule {
            bytes = rule(&request, bytes);
        }
        drop(state);
        stream.write_all(&bytes)?;
    }
}

fn answer(
    Request { code, id, fields, .. }: &Request,
    brokers: &mut BTreeMap<String, Log>,
) -> Vec<u8> {
    let fail = |code, remark| reply(*id, code, remark, &[], &[]);
    let Some(broker) = fields.get("bname") else { return fail(3, "not supported") };
    let log = brokers.entry(broker.clone()).or_default();
    let (number, end) =
        (|name: &str| fields[name].parse::<i64>().unwrap(), log.records.len() as i64);
    let offset = |offset| reply(*id, 0, "", &[("offset", offset)], &[]);
    match *code {
        _ if log.is_down => fail(17, "no route"),
        14 => log.committed.map_or_else(|| fail(22, "not found"), offset),
        COMMIT => offset(*log.committed.insert(number("commitOffset"))),
        29 | 31 => offset(log.beginning),
        30 => offset(end),
        _ => {
            let asked = number("queueOffset");
            let (code, next) = match asked.clamp(log.beginning, end) {
                nearest if nearest != asked => (21, nearest),
                _ if asked == end => (19, end),
                _ => (0, end.min(asked + number("maxMsgNums"))),
            };
            let body = if code == 0 {
                log.records[asked as usize..next as usize].concat()
            } else {
                Vec::new()
            };
            let fields =
                [("nextBeginOffset", next), ("minOffset", log.beginning), ("maxOffset", end)];
            reply(*id, code, "", &fields, &body)
        }
    }
}
