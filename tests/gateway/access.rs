//! Tokens, and the set-ups that the gateway refuses to start with.

use rmqcore::ErrorKind;
use rmqcore::gateway::{Certificate, Etcd, Gateway, Options, Token};
use rmqcore::wire::v2::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::fixtures::standalone;
use crate::support::certificate::TestCertificate;
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::{GatewayProcess, command, finish};
use crate::support::{channel, http_get, listed_ids};

#[tokio::test]
async fn an_unsafe_or_contradictory_set_up_is_refused_before_any_port_opens() {
    type Change<'a> = &'a dyn Fn(&mut Options);
    let token = || Some("secret-of-16-chars".parse::<Token>().unwrap());
    let short = || "secret".parse().ok();
    let etcd = |address: &str| {
        let mut etcd = Etcd::new(address.parse().unwrap());
        (etcd.user, etcd.password_file) = (Some("me".into()), Some("password".into()));
        Some(etcd)
    };
    let TestCertificate { cert_file, key_file, .. } = &TestCertificate::generate();
    let tls = || Some(Certificate::new(cert_file, key_file));
    let upstream = || Some("127.0.0.1:1".parse().unwrap());
    let exposed = "0.0.0.0:0".parse().unwrap();
    // A set-up that passes is stopped by its audit log, so that no port is ever exposed.
    let passes = "cannot open the audit log";
    let cases: [(Change, &str); 22] = [
        (&|o| o.admin = exposed, "--admin-token-file"),
        (&|o| (o.admin, o.admin_token) = (exposed, token()), "--admin-cert-file"),
        (&|o| (o.admin, o.named_tokens_file) = (exposed, Some("t".into())), "--admin-cert-file"),
        (
            &|o| (o.etcd, o.named_tokens_file) = (etcd("127.0.0.1:1"), Some("t".into())),
            "replicas need a token",
        ),
        (&|o| (o.admin, o.admin_token, o.admin_certificate) = (exposed, token(), tls()), passes),
        (&|o| (o.admin, o.admin_token, o.allow_plaintext) = (exposed, token(), true), passes),
        (
            &|o| (o.admin, o.admin_token, o.allow_plaintext) = (exposed, short(), true),
            "at least 16",
        ),
        (&|o| o.etcd = etcd("etcd.test:2379"), "etcd's password"),
        (&|o| o.etcd = etcd("https://etcd.test:2379"), passes),
        (&|o| o.etcd = etcd("localhost:2379"), passes),
        (&|o| o.listen = exposed, "--allow-anonymous"),
        (&|o| (o.listen, o.client_token) = (exposed, token()), "--allow-plaintext"),
        (&|o| (o.listen, o.client_token, o.certificate) = (exposed, token(), tls()), passes),
        (&|o| (o.listen, o.client_token, o.certificate) = (exposed, short(), tls()), "at least 16"),
        (&|o| (o.listen, o.allow_anonymous) = (exposed, true), passes),
        (&|o| (o.listen, o.upstream) = (exposed, upstream()), passes),
        (&|o| (o.client_token, o.allow_anonymous) = (token(), true), "contradict"),
        (&|o| (o.client_token, o.upstream) = (token(), upstream()), passes),
        (&|o| o.advertise = "a:1".parse().ok(), "needs --upstream"),
        (&|o| o.max_clients = 0, "above zero"),
        (&|o| o.metric_labels = vec!["a.b".into(), "a-b".into()], "client_a_b"),
        (&|o| o.metric_labels = vec!["a".into(); 5], "limit is 4"),
    ];
    for (change, cause) in cases {
        let mut options = Options::ephemeral();
        options.audit_log = Some(std::env::temp_dir());
        change(&mut options);
        assert!(!format!("{options:?}").contains("secret"));
        let error = Gateway::start(options).await.err().unwrap();
        assert!(error.message().contains(cause), "{cause}: {error}");
        assert_eq!(error.kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn the_admin_token_guards_all_but_health() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "s3cret\n").unwrap();
    let path = file.path().to_str().unwrap();
    let gateway =
        GatewayProcess::start(GatewayProcess::command(&["--admin-token-file", path])).await;
    let admin = gateway.admin.to_string();
    for (variable, flags, status) in [
        (None, &[][..], 1),
        (Some("s3cre"), &[], 1),
        (Some("s3cret"), &[], 0),
        (Some("wrong"), &["--admin-token-file", path], 0),
    ] {
        let mut clients = command(&[&["clients", "--admin", &admin], flags].concat());
        clients.envs(variable.map(|token| ("RMQCTL_ADMIN_TOKEN", token)));
        let finished = finish(clients).await;
        assert_eq!(finished.status, Some(status), "{finished:?}");
        assert_eq!(finished.stderr.contains("RMQCTL_ADMIN_TOKEN"), status == 1, "{finished:?}");
        assert!(!finished.stderr.contains("s3cre"));
    }
    assert!(http_get(gateway.admin, "/metrics", "").await.starts_with("HTTP/1.1 401"));
    let with_token = http_get(gateway.admin, "/metrics", "authorization: Bearer s3cret\r\n").await;
    assert!(with_token.contains("rmq_gateway_clients 0"), "{with_token}");
    HealthClient::new(channel(gateway.admin).await)
        .check(HealthCheckRequest::default())
        .await
        .unwrap();
}

#[tokio::test]
async fn the_admin_service_is_not_served_over_http_1() {
    let gateway = standalone().await;
    let answer =
        http_get(gateway.admin_address(), "/rmqcore.v1.AdminService/ListClients", "").await;
    assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
}

#[tokio::test]
async fn a_client_token_guards_every_call_of_a_standalone_gateway() {
    let mut start = GatewayProcess::command(&[]);
    start.env("RMQCTL_CLIENT_TOKEN", "s3cret");
    let gateway = GatewayProcess::start(start).await;
    let stranger = RawClient::connect(gateway.listen, "a").await;
    let member = stranger.clone().with("x-rmq-control-token", "s3cret");
    let _session = member.session(producer("t", &[])).await;

    for client in [stranger.clone().with("x-rmq-control-token", "s3cret2"), stranger] {
        assert_eq!(client.terminate().await, Code::Unauthorized);
        assert_eq!(client.route("t").await.unwrap().status.unwrap().code(), Code::Unauthorized);
        let claim = producer("t", &[("token", "s3cret")]);
        let mut stream = client.with("x-mq-client-id", "b").open(claim).await.unwrap();
        assert_eq!(stream.refusal().await.code(), Code::Unauthorized);
        assert_eq!(stream.error().await.code(), tonic::Code::Unauthenticated);
    }
    assert_eq!(listed_ids(gateway.admin).await, ["a"]);
}

#[tokio::test]
async fn a_token_file_is_read_as_editors_save_it() {
    let utf16 = Vec::from_iter("\u{feff}s3cret\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    let file = tempfile::NamedTempFile::new().unwrap();
    for saved in ["\u{feff}s3cret\r\n".as_bytes(), b" s3cret\n\n", &utf16] {
        std::fs::write(&file, saved).unwrap();
        let token = Token::from_file(file.path()).ok();
        let gateway = crate::fixtures::gateway_with(|options| options.client_token = token).await;
        let client = RawClient::connect(gateway.listen_address(), "a").await;
        assert_eq!(client.terminate().await, Code::Unauthorized);
        assert_eq!(client.with("x-rmq-control-token", "s3cret").terminate().await, Code::Ok);
    }
    for bad in ["", "\n", "s3cret\nsecond\nthird", "s3cret # ours"] {
        std::fs::write(&file, bad).unwrap();
        let message = Token::from_file(file.path()).unwrap_err().to_string();
        assert!(
            message.contains(file.path().to_str().unwrap()) && !message.contains("s3cret"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn rmqctl_sends_no_token_to_another_machine_in_the_clear() {
    let mut clients = command(&["clients", "--admin", "gateway.test:8092"]);
    clients.env("RMQCTL_ADMIN_TOKEN", "s3cret");
    finish(clients).await.assert_failed("use https://, or pass --allow-plaintext");
}
