//! What `rmqctl` prints, and how it exits.

use rmqcore::gateway::Gateway;
use rmqcore::wire::v2::ThreadStackTrace;
use rmqcore::wire::v2::telemetry_command::Command;
use serde_json::json;

use crate::fixtures::{HOSTILE, assert_harmless, closed_port, join, standalone};
use crate::support::listed;
use crate::support::raw::{Telemetry, consumer, producer};
use crate::support::rmqctl::{Running, ask, ask_json, command, finish};

async fn with_clients() -> (Gateway, [Telemetry; 4]) {
    let gateway = standalone().await;
    let listen = gateway.listen_address();
    let streams = [
        join(listen, "p1", producer("orders", &[("app", "orders"), ("version", "2.3.7")])).await,
        join(listen, "p2", producer("refunds", &[("app", "orders"), ("version", "2.3.7")])).await,
        join(listen, "c1", consumer("order-workers", "orders", &[("app", "orders")])).await,
        join(listen, "c2", consumer("order-workers", "orders", &[("app", "a=b")])).await,
    ];
    (gateway, streams)
}

fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

#[tokio::test]
async fn clients_are_filtered_and_counted() {
    let (gateway, _streams) = with_clients().await;
    let admin = gateway.admin_address();
    let address = &listed(admin).await[1].address;
    let table = ask(admin, &["clients", "--where", "app=a=b"]).await;
    let row = ["c2", "simple-consumer", "go/1.2.3", address, "order-workers", "orders", "app=a=b"];
    assert_eq!(words(&table)[1..], [row]);

    let count = ["clients", "--where", "app=orders", "--group-by", "version"];
    assert_eq!(ask(admin, &count).await, "VERSION  CLIENTS\n(none)   1\n2.3.7    2\n");
    let counts = json!([{"value": null, "clients": 1}, {"value": "2.3.7", "clients": 2}]);
    assert_eq!(ask_json(admin, &count).await, counts);
    assert_eq!(ask_json(admin, &["clients", "--where", "app=none"]).await, json!([]));
}

#[tokio::test]
async fn the_connection_views_have_mqadmins_columns_or_the_properties() {
    let (gateway, _streams) = with_clients().await;
    let admin = gateway.admin_address();
    let [c1, c2, p1, _] =
        Vec::from_iter(listed(admin).await.into_iter().map(|c| c.address)).try_into().unwrap();
    let header = vec![
        "#ClientId",
        "#ClientAddr",
        "#Language",
        "#Version",
        "#App",
        "#AppVersion",
        "#Instance",
    ];

    let table = ask(admin, &["producerConnection", "-t", "orders"]).await;
    assert_eq!(
        words(&table),
        [header.clone(), vec!["p1", &p1, "GO", "1.2.3", "orders", "2.3.7", "-"]]
    );
    let table = ask(admin, &["consumerConnection", "-g", "order-workers"]).await;
    let members = [
        header,
        vec!["c1", &c1, "GO", "1.2.3", "orders", "-", "-"],
        vec!["c2", &c2, "GO", "1.2.3", "a=b", "-", "-"],
    ];
    let filters = [vec![], vec!["#Topic", "#SubExpression"], vec!["orders", "*"]];
    assert_eq!(words(&table), [members, filters].concat());

    let block = |id, address, properties| {
        format!(
            "ClientId: {id}\nClientAddr: {address}\nLanguage: GO\nVersion: 1.2.3\nProperties:\n{properties}"
        )
    };
    let blocks = ask(admin, &["producer-connection", "-t", "orders", "--show-properties"]).await;
    assert_eq!(blocks, block("p1", p1, "  app=orders\n  version=2.3.7\n"));
    let blocks = ask(admin, &["consumer-connection", "-g", "order-workers", "--verbose"]).await;
    assert_eq!(
        blocks,
        [block("c1", c1, "  app=orders\n"), block("c2", c2, "  app=a=b\n")].join("\n")
    );
}

#[tokio::test]
async fn hostile_text_cannot_alter_any_view() {
    let gateway = standalone().await;
    let mut settings = consumer("g", "t", &[("app", HOSTILE)]);
    settings.user_agent.as_mut().unwrap().version = HOSTILE.into();
    let _stream = join(gateway.listen_address(), "a\tb", settings).await;
    for (args, lines) in [
        (&["clients"][..], 2),
        (&["clients", "--json"], 1),
        (&["clients", "--group-by", "app"], 2),
        (&["consumer-connection", "-g", "g"], 5),
        (&["consumer-connection", "-g", "g", "--show-properties"], 6),
    ] {
        let text = ask(gateway.admin_address(), args).await;
        assert_harmless(&text);
        assert_eq!(text.lines().count(), lines, "{text}");
    }
    assert_eq!(
        ask_json(gateway.admin_address(), &["clients"]).await[0]["properties"]["app"],
        HOSTILE
    );
    let mut watch = Running::start(command(&[
        "clients",
        "--watch",
        "--admin",
        &gateway.admin_address().to_string(),
    ]));
    assert_harmless(&watch.line().await);
}

#[tokio::test]
async fn several_gateways_are_merged_and_a_missing_one_fails_the_command() {
    let ((first, _streams), second) = (with_clients().await, standalone().await);
    let _twin = join(second.listen_address(), "p1", producer("orders", &[])).await;
    let mut only = join(second.listen_address(), "z", producer("orders", &[])).await;
    let (dead, _held) = closed_port();
    let [first, second, dead] =
        [first.admin_address(), second.admin_address(), dead].map(|a| a.to_string());
    let both =
        |args: &[&str]| finish(command(&[args, &["--admin", &first, "--admin", &second]].concat()));

    let merged = both(&["clients", "--admin", &dead]).await;
    let ids = Vec::from_iter(words(&merged.stdout).into_iter().skip(1).map(|row| row[0]));
    assert_eq!((merged.status, ids), (Some(1), vec!["c1", "c2", "p1", "p2", "z"]));
    assert!(
        merged.stderr.contains(&dead) && merged.stderr.contains("gateway is running"),
        "{merged:?}"
    );
    let counted =
        both(&["clients", "--group-by", "rocketmq.topic", "--where", "rocketmq.type=producer"])
            .await;
    assert_eq!(words(&counted.stdout)[1..], [["orders", "3"], ["refunds", "1"]]);

    assert_eq!(both(&["client", "reconnect", "z"]).await.status, Some(0));
    let asked = only.next().await.unwrap().unwrap().command;
    assert!(matches!(asked, Some(Command::ReconnectEndpointsCommand(_))), "{asked:?}");
    let nobody = both(&["client", "stack", "nobody"]).await;
    assert!(
        nobody.status == Some(1) && nobody.stderr.contains("no client \"nobody\""),
        "{nobody:?}"
    );
}

#[tokio::test]
async fn a_stack_trace_keeps_its_lines_and_loses_its_escapes() {
    let (gateway, [mut stream, ..]) = with_clients().await;
    let answer = async {
        let question = stream.next().await.unwrap().unwrap().command;
        let Some(Command::PrintThreadStackTraceCommand(question)) = question else { panic!() };
        let thread_stack_trace = Some("main\r\n\tat f()\x1b[2J\n".to_owned());
        stream.send(
            None,
            Command::ThreadStackTrace(ThreadStackTrace {
                nonce: question.nonce,
                thread_stack_trace,
            }),
        );
    };
    let (printed, ()) =
        tokio::join!(ask(gateway.admin_address(), &["client", "stack", "p1"]), answer);
    assert_eq!(printed, "main\n    at f()\\u{1b}[2J\n");
}

#[tokio::test]
async fn a_watch_prints_each_change_and_fails_when_the_gateway_stops() {
    let (gateway, [mut p1, ..]) = with_clients().await;
    let admin = gateway.admin_address().to_string();
    let mut watch = Running::start(command(&[
        "clients",
        "--watch",
        "--json",
        "--where",
        "rocketmq.client-id=p1",
        "--admin",
        &admin,
    ]));
    assert_eq!(watch.json_line().await["event"], "added");
    assert_eq!(watch.json_line().await, json!({"event": "synced"}));
    p1.update(producer("orders", &[("app", "new")])).await;
    let changed = watch.json_line().await;
    assert_eq!(
        (&changed["event"], &changed["properties"]),
        (&json!("changed"), &json!({"app": "new"}))
    );
    p1.close().await;
    assert_eq!(watch.json_line().await["event"], "removed");
    gateway.shutdown().await;
    assert_eq!(watch.exit().await.code(), Some(1));
}

#[tokio::test]
async fn wrong_usage_exits_2_and_a_failure_exits_1() {
    let gateway = standalone().await;
    let [listen, admin] =
        [gateway.listen_address(), gateway.admin_address()].map(|a| a.to_string());
    for (args, status, cause) in [
        (&[][..], 2, "Usage"),
        (&["clients", "--where", "app"], 2, "KEY=VALUE"),
        (&["clients", "--watch", "--group-by", "app"], 2, "cannot be used with"),
        (&["clients", "--admin", "localhost"], 2, "no port"),
        (&["gateway", "--listen", "8091"], 2, "host:port"),
        (&["gateway", "--advertise", "a:1"], 2, "--upstream"),
        (&["gateway", "--idle-timeout", "5"], 2, "with its unit"),
        (&["gateway", "--ephemeral", "--listen", &listen], 1, "choose another with --listen"),
        (
            &["gateway", "--upstream", "http://127.0.0.1:1", "--upstream-no-verify"],
            1,
            "starts with http://",
        ),
        (&["clients", "--admin", &listen], 1, "not its client port"),
        (&["clients", "--admin", &admin, "--group-by", "rocketmq.x"], 1, "rocketmq.topic"),
    ] {
        let finished = finish(command(args)).await;
        assert_eq!((finished.status, &*finished.stdout), (Some(status), ""), "{args:?}");
        assert!(finished.stderr.contains(cause), "{args:?}: {finished:?}");
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly_and_a_full_disk_fails_it() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut piped = command(&["completions", "bash"]);
    piped.stdout(writer);
    let finished = finish(piped).await;
    assert_eq!((finished.status, &*finished.stderr), (Some(0), ""));

    let mut full = command(&["completions", "bash"]);
    full.stdout(std::fs::File::create("/dev/full").unwrap());
    assert_eq!(finish(full).await.status, Some(1));
}

#[tokio::test]
async fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = finish(command(&["completions", shell])).await.stdout;
        assert!(script.contains("consumer-connection") && script.contains("group-by"), "{shell}");
    }
}
