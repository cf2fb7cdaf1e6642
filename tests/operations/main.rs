//! The gateway as it is run in production: behind nginx and HAProxy, through restarts, and under the
//! official SDKs. These wait out real timeouts; `make test-operations` runs them.

mod balancer;
mod clients;
mod idle;
#[allow(dead_code)]
#[path = "../gateway_rocketmq/peers/mod.rs"]
mod peers;
mod restarts;
#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod support;
