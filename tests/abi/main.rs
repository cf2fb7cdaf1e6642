//! The C ABI, tested as C programs use it. It needs only Rust and a C compiler.

mod header;
