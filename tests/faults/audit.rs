//! The rules that the ledger must satisfy, and the figures that it yields.
//!
//! A phase ends only when each of its confirmed messages is consumed or a dead letter, so the phase
//! that a message was sent in says what it went through. The broker pops a FIFO queue again from
//! its first unacked message and counts an attempt for the whole batch, so a message may share the
//! failures of those less than a batch ahead of it in its queue. Nothing else excuses an attempt.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{Conditions, Entry, Flow, Label, MAX_ATTEMPTS, Records};

/// The most messages that a proxy pops at once.
pub const BATCH: u64 = 32;

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub confirmed: usize,
    pub failed_sends: usize,
    /// Successful handlings after a message's first, in the phase in which they happened.
    pub duplicates: usize,
    /// Those of them in a FIFO batch with a failed message.
    pub duplicates_in_failed_batch: usize,
    pub first_seen_after_attempt_1: usize,
    pub dead_letters: usize,
    /// Those of them that the application never failed.
    pub dead_letters_not_failed: usize,
    /// FIFO messages that were compared with an earlier one of their message group.
    pub order_checked: usize,
}

pub struct Audit {
    pub violations: Vec<String>,
    /// One for each phase.
    pub tallies: Vec<Tally>,
}

pub fn audit(records: &Records) -> Audit {
    let tallies = records.phases.iter().map(|_| Tally::default()).collect();
    let mut audit = Audit { violations: Vec::new(), tallies };
    let failures = Failures::of(records);
    for (label, entry) in records.entries() {
        let shared = failures.shared_with(label.flow, entry);
        audit.count(entry, shared);
        for rule in broken_rules(records, entry, shared) {
            audit.report(records, label, entry, &rule);
        }
    }
    audit.check_order(records);
    audit
}

/// The strictest rules must have covered most of the run.
pub fn is_half_quiet(records: &Records) -> bool {
    let is_quiet = |entry: &Entry| records.phases[entry.sent_in].conditions == Conditions::Quiet;
    let quiet = records.entries().filter(|(_, entry)| entry.id.is_some() && is_quiet(entry));
    quiet.count() * 2 >= records.issued()
}

fn broken_rules(records: &Records, entry: &Entry, shared_failures: usize) -> Vec<String> {
    let mut broken = Vec::new();
    if entry.results != 1 {
        broken.push(format!("its send had {} results", entry.results));
    }
    if entry.id.as_ref().is_some_and(|id| entry.delivered_as.iter().any(|seen| seen != id)) {
        broken.push("it came under another id than its receipt's".into());
    }
    if entry.is_outstanding() {
        broken.push("it was confirmed, and lost".into());
    }
    if entry.overlapped {
        broken.push("two of its message group were handled at once".into());
    }
    if let Some(attempt) = entry.first_attempt
        && records.phases[entry.sent_in].conditions == Conditions::Quiet
        && attempt > 1 + shared_failures
    {
        broken.push(format!("its first delivery was attempt {attempt}"));
    }
    let failures_needed = match dead_letter_conditions(records, entry) {
        Some(Conditions::Quiet) => MAX_ATTEMPTS,
        Some(Conditions::Restarts) => 1,
        Some(Conditions::Faults) | None => 0,
    };
    if entry.failures + shared_failures < failures_needed {
        broken.push(format!("it is a dead letter after {} failures", entry.failures));
    }
    broken
}

/// The worst between its send and its being found dead: a crashed broker forgets recent acks, so a
/// fault can reach a message of the phase before.
fn dead_letter_conditions(records: &Records, entry: &Entry) -> Option<Conditions> {
    records.phases[entry.sent_in..=entry.dead_in?].iter().map(|phase| phase.conditions).max()
}

impl Audit {
    fn report(&mut self, records: &Records, label: Label, entry: &Entry, rule: &str) {
        let Entry { sent_in, first_attempt, positions, .. } = entry;
        self.violations.push(format!(
            "{label:?}: {rule} (phase {sent_in}, {:?}; first seen at {first_attempt:?}; \
             {positions:?})",
            records.phases[*sent_in].conditions
        ));
    }

    fn count(&mut self, entry: &Entry, shared_failures: usize) {
        let tally = &mut self.tallies[entry.sent_in];
        *if entry.id.is_some() { &mut tally.confirmed } else { &mut tally.failed_sends } += 1;
        tally.first_seen_after_attempt_1 += usize::from(entry.first_attempt > Some(1));
        if let Some(phase) = entry.dead_in {
            self.tallies[phase].dead_letters += 1;
            self.tallies[phase].dead_letters_not_failed += usize::from(entry.failures == 0);
        }
        for phase in entry.consumed_in.iter().skip(1) {
            self.tallies[*phase].duplicates += 1;
            self.tallies[*phase].duplicates_in_failed_batch += usize::from(shared_failures > 0);
        }
    }

    /// Where the route changed, order holds among the messages that one queue alone has stored. A
    /// message whose send failed may arrive anywhere, and so may one that a fault dead-lettered
    /// while a consumer still held it.
    fn check_order(&mut self, records: &Records) {
        let mut latest = BTreeMap::new();
        for (label, entry) in records.entries() {
            let (Some(group), Some(at)) = (label.message_group(), entry.finished_at) else {
                continue;
            };
            let mut queues = BTreeSet::new();
            if !records.phases[entry.sent_in].route_held {
                queues.extend(entry.positions.iter().map(|position| &position.queue));
            }
            let killed = dead_letter_conditions(records, entry) == Some(Conditions::Faults);
            if entry.id.is_none() || killed || queues.len() > 1 {
                continue;
            }
            let sequence = (label.flow, group, entry.sent_in, queues.pop_first());
            let Some((earlier, earlier_at)) = latest.insert(sequence, (label.number, at)) else {
                continue;
            };
            self.tallies[entry.sent_in].order_checked += 1;
            if at < earlier_at {
                self.report(records, label, entry, &format!("it overtook number {earlier}"));
            }
        }
    }
}

/// How often the application failed the message at each position.
struct Failures<'a>(BTreeMap<(Flow, &'a str, u64), usize>);

impl<'a> Failures<'a> {
    fn of(records: &'a Records) -> Self {
        let failed = records.entries().filter(|(_, entry)| entry.failures > 0);
        let at_each_position = |(label, entry): (Label, &'a Entry)| {
            let positions = entry.positions.iter();
            positions.map(move |at| ((label.flow, &*at.queue, at.offset), entry.failures))
        };
        Self(failed.flat_map(at_each_position).collect())
    }

    fn shared_with(&self, flow: Flow, entry: &'a Entry) -> usize {
        let ahead = entry.positions.iter().flat_map(|at| {
            let first = at.offset.saturating_sub(BATCH - 1);
            self.0.range((flow, &*at.queue, first)..(flow, &*at.queue, at.offset))
        });
        ahead.map(|(_, failures)| failures).sum()
    }
}
