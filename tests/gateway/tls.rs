//! TLS towards clients, towards the upstream, and on the admin port.

use rmqcore::gateway::{Certificate, Gateway, Options};
use tonic::transport::{ClientTlsConfig, Endpoint};

use crate::fixtures::{gateway_with, standalone};
use crate::support::certificate::TestCertificate;
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::{GatewayProcess, ask_json, command, finish};

#[tokio::test]
async fn all_three_connections_can_use_tls() {
    let TestCertificate { cert_file: cert, key_file: key, .. } = &TestCertificate::generate();
    let upstream =
        gateway_with(|options| options.certificate = Some(Certificate::new(cert, key))).await;
    let address = format!("https://localhost:{}", upstream.listen_address().port());
    let flags = [
        ["--upstream", &address],
        ["--upstream-ca-file", cert],
        ["--cert-file", cert],
        ["--key-file", key],
        ["--admin-cert-file", cert],
        ["--admin-key-file", key],
    ];
    let gateway = GatewayProcess::start(GatewayProcess::command(flags.as_flattened())).await;

    let ca = tonic::transport::Certificate::from_pem(std::fs::read(cert).unwrap());
    let tls = ClientTlsConfig::new().ca_certificate(ca).domain_name("localhost");
    let endpoint =
        Endpoint::from_shared(format!("https://{}", gateway.listen)).unwrap().tls_config(tls);
    let client = RawClient::over(endpoint.unwrap().connect().await.unwrap(), gateway.listen, "a");
    let _session = client.session(producer("t", &[])).await;

    let trusting = ["clients", "--admin-ca-file", cert, "--admin-server-name", "localhost"];
    assert_eq!(ask_json(gateway.admin, &trusting).await[0]["client_id"], "a");
    let plain = finish(command(&["clients", "--admin", &gateway.admin.to_string()])).await;
    assert!(plain.stderr.contains("--admin https://"), "{plain:?}");
    let plain = Endpoint::new(format!("http://{}", gateway.listen)).unwrap().connect_lazy();
    RawClient::over(plain, gateway.listen, "b").route("t").await.unwrap_err();
}

#[tokio::test]
async fn an_upstream_is_verified_and_each_mismatch_names_its_flag() {
    let (own, other) = (TestCertificate::generate(), TestCertificate::generate());
    let certificate = Certificate::new(&own.cert_file, &own.key_file);
    let (secure, plain) =
        (gateway_with(|o| o.certificate = Some(certificate)).await, standalone().await);
    for (upstream, flags, hint) in [
        (&secure, &["--upstream-no-verify"][..], None),
        (
            &secure,
            &["--upstream-ca-file", &own.cert_file, "--upstream-server-name", "localhost"],
            None,
        ),
        (&secure, &["--upstream-ca-file", &own.cert_file], Some("--upstream-server-name")),
        (&secure, &["--upstream-ca-file", &other.cert_file], Some("--upstream-no-verify")),
        (&secure, &[], Some("--upstream https://")),
        (&plain, &["--upstream-no-verify"], Some("--upstream http://")),
    ] {
        let address = upstream.listen_address().to_string();
        let start = GatewayProcess::command(&[&["--upstream", &address], flags].concat());
        let gateway = GatewayProcess::start(start).await;
        match (RawClient::connect(gateway.listen, "a").await.route("t").await, hint) {
            (Ok(_), None) => {}
            (Err(fault), Some(hint)) => assert!(fault.message().contains(hint), "{fault}"),
            (outcome, _) => panic!("{flags:?}: {outcome:?}"),
        }
    }
}

#[tokio::test]
async fn a_bad_certificate_or_key_stops_the_start_and_is_named() {
    let (own, other) = (TestCertificate::generate(), TestCertificate::generate());
    let missing = own.cert_file.clone() + ".missing";
    for (chain, key, culprit, cause) in [
        (&missing, &own.key_file, &missing, "No such file"),
        (&own.key_file, &own.cert_file, &own.key_file, "no PEM certificate"),
        (&own.cert_file, &other.cert_file, &other.cert_file, "PEM private key"),
        (&own.cert_file, &other.key_file, &other.key_file, "certificate's own key"),
    ] {
        let mut options = Options::ephemeral();
        options.certificate = Some(Certificate::new(chain, key));
        let message = Gateway::start(options).await.err().unwrap().to_string();
        assert!(message.contains(culprit) && message.contains(cause), "{message}");
    }
}
