use std::path::Path;
use std::{env, fs};

#[test]
fn the_committed_header_is_what_cbindgen_generates() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings =
        cbindgen::Builder::new().with_config(config).with_src(root.join("src/ffi/mod.rs"));
    let mut generated = Vec::new();
    bindings.generate().unwrap().write(&mut generated);

    let path = root.join("include/rmqcore.h");
    if env::var_os("RMQCORE_REGENERATE").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read(&path).unwrap() == generated,
        "include/rmqcore.h is stale; run `make generate`"
    );
}
