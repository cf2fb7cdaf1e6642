//! The fuzz driver for sequences of C calls, on seeded input.

use crate::compile::{SANITIZERS, compile_linked};
use crate::process::{command, succeed};

#[test]
fn random_sequences_of_calls_keep_the_headers_promises() {
    let sources = ["fuzz/c/replay.c", "fuzz/c/calls.c", "fuzz/c/input.c", "fuzz/c/ledger.c"];
    let program = compile_linked("replay", &sources, SANITIZERS);
    let folder = tempfile::tempdir().unwrap();
    succeed(command(&program).arg(folder.path()).arg("200"));
}
