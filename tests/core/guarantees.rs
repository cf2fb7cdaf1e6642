//! The page of guarantees names only tests that exist.

use std::fs;
use std::path::Path;

fn sources(folder: &Path) -> String {
    let read = |path: &Path| match path.extension().and_then(|it| it.to_str()) {
        _ if path.is_dir() => sources(path),
        Some("rs" | "c") => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn each_fault_on_the_page_of_guarantees_names_tests_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let code = sources(&root.join("src")) + &sources(&root.join("tests"));
    let page = fs::read_to_string(root.join("docs/guarantees.md")).unwrap();
    let (_, table) = page.split_once("| Fault | Tests |\n|---|---|\n").unwrap();
    for row in table.lines() {
        for name in row.split('|').nth(2).unwrap().split(',') {
            let name = name.trim().trim_matches('`');
            let is_defined = [format!("fn {name}()"), format!("void {name}(void)")]
                .iter()
                .any(|definition| code.contains(definition));
            assert!(is_defined, "there is no test called {name:?}");
        }
    }
}
