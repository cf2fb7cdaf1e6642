//! Whether a client can do its work now, for a readiness probe.

use std::time::Duration;

use super::cluster::Cluster;
use crate::error::Result;

/// For how long a failed send, poll or pull counts.
const RECENT: Duration = Duration::from_secs(10);

/// The levels that health checks commonly have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthStatus {
    /// It is connected, and nothing has failed lately.
    Healthy = 1,
    /// It reaches only some proxies, or a send, poll or pull has failed in the last ten seconds.
    Degraded = 2,
    /// It has not started, is closing or closed, or reaches no proxy.
    Unhealthy = 3,
}

/// What [`Session::health`](super::Session::health) gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The level.
    pub status: HealthStatus,
    /// Why, unless it is healthy.
    pub reason: String,
}

impl Health {
    pub(super) fn of(running: Result<&Cluster>) -> Self {
        let (status, cause) = match running {
            Err(error) => (HealthStatus::Unhealthy, Some(error)),
            Ok(cluster) => {
                let links = cluster.links.all();
                let down = links.iter().find(|link| !link.is_ready()).map(|link| link.last_error());
                let last_failure = cluster.client.last_failure.load();
                let failed = last_failure.as_deref().filter(|(at, _)| at.elapsed() < RECENT);
                match down.or(failed.map(|(_, error)| error.clone())) {
                    None => (HealthStatus::Healthy, None),
                    cause if links.iter().any(|link| link.is_ready()) => {
                        (HealthStatus::Degraded, cause)
                    }
                    cause => (HealthStatus::Unhealthy, cause),
                }
            }
        };
        Self { status, reason: cause.map(|it| it.message().to_owned()).unwrap_or_default() }
    }
}
