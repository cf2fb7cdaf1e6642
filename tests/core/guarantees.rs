//! Each name in the last table of docs/guarantees.md is a test that runs and asserts something.

use std::fs;
use std::path::Path;

use quote::ToTokens;
use syn::{Attribute, Item, ItemFn};

/// How the names of assertions begin. The last three are the suites' shared helpers, which panic
/// if a condition never holds or a program fails.
const ASSERTIONS: [&str; 4] = ["assert", "eventually", "wait_for", "succeed"];

/// The text of each Rust and C file under `folder`.
fn sources(folder: &Path) -> Vec<String> {
    let read = |path: &Path| match path.extension().and_then(|it| it.to_str()) {
        _ if path.is_dir() => sources(path),
        Some("rs" | "c") if !path.ends_with(file!()) => vec![fs::read_to_string(path).unwrap()],
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(&entry.unwrap().path())).collect()
}

fn functions(items: Vec<Item>) -> Vec<ItemFn> {
    let within = |item| match item {
        Item::Fn(function) => vec![function],
        Item::Mod(module) => functions(module.content.unwrap_or_default().1),
        _ => Vec::new(),
    };
    items.into_iter().flat_map(within).collect()
}

/// Whether `function` has an assertion, or calls one of `helpers` that has.
fn asserts(function: &ItemFn, helpers: &[ItemFn]) -> bool {
    let body = function.block.to_token_stream().to_string();
    body.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| {
        ASSERTIONS.iter().any(|start| word.starts_with(start))
            || helpers.iter().any(|helper| helper.sig.ident == word && asserts(helper, &[]))
    })
}

fn check_rust(name: &str, file: &str) -> Result<(), &'static str> {
    let all = functions(syn::parse_file(file).unwrap().items);
    let test = all.iter().find(|function| function.sig.ident == name).ok_or("does not exist")?;
    let is_test = |it: &Attribute| it.path().segments.last().unwrap().ident == "test";
    let ignores = |it: &Attribute| {
        !it.path().is_ident("doc") && it.to_token_stream().to_string().contains("ignore")
    };
    if !test.attrs.iter().any(is_test) {
        Err("is not a test")
    } else if test.attrs.iter().any(ignores) {
        Err("is ignored")
    } else if !asserts(test, &all) {
        Err("asserts nothing")
    } else {
        Ok(())
    }
}

/// tests/abi/c/support.h has the macros.
fn check_c(name: &str, file: &str, body: &str) -> Result<(), &'static str> {
    if !file.contains(&format!("TEST({name})")) {
        Err("is not a test")
    } else if !["CHECK(", "OK(", "FAILS("].iter().any(|check| body.contains(check)) {
        Err("asserts nothing")
    } else {
        Ok(())
    }
}

fn check(name: &str, files: &[String]) -> Result<(), &'static str> {
    let (rust, c) = (format!("fn {name}()"), format!("void {name}(void) {{"));
    let mut outcomes = files.iter().filter_map(|file| match file.split_once(&c) {
        Some((_, rest)) => Some(check_c(name, file, rest.split("\n}").next().unwrap())),
        None => file.contains(&rust).then(|| check_rust(name, file)),
    });
    outcomes.next().ok_or("does not exist")??;
    outcomes.collect()
}

#[test]
fn each_fault_on_the_page_of_guarantees_names_tests_that_run_and_assert() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [sources(&root.join("src")), sources(&root.join("tests"))].concat();
    let page = fs::read_to_string(root.join("docs/guarantees.md")).unwrap();
    let (_, table) = page.split_once("| Fault | Tests |\n|---|---|\n").unwrap();
    let rows = table.lines().take_while(|row| row.starts_with('|'));
    let names = rows.flat_map(|row| row.split('|').nth(2).unwrap().split(','));
    let names = Vec::from_iter(names.map(|name| name.trim().trim_matches('`')));
    assert!(names.len() > 50);
    let problem = |name: &&str| check(name, &files).err().map(|why| format!("{name} {why}"));
    assert_eq!(Vec::from_iter(names.iter().filter_map(problem)), [""; 0]);
}

#[test]
fn a_name_that_proves_nothing_is_reported() {
    for (file, expected) in [
        ("#[tokio::test] async fn t() { assert!(f()); }", Ok(())),
        ("#[test] fn t() { helper(); } fn helper() { assert!(f()); }", Ok(())),
        ("// #[test] fn t() { assert!(f()); }", Err("does not exist")),
        ("#[test] fn other() { assert!(f()); }", Err("does not exist")),
        ("fn t() { assert!(f()); }", Err("is not a test")),
        ("#[test] #[ignore] fn t() { assert!(f()); }", Err("is ignored")),
        ("#[test] fn t() { f(); /* assert!(g()); */ }", Err("asserts nothing")),
        ("void t(void) {\n CHECK(f());\n}\n TEST(t)", Ok(())),
        ("void t(void) {\n CHECK(f());\n}\n", Err("is not a test")),
        ("void t(void) {\n}\nvoid u(void) {\n CHECK(f());\n}\n TEST(t)", Err("asserts nothing")),
    ] {
        assert_eq!(check("t", &[file.to_owned()]), expected, "{file}");
    }
}
