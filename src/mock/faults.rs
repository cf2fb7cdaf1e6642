//! Errors and delays that a test has asked for.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::options::{check_range, invalid};
use crate::config::names::check_topic;
use crate::error::{Result, printable};
use crate::wire::v2::{Code, Status};

const MAX_FAULTS: usize = 256;
/// The last stands for a pull over the remoting protocol.
const RPCS: [&str; 13] = [
    "QueryRoute",
    "QueryAssignment",
    "Telemetry",
    "Heartbeat",
    "SendMessage",
    "EndTransaction",
    "RecallMessage",
    "ReceiveMessage",
    "AckMessage",
    "ChangeInvisibleDuration",
    "ForwardMessageToDeadLetterQueue",
    "SyncLiteSubscription",
    "PullMessage",
];

/// What [`MockCluster::inject`](super::MockCluster::inject) does to an RPC: a delay, and then an
/// error or a lost reply, if it has one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    rpc: String,
    topic: Option<String>,
    code: Option<i32>,
    delay: Duration,
    loses_reply: bool,
    times: Option<u32>,
}

impl Fault {
    /// For every RPC of this name in RocketMQ's protocol, such as `SendMessage`, `ReceiveMessage`
    /// or `AckMessage`, until the faults are cleared.
    pub fn on(rpc: impl Into<String>) -> Self {
        let (topic, code, delay, loses_reply, times) = Default::default();
        Self { rpc: rpc.into(), topic, code, delay, loses_reply, times }
    }

    /// Only for this topic.
    pub fn with_topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Refuses it with one of RocketMQ's codes, such as 42900 (throttled), 50001 (a server error)
    /// or 40300 (forbidden). The client retries the first two.
    pub fn with_code(self, code: i32) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Holds it first, for this much real time or until the faults are cleared.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Carries it out, and then fails it as a broken connection would.
    pub fn with_lost_reply(self) -> Self {
        Self { loses_reply: true, ..self }
    }

    /// Only this many times.
    pub fn with_times(self, times: u32) -> Self {
        Self { times: Some(times), ..self }
    }

    fn check(&self) -> Result<()> {
        if !RPCS.contains(&&*self.rpc) {
            let problem = format!("\"{}\" is no RPC that can fail", printable(&self.rpc));
            return Err(invalid(problem).hint(format_args!("name one of {}", RPCS.join(", "))));
        }
        self.topic.as_deref().map_or(Ok(()), check_topic)?;
        if self.topic.is_some() && ["Telemetry", "Heartbeat"].contains(&&*self.rpc) {
            return Err(invalid(format!(
                "{} names no topic, so the fault would never apply",
                self.rpc
            )));
        }
        check_range("code", self.code.unwrap_or(40_000), 40_000..=59_999)?;
        check_range("times", self.times.unwrap_or(1), 1..=u32::MAX)?;
        match (self.code, self.loses_reply) {
            (Some(_), true) => Err(invalid("a fault has a code or loses the reply, not both")),
            (None, false) if self.delay.is_zero() => {
                Err(invalid("the fault does nothing")
                    .hint("give it a code, a delay or a lost reply"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
pub(super) struct Faults {
    all: Vec<Fault>,
    cleared: CancellationToken,
}

pub(super) enum Verdict {
    Serve,
    Refuse(Status),
    LoseReply,
}

impl Faults {
    pub(super) fn add(&mut self, fault: Fault) -> Result<()> {
        fault.check()?;
        check_range("faults", self.all.len() + 1, 1..=MAX_FAULTS).map(|()| self.all.push(fault))
    }

    pub(super) fn clear(&mut self) {
        std::mem::take(self).cleared.cancel();
    }

    /// What becomes of one RPC, once its delay is over.
    pub(super) fn judge(
        &mut self,
        rpc: &str,
        topic: &str,
    ) -> impl Future<Output = Verdict> + use<> {
        let matches =
            |it: &&mut Fault| it.rpc == rpc && it.topic.as_ref().is_none_or(|it| it == topic);
        let fault = self.all.iter_mut().find(matches).map(|fault| {
            fault.times = fault.times.map(|times| times - 1);
            (fault.clone(), self.cleared.clone())
        });
        self.all.retain(|fault| fault.times != Some(0));
        async move {
            let Some((fault, cleared)) = fault else { return Verdict::Serve };
            if cleared.run_until_cancelled(tokio::time::sleep(fault.delay)).await.is_none() {
                return Verdict::Serve;
            }
            match fault.code {
                Some(code) => {
                    let status = Status::new(Code::Unspecified, "a fault that the test injected");
                    Verdict::Refuse(Status { code, ..status })
                }
                None if fault.loses_reply => Verdict::LoseReply,
                None => Verdict::Serve,
            }
        }
    }
}
