//! The time from an operator's command until 100 and 1,000 clients have applied it, their check of
//! the value included. It fails if that grows much faster than the number of clients.

#[allow(dead_code)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use rmqcore::wire::v1::SetOverrideRequest;
use rmqcore::wire::v1::client_outcome::State;
use tempfile::TempDir;

use crate::support::PATIENCE;
use crate::support::app::{App, RATE};
use crate::support::rmqctl::GatewayProcess;

const SIZES: [usize; 2] = [100, 1_000];
const ROUNDS: usize = 9;
/// A cost in proportion to the square would grow tenfold; colder caches and noise stay below this.
const MAX_GROWTH_PER_CLIENT: f64 = 2.0;

/// A gateway process with its state on disk, and real clients that each have a connection.
struct Setup {
    apps: Vec<App>,
    gateway: GatewayProcess,
    _state: TempDir,
}

impl Setup {
    async fn start(size: usize) -> Self {
        let state = TempDir::new().unwrap();
        let command = GatewayProcess::command(&["--state", state.path().to_str().unwrap()]);
        let gateway = GatewayProcess::start(command).await;
        let apps = stream::iter(0..size).map(|_| App::start(gateway.listen, &[]));
        Self { apps: apps.buffer_unordered(16).collect().await, gateway, _state: state }
    }

    async fn change(&self, round: usize) -> Duration {
        let (value, wait) = (format!("{}", 100 + round), PATIENCE.try_into().ok());
        let request = SetOverrideRequest {
            key: RATE.into(),
            value: value.clone(),
            wait,
            ..Default::default()
        };
        let mut admin = support::admin(self.gateway.admin).await;
        let began = Instant::now();
        let clients = admin.set_override(request).await.unwrap().into_inner().clients;
        let taken = began.elapsed();
        let applied = clients.iter().filter(|client| client.state() == State::Applied);
        assert_eq!(applied.count(), self.apps.len());
        assert!(self.apps.iter().all(|app| app.heard().last() == Some(&value)));
        taken
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let setups = [Setup::start(SIZES[0]).await, Setup::start(SIZES[1]).await];
    let mut samples = [[0.0; ROUNDS]; 2];
    for round in 0..ROUNDS {
        for (setup, samples) in setups.iter().zip(&mut samples) {
            samples[round] = setup.change(round).await.as_secs_f64() * 1e3;
        }
    }
    println!("clients  median ms  worst ms  µs per client");
    let per_client = [0, 1].map(|at| {
        samples[at].sort_by(f64::total_cmp);
        let (size, median, worst) = (SIZES[at], samples[at][ROUNDS / 2], samples[at][ROUNDS - 1]);
        let micros = median * 1e3 / size as f64;
        println!("{size:7}{median:11.1}{worst:10.1}{micros:15.1}");
        micros
    });
    let growth = per_client[1] / per_client[0];
    println!("the time per client grows {growth:.2}x; the limit is {MAX_GROWTH_PER_CLIENT}x");
    if growth < MAX_GROWTH_PER_CLIENT { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
