//! `rmqctl dlq`: listing a group's dead letters, and sending them again.
//!
//! A dead letter stays in its topic until it expires. What `resend --all` has sent is recorded as
//! the offset of `pull.group` in that topic.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::future::ready;
use std::time::SystemTime;

use indicatif::ProgressBar;
use rmqcore::{
    ClientType, ErrorKind, Message, MessageType, Position, Producer, PullConsumer, ReceivedMessage,
    TransactionResolution,
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::browse::{self, Scan};
use crate::output::{Failure, Output, Result, ignore_closed_output};
use crate::{messages, signals, sources};

const BATCH: u32 = 256;
const SHOWN_CHARACTERS: usize = 60;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a group's dead letters, without consuming them; `resend --all` sends the pending ones
    List {
        /// Exit after this many
        #[arg(long, short = 'n', value_name = "N")]
        count: Option<usize>,
        #[command(flatten)]
        args: Args,
    },
    /// Send copies of dead letters to their original topics, where every group gets them
    Resend {
        /// Message ids, as `dlq list` prints them
        #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
        ids: Vec<String>,
        /// Every dead letter that no earlier `--all` has passed, also one that was resent by its id
        #[arg(long)]
        all: bool,
        /// Send them; without it, only show the plan
        #[arg(long)]
        execute: bool,
        #[command(flatten)]
        args: Args,
    },
}

#[derive(clap::Args)]
pub struct Args {
    /// The consumer group, as `--set group=GROUP`
    #[arg(long, short)]
    group: Option<String>,
    #[command(flatten)]
    sources: sources::Args,
}

struct DeadLetters {
    consumer: PullConsumer,
    group: String,
    stop: CancellationToken,
    output: Output,
}

pub async fn run(command: Command, output: Output) -> Result {
    let (Command::List { args, .. } | Command::Resend { args, .. }) = &command;
    let mut builder = browse::builder(&args.sources, Some(""), args.group.as_deref());
    let config = builder.build()?;
    builder.set("group", browse::required(&config, "pull.group")?).set("pull.start", "beginning");
    let (group, consumer) =
        (browse::required(&config, "group")?, PullConsumer::new(builder.build()?)?);
    let stop = signals::start(&consumer).await?;
    let letters = DeadLetters { consumer, group, stop, output };
    let outcome = letters.run(&command).await;
    letters.consumer.close().await?;
    match letters.consumer.statistics().corrupt {
        0 => outcome,
        _ => outcome.and(Err(Failure::Failed(
            "the dead letters named above are corrupt or too large, and were left out".into(),
        ))),
    }
}

impl DeadLetters {
    async fn run(&self, command: &Command) -> Result {
        let queues = match self.consumer.queues(&format!("%DLQ%{}", self.group)).await {
            Err(error) if error.kind() == ErrorKind::TopicNotFound => {
                tracing::warn!(
                    "group {} does not exist, or has never had a dead letter",
                    self.group
                );
                Vec::new()
            }
            Ok(queues) if queues.is_empty() => {
                return Err(Failure::Failed(format!(
                    "topic %DLQ%{} may not be read; allow it with mqadmin updateTopicPerm -p 6",
                    self.group
                )));
            }
            queues => queues?,
        };
        self.consumer.assign(&queues).await?;
        match command {
            Command::List { count, .. } => self.list(count.unwrap_or(usize::MAX)).await,
            Command::Resend { all: true, execute, args, .. } => {
                self.resend_all(*execute, args).await
            }
            Command::Resend { ids, execute, args, .. } => {
                self.resend_ids(ids, *execute, args).await
            }
        }
    }

    async fn next(&self, scan: &mut Scan<'_>) -> Result<Option<Vec<ReceivedMessage>>> {
        signals::unless_stopped(&self.stop, scan.next(BATCH)).await?
    }

    async fn list(&self, mut wanted: usize) -> Result {
        let mut pending_from = BTreeMap::new();
        for queue in self.consumer.assignment()? {
            pending_from.insert(queue.clone(), self.consumer.position(&queue).await?);
        }
        self.consumer.seek_all(Position::Beginning).await?;
        let mut scan = Scan::new(&self.consumer).await?;
        // A table would have to hold every row first.
        let row = |[stored, id, topic, pending, body]: [&str; 5]| {
            self.output.line(&format!("{stored:24}  {id:34}  {topic:20}  {pending:7}  {body}"))
        };
        if !self.output.json {
            row(["STORED", "ID", "TOPIC", "PENDING", "BODY"])?;
        }
        while wanted > 0
            && let Some(batch) = self.next(&mut scan).await?
        {
            for letter in batch.iter().take(wanted) {
                let is_pending = letter.queue_offset() >= pending_from[&letter.queue()];
                if self.output.json {
                    let mut fields = messages::fields(letter);
                    fields["pending"] = is_pending.into();
                    self.output.json_line(&fields)?;
                    continue;
                }
                let body = String::from_utf8_lossy(letter.body());
                row([
                    &messages::rfc3339(letter.stored_at()).unwrap_or_default(),
                    id_of(letter),
                    letter.original_topic().unwrap_or("-"),
                    if is_pending { "yes" } else { "no" },
                    &String::from_iter(body.chars().take(SHOWN_CHARACTERS)),
                ])?;
            }
            wanted = wanted.saturating_sub(batch.len());
        }
        Ok(())
    }

    /// Nothing is sent unless every id is found.
    async fn resend_ids(&self, ids: &[String], execute: bool, args: &Args) -> Result {
        let (mut missing, mut found) =
            (BTreeSet::from_iter(ids.iter().map(String::as_str)), Vec::new());
        self.consumer.seek_all(Position::Beginning).await?;
        let mut scan = Scan::new(&self.consumer).await?;
        while !missing.is_empty()
            && let Some(batch) = self.next(&mut scan).await?
        {
            found.extend(batch.into_iter().filter(|letter| missing.remove(id_of(letter))));
        }
        if !missing.is_empty() {
            let (group, missing) = (&self.group, Vec::from_iter(missing).join(", "));
            return Err(Failure::Failed(format!(
                "group {group} has no dead letter {missing}; nothing was sent"
            )));
        }
        let mut sender = Sender::start(self, found.len() as u64, execute, args).await?;
        let sent = async {
            for letter in &found {
                sender.send(letter, false).await?;
            }
            Ok(())
        };
        let outcome = sent.await;
        sender.finish(outcome).await
    }

    /// It stops at the present end, since a copy that fails again comes back here.
    async fn resend_all(&self, execute: bool, args: &Args) -> Result {
        let mut scan = Scan::new(&self.consumer).await?;
        let mut sender = Sender::start(self, scan.size, execute, args).await?;
        let sent = async {
            while let Some(batch) = self.next(&mut scan).await? {
                for letter in &batch {
                    sender.send(letter, true).await?;
                }
            }
            Ok(())
        };
        let outcome = sent.await;
        sender.finish(outcome).await
    }
}

fn id_of(letter: &ReceivedMessage) -> &str {
    letter.original_message_id().unwrap_or(letter.message_id())
}

/// Sends copies one at a time, or without `--execute` only counts them.
struct Sender<'a> {
    letters: &'a DeadLetters,
    producer: Option<Producer>,
    progress: ProgressBar,
    by_topic: BTreeMap<String, u64>,
    passed: u64,
}

impl<'a> Sender<'a> {
    async fn start(
        letters: &'a DeadLetters,
        count: u64,
        execute: bool,
        args: &Args,
    ) -> Result<Self> {
        let mut producer = None;
        if execute {
            let config = args.sources.builder(ClientType::Producer).set("topics", "").build()?;
            let started = producer.insert(Producer::new(config)?);
            // A transaction topic needs one. The broker may ask it about the application's messages.
            started.set_transaction_checker(|_| ready(TransactionResolution::Unknown))?;
            started.start().await?;
        }
        Ok(Self {
            letters,
            producer,
            progress: ProgressBar::new(count),
            by_topic: BTreeMap::new(),
            passed: 0,
        })
    }

    /// With `commits`, records the position after each, so that a kill can repeat one at most.
    async fn send(&mut self, letter: &ReceivedMessage, commits: bool) -> Result {
        let (DeadLetters { consumer, stop, output, .. }, id) = (self.letters, id_of(letter));
        let failed = |problem| Failure::Failed(format!("dead letter {id} was not sent: {problem}"));
        signals::unless_stopped(stop, ready(())).await?;
        let Some(topic) = letter.original_topic() else {
            return self.pass(id, "it names no topic");
        };
        let mut copy_id = None;
        if let Some(producer) = &self.producer {
            copy_id = match send_copy(producer, letter, topic).await {
                Err(error) if error.kind() == ErrorKind::TopicNotFound => {
                    return self.pass(id, error);
                }
                sent => Some(sent.map_err(failed)?),
            };
        }
        *self.by_topic.entry(topic.to_owned()).or_default() += 1;
        self.progress.inc(1);
        let Some(copy_id) = copy_id else { return Ok(()) };
        if commits {
            let position = [(letter.queue(), letter.queue_offset() + 1)];
            consumer.commit_offsets(&position).await.map_err(|error| {
                Failure::Failed(format!(
                    "dead letter {id} was sent, but a rerun will send it again: {error}"
                ))
            })?;
        }
        let printed = self.progress.suspend(|| match output.json {
            true => output.json_line(
                &json!({"original_message_id": id, "topic": topic, "message_id": copy_id}),
            ),
            false => output.line(&format!("{id} sent to {topic} as {copy_id}")),
        });
        ignore_closed_output(printed)
    }

    /// One that has no topic to go to must not hold up the rest.
    fn pass(&mut self, id: &str, problem: impl Display) -> Result {
        self.progress.suspend(|| tracing::error!("dead letter {id} was not sent: {problem}"));
        self.passed += 1;
        Ok(())
    }

    async fn finish(self, mut outcome: Result) -> Result {
        if outcome.is_ok() && self.passed > 0 {
            outcome = Err(Failure::Failed(format!(
                "{} dead letters have no topic to go to; once they have, resend them by id",
                self.passed
            )));
        }
        let (DeadLetters { group, output, .. }, executed) = (self.letters, self.producer.is_some());
        self.progress.finish_and_clear();
        if let Some(producer) = &self.producer {
            producer.close().await?;
        }
        let count: u64 = self.by_topic.values().sum();
        let note = format!("every group of a topic gets the copy, not only {group}");
        if output.json {
            let summary = json!({"executed": executed, "count": count, "topics": self.by_topic, "note": note});
            return outcome.and(output.json_line(&summary));
        }
        let topics = Vec::from_iter(
            self.by_topic.iter().map(|(topic, count)| format!("{count} to {topic}")),
        );
        let summary = match (count, executed) {
            (0, _) if outcome.is_err() => return outcome,
            (0, _) => "there is nothing to send".to_owned(),
            (_, true) => format!("sent {}; {note}", topics.join(", ")),
            (_, false) => {
                format!("would send {}; {note}. Add --execute to send", topics.join(", "))
            }
        };
        outcome.and(output.line(&summary))
    }
}

/// The copy has a new id, and is of the kind that its topic takes.
async fn send_copy(
    producer: &Producer,
    letter: &ReceivedMessage,
    topic: &str,
) -> rmqcore::Result<String> {
    let route = producer.route(topic).await?;
    let kinds = &route.queues()[0].message_types;
    let mut copy = Message::new(topic, letter.body().clone());
    copy = letter.tag().into_iter().fold(copy, Message::with_tag);
    copy = letter.keys().iter().filter(|key| !key.is_empty()).fold(copy, Message::with_key);
    copy =
        letter.properties().iter().fold(copy, |copy, (key, value)| copy.with_property(key, value));
    copy = letter.trace_context().into_iter().fold(copy, Message::with_trace_context);
    copy = letter.message_group().into_iter().fold(copy, Message::with_message_group);
    copy = letter.lite_topic().into_iter().fold(copy, Message::with_lite_topic);
    copy = letter.priority().into_iter().fold(copy, Message::with_priority);
    let receipt = match kinds[..] {
        [MessageType::Delay] => producer.send(copy.with_deliver_at(SystemTime::now())).await?,
        [MessageType::Transaction] => {
            let transaction = producer.send_in_transaction(copy).await?;
            let receipt = transaction.receipt().clone();
            transaction.commit().await.map(|()| receipt)?
        }
        _ => producer.send(copy).await?,
    };
    Ok(receipt.message_id)
}
