//! Named tokens, and what each role may do.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use prost::Message;
use rmqcore::wire::DESCRIPTORS;
use tempfile::TempDir;
use tonic::Code::{PermissionDenied, Unauthenticated};

use crate::support::rmqctl::{Finished, GatewayProcess, Running, command, finish};
use crate::support::{channel, eventually, http_get};

/// A folder with `NAME.token` for one token of each role, and their lines in `tokens`.
struct Team(TempDir);

impl Team {
    async fn new() -> Self {
        let (team, mut lines) = (Self(TempDir::new().unwrap()), String::new());
        for (name, role) in [("prometheus", "metrics"), ("support", "viewer"), ("ops", "operator")]
        {
            lines += &team.create(name, role).await.stdout;
        }
        fs::write(team.file("tokens"), lines).unwrap();
        team
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    async fn create(&self, name: &str, role: &str) -> Finished {
        let mut create = command(&["token", "create", name, "--role", role, "--out"]);
        create.arg(self.file(&format!("{name}.token")));
        finish(create).await
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    fn bearer(&self, name: &str) -> String {
        format!("Bearer {}", self.read(&format!("{name}.token")).trim())
    }

    fn gateway(&self) -> std::process::Command {
        let mut start = GatewayProcess::command(&["--named-tokens-file", "tokens"]);
        start.args(["--audit-log", "audit"]).current_dir(&self.0);
        start
    }

    fn rmqctl(&self, name: &str, gateway: &GatewayProcess, line: &str) -> std::process::Command {
        let mut rmqctl = command(&Vec::from_iter(line.split(' ')));
        rmqctl.args(["--admin", &gateway.admin.to_string(), "--admin-token-file"]);
        rmqctl.arg(self.file(&format!("{name}.token")));
        rmqctl
    }
}

/// The admin RPCs that end with `code`. It reads their names from the service's own descriptor.
async fn refused(gateway: &GatewayProcess, bearer: &str, code: tonic::Code) -> BTreeSet<String> {
    let files = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let service = files.iter().flat_map(|it| &it.service).find(|it| it.name() == "AdminService");
    let (mut grpc, mut refused) =
        (tonic::client::Grpc::new(channel(gateway.admin).await), BTreeSet::new());
    for method in service.unwrap().method.iter().map(|method| method.name()) {
        let mut request = tonic::Request::new(());
        request.metadata_mut().insert("authorization", bearer.parse().unwrap());
        let path = format!("/rmqcore.v1.AdminService/{method}").parse().unwrap();
        grpc.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let reply = grpc.server_streaming(request, path, codec).await;
        refused.extend(reply.is_err_and(|it| it.code() == code).then(|| method.to_owned()));
    }
    refused
}

#[tokio::test]
async fn a_viewer_can_call_only_the_rpcs_that_read_and_a_scraper_none() {
    let team = Team::new().await;
    let mut start = team.gateway();
    start.env("RMQCTL_ADMIN_TOKEN", "single");
    let gateway = GatewayProcess::start(start).await;
    let all = refused(&gateway, "Bearer wrong", Unauthenticated).await;
    let reads = |it: &String| ["Get", "List", "Count", "Watch"].iter().any(|v| it.starts_with(v));
    let changes = BTreeSet::from_iter(all.iter().filter(|method| !reads(method)).cloned());
    assert!(changes.contains("SetOverride") && all.contains("ListClients"), "{all:?}");
    for (bearer, expected) in [
        (team.bearer("prometheus"), &all),
        (team.bearer("support"), &changes),
        (team.bearer("ops"), &BTreeSet::new()),
        ("Bearer single".to_owned(), &BTreeSet::new()),
    ] {
        assert_eq!(refused(&gateway, &bearer, PermissionDenied).await, *expected);
        assert_eq!(refused(&gateway, &bearer, Unauthenticated).await.len(), 0);
        let page =
            http_get(gateway.admin, "/metrics", &format!("authorization: {bearer}\r\n")).await;
        assert!(page.contains("rmq_gateway_clients 0"));
    }
    // What the gateway stores does not open it.
    let stored = team.read("tokens").trim().rsplit(':').next().unwrap().to_owned();
    assert_eq!(refused(&gateway, &format!("Bearer {stored}"), Unauthenticated).await, all);
}

#[tokio::test]
async fn a_refusal_names_the_role_and_the_audit_log_names_the_operator() {
    let team = Team::new().await;
    let gateway = GatewayProcess::start(team.gateway()).await;
    assert!(http_get(gateway.admin, "/metrics", "").await.starts_with("HTTP/1.1 401"));
    let set = "dynamic set custom.rate 5 --where app=orders --force";
    let denied = finish(team.rmqctl("support", &gateway, set)).await;
    assert_eq!(denied.status, Some(1), "{denied:?}");
    assert!(denied.stderr.contains("support has the role viewer, and this needs operator"));
    assert_eq!(team.read("audit"), "");
    assert_eq!(finish(team.rmqctl("ops", &gateway, set)).await.status, Some(0));
    let record: serde_json::Value = serde_json::from_str(&team.read("audit")).unwrap();
    assert_eq!((&record["operator"], &record["value"]), (&"ops".into(), &"5".into()));
    let listed = finish(team.rmqctl("support", &gateway, "dynamic get-all")).await;
    assert!(listed.stdout.contains("custom.rate"), "{listed:?}");
}

#[tokio::test]
async fn deleting_a_line_revokes_its_token_and_ends_its_watch_but_a_broken_file_changes_nothing() {
    let team = Team::new().await;
    let mut start = team.gateway();
    start.stderr(File::create(team.file("log")).unwrap());
    let gateway = GatewayProcess::start(start).await;
    let lists = async |name| finish(team.rmqctl(name, &gateway, "clients")).await.status == Some(0);
    let mut watch = Running::start(team.rmqctl("support", &gateway, "clients --watch --json"));
    watch.line().await;

    let lines = team.read("tokens");
    fs::write(team.file("tokens"), lines.replace("viewer", "admin")).unwrap();
    eventually("the error", async || team.read("log").contains("line 2: a role is")).await;
    assert!(lists("support").await);
    // As Notepad saves it.
    let revoked = lines.replace("support", "# support").replace('\n', " \r\n");
    fs::write(team.file("tokens"), format!("\u{feff}{revoked}")).unwrap();
    assert_eq!(watch.exit().await.code(), Some(1));
    assert!(!lists("support").await && lists("ops").await);
}

#[tokio::test]
async fn a_bad_line_stops_the_start_and_is_named_but_never_quoted() {
    let team = Team::new().await;
    let (lines, secret) = (team.read("tokens"), team.read("ops.token"));
    let empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    for (line, cause) in [
        (secret.clone(), "write NAME ROLE"),
        (format!("ops operator {secret}"), "give the token's digest"),
        (format!("ops {} sha256:{secret}", secret.trim()), "a role is"),
        (format!("o/p operator sha256:{secret}"), "a name is"),
        (format!("ops operator sha256:{empty}"), "this is the digest of an empty token"),
        (lines.replace("metrics", "operator"), "an earlier line has the same token"),
    ] {
        fs::write(team.file("tokens"), format!("{lines}{line}")).unwrap();
        let Finished { status, stderr, .. } = finish(team.gateway()).await;
        assert!(
            status == Some(1) && stderr.contains(&format!("tokens: line 4: {cause}")),
            "{stderr}"
        );
        assert!(!stderr.contains(secret.trim()));
    }
}

#[tokio::test]
async fn a_new_token_goes_only_to_a_new_private_file() {
    let team = Team::new().await;
    let (secret, again) = (team.read("ops.token"), team.create("ops", "operator").await);
    assert_eq!(
        (again.status, &*again.stdout, team.read("ops.token")),
        (Some(1), "", secret.clone())
    );
    assert!(!team.read("tokens").contains(secret.trim()));
    assert_eq!(team.file("ops.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
