//! Certificates and tokens that are replaced while the gateway runs.

use std::fs::{self, File};

use rmqcore::wire::v2::Code;
use tempfile::{NamedTempFile, TempDir};

use crate::support::certificate::TestCertificate;
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::{GatewayProcess, command, finish};
use crate::support::{eventually, http_get};

#[tokio::test]
async fn a_token_is_rotated_through_its_file_and_a_broken_file_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let (file, log) = (folder.path().join("token"), folder.path().join("log"));
    fs::write(&file, "old\n").unwrap();
    let mut start = GatewayProcess::command(&[]);
    start.arg("--admin-token-file").arg(&file).arg("--client-token-file").arg(&file);
    start.stderr(File::create(&log).unwrap());
    let gateway = GatewayProcess::start(start).await;
    let client = RawClient::connect(gateway.listen, "a").await;
    let opens_both_ports = async |token: &str| {
        let bearer = format!("authorization: Bearer {token}\r\n");
        let admin = http_get(gateway.admin, "/metrics", &bearer).await.starts_with("HTTP/1.1 200");
        let reply = client.clone().with("x-rmq-control-token", token).route("t").await;
        [admin, reply.unwrap().status.unwrap().code() == Code::Ok]
    };
    assert_eq!(opens_both_ports("new").await, [false; 2]);

    fs::write(&file, "old\nnew\n").unwrap();
    eventually("the second token", async || opens_both_ports("new").await == [true; 2]).await;
    assert_eq!(opens_both_ports("old").await, [true; 2]);
    fs::write(&file, "new\n").unwrap();
    eventually("the first is gone", async || opens_both_ports("old").await == [false; 2]).await;

    for (broken, cause) in [("", "a token is one word"), ("#old\nnew\n", "has no comments")] {
        fs::write(&file, broken).unwrap();
        eventually(cause, async || fs::read_to_string(&log).unwrap().contains(cause)).await;
        assert_eq!(opens_both_ports("new").await, [true; 2]);
        assert_eq!([opens_both_ports("").await, opens_both_ports("#old").await], [[false; 2]; 2]);
    }
}

#[tokio::test]
async fn a_new_certificate_is_served_after_a_change_or_sighup_and_sessions_stay() {
    let [first, second, third] = [(); 3].map(|()| TestCertificate::generate());
    let live = TestCertificate::generate();
    let install = |from: &TestCertificate| {
        fs::copy(&from.cert_file, &live.cert_file).unwrap();
        fs::copy(&from.key_file, &live.key_file).unwrap();
    };
    install(&first);
    let flags = ["--admin-cert-file", &live.cert_file, "--admin-key-file", &live.key_file];
    let (mut start, log) = (GatewayProcess::command(&flags), NamedTempFile::new().unwrap());
    start.stderr(File::create(&log).unwrap());
    let gateway = GatewayProcess::start(start).await;
    let admin = format!("localhost:{}", gateway.admin.port());
    let lists_a = async |trusted: &TestCertificate| {
        let clients =
            command(&["clients", "--admin", &admin, "--admin-ca-file", &trusted.cert_file]);
        finish(clients).await.stdout.contains("\na ")
    };
    let _session = RawClient::connect(gateway.listen, "a").await.session(producer("t", &[])).await;
    assert_eq!([lists_a(&first).await, lists_a(&second).await], [true, false]);

    install(&second);
    eventually("the second certificate", async || lists_a(&second).await).await;

    // As `cp -p` or `rsync -t` can leave them: with their old lengths and times.
    for (from, to) in [(&third.cert_file, &live.cert_file), (&third.key_file, &live.key_file)] {
        let (text, old) = (fs::read_to_string(from).unwrap(), fs::metadata(to).unwrap());
        fs::write(to, format!("{text:\n<width$}", width = old.len() as usize)).unwrap();
        File::open(to).unwrap().set_modified(old.modified().unwrap()).unwrap();
    }
    eventually("the third certificate", async || lists_a(&third).await).await;

    let reloads = || fs::read_to_string(&log).unwrap().matches("reloaded the admin").count();
    eventually("both reloads are logged", async || reloads() == 2).await;
    gateway.process.signal("HUP");
    eventually("a reload with no change", async || reloads() == 3).await;
    assert!(lists_a(&third).await);
}
