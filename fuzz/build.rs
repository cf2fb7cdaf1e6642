fn main() {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-changed=../include/rmqcore.h");
    let sources = ["c/calls.c", "c/input.c", "c/ledger.c"];
    cc::Build::new().files(sources).include("../include").std("c99").compile("calls");
}
