//! The audit log, and the gateway's own log.

use rmqcore::wire::v2::{Code, Status};
use serde_json::json;

use crate::fixtures::{HOSTILE, assert_harmless, gateway_with, join, json_lines};
use crate::inline::status_reply;
use crate::scripted::Scripted;
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::GatewayProcess;
use crate::support::{eventually, metric};

#[tokio::test]
async fn each_connect_change_refusal_and_leave_is_a_line_with_the_properties() {
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, "{\"event\":\"from an earlier run\"}\n").unwrap();
    let gateway = gateway_with(|options| options.audit_log = Some(log.path().into())).await;
    let version = |version| producer("t", &[("version", version)]);
    let a = RawClient::connect(gateway.listen_address(), "a").await;
    let mut stream = a.session(version("1")).await;
    stream.update(version("1")).await;
    stream.update(version("2")).await;
    a.terminate().await;
    stream.close().await;
    a.open(producer("t", &[("9", "x")])).await.unwrap().refusal().await;
    join(gateway.listen_address(), "b", version("3")).await.close().await;
    let _stays = join(gateway.listen_address(), "c", version("4")).await;
    gateway.shutdown().await;

    let lines = json_lines(&std::fs::read_to_string(&log).unwrap());
    let brief = |line: &serde_json::Value| {
        let detail = if line["event"] == "refusal" { &line["code"] } else { &line["reason"] };
        json!([line["event"], line["client_id"], line["properties"], detail])
    };
    let expected = [
        json!(["from an earlier run", null, null, null]),
        json!(["connect", "a", {"version": "1"}, null]),
        json!(["change", "a", {"version": "2"}, null]),
        json!(["leave", "a", {"version": "2"}, "terminated"]),
        json!(["refusal", "a", {"9": "x"}, 40021]),
        json!(["connect", "b", {"version": "3"}, null]),
        json!(["leave", "b", {"version": "3"}, "disconnected"]),
        json!(["connect", "c", {"version": "4"}, null]),
        json!(["leave", "c", {"version": "4"}, "shutdown"]),
    ];
    assert_eq!(Vec::from_iter(lines.iter().map(brief)), expected);
    lines[1]["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}

#[tokio::test]
async fn refusals_are_logged_with_their_reason_and_hostile_text_forges_no_line() {
    let (audit, log) =
        (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut upstream = Scripted::start().await;
    let flags = [
        "--audit-log",
        audit.path().to_str().unwrap(),
        "--upstream",
        &upstream.address.to_string(),
    ];
    let mut start = GatewayProcess::command(&flags);
    start.stderr(log.reopen().unwrap());
    let mut gateway = GatewayProcess::start(start).await;

    let client = RawClient::connect(gateway.listen, "a").await;
    let (mut stream, call) = upstream.offer(&client, producer("t", &[("app", HOSTILE)])).await;
    call.command(Status::new(Code::Unauthorized, HOSTILE), None).await;
    stream.refusal().await;
    client.open(producer("t", &[(HOSTILE, "x")])).await.unwrap().refusal().await;
    gateway.process.signal("TERM");
    assert!(gateway.process.exit().await.success());

    let [audit, log] = [audit, log].map(|file| std::fs::read_to_string(file).unwrap());
    assert_harmless(&audit);
    assert_harmless(&log);
    let [by_upstream, by_gateway] = json_lines(&audit).try_into().unwrap();
    assert_eq!(
        (&by_upstream["code"], &by_upstream["properties"]),
        (&json!(40100), &json!({"app": HOSTILE}))
    );
    assert_eq!(by_gateway["code"], 40021);
    assert!(log.lines().next().unwrap().contains("in memory only"), "{log}");
    assert!(log.lines().count() == 3 && log.contains("has a key that does not match"), "{log}");
}

#[tokio::test]
async fn a_full_disk_costs_counted_records_and_no_client() {
    let gateway = gateway_with(|options| options.audit_log = Some("/dev/full".into())).await;
    let _session = join(gateway.listen_address(), "a", producer("t", &[])).await;
    eventually("a loss", async || metric(gateway.admin_address(), "audit_lost_total").await == 1)
        .await;
    assert_eq!(metric(gateway.admin_address(), "clients").await, 1);
}

#[tokio::test]
async fn a_line_that_a_crash_cut_short_does_not_spoil_the_next() {
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, "{\"event\":\"conn").unwrap();
    let gateway = gateway_with(|options| options.audit_log = Some(log.path().into())).await;
    join(gateway.listen_address(), "a", producer("t", &[])).await.close().await;
    gateway.shutdown().await;

    let text = std::fs::read_to_string(&log).unwrap();
    let (cut, rest) = text.split_once('\n').unwrap();
    assert_eq!((cut, &json_lines(rest)[0]["event"]), ("{\"event\":\"conn", &json!("connect")));
}

#[tokio::test]
async fn a_denied_route_is_a_refusal_and_a_stream_of_them_is_thinned_out() {
    let (log, mut upstream) = (tempfile::NamedTempFile::new().unwrap(), Scripted::start().await);
    let gateway = gateway_with(|options| {
        options.audit_log = Some(log.path().into());
        options.upstream = Some(upstream.address.to_string().parse().unwrap());
    })
    .await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let began = std::time::Instant::now();
    upstream.serve(client.route("t"), &status_reply(Code::TopicNotFound)).await.0.unwrap();
    let deny = async { upstream.next().await.finish(tonic::Status::unauthenticated("who")).await };
    tokio::join!(client.route("t"), deny).0.unwrap_err();
    for _ in 0..100 {
        upstream.serve(client.route("t"), &status_reply(Code::Unauthorized)).await.0.unwrap();
    }
    let most = 10 * (began.elapsed().as_secs() as usize + 2);
    gateway.shutdown().await;

    let lines = json_lines(&std::fs::read_to_string(&log).unwrap());
    let brief = |line: &serde_json::Value| {
        json!([line["event"], line["client_id"], line["language"], line["code"], line["reason"]])
    };
    assert_eq!(brief(&lines[0]), json!(["refusal", "a", "go", null, "who"]));
    assert_eq!(brief(&lines[1]), json!(["refusal", "a", "go", 40100, "scripted"]));
    assert!((10..=most).contains(&lines.len()), "{} lines", lines.len());
}

#[tokio::test]
async fn a_stream_of_refused_settings_is_thinned_out() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let gateway = gateway_with(|options| options.audit_log = Some(log.path().into())).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let began = std::time::Instant::now();
    for _ in 0..300 {
        client.open(producer("t", &[("9", "x")])).await.unwrap().refusal().await;
    }
    let most = 50 * (began.elapsed().as_secs() as usize + 2);
    gateway.shutdown().await;
    let count = std::fs::read_to_string(&log).unwrap().lines().count();
    assert!((50..=most).contains(&count), "{count} lines");
}
