//! A short fault run on the scripted server, which has one broker and no dead-letter queue.

#[path = "../scripted/mod.rs"]
mod scripted;

mod audit;
mod audit_tests;
mod clients;
mod ledger;
mod plan;
mod run;

use std::time::{Duration, Instant};

use rmqcore::wire::v2::{self, Code, MessageType};

use ledger::{Flow, Position};
use plan::{Plan, Workload};
use run::Outage;
use scripted::{Proxy, Topic, eventually};

/// The server knows one FIFO consumer group. It keeps messages by topic, so two flows can share it.
const FIFO_GROUP: &str = "faults-fifo";

#[derive(Clone, Debug)]
enum Fault {
    Kill,
    Throttle,
}

impl run::Server for Proxy {
    type Fault = Fault;

    const OPTIONS: &[(&str, &str)] = &[("request-timeout", "1s"), ("heartbeat-interval", "100ms")];

    fn group(flow: Flow) -> &'static str {
        if flow.is_fifo() { FIFO_GROUP } else { flow.name() }
    }

    fn proxies(&self) -> Vec<String> {
        vec![self.address()]
    }

    /// What a fault strands comes back sooner.
    fn expect_faults(&self) {
        self.script(|script| script.max_invisible = Duration::from_secs(1));
    }

    fn inject(&self, fault: &Fault) -> Outage {
        match fault {
            Fault::Kill => self.stop(),
            Fault::Throttle => {
                let busy = scripted::Fault::Status(Code::TooManyRequests);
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
        self.script(|script| script.max_invisible = Duration::MAX);
        self.restart();
    }

    fn dead_letters(&self, _: Flow) -> Vec<String> {
        Vec::new()
    }

    /// It counts attempts for each message, so none may share another's.
    fn positions(&self, _: Flow) -> Vec<(String, Position)> {
        Vec::new()
    }
}

#[test]
fn through_seeded_faults_nothing_is_lost_or_reordered_and_the_session_returns() {
    let proxy = Proxy::start();
    proxy.script(|script| {
        for flow in Flow::ALL {
            let kind = if flow.is_fifo() { MessageType::Fifo } else { MessageType::Normal };
            script.add_topic(flow.name(), Topic::of(kind));
        }
        script.fifo_group = Some(FIFO_GROUP);
        script.max_attempts = 1000;
    });
    let workload = Workload { slowest_handler: Duration::from_millis(300), poison: false };
    run::run(&proxy, &Plan::from_environment(&[Fault::Kill, Fault::Throttle], workload));
    eventually("every ack", || proxy.stored().is_empty());
}
