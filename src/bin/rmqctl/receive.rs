//! `rmqctl receive`.

use std::time::Duration;

use futures_util::future::join_all;
use rmqcore::{ClientType, ReceivedMessage, SimpleConsumer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::messages::print;
use crate::output::{Failure, Output, Result};
use crate::platform::stdout_pipe;
use crate::{signals, sources};

/// The most that a stock server gives in one poll.
const BATCH: u32 = 32;
/// Keeps `await-duration=0` from becoming a busy loop.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(50);
/// Messages that wait for the reader are renewed this often, well inside the proxy's minimum of 10 s.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(4);
const RENEWED_FOR: Duration = Duration::from_secs(30);
/// After a signal, how long the reader has to take what is being written.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Exit after this many messages; without it, run until interrupted
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Consume only this topic, whatever the configuration subscribes to
    #[arg(long, short)]
    topic: Option<String>,
    /// The consumer group, as `--set group=GROUP`
    #[arg(long, short)]
    group: Option<String>,
    /// On a pipe, acknowledge up to 32 lines as soon as they are written: faster, but lines that
    /// the reader leaves unread are lost
    #[arg(long)]
    batch: bool,
    /// Both kinds read the same options, and either connects as a simple consumer
    #[arg(long = "type", value_name = "TYPE", default_value = "simple-consumer",
        value_parser = sources::one_of(&["simple-consumer", "push-consumer"]))]
    _client_type: ClientType,
    #[command(flatten)]
    sources: sources::Args,
}

pub async fn run(args: Args, output: Output) -> Result {
    // A push consumer would fetch ahead, and so take messages that are never printed.
    let (topic, group) = (args.topic.as_deref(), args.group.as_deref());
    let builder = args.sources.consumer(ClientType::SimpleConsumer, topic, group);
    let consumer = SimpleConsumer::new(builder.build()?)?;
    let stop = signals::start(&consumer).await?;
    let waits_for_reader = stdout_pipe::is_stdout() && !args.batch;
    let printer = Printer { consumer: &consumer, stop: &stop, output, waits_for_reader };
    let outcome = printer.run(args.count.unwrap_or(u64::MAX)).await;
    consumer.close().await?;
    outcome
}

struct Printer<'a> {
    consumer: &'a SimpleConsumer,
    stop: &'a CancellationToken,
    output: Output,
    /// Whether a line counts as delivered only once it has been read from the pipe.
    waits_for_reader: bool,
}

impl Printer<'_> {
    async fn run(&self, mut wanted: u64) -> Result {
        let batch = if self.waits_for_reader { 1 } else { BATCH };
        while wanted > 0 {
            let received = tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                () = stdout_pipe::reader_leaves() => break,
                received = self.consumer.receive(wanted.min(batch.into()) as u32) => received,
            };
            let messages = match received {
                Err(refusal) if !refusal.is_retriable() => return Err(refusal.into()),
                // The core logs an outage, and reconnects.
                received => received.unwrap_or_default(),
            };
            if messages.is_empty() {
                sleep(PAUSE_WHEN_EMPTY).await;
                continue;
            }
            let (count, printed) = self.deliver(&messages).await;
            let (done, unseen) = messages.split_at(count);
            // Acks go first: in a FIFO group, a release also redelivers the unacknowledged
            // messages.
            let acknowledged = acknowledge(self.consumer, done).await;
            join_all(unseen.iter().map(|message| self.consumer.release(message))).await;
            acknowledged.and(printed)?;
            wanted -= count as u64;
        }
        Ok(())
    }

    /// How many of `messages` were delivered. All stay invisible for as long as that takes.
    async fn deliver(&self, messages: &[ReceivedMessage]) -> (usize, Result) {
        let (mut results, mut count) = (self.start_writing(messages.to_vec()), 0);
        let mut renew_at = Instant::now() + RENEWAL_INTERVAL;
        let mut grace = std::pin::pin!(async {
            self.stop.cancelled().await;
            sleep(SHUTDOWN_GRACE).await;
        });
        loop {
            tokio::select! {
                biased;
                result = results.recv() => match result {
                    Some(Ok(())) => count += 1,
                    ended => return (count, ended.unwrap_or(Ok(()))),
                },
                () = &mut grace => return (count, Ok(())),
                () = sleep_until(renew_at) => {
                    renew_at = Instant::now() + RENEWAL_INTERVAL;
                    // A renewal that fails shows as a failed acknowledgement.
                    let renew = |it| self.consumer.change_invisible_duration(it, RENEWED_FOR);
                    join_all(messages.iter().map(renew)).await;
                }
            }
        }
    }

    /// Gives each line's result. A thread of its own can stay blocked without holding up the exit.
    fn start_writing(&self, messages: Vec<ReceivedMessage>) -> mpsc::Receiver<Result> {
        let (sender, results) = mpsc::channel(messages.len());
        let Self { output, waits_for_reader, .. } = *self;
        let taken =
            move |()| if waits_for_reader { stdout_pipe::wait_until_empty() } else { Ok(()) };
        std::thread::spawn(move || {
            for message in &messages {
                let result = print(message, output).and_then(taken);
                let has_failed = result.is_err();
                if sender.try_send(result).is_err() || has_failed {
                    break;
                }
            }
        });
        results
    }
}

async fn acknowledge(consumer: &SimpleConsumer, messages: &[ReceivedMessage]) -> Result {
    let results = messages.iter().zip(consumer.ack_many(messages).await);
    let problems = Vec::from_iter(results.filter_map(|(message, result)| {
        let (id, error) = (message.message_id(), result.err()?);
        Some(format!("message {id} was printed, but may be delivered again: {error}"))
    }));
    if problems.is_empty() { Ok(()) } else { Err(Failure::Failed(problems.join("\n"))) }
}
