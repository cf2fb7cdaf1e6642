//! Builds C programs against the library that cargo has just built.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const SANITIZERS: &[&str] = &["-fsanitize=address,undefined", "-fno-sanitize-recover=all"];

/// Holds the programs, and the library under its soname.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(built("librmqcore.so"), folder.join("librmqcore.so.1")).unwrap();
    folder
});

/// One of the library's files, which cargo puts beside the test.
pub fn built(file: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(file)
}

/// `flags` come last, so they may name libraries.
pub fn compile(name: &str, sources: &[&str], flags: &[&str]) -> PathBuf {
    let program = FOLDER.join(name);
    let mut compiler = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    compiler.current_dir(ROOT).args(sources).arg("-o").arg(&program);
    compiler.args([
        "-std=c99",
        "-pedantic",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-g",
        "-Iinclude",
        "-pthread",
    ]);
    compiler.arg(format!("-Wl,-rpath,{}", FOLDER.display())).args(flags);
    let output =
        compiler.output().expect("a C compiler is needed: install gcc or clang, or set CC");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    program
}

/// Linked with the shared library.
pub fn compile_linked(name: &str, sources: &[&str], flags: &[&str]) -> PathBuf {
    compile(name, sources, &[flags, &[built("librmqcore.so").to_str().unwrap()]].concat())
}

pub fn example(name: &str) -> PathBuf {
    compile_linked(name, &[&format!("examples/c/{name}.c")], SANITIZERS)
}

/// The tests in `c/`, as one program that runs the test it is given.
pub fn suite(name: &str, flags: &[&str]) -> PathBuf {
    let sources = ["support", "misuse", "queue", "dynamic", "messaging", "process"]
        .map(|file| format!("tests/abi/c/{file}.c"));
    compile_linked(name, &sources.each_ref().map(String::as_str), flags)
}
