//! A short fault run on the mock cluster, with one broker.

#[path = "../harness/mod.rs"]
mod harness;

mod audit;
mod audit_tests;
mod clients;
mod ledger;
mod plan;
mod run;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rmqcore::ReceivedMessage;
use rmqcore::wire::v2::{self, Code, MessageType};

use harness::{Proxy, Topic, eventually};
use ledger::{Flow, Position};
use plan::{Plan, Workload};
use run::Outage;

/// While it is set the mock's clock runs fast, so what a fault strands comes back sooner.
static IS_HURRIED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Debug)]
enum Fault {
    Kill,
    Throttle,
}

impl run::Server for Proxy {
    type Fault = Fault;

    const OPTIONS: &[(&str, &str)] = &[("request-timeout", "1s"), ("heartbeat-interval", "100ms")];

    fn proxies(&self) -> Vec<String> {
        vec![self.address()]
    }

    fn expect_faults(&self) {
        IS_HURRIED.store(true, Ordering::Relaxed);
    }

    fn inject(&self, fault: &Fault) -> Outage {
        match fault {
            Fault::Kill => self.stop(),
            Fault::Throttle => {
                let busy = harness::Fault::Status(Code::TooManyRequests);
                self.fail_all::<v2::SendMessageRequest>(busy.clone());
                self.fail_all::<v2::ReceiveMessageRequest>(busy.clone());
                self.fail_all::<v2::AckMessageRequest>(busy);
            }
        }
        Outage::Other
    }

    fn repair(&self, _: &Fault) {
        std::thread::sleep(Duration::from_millis(200));
        self.resume();
        self.heal::<v2::SendMessageRequest>();
        self.heal::<v2::ReceiveMessageRequest>();
        self.heal::<v2::AckMessageRequest>();
    }

    /// Its polls end with their connections.
    fn outlast_orphaned_polls(&self, _: Instant) {
        eventually("every ack", || self.stored().is_empty());
        IS_HURRIED.store(false, Ordering::Relaxed);
        self.restart();
    }

    fn dead_letters(&self, flow: Flow) -> Vec<String> {
        self.mock().messages(&format!("%DLQ%{}", flow.name())).unwrap().iter().map(text).collect()
    }

    fn positions(&self, flow: Flow) -> Vec<(String, Position)> {
        let position = |it: &ReceivedMessage| Position {
            queue: it.queue().to_string(),
            offset: it.queue_offset() as u64,
        };
        self.mock()
            .messages(flow.name())
            .unwrap()
            .iter()
            .map(|it| (text(it), position(it)))
            .collect()
    }
}

fn text(message: &ReceivedMessage) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}

#[test]
fn through_seeded_faults_nothing_is_lost_or_reordered_and_the_session_returns() {
    let proxy = std::sync::Arc::new(Proxy::start());
    let clock = proxy.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_millis(100));
            clock
                .mock()
                .advance(Duration::from_secs(2) * IS_HURRIED.load(Ordering::Relaxed).into())
                .unwrap();
        }
    });
    proxy.script(|script| {
        for flow in Flow::ALL {
            let kind = if flow.is_fifo() { MessageType::Fifo } else { MessageType::Normal };
            script.add_topic(flow.name(), Topic::of(kind));
            script.fifo_groups.extend(flow.is_fifo().then(|| flow.name()));
        }
        script.max_attempts = 1000;
    });
    let workload = Workload { slowest_handler: Duration::from_millis(300), poison: false };
    run::run(&*proxy, &Plan::from_environment(&[Fault::Kill, Fault::Throttle], workload));
    eventually("every ack", || proxy.stored().is_empty());
}
