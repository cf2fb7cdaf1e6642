use crate::source::{read, rust_files, words};

/// The modules in the order of docs/architecture.md's table.
fn documented_order() -> Vec<String> {
    let page = read("docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| In `src/`")).skip(2);
    let cells = rows.map_while(|row| row.split('|').nth(1));
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.map(|name| name.split('/').next().unwrap().to_owned()).collect()
}

fn module_of(path: &str) -> &str {
    path.split('/').nth(1).unwrap().trim_end_matches(".rs")
}

/// The first name of each path in `code` that starts at the crate's root.
fn root_names<'a>(path: &str, code: &'a str) -> Vec<&'a str> {
    // An inline test module's `super` is one level lower, and names nothing in the root.
    let depth = path.trim_end_matches("/mod.rs").matches('/').count();
    let mut names = Vec::new();
    for root in ["crate::".to_owned(), "super::".repeat(depth)] {
        for rest in code.split(&root).skip(1) {
            names.extend(words(rest).next());
            let mut open = 0;
            for (at, c) in rest.char_indices() {
                open += i32::from(c == '{') - i32::from(c == '}');
                match (open, c) {
                    (..=0, _) => break,
                    (1, ',') if !rest[at + 1..].trim_start().starts_with('}') => {
                        names.extend(words(&rest[at..]).next());
                    }
                    _ => {}
                }
            }
        }
    }
    names
}

/// The modules that this file uses and may not, also through a name that lib.rs exports.
fn forbidden_imports(path: &str, code: &str) -> Vec<String> {
    let (order, own, root) = (documented_order(), module_of(path), read("src/lib.rs"));
    let exports = || root.split("pub use ").skip(1).map(|item| item.split(';').next().unwrap());
    let later = || order.iter().skip_while(|module| *module != own).skip(1).map(String::as_str);
    let modules = root_names(path, code).into_iter().map(|name| {
        let export = exports().find(|export| words(export).any(|word| word == name));
        export.and_then(|export| words(export).next()).unwrap_or(name)
    });
    let is_forbidden =
        |module: &&str| later().any(|m| m == *module) || (own, *module) == ("gateway", "ffi");
    modules.filter(is_forbidden).map(str::to_owned).collect()
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let mut faults = Vec::new();
    for (path, code) in rust_files("src").iter().filter(|(path, _)| path != "src/lib.rs") {
        faults.extend(forbidden_imports(path, code).iter().map(|m| format!("{path} uses {m}")));
    }
    assert_eq!(faults, [""; 0], "see docs/architecture.md");
}

#[test]
fn the_architecture_page_lists_every_module() {
    let files = rust_files("src");
    let mut modules = Vec::from_iter(files.iter().map(|(path, _)| module_of(path)));
    modules.retain(|module| *module != "lib");
    modules.sort_unstable();
    modules.dedup();
    let mut documented = documented_order();
    documented.sort_unstable();
    assert_eq!(modules, documented);
}

#[test]
fn an_import_from_below_is_noticed_in_every_spelling() {
    for (path, code, expected) in [
        ("src/config/key.rs", "use crate::session::Run;", &["session"][..]),
        ("src/config/key.rs", "use crate::{error::{A, ffi}, producer::B,\n};", &["producer"]),
        ("src/config/key.rs", "fn f(_: crate::Session) -> crate::Result<()> {}", &["session"]),
        ("src/config/key.rs", "use super::super::transport;", &["transport"]),
        ("src/config/mod.rs", "use super::transport;", &["transport"]),
        ("src/endpoint.rs", "use super::config;", &["config"]),
        ("src/gateway/link.rs", "use crate::ffi::x; use crate::session::y;", &["ffi"]),
        ("src/ffi/queue.rs", "use crate::gateway::x; use super::config;", &["gateway"]),
    ] {
        assert_eq!(forbidden_imports(path, code), expected, "{path}: {code}");
    }
}
