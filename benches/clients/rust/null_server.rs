//! A proxy that stores nothing, on one thread and bare HTTP/2, so that a client sets the pace.
//!
//! It prints its address, and then its counts for each line of stdin. A topic whose name ends in
//! `backlog-N` has N messages for each group, and any other never runs dry. One whose name
//! ends in `fifo` is a FIFO topic.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Request, Response};
use prost::Message;
use rmqcore::wire::v2::receive_message_response::Content;
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{self, Code, Status};
use tokio::net::{TcpListener, TcpStream};

use crate::{BATCH, BODY, Result, replies};

/// The real proxy's flow-control window.
const WINDOW_BYTES: u32 = 1 << 20;
/// A gRPC message starts with a compression flag and its length.
const PREFIX_BYTES: usize = 5;

#[derive(Default, serde::Serialize)]
struct Counts {
    sent: u64,
    send_rpcs: u64,
    delivered: u64,
    receive_rpcs: u64,
    acked: u64,
    ack_rpcs: u64,
    #[serde(skip)]
    delivered_to_group: HashMap<String, u64>,
}

/// `SendMessageRequest`, with its messages left undecoded.
#[derive(Message)]
struct OpaqueSend {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    messages: Vec<Bytes>,
}

struct Server {
    address: SocketAddr,
    counts: Mutex<Counts>,
}

pub async fn run() -> Result {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = Arc::new(Server { address: listener.local_addr()?, counts: Mutex::default() });
    println!("{}", server.address);
    let reporter = server.clone();
    std::thread::spawn(move || {
        for _ in std::io::stdin().lines() {
            println!("{}", serde_json::json!(*reporter.counts()));
        }
        std::process::exit(0);
    });
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(server.clone().serve(socket));
    }
}

fn append(frames: &mut BytesMut, message: &impl Message) -> Result {
    let length = message.encoded_len();
    frames.reserve(PREFIX_BYTES + length);
    frames.put_u8(0);
    frames.put_u32(length.try_into()?);
    Ok(message.encode(frames)?)
}

fn framed(message: &impl Message) -> Result<Bytes> {
    let mut frames = BytesMut::new();
    append(&mut frames, message)?;
    Ok(frames.freeze())
}

struct Inbound {
    stream: RecvStream,
    buffer: BytesMut,
}

impl Inbound {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            if let Some(mut length) = self.buffer.get(1..PREFIX_BYTES) {
                let end = PREFIX_BYTES + usize::try_from(length.get_u32())?;
                if self.buffer.len() >= end {
                    return Ok(Some(self.buffer.split_to(end).freeze().slice(PREFIX_BYTES..)));
                }
                self.buffer.reserve(end - self.buffer.len());
            }
            let Some(chunk) = self.stream.data().await.transpose()? else { return Ok(None) };
            self.stream.flow_control().release_capacity(chunk.len())?;
            self.buffer.extend_from_slice(&chunk);
        }
    }

    /// Reads to the end, as answering before it would reset the stream.
    async fn only(mut self) -> Result<Option<Bytes>> {
        let message = self.next().await?;
        while self.next().await?.is_some() {}
        Ok(message)
    }
}

fn response_head() -> Response<()> {
    let mut head = Response::new(());
    head.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    head
}

fn begin(respond: &mut SendResponse<Bytes>) -> Result<SendStream<Bytes>> {
    Ok(respond.send_response(response_head(), false)?)
}

/// The proxy answers a call without a message with INTERNAL. The core makes one to learn whether
/// it may batch sends.
fn refuse_empty(mut respond: SendResponse<Bytes>) -> Result {
    let mut head = response_head();
    head.headers_mut().insert("grpc-status", HeaderValue::from_static("13"));
    respond.send_response(head, true)?;
    Ok(())
}

fn finish(mut outbound: SendStream<Bytes>) -> Result {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    Ok(outbound.send_trailers(trailers)?)
}

async fn telemetry(mut inbound: Inbound, mut outbound: SendStream<Bytes>) -> Result {
    loop {
        let Some(command) = inbound.next().await? else { return finish(outbound) };
        if let Some(Command::Settings(settings)) = v2::TelemetryCommand::decode(command)?.command {
            outbound.send_data(framed(&replies::settings(settings))?, false)?;
        }
    }
}

impl Server {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().expect("no thread panics while it counts")
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) -> std::result::Result<(), h2::Error> {
        let mut connection = h2::server::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(socket)
            .await?;
        while let Some((request, respond)) = connection.accept().await.transpose()? {
            let server = self.clone();
            tokio::spawn(async move {
                // A client that leaves resets its streams, which is no fault.
                match server.answer(request, respond).await {
                    Err(error) if !error.is::<h2::Error>() => eprintln!("null server: {error}"),
                    _ => {}
                }
            });
        }
        Ok(())
    }

    async fn answer(
        &self,
        request: Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) -> Result {
        let (head, stream) = request.into_parts();
        let method = head.uri.path().trim_start_matches("/apache.rocketmq.v2.MessagingService/");
        let inbound = Inbound { stream, buffer: BytesMut::new() };
        if method == "Telemetry" {
            let outbound = begin(&mut respond)?;
            return telemetry(inbound, outbound).await;
        }
        let Some(request) = inbound.only().await? else { return refuse_empty(respond) };
        let reply = match method {
            "SendMessage" => self.send(Message::decode(request)?)?,
            "AckMessage" => self.ack(Message::decode(request)?)?,
            "ReceiveMessage" => {
                let request = Message::decode(request)?;
                self.receive(request).await?
            }
            "QueryRoute" => framed(&replies::route(Message::decode(request)?, self.address))?,
            "QueryAssignment" => {
                framed(&replies::assignment(Message::decode(request)?, self.address))?
            }
            // Their replies have one shape.
            "Heartbeat" | "NotifyClientTermination" => {
                framed(&v2::HeartbeatResponse { status: Some(Status::ok()) })?
            }
            _ => return Err(format!("no work should call {method}").into()),
        };
        let mut outbound = begin(&mut respond)?;
        outbound.send_data(reply, false)?;
        finish(outbound)
    }

    /// A batch gets one entry, with the offset of its first message.
    fn send(&self, request: OpaqueSend) -> Result<Bytes> {
        let first = request.messages.first().ok_or("a send has no message")?;
        if request.messages.iter().any(|message| message.len() < BODY.len()) {
            return Err("a message is shorter than the benchmark's body".into());
        }
        let about = v2::Message::decode(first.clone())?.system_properties.unwrap_or_default();
        let mut counts = self.counts();
        let entry = v2::SendResultEntry {
            status: Some(Status::ok()),
            message_id: about.message_id,
            offset: counts.sent.cast_signed(),
            ..Default::default()
        };
        counts.sent += u64::try_from(request.messages.len())?;
        counts.send_rpcs += 1;
        framed(&v2::SendMessageResponse { status: Some(Status::ok()), entries: vec![entry] })
    }

    fn ack(&self, request: v2::AckMessageRequest) -> Result<Bytes> {
        let mut counts = self.counts();
        counts.acked += u64::try_from(request.entries.len())?;
        counts.ack_rpcs += 1;
        framed(&replies::acked(request))
    }

    /// Gives the offsets of the group's next messages.
    fn pop(&self, topic: &str, group: String, most: u64) -> Result<std::ops::Range<u64>> {
        let backlog = topic.rsplit_once("backlog-").map_or(Ok(u64::MAX), |(_, n)| n.parse())?;
        let mut counts = self.counts();
        let delivered = counts.delivered_to_group.entry(group).or_default();
        let size = most.min(backlog.saturating_sub(*delivered));
        *delivered += size;
        counts.delivered += size;
        counts.receive_rpcs += 1;
        Ok(counts.delivered - size..counts.delivered)
    }

    async fn receive(&self, request: v2::ReceiveMessageRequest) -> Result<Bytes> {
        let topic = request.message_queue.and_then(|queue| queue.topic).unwrap_or_default().name;
        let most = u64::try_from(request.batch_size)?.min(BATCH.try_into()?);
        let offsets = self.pop(&topic, request.group.unwrap_or_default().name, most)?;
        let reply = |content| v2::ReceiveMessageResponse { content: Some(content) };
        if offsets.is_empty() {
            let poll = request.long_polling_timeout.map_or(0, |poll| poll.seconds).clamp(5, 20);
            tokio::time::sleep(Duration::from_secs(poll.cast_unsigned())).await;
            return framed(&reply(Content::Status(Status::new(Code::MessageNotFound, "none"))));
        }
        let mut frames = BytesMut::with_capacity(BATCH * (BODY.len() + 384));
        append(&mut frames, &reply(Content::Status(Status::ok())))?;
        let mut delivery = reply(Content::Message(replies::delivery(&topic)));
        for offset in offsets.clone() {
            if let Some(Content::Message(v2::Message { system_properties: Some(about), .. })) =
                &mut delivery.content
            {
                replies::number(about, offsets.start, offset);
            }
            append(&mut frames, &delivery)?;
        }
        append(&mut frames, &reply(Content::DeliveryTimestamp(SystemTime::now().into())))?;
        Ok(frames.freeze())
    }
}
