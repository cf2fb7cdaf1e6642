//! The Rust client of run.py.

use std::error::Error;
use std::io::{BufWriter, Write, stdout};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rmqcore::{ClientType, Config, Position, PullConsumer, ReceivedMessage};

fn millis(time: Option<SystemTime>) -> String {
    let since_1970 = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_1970.map(|time| time.as_millis().to_string()).unwrap_or_default()
}

fn print(out: &mut impl Write, message: &ReceivedMessage) -> std::io::Result<()> {
    let properties: Vec<_> =
        message.properties().iter().map(|(key, value)| format!("{key}={value}")).collect();
    let fields: [&str; 17] = [
        message.topic(),
        message.broker(),
        &message.queue_id().to_string(),
        &message.queue_offset().to_string(),
        message.message_id(),
        message.tag().unwrap_or_default(),
        &message.keys().join(" "),
        message.message_group().unwrap_or_default(),
        message.lite_topic().unwrap_or_default(),
        &message.priority().map(|priority| priority.to_string()).unwrap_or_default(),
        message.trace_context().unwrap_or_default(),
        message.born_host(),
        &millis(message.born_at()),
        &millis(message.stored_at()),
        &millis(message.deliver_at()),
        &message.delivery_attempt().to_string(),
        &properties.join(","),
    ];
    write!(out, "{}\t", fields.join("\t"))?;
    for byte in message.body().iter() {
        write!(out, "{byte:02x}")?;
    }
    writeln!(out)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let from = UNIX_EPOCH + Duration::from_millis(std::env::var("REPLAY_FROM_MS")?.parse()?);
    let consumer =
        PullConsumer::new(Config::builder(ClientType::PullConsumer).load_env().build()?)?;
    consumer.start().await?;
    consumer.seek_all(Position::Time(from)).await?;

    let mut ends = Vec::new();
    for queue in consumer.assignment()? {
        ends.push((consumer.bounds(&queue).await?.end, queue));
    }
    let mut out = BufWriter::new(stdout());
    for (end, queue) in ends {
        while consumer.position(&queue).await? < end {
            for message in consumer.poll_for(32, Duration::from_millis(100)).await? {
                print(&mut out, &message)?;
            }
        }
    }
    out.flush()?;
    Ok(consumer.close().await?)
}
