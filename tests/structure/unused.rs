//! What the compiler's own dead-code lint cannot see.

use crate::source::{read, rust_files, words};

fn code_under(paths: &[&str]) -> String {
    paths.iter().flat_map(|path| rust_files(path)).map(|(_, code)| code).collect()
}

#[test]
fn every_dependency_is_used() {
    let manifest = read("Cargo.toml");
    // The code that build.rs generates is what names it.
    let generated = "tonic_prost::";
    for (section, code) in [
        ("[dependencies]", code_under(&["src"]) + generated),
        ("[build-dependencies]", code_under(&["build.rs"])),
        ("[dev-dependencies]", code_under(&["src", "tests", "benches", "examples"])),
    ] {
        let lines = manifest.lines().skip_while(|line| *line != section).skip(1);
        let lines = lines.take_while(|line| !line.starts_with('['));
        let mut names = Vec::from_iter(lines.filter_map(|line| Some(line.split_once(" = ")?.0)));
        assert!(!names.is_empty());
        names.retain(|name| !code.contains(&format!("{}::", crate_name(name))));
        assert_eq!(names, [""; 0], "unused in {section}");
    }
}

fn crate_name(package: &str) -> String {
    match package {
        "md-5" => "md5".to_owned(),
        "rustls-webpki" => "webpki".to_owned(),
        _ => package.replace('-', "_"),
    }
}

/// A derived `PartialEq` reads every field, so the compiler takes them all as used.
#[test]
fn every_option_is_read() {
    let (table, options) = (read("src/config/table.rs"), read("src/config/options.rs"));
    let readers = code_under(&["src/config/options.rs", "src/config/key.rs"]);
    let mut keys = Vec::from_iter(table.split(" option(\"").skip(1).map(|row| row.split('"')));
    let mut keys = Vec::from_iter(keys.iter_mut().filter_map(Iterator::next));
    assert!(keys.len() > 40);
    let is_read = |key: &str| readers.contains(&format!("\"{key}\""));
    keys.retain(|key| !is_read(key) && !key.strip_prefix("control.").is_some_and(is_read));
    assert_eq!(keys, [""; 0], "in the table, but not in options.rs");

    let fields = options.lines().filter_map(|line| line.strip_prefix("    pub(crate) "));
    let mut fields = Vec::from_iter(fields.filter_map(|field| words(field).next()));
    assert!(fields.len() > 30);
    let mut files = rust_files("src");
    files.retain(|(path, _)| path != "src/config/options.rs");
    let members = files.iter().flat_map(|(_, code)| code.split('.'));
    let members = Vec::from_iter(members.filter_map(|after| words(after).next()));
    fields.retain(|field| *field != "fn" && !members.contains(field));
    assert_eq!(fields, [""; 0], "in options.rs, but read nowhere");
}
