//! `rmqctl send`.

use std::time::{Duration, SystemTime};

use rmqcore::{ClientType, Message, PendingSend, Producer, SendReceipt};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::output::{Failure, Output, Result};
use crate::{flags, signals, sources, stdin_lines};

/// Reads of stdin whose results are not printed yet. The producer's buffer bounds their bytes.
const MAX_UNREPORTED: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// Where to send; without it, the one topic in `topics`
    #[arg(long, short)]
    topic: Option<String>,
    /// The tag of every message
    #[arg(long)]
    tag: Option<String>,
    /// A key that the broker indexes every message by; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property of every message; may be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = sources::Pair)]
    properties: Vec<(String, String)>,
    /// Send FIFO messages of this group
    #[arg(long, value_name = "GROUP", group = "message_type")]
    message_group: Option<String>,
    /// Send delayed messages, each due this long after it is read, as in 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, group = "message_type")]
    delay: Option<Duration>,
    /// Send priority messages; higher comes first
    #[arg(long, value_name = "N", group = "message_type")]
    priority: Option<u32>,
    /// Send lite messages, to this lite topic of the topic
    #[arg(long, value_name = "NAME", group = "message_type")]
    lite_topic: Option<String>,
    /// The kind of client
    #[arg(long = "type", value_name = "TYPE", default_value = "producer",
        value_parser = sources::one_of(&["producer"]))]
    client_type: ClientType,
    #[command(flatten)]
    sources: sources::Args,
}

/// A line's number, and how far its message has come or why it has failed.
type Submitted = (u64, Result<Progress, String>);

enum Progress {
    Buffered(PendingSend),
    Stored(SendReceipt),
}

impl Progress {
    async fn receipt(self) -> Result<SendReceipt, String> {
        match self {
            Self::Buffered(pending) => pending.await.map_err(|error| error.to_string()),
            Self::Stored(receipt) => Ok(receipt),
        }
    }
}

pub async fn run(args: Args, output: Output) -> Result {
    let mut builder = args.sources.builder(args.client_type);
    if let Some(topic) = &args.topic {
        builder.set("topics", topic);
    }
    let config = builder.build()?;
    let topics = config.get("topics")?;
    if topics.is_none_or(|topics| topics.value().is_empty() || topics.value().contains(',')) {
        return Err(Failure::Failed("name exactly one topic, with --topic or in `topics`".into()));
    }
    let producer = Producer::new(config)?;
    let stop = signals::start(&producer).await?;
    let (submitted, results) = mpsc::channel(MAX_UNREPORTED);
    let (read, reported) =
        tokio::join!(submit(&args, &producer, &stop, submitted), report(results, output));
    producer.close().await?;
    read.and(reported)
}

async fn submit(
    args: &Args,
    producer: &Producer,
    stop: &CancellationToken,
    submitted: mpsc::Sender<Vec<Submitted>>,
) -> Result {
    let (mut input, mut number) = (stdin_lines::from_stdin(), 0);
    while !stop.is_cancelled()
        && let Some(lines) = stop.run_until_cancelled(input.recv()).await
    {
        let Some(lines) = lines else { return Ok(()) };
        let mut batch = Vec::with_capacity(lines.len());
        for line in lines.into_iter().take_while(|_| !stop.is_cancelled()) {
            number += 1;
            let progress = match line {
                Ok(body) if body.is_empty() => {
                    tracing::warn!("line {number} is skipped, as a message cannot be empty");
                    continue;
                }
                Ok(body) => (producer.enqueue(args.message(body)).await)
                    .map(Progress::Buffered)
                    .map_err(|error| error.to_string()),
                Err(problem) => Err(problem),
            };
            if args.message_group.is_none() && args.lite_topic.is_none() {
                batch.push((number, progress));
                continue;
            }
            // FIFO messages are sent one at a time, so a queue of them would exceed `send-timeout`.
            let stored = async { progress?.receipt().await.map(Progress::Stored) }.await;
            let has_failed = stored.is_err();
            let _ = submitted.send(vec![(number, stored)]).await;
            if has_failed {
                let why = format!("nothing after line {number} was sent, to keep the order");
                return Err(Failure::Failed(why));
            }
        }
        // The reporter reads until this sender is dropped.
        let _ = submitted.send(batch).await;
    }
    Err(Failure::Failed(format!("interrupted; nothing after line {number} was sent")))
}

/// Sending goes on when stdout fails, so that `rmqctl send | head` loses nothing.
async fn report(mut submitted: mpsc::Receiver<Vec<Submitted>>, output: Output) -> Result {
    let (mut total, mut failed, mut printed) = (0, 0, Ok(()));
    while let Some(batch) = submitted.recv().await {
        let mut results = Vec::with_capacity(batch.len());
        for (number, progress) in batch {
            let result = async { progress?.receipt().await }.await;
            total += 1;
            if let Err(problem) = &result {
                failed += 1;
                Failure::Failed(format!("line {number}: {problem}")).report();
            }
            results.push((number, result));
        }
        printed = printed.and_then(|()| print(&results, output));
    }
    match failed {
        0 => printed,
        _ => Err(Failure::Failed(format!("{failed} of {total} lines were not confirmed"))),
    }
}

fn print(results: &[(u64, Result<SendReceipt, String>)], output: Output) -> Result {
    if !output.json {
        let receipts = results.iter().filter_map(|(_, result)| result.as_ref().ok());
        return output.lines(receipts.map(|receipt| receipt.message_id.as_str()));
    }
    output.json_lines(results.iter().map(|(line, result)| match result {
        Ok(receipt) => json!({
            "line": line,
            "message_id": receipt.message_id,
            "topic": receipt.topic,
            "offset": receipt.offset,
            "recall_handle": receipt.recall_handle,
        }),
        Err(problem) => json!({"line": line, "error": problem}),
    }))
}

impl Args {
    fn message(&self, body: Vec<u8>) -> Message {
        let mut message = Message::new("", body);
        message = self.tag.iter().fold(message, Message::with_tag);
        message = self.keys.iter().fold(message, Message::with_key);
        for (key, value) in &self.properties {
            message = message.with_property(key, value);
        }
        message = self.message_group.iter().fold(message, Message::with_message_group);
        message = self.lite_topic.iter().fold(message, Message::with_lite_topic);
        message = self.priority.into_iter().fold(message, Message::with_priority);
        let due = self.delay.map(|delay| SystemTime::now() + delay);
        due.into_iter().fold(message, Message::with_deliver_at)
    }
}
