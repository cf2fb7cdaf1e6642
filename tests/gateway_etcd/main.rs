//! Replicas of the gateway on a real etcd.

mod access;
mod etcd;
mod outages;
mod replicas;
#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod support;
