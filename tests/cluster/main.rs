//! The public Rust API against two brokers and two proxies: `scripts/rocketmq run --old-broker`.
//!
//! | Filter      | What it does                                        | Threads |
//! |-------------|-----------------------------------------------------|---------|
//! | `steady::`  | Leaves every node running                           | Many    |
//! | `outages::` | Freezes or kills a node                             | One     |
//! | `java::`    | Compares our consumers with the official Java one's | One     |

mod java;
mod outages;
mod relay;
mod scenario;
mod steady;
mod support;

#[allow(dead_code)]
#[path = "../rocketmq/support.rs"]
mod rocketmq;

#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod shared;
