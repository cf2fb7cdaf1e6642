use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The path and the code, without comment lines, of each Rust file at or under `path`.
pub fn rust_files(path: &str) -> Vec<(String, String)> {
    if path.ends_with(".rs") {
        let text = read(path);
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        return vec![(path.to_owned(), code.flat_map(|line| [line, "\n"]).collect())];
    }
    let entries = fs::read_dir(Path::new(ROOT).join(path)).into_iter().flatten();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.flat_map(|name| rust_files(&format!("{path}/{name}"))).collect()
}

pub fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
