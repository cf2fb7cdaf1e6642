//! The gateway's side of one control stream: what its client should have, and what it has said.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::overrides::Override;
use super::selector::Selector;
use super::store::Documents;
use crate::wire::v1::client_outcome::State as Standing;
use crate::wire::v1::{self, Client, control_request::Content as Heard, control_response::Content};

pub(super) const MAX_KEY_BYTES: usize = 300;
const MAX_KEYS: usize = 2048;
const MAX_REASON_CHARS: usize = 512;
const MAX_QUESTIONS: usize = 16;

/// How a client stands towards an override, and why.
pub(super) type Verdict = (Standing, String);

pub(super) struct Channel {
    state: watch::Sender<State>,
    documents: Documents,
}

#[derive(Default)]
struct State {
    client: Arc<Client>,
    /// `None` until the client has spoken.
    keys: Option<BTreeSet<String>>,
    wanted: BTreeMap<String, Wanted>,
    /// Counts the sets of values that `wanted` has held; zero while the overrides are unknown.
    revision: u64,
    sent: u64,
    reported: u64,
    refusals: BTreeMap<String, String>,
    asked: u64,
    unsent: VecDeque<(u64, Content)>,
    waiting: HashMap<u64, oneshot::Sender<v1::ControlAnswer>>,
    /// It has left a question unanswered, and said nothing since.
    is_silent: bool,
    ending: Option<Status>,
}

struct Wanted {
    entry: Arc<Override>,
    /// The first revision that had this value.
    since: u64,
}

/// Ends a channel when it is dropped.
pub(super) struct Held(pub(super) Arc<Channel>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.end(Status::unavailable("the session has ended, or has a newer control stream"));
    }
}

impl Channel {
    pub(super) fn new(client: Arc<Client>, documents: Documents) -> Self {
        Self { state: watch::Sender::new(State { client, ..State::default() }), documents }
    }

    /// Takes the client's new Settings, which other selectors may match.
    pub(super) fn describe(&self, client: &Arc<Client>) {
        self.state.send_modify(|state| state.client = client.clone());
        self.refresh();
    }

    /// Chooses the client's overrides again. It is sent them only if a value differs.
    pub(super) fn refresh(&self) {
        self.state.send_if_modified(|state| {
            // Read under the state's lock, so that an older document never follows a newer one.
            let Some(document) = self.documents.borrow().clone() else { return false };
            let next = state.revision + 1;
            let winners = document.winners(&state.client).into_iter().map(|(key, entry)| {
                let same = state.wanted.get(key).filter(|old| old.entry.value == entry.value);
                let since = same.map_or(next, |old| old.since);
                (key.to_owned(), Wanted { entry: entry.clone(), since })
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

    /// Of several endings, the first counts.
    pub(super) fn end(&self, status: Status) {
        self.state.send_modify(|state| {
            state.ending.get_or_insert(status);
            state.waiting.clear();
        });
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.borrow().ending.is_none()
    }

    pub(super) async fn ended(&self) {
        self.until(|_| false).await;
    }

    /// The next thing to send. A client that reads slowly skips to the newest overrides.
    pub(super) async fn next_to_send(&self) -> tonic::Result<Content> {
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

    pub(super) fn hear(&self, heard: Heard) -> tonic::Result<()> {
        if let Heard::Keys(v1::DynamicKeys { keys }) = &heard
            && (keys.len() > MAX_KEYS || keys.iter().any(|key| key.len() > MAX_KEY_BYTES))
        {
            let rule = format!("the limit is {MAX_KEYS} keys of {MAX_KEY_BYTES} bytes");
            return Err(Status::resource_exhausted(rule));
        }
        self.state.send_modify(|state| {
            state.is_silent = false;
            match heard {
                Heard::Keys(announced) => state.keys = Some(announced.keys.into_iter().collect()),
                Heard::Report(report)
                    if (state.reported..=state.sent).contains(&report.revision) =>
                {
                    let refusals = report.refusals.into_iter();
                    let refusals = refusals.filter(|(key, _)| state.wanted.contains_key(key));
                    state.refusals = refusals.map(|(key, why)| (key, cut(&why))).collect();
                    state.reported = report.revision;
                }
                Heard::Report(_) => {}
                Heard::Answer(mut answer) => {
                    answer.refusal = answer.refusal.as_deref().map(cut);
                    if let Some(asker) = state.waiting.remove(&answer.id) {
                        let _ = asker.send(answer);
                    }
                }
            }
        });
        Ok(())
    }

    pub(super) fn has_key(&self, key: &str) -> bool {
        self.state.borrow().keys.as_ref().is_some_and(|keys| keys.contains(key))
    }

    pub(super) fn for_each_key(&self, visit: impl FnMut(&String)) {
        self.state.borrow().keys.iter().flatten().for_each(visit);
    }

    /// The client's answer to the question that `question` makes of an id, if it comes in time.
    pub(super) async fn ask(
        &self,
        deadline: Instant,
        question: impl FnOnce(u64) -> Content,
    ) -> Option<v1::ControlAnswer> {
        let (asker, answer) = oneshot::channel();
        self.state.send_modify(|state| {
            state.waiting.retain(|_, asker| !asker.is_closed());
            state.unsent.retain(|(id, _)| state.waiting.contains_key(id));
            if state.ending.is_none() && state.waiting.len() < MAX_QUESTIONS {
                state.asked += 1;
                state.waiting.insert(state.asked, asker);
                state.unsent.push_back((state.asked, question(state.asked)));
            }
        });
        let answer = timeout_at(deadline, answer).await;
        answer.inspect_err(|_| self.state.send_modify(|state| state.is_silent = true)).ok()?.ok()
    }

    /// Whether the client would take `value`, were it set for `selector` now.
    pub(super) async fn check(
        &self,
        key: &str,
        selector: &Selector,
        value: &str,
        deadline: Instant,
    ) -> Verdict {
        let _ = timeout_at(deadline, self.until(|state| state.keys.is_some())).await;
        if self.state.borrow().lacks(key) {
            return (Standing::NoKey, String::new());
        }
        let check =
            |id| Content::Check(v1::CheckValue { id, key: key.into(), value: value.into() });
        match self.ask(deadline, check).await.map(|answer| answer.refusal) {
            None => (Standing::NoAnswer, String::new()),
            Some(Some(reason)) => (Standing::Refused, reason),
            Some(None) => match self.state.borrow().wanted.get(key) {
                Some(best) if best.entry.selector.narrowness() > selector.narrowness() => {
                    outranked_by(&best.entry)
                }
                _ => (Standing::WouldApply, String::new()),
            },
        }
    }

    /// [`Self::standing`] once the client has had its say, unless it is known to be silent.
    pub(super) async fn settle(&self, key: &str, of: Option<&Selector>, by: Instant) -> Verdict {
        self.refresh();
        let is_settled =
            |state: &State| state.is_silent || state.standing(key, of).0 != Standing::NoAnswer;
        let _ = timeout_at(by, self.until(is_settled)).await;
        self.standing(key, of)
    }

    /// How the client stands towards the override of `key` that has this selector or, without one,
    /// towards whatever it should have for `key`. As of the last [`Self::refresh`].
    pub(super) fn standing(&self, key: &str, selector: Option<&Selector>) -> Verdict {
        self.state.borrow().standing(key, selector)
    }

    /// Also returns when the channel ends.
    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut states = self.state.subscribe();
        let _ = states.wait_for(|state| state.ending.is_some() || holds(state)).await;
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
        if let Some(ending) = &self.ending {
            return Err(ending.clone());
        }
        if !self.is_behind() {
            return Ok(self.unsent.pop_front().map(|(_, question)| question));
        }
        self.sent = self.revision;
        let values = self.wanted.iter().map(|(key, best)| (key.clone(), best.entry.value.clone()));
        Ok(Some(Content::Overrides(v1::Overrides {
            revision: self.sent,
            values: values.collect(),
        })))
    }

    fn standing(&self, key: &str, selector: Option<&Selector>) -> Verdict {
        let winner = self.wanted.get(key);
        match winner {
            _ if self.lacks(key) => (Standing::NoKey, String::new()),
            Some(best) if selector.is_some_and(|selector| best.entry.selector != *selector) => {
                outranked_by(&best.entry)
            }
            _ if self.reported < winner.map_or(self.revision, |best| best.since).max(1) => {
                (Standing::NoAnswer, String::new())
            }
            _ => match self.refusals.get(key) {
                Some(reason) => (Standing::Refused, reason.clone()),
                None => (Standing::Applied, String::new()),
            },
        }
    }
}

fn outranked_by(winner: &Override) -> Verdict {
    (Standing::Outranked, format!("the override for {} wins", winner.selector))
}

fn cut(reason: &str) -> String {
    reason.chars().take(MAX_REASON_CHARS).collect()
}
