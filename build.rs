//! Compiles the protobuf schemas without `protoc`, and sets the shared library's link options.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const ROCKETMQ_SERVICE: &str = "apache/rocketmq/v2/service.proto";
const ADMIN_SERVICE: &str = "rmqcore/v1/admin.proto";
const CONTROL_SERVICE: &str = "rmqcore/v1/control.proto";
const ETCD_SERVICES: &str = "etcd/etcd.proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    let descriptors =
        protox::compile([ROCKETMQ_SERVICE, ADMIN_SERVICE, CONTROL_SERVICE], ["proto"])?;
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .generate_default_stubs(true)
        // Sorted maps make the encoding deterministic.
        .btree_map(".")
        .bytes(".")
        .compile_fds(descriptors)?;
    if env::var_os("CARGO_FEATURE_GATEWAY").is_some() {
        let etcd = protox::compile([ETCD_SERVICES], ["proto"])?;
        tonic_prost_build::configure().build_server(false).compile_fds(etcd)?;
    }

    // Core threads outlive `dlclose`, so their code must stay mapped. macOS never unloads a library
    // that has thread-locals, and on Windows the library pins itself.
    let options: &[&str] = match &*env::var("CARGO_CFG_TARGET_OS")? {
        "linux" => &["-soname,librmqcore.so.1", "-z,nodelete"],
        "macos" => &["-install_name,@rpath/librmqcore.1.dylib"],
        _ => &[],
    };
    options.iter().for_each(|option| println!("cargo::rustc-cdylib-link-arg=-Wl,{option}"));
    Ok(())
}
