//! Signals, for the commands that run until they are stopped.

use std::time::Duration;

use futures_util::StreamExt;
use rmqcore::Session;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::output::{Failure, Result};
use crate::platform::{self, Signals};

/// `timeout` signals a command and then its process group, and `sudo` relays what a terminal has
/// sent already. Signals this close together are one request.
const ECHO_TIME: Duration = Duration::from_millis(500);

pub fn catch(signals: fn() -> std::io::Result<Signals>) -> Result<Signals> {
    signals().map_err(|cause| Failure::Failed(format!("cannot catch signals: {cause}")))
}

/// A token that SIGINT or SIGTERM cancels. A second signal ends the process, even while a write to
/// stdout is blocked.
pub fn watch() -> Result<CancellationToken> {
    let mut requests = catch(platform::requests_to_stop)?;
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        let mut first = None;
        loop {
            requests.next().await;
            trigger.cancel();
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO_TIME {
                break;
            }
        }
        Failure::Failed("stopped by a second signal before the close ended".into()).report();
        std::process::exit(1);
    });
    Ok(stop)
}

/// Starts `session`, and returns the token of [`watch`].
pub async fn start(session: &Session) -> Result<CancellationToken> {
    let stop = watch()?;
    match stop.run_until_cancelled(session.start()).await {
        Some(started) => Ok(started.map(|()| stop)?),
        None => Err(Failure::Failed("interrupted during start-up".into())),
    }
}

/// Fails once `stop` is cancelled, even if `work` is ready too.
pub async fn unless_stopped<T>(
    stop: &CancellationToken,
    work: impl Future<Output = T>,
) -> Result<T> {
    let done = stop.run_until_cancelled(work).await.filter(|_| !stop.is_cancelled());
    done.ok_or_else(|| Failure::Failed("interrupted".into()))
}
