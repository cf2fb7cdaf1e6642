use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Text;

type Entries = BTreeMap<String, String>;

fn read(name: &str, bytes: &[u8]) -> Result<Entries, String> {
    let documents = Text::decode(bytes).parse(Path::new(name)).map_err(|bad| bad.problem)?;
    let pairs = documents.into_iter().flatten();
    pairs
        .map(|pair| pair.flaw.map_or(Ok((pair.key, pair.value)), |flaw| Err(flaw.into())))
        .collect()
}

fn entries(pairs: &[(&str, &str)]) -> Entries {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Our answer where it is not Java's, on purpose.
fn difference(case: &str) -> Option<Result<Entries, &'static str>> {
    Some(match case {
        "bom-before-comment" => Ok(entries(&[("group", "orders")])),
        "bom-before-key" => Ok(entries(&[("group", "orders"), ("topic", "t")])),
        "trailing-spaces" => Ok(entries(&[("group", "orders"), ("topic", "payments")])),
        "bytes-latin1-value" => Err("not UTF-8"),
        "unicode-lone-surrogate" => Err("surrogate"),
        _ => return None,
    })
}

#[test]
fn properties_are_read_as_java_reads_them() {
    let vectors = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors/properties");
    let mut cases = 0;
    for path in fs::read_dir(vectors).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let Some(case) = name.strip_suffix(".properties") else { continue };
        let expected = difference(case).unwrap_or_else(|| {
            let java = fs::read(path.with_extension("json")).unwrap();
            let mut java: serde_json::Value = serde_json::from_slice(&java).unwrap();
            serde_json::from_value(java["entries"].take()).map_err(|_| "four hex digits")
        });
        match (read(name, &fs::read(&path).unwrap()), expected) {
            (Ok(ours), Ok(expected)) => assert_eq!(ours, expected, "{case}"),
            (Err(ours), Err(cause)) => assert!(ours.contains(cause), "{case}: {ours}"),
            mismatch => panic!("{case}: {mismatch:?}"),
        }
        cases += 1;
    }
    assert!(cases >= 46, "only {cases} vectors were found");
}

#[test]
fn yaml_is_flattened_with_its_text_intact() {
    let yaml = "base: &base {a: 0123456, b: 1.10}\nm:\n  <<: *base\n  b: no\n  '[x.Y]': ~\n  \
                list: [1, {k: 'null'}]\n";
    let expected = [
        ("base.a", "0123456"),
        ("base.b", "1.10"),
        ("m.a", "0123456"),
        ("m.b", "no"),
        ("m.x.Y", ""),
        ("m.list[0]", "1"),
        ("m.list[1].k", "null"),
    ];
    assert_eq!(read("a.YML", yaml.as_bytes()), Ok(entries(&expected)));
}

/// Escapes as `Properties.store` does, breaking the line before every `width`th character.
fn escape(text: &str, ascii: bool, width: usize, newline: &str) -> String {
    let mut written = String::new();
    for (c, count) in text.chars().zip(1_usize..) {
        if count.is_multiple_of(width) {
            written.extend(["\\", newline, "  "]);
        }
        match c {
            ' ' | '\\' | '=' | ':' | '#' | '!' => written.extend(['\\', c]),
            _ if c.is_control() || c == '\u{feff}' || (ascii && !c.is_ascii()) => {
                written.extend(c.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04X}")));
            }
            _ => written.push(c),
        }
    }
    written
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_as_properties_is_read_back(
        written in prop::collection::btree_map("(?s).{1,8}", "(?s)[ \\\\=#]{0,2}.{0,12}[ \\\\]{0,2}", 0..6),
        separator in prop::sample::select(&["=", ":", " ", " = ", "\t: "][..]),
        newline in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        (ascii, width) in (any::<bool>(), 1..20_usize),
    ) {
        let line = |(key, value): (&String, &String)| {
            let [key, value] = [key, value].map(|text| escape(text, ascii, width, newline));
            format!("# note \\{newline} {key}{separator}{value}  {newline}")
        };
        let text: String = written.iter().map(line).collect();
        prop_assert_eq!(read("a.properties", text.as_bytes()), Ok(written));
    }

    #[test]
    fn what_is_written_as_yaml_is_read_back(
        written in prop::collection::btree_map("[a-z][a-zA-Z0-9.-]{0,8}", "\\PC{0,12}", 0..6),
    ) {
        let line = |(key, value): (&String, &String)| format!("{key}: '{}'\n", value.replace('\'', "''"));
        let text: String = written.iter().map(line).collect();
        prop_assert_eq!(read("a.yaml", text.as_bytes()), Ok(written));
    }

    #[test]
    fn any_text_gets_an_answer_with_a_line_inside_it(text in "[-a:&*<!|>?#{}\\[\\],'\"\\\\u0 \n\té]{0,40}") {
        let lines = 1..=text.matches('\n').count() + 2;
        for name in ["a.yaml", "a.properties"] {
            match Text::decode(text.as_bytes()).parse(Path::new(name)) {
                Ok(all) => prop_assert!(all.iter().flatten().all(|pair| lines.contains(&pair.line))),
                Err(bad) => prop_assert!(lines.contains(&bad.line)),
            }
        }
    }
}
