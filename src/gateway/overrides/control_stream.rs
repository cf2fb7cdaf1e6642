//! The gateway's side of one control stream: the overrides that its client should have, and what
//! the client has reported.
//!
//! A stream is *new* until the client announces its dynamic keys, then *open*, and *ended* once it
//! has an end status, which is final. Each change of the wanted values starts a revision. An open
//! stream sends the newest revision whole, ahead of any query to the client, and the client reports
//! the revision that it has applied, with the keys that it refused.
//!
//! Invariant: `reported <= sent <= revision`. An override counts as applied only when `reported`
//! has reached the revision in which its value first appeared.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::document::value_of;
use super::entry::Override;
use super::store::Documents;
use crate::config::restriction::{BLOCKED_TOPICS, is_restriction};
use crate::gateway::common::Selector;
use crate::runtime::lock;
use crate::settings::wire_duration;
use crate::wire::v1::client_outcome::State as OverrideState;
use crate::wire::v1::{
    self, Client, control_request::Content as ClientMessage, control_response::Content,
};

pub(crate) const MAX_KEY_BYTES: usize = 300;
const MAX_KEYS: usize = 2048;
const MAX_REASON_CHARS: usize = 512;
const MAX_REQUESTS: usize = 16;

/// An override's state on one client, and the reason if it has one.
pub(crate) type Outcome = (OverrideState, String);

pub(crate) struct ControlStream {
    state: watch::Sender<State>,
    documents: Documents,
}

#[derive(Default)]
struct State {
    client: Arc<Client>,
    /// The client's dynamic keys; `None` until it has announced them.
    keys: Option<Keys>,
    wanted: BTreeMap<String, Wanted>,
    /// Counts the sets of values that `wanted` has held; zero while the overrides are unknown.
    revision: u64,
    sent: u64,
    reported: u64,
    refusals: BTreeMap<String, String>,
    last_id: u64,
    unsent: VecDeque<(u64, Content)>,
    waiting: HashMap<u64, oneshot::Sender<v1::ControlAnswer>>,
    /// A request to the client timed out, and it has sent nothing since.
    is_unresponsive: bool,
    end_status: Option<Status>,
}

/// Sorted, and packed between bytes that UTF-8 never has. Sessions with the same keys share them,
/// as a fleet has few kinds of client.
struct Keys(Arc<[u8]>);

impl Keys {
    const SEPARATOR: u8 = 0xff;
    const MAX_SHARED: usize = 64;

    fn new(mut keys: Vec<String>) -> Self {
        static SHARED: Mutex<Vec<Arc<[u8]>>> = Mutex::new(Vec::new());
        keys.sort_unstable();
        keys.dedup();
        let packed = Vec::from_iter(keys.iter().map(String::as_bytes)).join(&Self::SEPARATOR);
        let (packed, shared) = (Arc::<[u8]>::from(packed), &mut *lock(&SHARED));
        shared.retain(|it| Arc::strong_count(it) > 1);
        if let Some(same) = shared.iter().find(|it| **it == packed) {
            return Self(same.clone());
        }
        if shared.len() < Self::MAX_SHARED {
            shared.push(packed.clone());
        }
        Self(packed)
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        let keys = self.0.split(|byte| *byte == Self::SEPARATOR).filter(|key| !key.is_empty());
        keys.filter_map(|key| str::from_utf8(key).ok())
    }

    fn contains(&self, key: &str) -> bool {
        self.iter().any(|it| it == key)
    }
}

struct Wanted {
    /// The override that wins.
    entry: Arc<Override>,
    value: String,
    /// What the client needs to follow expiries by itself, and to say who has blocked it.
    candidates: Vec<Arc<Override>>,
    /// The first revision that had this value and these candidates.
    since: u64,
}

impl Wanted {
    /// `entries` are one key's, with the best first.
    fn new(entries: &[&Arc<Override>], since: u64) -> Self {
        let (entry, value) = (entries[0].clone(), value_of(entries));
        // Unless they add up, none behind one that lasts can ever win.
        let lasting = entries.iter().position(|it| it.expires.is_none());
        let count =
            lasting.filter(|_| !is_restriction(&entry.key)).map_or(entries.len(), |at| at + 1);
        let is_needed =
            entry.key == BLOCKED_TOPICS || entries[..count].iter().any(|it| it.expires.is_some());
        let candidates = entries[..count].iter().filter(|_| is_needed).map(|it| Arc::clone(it));
        Self { entry, value, candidates: candidates.collect(), since }
    }

    fn is_same(&self, other: &Self) -> bool {
        let revision = |entry: &Arc<Override>| entry.revision;
        self.value == other.value
            && self.candidates.iter().map(revision).eq(other.candidates.iter().map(revision))
    }
}

fn candidate(entry: &Arc<Override>) -> v1::overrides::Candidate {
    let left = |at| Timestamp::now().duration_until(at).try_into().unwrap_or_default();
    v1::overrides::Candidate {
        key: entry.key.clone(),
        value: entry.value.clone(),
        expires_in: entry.expires.map(|at| wire_duration(left(at))),
        note: if entry.key == BLOCKED_TOPICS { entry.note() } else { String::new() },
    }
}

/// Ends the stream when it is dropped.
pub(crate) struct ControlGuard(pub(crate) Arc<ControlStream>);

impl Drop for ControlGuard {
    fn drop(&mut self) {
        self.0.end(Status::unavailable("the session has ended, or has a newer control stream"));
    }
}

impl ControlStream {
    pub(crate) fn new(client: Arc<Client>, documents: Documents) -> Self {
        Self { state: watch::Sender::new(State { client, ..State::default() }), documents }
    }

    /// Takes the client's new Settings, which other selectors may match.
    pub(crate) fn set_client(&self, client: &Arc<Client>) {
        self.state.send_modify(|state| state.client = client.clone());
        self.refresh();
    }

    /// Recomputes the client's overrides, and starts a revision if any value differs.
    pub(crate) fn refresh(&self) {
        self.state.send_if_modified(|state| {
            // Read under the state's lock, so that an older document never follows a newer one.
            let Some(document) = self.documents.borrow().clone() else { return false };
            let next = state.revision + 1;
            let winners = document.matching(&state.client).into_iter().map(|(key, entries)| {
                let new = Wanted::new(&entries, next);
                let same = state.wanted.get(key).filter(|old| old.is_same(&new));
                (key.to_owned(), Wanted { since: same.map_or(next, |old| old.since), ..new })
            });
            let wanted = BTreeMap::from_iter(winners);
            let differs = state.revision == 0
                || wanted.len() != state.wanted.len()
                || wanted.values().any(|wanted| wanted.since == next);
            state.wanted = wanted;
            state.revision += u64::from(differs);
            differs
        });
    }

    /// Ends the stream. The first status wins.
    pub(crate) fn end(&self, status: Status) {
        self.state.send_modify(|state| {
            state.end_status.get_or_insert(status);
            state.waiting.clear();
        });
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state.borrow().end_status.is_none()
    }

    pub(crate) async fn ended(&self) {
        self.until(|_| false).await;
    }

    /// The next thing to send. A client that reads slowly skips to the newest overrides.
    pub(crate) async fn next_to_send(&self) -> tonic::Result<Content> {
        loop {
            self.until(|state| state.is_behind() || !state.unsent.is_empty()).await;
            let mut next = Ok(None);
            self.state.send_if_modified(|state| {
                next = state.take_next();
                false
            });
            if let Some(content) = next? {
                return Ok(content);
            }
        }
    }

    pub(crate) fn receive(&self, message: ClientMessage) -> tonic::Result<()> {
        if let ClientMessage::Keys(v1::DynamicKeys { keys }) = &message
            && (keys.len() > MAX_KEYS || keys.iter().any(|key| key.len() > MAX_KEY_BYTES))
        {
            let rule = format!("the limit is {MAX_KEYS} keys of {MAX_KEY_BYTES} bytes");
            return Err(Status::resource_exhausted(rule));
        }
        self.state.send_modify(|state| {
            state.is_unresponsive = false;
            match message {
                ClientMessage::Keys(announced) => state.keys = Some(Keys::new(announced.keys)),
                ClientMessage::Report(report)
                    if (state.reported..=state.sent).contains(&report.revision) =>
                {
                    let refusals = report.refusals.into_iter();
                    let refusals = refusals.filter(|(key, _)| state.wanted.contains_key(key));
                    state.refusals = refusals.map(|(key, why)| (key, cut(&why))).collect();
                    state.reported = report.revision;
                }
                ClientMessage::Report(_) | ClientMessage::Traffic(_) => {}
                ClientMessage::Answer(mut answer) => {
                    answer.refusal = answer.refusal.as_deref().map(cut);
                    if let Some(reply_to) = state.waiting.remove(&answer.id) {
                        let _ = reply_to.send(answer);
                    }
                }
            }
        });
        Ok(())
    }

    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.state.borrow().keys.as_ref().is_some_and(|keys| keys.contains(key))
    }

    pub(crate) fn for_each_key(&self, visit: impl FnMut(&str)) {
        self.state.borrow().keys.iter().flat_map(Keys::iter).for_each(visit);
    }

    /// Sends the request that `request` builds from a new id, and waits for the client's answer
    /// until `deadline`.
    pub(crate) async fn ask(
        &self,
        deadline: Instant,
        request: impl FnOnce(u64) -> Content,
    ) -> Option<v1::ControlAnswer> {
        let (reply_to, answer) = oneshot::channel();
        self.state.send_modify(|state| {
            state.waiting.retain(|_, reply_to| !reply_to.is_closed());
            state.unsent.retain(|(id, _)| state.waiting.contains_key(id));
            if state.end_status.is_none() && state.waiting.len() < MAX_REQUESTS {
                state.last_id += 1;
                state.waiting.insert(state.last_id, reply_to);
                state.unsent.push_back((state.last_id, request(state.last_id)));
            }
        });
        let answer = timeout_at(deadline, answer).await;
        answer
            .inspect_err(|_| self.state.send_modify(|state| state.is_unresponsive = true))
            .ok()?
            .ok()
    }

    /// Whether the client would take `value`, were it set for `selector` now.
    pub(crate) async fn check(
        &self,
        key: &str,
        selector: &Selector,
        value: &str,
        deadline: Instant,
    ) -> Outcome {
        let _ = timeout_at(deadline, self.until(|state| state.keys.is_some())).await;
        if self.state.borrow().lacks(key) {
            return (OverrideState::NoKey, String::new());
        }
        let check =
            |id| Content::Check(v1::CheckValue { id, key: key.into(), value: value.into() });
        match self.ask(deadline, check).await.map(|answer| answer.refusal) {
            None => (OverrideState::NoAnswer, String::new()),
            Some(Some(reason)) => (OverrideState::Refused, reason),
            Some(None) => match self.state.borrow().wanted.get(key) {
                Some(best)
                    if !is_restriction(key)
                        && best.entry.selector.narrowness() > selector.narrowness() =>
                {
                    outranked_by(&best.entry)
                }
                _ => (OverrideState::WouldApply, String::new()),
            },
        }
    }

    /// Waits until `by` for the client's report on this key. Does not wait if its last request
    /// timed out.
    pub(crate) async fn reported(&self, key: &str, of: Option<&Selector>, by: Instant) -> Outcome {
        self.refresh();
        let has_reported = |state: &State| {
            state.is_unresponsive || state.outcome_of(key, of).0 != OverrideState::NoAnswer
        };
        let _ = timeout_at(by, self.until(has_reported)).await;
        self.outcome_of(key, of)
    }

    /// The state on this client of the override with this `key` and `selector` or, with no
    /// selector, of whichever wins for `key`. As of the last [`Self::refresh`].
    pub(crate) fn outcome_of(&self, key: &str, selector: Option<&Selector>) -> Outcome {
        self.state.borrow().outcome_of(key, selector)
    }

    /// Waits until `holds` is true or the stream ends.
    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut states = self.state.subscribe();
        let _ = states.wait_for(|state| state.end_status.is_some() || holds(state)).await;
    }
}

impl State {
    fn is_behind(&self) -> bool {
        self.keys.is_some() && self.sent < self.revision
    }

    fn lacks(&self, key: &str) -> bool {
        self.keys.as_ref().is_some_and(|keys| !keys.contains(key))
    }

    fn take_next(&mut self) -> tonic::Result<Option<Content>> {
        if let Some(end_status) = &self.end_status {
            return Err(end_status.clone());
        }
        if !self.is_behind() {
            return Ok(self.unsent.pop_front().map(|(_, request)| request));
        }
        self.sent = self.revision;
        let values = self.wanted.iter().map(|(key, best)| (key.clone(), best.value.clone()));
        let candidates = self.wanted.values().flat_map(|best| &best.candidates);
        Ok(Some(Content::Overrides(v1::Overrides {
            revision: self.sent,
            values: values.collect(),
            candidates: candidates.map(candidate).collect(),
        })))
    }

    fn outcome_of(&self, key: &str, selector: Option<&Selector>) -> Outcome {
        let winner = self.wanted.get(key);
        match winner {
            _ if self.lacks(key) => (OverrideState::NoKey, String::new()),
            Some(best)
                if !is_restriction(key)
                    && selector.is_some_and(|selector| best.entry.selector != *selector) =>
            {
                outranked_by(&best.entry)
            }
            _ if self.reported < winner.map_or(self.revision, |best| best.since).max(1) => {
                (OverrideState::NoAnswer, String::new())
            }
            _ => match self.refusals.get(key) {
                Some(reason) => (OverrideState::Refused, reason.clone()),
                None => (OverrideState::Applied, String::new()),
            },
        }
    }
}

fn outranked_by(winner: &Override) -> Outcome {
    (OverrideState::Outranked, format!("the override for {} wins", winner.selector))
}

fn cut(reason: &str) -> String {
    reason.chars().take(MAX_REASON_CHARS).collect()
}
