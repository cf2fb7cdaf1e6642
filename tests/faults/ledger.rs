//! What became of each message, as the application saw it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

/// FIFO messages take turns among this many message groups.
pub const GROUPS: usize = 32;

/// A topic, and the consumer group of the same name that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Simple,
    Push,
    Fifo,
}

impl Flow {
    pub const ALL: [Self; 3] = [Self::Simple, Self::Push, Self::Fifo];

    pub fn name(self) -> &'static str {
        ["faults-simple", "faults-push", "faults-fifo"][self as usize]
    }
}

/// Names a message. Its body is the number.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    pub flow: Flow,
    pub number: usize,
}

impl Label {
    pub fn group(self) -> Option<usize> {
        (self.flow == Flow::Fifo).then_some(self.number % GROUPS)
    }
}

#[derive(Default)]
struct Entry {
    results: usize,
    /// From the receipt, if the send was confirmed.
    id: Option<String>,
    delivered_as: BTreeSet<String>,
    /// When it was first consumed, counted in consumptions.
    consumed_at: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub issued: usize,
    pub confirmed: usize,
    pub failed: usize,
    pub consumptions: usize,
    /// Consumptions of a message after its first.
    pub repeats: usize,
    /// Deliveries that the application failed on purpose.
    pub refusals: usize,
}

#[derive(Default)]
struct State {
    entries: [Vec<Entry>; 3],
    totals: Totals,
    busy_groups: BTreeSet<usize>,
    overlaps: Vec<Label>,
}

#[derive(Default)]
pub struct Ledger(Mutex<State>);

impl State {
    fn entry(&mut self, label: Label) -> &mut Entry {
        &mut self.entries[label.flow as usize][label.number]
    }
}

impl Ledger {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a message came that was never sent")
    }

    pub fn issue(&self, flow: Flow) -> Label {
        let mut state = self.state();
        state.totals.issued += 1;
        let entries = &mut state.entries[flow as usize];
        entries.push(Entry::default());
        Label { flow, number: entries.len() - 1 }
    }

    /// The result of a send, with the id if it was confirmed.
    pub fn complete(&self, label: Label, id: Option<String>) {
        let state = &mut *self.state();
        *if id.is_some() { &mut state.totals.confirmed } else { &mut state.totals.failed } += 1;
        state.entry(label).results += 1;
        state.entry(label).id = id;
    }

    /// The application is given the message.
    pub fn begin(&self, label: Label, id: &str) {
        let mut state = self.state();
        state.entry(label).delivered_as.insert(id.to_owned());
        if label.group().is_some_and(|group| !state.busy_groups.insert(group)) {
            state.overlaps.push(label);
        }
    }

    /// It has its verdict.
    pub fn end(&self, label: Label, succeeded: bool) {
        let mut state = self.state();
        state.busy_groups.retain(|group| Some(*group) != label.group());
        if !succeeded {
            return state.totals.refusals += 1;
        }
        let now = state.totals.consumptions;
        let first = *state.entry(label).consumed_at.get_or_insert(now);
        state.totals.consumptions += 1;
        state.totals.repeats += usize::from(first != now);
    }

    pub fn totals(&self) -> Totals {
        self.state().totals
    }

    pub fn is_confirmed(&self, label: Label) -> bool {
        self.state().entry(label).id.is_some()
    }

    pub fn is_consumed(&self, label: Label) -> bool {
        self.state().entry(label).consumed_at.is_some()
    }

    pub fn has_all_confirmed_consumed(&self) -> bool {
        let is_owed = |entry: &Entry| entry.id.is_some() && entry.consumed_at.is_none();
        !self.state().entries.iter().flatten().any(is_owed)
    }

    /// Every broken promise. A message whose send failed may or may not arrive, at any place.
    pub fn complaints(&self) -> Vec<String> {
        let state = self.state();
        let overlap = |label| format!("{label:?}: two of its group were in the listener at once");
        let mut complaints = Vec::from_iter(state.overlaps.iter().map(overlap));
        let mut next_of_group = BTreeMap::new();
        for flow in Flow::ALL {
            for (number, entry) in state.entries[flow as usize].iter().enumerate().rev() {
                let label = Label { flow, number };
                let mut complain = |text: &str| complaints.push(format!("{label:?}: {text}"));
                if entry.results != 1 {
                    complain(&format!("its send had {} results", entry.results));
                }
                let Some(id) = &entry.id else { continue };
                if entry.delivered_as.iter().any(|seen| seen != id) {
                    complain("it came under another id than its receipt's");
                }
                let Some(at) = entry.consumed_at else {
                    complain("it was confirmed, and lost");
                    continue;
                };
                let next = label.group().and_then(|group| next_of_group.insert(group, at));
                if next.is_some_and(|next| next < at) {
                    complain("it was overtaken by the next of its group");
                }
            }
        }
        complaints
    }
}
