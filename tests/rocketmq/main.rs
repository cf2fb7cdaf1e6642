//! The public Rust API and `rmqctl` against real RocketMQ. Each module needs its kind of server:
//!
//! | Filter      | `scripts/rocketmq run` with                   |
//! |-------------|-----------------------------------------------|
//! | `any::`     | either of these                               |
//! | `local::`   | `--mode local --tls --metrics 127.0.0.1:4317` |
//! | `acl::`     | `--acl`                                       |
//! | `restart::` | as `local::`; alone, on one thread            |

mod acl;
mod any;
mod local;
mod restart;
mod support;

#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod shared;
