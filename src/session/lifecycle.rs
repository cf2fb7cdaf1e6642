//! Start-up and close, each under one deadline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

use super::client::{Phase, invalid_state};
use super::{
    Client, Event, Link, RetryDelay, Route, Run, control, credentials, export, routes, supervisor,
};
use crate::config::{Config, LogLevel, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::settings;
use crate::wire::v2;

/// The end of a close is kept for telling the server: this much, or a quarter of a short one.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

pub(super) async fn start(client: Arc<Client>) -> Result<()> {
    let run = Run::new(client.clone());
    match advance(&client, |phase| {
        matches!(phase, Phase::Idle).then(|| Phase::Starting(run.clone()))
    }) {
        Phase::Idle => {}
        Phase::Running(_) => return Ok(()),
        Phase::Starting(_) => return Err(invalid_state("the client is already starting")),
        Phase::Closing(_) | Phase::Closed => return Err(Error::closed()),
    }
    let _unless_started = Abandon(&run);
    let config = client.config();
    config.notices().iter().for_each(|notice| client.reporter.log(LogLevel::Info, notice));
    config.warnings().iter().for_each(|warning| client.reporter.warn(warning));
    let deadline = Instant::now() + config.options().startup_timeout;
    if let Err(error) = run.until_stopped(connect(&run, &config, deadline)).await {
        // Otherwise the proxy would list this client for two more minutes.
        let _ = timeout_at(deadline.min(Instant::now() + FAREWELL_TIME), say_farewell(&run)).await;
        return Err(match error.is_retriable() {
            true => error.context(format_args!(
                "start-up gave up after {} (`startup-timeout`)",
                format_duration(config.options().startup_timeout)
            )),
            false => error.context("start-up failed"),
        });
    }
    let Phase::Starting(_) = advance(&client, |phase| {
        matches!(phase, Phase::Starting(_)).then(|| Phase::Running(run.clone()))
    }) else {
        return Err(Error::closed());
    };
    run.spawn_lasting(routes::keep_fresh);
    run.spawn_lasting(export::keep_exporting);
    run.spawn_lasting(|run| async move { run.client.dynamic.watch_files().await });
    client.reporter.emit(Event::Ready { client_id: client.identity.client_id().to_owned() });
    Ok(())
}

/// Undoes a start that failed or was cancelled.
struct Abandon<'a>(&'a Run);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        if let Phase::Starting(run) = advance(&self.0.client, |phase| {
            matches!(phase, Phase::Starting(_)).then_some(Phase::Idle)
        }) {
            run.stop();
        }
    }
}

/// Moves to the phase that `next` gives, if any, and returns the one before.
fn advance(client: &Client, next: impl FnOnce(&Phase) -> Option<Phase>) -> Phase {
    let mut before = Phase::Closed;
    client.phase.send_if_modified(|phase| {
        before = phase.clone();
        next(phase).map(|next| *phase = next).is_some()
    });
    before
}

async fn connect(run: &Arc<Run>, config: &Config, deadline: Instant) -> Result<()> {
    let client = &run.client;
    let silent = || Error::new(ErrorKind::Timeout, "the credential provider gave no answer");
    let good_for = match timeout_at(deadline, credentials::refresh(client))
        .await
        .unwrap_or_else(|_| Err(silent()))
    {
        Ok(good_for) => good_for,
        // The configured ones serve until the provider answers.
        Err(_) if client.credentials(config).is_some() => Duration::ZERO,
        Err(error) => return Err(error.permanent()),
    };
    // This answers any earlier request for credentials.
    let _ = client.credentials_wanted.notified().now_or_never();
    run.spawn_lasting(move |run| credentials::keep_fresh(run.client.clone(), good_for));

    let access = &run.links.access;
    supervisor::start(run, access);
    timeout_at(deadline, access.ready()).await.unwrap_or_else(|_| Err(access.last_error()))?;

    let prepare = |topic: String| async move {
        let route = fetch_route(run, config, &topic, deadline).await?;
        reach(&route, config, deadline).await
    };
    let topics = stream::iter(routes::configured_topics(config)).map(Ok);
    topics.try_for_each_concurrent(routes::CONCURRENT_QUERIES, prepare).await?;
    // Last, so that a gateway lists no client that the cluster refuses.
    control::start(run, deadline).await;
    Ok(())
}

async fn fetch_route(
    run: &Arc<Run>,
    config: &Config,
    topic: &str,
    deadline: Instant,
) -> Result<Arc<Route>> {
    let silence = format!(
        "fetching the route of topic {topic}: no reply from {}",
        config.options().endpoints
    );
    let mut last_error = Error::new(ErrorKind::Timeout, silence);
    let attempts = async {
        let mut delay = RetryDelay::default();
        loop {
            match routes::fetch(run, config, topic).await {
                Err(error) if error.is_retriable() => last_error = error,
                settled => return settled,
            }
            delay.wait().await;
        }
    };
    timeout_at(deadline, attempts).await.unwrap_or(Err(last_error))
}

/// One live proxy for the topic is enough; the others keep trying in the background.
async fn reach(route: &Route, config: &Config, deadline: Instant) -> Result<()> {
    let links: BTreeMap<_, _> = route.links().map(|link| (link.key(), link)).collect();
    let Some(first) = links.values().next() else { return Ok(()) };
    let error = match timeout_at(deadline, Link::any_ready(route.links())).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(refusal)) => refusal,
        Err(_) => first.last_error(),
    };
    let advertised = links.keys().copied().collect::<Vec<_>>().join(" and ");
    Err(error
        .context(format_args!(
            "{} answers, but advertises {advertised} for topic {}",
            config.options().endpoints,
            route.topic()
        ))
        .hint("behind NAT or Docker, set use-route-endpoints=false to use `endpoints` alone"))
}

/// New work is refused from this call on, whenever the future is polled.
pub(super) fn close(client: Arc<Client>) -> impl Future<Output = Result<()>> {
    let next = |phase: &Phase| match phase {
        Phase::Starting(run) | Phase::Running(run) => Some(Phase::Closing(run.clone())),
        _ => None,
    };
    let before = advance(&client, next);
    finish_close(client, before)
}

async fn finish_close(client: Arc<Client>, before: Phase) -> Result<()> {
    let limit = client.config().options().close_timeout;
    let deadline = Instant::now() + limit;
    match before {
        Phase::Idle | Phase::Closed => {}
        Phase::Closing(_) => {
            let _ = timeout(
                limit,
                client.phase.subscribe().wait_for(|phase| matches!(phase, Phase::Closed)),
            )
            .await;
        }
        Phase::Starting(run) | Phase::Running(run) => {
            if let Some(role) = client.role.get().and_then(|role| role.upgrade()) {
                let drain = role.drain(run.clone(), deadline - FAREWELL_TIME.min(limit / 4));
                if let Err(error) = run.until_stopped(drain).await {
                    client.close_error.get_or_init(|| error);
                }
            }
            let _ = timeout_at(deadline, run.until_stopped(say_farewell(&run).map(Ok))).await;
            client.abort();
            // Sends that were given up complete as their tasks end, and must do so before the close.
            run.ended().await;
        }
    }
    client.abort();
    client.close_error.get().cloned().map_or(Ok(()), Err)
}

/// The links retire first, since Settings sent after the notice would register the client again.
async fn say_farewell(run: &Run) {
    let links = run.links.all();
    let connections: Vec<_> = links.iter().filter_map(|link| link.connection()).collect();
    // A gateway beside the cluster needs no notice: it forgets a client whose stream ends.
    links.iter().chain([run.links.gateway()]).for_each(|link| link.retire());
    let config = run.client.config();
    let request = v2::NotifyClientTerminationRequest { group: settings::group(config.options()) };
    let notices = connections.iter().map(|connection| async {
        connection
            .call(run.client.headers(&config)?, &request, config.options().request_timeout)
            .await
    });
    // A proxy that misses the notice forgets the client by itself, so failures are of no use.
    join_all(notices).await;
    if !connections.is_empty() {
        join_all(links.iter().map(|link| link.ended.cancelled())).await;
    }
}
