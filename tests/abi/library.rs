//! The files that a C user links with.

use std::collections::BTreeSet;
use std::process::Command;

use crate::compile::{built, compile};
use crate::process::{command_for, example_config, succeed};
use crate::scripted::Proxy;

#[test]
fn the_shared_library_exports_the_headers_functions_and_nothing_else() {
    let symbols =
        succeed(Command::new("nm").args(["-D", "--defined-only"]).arg(built("librmqcore.so")));
    let exported: BTreeSet<_> =
        symbols.lines().filter_map(|line| line.split(' ').next_back()).collect();
    let declared: BTreeSet<_> = (include_str!("../../include/rmqcore.h").lines())
        .filter(|line| line.starts_with(char::is_alphabetic) && !line.starts_with("static"))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .collect();
    assert_eq!(exported, declared);
    assert!(exported.iter().all(|name| name.starts_with("rmq_")));
}

#[test]
fn the_library_stays_loaded_after_dlclose() {
    let program = compile("unload", &["tests/abi/c/unload.c"], &["-ldl"]);
    let proxy = Proxy::start();
    succeed(command_for(&program, &proxy.address()).arg(built("librmqcore.so")));
}

#[test]
fn a_statically_linked_program_sends() {
    let archive = built("librmqcore.a");
    let flags = [archive.to_str().unwrap(), "-ldl", "-lm", "-Wl,--gc-sections,--strip-debug"];
    let program = compile("hello-static", &["examples/c/hello.c"], &flags);
    let proxy = Proxy::start();
    succeed(command_for(&program, &proxy.address()).arg(example_config()));
    assert_eq!(proxy.stored()[0].body, "hello");
}
