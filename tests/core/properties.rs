use std::collections::BTreeMap;

use rmqcore::{ClientProperties, ErrorKind};

#[derive(serde::Deserialize)]
struct Vector {
    name: String,
    properties: BTreeMap<String, String>,
    serialized_bytes: usize,
    violation: Option<String>,
}

fn rule_and_limit(violation: &str) -> &'static str {
    match violation {
        "key-empty" | "key-too-long" => "a key has 1 to 64",
        "key-charset" => "[a-zA-Z][a-zA-Z0-9_.-]*",
        "key-reserved" => "reserved prefix \"rocketmq.\"",
        "value-too-long" => "UTF-16 units; the limit is 256",
        "too-many-entries" => "properties; the limit is 32",
        "too-large" => "bytes; the limit is 4096",
        other => panic!("unknown violation {other}"),
    }
}

#[test]
fn every_vector_gets_the_java_builders_result() {
    for line in include_str!("../vectors/client-properties.jsonl").lines() {
        let Vector { name, properties, serialized_bytes, violation } =
            serde_json::from_str(line).unwrap();
        match (ClientProperties::from_entries(properties.clone()), violation) {
            (Ok(accepted), None) => assert_eq!(accepted.wire_size(), serialized_bytes, "{name}"),
            (Err(error), Some(violation)) => {
                assert_eq!(error.kind(), ErrorKind::InvalidProperties, "{name}");
                assert_eq!(error.rocketmq_code(), Some(40021), "{name}");
                assert!(error.message().contains(rule_and_limit(&violation)), "{name}: {error}");
                let names = |key| error.message().contains(&format!("\"{key}\""));
                assert!(properties.keys().any(names), "{name}: {error}");
            }
            (ours, java) => panic!("{name}: we say {ours:?}, Java says {java:?}"),
        }
    }
}

#[test]
fn a_refused_entry_changes_nothing() {
    let mut full = ClientProperties::from_entries((0..32).map(|n| (format!("k{n}"), "x"))).unwrap();
    let before = full.clone();
    assert!(full.set("extra", "x").is_err());
    assert!(full.set("k0", "x".repeat(257)).is_err());
    assert_eq!(full, before);

    assert_eq!(full.remove("k0").as_deref(), Some("x"));
    full.set("extra", "y").unwrap();
    assert_eq!(full.get("extra"), Some("y"));
}
