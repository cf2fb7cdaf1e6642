//! Keeps the option reference of docs/configuration.md equal to the table.

use std::fmt::Write;

use super::key::Role;
use super::table::{Mutability, OPTIONS, SERVER_KEYS};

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
        let value = spec.kind.parse(default).unwrap().unwrap();
        assert_eq!(spec.kind.format(&value), default, "{}", spec.name);
    }
}
