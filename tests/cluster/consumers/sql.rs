//! A pull consumer takes an SQL filter only if the broker's own parser does.

use std::process::Command;

use rmqcore::{ClientType, Config, Filter};

use crate::shared::rmqctl::finish;
use crate::support::*;

#[rustfmt::skip]
const PARTS: [&str; 44] = [
    "a", "b_1", "$c", "TAGS", "'x'", "'it''s'", "''", "1", "0", "7L", "2.5", ".5", "1e3", "0.0", "007",
    "99999999999999999999", "TRUE", "false", "NULL", "NOT", "AND", "or", "IS", "IN", "BETWEEN", "CONTAINS",
    "startsWith", "LIKE", "=", "<>", "!=", "==", "<", ">=", "(", ")", ",", "-", "+", "*", "\"x\"", "'open",
    "/* note */", "订",
];
const VALID: [&str; 9] = [
    "a = 'x'",
    "a IS NOT NULL AND ( b_1 BETWEEN 1 AND 2.5 OR NOT $c )",
    "TAGS IN ( 'x' , 'it''s' )",
    "a NOT IN ( 'x' ) or b_1 NOT BETWEEN - 1 AND + 7L",
    "a NOT CONTAINS 'x' AND a startsWith '' AND a ENDSWITH '订'",
    "( a >= .5 ) = TRUE",
    "a",
    "TRUE <> false /* note */",
    "NOT ( a < 1e3 ) AND - a <> 0",
];

/// Each valid expression, and all that differ from one by a word.
fn expressions() -> Vec<String> {
    let mut all = Vec::from(VALID.map(String::from));
    for valid in VALID {
        let words = Vec::from_iter(valid.split(' '));
        for (at, part) in
            (0..words.len()).flat_map(|at| PARTS.iter().chain(&[""]).map(move |it| (at, it)))
        {
            all.push([&words[..at], &[part], &words[at + 1..]].concat().join(" "));
        }
    }
    all.retain(|expression| !expression.trim().is_empty());
    all
}

#[tokio::test]
async fn we_take_what_the_brokers_parser_takes_whole() {
    let (expressions, folder) = (expressions(), tempfile::tempdir().unwrap());
    let input = folder.path().join("expressions");
    std::fs::write(&input, expressions.join("\n")).unwrap();
    let server_jars = variable("RMQ_JAVA_CLIENT_JAR").split("/client/").next().unwrap().to_owned();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{server_jars}/server/*")]);
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/java/Sql.java")).arg(input);
    let verdicts = finish(java).await;
    assert_eq!(verdicts.stdout.lines().count(), expressions.len(), "{verdicts:?}");

    let takes = |expression: &str| {
        let mut builder = Config::builder(ClientType::PullConsumer);
        builder.set("endpoints", "127.0.0.1:1").subscribe("orders", Filter::sql92(expression));
        builder.build().is_ok()
    };
    assert!(VALID.into_iter().all(takes));
    let judged = expressions.iter().zip(verdicts.stdout.lines());
    let differing =
        Vec::from_iter(judged.filter(|(it, verdict)| takes(it) != (*verdict == "true")));
    assert!(differing.is_empty(), "the broker says otherwise of {differing:#?}");
}
