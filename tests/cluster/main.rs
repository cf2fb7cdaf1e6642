//! The public Rust API and `rmqctl` against two brokers and two proxies, under `scripts/rocketmq run`.
//!
//! | Filter        | What it does                                        | Server                | Threads |
//! |---------------|-----------------------------------------------------|-----------------------|---------|
//! | `steady::`    | Leaves every node running                           | `--old-broker`        | Many    |
//! | `consumers::` | Pull, lite topics and listener results              | Also `--acl --tls`    | Many    |
//! | `restarts::`  | Pull and lite topics while a node dies              | Also `--acl --tls`    | One     |
//! | `governing::` | `top`, limits, pauses and blocks, with official pods | Plain                | One     |
//! | `outages::`   | Freezes or kills a node                             | Plain                 | One     |
//! | `java::`      | Compares our consumers with the official Java one's | Plain                 | One     |

mod consumers;
mod governing;
mod java;
mod outages;
mod relay;
mod restarts;
mod scenario;
mod steady;
mod support;

#[allow(dead_code)]
#[path = "../rocketmq/support.rs"]
mod rocketmq;

#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod shared;
