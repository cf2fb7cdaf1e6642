//! The public Rust API can only be added to. `make baseline` records the additions.

mod lines;

use std::collections::BTreeSet;
use std::{env, fs};

use self::lines::public_api;
use crate::modules::SOURCE;
use crate::source::{files, read};

const BASELINE: &str = "tests/structure/api/released.txt";
const PREFACE: &str = "# Written by `make baseline`. No line here may change or go.\n";

/// The recorded lines that are gone, and the lines that are not recorded.
fn compare(recorded: &BTreeSet<String>, today: &BTreeSet<String>) -> [String; 2] {
    [recorded.difference(today), today.difference(recorded)]
        .map(|lines| lines.flat_map(|line| [line, "\n"]).collect())
}

#[test]
fn everything_released_is_still_there_and_everything_public_is_recorded() {
    let recorded = read(BASELINE);
    let recorded = recorded.strip_prefix(PREFACE).unwrap().lines().map(str::to_owned).collect();
    let today = public_api(&SOURCE);
    assert!(today.len() > 400);
    let [gone, new] = compare(&recorded, &today);
    assert!(gone.is_empty(), "programs rely on these:\n{gone}\nand these are new:\n{new}");
    if env::var_os("RMQCORE_RECORD_BASELINE").is_some() {
        let lines: String = today.iter().flat_map(|line| [line, "\n"]).collect();
        fs::write(BASELINE, format!("{PREFACE}{lines}")).unwrap();
    } else {
        assert!(new.is_empty(), "if these are meant to be public, run `make baseline`:\n{new}");
    }
}

const LIB: &str = "mod a; mod b; pub use a::{Client, Kind, Limits, connect};";
const A: &str = "
    use std::time::Duration;
    #[derive(Clone, Debug)] pub struct Client { id: u8 }
    impl Client {
        pub async fn send(&self, body: &str, timeout: Duration) -> Self { todo!() }
        pub(crate) fn internal(&self) {}
    }
    impl Iterator for Client { type Item = u8; }
    #[non_exhaustive] pub enum Kind { Plain = 1, Fifo { group: String } }
    pub struct Limits { pub count: usize }
    pub fn connect() -> Client { todo!() }
    pub struct NotExported;";

/// What `compare` says after `old` is replaced with `new` in a small crate, whose `b.rs` is `b`.
fn after(old: &str, new: &str, b: &str) -> [String; 2] {
    let api = |lib: &str, a: &str, b| {
        public_api(&files(&[("src/lib.rs", lib), ("src/a.rs", a), ("src/b.rs", b)]))
    };
    assert!(LIB.contains(old) || A.contains(old), "{old}");
    compare(&api(LIB, A, ""), &api(&LIB.replace(old, new), &A.replace(old, new), b))
}

#[test]
fn a_removal_or_a_change_is_reported_by_name() {
    for (old, new, name) in [
        (", connect}", "}", "connect"),
        ("pub async fn send", "pub fn send", "Client::send"),
        ("pub async fn send", "pub(crate) async fn send", "Client::send"),
        ("pub async fn send", "#[doc(hidden)] pub async fn send", "Client::send"),
        ("send(&self", "send(&mut self", "Client::send"),
        ("body: &str", "body: String", "Client::send"),
        ("std::time::Duration", "jiff::Duration", "Client::send"),
        ("Clone, Debug", "Debug", "impl Clone"),
        ("Item = u8", "Item = u16", "impl Iterator"),
        ("#[non_exhaustive]", "", "enum"),
        ("Plain = 1", "Plain = 2", "Kind::Plain"),
        ("group: String", "group: String, more: u8", "Kind::Fifo"),
        ("pub count: usize", "pub count: u64", "Limits::count"),
        ("pub count: usize", "pub count: usize, pub bytes: usize", "Limits"),
        ("pub count: usize", "pub count: usize, hidden: u8", "Limits"),
    ] {
        let [gone, _] = after(old, new, "");
        assert!(gone.contains(name), "{old} to {new}: {gone}");
    }
}

#[test]
fn an_addition_is_reported_as_new_and_removes_nothing() {
    for (old, new, name) in [
        ("pub(crate) fn", "pub fn", "Client::internal"),
        ("Plain = 1,", "Plain = 1, Delayed,", "Kind::Delayed"),
        ("Clone, Debug", "Clone, Copy, Debug", "impl Copy"),
        (", connect}", ", connect, NotExported}", "NotExported"),
    ] {
        let [gone, added] = after(old, new, "");
        assert!(gone.is_empty() && added.contains(name), "{new}: {gone}{added}");
    }
}

#[test]
fn a_private_rearrangement_changes_no_line() {
    let limits = "pub struct Limits { pub count: usize }";
    for (old, new, b) in [
        ("body: &str", "mut text: &str", ""),
        ("timeout: Duration)", "timeout: std::time::Duration,)", ""),
        ("-> Self", "-> crate::Client", ""),
        ("{ id: u8 }", "(u16);", ""),
        ("Clone, Debug", "Clone", "use std::fmt; impl fmt::Debug for crate::a::Client {}"),
        (limits, "pub use crate::b::Limits;", limits),
        (limits, "pub use crate::b::Other as Limits;", "pub struct Other { pub count: usize }"),
    ] {
        assert_eq!(after(old, new, b), ["", ""], "{old} to {new}");
    }
}
