//! Tells the brokers which lite topics a consumer subscribes to.
//!
//! They keep the set in memory, and lose it when they restart or when the proxy sees the client's
//! Telemetry stream break. The proxy may see that late, after the client has reconnected. So the
//! full set is sent after anything that hints at a loss, a few more times, and then periodically.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;

use super::cluster::Cluster;
use super::retry::RetryDelay;
use crate::config::names::check_lite_topic;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Position;
use crate::runtime::lock;
use crate::settings::{self, resource};
use crate::wire::v2::offset_option::{OffsetType, Policy};
use crate::wire::v2::{self, Code, LiteSubscriptionAction as Action};

/// The pause between resends doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LAST_PAUSE: Duration = Duration::from_secs(30);
const MIN_PAUSE: Duration = Duration::from_millis(200);

async fn send(
    cluster: &Cluster,
    action: Action,
    names: Vec<String>,
    start: Option<OffsetType>,
) -> Result<()> {
    let config = cluster.config();
    let parent = config.options().subscriptions.keys().next();
    let request = v2::SyncLiteSubscriptionRequest {
        action: action.into(),
        topic: parent.map(|parent| resource(config.options(), parent)),
        group: settings::group(&config),
        lite_topic_set: names,
        version: None,
        offset_option: start.map(|start| v2::OffsetOption { offset_type: Some(start) }),
    };
    let reply = cluster.call(&cluster.links.any(), &config, &request).await;
    reply.map(drop).map_err(|error| match error.context("changing the lite subscriptions") {
        error if error.message().contains("not supported for this group") => {
            error.hint("a wildcard group gets every lite topic without subscribing").permanent()
        }
        error => error,
    })
}

async fn send_all(cluster: &Cluster, is_in_doubt: &mut bool) -> Result<()> {
    let outcome = send(cluster, Action::CompleteAdd, cluster.client.lite.list(), None).await;
    *is_in_doubt = outcome.is_err();
    outcome
}

/// Only the client enforces the group's quota exactly.
fn check_quota(cluster: &Cluster, count: usize) -> Result<()> {
    let quota = cluster.client.server().lite_subscription_quota;
    if count <= quota as usize {
        return Ok(());
    }
    let problem = format!("a consumer of this group may have {quota} lite topics, not {count}");
    Err(Error::new(ErrorKind::Rejected, problem)
        .hint("raise the group's lite.sub.client.quota")
        .with_rocketmq_code(Code::LiteSubscriptionQuotaExceeded.into()))
}

/// In an exclusive group only an addition evicts the last subscriber. It would evict this client
/// too if it had the name already, so each attempt starts from an empty set.
pub(super) async fn start(cluster: &Cluster) -> Result<()> {
    let names = cluster.client.lite.list();
    check_quota(cluster, names.len())?;
    let emptied = send(cluster, Action::CompleteAdd, Vec::new(), None).await;
    emptied
        .map_err(|error| error.hint("lite topics need RocketMQ 5.5, and a cluster-mode proxy"))?;
    if names.is_empty() { Ok(()) } else { send(cluster, Action::PartialAdd, names, None).await }
}

pub(super) async fn keep_sending(cluster: Arc<Cluster>) {
    let (lite, mut pause) = (&cluster.client.lite, LAST_PAUSE);
    loop {
        pause = match timeout(pause, lite.resend_wanted.notified()).await {
            Ok(()) => FIRST_PAUSE,
            Err(_) => LAST_PAUSE.min(pause * 2),
        };
        let (mut delay, mut changes, sent) =
            (RetryDelay::default(), cluster.client.changes(), lite.list());
        // Without a connection it would hold the lock for nothing; the next one asks again.
        while cluster.links.any().is_ready()
            && let Err(error) =
                async { send_all(&cluster, &mut *lite.is_in_doubt.lock().await).await }.await
        {
            if delay.is_fresh() {
                cluster.client.reporter.warn(error);
            }
            delay.wait().await;
        }
        // A set that crossed an eviction has subscribed again, and until that is put right the broker
        // may announce a message to this client, which it does not let pop it.
        let outdated = async { while lite.list() == sent && changes.changed().await.is_ok() {} };
        let _ = timeout(MIN_PAUSE, outdated).await;
    }
}

fn check(cluster: &Cluster, name: &str) -> Result<()> {
    if cluster.config().options().lite_topics.is_none() {
        let problem = "only a push or simple consumer with lite=true has lite topics";
        return Err(Error::new(ErrorKind::InvalidState, problem));
    }
    check_lite_topic(name)
}

fn offset_type(position: Position) -> Result<Option<OffsetType>> {
    let refuse = |problem| Err(Error::new(ErrorKind::InvalidArgument, problem));
    Ok(Some(match position {
        Position::Committed | Position::BeforeCommitted(0) => return Ok(None),
        Position::BeforeCommitted(count) => OffsetType::TailN(count.try_into().unwrap_or(i64::MAX)),
        Position::Beginning => OffsetType::Policy(Policy::Min.into()),
        Position::End => OffsetType::Policy(Policy::Max.into()),
        Position::Offset(offset @ 0..) => OffsetType::Offset(offset),
        Position::Offset(_) => return refuse("an offset cannot be negative"),
        Position::Time(_) => {
            return refuse("a lite topic cannot start at a time: brokers ignore it");
        }
    }))
}

pub(super) async fn subscribe(cluster: &Cluster, name: String, from: Position) -> Result<()> {
    check(cluster, &name)?;
    let (lite, start) = (&cluster.client.lite, offset_type(from)?);
    let is_in_doubt = &mut *lite.is_in_doubt.lock().await;
    let was_subscribed = lock(&lite.names).contains(&name);
    if was_subscribed {
        if start.is_none() {
            return Ok(());
        }
        // A start counts only with an addition.
        cluster.client.drop_lite_topic(&name);
        send_removal(cluster, &name, is_in_doubt).await;
    }
    let added = async {
        if *is_in_doubt {
            send_all(cluster, is_in_doubt).await?;
        }
        check_quota(cluster, lock(&lite.names).len() + 1)?;
        // First, since its messages can arrive before the reply does.
        lock(&lite.names).insert(name.clone());
        send(cluster, Action::PartialAdd, vec![name.clone()], start).await
    };
    let outcome = added.await;
    if outcome.is_ok() {
        lite.has_subscribed.store(true, Ordering::Relaxed);
        return outcome;
    }
    match was_subscribed {
        true => lock(&lite.names).insert(name),
        false => lock(&lite.names).remove(&name),
    };
    *is_in_doubt = true;
    lite.resend();
    outcome
}

/// It holds at once for this client. If the brokers cannot be told now, the next full set does it.
pub(super) async fn unsubscribe(cluster: &Cluster, name: String) -> Result<()> {
    check(cluster, &name)?;
    let client = &cluster.client;
    let was_subscribed = client.drop_lite_topic(&name);
    let is_in_doubt = &mut *client.lite.is_in_doubt.lock().await;
    // Again, for a subscribe that was under way.
    if client.drop_lite_topic(&name) || was_subscribed {
        send_removal(cluster, &name, is_in_doubt).await;
    }
    Ok(())
}

async fn send_removal(cluster: &Cluster, name: &str, is_in_doubt: &mut bool) {
    if send(cluster, Action::PartialRemove, vec![name.to_owned()], None).await.is_err() {
        *is_in_doubt = true;
        cluster.client.lite.resend();
    }
}
