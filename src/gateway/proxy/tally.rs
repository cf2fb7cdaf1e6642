//! Counts the messages of a relayed RPC, for a client that does not report its own figures. It reads
//! the start of the request and the framing of the reply, and decodes no message.

use tokio::time::Instant;

use crate::gateway::clients::ClientState;
use crate::gateway::common::Method;
use crate::gateway::net::peek::{Peeked, fields, text_at};
use crate::transport::PREFIX_BYTES;
use crate::wire::v1::Figures;
use crate::wire::v2::Code;

/// A `ReceiveMessageResponse` that starts with this holds a message.
const MESSAGE_TAG: u8 = 0x12;

/// For the RPCs that concern messages: how much of the request to read, and the way to its topic.
pub(super) fn topic_path(method: Method) -> Option<(usize, &'static [u32])> {
    match method {
        Method::SendMessage => Some((1 << 10, &[1, 1, 2])),
        Method::ReceiveMessage => Some((64 << 10, &[2, 1, 2])),
        Method::AckMessage => Some((1 << 20, &[2, 2])),
        Method::ChangeInvisibleDuration | Method::ForwardMessageToDeadLetterQueue => {
            Some((1 << 10, &[2, 2]))
        }
        _ => None,
    }
}

pub(super) struct Tally {
    method: Method,
    pub(super) topic: String,
    pub(super) started: Instant,
    messages: u64,
    bytes: u64,
    /// The reply's status text, if that was no success.
    error: Option<String>,
    /// Of a streamed reply: the next packet's prefix and first byte so far, and what is left of this one.
    head: ([u8; PREFIX_BYTES + 1], usize),
    left: usize,
}

impl Tally {
    pub(super) fn new(method: Method, request: &Peeked, path: &[u32]) -> Self {
        let (messages, bytes) = match method {
            Method::SendMessage => (1, request.size().unwrap_or(0) as u64),
            Method::AckMessage => (fields(request.message(), 3).count() as u64, 0),
            Method::ReceiveMessage => (0, 0),
            _ => (1, 0),
        };
        let (topic, (error, head, left)) =
            (text_at(request.message(), path).to_owned(), Default::default());
        Self { method, topic, started: Instant::now(), messages, bytes, error, head, left }
    }

    /// `code` is that of the reply, once known. `is_start` is whether `data` begins it.
    pub(super) fn on_reply(&mut self, data: &[u8], code: Option<i32>, is_start: bool) {
        let reply = data.get(PREFIX_BYTES..).filter(|_| is_start).unwrap_or_default();
        if let Some(code) = code.filter(|code| is_start && is_failure(*code)) {
            self.error = Some(format!("code {code}: {}", text_at(reply, &[1, 2])));
        }
        match self.method {
            // The request's messages may lie beyond what was read, but each has an entry here.
            Method::SendMessage => {
                self.messages = self.messages.max(fields(reply, 2).count() as u64)
            }
            Method::ReceiveMessage => self.count_packets(data),
            _ => {}
        }
    }

    fn count_packets(&mut self, mut data: &[u8]) {
        loop {
            let skipped = self.left.min(data.len());
            (self.left, data) = (self.left - skipped, &data[skipped..]);
            let (head, filled) = &mut self.head;
            let Some(byte) = data.split_off_first() else { return };
            head[*filled] = *byte;
            *filled += 1;
            let [compressed, length @ .., tag] = *head;
            let length = u32::from_be_bytes(length);
            if *filled == head.len() || (*filled == PREFIX_BYTES && length == 0) {
                (*filled, self.left) = (0, (length as usize).saturating_sub(1));
                if compressed == 0 && length > 0 && tag == MESSAGE_TAG {
                    self.messages += 1;
                    self.bytes += u64::from(length);
                }
            }
        }
    }

    /// `code` is that of the reply, or `None` if it had none.
    pub(super) fn finish(self, client: &ClientState, code: Option<i32>) {
        let (is_ok, messages) = (code == Some(Code::Ok.into()), self.messages);
        let if_ok = |amount| Some(if is_ok { amount } else { 0 });
        client.with_listing(|listing| {
            // A simple consumer's change of the invisible duration may be a renewal, and a lite
            // consumer retries its failures without telling the broker.
            let nacks = (listing.client.r#type == "push-consumer").then_some(0);
            let figures = match self.method {
                Method::SendMessage => {
                    // One was paid for before the send.
                    listing.limiter.spend(messages as usize - 1);
                    Figures {
                        sent: if_ok(messages),
                        sent_bytes: if_ok(self.bytes),
                        failures: Some(if is_ok { 0 } else { messages }),
                        send_attempts: Some(messages),
                        send_micros: Some(self.started.elapsed().as_micros() as u64 * messages),
                        ..Figures::default()
                    }
                }
                Method::ReceiveMessage => {
                    listing.limiter.spend(messages as usize);
                    Figures {
                        received: Some(messages),
                        received_bytes: Some(self.bytes),
                        consumed: Some(0),
                        failures: nacks,
                        dead_letters: Some(0),
                        ..Figures::default()
                    }
                }
                Method::AckMessage => Figures { consumed: if_ok(messages), ..Figures::default() },
                Method::ChangeInvisibleDuration => {
                    Figures { failures: nacks.and(if_ok(1)), ..Figures::default() }
                }
                _ => Figures {
                    dead_letters: if_ok(1),
                    failures: nacks.and(if_ok(1)),
                    ..Figures::default()
                },
            };
            let error = match self.method {
                Method::SendMessage if code.is_none() => Some("the send got no reply"),
                _ if is_ok && figures.failures == Some(1) => Some("the listener failed a message"),
                _ => self.error.as_deref(),
            };
            // Anyone can name a listed client, and would fill its topics with made-up ones.
            if is_ok
                || listing.client.topics.contains(&self.topic)
                || listing.traffic.has(&self.topic)
            {
                listing.traffic.count(&self.topic, figures, error);
            }
        });
    }
}

fn is_failure(code: i32) -> bool {
    code != i32::from(Code::Ok) && code != i32::from(Code::MessageNotFound)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::net::{Packet, grpc};
    use crate::wire::v2::{self, receive_message_response::Content};

    #[tokio::test]
    async fn delivered_messages_are_counted_wherever_the_frames_are_cut() {
        let message = |size| {
            Some(Content::Message(v2::Message {
                body: vec![0x12; size].into(),
                ..Default::default()
            }))
        };
        let contents =
            [Some(Content::Status(v2::Status::ok())), message(1), None, message(300), message(0)];
        let packets = contents.map(|content| Packet::of(&v2::ReceiveMessageResponse { content }));
        let reply = packets.map(|it| it.into_frame().into_data().unwrap()).concat();
        let request = Peeked::read(grpc::body(Vec::new()), 0).await.unwrap();
        for size in 1..reply.len() {
            let mut tally = Tally::new(Method::ReceiveMessage, &request, &[]);
            reply.chunks(size).for_each(|data| tally.on_reply(data, None, false));
            assert_eq!((tally.messages, tally.bytes), (3, 5 + 306 + 2), "{size}");
        }
    }
}
