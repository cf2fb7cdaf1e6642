//! `rmqctl receive`.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use rmqcore::{ClientType, ReceivedMessage, SimpleConsumer};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::{interrupt, sources};

/// The most that a stock server gives in one poll.
const BATCH: u32 = 32;
/// Keeps `await-duration=0` from becoming a busy loop.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Exit after this many messages; without it, run until interrupted
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// The topic to subscribe to, as `--set topic=TOPIC`
    #[arg(long, short)]
    topic: Option<String>,
    /// The consumer group, as `--set group=GROUP`
    #[arg(long, short)]
    group: Option<String>,
    /// Both kinds read the same options, and either connects as a simple consumer
    #[arg(long = "type", value_name = "TYPE", default_value = "simple-consumer",
        value_parser = sources::one_of(&["simple-consumer", "push-consumer"]))]
    _client_type: ClientType,
    #[command(flatten)]
    sources: sources::Args,
}

pub async fn run(args: Args, output: Output) -> Outcome {
    // A push consumer would fetch ahead, and so take messages that are never printed.
    let mut builder = args.sources.builder(ClientType::SimpleConsumer);
    for (key, value) in [("topic", args.topic), ("group", args.group)] {
        if let Some(value) = value {
            builder.set(key, value);
        }
    }
    let consumer = SimpleConsumer::new(builder.build()?)?;
    let stop = interrupt::start(&consumer).await?;
    let outcome = print_messages(&consumer, args.count.unwrap_or(u64::MAX), &stop, output).await;
    consumer.close().await?;
    outcome
}

async fn print_messages(
    consumer: &SimpleConsumer,
    mut wanted: u64,
    stop: &CancellationToken,
    output: Output,
) -> Outcome {
    while wanted > 0 && !stop.is_cancelled() {
        let max = u32::try_from(wanted).unwrap_or(BATCH).min(BATCH);
        let messages = match stop.run_until_cancelled(consumer.receive(max)).await {
            Some(Ok(messages)) => messages,
            Some(Err(refusal)) if !refusal.is_retriable() => return Err(refusal.into()),
            // The core logs an outage, and redials.
            Some(Err(_)) | None => Vec::new(),
        };
        if messages.is_empty() {
            tokio::time::sleep(PAUSE_WHEN_EMPTY).await;
            continue;
        }
        let mut written = 0;
        let printed = messages.iter().try_for_each(|m| print(m, output).map(|()| written += 1));
        let (done, unseen) = messages.split_at(written);
        // One that cannot be handed back reappears when its invisible time is up.
        join_all(unseen.iter().map(|m| consumer.change_invisible_duration(m, Duration::ZERO)))
            .await;
        acknowledge(consumer, done).await?;
        printed?;
        wanted -= written as u64;
    }
    Ok(())
}

async fn acknowledge(consumer: &SimpleConsumer, messages: &[ReceivedMessage]) -> Outcome {
    let results = messages.iter().zip(consumer.ack_many(messages).await);
    let problems = Vec::from_iter(results.filter_map(|(message, result)| {
        let (id, error) = (message.message_id(), result.err()?);
        Some(format!("message {id} was printed, but may be delivered again: {error}"))
    }));
    if problems.is_empty() { Ok(()) } else { Err(Failure::Failed(problems.join("\n"))) }
}

fn print(message: &ReceivedMessage, output: Output) -> Outcome {
    match output.json {
        true => output.json_line(&fields(message)),
        false => output.line(&String::from_utf8_lossy(message.body())),
    }
}

fn fields(message: &ReceivedMessage) -> Value {
    let time = |time: Option<SystemTime>| Some(jiff::Timestamp::try_from(time?).ok()?.to_string());
    json!({
        "message_id": message.message_id(),
        "topic": message.topic(),
        "body": String::from_utf8_lossy(message.body()),
        "body_base64": BASE64_STANDARD.encode(message.body()),
        "tag": message.tag(),
        "keys": message.keys(),
        "properties": message.properties(),
        "message_group": message.message_group(),
        "trace_context": message.trace_context(),
        "priority": message.priority(),
        "deliver_at": time(message.deliver_at()),
        "born_at": time(message.born_at()),
        "born_host": message.born_host(),
        "delivery_attempt": message.delivery_attempt(),
        "queue_id": message.queue_id(),
        "queue_offset": message.queue_offset(),
    })
}
