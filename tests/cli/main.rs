//! `rmqctl config`, `connect`, `send` and `receive`, with the embedded gateway as their server.
//! Messages that really move are in tests/rocketmq.

mod config;
mod connect;
#[path = "../harness/mod.rs"]
mod harness;
mod messages;
mod mock;
mod pipes;
mod support;

#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod shared;
