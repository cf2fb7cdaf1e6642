//! Limits, pauses and blocks a relayed client that does not do so itself. It delays where it can,
//! since the official SDKs retry a refusal at once or pass it to the application. Only sends and
//! polls wait, so work in hand can finish.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout_at};

use super::context::Call;
use super::drain::no_message;
use super::observer::Observer;
use super::tally::{self, Tally};
use crate::config::restriction::covers;
use crate::gateway::common::Method;
use crate::gateway::net::peek::Peeked;
use crate::gateway::net::{Packet, Request, Response, grpc};
use crate::wire::v2::{self, Code, Status};

const TIMEOUT_HEADER: &str = "grpc-timeout";
/// For a call that has no deadline, and the most that any is held.
const MAX_HOLD: Duration = Duration::from_secs(60);
/// A stock proxy refuses a poll that has less time left.
const MIN_POLL: Duration = Duration::from_secs(5);
/// What a poll's reply gets for its way back.
const REPLY_TIME: Duration = Duration::from_secs(1);

/// The request to pass on, or else the reply to it. It gives `observer` what to count.
pub(super) async fn apply(
    call: &Call,
    request: Request,
    observer: &mut Observer,
) -> Result<Request, Box<Response>> {
    let Some((wanted, path)) = tally::topic_path(call.method).filter(|_| call.is_relayed) else {
        return Ok(request);
    };
    let standing = call.client.with_listing(|listing| {
        (listing.restrictions(&call.context.documents).is_some(), listing.traffic.is_reported)
    });
    let Some((is_restricted, is_reported)) = standing else { return Ok(request) };
    if is_reported && !is_restricted {
        return Ok(request);
    }
    let (started, (mut head, body)) = (Instant::now(), request.into_parts());
    let unreadable = |status: tonic::Status| Box::new(status.into_http());
    let mut body = Peeked::read(body, wanted).await.map_err(unreadable)?;
    let tally = observer.tally.insert(Tally::new(call.method, &body, path));
    let refuse = |status| Box::new(grpc::status_reply(status));
    if is_restricted {
        let hold = Hold::new(call, &tally.topic, started, &head.headers);
        match call.method {
            Method::SendMessage => {
                let (wait, _room) = hold.reserve(&body).map_err(refuse)?;
                if !wait.is_zero() {
                    // Unread, it would use up the window that the client's other calls need.
                    body.read_on(usize::MAX).await.map_err(unreadable)?;
                    call.context.draining.run_until_cancelled(Box::pin(sleep(wait))).await;
                }
            }
            Method::ReceiveMessage => body = Box::pin(hold.poll(body)).await.map_err(refuse)?,
            _ => {}
        }
        hold.shorten_deadline(&mut head.headers);
        tally.started = Instant::now();
    }
    Ok(Request::from_parts(head, body.into_body()))
}

struct Hold<'a> {
    call: &'a Call,
    topic: &'a str,
    started: Instant,
    timeout: Option<Duration>,
}

impl<'a> Hold<'a> {
    fn new(call: &'a Call, topic: &'a str, started: Instant, headers: &HeaderMap) -> Self {
        let timeout =
            headers.get(TIMEOUT_HEADER).and_then(|value| parse_timeout(value.to_str().ok()?));
        Self { call, topic, started, timeout }
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.timeout?.saturating_sub(self.started.elapsed()))
    }

    /// Or the proxy would go on after the client has given up.
    fn shorten_deadline(&self, headers: &mut HeaderMap) {
        let left = self.time_left().map(|left| format!("{}m", left.as_millis().min(99_999_999)));
        if let Some(value) = left.and_then(|left| HeaderValue::try_from(left).ok()) {
            headers.insert(TIMEOUT_HEADER, value);
        }
    }

    /// Gives a send its place in line, as the time to wait and the memory to wait in. It waits for
    /// half its time at most: one that was stored after its deadline would be sent again.
    fn reserve(&self, request: &Peeked) -> Result<(Duration, Option<SemaphorePermit<'a>>), Status> {
        let longest = self.timeout.map_or(MAX_HOLD, |timeout| MAX_HOLD.min(timeout / 2));
        let longest = longest.saturating_sub(self.started.elapsed());
        let reserved = self.call.client.with_listing(|listing| {
            let rules = listing.restrictions(&self.call.context.documents)?;
            if let Some(refusal) = rules.blocks.refusal(self.topic) {
                return Some(Err(Status::new(Code::Forbidden, refusal)));
            }
            let size = u32::try_from(request.size().unwrap_or(0)).unwrap_or(u32::MAX);
            let room = self.call.context.held_sends.try_acquire_many(size).ok();
            let longest = if room.is_some() { longest } else { Duration::ZERO };
            let wait = listing.limiter.reserve(rules.send_rate, longest);
            Some(wait.map(|wait| (wait, room)).ok_or_else(|| {
                let rate = rules.send_rate;
                let why =
                    format!("an operator has limited this client to {rate} messages a second");
                Status::new(Code::TooManyRequests, why)
            }))
        });
        reserved.flatten().unwrap_or(Ok((Duration::ZERO, None)))
    }

    /// A poll waits until it may fetch, and is answered as empty when its own time is over.
    async fn poll(&self, request: Peeked) -> Result<Peeked, Status> {
        let is_whole = request.size() == Some(request.message().len());
        let asked = v2::ReceiveMessageRequest::decode(request.message()).ok().filter(|_| is_whole);
        let poll_time =
            asked.as_ref().and_then(|it| Duration::try_from(it.long_polling_timeout?).ok());
        let latest = self
            .timeout
            .map_or(MAX_HOLD, |timeout| timeout.saturating_sub(REPLY_TIME).max(timeout / 2));
        // An empty reply that comes at once would make the client spin.
        let longest = poll_time.unwrap_or(MAX_HOLD).max(REPLY_TIME).min(latest).min(MAX_HOLD);
        let allowance = self.call.context.draining.run_until_cancelled(self.allowance());
        let allowance = timeout_at(self.started + longest, allowance).await;
        let (allowed, has_waited) = match allowance {
            Ok(Some(allowance)) => allowance.ok_or_else(no_message)?,
            // `drain` answers it, and not at once.
            Ok(None) => return Ok(request),
            Err(_) => return Err(no_message()),
        };
        let left =
            self.time_left().filter(|_| has_waited).map(|left| left.saturating_sub(REPLY_TIME));
        if left.is_some_and(|left| left < MIN_POLL) {
            return Err(no_message());
        }
        let Some(asked) = asked else { return Ok(request) };
        // Of two values of a field the later counts, and fields that this version lacks are kept.
        let mut message = request.message().to_vec();
        append(4, (allowed as u64).min(asked.batch_size.max(1) as u64), &mut message);
        if let Some(left) = left.filter(|left| poll_time.is_some_and(|asked| asked > *left)) {
            let mut duration = Vec::new();
            append(1, left.as_secs(), &mut duration);
            append(2, left.subsec_nanos().into(), &mut duration);
            prost::encoding::bytes::encode(7, &duration, &mut message);
        }
        let body = grpc::body(vec![Packet::from_payload(&message).into_frame()]);
        Peeked::read(body, 0).await.map_err(|_| no_message())
    }

    /// How many messages the client may fetch, once it may, and whether that took a wait. `None` if
    /// it has left meanwhile: messages popped for it would lose an attempt.
    async fn allowance(&self) -> Option<(usize, bool)> {
        let (mut documents, mut has_waited) = (self.call.context.documents.clone(), false);
        loop {
            documents.mark_unchanged();
            let allowed = self.call.client.with_listing(|listing| {
                let Some(rules) = listing.restrictions(&documents) else { return Ok(usize::MAX) };
                // Its labels may change too, and nothing here is told of that.
                let pause = covers(&rules.paused, self.topic).then_some(REPLY_TIME);
                let wait = pause.or_else(|| listing.limiter.wait(rules.consume_rate));
                wait.map_or_else(|| Ok(listing.limiter.available(rules.consume_rate)), Err)
            });
            match allowed? {
                Ok(allowed) => return Some((allowed, has_waited)),
                Err(wait) => _ = tokio::time::timeout(wait, documents.changed()).await,
            }
            has_waited = true;
        }
    }
}

/// prost would leave a zero out.
fn append(field: u32, value: u64, message: &mut Vec<u8>) {
    encode_key(field, WireType::Varint, message);
    encode_varint(value, message);
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanos = [
        ("n", 1),
        ("u", 1_000),
        ("m", 1_000_000),
        ("S", 1_000_000_000),
        ("M", 60_000_000_000),
        ("H", 3_600_000_000_000),
    ];
    let (_, nanos) = nanos.into_iter().find(|(name, _)| *name == unit)?;
    Duration::from_nanos(nanos).checked_mul(count.parse().ok()?)
}
