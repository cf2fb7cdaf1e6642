//! Runs the `rmqctl` lines in the manual, on free loopback ports.

use crate::fixtures::{closed_port, join, standalone};
use crate::support::app::{App, config, done};
use crate::support::certificate::TestCertificate;
use crate::support::eventually;
use crate::support::raw::{RawClient, consumer, producer};
use crate::support::rmqctl::{GatewayProcess, command, finish};

const OPERATIONS: &str = include_str!("../../docs/operations.md");
const PAGES: [&str; 4] = [
    include_str!("../../docs/incidents.md"),
    include_str!("../../docs/gateway.md"),
    include_str!("../../docs/rmqctl.md"),
    OPERATIONS,
];

/// The arguments of each example, without the addresses to listen on, and with this `etcd`.
fn examples(etcd: std::net::SocketAddr) -> Vec<Vec<String>> {
    let text = PAGES.concat().replace("\\\n", "");
    let arguments = |line: &str| {
        let mut words =
            line.strip_prefix("rmqctl ")?.split_whitespace().take_while(|word| *word != "#");
        let mut kept = Vec::new();
        while let Some(word) = words.next() {
            match word {
                "--listen" | "--admin" => drop(words.next()),
                "--etcd" => kept.extend(words.next().map(|_| format!("--etcd={etcd}"))),
                _ => kept.push(word.to_owned()),
            }
        }
        Some(kept)
    };
    text.lines().filter_map(arguments).collect()
}

#[tokio::test]
async fn the_examples_work() {
    let (folder, certificate) = (tempfile::TempDir::new().unwrap(), TestCertificate::generate());
    let file = |name: &str| folder.path().join(name);
    std::fs::copy(&certificate.cert_file, file("gateway.pem")).unwrap();
    std::fs::copy(&certificate.key_file, file("gateway.key")).unwrap();
    std::fs::write(file("admin.token"), "a-token-that-is-long\n").unwrap();
    std::fs::write(file("client.token"), "a-token-that-is-long\n").unwrap();
    std::fs::create_dir(file("state")).unwrap();
    let state = OPERATIONS.split("```").find_map(|block| block.strip_prefix("json")).unwrap();
    std::fs::write(file("state/overrides.json"), state).unwrap();
    let gateway = standalone().await;
    let properties = [("app", "orders"), ("version", "2.3.7")];
    let _producer = join(gateway.listen_address(), "p", producer("orders", &properties)).await;
    let _consumer =
        join(gateway.listen_address(), "c", consumer("order-workers", "orders", &properties)).await;

    let canary =
        App::start(gateway.listen_address(), &[("app", "orders"), ("env", "canary")]).await;

    let billing = [("app", "billing"), ("version", "1.2")];
    let _flooder = App::start(gateway.listen_address(), &billing).await;
    let worker = config(gateway.listen_address(), rmqcore::ClientType::SimpleConsumer, &billing);
    let _worker = App::with(worker, |_| Ok(())).await;

    done(gateway.admin_address(), "set log-level warn --where app=billing").await;
    let refused = RawClient::connect(gateway.listen_address(), "bad").await;
    refused.open(producer("t", &[("rocketmq.reserved", "x")])).await.unwrap().refusal().await;

    let (etcd, _port) = closed_port();
    let examples = examples(etcd);
    assert!(examples.len() >= 20, "{examples:?}");
    for example in examples {
        let args = Vec::from_iter(example.iter().map(String::as_str));
        if args[0] == "gateway" {
            let mut start = GatewayProcess::command(&args[1..]);
            start.current_dir(&folder).env("XDG_STATE_HOME", folder.path());
            GatewayProcess::start(start).await;
            continue;
        }
        let mut run = command(&Vec::from_iter(
            args.iter().copied().take_while(|word| !word.starts_with('>')),
        ));
        if let [.., ">" | ">>", output] = args[..] {
            if args[0] != "token" {
                run.args(["--admin", &gateway.admin_address().to_string()]);
            }
            run.current_dir(&folder);
            let finished = finish(run).await;
            assert_eq!(finished.status, Some(0), "{args:?}: {finished:?}");
            std::fs::write(file(output), finished.stdout).unwrap();
            continue;
        }
        run.current_dir(&folder).args((args[0] == "top").then_some("--once"));
        if args[0] != "config" {
            run.args(["--admin", &gateway.admin_address().to_string()]);
        }
        let finished = finish(run).await;
        assert!(
            finished.status == Some(0) && finished.stdout.lines().count() > 1,
            "{args:?}: {finished:?}"
        );
    }
    eventually("the roll-out is undone", async || canary.value("request-timeout") == "30s").await;
}

/// In an empty folder on loopback, with the files that the deployment would mount.
#[tokio::test]
async fn the_deployment_examples_have_flags_that_start_a_gateway() {
    let unit = include_str!("../../examples/gateway/rmqcore-gateway.service").replace("\\\n", "");
    let unit = unit.lines().find_map(|line| line.split_once("rmqctl gateway ")).unwrap().1;
    let manifest = include_str!("../../examples/kubernetes/gateway.yaml").lines();
    let manifest = Vec::from_iter(manifest.filter_map(|line| line.trim().strip_prefix("- --")));
    let ((closed, _held), certificate) = (closed_port(), TestCertificate::generate());
    for flags in [unit.to_owned(), format!("--{}", manifest.join(" --").replace('=', " "))] {
        let folder = tempfile::TempDir::new().unwrap();
        std::fs::write(folder.path().join("token"), "a-token-that-is-long").unwrap();
        let mut start = GatewayProcess::command(&[]);
        let words = Vec::from_iter(flags.split_whitespace());
        assert!(words.len() >= 12, "{flags}");
        for [flag, value] in words.as_chunks().0 {
            let value = match *flag {
                "--listen" | "--admin" => continue,
                "--upstream" | "--etcd" | "--admin-advertise" => closed.to_string(),
                _ if flag.ends_with("token-file") => "token".to_owned(),
                _ if flag.ends_with("key-file") => certificate.key_file.clone(),
                _ if flag.ends_with("-file") => certificate.cert_file.clone(),
                _ => value.rsplit('/').next().unwrap().to_owned(),
            };
            start.args([*flag, &value]);
        }
        start.current_dir(&folder);
        GatewayProcess::start(start).await;
    }
}
