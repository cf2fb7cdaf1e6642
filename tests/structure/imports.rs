//! The top-level modules import only in the order that docs/architecture.md gives.

use crate::modules::{Modules, SOURCE, Target};
use crate::source::{files, read};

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

/// Each file with a module that it uses and may not. Tests and re-exports count too.
fn forbidden_imports(modules: &Modules) -> Vec<String> {
    let (order, mut found) = (documented_order(), Vec::new());
    for (id, module) in modules.0.iter().filter(|(id, _)| *id != "src") {
        let own = module_of(id);
        let later = Vec::from_iter(order.iter().skip_while(|module| *module != own).skip(1));
        let imported = module.imports.iter().map(|import| import.path.clone());
        for path in module.used_paths().into_iter().chain(imported) {
            // Every prefix, so that a module counts even if it only passes the name on.
            for length in 1..=path.len() {
                if let Target::Internal(target, _) = modules.resolve(id, &path[..length])
                    && let Some(used) = target.split('/').nth(1)
                    && (later.iter().any(|it| *it == used) || (own, used) == ("gateway", "ffi"))
                {
                    found.push(format!("{} uses {used}", module.file));
                }
            }
        }
    }
    found.sort();
    found.dedup();
    found
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    assert_eq!(forbidden_imports(&Modules::parse(&SOURCE)), [""; 0], "see docs/architecture.md");
}

#[test]
fn the_architecture_page_lists_every_module() {
    let mut modules = Vec::from_iter(SOURCE.keys().map(|path| module_of(path)));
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
        ("src/config/key.rs", "fn f() { use crate::{error::A, session::B}; }", &["session"]),
        ("src/config/key.rs", "fn f() { assert!(crate::session::g()); }", &["session"]),
        ("src/config/key.rs", "#[cfg(test)] mod tests { use crate::session::A; }", &["session"]),
        ("src/config/mod.rs", "pub use crate::session::Run;", &["session"]),
    ] {
        let mut files = files(&[("src/lib.rs", "pub use {error::Result, session::Session};")]);
        for module in ["error", "config", "transport", "session", "producer", "ffi", "gateway"] {
            files.insert(format!("src/{module}/mod.rs"), String::new());
        }
        files.insert(path.to_owned(), code.to_owned());
        let expected = Vec::from_iter(expected.iter().map(|used| format!("{path} uses {used}")));
        assert_eq!(forbidden_imports(&Modules::parse(&files)), expected, "{code}");
    }
}
