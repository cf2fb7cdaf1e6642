//! Start-up, and errors that name the phase, the address and the option to change.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use rmqcore::ErrorKind::*;
use rmqcore::wire::v2::{self, Code};
use rmqcore::{ClientType, Config, Error, ErrorKind, Event, Message, Result, Session};

use crate::harness::{ClosedPort, Fault, Proxy, Topic, Wait, eventually, spawn};
use crate::support::*;

/// For refusals, which would outlast the tests' patience if they were retried.
const ENDLESS_START: (&str, &str) = ("startup-timeout", "1h");

fn start(endpoints: &str, options: Options) -> Result<()> {
    new_session(endpoints, options).start().wait()
}

/// For faults that are retried until the deadline. A busy machine needs longer to get to them.
#[track_caller]
fn assert_gives_up(endpoints: &str, options: Options, kind: ErrorKind, parts: &[&str]) {
    let mut outcome = Ok(());
    for limit in ["200ms", "1s", "5s", "25s"] {
        outcome = start(endpoints, &[options, &[("startup-timeout", limit)]].concat());
        let has_all = |error: &Error| parts.iter().all(|part| error.message().contains(part));
        if outcome.as_ref().err().is_none_or(|error| error.kind() == kind && has_all(error)) {
            break;
        }
    }
    assert_fails(outcome, kind, &[parts, &["`startup-timeout`"]].concat());
}

/// A server that is no proxy, for the first few connections.
fn impostor(ip: Ipv4Addr, port: u16, serve: fn(TcpStream)) -> String {
    let listener = TcpListener::bind((ip, port)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().flatten().take(64).for_each(serve));
    address
}

#[test]
fn a_closed_port_is_named() {
    let port = ClosedPort::new();
    let connecting = format!("connecting to {}", port.address());
    let parts = ["start-up", "`startup-timeout`", &connecting, "refused", "`endpoints`"];
    assert_gives_up(&port.address(), &[], Unavailable, &parts);
}

#[test]
fn a_name_server_is_recognised_at_once_by_its_port() {
    // An address of this process's own, since the port is fixed.
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let address = impostor(Ipv4Addr::new(127, a | 0x40, b, c), 9876, drop);
    for tls in ["false", "true"] {
        let options = [ENDLESS_START, ("ssl-enabled", tls), ("tls.verify", "false")];
        let parts = ["start-up", &address, "name server's port", "`endpoints`", "8081"];
        assert_fails(start(&address, &options), Unavailable, &parts);
    }
}

#[test]
fn a_peer_that_hangs_up_may_be_a_name_server() {
    let address = impostor(Ipv4Addr::LOCALHOST, 0, drop);
    let parts = ["start-up", &address, "name server", "`endpoints`"];
    assert_gives_up(&address, &[], Unavailable, &parts);
}

#[test]
fn an_http_1_port_is_refused_at_once() {
    let address = impostor(Ipv4Addr::LOCALHOST, 0, |mut stream| {
        let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n");
        let _ = std::io::copy(&mut stream, &mut std::io::sink());
    });
    for tls in ["false", "true"] {
        let options = [ENDLESS_START, ("ssl-enabled", tls), ("tls.verify", "false")];
        let parts = ["start-up", &address, "does not speak gRPC", "`endpoints`"];
        assert_fails(start(&address, &options), Unavailable, &parts);
    }
}

#[test]
fn missing_or_wrong_credentials_are_refused_at_once() {
    let proxy = Proxy::start();
    proxy.script(|script| script.add_user("ak", "right"));
    let (address, user) = (proxy.address(), ("access-key", "ak"));
    let parts = ["start-up", "sending Settings", &address, "`access-key`", "`secret-key`"];
    assert_fails(start(&address, &[ENDLESS_START]), Unauthorized, &parts);
    let wrong = [ENDLESS_START, user, ("secret-key", "wrong")];
    assert_fails(start(&address, &wrong), Unauthorized, &parts);
    start(&address, &[user, ("secret-key", "right")]).unwrap();
}

#[test]
fn an_unknown_topic_is_named_and_the_proxy_is_told_to_forget_the_client() {
    let proxy = Proxy::start();
    let session = new_session(&proxy.address(), &[ENDLESS_START, ("topics", "orders,odrers")]);
    let parts = ["start-up", "route of topic odrers", &proxy.address(), "`topics`"];
    assert_fails(session.start().wait(), TopicNotFound, &parts);
    eventually("the farewell", || proxy.settings_of(session.client_id()).is_none());
    eventually("the connection to close", || proxy.open_connections() == 0);
}

#[test]
fn an_unknown_group_is_named_in_either_form_of_refusal() {
    for fault in [
        Fault::Grpc(tonic::Code::InvalidArgument, "group not found: billing"),
        Fault::Status(Code::ConsumerGroupNotFound),
    ] {
        let proxy = Proxy::start();
        proxy.fail_all::<v2::Settings>(fault);
        let config = config(ClientType::PushConsumer, &proxy, &[ENDLESS_START]);
        let started = Session::new(config).unwrap().start().wait();
        let parts = ["start-up", "sending Settings", &proxy.address(), "`group`"];
        assert_eq!(assert_fails(started, GroupNotFound, &parts).rocketmq_code(), Some(40403));
    }
}

#[test]
fn refused_properties_keep_their_code() {
    let proxy = Proxy::start();
    proxy.fail_all::<v2::Settings>(Fault::Status(Code::InvalidClientProperties));
    let parts = ["start-up", "sending Settings", &proxy.address(), "40021", "`properties.*`"];
    let error = assert_fails(start(&proxy.address(), &[ENDLESS_START]), InvalidProperties, &parts);
    assert_eq!(error.rocketmq_code(), Some(40021));
}

#[test]
fn a_proxy_that_never_answers_settings_is_named_whichever_deadline_comes_first() {
    let proxy = Proxy::start();
    proxy.fail_all::<v2::Settings>(Fault::Silence);
    for request_timeout in ["150ms", "1h"] {
        let parts = ["`startup-timeout`", "sending Settings", &proxy.address(), "`endpoints`"];
        assert_gives_up(&proxy.address(), &[("request-timeout", request_timeout)], Timeout, &parts);
    }
}

#[test]
fn an_advertised_closed_port_is_named_and_can_be_overridden() {
    let (proxy, advertised) = (Proxy::start(), ClosedPort::new());
    proxy.script(|script| script.add_topic("orders", Topic::on(&[("a", &advertised.address())])));
    let both = format!("{} answers, but advertises {}", proxy.address(), advertised.address());
    let parts = ["start-up", &both, "use-route-endpoints=false"];
    assert_gives_up(&proxy.address(), &[], Unavailable, &parts);

    let producer = producer(&proxy, &[("use-route-endpoints", "false")]);
    producer.send(Message::new("orders", "x")).wait().unwrap();
    assert_eq!(proxy.stored().len(), 1);
}

#[test]
fn one_live_proxy_is_enough_among_the_endpoints_and_in_the_route() {
    let (proxy, dead) = (Proxy::start(), ClosedPort::new());
    let topic = Topic::on(&[("a", &dead.address()), ("b", &proxy.address())]);
    proxy.script(|script| script.add_topic("orders", topic));
    start(&format!("{};{}", dead.address(), proxy.address()), &[]).unwrap();
}

#[test]
fn retriable_errors_are_retried() {
    let proxy = Proxy::start();
    proxy.fail_next::<v2::Settings>(Fault::Status(Code::TooManyRequests));
    proxy.fail_next::<v2::Settings>(Fault::LoseReply);
    proxy.fail_next::<v2::QueryRouteRequest>(Fault::Status(Code::InternalServerError));
    proxy.fail_next::<v2::QueryRouteRequest>(Fault::LoseReply);
    start(&proxy.address(), &[]).unwrap();
    assert_eq!(proxy.seen::<v2::QueryRouteRequest>().len(), 3);
}

#[test]
fn a_client_without_topics_starts_and_sends_heartbeats() {
    let proxy = Proxy::start();
    let mut config = Config::builder(ClientType::Producer);
    config
        .set("endpoints", format!("http://{}", proxy.address()))
        .set("heartbeat-interval", "20ms");
    let session = Session::new(config.build().unwrap()).unwrap();
    let events = events(&session);
    session.start().wait().unwrap();
    assert!(topics(&held(&proxy, &session)).is_empty());
    events.wait_for(
        |e| matches!(e, Event::Ready { client_id, .. } if client_id == session.client_id()),
    );
    let heartbeat = proxy.wait_for::<v2::HeartbeatRequest>(|_| true);
    assert_eq!(heartbeat.client_type(), v2::ClientType::Producer);
}

#[test]
fn a_failed_start_can_be_repeated_and_a_second_start_does_nothing() {
    let proxy = Proxy::start();
    let session = new_session(&proxy.address(), &[("topics", "later")]);
    assert_fails(session.start().wait(), TopicNotFound, &[]);
    assert_fails(session.route("later").wait(), InvalidState, &["not started"]);
    proxy.script(|script| script.add_topic("later", Topic::of(v2::MessageType::Normal)));
    session.start().wait().unwrap();
    session.start().wait().unwrap();
    assert_eq!(proxy.connections(), 2);
    assert_eq!(topics(&held(&proxy, &session)), ["later"]);
}

#[test]
fn a_cancelled_start_leaves_nothing_behind_and_can_be_repeated() {
    let proxy = Proxy::start();
    proxy.fail_next::<v2::Settings>(Fault::Silence);
    let session = new_session(&proxy.address(), &[ENDLESS_START, ("request-timeout", "1h")]);
    let clone = session.clone();
    let starting = spawn(async move { clone.start().await });
    proxy.wait_for_count::<v2::Settings>(1);
    assert_fails(session.start().wait(), InvalidState, &["already starting"]);
    starting.abort();
    eventually("the connection to close", || proxy.open_connections() == 0);
    session.start().wait().unwrap();
}

/// In turn, a single silent address would take an hour.
#[test]
fn silent_addresses_do_not_keep_a_client_from_the_live_one() {
    let (proxy, silent) =
        (Proxy::start(), [(); 4].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap()));
    let silent = silent.each_ref().map(|it| it.local_addr().unwrap().to_string()).join(";");
    let start = |_| {
        let session =
            new_session(&format!("{silent};{}", proxy.address()), &[("request-timeout", "1h")]);
        async move { session.start().await }
    };
    futures_util::future::try_join_all((0..20).map(start)).wait().unwrap();
}
