//! The run: each round's messages and fault, the proof of recovery, and the verdict.

use std::time::{Duration, Instant};

use rmqcore::Session;
use rmqcore::wire::v2::{self, messaging_service_client::MessagingServiceClient};
use tonic::transport::Channel;

use crate::clients::{Clients, Member};
use crate::ledger::{Flow, GROUPS};
use crate::plan::{Fault, Plan, Round};
use crate::scripted::{Relay, Wait};

/// Only a hang reaches this, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(180);
/// Whose turn it is. FIFO messages cost a call each, so they are few.
const TURNS: [Flow; 9] = {
    use Flow::{Fifo, Push, Simple};
    [Simple, Push, Simple, Push, Fifo, Simple, Push, Simple, Push]
};

pub trait Server {
    /// For every client.
    const OPTIONS: &[(&str, &str)];

    fn address(&self) -> String;

    /// Restarts or throttles, and returns once that is over.
    fn suffer(&self, fault: &Fault);

    /// Whether it has no message left to deliver, as far as it can tell.
    fn is_settled(&self) -> bool {
        true
    }
}

pub fn run<S: Server>(server: &S, plan: &Plan) {
    let relay = Relay::start(&server.address());
    let clients = Clients::start(&relay.address(), S::OPTIONS, plan.seed);
    let (ledger, started) = (clients.ledger.clone(), Instant::now());
    println!("FAULTS_SEED={}", plan.seed);
    // A new consumer group starts at the tail, so it must have started before anything counts.
    probe(&clients);
    let mut recoveries: Vec<_> =
        plan.rounds.iter().map(|round| play(server, &relay, &clients, round)).collect();
    let is_drained = until(Duration::from_millis(100), || ledger.has_all_confirmed_consumed());
    let complaints = ledger.complaints();
    assert!(
        is_drained && complaints.is_empty(),
        "{} complaints: {:#?}",
        complaints.len(),
        &complaints[..complaints.len().min(20)]
    );
    recoveries.sort();
    println!(
        "{} faults and {} connections in {:.0?}; all clients at work again after {:.1?} (median), \
         {:.1?} (longest)\n{:?}; none lost, none out of order",
        recoveries.len(),
        clients.members.iter().map(Member::connections).sum::<u64>(),
        started.elapsed(),
        recoveries[recoveries.len() / 2],
        recoveries[recoveries.len() - 1],
        ledger.totals(),
    );
    expect("the server to have every acknowledgement", || server.is_settled());
    clients.close();
}

/// Returns the time from the fault until new messages flowed again, behind the round's own.
fn play(server: &impl Server, relay: &Relay, clients: &Clients, round: &Round) -> Duration {
    let Round { messages, fault, after_results } = round;
    let results = || {
        let totals = clients.ledger.totals();
        totals.confirmed + totals.failed
    };
    let moment = results() + after_results;
    TURNS.iter().cycle().take(*messages).for_each(|flow| _ = clients.send(*flow));
    expect("the first results", || results() >= moment);

    let before = Vec::from_iter(clients.members.iter().map(Member::connections));
    let sessions = || clients.members.iter().map(|member| &member.session);
    match fault {
        Fault::Network(harm) => relay.harm(harm.clone()),
        Fault::ForgetSettings => sessions().for_each(|session| forget(&server.address(), session)),
        Fault::Restart | Fault::Throttle => server.suffer(fault),
    }
    let struck = Instant::now();
    if fault.severs() {
        let is_back = |(member, before): (&Member, &u64)| member.connections() > *before;
        let what = format!("a new connection after {fault:?}");
        expect(&what, || clients.members.iter().zip(&before).all(is_back));
    }
    probe(clients);
    for session in sessions() {
        expect("the proxy to hold the Settings", || is_known(&server.address(), session));
    }
    println!("{fault:?}: {:.1?}", struck.elapsed());
    struck.elapsed()
}

/// Waits for every send's result, and for a message sent from now on to pass along each flow.
fn probe(clients: &Clients) {
    let ledger = &clients.ledger;
    let mut sent = Vec::new();
    expect("a confirmed send from each producer", || {
        // A lost reply keeps one queue of a FIFO group locked for a while, but not all.
        sent = Flow::ALL.map(|flow| [flow; GROUPS / 4].map(|flow| clients.send(flow))).into();
        expect("every send's result", || {
            let totals = ledger.totals();
            totals.confirmed + totals.failed >= totals.issued
        });
        sent.iter().all(|labels| labels.iter().any(|label| ledger.is_confirmed(*label)))
    });
    for labels in sent {
        let what = format!("a new message of {}", labels[0].flow.name());
        expect(&what, || labels.iter().any(|label| ledger.is_consumed(*label)));
    }
}

fn until(pause: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(pause);
    }
    true
}

#[track_caller]
fn expect(what: &str, holds: impl FnMut() -> bool) {
    assert!(until(Duration::from_millis(5), holds), "gave up waiting for {what}");
}

/// Past the relay, under the client's id.
fn call_as<T>(
    address: &str,
    session: &Session,
    message: T,
) -> (MessagingServiceClient<Channel>, tonic::Request<T>) {
    let channel = Channel::from_shared(format!("http://{address}")).unwrap().connect().wait();
    let mut request = tonic::Request::new(message);
    for (name, value) in session.signed_headers().unwrap() {
        let name: tonic::metadata::AsciiMetadataKey = name.parse().unwrap();
        request.metadata_mut().insert(name, value.parse().unwrap());
    }
    (MessagingServiceClient::new(channel.unwrap()), request)
}

fn group_of(session: &Session) -> Option<v2::Resource> {
    let name = session.config().get("group").ok()??.value().to_owned();
    Some(v2::Resource { name, ..Default::default() })
}

fn forget(address: &str, session: &Session) {
    let notice = v2::NotifyClientTerminationRequest { group: group_of(session) };
    let (mut proxy, request) = call_as(address, session, notice);
    proxy.notify_client_termination(request).wait().unwrap();
}

/// The proxy refuses the heartbeat of a client whose Settings it lacks.
fn is_known(address: &str, session: &Session) -> bool {
    let heartbeat = v2::HeartbeatRequest { group: group_of(session), ..Default::default() };
    let (mut proxy, request) = call_as(address, session, heartbeat);
    let status = proxy.heartbeat(request).wait().unwrap().into_inner().status;
    status.unwrap().code() == v2::Code::Ok
}
