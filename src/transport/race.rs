//! Tries several addresses in a staggered race, as RFC 8305 does, so that a silent one costs a
//! moment and not a whole timeout.

use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::timeout;

/// The head start of one connection attempt over the next.
pub(crate) const STAGGER: Duration = Duration::from_millis(250);

/// The first success among `attempts`, which drops the others. Each begins `stagger` after the one
/// before it, or as soon as one fails. `failed` hears of each failure as it comes.
pub(crate) async fn race<T, E, F: Future<Output = Result<T, E>>>(
    attempts: Vec<F>,
    stagger: Duration,
    mut failed: impl FnMut(E),
) -> Option<T> {
    let mut running = FuturesUnordered::new();
    for attempt in attempts {
        running.push(attempt);
        match timeout(stagger, running.next()).await {
            Ok(Some(Ok(won))) => return Some(won),
            Ok(Some(Err(error))) => failed(error),
            Ok(None) | Err(_) => {}
        }
    }
    loop {
        match running.next().await? {
            Ok(won) => return Some(won),
            Err(error) => failed(error),
        }
    }
}
