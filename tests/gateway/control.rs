//! The control stream, as a client that can say anything sees it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rmqcore::wire::v1::control_request::Content as Said;
use rmqcore::wire::v1::control_response::Content as Heard;
use rmqcore::wire::v1::control_service_client::ControlServiceClient;
use rmqcore::wire::v1::{self, CONTROL_OFFER_HEADER, ControlRequest, ControlResponse};
use rmqcore::wire::v2;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;

use crate::fixtures::{HOSTILE, assert_harmless, gateway_with, inline, json_lines, standalone};
use crate::scripted::Scripted;
use crate::support::app::{App, RATE, done, dynamic, states};
use crate::support::raw::{RawClient, Telemetry, producer};
use crate::support::rmqctl::{ask, command, finish};
use crate::support::{eventually, in_time};

struct Control {
    requests: mpsc::UnboundedSender<ControlRequest>,
    responses: tonic::Streaming<ControlResponse>,
}

impl Control {
    async fn open(client: &RawClient, token: Option<&str>) -> tonic::Result<Self> {
        let client = token.map_or(client.clone(), |t| client.clone().with(CONTROL_OFFER_HEADER, t));
        let (requests, outgoing) = mpsc::unbounded_channel();
        let request = client.request(UnboundedReceiverStream::new(outgoing));
        let responses = in_time(ControlServiceClient::new(client.channel).control(request)).await?;
        let control = Self { requests, responses: responses.into_inner() };
        control.say(Said::Keys(v1::DynamicKeys { keys: vec![RATE.into()] }));
        Ok(control)
    }

    /// A new client that has been sent its first overrides.
    async fn join(listen: SocketAddr, id: &str) -> (Self, Telemetry, RawClient) {
        let client = RawClient::connect(listen, id).await;
        let session = client.session(producer("orders", &[("env", "canary")])).await;
        let mut control = Self::open(&client, session.offer.as_deref()).await.unwrap();
        control.overrides().await;
        (control, session, client)
    }

    fn say(&self, content: Said) {
        let _ = self.requests.send(ControlRequest { content: Some(content) });
    }

    async fn next(&mut self) -> tonic::Result<Heard> {
        Ok(in_time(self.responses.message()).await?.unwrap().content.unwrap())
    }

    async fn overrides(&mut self) -> v1::Overrides {
        match self.next().await {
            Ok(Heard::Overrides(overrides)) => overrides,
            other => panic!("expected overrides, got {other:?}"),
        }
    }

    async fn answer(&mut self, refusal: Option<String>, config_json: String) {
        let id = match self.next().await.unwrap() {
            Heard::Check(v1::CheckValue { id, .. }) | Heard::Show(v1::ShowConfig { id }) => id,
            other => panic!("expected a question, got {other:?}"),
        };
        self.say(Said::Answer(v1::ControlAnswer { id, refusal, config_json }));
    }
}

async fn is_refused(client: &RawClient, token: Option<&str>) -> bool {
    Control::open(client, token).await.is_err_and(|why| why.code() == Code::Unauthenticated)
}

#[tokio::test]
async fn a_control_stream_needs_its_own_sessions_offer() {
    let gateway = standalone().await;
    let listen = gateway.listen_address();
    let (mut control, session, client) = Control::join(listen, "a").await;
    let (_, other_session, other) = Control::join(listen, "b").await;
    let (token, others) = (session.offer.as_deref(), other_session.offer.as_deref());
    assert!(token.unwrap().len() >= 32 && token != others);

    assert!(is_refused(&client, None).await);
    assert!(is_refused(&client, Some("")).await);
    assert!(is_refused(&client, Some(&"0".repeat(32))).await);
    assert!(is_refused(&client, others).await);
    assert!(is_refused(&other, token).await);
    assert!(is_refused(&RawClient::connect(listen, "stranger").await, token).await);

    // Behind nginx, each call has a connection of its own.
    let elsewhere = RawClient::connect(listen, "a").await;
    Control::open(&elsewhere, token).await.unwrap().overrides().await;
    assert_eq!(control.next().await.unwrap_err().code(), Code::Unavailable, "it was replaced");
}

#[tokio::test]
async fn a_control_stream_and_its_offer_end_with_the_session() {
    let gateway = standalone().await;
    for says_goodbye in [false, true] {
        let (mut control, session, client) = Control::join(gateway.listen_address(), "a").await;
        let token = session.offer.clone();
        match says_goodbye {
            true => assert_eq!(client.terminate().await, v2::Code::Ok),
            false => session.close().await,
        }
        assert_eq!(control.next().await.unwrap_err().code(), Code::Unavailable);
        eventually("it is void", async || is_refused(&client, token.as_deref()).await).await;
    }
}

#[tokio::test]
async fn an_offer_is_good_only_once_the_upstream_accepts_and_never_crosses_the_relay() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let client = client.with(CONTROL_OFFER_HEADER, "from-the-client");
    let (mut session, call) = upstream.offer(&client, producer("orders", &[])).await;
    assert!(!call.headers.contains_key(CONTROL_OFFER_HEADER));
    assert!(is_refused(&client, session.offer.as_deref()).await);
    call.command(v2::Status::new(v2::Code::Forbidden, "no"), None).await;
    session.refusal().await;
    assert!(is_refused(&client, session.offer.as_deref()).await);

    let (session, _call) = upstream.accept(&client, producer("orders", &[])).await;
    assert!(is_refused(&client, Some(crate::scripted::OFFER)).await);
    Control::open(&client, session.offer.as_deref()).await.unwrap().overrides().await;
}

#[tokio::test]
async fn a_client_is_sent_its_overrides_only_when_they_change() {
    let gateway = standalone().await;
    let (mut control, mut session, _) = Control::join(gateway.listen_address(), "a").await;
    let set = async |line: &str| {
        done(gateway.admin_address(), &format!("set custom.rate {line} --force --wait 0s")).await
    };
    let rate = |value: &str| BTreeMap::from([(RATE.to_owned(), value.to_owned())]);
    set("1").await;
    assert_eq!(control.overrides().await.values, rate("1"));
    for line in ["1", "1 --where env=canary", "2", "3 --where env=prod"] {
        set(line).await;
    }
    session.update(producer("orders", &[("env", "canary"), ("pod", "7")])).await;
    set("4 --where pod=7").await;
    assert_eq!(control.overrides().await.values, rate("4"));
}

#[tokio::test]
async fn only_a_report_on_the_value_in_question_counts_as_applied() {
    let gateway = standalone().await;
    let admin = gateway.admin_address();
    let (mut control, _session, _) = Control::join(gateway.listen_address(), "a").await;
    let report = |revision| Said::Report(v1::OverridesReport { revision, refusals: [].into() });
    let state = async || states(&done(admin, "status").await[0])["a"].to_owned();
    done(admin, "set custom.rate 1 --force --wait 0s").await;
    let first = control.overrides().await.revision;
    control.say(report(first));
    eventually("it has applied it", async || state().await == "applied").await;

    done(admin, "set max-attempts 5 --force --wait 0s").await;
    assert_eq!(state().await, "applied", "silence about another key changes nothing");
    control.say(report(u64::MAX));
    done(admin, "set custom.rate 2 --force --wait 0s").await;
    assert_eq!(state().await, "no-answer");
}

#[tokio::test]
async fn a_client_that_says_too_much_loses_its_control_stream() {
    let gateway = standalone().await;
    let keys = |keys| Said::Keys(v1::DynamicKeys { keys });
    let huge = v1::ControlAnswer { config_json: "x".repeat(4 << 20), ..Default::default() };
    for said in [keys(vec!["k".repeat(301)]), keys(vec!["k".into(); 2049]), Said::Answer(huge)] {
        let (mut control, _session, client) = Control::join(gateway.listen_address(), "a").await;
        control.say(said);
        assert_eq!(control.next().await.unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(client.heartbeat().await, v2::Code::Ok);
    }
}

#[tokio::test]
async fn a_clients_words_cannot_alter_tables_errors_or_the_audit_log() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let gateway = gateway_with(|options| options.audit_log = Some(log.path().into())).await;
    let admins = [gateway.admin_address()];
    let (mut control, _session, _) = Control::join(gateway.listen_address(), "a").await;
    let long = format!("{HOSTILE}{}", "x".repeat(100_000));
    for line in ["set custom.rate 1", "set custom.rate 1 --json"] {
        let refuse = control.answer(Some(long.clone()), String::new());
        let (vetoed, ()) = tokio::join!(dynamic(&admins, line), refuse);
        [&vetoed.stdout, &vetoed.stderr].into_iter().for_each(|text| assert_harmless(text));
        assert!(vetoed.stderr.lines().count() == 1 && vetoed.stdout.len() < 2000, "{vetoed:?}");
    }
    assert_harmless(&std::fs::read_to_string(log.path()).unwrap());

    done(admins[0], "set custom.rate 1 --force --wait 0s").await;
    let (revision, refusals) = (control.overrides().await.revision, [(RATE.into(), long)].into());
    control.say(Said::Keys(v1::DynamicKeys { keys: vec![RATE.into(), HOSTILE.into()] }));
    control.say(Said::Report(v1::OverridesReport { revision, refusals }));
    let status = async || ask(admins[0], &["dynamic", "status"]).await;
    eventually("it has refused", async || status().await.contains("1 refused")).await;
    assert_harmless(&status().await);
    assert_harmless(&ask(admins[0], &["dynamic", "list"]).await);

    let options = json!({HOSTILE: {"value": HOSTILE, "source": HOSTILE}});
    let whole = json!({"options": options, "sources": {}, "warnings": [HOSTILE]});
    for (refusal, config, status) in
        [(None, whole, 0), (None, json!(HOSTILE), 1), (Some(HOSTILE.into()), json!({}), 1)]
    {
        let show = finish(command(&["client", "show", "a", "--admin", &admins[0].to_string()]));
        let (shown, ()) = tokio::join!(show, control.answer(refusal, config.to_string()));
        assert_eq!((shown.status, shown.stderr.lines().count()), (Some(status), 1), "{shown:?}");
        assert_harmless(&(shown.stdout + &shown.stderr));
    }
}

#[tokio::test]
async fn each_change_and_veto_is_in_the_audit_log_when_the_command_returns() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let gateway = gateway_with(|options| options.audit_log = Some(log.path().into())).await;
    let app = App::strict(gateway.listen_address(), &[("env", "canary")]).await;
    for line in ["set # 20", "set # 500 --dry-run", "set # 500", "set # 500 --force", "delete #"] {
        dynamic(&[gateway.admin_address()], &line.replace('#', "custom.rate --where env=canary"))
            .await;
    }
    let mut records = json_lines(&std::fs::read_to_string(log.path()).unwrap()).split_off(1);
    for record in records.iter_mut().map(|record| record.as_object_mut().unwrap()) {
        let mut take = |field| record.remove(field).unwrap_or_default();
        assert_eq!((take("key"), take("where")), (json!(RATE), json!(["env=canary"])));
        assert!(take("operator_address").as_str().unwrap().starts_with("127.0.0.1:"));
        take("time").as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(take("reason").as_str().is_none_or(|reason| reason.contains("would flood")));
    }
    let set = |value, old: Option<&str>, revision, forced| json!({"event": "override-set", "value": value, "old_value": old, "revision": revision, "forced": forced});
    let expected = [
        set("20", None, 1, false),
        json!({"event": "override-veto", "value": "500", "client_id": app.id()}),
        set("500", Some("20"), 2, true),
        json!({"event": "override-delete", "old_value": "500", "revision": 3}),
    ];
    assert_eq!(records, expected);
}
