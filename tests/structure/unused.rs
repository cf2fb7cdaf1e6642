//! What the compiler's own dead-code lint cannot see.

use quote::ToTokens;
use syn::Item;

use crate::modules::{Modules, SOURCE};
use crate::source::{files, is_name, read, rust_files, tokens};

fn code_under(paths: &[&str]) -> String {
    let text: String = paths.iter().flat_map(|path| rust_files(path).into_values()).collect();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.flat_map(|line| [line, "\n"]).collect()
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

/// The `pub(crate)` fields of the structs in options.rs, as struct, name and the type's tokens.
fn option_fields(modules: &Modules) -> Vec<(String, String, Vec<String>)> {
    let mut fields = Vec::new();
    for item in &modules.0["src/config/options"].items {
        let Item::Struct(item) = item else { continue };
        for field in &item.fields {
            if tokens(field.vis.to_token_stream()).concat() == "pub(crate)" {
                let name = field.ident.as_ref().unwrap().to_string();
                fields.push((item.ident.to_string(), name, tokens(field.ty.to_token_stream())));
            }
        }
    }
    fields
}

/// Whether `code` reads `field` from a value of the struct `owner`. With no types at hand, a value
/// is taken to be one if its name is in `names`, is declared with that type, or is bound to such a
/// value by `let` or as the parameter of a closure in the same method chain.
fn reads(code: &[String], owner: &str, mut names: Vec<String>, field: &str) -> bool {
    let code = Vec::from_iter(code.iter().map(String::as_str));
    for at in 0..code.len() {
        let ends_in_owner = |rest: &[&str]| {
            let value = rest.split(|token| *token == ";").next().unwrap();
            let last = value.iter().rfind(|token| is_name(token) && **token != "clone");
            last.is_some_and(|last| names.iter().any(|name| name == last))
        };
        let found = match code[at..] {
            [name, ":", "&", ty, ..] | [name, ":", ty, ..] if ty == owner => name,
            ["let", name, "=", ref rest @ ..] if ends_in_owner(rest) => name,
            ["|", name, "|", ..]
                if code[at.saturating_sub(10)..at]
                    .iter()
                    .any(|token| names.iter().any(|it| it == token)) =>
            {
                name
            }
            [ty, "{", ref rest @ ..] if ty == owner => {
                let mut parts = rest.splitn(2, |token| *token == "}");
                let (pattern, after) = (parts.next().unwrap(), parts.next().unwrap());
                if pattern.contains(&field) && after.first() == Some(&"=") {
                    return true;
                }
                continue;
            }
            _ => continue,
        };
        names.push(found.to_owned());
    }
    (0..code.len()).any(|at| match code[at..] {
        [name, "(", ")", ".", member, next, ..] | [name, ".", member, next, ..] => {
            member == field && next != "(" && names.iter().any(|it| it == name)
        }
        _ => false,
    })
}

fn unread_options(modules: &Modules) -> Vec<String> {
    // The gateway and rmqctl have `options` of their own. Of src/config, only `dynamic` acts on
    // options; the rest makes them.
    let is_client = |id: &str| {
        id.starts_with("src/config/dynamic")
            || !["src/config", "src/gateway", "src/bin"].iter().any(|other| id.starts_with(other))
    };
    let readers = modules.0.iter().filter(|(id, module)| is_client(id) && !module.is_test);
    let items = readers.flat_map(|(_, module)| &module.items);
    let code = Vec::from_iter(items.map(|item| tokens(item.to_token_stream())));
    let fields = option_fields(modules);
    let unread = fields.iter().filter(|(owner, field, _)| {
        let holders = fields.iter().filter(|(.., ty)| ty.contains(owner));
        let mut names = Vec::from_iter(holders.map(|(_, name, _)| name.clone()));
        if owner.ends_with("Options") {
            names.push("options".to_owned());
        }
        let mut candidates = code.iter().filter(|item| item.contains(field));
        !candidates.any(|item| reads(item, owner, names.clone(), field))
    });
    unread.map(|(owner, field, _)| format!("{owner}.{field}")).collect()
}

/// The derived `PartialEq` reads every field, so the dead-code lint takes them all as used. A unit
/// test in src/config checks the other half, that each option of the table reaches a field.
#[test]
fn every_option_is_read() {
    let modules = Modules::parse(&SOURCE);
    assert!(option_fields(&modules).len() > 40);
    assert_eq!(unread_options(&modules), [""; 0], "in options.rs, but no client code reads it");
}

#[test]
fn only_client_code_that_reads_the_options_struct_counts() {
    let options = "struct Options { pub(crate) limit: u32 }";
    for (path, code, is_read) in [
        ("src/session/a.rs", "fn f() { config.options().limit; }", true),
        ("src/session/a.rs", "fn f(all: &Options) { all.limit; }", true),
        ("src/session/a.rs", "fn f() { let all = config.options(); all.limit; }", true),
        ("src/session/a.rs", "fn f() { let Options { limit, .. } = g(); }", true),
        ("src/session/a.rs", "fn f() { config.options(); server.limit; }", false),
        ("src/session/a.rs", "fn f() { options.limit(); }", false),
        ("src/session/a.rs", "#[cfg(test)] mod tests { fn f() { options.limit; } }", false),
        ("src/gateway/a.rs", "fn f() { options.limit; }", false),
        ("src/config/resolve.rs", "fn f() { options.limit; }", false),
    ] {
        let modules = Modules::parse(&files(&[("src/config/options.rs", options), (path, code)]));
        assert_eq!(unread_options(&modules).is_empty(), is_read, "{path}: {code}");
    }
}
