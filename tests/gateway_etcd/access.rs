//! TLS and passwords towards etcd, and between replicas.

use std::fs;

use tempfile::TempDir;

use crate::etcd::Etcd;
use crate::support::app::{App, done, dynamic, states};
use crate::support::certificate::TestCertificate;
use crate::support::eventually;
use crate::support::rmqctl::{GatewayProcess, finish};

#[tokio::test]
async fn etcd_can_demand_a_user_and_a_password() {
    let mut etcd = Etcd::stopped("http", &["--auth-token-ttl=2"]);
    etcd.run().await;
    for step in [
        &["user", "add", "root:root"][..],
        &["user", "grant-role", "root", "root"],
        &["user", "add", "gateway:open sesame"],
        &["role", "add", "gateway"],
        &["role", "grant-permission", "--prefix", "gateway", "readwrite", "/rmqcore/"],
        &["user", "grant-role", "gateway", "gateway"],
        &["auth", "enable"],
    ] {
        etcd.ctl(step).await;
    }
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("password");
    let login = ["--etcd-user", "gateway", "--etcd-password-file", file.to_str().unwrap()];
    finish(etcd.gateway(&[])).await.assert_failed("--etcd-user");
    fs::write(&file, "hunter2").unwrap();
    let wrong = finish(etcd.gateway(&login)).await;
    wrong.assert_failed("authentication failed");
    assert!(!wrong.stderr.contains("hunter2"));

    fs::write(&file, "open sesame\r\n").unwrap();
    let elsewhere = [&login[..], &["--etcd-prefix", "/other"]].concat();
    finish(etcd.gateway(&elsewhere)).await.assert_failed("--etcd-prefix");
    let (mut start, log) = (etcd.gateway(&login), folder.path().join("log"));
    start.stderr(fs::File::create(&log).unwrap());
    let gateway = GatewayProcess::start(start).await;
    let app = App::start(gateway.listen, &[]).await;
    // The gateway's login expires meanwhile, which is no fault.
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    done(gateway.admin, "set custom.rate 50").await;
    assert_eq!(app.heard(), ["50"]);
    let log = fs::read_to_string(log).unwrap();
    assert!(!log.contains("--etcd-user"), "{log}");
}

#[tokio::test]
async fn etcd_can_demand_tls_and_a_client_certificate() {
    let (server, client) = (TestCertificate::generate(), TestCertificate::generate());
    let own = ["--cert-file", &server.cert_file, "--key-file", &server.key_file];
    let demands = ["--client-cert-auth", "--trusted-ca-file", &client.cert_file];
    let mut etcd = Etcd::stopped("https", &[&own[..], &demands].concat());
    let shown =
        ["--cert", &client.cert_file, "--key", &client.key_file, "--insecure-skip-tls-verify"];
    etcd.client_flags = shown.map(str::to_owned).into();
    etcd.run().await;

    finish(etcd.gateway(&[])).await.assert_failed("--etcd-ca-file");
    let trust = ["--etcd-ca-file", &server.cert_file, "--etcd-server-name", "localhost"];
    let identity = ["--etcd-cert-file", &client.cert_file, "--etcd-key-file", &client.key_file];
    let gateway = GatewayProcess::start(etcd.gateway(&[trust, identity].concat())).await;
    assert_eq!(done(gateway.admin, "set max-attempts 5 --force").await["result"], "stored");
}

#[tokio::test]
async fn replicas_ask_each_other_over_tls_with_the_admin_token() {
    let (etcd, certificate) = (Etcd::start().await, TestCertificate::generate());
    let TestCertificate { cert_file, key_file, .. } = &certificate;
    let folder = TempDir::new().unwrap();
    let start = async |token: &str| {
        fs::write(folder.path().join(token), token).unwrap();
        let mut gateway =
            etcd.gateway(&["--admin-cert-file", cert_file, "--admin-key-file", key_file]);
        gateway.args(["--replica-ca-file", cert_file, "--replica-server-name", "localhost"]);
        gateway.arg("--admin-token-file").arg(folder.path().join(token));
        GatewayProcess::start(gateway).await
    };
    let (far, near) = (start("s3cret").await, start("s3cret").await);
    let app = App::start(far.listen, &[]).await;
    let token = folder.path().join("s3cret");
    let access = format!("--json --admin-no-verify --admin-token-file {}", token.display());
    let set = dynamic(&[near.admin], &format!("set custom.rate 50 {access}")).await.json(0);
    assert_eq!(states(&set), [(app.id(), "applied")].into());

    let _stranger = start("another").await;
    let status = async || dynamic(&[near.admin], &format!("status {access}")).await;
    let is_named = async || status().await.stderr.contains("token is missing or wrong");
    eventually("the replica with another token is named", is_named).await;
}

#[tokio::test]
async fn a_user_may_be_given_before_etcd_demands_one() {
    let (etcd, password) = (Etcd::start().await, tempfile::NamedTempFile::new().unwrap());
    fs::write(&password, "open sesame").unwrap();
    let login =
        ["--etcd-user", "gateway", "--etcd-password-file", password.path().to_str().unwrap()];
    let gateway = GatewayProcess::start(etcd.gateway(&login)).await;
    assert_eq!(done(gateway.admin, "set max-attempts 5 --force").await["result"], "stored");
}
