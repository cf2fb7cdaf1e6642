//! What the console refuses. `tests/console` uses it in a browser.

use std::net::SocketAddr;

use rmqcore::gateway::{Gateway, Options};
use rmqcore::wire::v1::ListOverridesRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixtures::{gateway_with, join, standalone};
use crate::support::admin;
use crate::support::app::done;
use crate::support::raw::producer;

const PAUSE: &str = "action=pause&where=app%3Dbilling";
const CHANGES: [&str; 3] = ["/overrides/preview", "/overrides/apply", "/client/reconnect"];

/// Speaks HTTP itself, so that it can send what no browser would.
struct Visitor {
    address: SocketAddr,
    host: String,
    cookie: String,
    csrf: String,
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

impl Visitor {
    fn of(gateway: &Gateway) -> Self {
        let (address, (cookie, csrf)) = (gateway.admin_address(), Default::default());
        Self { address, host: address.to_string(), cookie, csrf }
    }

    async fn send(&mut self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let Self { address, host, cookie, .. } = &self;
        let request = format!(
            "{request} HTTP/1.1\r\nhost: {host}\r\ncookie: other=1; {cookie}\r\n{headers}\
             connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let (mut socket, mut answer) =
            (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
        socket.write_all(request.as_bytes()).await.unwrap();
        socket.read_to_string(&mut answer).await.unwrap();
        between(&answer, "set-cookie: ", ';').inspect(|it| self.cookie = (*it).to_owned());
        between(&answer, r#"name="csrf" value=""#, '"').inspect(|it| self.csrf = (*it).to_owned());
        (answer[9..12].parse().unwrap(), answer)
    }

    async fn get(&mut self, path: &str) -> (u16, String) {
        self.send(&format!("GET {path}"), "", "").await
    }

    async fn post(&mut self, path: &str, headers: &str, fields: &str) -> (u16, String) {
        self.send(&format!("POST {path}"), headers, &format!("csrf={}&{fields}", self.csrf)).await
    }

    async fn sign_in(&mut self, fields: &str) -> (u16, String) {
        self.get("/sign-in").await;
        let answer = self.post("/sign-in", "", fields).await;
        self.get("/").await;
        answer
    }
}

async fn stored(gateway: &Gateway) -> usize {
    let mut admin = admin(gateway.admin_address()).await;
    admin
        .list_overrides(ListOverridesRequest::default())
        .await
        .unwrap()
        .into_inner()
        .overrides
        .len()
}

#[tokio::test]
async fn only_known_names_are_served_also_on_loopback() {
    let gateway = gateway_with(|it| it.console_hosts = vec!["Console.example".into()]).await;
    let mut visitor = Visitor::of(&gateway);
    for (host, status) in [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("console.EXAMPLE", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("", 403),
    ] {
        visitor.host = host.to_owned();
        let (got, answer) = visitor.get("/clients").await;
        assert_eq!(got, status, "{host}");
        assert!(answer.contains("content-security-policy: default-src 'none'; script-src 'self';"));
    }
    visitor.host = "other.example".to_owned();
    assert!(visitor.get("/").await.1.contains("--console-host other.example"));
    assert_eq!(visitor.get("/metrics").await.0, 200);
}

#[tokio::test]
async fn a_change_needs_our_origin_and_this_browsers_csrf_token() {
    let gateway = standalone().await;
    let (mut visitor, mut other) = (Visitor::of(&gateway), Visitor::of(&gateway));
    let (_, form) = visitor.get("/overrides/new").await;
    assert!(form.contains("; HttpOnly; SameSite=Lax"), "{form}");
    other.get("/overrides/new").await;
    for origin in ["http://other.example", "http://127.0.0.1:1", "null"] {
        let origin = format!("origin: {origin}\r\n");
        assert_eq!(visitor.post("/overrides/apply", &origin, PAUSE).await.0, 403, "{origin}");
    }
    for path in CHANGES {
        for csrf in [&visitor.csrf, ""] {
            other.csrf = csrf.to_owned();
            assert_eq!(other.post(path, "", PAUSE).await.0, 403, "{path}");
        }
        assert_eq!(visitor.get(&format!("{path}?{PAUSE}&csrf={}", visitor.csrf)).await.0, 404);
    }
    assert_eq!(stored(&gateway).await, 0);
    let origin = format!("origin: http://{}\r\n", visitor.host);
    assert_eq!(visitor.post("/overrides/apply", &origin, PAUSE).await.0, 303);
    assert_eq!(stored(&gateway).await, 1);
}

#[tokio::test]
async fn roles_hold_and_a_session_is_not_the_token() {
    use rmqcore::gateway::cli::{Role, create_token};
    let [(viewer, first), (metrics, second)] =
        [Role::Viewer, Role::Metrics].map(|role| create_token("someone", role).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{first}\n{second}\n")).unwrap();
    let gateway = gateway_with(|it| it.named_tokens_file = Some(file.path().into())).await;
    let _client = join(gateway.listen_address(), "hidden-id", producer("orders", &[])).await;
    let mut visitor = Visitor::of(&gateway);
    let pages = ["/", "/clients", "/topics", "/overrides", "/suggestions", "/client?id=hidden-id"];

    assert_eq!(visitor.sign_in(&format!("token={metrics}")).await.0, 403);
    for path in pages {
        assert_eq!(visitor.get(path).await.0, 303, "{path}");
    }
    assert_eq!(visitor.post("/overrides/apply", "", PAUSE).await.0, 303);

    let planted = visitor.cookie.clone();
    let (_, answer) = visitor.sign_in(&format!("token={viewer}&next=//other.example")).await;
    assert!(answer.contains("location: /\r\n") && !answer.contains(&viewer), "{answer}");
    assert_eq!(Visitor { cookie: planted, ..Visitor::of(&gateway) }.get("/").await.0, 303);
    for path in pages {
        assert_eq!(visitor.get(path).await.0, 200, "{path}");
    }
    assert!(visitor.get("/overrides").await.1.contains("No override is in force"));
    for path in CHANGES {
        let (status, answer) = visitor.post(path, "", &format!("{PAUSE}&id=hidden-id")).await;
        assert!(status == 403 && answer.contains("has the role viewer"), "{path}: {answer}");
    }
    visitor.post("/sign-out", "", "").await;
    assert_eq!(visitor.get("/").await.0, 303);
}

#[tokio::test]
async fn every_client_is_on_exactly_one_page() {
    let gateway = standalone().await;
    let mut clients = Vec::new();
    for n in 0..120 {
        clients
            .push(join(gateway.listen_address(), &format!("pod-{n:03}"), producer("t", &[])).await);
    }
    let (mut visitor, mut seen) = (Visitor::of(&gateway), Vec::new());
    for page in 1..=3 {
        let (_, html) = visitor.get(&format!("/clients?page={page}")).await;
        seen.extend(html.split("/client?id=").skip(1).map(|rest| rest[..7].to_owned()));
    }
    assert_eq!(seen, Vec::from_iter((0..120).map(|n| format!("pod-{n:03}"))));
    assert!(visitor.get("/clients?page=99").await.1.contains("101–120 of 120"));
}

#[tokio::test]
async fn bad_console_options_stop_the_start() {
    let mut options = Options::ephemeral();
    options.lag_config_file = Some("missing.properties".into());
    let error = Gateway::start(options.clone()).await.unwrap_err().to_string();
    assert!(error.contains("--lag-config-file") && error.contains("missing.properties"), "{error}");
    options.console_hosts = vec!["https://console.example".into()];
    assert!(Gateway::start(options).await.unwrap_err().to_string().contains("give a name alone"));
}

#[tokio::test]
async fn a_label_with_a_comma_selects_only_its_own_client() {
    let gateway = standalone().await;
    let mut clients = Vec::new();
    for app in ["a,b", "a", "b"] {
        clients.push(join(gateway.listen_address(), app, producer("t", &[("app", app)])).await);
    }
    let mut visitor = Visitor::of(&gateway);
    assert!(visitor.get("/clients").await.1.contains(r#"href="/clients?is=app%3Da%2Cb""#));
    assert!(visitor.get("/clients?is=app%3Da%2Cb").await.1.contains("<h2>1 client<"));
    assert!(visitor.get("/clients?where=app%3Da%2Cb").await.1.contains("<h2>3 clients<"));
    let (_, form) = visitor.get("/overrides/new?is=app%3Da%2Cb").await;
    assert!(form.contains(r#"name="is" value="app=a,b""#) && form.contains(">1 client<"), "{form}");
}

#[tokio::test]
async fn a_filter_that_only_excludes_needs_the_second_confirmation_with_nobody_online() {
    let gateway = standalone().await;
    let (mut visitor, block) = (Visitor::of(&gateway), "action=block&where=app!%3Dx");
    visitor.get("/overrides/new").await;
    assert!(visitor.post("/overrides/apply", "", block).await.1.contains("I mean every client"));
    assert_eq!(stored(&gateway).await, 0);
    visitor.post("/overrides/apply", "", &format!("{block}&everyone=yes")).await;
    assert_eq!(stored(&gateway).await, 1);
}

#[tokio::test]
async fn the_preview_of_an_undo_has_every_client_that_it_reaches() {
    let gateway = standalone().await;
    let mut clients = Vec::new();
    for n in 0..20 {
        clients.push(join(gateway.listen_address(), &format!("pod-{n}"), producer("t", &[])).await);
    }
    done(gateway.admin_address(), "set log-level warn --force").await;
    done(gateway.admin_address(), "set log-level info --force --percent 10").await;
    let mut visitor = Visitor::of(&gateway);
    visitor.get("/overrides").await;
    let (_, preview) = visitor.post("/overrides/preview", "", "action=undo&revision=2").await;
    assert!(preview.contains("<h2>20 clients<"), "{preview}");
}

#[tokio::test]
async fn a_long_query_is_refused_before_links_repeat_it() {
    let gateway = standalone().await;
    let mut visitor = Visitor::of(&gateway);
    for query in ["by=a&".repeat(81), format!("by={}", "a".repeat(8200))] {
        assert_eq!(visitor.get(&format!("/clients?{query}")).await.0, 400);
    }
}
