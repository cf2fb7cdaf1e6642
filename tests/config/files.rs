use rmqcore::ClientType::{Producer, PushConsumer};

use crate::support::{Files, all_values, assert_refused, assert_values, assert_warned, valid};

const PROPERTIES: &str = "endpoints=a:1\nrequest-timeout=5s\ntopics=x,y\nproperties.owner=订单\n";
const YAML: &str =
    "endpoints: a:1\nrequest-timeout: 5s\ntopics: [x, y]\nproperties:\n  owner: 订单\n";
const GBK: &[u8] = b"\xc9\xfa\xb2\xfa\xd5\xdf";

#[test]
fn files_as_people_save_them_load_like_clean_ones() {
    let files = Files::new();
    let expected = all_values(&files.producer(PROPERTIES));
    assert!(expected.contains(&"properties.owner=订单".to_owned()));
    for (name, clean) in [("client.properties", PROPERTIES), ("client.yaml", YAML)] {
        let with_bom = format!("\u{feff}{clean}");
        let variants: [Vec<u8>; 10] = [
            clean.into(),
            with_bom.clone().into(),
            with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            with_bom.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            clean.replace('\n', "  \n\n").into(),
            clean.trim_end().into(),
            clean.replace("request-timeout", "requestTimeout").into(),
            [b"# ", GBK, b"\n", clean.as_bytes()].concat(),
        ];
        for (number, variant) in variants.iter().enumerate() {
            assert_eq!(
                all_values(&files.load(Producer, name, variant)),
                expected,
                "{name} {number}"
            );
        }
    }
}

#[test]
fn a_file_that_cannot_be_understood_names_the_cause() {
    let files = Files::new();
    let without_bom: Vec<u8> = PROPERTIES.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_refused(&files.producer(without_bom), "save it as UTF-8");
    assert_refused(&files.producer([b"\ncustom.a=", GBK].concat()), ":2: custom.a: holds bytes");
    for (content, cause) in [
        ("topics：a", "full-width"),
        ("max-attempts=3 # retries", "part of the value"),
        ("topics=\"a\"", "quotes are part"),
        (r"tls.ca-file=C:\users\ca.pem", "write a backslash as"),
        (r"tls.ca-file=C:\certs\new.pem", r"write \ as \\"),
        ("[producer]", "expected a known key"),
    ] {
        assert_refused(&files.producer(content), cause);
    }
    for (content, cause) in [
        ("tag: *\n", ":1: YAML reads a leading `*`"),
        ("tag: !paid\n", ":1: tag: YAML reads a leading `!`"),
        ("topic=a\n", "space after the colon"),
        ("tls:\n\tverify: no\n", "client.yml:2"),
        ("topic:\u{a0}a\ngroup: g\n", "line 1 holds a no-break space"),
        ("group: g\ntopic：a\n", "line 2 holds a full-width colon"),
        ("a: &a [*a]\n", "alias"),
    ] {
        assert_refused(&files.load(PushConsumer, "client.yml", content), cause);
    }
}

#[test]
fn undecodable_bytes_matter_only_in_a_value_that_is_used() {
    let files = Files::new();
    assert_values(&files.producer([b"topics=a\nconsumer.tag=", GBK].concat()), &[("topics", "a")]);
}

#[test]
fn only_escaped_trailing_spaces_are_kept() {
    let files = Files::new();
    assert_values(
        &files.producer("custom.a=x\\  \ncustom.b=x\\\\ "),
        &[("custom.a", "x "), ("custom.b", "x\\")],
    );
}

#[test]
fn a_duplicate_warns_and_the_last_wins() {
    let files = Files::new();
    let builder = files.producer("max-attempts=1\nmaxAttempts=2\nproducer.topics=a\ntopics=b");
    assert_values(&builder, &[("max-attempts", "2"), ("topics", "a")]);
    assert_warned(&builder, ":2: max-attempts: also set on line 1");
    assert_eq!(builder.check().warnings().len(), 1);
}

#[test]
fn empty_yaml_sections_are_nothing() {
    let files = Files::new();
    let sections = "  tls:\n  producer:\n  properties:\n  batch:\n  control:\n    tls:\n";
    let builder =
        files.load(Producer, "a.yaml", format!("---\nrocketmq:\n{sections}---\n").as_str());
    assert_eq!(all_values(&builder), all_values(&valid(Producer)));
}

#[test]
fn what_is_not_a_readable_file_is_refused_at_once() {
    let files = Files::new();
    let root = files.0.path();
    assert_refused(
        valid(Producer).load_file(root.join("gone.properties")),
        "gone.properties: cannot be read",
    );
    assert_refused(valid(Producer).load_dir(root.join("gone")), "gone: cannot be read");
    assert_refused(valid(Producer).load_file(root), "is a directory");
    assert_refused(valid(Producer).load_dir(files.write("a", "")), "not a directory");
    assert_warned(valid(Producer).load_dir(root), "has no client or producer");
}

#[cfg(unix)]
#[test]
fn pipes_devices_and_dangling_links_are_refused_at_once() {
    let files = Files::new();
    let root = files.0.path();
    assert!(
        std::process::Command::new("mkfifo").arg(root.join("pipe")).status().unwrap().success()
    );
    assert_refused(valid(Producer).load_file(root.join("pipe")), "not a regular file");
    assert_refused(valid(Producer).load_file("/dev/zero"), "not a regular file");
    assert_refused(&files.producer("custom.a=${file:pipe}"), "not a regular file");
    std::os::unix::fs::symlink("gone", root.join("producer.yml")).unwrap();
    assert_refused(valid(Producer).load_dir(root), "producer.yml: cannot be read");
}

#[test]
fn a_host_frameworks_pairs_load_like_a_file() {
    let pairs = [
        ("RocketMQ", ""),
        ("RocketMQ:Producer:Topics", ""),
        ("RocketMQ:Producer:Topics:1", "b"),
        ("RocketMQ:Producer:Topics:0", "a"),
        ("Endpoints:1", "y:2"),
        ("Endpoints:0", "x:1"),
        ("Subscriptions:orders", ""),
        ("Properties:App", "${kept}"),
    ];
    let mut builder = valid(Producer);
    builder.load_pairs("appsettings", pairs);
    assert_values(
        &builder,
        &[("topics", "a,b"), ("endpoints", "x:1;y:2"), ("properties.App", "${kept}")],
    );
    assert_refused(
        builder.load_pairs("more", [("MaxAttempts", "x")]),
        "more: max-attempts: expected",
    );
}
