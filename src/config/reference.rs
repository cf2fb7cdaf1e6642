//! Tests of the option table. One keeps the reference in docs/configuration.md equal to it.

use std::fmt::Write;

use super::Config;
use super::key::Key;
use super::table::{Mutability, OPTIONS, SERVER_KEYS};
use super::types::{ClientType, Role};
use super::value::{Kind, format_duration};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARKER: &str = "<!-- Generated from the option table: RMQCORE_REGENERATE=1 cargo test -->\n";

fn reference() -> Result<String, std::fmt::Error> {
    let mut page = String::new();
    let sections = [
        ("Every client", None),
        ("Producer", Some(Role::Producer)),
        ("Consumer", Some(Role::Consumer)),
    ];
    for (title, role) in sections {
        writeln!(page, "\n### {title}\n\n| Key | Meaning | Value | Default | Dynamic |")?;
        writeln!(page, "|---|---|---|---|---|")?;
        for spec in OPTIONS.iter().filter(|spec| spec.role == role) {
            let key = spec.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            let default = match spec.default {
                Some(default) => format!("`{default}`"),
                None if spec.required => "required".to_owned(),
                None => String::new(),
            };
            let dynamic = match spec.mutability {
                Mutability::Fixed => "",
                Mutability::Application => "yes",
                Mutability::Operator => "operators too",
            };
            let (doc, value) = (spec.doc, spec.kind.describe());
            writeln!(page, "| {key} | {doc} | {value} | {default} | {dynamic} |")?;
        }
    }
    writeln!(page, "\n### Set by the server\n")?;
    SERVER_KEYS.iter().try_for_each(|key| writeln!(page, "- `{key}`"))?;
    Ok(page)
}

#[test]
fn the_option_reference_matches_the_table() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).expect("the page has the marker");
    let expected = format!("{prose}{MARKER}{}", reference().unwrap());
    if std::env::var_os("RMQCORE_REGENERATE").is_some() {
        std::fs::write(PAGE, expected).unwrap();
    } else {
        assert!(page == expected, "{PAGE} is stale; run RMQCORE_REGENERATE=1 cargo test");
    }
}

#[test]
fn every_default_is_valid_and_in_canonical_form() {
    for (spec, default) in OPTIONS.iter().filter_map(|spec| Some((spec, spec.default?))) {
        let value = Key::Option(spec.name).parse_value(default).unwrap().unwrap();
        assert_eq!(spec.kind.format(&value), default, "{}", spec.name);
    }
}

/// Two valid values of `kind`.
fn samples(kind: Kind) -> [String; 2] {
    match kind {
        Kind::Bool => ["true", "false"].map(String::from),
        Kind::Count(min, max) | Kind::Size(min, max) => [min, max].map(|n| n.to_string()),
        Kind::Duration(min, max)
        | Kind::DurationOrSeconds(min, max)
        | Kind::DurationOrOff(min, max) => [min, max].map(format_duration),
        Kind::Choice(all) => [all[0], all[1]].map(String::from),
        Kind::Endpoints | Kind::HttpProxy => ["127.0.0.1:1", "127.0.0.1:2"].map(String::from),
        Kind::Durations => ["1s", "1s,5s"].map(String::from),
        Kind::OperatorKeys => ["*", "log-level"].map(String::from),
        kind if kind.is_secret() => ["first-secret", "second-secret"].map(String::from),
        _ => ["a", "b"].map(String::from),
    }
}

#[test]
fn every_option_changes_the_resolved_options() {
    let clients =
        [(ClientType::Producer, Role::Producer), (ClientType::PushConsumer, Role::Consumer)];
    for (client_type, role) in clients {
        let specs = || OPTIONS.iter().filter(|spec| spec.applies_to(role));
        // All are set, since some count only together with others.
        let mut builder = Config::builder(client_type);
        // A lite consumer takes no filter.
        let is_lite = |name: &str| name.starts_with("lite");
        for spec in specs().filter(|spec| !is_lite(spec.name)) {
            builder.set_default(spec.name, &samples(spec.kind)[0]);
        }
        for spec in specs() {
            let mut builder = builder.clone();
            if is_lite(spec.name) {
                builder.set("tag", "*");
            }
            let [before, after] =
                samples(spec.kind).map(|value| builder.set(spec.name, value).build().unwrap());
            assert_ne!(before.options(), after.options(), "`Options::new` ignores {}", spec.name);
        }
    }
}
