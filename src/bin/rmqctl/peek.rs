//! `rmqctl peek`.

use rmqcore::{Position, PullConsumer};

use crate::browse::{self, Scan};
use crate::output::{Output, Result};
use crate::platform::stdout_pipe;
use crate::{flags, messages, signals, sources};

const BATCH: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Read only this topic, whatever the configuration subscribes to
    #[arg(long, short)]
    topic: Option<String>,
    /// Where to start: beginning, end, committed, a time such as 2026-01-31T09:00:00Z, or an age
    /// such as 15m
    #[arg(long, value_name = "POSITION", default_value = "beginning", value_parser = start)]
    from: Position,
    /// Exit after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Wait for new messages, instead of stopping at the end
    #[arg(long)]
    follow: bool,
    /// The group whose offsets `--from committed` reads; nothing of it changes
    #[arg(long, short)]
    group: Option<String>,
    #[command(flatten)]
    sources: sources::Args,
}

fn start(text: &str) -> Result<Position, &'static str> {
    if text == "committed" { Ok(Position::Committed) } else { flags::position(text) }
}

pub async fn run(args: Args, output: Output) -> Result {
    let config =
        browse::builder(&args.sources, args.topic.as_deref(), args.group.as_deref()).build()?;
    if args.from == Position::Committed {
        browse::required(&config, "group")?;
    }
    let consumer = PullConsumer::new(config)?;
    let stop = signals::start(&consumer).await?;
    let outcome = tokio::select! {
        () = stop.cancelled() => Ok(()),
        () = stdout_pipe::reader_leaves() => Ok(()),
        outcome = print(&consumer, &args, output) => outcome,
    };
    consumer.close().await?;
    outcome
}

async fn print(consumer: &PullConsumer, args: &Args, output: Output) -> Result {
    consumer.seek_all(args.from).await?;
    let mut scan = if args.follow { None } else { Some(Scan::new(consumer).await?) };
    let mut wanted = args.count.unwrap_or(u64::MAX);
    while wanted > 0 {
        let max = wanted.min(BATCH) as u32;
        let batch = match &mut scan {
            Some(scan) => scan.next(max).await?,
            None => match browse::poll(consumer, max).await {
                Err(refusal) if !refusal.is_retriable() => return Err(refusal.into()),
                // The core logs an outage, and reconnects.
                polled => Some(polled.unwrap_or_default()),
            },
        };
        let Some(batch) = batch else { break };
        batch.iter().try_for_each(|message| messages::print(message, output))?;
        wanted -= batch.len() as u64;
        // A backlog that is always ready must not keep a signal from being seen.
        tokio::task::yield_now().await;
    }
    Ok(())
}
