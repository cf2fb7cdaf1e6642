//! The connections to the remoting port.
//!
//! Invariant: a connection has one request in flight, and is used again only after that request's
//! own reply. The proxy silently drops replies while a connection's write buffer is full, and 5.5.0
//! gives some replies a wrong id, so anything else could lose or mismatch one. A request that
//! fails, times out or is cancelled takes its connection with it.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use http::uri::Scheme;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::frame::{Frame, Request};
use crate::config::{Credentials, HttpProxy, Options, TlsOptions};
use crate::endpoint::{Address, Endpoints};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::transport::{
    ByteStream, Connector, Handshake, OptionNames, STAGGER, no_reply, race, random,
};

const DEFAULT_PORT: u16 = 8080;
/// Pulls in flight, and other requests. Those have their own bound, so no long poll holds them up.
pub(crate) const MAX_PULLS: usize = 64;
const MAX_CALLS: usize = 8;
/// No server knows this request, so it is answered with a refusal and does nothing.
const PROBE: i32 = 0x7fff;

/// What a request takes from the configuration in force.
pub(crate) struct Caller {
    pub(crate) credentials: Option<Credentials>,
    pub(crate) request_timeout: Duration,
}

struct Connection {
    stream: BufReader<Box<dyn ByteStream>>,
    address: Address,
    /// Negative, since the wrong ids are small positive numbers.
    last_id: i32,
}

impl Connection {
    async fn exchange(&mut self, request: &Request) -> io::Result<Frame> {
        self.last_id = self.last_id.checked_sub(1).unwrap_or(-1);
        self.stream.write_all(&request.encode(self.last_id)).await?;
        self.stream.flush().await?;
        match Frame::read_reply(&mut self.stream).await? {
            // With a wrong id, only a failure to forward can be meant for this request.
            reply if reply.id == self.last_id || reply.is_failure() => Ok(reply),
            _ => Err(io::Error::other("the reply is for another request")),
        }
    }
}

/// Asks something unsigned first. Port 8080 may be anything, and a signature can be replayed.
struct Probe;

impl Handshake for Probe {
    type Connection = Connection;
    const PROTOCOL: &str = "RocketMQ's remoting protocol";

    async fn run<T>(&self, stream: T, _: Scheme, address: &Address) -> io::Result<Connection>
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let stream = BufReader::new(Box::new(stream) as Box<dyn ByteStream>);
        let mut connection = Connection { stream, address: address.clone(), last_id: 0 };
        connection.exchange(&Request::new(PROBE)).await.map(|_| connection)
    }
}

pub(super) struct Pool {
    endpoints: Endpoints,
    /// The address to try first, so that clients spread over them.
    first: usize,
    tls: Option<TlsOptions>,
    http_proxy: Option<HttpProxy>,
    connector: Mutex<Option<Connector>>,
    /// `None` while the client does not run, so that a request that ends late keeps nothing open.
    idle: Mutex<Option<Vec<Connection>>>,
    pulls: Semaphore,
    calls: Semaphore,
}

impl Pool {
    pub(super) fn new(options: &Options) -> Self {
        let endpoints = options.pull.endpoints.clone();
        let endpoints = endpoints.unwrap_or_else(|| options.endpoints.with_port(DEFAULT_PORT));
        Self {
            first: random() as usize % endpoints.addresses().len(),
            endpoints,
            tls: options.tls.clone(),
            http_proxy: options.http_proxy.clone(),
            connector: Mutex::default(),
            idle: Mutex::default(),
            pulls: Semaphore::new(MAX_PULLS),
            calls: Semaphore::new(MAX_CALLS),
        }
    }

    pub(super) async fn warm_up(&self, caller: &Caller) -> Result<()> {
        self.connect(caller).await.map(|connection| *lock(&self.idle) = Some(vec![connection]))
    }

    pub(super) fn disconnect(&self) {
        *lock(&self.idle) = None;
    }

    /// A request that the server may hold for `wait`.
    pub(super) async fn pull(
        &self,
        caller: &Caller,
        request: Request,
        wait: Duration,
    ) -> Result<Frame> {
        let _turn = self.pulls.acquire().await;
        self.send(caller, request, caller.request_timeout + wait).await
    }

    pub(super) async fn call(&self, caller: &Caller, request: Request) -> Result<Frame> {
        let _turn = self.calls.acquire().await;
        self.send(caller, request, caller.request_timeout).await
    }

    /// Every request may be repeated, so one that meets a connection which the server has closed,
    /// as it does after two idle minutes, goes on a new one.
    async fn send(&self, caller: &Caller, request: Request, limit: Duration) -> Result<Frame> {
        let request = request.signed(caller.credentials.as_ref());
        let mut reused = lock(&self.idle).as_mut().and_then(Vec::pop);
        loop {
            let (mut connection, may_repeat) = match reused.take() {
                Some(connection) => (connection, true),
                None => (Box::pin(self.connect(caller)).await?, false),
            };
            let error = match timeout(limit, connection.exchange(&request)).await {
                Ok(Ok(reply)) => {
                    if let Some(idle) = lock(&self.idle).as_mut() {
                        idle.extend((reply.id == connection.last_id).then_some(connection));
                    }
                    return Ok(reply);
                }
                Ok(Err(cause)) => {
                    Error::new(ErrorKind::Unavailable, format!("the connection failed ({cause})"))
                }
                Err(_) => no_reply(limit),
            };
            // The others there are probably no better, and a new one avoids a frozen proxy.
            if let Some(idle) = lock(&self.idle).as_mut() {
                idle.retain(|other| other.address != connection.address);
            }
            if !may_repeat || error.kind() == ErrorKind::Timeout {
                return Err(error.context(connection.address));
            }
        }
    }

    async fn connect(&self, caller: &Caller) -> Result<Connection> {
        let loaded = lock(&self.connector).clone();
        let connector = match loaded {
            Some(connector) => connector,
            None => {
                let (tls, http_proxy) = (self.tls.clone(), self.http_proxy.clone());
                Connector::load(tls, http_proxy, &OptionNames::PULL).await?
            }
        };
        let (before, after) = self.endpoints.addresses().split_at(self.first);
        let attempt = |address| connector.connect_with(&Probe, address, caller.request_timeout);
        let (attempts, mut failures) = (after.iter().chain(before).map(attempt), Vec::new());
        let connection = race(attempts.collect(), STAGGER, |error| failures.push(error)).await;
        // After a TLS failure the files are read again: they may have been renewed.
        let keeps_files = failures.iter().all(|error| error.kind() != ErrorKind::Tls);
        *lock(&self.connector) = keeps_files.then(|| connector.clone());
        connection.ok_or_else(|| Error::of_all(&failures))
    }
}
