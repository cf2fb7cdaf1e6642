//! Runs the `rmqctl` lines in the manual, on free loopback ports.

use crate::fixtures::{join, standalone};
use crate::support::certificate::TestCertificate;
use crate::support::raw::{consumer, producer};
use crate::support::rmqctl::{GatewayProcess, command, finish};

const PAGES: [&str; 2] =
    [include_str!("../../docs/gateway.md"), include_str!("../../docs/rmqctl.md")];

/// The arguments of each example, without the addresses to listen on.
fn examples() -> Vec<Vec<String>> {
    let text = PAGES.concat().replace("\\\n", "");
    let arguments = |line: &str| {
        let mut words =
            line.strip_prefix("rmqctl ")?.split_whitespace().take_while(|word| *word != "#");
        let mut kept = Vec::new();
        while let Some(word) = words.next() {
            match word {
                "--listen" | "--admin" => drop(words.next()),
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
    std::fs::write(file("admin.token"), "s3cret\n").unwrap();
    let gateway = standalone().await;
    let properties = [("app", "orders"), ("version", "2.3.7")];
    let _producer = join(gateway.listen_address(), "p", producer("orders", &properties)).await;
    let _consumer =
        join(gateway.listen_address(), "c", consumer("order-workers", "orders", &properties)).await;

    let examples = examples();
    assert!(examples.len() >= 8, "{examples:?}");
    for example in examples {
        let args = Vec::from_iter(example.iter().map(String::as_str));
        if args[0] == "gateway" {
            let mut start = GatewayProcess::command(&args[1..]);
            start.current_dir(&folder);
            GatewayProcess::start(start).await;
            continue;
        }
        let mut run = command(&args);
        if args[0] != "config" {
            run.args(["--admin", &gateway.admin_address().to_string()]);
        }
        let finished = finish(run).await;
        assert!(
            finished.status == Some(0) && finished.stdout.lines().count() > 1,
            "{args:?}: {finished:?}"
        );
    }
}
