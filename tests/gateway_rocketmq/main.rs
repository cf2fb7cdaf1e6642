//! The inline gateway in front of real RocketMQ. Run it as CONTRIBUTING.md shows.

mod authority;
mod official;
mod peers;
#[allow(dead_code)]
#[path = "../gateway/scripted.rs"]
mod scripted;
mod server;
mod sharing;
#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod support;
