//! Signing, rotation, the provider, and secrets staying secret.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rmqcore::ClientType::Producer;
use rmqcore::ErrorKind::{Timeout, Unauthorized};
use rmqcore::wire::v2::{self, telemetry_command::Command};
use rmqcore::{Change, Credentials, Message, ProvidedCredentials, Session, Update};

use crate::harness::{Proxy, Wait, eventually, signature_is_valid};
use crate::support::*;

const FIRST_KEY: [(&str, &str); 2] = [("access-key", "ak0"), ("secret-key", "sk0")];

fn key(number: usize) -> Credentials {
    Credentials::new(format!("ak{number}"), format!("sk{number}"))
}

fn accept_keys(proxy: &Proxy, numbers: std::ops::Range<usize>) {
    let users = numbers.map(|number| (format!("ak{number}"), format!("sk{number}"))).collect();
    proxy.script(|script| script.users = users);
}

/// A session whose provider gives `answer` the number of the question. `None` is silence.
fn with_provider(
    proxy: &Proxy,
    options: Options,
    answer: fn(usize) -> Option<Result<ProvidedCredentials, String>>,
) -> Session {
    let (session, asked) = (new_session(&proxy.address(), options), AtomicUsize::new(0));
    let provider = move || {
        let answer = answer(asked.fetch_add(1, Ordering::Relaxed));
        async move {
            match answer {
                Some(answer) => answer,
                None => std::future::pending().await,
            }
        }
    };
    session.set_credential_provider(provider).unwrap();
    session
}

fn short_lived(number: usize) -> ProvidedCredentials {
    ProvidedCredentials::expiring_in(key(number), Duration::from_millis(100))
}

#[test]
fn signed_headers_verify_and_name_the_same_client() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[FIRST_KEY[0], FIRST_KEY[1], ("security-token", "t")]);
    let sign = || -> http::HeaderMap {
        let pairs = session.signed_headers().unwrap().into_iter();
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    };
    let headers = sign();
    assert!(signature_is_valid(&headers, "ak0", "sk0"));
    assert_eq!(headers["x-mq-client-id"], session.client_id());
    assert_eq!(headers["x-mq-session-token"], "t");
    assert_ne!(headers["x-mq-request-id"], sign()["x-mq-request-id"]);
}

#[test]
fn new_credentials_are_used_at_once_and_wrong_ones_are_refused() {
    let proxy = Proxy::start();
    accept_keys(&proxy, 0..2);
    let producer = producer(&proxy, &FIRST_KEY);
    let rotate = |number| producer.dynamic().update([Update::Credentials(key(number))]).wait();
    assert_fails(rotate(7), Unauthorized, &["`secret-key`"]);
    producer.send(Message::new("orders", "x")).wait().unwrap();

    rotate(1).unwrap();
    proxy.wait_for::<v2::Settings>(|seen| signature_is_valid(&seen.headers, "ak1", "sk1"));
    accept_keys(&proxy, 1..2);
    producer.send(Message::new("orders", "x")).wait().unwrap();
    assert_eq!(proxy.connections(), 1);
}

#[test]
fn the_provider_is_asked_before_its_answer_expires() {
    let proxy = Proxy::start();
    accept_keys(&proxy, 0..1000);
    let session = with_provider(&proxy, &[], |asked| Some(Ok(short_lived(asked))));
    session.start().wait().unwrap();
    proxy.wait_for::<v2::Settings>(|seen| !signature_is_valid(&seen.headers, "ak0", "sk0"));
    assert_eq!(proxy.connections(), 1);
}

#[test]
fn the_provider_is_asked_when_the_server_refuses_its_answer() {
    let proxy = Proxy::start();
    accept_keys(&proxy, 0..1);
    let session = with_provider(&proxy, &[QUICK_HEARTBEAT], |asked| Some(Ok(key(asked).into())));
    session.start().wait().unwrap();
    accept_keys(&proxy, 1..1000);
    proxy.wait_for::<v2::HeartbeatRequest>(|seen| !signature_is_valid(&seen.headers, "ak0", "sk0"));
}

#[test]
fn a_provider_that_fails_or_falls_silent_keeps_the_cached_key() {
    let answers: [(fn(usize) -> _, _); 4] = [
        (|asked| (asked == 0).then(|| Ok(short_lived(0))), "no answer"),
        (
            |asked| Some(if asked == 0 { Ok(short_lived(0)) } else { Err("sealed".into()) }),
            "sealed",
        ),
        (|asked| Some(Ok(short_lived([0][asked]))), "no answer"),
        (
            |asked| {
                Some(Ok(if asked == 0 {
                    short_lived(0)
                } else {
                    Credentials::new("a\n", "s").into()
                }))
            },
            "printable ASCII",
        ),
    ];
    let proxy = Proxy::start();
    accept_keys(&proxy, 0..1);
    let clients = answers.map(|(answer, cause)| {
        let session = with_provider(&proxy, &[("callback-timeout", "500ms")], answer);
        let logs = logs(&session);
        session.start().wait().unwrap();
        (logs, session, cause)
    });
    for (logs, session, cause) in clients {
        logs.wait_for(|log| log.message.contains(cause) && log.message.contains("keeping"));
        session.route("refunds").wait().unwrap();
    }
}

#[test]
fn a_provider_with_no_first_answer_fails_the_start_unless_a_key_is_configured() {
    let proxy = Proxy::start();
    accept_keys(&proxy, 0..1);
    let failing = |options| with_provider(&proxy, options, |_| Some(Err("sealed".into())));
    assert_fails(failing(&[]).start().wait(), Unauthorized, &["credential provider", "sealed"]);
    failing(&FIRST_KEY).start().wait().unwrap();
    let silent = with_provider(&proxy, &[("callback-timeout", "20ms")], |_| None);
    assert_fails(silent.start().wait(), Timeout, &["`callback-timeout`"]);
}

#[test]
fn a_secret_shows_in_no_log_event_error_or_message() {
    let proxy = Proxy::start();
    let secrets = [("secret-key", "MARKER-1"), ("security-token", "MARKER-2")];
    let options = [secrets[0], secrets[1], ("access-key", "ak"), ("log-level", "trace")];
    let session = new_session(&proxy.address(), &options);
    let (events, logs, changes) = (events(&session), logs(&session), Record::<Change>::new());
    let _listening = session.dynamic().listen("secret-key", changes.listener()).unwrap();
    proxy.script(|script| script.add_user("ak", "MARKER-3"));
    let mut errors = vec![session.start().wait().unwrap_err()];
    set(&session, "secret-key", "MARKER-3");
    session.start().wait().unwrap();
    errors.push(session.dynamic().set("secret-key", "MARKER-4").wait().unwrap_err());
    errors.push(session.dynamic().set("security-token", "MARKER\n5").wait().unwrap_err());
    eventually("a stack trace", || {
        proxy.command(Command::PrintThreadStackTraceCommand(Default::default()));
        !proxy.seen::<v2::TelemetryCommand>().is_empty()
    });
    session.close().wait().unwrap();

    let settings: Vec<_> = proxy.seen::<v2::Settings>().into_iter().map(|s| s.request).collect();
    let trace = &proxy.seen::<v2::TelemetryCommand>()[0].request;
    let told = (errors, events.all(), logs.all(), changes.all(), settings, trace);
    let everything =
        format!("{told:?} {session:?} {:?} {}", session.dynamic(), session.config().to_json());
    assert!(everything.contains("UNAUTHORIZED") && !everything.contains("MARKER"), "{everything}");
}
