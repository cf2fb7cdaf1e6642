//! How long a test waits for the mock cluster: until it has started, and until a producer's first
//! message is stored. It fails if the start takes 50 ms.

use std::time::{Duration, Instant};

use rmqcore::mock::MockCluster;
use rmqcore::{ClientType, Config, Message, Producer};

const ROUNDS: usize = 101;
const MAX_START: Duration = Duration::from_millis(50);

#[tokio::main(flavor = "current_thread")]
async fn main() -> rmqcore::Result<()> {
    let (mut starts, mut sends) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (began, mock) = (Instant::now(), MockCluster::start()?);
        starts.push(began.elapsed());
        let mut config = Config::builder(ClientType::Producer);
        let producer = Producer::new(config.set("endpoints", mock.endpoints()).build()?)?;
        producer.start().await?;
        producer.send(Message::new("orders", "hello")).await?;
        sends.push(began.elapsed());
        producer.close().await?;
    }
    let [start, send] = [starts, sends].map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    println!("Medians: started in {start:.2?}, first message stored in {send:.2?}");
    assert!(start < MAX_START);
    Ok(())
}
