//! The fault run on the scripted server. It is short unless `make test-faults` sets its size.

#[path = "../scripted/mod.rs"]
mod scripted;

mod clients;
mod ledger;
mod plan;
mod run;

use std::time::Duration;

use rmqcore::wire::v2::{self, Code, MessageType};

use ledger::{Flow, Label, Ledger};
use plan::{Fault, Plan};
use scripted::{Proxy, Topic};

impl run::Server for Proxy {
    const OPTIONS: &[(&str, &str)] = &[("request-timeout", "1s"), ("heartbeat-interval", "100ms")];

    fn address(&self) -> String {
        Proxy::address(self)
    }

    fn suffer(&self, fault: &Fault) {
        let pause = || std::thread::sleep(Duration::from_millis(200));
        if *fault == Fault::Restart {
            self.stop();
            pause();
            return self.resume();
        }
        let busy = scripted::Fault::Status(Code::TooManyRequests);
        self.fail_all::<v2::SendMessageRequest>(busy.clone());
        self.fail_all::<v2::ReceiveMessageRequest>(busy.clone());
        self.fail_all::<v2::AckMessageRequest>(busy);
        pause();
        self.heal::<v2::SendMessageRequest>();
        self.heal::<v2::ReceiveMessageRequest>();
        self.heal::<v2::AckMessageRequest>();
    }

    fn is_settled(&self) -> bool {
        self.stored().is_empty()
    }
}

#[test]
fn through_seeded_faults_nothing_is_lost_or_reordered_and_the_session_returns() {
    let proxy = Proxy::start();
    proxy.script(|script| {
        for flow in Flow::ALL {
            let kind = if flow == Flow::Fifo { MessageType::Fifo } else { MessageType::Normal };
            script.add_topic(flow.name(), Topic::of(kind));
        }
        script.fifo_group = Some(Flow::Fifo.name());
        script.max_invisible = Duration::from_secs(1);
        script.max_attempts = 1000;
    });
    run::run(&proxy, &Plan::from_environment(&[Fault::Throttle]));
}

/// The ledger's complaints about two confirmed messages of one group, after `history`.
fn complaints(history: impl FnOnce(&Ledger, Label, Label)) -> Vec<String> {
    let ledger = Ledger::default();
    let labels = Vec::from_iter((0..=ledger::GROUPS).map(|_| ledger.issue(Flow::Fifo)));
    let (first, second) = (labels[0], labels[ledger::GROUPS]);
    labels[1..ledger::GROUPS].iter().for_each(|label| ledger.complete(*label, None));
    [first, second].iter().for_each(|label| ledger.complete(*label, Some("id".into())));
    history(&ledger, first, second);
    ledger.complaints()
}

#[test]
fn the_ledger_notices_each_kind_of_wrong() {
    fn consume(ledger: &Ledger, labels: &[Label]) {
        for label in labels {
            ledger.begin(*label, "id");
            ledger.end(*label, true);
        }
    }
    let only = |word: &str, history: fn(&Ledger, Label, Label)| {
        let complaints = complaints(history);
        assert!(complaints.len() == 1 && complaints[0].contains(word), "{word}: {complaints:?}");
    };
    assert_eq!(complaints(|ledger, a, b| consume(ledger, &[a, b, a])), [""; 0]);
    only("lost", |ledger, a, _| consume(ledger, &[a]));
    only("overtaken", |ledger, a, b| consume(ledger, &[b, a]));
    only("2 results", |ledger, a, b| {
        consume(ledger, &[a, b]);
        ledger.complete(a, Some("id".into()));
    });
    only("0 results", |ledger, a, b| consume(ledger, &[a, b, ledger.issue(Flow::Push)]));
    only("another id", |ledger, a, b| {
        consume(ledger, &[a, b]);
        ledger.begin(a, "other");
    });
    only("at once", |ledger, a, b| {
        ledger.begin(a, "id");
        consume(ledger, &[a, b]);
    });
}
