//! `rmqctl config`, `connect`, `send` and `receive`, with the embedded gateway as their server.
//! Messages that really move are in tests/rocketmq.

mod config;
mod connect;
mod messages;
mod pipes;
#[path = "../scripted/mod.rs"]
mod scripted;
mod support;

#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod shared;
