//! `rmqctl lag` and `rmqctl offsets`: reading and moving a group's offsets.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use rmqcore::{Position, Progress, PullConsumer};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::output::{Failure, Output, Result};
use crate::{browse, flags, signals, sources};

const LEFT_OUT: &str = "Not counted: messages that are in flight or waiting out a backoff (a FIFO \
                        group counts those), and delayed ones that are not due. Those that a \
                        filter will skip are counted.";

const UNSEEN: &str = "First stop the group's pull consumers, and classic clients that connect \
                      straight to the brokers: the proxy does not see them.";

#[derive(clap::Args)]
pub struct Args {
    /// The consumer group, as `--set group=GROUP`
    #[arg(long, short)]
    group: Option<String>,
    /// The topic, as `--set topic=TOPIC`
    #[arg(long, short)]
    topic: Option<String>,
    #[command(flatten)]
    sources: sources::Args,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move a stopped group back or forward in a topic
    Reset {
        /// beginning, end, a time such as 2026-01-31T09:00:00Z, or an age such as 15m
        #[arg(long, value_name = "POSITION", value_parser = flags::position)]
        to: Position,
        /// Make the change; without it, only show the plan
        #[arg(long)]
        execute: bool,
        #[command(flatten)]
        args: Args,
    },
}

/// A started consumer that names the group and subscribes to the topic, and never polls.
struct Target {
    consumer: PullConsumer,
    group: String,
    topic: String,
    stop: CancellationToken,
}

impl Args {
    async fn run(self, act: impl AsyncFnOnce(&Target) -> Result) -> Result {
        let config =
            browse::builder(&self.sources, self.topic.as_deref(), self.group.as_deref()).build()?;
        let (group, topic) =
            (browse::required(&config, "group")?, browse::required(&config, "topic")?);
        let consumer = PullConsumer::new(config)?;
        let target = Target { stop: signals::start(&consumer).await?, consumer, group, topic };
        let outcome = act(&target).await;
        target.consumer.close().await?;
        outcome
    }
}

pub async fn lag(args: Args, output: Output) -> Result {
    args.run(async |target| target.print_lag(output).await).await
}

pub async fn run(Command::Reset { to, execute, args }: Command, output: Output) -> Result {
    args.run(async |target| target.reset(to, execute, output).await).await
}

fn or_not_started(offset: Option<i64>) -> String {
    offset.map_or("not-started".to_owned(), |offset| offset.to_string())
}

impl Target {
    async fn print_lag(&self, output: Output) -> Result {
        let Self { consumer, group, topic, stop } = self;
        let rows = signals::unless_stopped(stop, consumer.progress(topic)).await??;
        if rows.iter().all(|row| row.committed.is_none()) {
            tracing::warn!("group {group} does not exist, or has never read topic {topic}");
        }
        let total: i64 = rows.iter().map(|row| row.ready).sum();
        if output.json {
            let queues = Vec::from_iter(rows.iter().map(|row| {
                json!({
                    "topic": row.queue.topic,
                    "broker": row.queue.broker,
                    "queue_id": row.queue.id,
                    "end": row.end,
                    "committed": row.committed,
                    "ready": row.ready,
                })
            }));
            return output.json_line(
                &json!({"group": group, "topic": topic, "ready": total, "queues": queues, "note": LEFT_OUT}),
            );
        }
        let cells = rows.iter().map(|Progress { queue, end, committed, ready, .. }| {
            [
                queue.topic.clone(),
                queue.broker.clone(),
                queue.id.to_string(),
                or_not_started(*committed),
                end.to_string(),
                ready.to_string(),
            ]
        });
        output.table(["TOPIC", "BROKER", "QUEUE", "COMMITTED", "END", "READY"], cells)?;
        output.line(&format!("{total} ready. {LEFT_OUT}"))
    }

    async fn reset(&self, to: Position, execute: bool, output: Output) -> Result {
        let Self { consumer, group, topic, stop } = self;
        let queues = consumer.queues(topic).await?;
        let committed = async || try_join_all(queues.iter().map(|it| consumer.committed(it))).await;
        let plan = async {
            consumer.seek(&queues, to).await?;
            let new = try_join_all(queues.iter().map(|queue| consumer.position(queue))).await?;
            // A member's delivery under way would overwrite the offset.
            Ok::<_, Failure>((committed().await?, new, consumer.members().await?))
        };
        // Later a signal is too late: half a reset is worse than a whole one.
        let (old, new, members) = signals::unless_stopped(stop, plan).await??;
        let is_busy = format!(
            "group {group} has members, which must be stopped first: {}",
            members.join(", ")
        );
        if execute && !members.is_empty() {
            return Err(Failure::Failed(is_busy));
        }
        if execute {
            consumer
                .commit_offsets(&Vec::from_iter(queues.iter().cloned().zip(new.clone())))
                .await?;
            let mut read_back = queues.iter().zip(&new).zip(committed().await?);
            if let Some(((queue, wanted), found)) =
                read_back.find(|((_, new), now)| *now != Some(**new))
            {
                return Err(Failure::Failed(format!(
                    "{queue} reads back as {}, not {wanted}; stop what still consumes as {group}, and run this again",
                    or_not_started(found)
                )));
            }
        }
        let rows = queues.iter().zip(old).zip(new);
        if output.json {
            let queues = Vec::from_iter(rows.map(|((queue, old), new)| {
                json!({"broker": queue.broker, "queue_id": queue.id, "old": old, "new": new})
            }));
            return output.json_line(
                &json!({"group": group, "topic": topic, "executed": execute, "members": members, "queues": queues}),
            );
        }
        let cells = rows.map(|((queue, old), new)| {
            let change = old.map_or("-".to_owned(), |old| format!("{:+}", new - old));
            [
                queue.broker.clone(),
                queue.id.to_string(),
                or_not_started(old),
                new.to_string(),
                change,
            ]
        });
        output.table(["BROKER", "QUEUE", "OLD", "NEW", "CHANGE"], cells)?;
        let brokers = BTreeSet::from_iter(queues.iter().map(|queue| queue.broker.as_str()));
        let brokers = Vec::from_iter(brokers).join(", ");
        output.line(&match (execute, members.is_empty()) {
            (true, _) => {
                format!("reset group {group} on {brokers}; retries that were pending are still delivered")
            }
            (false, true) => format!("nothing has changed; add --execute to make this change. {UNSEEN}"),
            (false, false) => format!("nothing has changed; {is_busy}"),
        })
    }
}
