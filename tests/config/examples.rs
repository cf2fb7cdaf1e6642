use rmqcore::ClientType::{Producer, PushConsumer, SimpleConsumer};
use rmqcore::{Config, Report};
use saphyr_parser::{Event, Parser};

use crate::support::{Files, assert_values, valid};

#[test]
fn the_example_directory_suits_every_client_type() {
    for (kind, own) in [
        (Producer, ("topics", "orders,refunds")),
        (SimpleConsumer, ("group", "order-workers")),
        (PushConsumer, ("topic", "orders")),
    ] {
        let mut builder = Config::builder(kind);
        let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/config");
        builder.load_external_from([("ROCKETMQ_CONFIG_DIR", directory)]);
        assert_values(
            &builder,
            &[own, ("endpoints", "127.0.0.1:8091"), ("properties.app", "order-service")],
        );
        assert_eq!(builder.check(), Report::default());
    }
}

#[test]
fn the_kubernetes_example_loads_as_its_pod_would_see_it() {
    let manifest = include_str!("../../examples/kubernetes/order-service.yaml");
    let scalars: Vec<_> = Parser::new_from_str(manifest)
        .filter_map(|event| match event.unwrap().0 {
            Event::Scalar(text, ..) => Some(text.into_owned()),
            _ => None,
        })
        .collect();
    let after = |word: &str, skip| &scalars[scalars.iter().position(|s| s == word).unwrap() + skip];
    let mounts: Vec<_> = scalars.windows(2).filter(|pair| pair[0] == "mountPath").collect();
    let files = Files::new();
    for (mount, names) in mounts
        .iter()
        .zip([["client.properties", "producer.properties"], ["access-key", "secret-key"]])
    {
        for name in names {
            files.write(&format!(".{}/{name}", mount[1]), after(name, 1));
        }
    }
    let directory = format!("{}{}", files.0.path().display(), after("ROCKETMQ_CONFIG_DIR", 2));
    let mut builder = Config::builder(Producer);
    builder.load_external_from([
        ("ROCKETMQ_CONFIG_DIR", directory.as_str()),
        (after("env", 2), "pod-1"),
    ]);
    assert_values(
        &builder,
        &[
            ("properties.instance", "pod-1"),
            ("access-key", "order-service"),
            ("secret-key", "******"),
            ("topics", "orders,refunds"),
        ],
    );
    assert_eq!(builder.check(), Report::default());
}

/// Each block starts with a comment that names its file.
#[test]
fn the_files_in_the_manual_load_without_a_warning() {
    let manual = include_str!("../../docs/configuration.md");
    let blocks: Vec<_> = (manual.split("```"))
        .filter_map(|block| block.strip_prefix("properties\n# ").or(block.strip_prefix("yaml\n# ")))
        .map(|block| block.split_once('\n').unwrap())
        .collect();
    assert!(blocks.len() >= 4);
    let files = Files::new();
    files.write("secrets/rocketmq", "not-a-real-key\n");
    for (name, content) in blocks {
        for kind in [Producer, SimpleConsumer, PushConsumer] {
            let report = valid(kind).load_file(files.write(name, content)).check();
            assert_eq!([report.errors(), report.warnings()].concat(), [], "{name}");
        }
    }
}
