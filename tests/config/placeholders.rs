use rmqcore::ClientType::Producer;
use rmqcore::Config;

use crate::support::{Files, assert_refused, assert_values};

#[test]
fn placeholders_expand_from_variables_keys_and_files() {
    let files = Files::new();
    files.write("sub/zone", "${raw}\r\n");
    for (text, expected) in [
        ("${HOST}:${PORT:8081}", "h:8081"),
        ("${UNSET:a:b}", "a:b"),
        ("${UNSET:${HOST:x}}${UNSET:}", "h"),
        ("${EMPTY:d}${EMPTY}", "d"),
        ("${NAMESPACE:variable}", "variable"),
        ("${namespace}/${request-timeout}", "code/3s"),
        ("${consumer.namespace}", "theirs"),
        ("${file:sub/zone}", "${raw}"),
        ("${RAW}", "${HOST}"),
        ("$${HOST} $5 {}", "${HOST} $5 {}"),
    ] {
        let mut builder =
            files.producer(format!("custom.a={text}\nnamespace=file\nconsumer.namespace=theirs"));
        builder.set("namespace", "code").load_env_from([
            ("HOST", "h"),
            ("EMPTY", ""),
            ("RAW", "${HOST}"),
        ]);
        assert_values(&builder, &[("custom.a", expected)]);
    }
}

#[test]
fn the_process_environment_fills_placeholders_unless_pairs_stand_in() {
    let files = Files::new();
    let path = files.write("a.properties", "endpoints=a:1\ncustom.a=${CARGO_PKG_NAME:unset}");
    let mut builder = Config::builder(Producer);
    assert_values(builder.load_file(path), &[("custom.a", "rmqcore")]);
    assert_values(builder.load_env_from([("A", "b")]), &[("custom.a", "unset")]);
}

#[test]
fn a_narrow_scope_can_build_on_a_wider_one() {
    let files = Files::new();
    assert_values(
        &files.producer("namespace=a\nproducer.namespace=${namespace}-out"),
        &[("namespace", "a-out")],
    );
}

#[test]
fn unresolved_names_and_cycles_are_errors() {
    let files = Files::new();
    for (content, cause) in [
        ("custom.a=${NOPE}", ":1: custom.a: ${NOPE} is not set"),
        ("custom.a=${custom.b}\ncustom.b=${custom.a}", "refers back to itself"),
        ("custom.a=${OPEN", "not closed"),
        ("custom.a=${file:gone}", "gone: No such file"),
    ] {
        assert_refused(&files.producer(content), cause);
    }
}

#[test]
fn only_values_in_force_are_expanded() {
    let files = Files::new();
    let mut builder = files.producer("namespace=${file:gone}\nconsumer.tag=${NOPE}");
    assert_values(
        builder.set("namespace", "n").set("custom.a", "${A}"),
        &[("namespace", "n"), ("custom.a", "${A}")],
    );
}

#[test]
fn a_relative_path_starts_at_the_file_that_declares_it() {
    let files = Files::new();
    let builder = files.load(Producer, "etc/client.properties", "tls.ca-file=certs/ca.pem");
    assert_values(
        &builder,
        &[("tls.ca-file", files.0.path().join("etc/certs/ca.pem").to_str().unwrap())],
    );
}
