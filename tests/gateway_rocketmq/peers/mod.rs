//! Commands that run programs on the official Java and Python clients.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::rmqctl::finish;

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

pub fn variable(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run this under `scripts/rocketmq run`"))
}

/// Compiles the class in `folder` of the tests into `home`, where its logs go too.
pub async fn java(folder: &str, class: &str, home: &Path) -> Command {
    let jar = variable("RMQ_JAVA_CLIENT_JAR");
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-Xlint:all,-path,-classfile", "-Werror", "-cp", &jar, "-d"]);
    javac.arg(home).arg(format!("{TESTS}/{folder}/{class}.java"));
    let compiled = finish(javac).await;
    assert_eq!(compiled.status, Some(0), "{compiled:?}");
    let (mut java, home) = (Command::new("java"), home.display());
    // With a hosts file of its own, the client's look-up of its host name asks no name server.
    java.args([format!("-Duser.home={home}"), "-Djdk.net.hosts.file=/etc/hosts".to_owned()]);
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        &format!("{jar}:{home}"),
        class,
    ]);
    java
}

/// `script` is a file of this folder.
pub fn python(script: &str) -> Command {
    let python = PathBuf::from(variable("RMQCORE_CACHE")).join("official-python/bin/python");
    assert!(python.exists(), "run tests/gateway_rocketmq/peers/fetch-python first");
    let mut command = Command::new(python);
    command.args(["-B", &format!("{TESTS}/gateway_rocketmq/peers/{script}")]);
    command
}
