//! Reads the driver's commands, and has a client carry them out.

use std::time::Duration;

use tokio::runtime::Runtime;

use crate::Result;

pub struct Job<'a> {
    pub count: usize,
    pub topic: &'a str,
    pub group: &'a str,
}

pub type Latencies = Vec<Duration>;

pub trait Client {
    async fn send(&mut self, job: Job<'_>) -> Result<Latencies>;
    async fn flight(&mut self, job: Job<'_>) -> Result<Latencies>;
    async fn fifo(&mut self, _: Job<'_>) -> Result<Latencies> {
        Err("this client sends no FIFO messages".into())
    }
    async fn receive(&mut self, job: Job<'_>) -> Result<Latencies>;
    /// Starts a consumer whose listener says `first` and `done`.
    async fn push(&mut self, job: Job<'_>) -> Result;
}

pub fn serve(runtime: &Runtime, mut client: impl Client) -> Result {
    let mut latencies = Latencies::new();
    println!("ready");
    for line in std::io::stdin().lines() {
        let line = line?;
        let [work, count, topic, group] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err(format!("expected WORK COUNT TOPIC GROUP, not {line:?}").into());
        };
        let job = Job { count: count.parse()?, topic, group };
        latencies = match work {
            "send" => runtime.block_on(client.send(job))?,
            "flight" => runtime.block_on(client.flight(job))?,
            "fifo" => runtime.block_on(client.fifo(job))?,
            "receive" => runtime.block_on(client.receive(job))?,
            "push" => {
                runtime.block_on(client.push(job))?;
                continue;
            }
            "latency" => {
                latencies.sort_unstable();
                let at = |percent: usize| latencies[latencies.len() * percent / 100].as_nanos();
                println!("{} {}", at(50), at(99));
                continue;
            }
            _ => return Err(format!("unknown work {work:?}").into()),
        };
        println!("done");
    }
    Ok(())
}
