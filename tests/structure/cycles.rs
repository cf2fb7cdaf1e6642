//! No import cycle joins the entries of a folder: its files, `mod.rs` included, and its subfolders.

use std::collections::{BTreeMap, BTreeSet};

use crate::modules::{Modules, SOURCE, Target};
use crate::source::files;

/// For each entry, such as `src/config/load`, the entries beside it that it uses, and for what.
type Graph = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

fn graph(modules: &Modules) -> Graph {
    let mut graph = Graph::new();
    for (id, module) in modules.0.iter().filter(|(_, module)| !module.is_test) {
        for path in module.used_paths() {
            let Target::Internal(target, _) = modules.resolve(id, &path) else { continue };
            let files = [&module.file, &modules.0[&target].file];
            let [from, to] = files.map(|file| Vec::from_iter(file.split('/')));
            if let Some(depth) = from.iter().zip(&to).position(|(from, to)| from != to) {
                let [from, to] = [from, to].map(|parts| parts[..=depth].join("/"));
                graph.entry(from).or_default().entry(to).or_default().insert(path.join("::"));
            }
        }
    }
    graph
}

fn reaches(graph: &Graph, start: &String, goal: &String) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(entry) = pending.pop() {
        let used = graph.get(entry).into_iter().flat_map(BTreeMap::keys);
        pending.extend(used.filter(|used| seen.insert(*used)));
    }
    seen.contains(goal)
}

/// Each import that is part of a cycle.
fn cycles(modules: &Modules) -> Vec<String> {
    let (graph, mut found) = (graph(modules), Vec::new());
    for (from, used) in &graph {
        for (to, paths) in used.iter().filter(|(to, _)| reaches(&graph, to, from)) {
            found.push(format!("{from} -> {to}, as in {}", paths.first().unwrap()));
        }
    }
    found
}

#[test]
fn no_folder_has_an_import_cycle() {
    let found = cycles(&Modules::parse(&SOURCE));
    assert!(found.is_empty(), "move what is shared down, or merge files:\n{}", found.join("\n"));
}

#[test]
fn a_cycle_is_noticed_in_every_spelling_and_a_re_export_is_none() {
    // `a` uses `b`, and `b` uses the folder `c`. Each case replaces one file.
    let base = [
        ("src/lib.rs", "pub use x::A;"),
        ("src/x/mod.rs", "mod a; mod b; mod c; pub use a::A; struct Shared;"),
        ("src/x/a.rs", "use super::b::B; pub struct A;"),
        ("src/x/b.rs", "use super::{Shared, c::C}; pub struct B;"),
        ("src/x/c/mod.rs", "mod d; pub struct C;"),
        ("src/x/c/d.rs", ""),
    ];
    for (path, code, imports_in_cycle) in [
        ("src/x/c/d.rs", "", 0),
        ("src/x/b.rs", "use super::a::A;", 2),
        ("src/x/b.rs", "use super::A as Other;", 2),
        ("src/x/b.rs", "use super::a::*;", 2),
        ("src/x/b.rs", "fn f(_: crate::A) {}", 2),
        ("src/x/b.rs", "fn f() { use super::{a::{self}, c::C}; }", 2),
        ("src/x/b.rs", "fn f() { assert!(super::a::g()); }", 2),
        ("src/x/c/d.rs", "use crate::x::a::A;", 3),
        ("src/x/mod.rs", "pub use a::A; struct Shared(A);", 3),
        ("src/x/mod.rs", "fn f() { b::g() }", 2),
        ("src/x/mod.rs", "fn f(b: u8) -> u8 { b }", 0),
        ("src/x/b.rs", "/// See [`super::a::A`].\nconst B: &str = \"super::a::A\";", 0),
        ("src/x/b.rs", "#[cfg(test)] mod tests { use crate::x::a::A; }", 0),
        ("src/x/c/tests.rs", "use crate::x::a::A;", 0),
    ] {
        let mut files = files(&base);
        files.insert(path.to_owned(), code.to_owned());
        let found = cycles(&Modules::parse(&files));
        assert_eq!(found.len(), imports_in_cycle, "{path}: {code}: {found:?}");
    }
}
