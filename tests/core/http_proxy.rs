//! Connecting through an HTTP proxy.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};

use rmqcore::{ClientType, ErrorKind, Message, Producer};

use crate::harness::{ClosedPort, Identity, Proxy, Wait};
use crate::support::*;

/// Only the HTTP proxy knows this name.
const HIDDEN: &str = "rocketmq.test:8081";

/// Gives each request the status line `answer`, and then joins it to `target`. It records the requests.
fn http_proxy(answer: &'static str, target: String) -> (String, Record<String>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Record::new());
    let (address, record) = (listener.local_addr().unwrap(), requests.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            record.push(Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n"));
            write!(client, "{answer}\r\nVia: test\r\n\r\n").unwrap();
            let server = TcpStream::connect(&target).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    (format!("http://{address}/"), requests)
}

#[test]
fn messages_go_through_the_tunnel_in_plaintext_and_over_tls() {
    let tls = [("ssl-enabled", "true"), ("tls.verify", "false")];
    let secure = Proxy::start_tls(&Identity::self_signed("rocketmq.test", false), None);
    for (proxy, options) in [(Proxy::start(), &[][..]), (secure, &tls)] {
        let (address, requests) =
            http_proxy("HTTP/1.0 200 Connection established", proxy.address());
        let login =
            [("http-proxy", &*address), ("http-proxy-user", "me"), ("http-proxy-password", "p:w")];
        let session = new_session(HIDDEN, &[options, &login].concat());
        session.start().wait().unwrap();
        Producer::from_session(session).unwrap().send(Message::new("orders", "x")).wait().unwrap();
        assert_eq!(proxy.stored().len(), 1);
        let request = format!(
            "CONNECT {HIDDEN} HTTP/1.1\nHost: {HIDDEN}\nProxy-Authorization: Basic bWU6cDp3"
        );
        assert_eq!(requests.all(), [request]);
    }
}

#[test]
fn a_failure_says_what_the_http_proxy_did() {
    let (proxy, closed) = (Proxy::start(), ClosedPort::new());
    let answering = |answer| http_proxy(answer, proxy.address()).0;
    for (address, cause) in [
        (answering("HTTP/1.1 407 Login"), "`http-proxy-user`"),
        (answering("HTTP/1.1 403 No"), "forbids this host or port"),
        (answering("HTTP/1.1 502 Bad Gateway"), "(502)"),
        (answering("SSH-2.0"), "not HTTP"),
        (closed.address(), "refused"),
    ] {
        let session = new_session(HIDDEN, &[("http-proxy", &address), ("startup-timeout", "1s")]);
        let parts = ["connecting to rocketmq.test:8081 through 127.0.0.1", "`http-proxy`", cause];
        assert_fails(session.start().wait(), ErrorKind::Unavailable, &parts);
    }
}

#[test]
fn a_url_with_a_password_or_tls_is_refused_without_showing_the_password() {
    for (url, fix) in
        [("http://me:hunter2@a:1", "own options"), ("https://a:1", "http://host:port")]
    {
        let built = builder(ClientType::Producer, HIDDEN, &[("http-proxy", url)]).build();
        let error = assert_fails(built, ErrorKind::Config, &["http-proxy", fix]);
        assert!(!error.message().contains("hunter2"), "{error}");
    }
}
