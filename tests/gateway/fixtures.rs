//! Short ways to set a scene.

use std::net::SocketAddr;

use rmqcore::gateway::{Gateway, Options};
use rmqcore::wire::v1::Term;
use rmqcore::wire::v2::Settings;
use serde_json::Value;

use crate::support::raw::{RawClient, Telemetry};

/// A value that tries to end its line, forge another, clear the screen and reverse the text.
pub const HOSTILE: &str = "a\r\nforged 1\x1b[2J\u{9b}0m\u{2028}\u{202e}\"}\\";

pub fn assert_harmless(text: &str) {
    let alters = |c: char| (c.is_control() && c != '\n') || "\u{2028}\u{202e}".contains(c);
    assert!(!text.contains(alters), "{text:?}");
    assert!(!text.lines().any(|line| line.starts_with("forged")), "{text}");
    assert!(text.contains("forged 1"), "the value is missing from {text}");
}

pub async fn gateway_with(change: impl FnOnce(&mut Options)) -> Gateway {
    let mut options = Options::ephemeral();
    change(&mut options);
    Gateway::start(options).await.unwrap()
}

pub async fn standalone() -> Gateway {
    gateway_with(|_| {}).await
}

pub async fn inline(upstream: SocketAddr) -> Gateway {
    gateway_with(|options| options.upstream = Some(upstream.to_string().parse().unwrap())).await
}

/// An accepted stream on a connection of its own.
pub async fn join(listen: SocketAddr, id: &str, settings: Settings) -> Telemetry {
    RawClient::connect(listen, id).await.session(settings).await
}

pub fn selector(terms: &[(&str, &str)]) -> Vec<Term> {
    terms
        .iter()
        .map(|&(key, value)| Term { key: key.into(), value: value.into(), is_list: false })
        .collect()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A loopback port that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (SocketAddr, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    // A child that another test is starting may hold it a moment longer than we do.
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap(), socket)
}
