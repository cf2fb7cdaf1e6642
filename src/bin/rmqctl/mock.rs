//! `rmqctl mock`: the mock cluster, for programs that cannot start one themselves.

use std::net::SocketAddr;
use std::time::Duration;

use rmqcore::mock::{GroupOptions, MockCluster, MockOptions, TopicOptions};
use serde_json::json;

use crate::gateway::local_address;
use crate::output::{Output, Result};
use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    /// A loopback address, for both gRPC and pulls
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081", value_parser = local_address)]
    listen: SocketAddr,
    /// How many brokers, each with every topic
    #[arg(long, value_name = "N", default_value_t = 1)]
    brokers: u32,
    /// Declare a topic. TYPE is normal, fifo, delay, transaction, lite or priority
    #[arg(long, value_name = "NAME[:TYPE[:QUEUES]]", value_parser = topic)]
    topic: Vec<(String, TopicOptions)>,
    /// Declare a group. Each OPTION is fifo, exclusive, max-attempts=N or backoff=DURATION
    #[arg(long, value_name = "NAME[:OPTION]...", value_parser = group)]
    group: Vec<(String, GroupOptions)>,
    /// Refuse the topics that were not declared
    #[arg(long)]
    no_auto_create: bool,
    /// The memory for messages, past which the oldest expire [default: 64]
    #[arg(long, value_name = "MIB")]
    max_mib: Option<u32>,
}

type Parsed<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn topic(text: &str) -> Parsed<(String, TopicOptions)> {
    let (mut parts, mut options) = (text.splitn(3, ':'), TopicOptions::default());
    let name = parts.next().unwrap_or_default().to_owned();
    if let Some(message_type) = parts.next() {
        options = options.with_message_type(message_type.parse()?);
    }
    if let Some(queues) = parts.next() {
        options = options.with_queues(queues.parse()?);
    }
    Ok((name, options))
}

fn group(text: &str) -> Parsed<(String, GroupOptions)> {
    let (mut parts, mut options) = (text.split(':'), GroupOptions::default());
    let name = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        options = match part.split_once('=').unwrap_or((part, "")) {
            ("fifo", "") => options.with_fifo(true),
            ("exclusive", "") => options.with_exclusive(true),
            ("max-attempts", count) => options.with_max_attempts(count.parse()?),
            ("backoff", time) => {
                options.with_backoff(Duration::try_from(time.parse::<jiff::SignedDuration>()?)?)
            }
            _ => {
                return Err(
                    "an option is fifo, exclusive, max-attempts=N or backoff=DURATION".into()
                );
            }
        };
    }
    Ok((name, options))
}

pub async fn run(args: Args, output: Output) -> Result {
    let options = MockOptions::default().with_listen(args.listen).with_brokers(args.brokers);
    let mut options = options.with_auto_create(!args.no_auto_create);
    if let Some(mib) = args.max_mib {
        options = options.with_max_bytes(u64::from(mib) << 20);
    }
    let (stop, mock) = (signals::watch()?, MockCluster::start_with(options)?);
    args.topic.into_iter().try_for_each(|(name, options)| mock.create_topic(&name, options))?;
    args.group.into_iter().try_for_each(|(name, options)| mock.create_group(&name, options))?;
    // A server goes on serving though nobody reads its stdout.
    let _ = match output.json {
        true => output.json_line(&json!({"event": "ready", "listen": mock.address()})),
        false => {
            output.line(&format!("mock cluster ready: set `endpoints` to {}", mock.endpoints()))
        }
    };
    stop.cancelled().await;
    Ok(())
}
