//! Each rule of the audit can fail, and each exemption stops where it should.

use crate::audit::{BATCH, audit, is_half_quiet};
use crate::ledger::Conditions::{self, Faults, Quiet, Restarts};
use crate::ledger::{Flow, Label, MESSAGE_GROUPS, Position, Records};

/// Two confirmed messages of one message group, side by side in a queue.
struct Case {
    records: Records,
    a: Label,
    b: Label,
}

impl Case {
    fn new(conditions: Conditions) -> Self {
        let mut records = Records::default();
        records.begin_phase(conditions);
        let labels = Vec::from_iter((0..=MESSAGE_GROUPS).map(|_| records.issue(Flow::FifoSimple)));
        let (a, b) = (labels[0], labels[MESSAGE_GROUPS]);
        for label in labels {
            records.complete(label, [a, b].contains(&label).then(|| "id".into()));
        }
        Self { records, a, b }.store(a, "q", 0).store(b, "q", 1)
    }

    fn store(mut self, label: Label, queue: &str, offset: u64) -> Self {
        self.records.entry(label).positions = vec![Position { queue: queue.into(), offset }];
        self
    }

    fn handle(mut self, label: Label, attempt: usize, succeeds: bool) -> Self {
        self.records.deliver(label, "id", attempt);
        self.records.begin_handling(label);
        self.records.end_handling(label, succeeds);
        self
    }

    fn consume(self, label: Label) -> Self {
        self.handle(label, 1, true)
    }

    fn fail(self, label: Label, times: usize) -> Self {
        (1..=times).fold(self, |case, attempt| case.handle(label, attempt, false))
    }

    fn dead(self, label: Label) -> Self {
        self.then(|records| records.dead_letter(label))
    }

    fn then(mut self, step: impl FnOnce(&mut Records)) -> Self {
        step(&mut self.records);
        self
    }

    #[track_caller]
    fn passes(self) {
        assert_eq!(audit(&self.records).violations, [""; 0]);
    }

    #[track_caller]
    fn breaks(self, rule: &str) {
        let found = audit(&self.records).violations;
        assert!(found.len() == 1 && found[0].contains(rule), "{rule}: {found:?}");
    }
}

fn labels() -> (Label, Label) {
    let Case { a, b, .. } = Case::new(Quiet);
    (a, b)
}

#[test]
fn a_confirmed_message_must_be_consumed_or_a_dead_letter() {
    let (a, b) = labels();
    Case::new(Faults).consume(a).breaks("lost");
    Case::new(Faults).consume(a).fail(b, 3).breaks("lost");
    Case::new(Faults).consume(a).dead(b).passes();
}

#[test]
fn a_send_has_one_result_and_one_id() {
    let (a, b) = labels();
    let done = || Case::new(Faults).consume(a).consume(b);
    done().then(|records| records.complete(a, Some("id".into()))).breaks("2 results");
    done().then(|records| _ = records.issue(Flow::Push)).breaks("0 results");
    done().then(|records| records.deliver(a, "other", 2)).breaks("another id");
}

#[test]
fn a_first_delivery_is_attempt_1_away_from_faults_and_restarts() {
    let (a, b) = labels();
    let late = |conditions| Case::new(conditions).consume(a).handle(b, 2, true);
    late(Quiet).breaks("attempt 2");
    late(Restarts).passes();
    late(Faults).passes();
}

#[test]
fn a_dead_letter_was_failed_by_the_application_unless_there_was_a_fault() {
    let (a, b) = labels();
    let dead = |conditions, failures| Case::new(conditions).consume(a).fail(b, failures).dead(b);
    dead(Quiet, 3).passes();
    dead(Quiet, 2).breaks("dead letter after 2");
    dead(Restarts, 1).passes();
    dead(Restarts, 0).breaks("dead letter after 0");
    dead(Faults, 0).passes();
    dead(Restarts, 0).then(|records| records.begin_phase(Faults)).dead(b).breaks("dead letter");
    Case::new(Quiet).consume(a).consume(b).dead(b).breaks("dead letter after 0");
}

#[test]
fn only_the_rest_of_a_failed_messages_batch_shares_its_attempts() {
    let (a, b) = labels();
    let poisoned = |queue, offset| Case::new(Quiet).store(b, queue, offset).fail(a, 3).dead(a);
    poisoned("q", BATCH - 1).dead(b).passes();
    poisoned("q", BATCH - 1).handle(b, 3, true).passes();
    poisoned("q", BATCH).dead(b).breaks("dead letter");
    poisoned("q", BATCH).handle(b, 2, true).breaks("attempt 2");
    poisoned("other", 1).dead(b).breaks("dead letter");
    poisoned("q", 1).store(a, "q", 2).dead(b).breaks("dead letter");

    let failed_once = || Case::new(Quiet).fail(a, 1).consume(a);
    failed_once().handle(b, 2, true).passes();
    failed_once().handle(b, 3, true).breaks("attempt 3");
    failed_once().dead(b).breaks("dead letter");
}

#[test]
fn a_message_group_keeps_its_order_while_the_route_does() {
    let (a, b) = labels();
    let swapped = |queue| Case::new(Faults).store(b, queue, 1).consume(b).consume(a);
    swapped("q").breaks("overtook");
    swapped("other").breaks("overtook");
    swapped("q").then(Records::route_changes).breaks("overtook");
    swapped("other").then(Records::route_changes).passes();
    Case::new(Faults).fail(a, 1).consume(b).consume(a).breaks("overtook");
    Case::new(Quiet).fail(a, 1).consume(b).fail(a, 2).dead(a).breaks("overtook");
}

#[test]
fn a_message_group_is_handled_one_at_a_time_away_from_faults() {
    let (a, b) = labels();
    let overlapping = |conditions| {
        Case::new(conditions).consume(a).then(|records| records.begin_handling(a)).consume(b)
    };
    overlapping(Restarts).breaks("at once");
    overlapping(Faults).passes();
}

#[test]
fn duplicates_are_counted_in_the_phase_in_which_they_come() {
    let (a, b) = labels();
    let case = Case::new(Quiet).consume(a).consume(b).consume(a);
    let case = case.then(|records| records.begin_phase(Faults)).consume(a).consume(b);
    let tallies = audit(&case.records).tallies;
    assert_eq!(Vec::from_iter(tallies.iter().map(|tally| tally.duplicates)), [1, 2]);
    case.passes();
}

#[test]
fn half_of_all_messages_must_be_confirmed_in_quiet_phases() {
    let mut records = Records::default();
    let mut send = |conditions, id: Option<&str>| {
        records.begin_phase(conditions);
        let label = records.issue(Flow::Push);
        records.complete(label, id.map(String::from));
        is_half_quiet(&records)
    };
    assert!(send(Quiet, Some("id")));
    assert!(send(Faults, Some("id")));
    assert!(!send(Restarts, Some("id")));
    assert!(!send(Quiet, None));
}
