//! What became of each message, as the application and the brokers saw it. `audit` judges it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

/// A FIFO flow's messages take turns among this many message groups.
pub const MESSAGE_GROUPS: usize = 64;
/// The groups' retry limit is 2.
pub const MAX_ATTEMPTS: usize = 3;

/// A topic, and the consumer group of the same name that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Simple,
    Push,
    FifoSimple,
    FifoPush,
}

impl Flow {
    pub const ALL: [Self; 4] = [Self::Simple, Self::Push, Self::FifoSimple, Self::FifoPush];

    pub fn name(self) -> &'static str {
        ["faults-simple", "faults-push", "faults-fifo-simple", "faults-fifo-push"][self as usize]
    }

    pub fn is_fifo(self) -> bool {
        matches!(self, Self::FifoSimple | Self::FifoPush)
    }
}

/// Names a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub flow: Flow,
    pub number: usize,
}

impl Label {
    pub fn message_group(self) -> Option<usize> {
        self.flow.is_fifo().then_some(self.number % MESSAGE_GROUPS)
    }
}

/// What is done to the clients during a phase, from least to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conditions {
    Quiet,
    /// Consumers are closed in good order, and replaced.
    Restarts,
    Faults,
}

pub struct Phase {
    pub conditions: Conditions,
    /// False once a broker has left the route, which moves message groups to other queues.
    pub route_held: bool,
}

/// Where a broker has stored a copy of a message.
#[derive(Debug, PartialEq)]
pub struct Position {
    /// Names the broker too.
    pub queue: String,
    pub offset: u64,
}

/// Phases are indices into [`Records::phases`]. Times count the handlers' verdicts.
#[derive(Default)]
pub struct Entry {
    pub sent_in: usize,
    pub results: usize,
    /// From the receipt, if the send was confirmed.
    pub id: Option<String>,
    pub delivered_as: BTreeSet<String>,
    pub first_attempt: Option<usize>,
    pub failures: usize,
    /// The phase of each successful handling.
    pub consumed_in: Vec<usize>,
    /// The time of its first success, or else of the last failure within the retry limit.
    pub finished_at: Option<usize>,
    /// Whether its handler began while one of its message group was running, away from faults.
    pub overlapped: bool,
    /// The phase in which it was first found in the dead-letter queue.
    pub dead_in: Option<usize>,
    /// Known only for FIFO flows.
    pub positions: Vec<Position>,
}

impl Entry {
    pub fn is_outstanding(&self) -> bool {
        self.id.is_some() && self.consumed_in.is_empty() && self.dead_in.is_none()
    }
}

#[derive(Default)]
pub struct Records {
    pub phases: Vec<Phase>,
    entries: [Vec<Entry>; 4],
    pending_sends: usize,
    verdicts: usize,
    running: BTreeMap<(Flow, usize), usize>,
}

impl Records {
    /// Each flow's, in the order sent.
    pub fn entries(&self) -> impl Iterator<Item = (Label, &Entry)> {
        Flow::ALL.into_iter().flat_map(|flow| {
            let numbered = self.entries[flow as usize].iter().enumerate();
            numbered.map(move |(number, entry)| (Label { flow, number }, entry))
        })
    }

    pub fn entry(&mut self, label: Label) -> &mut Entry {
        &mut self.entries[label.flow as usize][label.number]
    }

    pub fn issued(&self) -> usize {
        self.entries.iter().map(Vec::len).sum()
    }

    pub fn pending_sends(&self) -> usize {
        self.pending_sends
    }

    pub fn begin_phase(&mut self, conditions: Conditions) {
        self.phases.push(Phase { conditions, route_held: true });
    }

    fn phase(&self) -> usize {
        self.phases.len() - 1
    }

    pub fn route_changes(&mut self) {
        self.phases.last_mut().unwrap().route_held = false;
    }

    pub fn issue(&mut self, flow: Flow) -> Label {
        let entry = Entry { sent_in: self.phase(), ..Entry::default() };
        self.entries[flow as usize].push(entry);
        self.pending_sends += 1;
        Label { flow, number: self.entries[flow as usize].len() - 1 }
    }

    /// The result of a send, with the id if it was confirmed.
    pub fn complete(&mut self, label: Label, id: Option<String>) {
        self.pending_sends -= usize::from(self.entry(label).results == 0);
        self.entry(label).results += 1;
        self.entry(label).id = id;
    }

    /// A receive returns the message, or a listener is called with it.
    pub fn deliver(&mut self, label: Label, id: &str, attempt: usize) {
        self.entry(label).delivered_as.insert(id.to_owned());
        self.entry(label).first_attempt.get_or_insert(attempt);
    }

    pub fn begin_handling(&mut self, label: Label) {
        if let Some(running) = self.running_beside(label) {
            *running += 1;
            let overlaps =
                *running > 1 && self.phases[self.phase()].conditions != Conditions::Faults;
            self.entry(label).overlapped |= overlaps;
        }
    }

    pub fn end_handling(&mut self, label: Label, succeeded: bool) {
        if let Some(running) = self.running_beside(label) {
            *running -= 1;
        }
        self.verdicts += 1;
        let (now, phase, entry) = (self.verdicts, self.phase(), self.entry(label));
        if entry.consumed_in.is_empty() && (succeeded || entry.failures < MAX_ATTEMPTS) {
            entry.finished_at = Some(now);
        }
        if succeeded { entry.consumed_in.push(phase) } else { entry.failures += 1 }
    }

    /// A fault can make a queue's lock expire under a running handler, so those are not counted.
    fn running_beside(&mut self, label: Label) -> Option<&mut usize> {
        let (group, sent_in) = (label.message_group()?, self.entry(label).sent_in);
        let is_counted = self.phases[sent_in].conditions != Conditions::Faults;
        is_counted.then(|| self.running.entry((label.flow, group)).or_default())
    }

    pub fn store(&mut self, label: Label, position: Position) {
        let positions = &mut self.entry(label).positions;
        if !positions.contains(&position) {
            positions.push(position);
        }
    }

    pub fn dead_letter(&mut self, label: Label) {
        let phase = self.phase();
        self.entry(label).dead_in.get_or_insert(phase);
    }
}

#[derive(Default)]
pub struct Ledger(Mutex<Records>);

impl Ledger {
    pub fn lock(&self) -> MutexGuard<'_, Records> {
        self.0.lock().expect("a message came that was never sent")
    }
}
