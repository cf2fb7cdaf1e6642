//! Relaying to RocketMQ's proxies. Each client connection has a `relay`. It asks `balancer` for a
//! proxy, which leases it a `connection` from the `pool`. RPCs cross as HTTP/2 streams, undecoded,
//! except that `route_rewrite` points routes at the gateway.

mod balancer;
mod connection;
mod pool;
mod relay;
mod route_rewrite;

pub(crate) use self::balancer::{Health, Upstream};
pub(crate) use self::relay::Relay;
