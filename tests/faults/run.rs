//! The run: each phase's messages and disturbances, the proof of recovery, and the verdict.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use rmqcore::Session;
use rmqcore::wire::v2::{self, messaging_service_client::MessagingServiceClient};
use tonic::transport::Channel;

use crate::audit::{Audit, audit, is_half_quiet};
use crate::clients::{Clients, Member, Setup, parse_body};
use crate::harness::{Harm, Relay, Wait};
use crate::ledger::{Conditions, Flow, Label, Position};
use crate::plan::{Disturbance, Messages, Phase, Plan, Round, plain_turn};

/// Only a hang reaches this, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
/// Sends that may await their result. More would only use up `send-timeout` in the buffer.
const WINDOW: usize = 500;

/// What a server fault takes away while it lasts.
#[derive(PartialEq)]
#[allow(dead_code)] // Neither server has every kind.
pub enum Outage {
    /// One of several proxies, so messages must still flow.
    OneProxy,
    /// A broker, which leaves the route.
    Route,
    Other,
}

pub(crate) trait Server {
    type Fault: Debug;

    /// For every client.
    const OPTIONS: &[(&str, &str)];

    fn proxies(&self) -> Vec<String>;

    /// Called before the first fault.
    fn expect_faults(&self) {}

    fn inject(&self, fault: &Self::Fault) -> Outage;

    /// Returns once the server is whole again.
    fn repair(&self, fault: &Self::Fault);

    /// Returns once no poll that a fault orphaned can still pop a message.
    fn outlast_orphaned_polls(&self, last_fault: Instant);

    /// The bodies in the flow's dead-letter queue.
    fn dead_letters(&self, flow: Flow) -> Vec<String>;

    /// The bodies in the flow's topic, and where they are.
    fn positions(&self, flow: Flow) -> Vec<(String, Position)>;
}

struct Run<'a, S> {
    server: &'a S,
    relays: Vec<Relay>,
    clients: Clients,
}

pub(crate) fn run<S: Server>(server: &S, plan: &Plan<S::Fault>) {
    println!("FAULTS_SEED={}", plan.seed);
    let relays = Vec::from_iter(server.proxies().iter().map(|proxy| Relay::start(proxy)));
    let endpoints = relays.iter().map(Relay::address).collect();
    let clients = Clients::start(Setup { endpoints, options: S::OPTIONS });
    let mut run = Run { server, relays, clients };
    for phase in &plan.phases {
        let drained = run.play_phase(phase);
        // First, since it names what was lost.
        run.judge();
        assert!(drained, "the phase took more than {PATIENCE:?} to drain");
    }
    assert!(is_half_quiet(&run.clients.ledger.lock()), "under half was confirmed in quiet phases");
    run.clients.close();
}

impl<S: Server> Run<'_, S> {
    fn play_phase(&mut self, phase: &Phase<S::Fault>) -> bool {
        let started = Instant::now();
        let conditions = match phase {
            Phase::Quiet(_) => Conditions::Quiet,
            Phase::Disturbed(conditions, _) => *conditions,
        };
        self.clients.ledger.lock().begin_phase(conditions);
        if conditions == Conditions::Faults {
            self.server.expect_faults();
        }
        match phase {
            Phase::Quiet(messages) => _ = self.send(messages),
            Phase::Disturbed(_, rounds) => rounds.iter().for_each(|round| self.play_round(round)),
        }
        let sent = Instant::now();
        let mut drained = self.drain();
        if drained && conditions == Conditions::Faults {
            self.server.outlast_orphaned_polls(sent);
            self.prove_flow(&plain_turn());
            drained = self.drain();
        }
        println!("{conditions:?}: {:.1?}, and {:.1?} to drain", sent - started, sent.elapsed());
        drained
    }

    fn play_round(&mut self, round: &Round<S::Fault>) {
        let Round { disturbance, messages: [before, during, after] } = round;
        // Strike with sends, polls and handlers under way.
        self.send(before);
        self.await_pending_sends(before.len().min(WINDOW) / 2);
        let struck = Instant::now();
        match disturbance {
            Disturbance::Restart(index) => {
                self.clients.close_consumers(*index);
                self.send(during);
                self.clients.start_consumers(*index);
            }
            Disturbance::Network(harm) => self.harm_network(harm, during),
            Disturbance::ForgetSettings => self.forget_settings(during),
            Disturbance::Server(fault) => {
                match self.server.inject(fault) {
                    Outage::OneProxy => self.prove_flow(during),
                    outage => {
                        if outage == Outage::Route {
                            self.clients.ledger.lock().route_changes();
                        }
                        self.send(during);
                    }
                }
                self.server.repair(fault);
            }
        }
        self.prove_flow(after);
        println!("  {disturbance:?}: {:.1?}", struck.elapsed());
    }

    fn harm_network(&self, harm: &Harm, during: &Messages) {
        let before = Vec::from_iter(self.clients.members().map(Member::connections));
        self.relays.iter().for_each(|relay| relay.harm(harm.clone()));
        self.send(during);
        if !matches!(harm, Harm::Stall(_) | Harm::Delay(_)) {
            let is_back = |(member, before): (&Member, &u64)| member.connections() > *before;
            let what = format!("a new connection after {harm:?}");
            expect(&what, || self.clients.members().zip(&before).all(is_back));
        }
    }

    fn forget_settings(&self, during: &Messages) {
        let proxies = self.server.proxies();
        for member in self.clients.members() {
            proxies.iter().for_each(|proxy| forget(proxy, &member.session));
        }
        self.send(during);
        for member in self.clients.members() {
            let is_known = || proxies.iter().any(|proxy| is_known(proxy, &member.session));
            expect("a proxy to hold the Settings", is_known);
        }
    }

    /// The window opens slowly: a burst on cold JVMs times out, which is a fault in a quiet phase.
    fn send(&self, messages: &Messages) -> Vec<Label> {
        let send = |&(flow, handling)| {
            let issued = self.clients.ledger.lock().issued();
            self.await_pending_sends(WINDOW.min(issued / 8));
            self.clients.send(flow, handling)
        };
        messages.iter().map(send).collect()
    }

    fn await_pending_sends(&self, at_most: usize) {
        expect("the results of sends", || self.clients.ledger.lock().pending_sends() <= at_most);
    }

    /// Sends, and waits until one of these has reached the application along each flow. Sends
    /// more if need be, since a fault can fail a send or dead-letter a message unseen.
    fn prove_flow(&self, messages: &Messages) {
        let (mut sent, mut sent_at) = (self.send(messages), Instant::now());
        for flow in Flow::ALL {
            expect(&format!("a new message of {}", flow.name()), || {
                if sent_at.elapsed() > PATIENCE / 8 {
                    sent.extend(self.send(&plain_turn()));
                    sent_at = Instant::now();
                }
                let mut records = self.clients.ledger.lock();
                let mut own = sent.iter().filter(|label| label.flow == flow);
                own.any(|label| records.entry(*label).first_attempt.is_some())
            });
        }
    }

    /// Whether every confirmed message came to be consumed or a dead letter.
    fn drain(&self) -> bool {
        self.await_pending_sends(0);
        let is_drained = |flow| {
            let records = self.clients.ledger.lock();
            !records.entries().any(|(label, entry)| label.flow == flow && entry.is_outstanding())
        };
        let drained = until(Duration::from_millis(500), || {
            Flow::ALL.into_iter().all(|flow| {
                is_drained(flow) || {
                    self.read_dead_letters(flow);
                    is_drained(flow)
                }
            })
        });
        // A consumed message can be a dead letter too, and must be found in its own phase.
        Flow::ALL.into_iter().for_each(|flow| self.read_dead_letters(flow));
        drained
    }

    fn read_dead_letters(&self, flow: Flow) {
        for body in self.server.dead_letters(flow) {
            self.clients.ledger.lock().dead_letter(parse_body(flow, &body).0);
        }
    }

    fn judge(&self) {
        for flow in Flow::ALL.into_iter().filter(|flow| flow.is_fifo()) {
            for (body, position) in self.server.positions(flow) {
                let (label, _) = parse_body(flow, &body);
                self.clients.ledger.lock().store(label, position);
            }
        }
        let Audit { violations, tallies } = audit(&self.clients.ledger.lock());
        println!("  {:?}", tallies.last().unwrap());
        let sample = violations.iter().step_by(violations.len() / 40 + 1);
        sample.for_each(|violation| println!("{violation}"));
        assert_eq!(violations.len(), 0, "the ledger found violations; a sample is above");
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
