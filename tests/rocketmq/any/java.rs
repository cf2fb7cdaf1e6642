//! Messages to and from the official Java client.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};

use crate::shared::rmqctl::finish;
use crate::support::*;

const KEYS: [&str; 2] = ["order-1", "订单"];
const PROPERTIES: [(&str, &str); 2] = [("note", " a=b, \"c\" "), ("地区", "欧洲 🌍")];

fn bodies() -> Vec<Vec<u8>> {
    let noise = (0..4u32 << 20).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8);
    let looks_gzipped = vec![0x1f, 0x8b, 0x08, 0x00];
    let text = "hello, 世界".into();
    vec![text, b" ".into(), vec![0], (0..=255).collect(), looks_gzipped, noise.collect()]
}

/// For each id that Java received: the id of its copy, and what it saw.
async fn echo(from: &Place, to: &Place, count: usize) -> BTreeMap<String, (String, String)> {
    let home = tempfile::tempdir().unwrap();
    let mut java = official_java(home.path());
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rocketmq/Echo.java")).args([
        &from.group,
        &from.topic,
        &to.topic,
        &from.tag,
        &count.to_string(),
    ]);
    let finished = finish(java).await;
    assert_eq!(finished.status, Some(0), "{finished:?}");
    let parse = |line: &str| {
        let (copy, rest) = line.strip_prefix("echo\t")?.split_once('\t')?;
        let (original, seen) = rest.split_once('\t')?;
        Some((original.to_owned(), (copy.to_owned(), seen.to_owned())))
    };
    finished.stdout.lines().filter_map(parse).collect()
}

#[tokio::test]
async fn messages_cross_to_the_java_client_and_back_intact() {
    let out = Place::of("java-normal-5", "java-group-11");
    let back = Place { tag: out.tag.clone(), ..Place::of("java-normal-6", "java-group-12") };
    let (producer, consumer) = tokio::join!(out.producer(), back.consumer());
    let mut sent = Vec::new();
    for body in bodies() {
        let message = KEYS.into_iter().fold(out.message(&*body), rmqcore::Message::with_key);
        let message = PROPERTIES.iter().fold(message, |m, (k, v)| m.with_property(*k, *v));
        sent.push((producer.send(message).await.unwrap().message_id, body));
    }

    let echoed = echo(&out, &back, sent.len()).await;
    let copies = take(&consumer, sent.len()).await;
    let properties = PROPERTIES.map(|(key, value)| format!("{key}={value}")).join(";");
    for (id, body) in sent {
        let (copy_id, seen) = &echoed[&id];
        let hash = hex::encode(digest(&SHA256, &body));
        assert_eq!(*seen, [hash, out.tag.clone(), KEYS.join(";"), properties.clone()].join("\t"));

        let copy = copies.iter().find(|copy| copy.message_id() == copy_id).unwrap();
        assert!(*copy.body() == body, "a body of {} bytes came back changed", body.len());
        assert_eq!((copy.tag(), copy.keys()), (Some(&*out.tag), &KEYS.map(String::from)[..]));
        assert_eq!(*copy.properties(), PROPERTIES.map(|(k, v)| (k.into(), v.into())).into());
    }
    consumer.close().await.unwrap();
}
