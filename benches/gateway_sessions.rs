//! What a gateway pays for each session and each query result, at 1,000 and at 10,000 sessions.
//! It fails if 10,000 need too much memory or make a page slow, or if a cost grows with their number.

#[allow(dead_code)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::fs;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use rmqcore::wire::v1::admin_service_client::AdminServiceClient;
use rmqcore::wire::v1::control_request::Content;
use rmqcore::wire::v1::control_service_client::ControlServiceClient;
use rmqcore::wire::v1::{
    CONTROL_OFFER_HEADER, ControlRequest, ControlResponse, CountClientsRequest, DynamicKeys,
    Figures, ListClientsRequest, Term, TrafficReport,
};
use rmqcore::wire::v2::Code;
use tonic::transport::Channel;

use crate::support::raw::{RawClient, Telemetry, consumer};
use crate::support::rmqctl::{GatewayProcess, ask, ask_json};

const SIZES: [usize; 2] = [1_000, 10_000];
const CLIENTS_PER_APP: usize = 100;
const MAX_MIB: f64 = 450.0;
const MAX_TOP_TIME: Duration = Duration::from_secs(1);
const MAX_PAGE_TIME: Duration = Duration::from_millis(300);
/// Enough to go once through each of a connection's buffers, after which it grows no more.
const HEARTBEATS_TO_AGE: usize = 40;
/// A cost in proportion to the clients would grow tenfold; colder caches and noise stay below this.
const MAX_GROWTH: f64 = 2.0;
const SIGNED: &str = "MQv2-HMAC-SHA1 Credential=app, SignedHeaders=x-mq-date-time, Signature=";
const ROUNDS: usize = 9;
const MIN_DESCRIPTORS: f64 = 12_000.0;

#[derive(Clone, Copy)]
enum Query {
    ListAll,
    ListOneApp,
    CountAll,
    CountOneApp,
}

/// A gateway process, with clients that each have a connection and eight properties.
struct Setup {
    gateway: GatewayProcess,
    admin: AdminServiceClient<Channel>,
    sessions: Vec<(RawClient, Telemetry)>,
    kib_per_session: f64,
    micros_per_session: f64,
    _upstream: Option<GatewayProcess>,
}

impl Setup {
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

        let open = stream::iter(0..size).map(|n| session(gateway.listen, n));
        let sessions = open.buffer_unordered(32).collect().await;
        Self {
            kib_per_session: (peak_kib(&gateway) - kib) / size as f64,
            micros_per_session: (cpu_micros(&gateway) - micros) / size as f64,
            gateway,
            admin,
            sessions,
            _upstream: upstream,
        }
    }

    /// Heartbeats from all sessions in turn, with an SDK's headers.
    async fn age(&self) {
        for round in 0..HEARTBEATS_TO_AGE {
            let beat = async |(n, (client, _)): (usize, &(RawClient, Telemetry))| {
                let client = client
                    .clone()
                    .with("x-mq-request-id", &format!("{round:018}{n:018}"))
                    .with("x-mq-date-time", &format!("20260102T{round:06}Z"))
                    .with("x-mq-client-version", "5.0.8")
                    .with("x-mq-protocol", "v2")
                    .with("authorization", &format!("{SIGNED}{round:040X}"));
                assert_eq!(client.heartbeat().await, Code::Ok);
            };
            stream::iter(self.sessions.iter().enumerate())
                .map(beat)
                .buffer_unordered(32)
                .count()
                .await;
        }
    }

    /// The gateway's CPU time for each client in the answers.
    async fn micros_per_result(&mut self, query: Query) -> f64 {
        let before = cpu_micros(&self.gateway);
        let mut results = 0;
        while results < SIZES[1] {
            let app = format!("app-{}", results % self.sessions.len() / CLIENTS_PER_APP);
            let one_app = vec![Term { key: "app".into(), value: app, is_list: false }];
            let (found, expected) = match query {
                Query::ListAll => (self.list(vec![]).await, self.sessions.len()),
                Query::ListOneApp => (self.list(one_app).await, CLIENTS_PER_APP),
                Query::CountAll => (self.count(vec![]).await, self.sessions.len()),
                Query::CountOneApp => (self.count(one_app).await, CLIENTS_PER_APP),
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

    async fn count(&mut self, selector: Vec<Term>) -> usize {
        let request = CountClientsRequest { selector, group_by: "version".into() };
        let counts = self.admin.count_clients(request).await.unwrap().into_inner().counts;
        counts.iter().map(|count| count.clients as usize).sum()
    }
}

async fn session(listen: SocketAddr, n: usize) -> (RawClient, Telemetry) {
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
    let client = RawClient::connect(listen, &format!("{pod}@1@0@{n:016x}")).await;
    let telemetry = client.session(consumer(&app, "orders", &properties)).await;
    (client, telemetry)
}

/// Opens a control stream and reports on it, as rmqcore's clients do.
async fn report_figures(
    (client, telemetry): &(RawClient, Telemetry),
) -> tonic::Streaming<ControlResponse> {
    let keys = (0..24).map(|n| format!("a-dynamic-key-{n}")).collect();
    let figures =
        Figures { received: Some(1000), consumed: Some(1000), held: Some(3), ..Default::default() };
    let traffic =
        TrafficReport { topics: [("orders".to_owned(), figures)].into(), ..Default::default() };
    let requests = [Content::Keys(DynamicKeys { keys }), Content::Traffic(traffic)];
    let requests = stream::iter(requests.map(|content| ControlRequest { content: Some(content) }));
    let client = client.clone().with(CONTROL_OFFER_HEADER, telemetry.offer.as_ref().unwrap());
    let mut control = ControlServiceClient::new(client.channel.clone());
    control.control(client.request(requests.chain(stream::pending()))).await.unwrap().into_inner()
}

/// The number that follows `label` in a file under /proc.
fn proc_number(path: &str, label: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{path}")).unwrap();
    text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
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
    println!("{name:34}{small:10.3}{large:10.3}{:9.2}x", large / small);
    large / small < MAX_GROWTH
}

/// Prints each console page's median time, and tells whether all are within the limit.
async fn time_pages(admin: SocketAddr) -> bool {
    let force = ["dynamic", "set", "request-timeout", "5s", "--all", "--force", "--wait", "0s"];
    ask(admin, &force).await;
    let mut passed = true;
    for (path, expected) in [
        ("/", "10,000"),
        ("/clients", "1–50 of 10,000"),
        ("/clients?sort=held&order=ascending&page=100", "4,951–5,000 of 10,000"),
        ("/clients?by=instance", "10,000 rows"),
        ("/suggestions?typed=app-1", "app=app-1"),
        ("/client?id=app-0-7d9f8c6b5-00000@1@0@0000000000000000", "cn-hangzhou"),
        ("/topics", "more rows"),
        ("/overrides", "request-timeout"),
        ("/overrides/status?revision=1", "10,000 clients"),
        ("/overrides/new?action=set", "10,000 clients"),
    ] {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let started = Instant::now();
            let page = support::http_get(admin, path, "").await;
            times.push(started.elapsed());
            assert!(page.contains(expected), "{path}: {page}");
        }
        times.sort();
        println!("The console's {path:56} {:.0?}", times[ROUNDS / 2]);
        passed &= times[ROUNDS / 2] < MAX_PAGE_TIME;
    }
    passed
}

async fn measure(mode: &str) -> bool {
    let inline = mode == "inline";
    let mut setups = [Setup::start(SIZES[0], inline).await, Setup::start(SIZES[1], inline).await];
    println!("\n{mode:34}{:10}{:10}    growth", SIZES[0], SIZES[1]);
    let mut passed =
        report("KiB per session", setups.each_ref().map(|setup| setup.kib_per_session));
    passed &=
        report("CPU µs to open a session", setups.each_ref().map(|setup| setup.micros_per_session));
    for (name, query) in [
        ("CPU µs per result, all clients", Query::ListAll),
        ("CPU µs per result, one app", Query::ListOneApp),
        ("CPU µs per client counted, all", Query::CountAll),
        ("CPU µs per client counted, one app", Query::CountOneApp),
    ] {
        let mut samples = [[0.0; ROUNDS]; 2];
        for round in 0..ROUNDS {
            for (setup, samples) in setups.iter_mut().zip(&mut samples) {
                samples[round] = setup.micros_per_result(query).await;
            }
        }
        samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
        passed &= report(name, samples.map(|samples| samples[ROUNDS / 2]));
    }
    let _reports: Vec<_> =
        stream::iter(&setups[1].sessions).map(report_figures).buffer_unordered(32).collect().await;
    let top = async || ask_json(setups[1].gateway.admin, &["top", "--once"]).await;
    support::eventually("the figures", async || {
        top().await.as_array().unwrap().iter().filter(|row| row["consumed"] == 1000).count()
            == SIZES[1]
    })
    .await;
    let started = Instant::now();
    ask(setups[1].gateway.admin, &["top", "--once"]).await;
    println!("`rmqctl top`, with a row for each client: {:.0?}", started.elapsed());
    passed &= started.elapsed() < MAX_TOP_TIME;
    let fresh = peak_kib(&setups[1].gateway) / 1024.0;
    setups[1].age().await;
    let aged = peak_kib(&setups[1].gateway) / 1024.0;
    println!(
        "Peak memory: {fresh:.0} MiB, and {aged:.0} MiB after {HEARTBEATS_TO_AGE} heartbeats each"
    );
    passed &= time_pages(setups[1].gateway.admin).await;
    println!("Peak memory after those pages: {:.0} MiB", peak_kib(&setups[1].gateway) / 1024.0);
    passed && aged < MAX_MIB
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let descriptors = proc_number("self/limits", "Max open files");
    assert!(descriptors >= MIN_DESCRIPTORS, "this needs `ulimit -n {MIN_DESCRIPTORS}` or more");
    if measure("standalone").await & measure("inline").await {
        return ExitCode::SUCCESS;
    }
    eprintln!(
        "a cost grew {MAX_GROWTH}x or more, or the memory, `top` or a page reached its limit"
    );
    ExitCode::FAILURE
}
