//! The public Rust API and `rmqctl` against two brokers and two proxies, under `scripts/rocketmq run`.
//!
//! | Filter        | What it does                                        | Server                | Threads |
//! |---------------|-----------------------------------------------------|-----------------------|---------|
//! | `steady::`    | Leaves every node running                           | `--old-broker`        | Many    |
//! | `consumers::` | Pull, lite topics and listener results              | Also `--acl --tls`    | Many    |
//! | `behaviour::` | The cases that the mock cluster passes too          | Plain                 | Many    |
//! | `official_on_mock::` | The official clients on `rmqctl mock`        | Any                   | Many    |
//! | `restarts::`  | Pull and lite topics while a node dies              | Also `--acl --tls`    | One     |
//! | `governing::` | `top`, limits, pauses and blocks, with official pods | Plain                | One     |
//! | `outages::`   | Freezes or kills a node                             | Plain                 | One     |
//! | `slow_acks::` | Holds up a broker's acks, as a debugger             | With JDWP             | One     |
//! | `java::`      | Compares our consumers with the official Java one's | Plain                 | One     |

mod behaviour;
mod consumers;
mod governing;
mod java;
mod official_on_mock;
mod outages;
mod relay;
mod restarts;
mod scenario;
mod slow_acks;
mod steady;
mod support;

#[allow(dead_code)]
#[path = "../rocketmq/support.rs"]
mod rocketmq;

#[allow(dead_code)]
#[path = "../gateway/support/mod.rs"]
mod shared;
