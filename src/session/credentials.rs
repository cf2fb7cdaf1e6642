//! Short-lived credentials from the application's provider.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::client::Client;
use super::retry::RetryDelay;
use crate::config::format_duration;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::lock;

/// The provider is asked no more often than this, however the server or the lifetimes behave.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// It is asked at least this often, also for credentials with no stated lifetime.
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

/// Asks the provider, if there is one, and returns how long its answer is good for.
pub(super) async fn refresh(client: &Client) -> Result<Duration> {
    let Some(provider) = lock(&client.callbacks).credentials.clone() else {
        return Ok(MAX_INTERVAL);
    };
    let limit = client.config().options().callback_timeout;
    let provided = match provider.call((), limit).await {
        Some(Ok(provided)) => provided,
        Some(Err(reason)) => {
            let message = format!("the credential provider failed: {}", printable(&reason));
            return Err(Error::new(ErrorKind::Unauthorized, message));
        }
        None => {
            let message = format!(
                "the credential provider gave no answer in {} (`callback-timeout`)",
                format_duration(limit)
            );
            return Err(Error::new(ErrorKind::Timeout, message));
        }
    };
    // Credentials that cannot be put in a header must not replace ones that can.
    let signed = client.identity.headers(Some(&provided.credentials));
    signed.map_err(|error| error.context("the credential provider's answer"))?;
    client.provided_credentials.store(Some(Arc::new(provided.credentials)));
    client.notify_changed();
    Ok(provided.lifetime.map_or(MAX_INTERVAL, |lifetime| (lifetime / 4 * 3).min(MAX_INTERVAL)))
}

pub(super) async fn keep_fresh(client: Arc<Client>, mut good_for: Duration) {
    // Grows while the server keeps refusing what the provider gives.
    let mut refusals = RetryDelay::default();
    loop {
        let refused = async {
            sleep(MIN_INTERVAL).await;
            client.credentials_wanted.notified().await;
            refusals.wait().await;
        };
        if timeout(good_for.max(MIN_INTERVAL), refused).await.is_err() {
            refusals = RetryDelay::default();
        }
        let mut failures = RetryDelay::default();
        good_for = loop {
            match refresh(&client).await {
                Ok(good_for) => break good_for,
                Err(error) if failures.is_fresh() => {
                    client.reporter.warn(format_args!("{error}; keeping the last credentials"))
                }
                Err(_) => {}
            }
            failures.wait().await;
        };
    }
}
