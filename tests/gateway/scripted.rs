//! An upstream whose every call the test answers by hand, byte by byte.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{Settings, Status, TelemetryCommand};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::codegen::Service;

use crate::support::in_time;
use crate::support::raw::{RawClient, Telemetry};

/// What it offers on every call, as a gateway further up would.
pub const OFFER: &str = "from-the-upstream";
/// A call that gets no headers, as a long poll on a quiet topic gets none.
pub const NEVER_ANSWERED: &str = "/future.Service/Wait";

/// Dropping it cuts its connections, as a crash would.
pub struct Scripted {
    pub address: SocketAddr,
    /// Cancelling it sends GOAWAY on every connection.
    pub going_away: CancellationToken,
    /// Cancelling it stops all reading and writing, and closes nothing.
    pub frozen: CancellationToken,
    calls: mpsc::UnboundedReceiver<Call>,
    _server: AbortOnDropHandle<()>,
}

pub struct Call {
    pub path: String,
    pub headers: HeaderMap,
    /// The gateway's end of the connection.
    pub peer: SocketAddr,
    pub body: Incoming,
    pub reply: mpsc::Sender<Frame<Bytes>>,
    unread: Vec<u8>,
}

impl Scripted {
    pub async fn start() -> Self {
        Self::allowing(None).await
    }

    /// One with a limit on the calls of each connection, which a stock proxy does not have.
    pub async fn allowing(max_calls: Option<u32>) -> Self {
        Self::at(([127, 0, 0, 1], 0).into(), max_calls).await
    }

    pub async fn at(address: SocketAddr, max_calls: Option<u32>) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (sender, calls) = mpsc::unbounded_channel();
        let going_away = CancellationToken::new();
        let (told, frozen) = (going_away.clone(), CancellationToken::new());
        let freezes = frozen.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, peer)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let sender = sender.clone();
                let service = hyper::service::service_fn(move |request| {
                    answer(request, peer, sender.clone())
                });
                let mut serving = http2::Builder::new(TokioExecutor::new())
                    .max_concurrent_streams(max_calls.unwrap_or(i32::MAX as u32))
                    .serve_connection(TokioIo::new(socket), service);
                let (told, freezes) = (told.clone(), freezes.clone());
                connections.spawn(async move {
                    let serve = async {
                        if told.run_until_cancelled(&mut serving).await.is_none() {
                            std::pin::Pin::new(&mut serving).graceful_shutdown();
                            let _ = (&mut serving).await;
                        }
                    };
                    if freezes.run_until_cancelled(serve).await.is_none() {
                        pending::<()>().await;
                    }
                });
            }
        });
        Self { address, going_away, frozen, calls, _server: AbortOnDropHandle::new(server) }
    }

    pub async fn next(&mut self) -> Call {
        in_time(self.calls.recv()).await.unwrap()
    }

    /// Lets `client` open Telemetry, and reads its Settings without answering them.
    pub async fn offer(&mut self, client: &RawClient, settings: Settings) -> (Telemetry, Call) {
        let telemetry = client.open(settings).await.unwrap();
        let mut call = self.next().await;
        call.read().await;
        (telemetry, call)
    }

    pub async fn accept(&mut self, client: &RawClient, settings: Settings) -> (Telemetry, Call) {
        let (mut telemetry, call) = self.offer(client, settings).await;
        call.accept_settings().await;
        telemetry.settings().await;
        (telemetry, call)
    }

    /// Answers the one call that `caller` makes.
    pub async fn serve<T>(&mut self, caller: impl Future<Output = T>, reply: &[u8]) -> (T, Call) {
        let server = async {
            let mut call = self.next().await;
            call.read().await;
            call.send(reply).await;
            call.finish(tonic::Status::ok("")).await;
            call
        };
        tokio::join!(in_time(caller), server)
    }
}

async fn answer(
    request: http::Request<Incoming>,
    peer: SocketAddr,
    calls: mpsc::UnboundedSender<Call>,
) -> http::Result<http::Response<Body>> {
    let (head, body) = request.into_parts();
    let (reply, frames) = mpsc::channel(1);
    let path = head.uri.path().to_owned();
    if path == NEVER_ANSWERED {
        pending::<()>().await;
    }
    let _ = calls.send(Call { path, headers: head.headers, peer, body, reply, unread: Vec::new() });
    http::Response::builder()
        .header("content-type", "application/grpc")
        .header("x-from-upstream", "head")
        .header(rmqcore::wire::v1::CONTROL_OFFER_HEADER, OFFER)
        .body(Body::new(StreamBody::new(ReceiverStream::new(frames).map(Ok::<_, Infallible>))))
}

impl Call {
    /// The next message's bytes.
    pub async fn read(&mut self) -> Vec<u8> {
        loop {
            if let Some([_, length @ ..]) = self.unread.first_chunk::<5>()
                && let end = 5 + u32::from_be_bytes(*length) as usize
                && end <= self.unread.len()
            {
                return self.unread.drain(..end).skip(5).collect();
            }
            let frame = in_time(self.body.frame()).await.unwrap().unwrap();
            self.unread.extend(frame.into_data().unwrap());
        }
    }

    /// Sends a short message a byte at a time, so that nothing may count on whole frames.
    pub async fn send(&self, payload: &[u8]) {
        let packet = packet(payload);
        for piece in packet.chunks(if payload.len() < 64 { 1 } else { packet.len() }) {
            self.reply.send(Frame::data(packet.slice_ref(piece))).await.unwrap();
        }
    }

    pub async fn command(&self, status: Status, command: Option<Command>) {
        self.send(&TelemetryCommand { status: Some(status), command }.encode_to_vec()).await;
    }

    pub async fn accept_settings(&self) {
        self.command(Status::ok(), Some(Command::Settings(Settings::default()))).await;
    }

    pub async fn finish(&self, status: tonic::Status) {
        let mut trailers = HeaderMap::new();
        trailers.insert("x-from-upstream", "tail".parse().unwrap());
        status.add_header(&mut trailers).unwrap();
        self.reply.send(Frame::trailers(trailers)).await.unwrap();
    }
}

pub fn packet(payload: &[u8]) -> Bytes {
    [&[0], &(payload.len() as u32).to_be_bytes()[..], payload].concat().into()
}

/// `payload` as the length-delimited field `number`.
pub fn field(number: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &payload.to_vec(), &mut bytes);
    bytes
}

/// Calls `path` with `body`, with no protobuf in between.
pub async fn call_raw(client: &RawClient, path: &str, body: Bytes) -> http::Response<Body> {
    let body = Body::new(http_body_util::Full::new(body));
    let mut request = http::Request::post(path).body(body).unwrap();
    *request.headers_mut() = client.headers.clone().into_headers();
    request.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
    let mut channel = client.channel.clone();
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    in_time(channel.call(request)).await.unwrap()
}
