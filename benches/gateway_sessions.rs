//! What a gateway pays for each session and each query result, at 1,000 and at 10,000 sessions.
//! It fails if 10,000 need too much memory, or if a cost grows with the fleet.

#[allow(dead_code)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::fs;
use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use rmqcore::wire::v1::admin_service_client::AdminServiceClient;
use rmqcore::wire::v1::{CountClientsRequest, ListClientsRequest, Term};
use rmqcore::wire::v2::Code;
use tonic::transport::Channel;

use crate::support::raw::{RawClient, Telemetry, consumer};
use crate::support::rmqctl::GatewayProcess;

const SIZES: [usize; 2] = [1_000, 10_000];
const CLIENTS_PER_APP: usize = 100;
const MAX_MIB: f64 = 400.0;
/// Inline, each session has a second HTTP/2 connection, with buffers of its own.
const MAX_INLINE_MIB: f64 = 700.0;
/// Enough to fill a connection's read buffer and its table of headers.
const HEARTBEATS_TO_AGE: usize = 100;
/// A cost in proportion to the fleet would grow tenfold; colder caches and noise stay below this.
const MAX_GROWTH: f64 = 3.0;
const ROUNDS: usize = 9;
const SPARE_DESCRIPTORS: usize = 100;

#[derive(Clone, Copy)]
enum Query {
    ListAll,
    ListOneApp,
    CountByVersion,
}

/// A gateway process, with clients that each have a connection and eight properties.
struct Fleet {
    gateway: GatewayProcess,
    admin: AdminServiceClient<Channel>,
    sessions: Vec<(RawClient, Telemetry)>,
    connections: usize,
    kib_per_session: f64,
    micros_per_session: f64,
    _upstream: Option<GatewayProcess>,
}

impl Fleet {
    async fn start(size: usize, inline: bool) -> Self {
        let command = || GatewayProcess::command(&["--idle-timeout", "1h"]);
        let (mut start, mut upstream) = (command(), None);
        if inline {
            let upstream = upstream.insert(GatewayProcess::start(command()).await);
            start.args(["--upstream", &upstream.listen.to_string()]);
        }
        let gateway = GatewayProcess::start(start).await;
        let admin = support::admin(gateway.admin).await;
        let (kib, micros) = (peak_kib(&gateway), cpu_micros(&gateway));

        // Inline, a connection takes two descriptors. Sessions beyond the limit share connections.
        let connections =
            size.min((descriptor_limit() - SPARE_DESCRIPTORS) / (1 + usize::from(inline)));
        let connect = stream::iter(0..connections).map(|_| RawClient::connect(gateway.listen, ""));
        let clients: Vec<_> = connect.buffer_unordered(32).collect().await;
        let open = stream::iter(0..size).map(|n| session(clients[n % connections].clone(), n));
        let sessions = open.buffer_unordered(32).collect().await;
        Self {
            kib_per_session: (peak_kib(&gateway) - kib) / size as f64,
            micros_per_session: (cpu_micros(&gateway) - micros) / size as f64,
            gateway,
            admin,
            sessions,
            connections,
            _upstream: upstream,
        }
    }

    /// How much each session grows as it ages. Every call has a new request id, as an SDK's does.
    async fn kib_from_ageing(&self) -> f64 {
        let before = peak_kib(&self.gateway);
        let age = async |(client, _): &(RawClient, Telemetry)| {
            for beat in 0..HEARTBEATS_TO_AGE {
                let client = client.clone().with("x-mq-request-id", &format!("{beat:036}"));
                assert_eq!(client.heartbeat().await, Code::Ok);
            }
        };
        stream::iter(&self.sessions).map(age).buffer_unordered(32).count().await;
        (peak_kib(&self.gateway) - before) / self.sessions.len() as f64
    }

    /// The gateway's CPU time for each client in the answers.
    async fn micros_per_result(&mut self, query: Query) -> f64 {
        let before = cpu_micros(&self.gateway);
        let mut results = 0;
        while results < SIZES[1] {
            let (found, expected) = match query {
                Query::ListAll => (self.list(vec![]).await, self.sessions.len()),
                Query::ListOneApp => {
                    let app = format!("app-{}", results % self.sessions.len() / CLIENTS_PER_APP);
                    (self.list(vec![Term { key: "app".into(), value: app }]).await, CLIENTS_PER_APP)
                }
                Query::CountByVersion => (self.count().await, self.sessions.len()),
            };
            assert_eq!(found, expected);
            results += found;
        }
        (cpu_micros(&self.gateway) - before) / results as f64
    }

    async fn list(&mut self, selector: Vec<Term>) -> usize {
        let (mut request, mut found) = (ListClientsRequest { selector, ..Default::default() }, 0);
        loop {
            let page = self.admin.list_clients(request.clone()).await.unwrap().into_inner();
            found += page.clients.len();
            if page.next_page_token.is_empty() {
                return found;
            }
            request.page_token = page.next_page_token;
        }
    }

    async fn count(&mut self) -> usize {
        let request = CountClientsRequest { selector: vec![], group_by: "version".into() };
        let counts = self.admin.count_clients(request).await.unwrap().into_inner().counts;
        counts.iter().map(|count| count.clients as usize).sum()
    }
}

async fn session(client: RawClient, n: usize) -> (RawClient, Telemetry) {
    let app = format!("app-{}", n / CLIENTS_PER_APP);
    let (pod, version) = (format!("{app}-7d9f8c6b5-{n:05}"), format!("2.3.{}", n % 5));
    let properties = [
        ("app", &*app),
        ("instance", &pod),
        ("version", &version),
        ("env", "prod"),
        ("region", "cn-hangzhou"),
        ("zone", "b"),
        ("owner", "payments"),
        ("deployment", "blue"),
    ];
    let client = client.with("x-mq-client-id", &format!("{pod}@1@0@{n:016x}"));
    let telemetry = client.session(consumer(&app, "orders", &properties)).await;
    (client, telemetry)
}

/// The number that follows `label` in a file under /proc.
fn proc_number(path: &str, label: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{path}")).unwrap();
    text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn descriptor_limit() -> usize {
    proc_number("self/limits", "Max open files") as usize
}

fn peak_kib(gateway: &GatewayProcess) -> f64 {
    proc_number(&format!("{}/status", gateway.process.child.id()), "VmHWM:")
}

fn cpu_micros(gateway: &GatewayProcess) -> f64 {
    let tasks = format!("{}/task", gateway.process.child.id());
    let threads =
        fs::read_dir(format!("/proc/{tasks}")).unwrap().map(|entry| entry.unwrap().file_name());
    threads.map(|id| proc_number(&format!("{tasks}/{}/schedstat", id.display()), "") / 1e3).sum()
}

/// Prints one row, and tells whether its cost stayed flat.
fn report(name: &str, [small, large]: [f64; 2]) -> bool {
    println!("{name:34}{small:10.2}{large:10.2}{:9.2}x", large / small);
    large / small < MAX_GROWTH
}

async fn measure(mode: &str) -> bool {
    let inline = mode == "inline";
    let mut fleets = [Fleet::start(SIZES[0], inline).await, Fleet::start(SIZES[1], inline).await];
    println!("\n{mode:34}{:10}{:10}    growth", SIZES[0], SIZES[1]);
    let mut passed =
        report("KiB per session", fleets.each_ref().map(|fleet| fleet.kib_per_session));
    passed &=
        report("CPU µs to open a session", fleets.each_ref().map(|fleet| fleet.micros_per_session));
    for (name, query) in [
        ("CPU µs per result, all clients", Query::ListAll),
        ("CPU µs per result, one app", Query::ListOneApp),
        ("CPU µs per client counted", Query::CountByVersion),
    ] {
        let mut samples = [[0.0; ROUNDS]; 2];
        for round in 0..ROUNDS {
            for (fleet, samples) in fleets.iter_mut().zip(&mut samples) {
                samples[round] = fleet.micros_per_result(query).await;
            }
        }
        samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
        passed &= report(name, samples.map(|samples| samples[ROUNDS / 2]));
    }
    let Fleet { gateway, connections, .. } = &fleets[1];
    let mib = peak_kib(gateway) / 1024.0;
    println!("{} sessions on {connections} connections: {mib:.0} MiB at the peak", SIZES[1]);
    let aged = fleets[0].kib_from_ageing().await;
    println!("{HEARTBEATS_TO_AGE} heartbeats add {aged:.1} KiB to a session");
    passed && mib < if inline { MAX_INLINE_MIB } else { MAX_MIB }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    assert!(descriptor_limit() >= 20_000, "this needs `ulimit -n 20000` or more");
    if measure("standalone").await & measure("inline").await {
        return ExitCode::SUCCESS;
    }
    eprintln!("a cost grew {MAX_GROWTH}x or more, or the memory reached its limit");
    ExitCode::FAILURE
}
