//! SIGINT and SIGTERM, for the commands that run until they are stopped.

use rmqcore::Session;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Outcome};

/// A token that the first signal cancels. A second signal ends the process, even while a write to
/// stdout is blocked.
pub fn watch() -> Outcome<CancellationToken> {
    let watch =
        |kind| signal(kind).map_err(|e| Failure::Failed(format!("cannot catch signals: {e}")));
    let (mut terminate, mut interrupt) =
        (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        trigger.cancel();
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        Failure::Failed("stopped by a second signal before the close ended".into()).report();
        std::process::exit(1);
    });
    Ok(stop)
}

/// Starts `session`, and returns the token of [`watch`].
pub async fn start(session: &Session) -> Outcome<CancellationToken> {
    let stop = watch()?;
    match stop.run_until_cancelled(session.start()).await {
        Some(started) => Ok(started.map(|()| stop)?),
        None => Err(Failure::Failed("interrupted during start-up".into())),
    }
}
