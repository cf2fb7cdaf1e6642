//! The fault run on two brokers and two proxies, under `scripts/rocketmq run`.

#[path = "../harness/mod.rs"]
mod harness;

mod audit;
mod clients;
mod ledger;
mod plan;
mod run;

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use ledger::{Flow, Position};
use plan::{Plan, Workload};
use run::Outage;

/// Longer than `request-timeout`, and than the proxy waits for a broker.
const FREEZE: Duration = Duration::from_secs(4);
/// A proxy's longest poll, and a margin.
const LONGEST_POLL: Duration = Duration::from_secs(22);

#[derive(Clone, Debug)]
enum Fault {
    Freeze(&'static str),
    Kill(&'static str),
}

struct RocketMq;

/// Runs `scripts/rocketmq`, and parses each line that it prints.
fn script(args: &[&str]) -> Vec<Value> {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rocketmq"));
    let output = command.args(args).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "scripts/rocketmq {args:?} failed");
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

impl run::Server for RocketMq {
    type Fault = Fault;

    /// By default each silent connection would take 16 s of the run.
    const OPTIONS: &[(&str, &str)] = &[("heartbeat-interval", "1s")];

    fn proxies(&self) -> Vec<String> {
        let endpoints = std::env::var("RMQ_TEST_ENDPOINTS")
            .expect("RMQ_TEST_ENDPOINTS is not set: use `make test-faults`");
        endpoints.split(';').map(str::to_owned).collect()
    }

    fn inject(&self, fault: &Fault) -> Outage {
        match fault {
            Fault::Freeze(node) => script(&["freeze", node]),
            Fault::Kill(node) => script(&["kill", node]),
        };
        match fault {
            Fault::Freeze(node) | Fault::Kill(node) if node.starts_with("proxy") => {
                Outage::OneProxy
            }
            Fault::Kill(_) => Outage::Route,
            // The name server keeps a silent broker for two minutes.
            Fault::Freeze(_) => Outage::Other,
        }
    }

    fn repair(&self, fault: &Fault) {
        match fault {
            Fault::Freeze(node) => {
                sleep(FREEZE);
                script(&["thaw", node])
            }
            Fault::Kill(node) => script(&["restart", node]),
        };
    }

    fn outlast_orphaned_polls(&self, last_fault: Instant) {
        sleep(LONGEST_POLL.saturating_sub(last_fault.elapsed()));
    }

    fn dead_letters(&self, flow: Flow) -> Vec<String> {
        script(&["dead-letters", flow.name()]).iter().map(text).collect()
    }

    fn positions(&self, flow: Flow) -> Vec<(String, Position)> {
        let parse = |message: &Value| {
            let queue = format!("{}/{}", text(&message["broker"]), message["queue"]);
            let offset = message["offset"].as_u64().unwrap();
            (text(&message["body"]), Position { queue, offset })
        };
        script(&["dump", flow.name()]).iter().map(parse).collect()
    }
}

#[test]
fn a_cluster_under_seeded_faults_loses_nothing_and_wastes_no_attempt() {
    for flow in Flow::ALL {
        let (topic, group) = if flow.is_fifo() { (":FIFO", ":fifo") } else { ("", "") };
        let name = flow.name();
        let (topic, group) = (format!("{name}{topic}"), format!("{name}{group}:retries"));
        script(&["create", "--topic", &topic, "--group", &group]);
    }
    // A stock proxy cannot be made to throttle.
    let nodes = ["broker-a", "broker-b", "proxy-a", "proxy-b"];
    let faults = [nodes.map(Fault::Freeze), nodes.map(Fault::Kill)].concat();
    let workload = Workload { slowest_handler: Duration::from_secs(5), poison: true };
    run::run(&RocketMq, &Plan::from_environment(&faults, workload));
}
