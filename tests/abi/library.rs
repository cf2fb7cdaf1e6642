//! The files that a C user links with.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::compile::{built, compile};
use crate::harness::Proxy;
use crate::process::{command_for, example_config, succeed};

const HEADER: &str = include_str!("../../include/rmqcore.h");

/// What is exported or declared but not both, or lacks the prefix.
fn stray_names(library: &Path, header: &str) -> Vec<String> {
    let symbols = succeed(Command::new("nm").args(["-D", "--defined-only"]).arg(library));
    let exported: BTreeSet<_> =
        symbols.lines().filter_map(|line| line.split(' ').next_back()).collect();
    let declared: BTreeSet<_> = (header.lines())
        .filter(|line| line.starts_with(char::is_alphabetic) && !line.starts_with("static"))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .collect();
    let is_proper =
        |name: &str| name.starts_with("rmq_") && exported.contains(name) && declared.contains(name);
    exported.union(&declared).filter(|name| !is_proper(name)).map(ToString::to_string).collect()
}

#[test]
fn the_shared_library_exports_the_headers_functions_and_nothing_else() {
    assert_eq!(stray_names(&built("librmqcore.so"), HEADER), [""; 0]);
}

#[test]
fn a_missing_undeclared_or_unprefixed_export_is_noticed() {
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&source, "void rmq_fine(void) {} void bare(void) {} void rmq_extra(void) {}\n")
        .unwrap();
    let library = compile("stray.so", &[source.path().to_str().unwrap()], &["-shared", "-fPIC"]);
    let header = "void rmq_fine(void);\nvoid bare(void);\nvoid rmq_gone(void);\n";
    assert_eq!(stray_names(&library, header), ["bare", "rmq_extra", "rmq_gone"]);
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
