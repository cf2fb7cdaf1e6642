//! Overrides that replicas share through etcd, where they also find each other.
//!
//! A watch is only ever a signal to read everything again. No history is replayed, so neither a
//! compaction, an outage nor a restored backup can leave a replica with a wrong copy.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tonic::{Code, Result, Status};

use super::etcd_client::wire::KeyValue;
use super::etcd_client::{Cluster, Member};
use super::view::View;
use crate::error::printable;
use crate::gateway::net::Reloader;
use crate::gateway::options::Etcd;
use crate::gateway::overrides::document::Document;
use crate::gateway::overrides::edit::{Edit, Edited};
use crate::runtime::lock;
use crate::transport::random;

const LEASE_TTL: Duration = Duration::from_secs(15);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// Attempts at a compare-and-swap. One fails only because another replica's edit succeeded.
const MAX_ATTEMPTS: usize = 64;
const MAX_REPLICAS: usize = 256;
/// The folders of the replicas' addresses, and of those that more than one of them claims.
const REPLICAS: &str = "replicas/";
const DISPUTED: &str = "disputed/";
/// The same addresses and instances again, of those that read format 2.
const FORMAT_2: &str = "format-2/";

pub(super) struct EtcdStore {
    cluster: Cluster,
    prefix: String,
    /// Where the others reach this one's admin port.
    address: String,
    /// Tells this process from another that claims the same address.
    instance: String,
    lease: Mutex<Option<i64>>,
}

impl EtcdStore {
    pub(super) fn new(etcd: &Etcd, address: String, reloader: &Reloader) -> crate::Result<Self> {
        let (prefix, instance) = (etcd.prefix.trim_end_matches('/').to_owned(), random_name());
        let cluster = Cluster::new(etcd, reloader)?;
        Ok(Self { cluster, prefix, address, instance, lease: Mutex::default() })
    }

    /// Keeps this replica registered and `view` fresh, until it is cancelled. `first` gets the
    /// result of the first attempt.
    pub(super) async fn follow(&self, view: &View, first: oneshot::Sender<Result<()>>) {
        let mut first = Some(first);
        loop {
            let error = match self.cluster.connect().await {
                Err(error) => error,
                Ok(member) => {
                    let connected = Instant::now();
                    let Err(error) = self.stay_in_sync(&member, view, &mut first).await;
                    // etcd's auth token expires when idle, since a lease's keep-alive does not
                    // refresh it.
                    if error.code() == Code::Unauthenticated && connected.elapsed() > RETRY_DELAY {
                        continue;
                    }
                    self.cluster.prefer_next(&member);
                    error
                }
            };
            let error = Status::new(error.code(), explain(&error));
            view.set_error(Some(error.message().to_owned()));
            first.take().map(|first| first.send(Err(error)));
            sleep(RETRY_DELAY).await;
        }
    }

    async fn stay_in_sync(
        &self,
        member: &Member,
        view: &View,
        first: &mut Option<oneshot::Sender<Result<()>>>,
    ) -> Result<Infallible> {
        // Before any write, since an etcd that is out of space can still be read.
        if view.documents.borrow().is_none() {
            let stored = member.get(&self.key("overrides")).await?;
            view.documents.send_replace(self.parse(stored.as_ref()).ok().map(Arc::new));
        }
        // etcd's own cluster id comes from its addresses, which separate clusters can share.
        if member.put_if(&self.key("id"), 0, &random_name()).await?
            && member.get(&self.key("overrides")).await?.is_none()
        {
            tracing::warn!("starting a new, empty store of overrides below etcd's {}", self.prefix);
        }
        let lease = member.grant(LEASE_TTL).await?;
        member.put_with_lease(&self.own_key(FORMAT_2), &self.instance, lease).await?;
        member.put_with_lease(&self.own_key(REPLICAS), &self.instance, lease).await?;
        *lock(&self.lease) = Some(lease);
        let mut watch = member.watch(&self.prefix).await?;
        let read = async {
            loop {
                let is_disputed = self.publish(member.list(&self.prefix).await?, view)?;
                // The replica that was overwritten reports the conflict. The newer one cannot tell
                // a live registration from one left by a crash.
                if is_disputed {
                    let address = &self.address;
                    tracing::error!(
                        "another replica also claims {address}; check --admin-advertise"
                    );
                    member.put_with_lease(&self.own_key(DISPUTED), &self.instance, lease).await?;
                }
                first.take().map(|first| first.send(Ok(())));
                watch.changed().await?;
            }
        };
        // This is also what notices a connection that has silently died.
        let renew = async {
            loop {
                sleep(RENEWAL_INTERVAL).await;
                member.renew(lease).await?;
            }
        };
        tokio::select! {
            ended = read => ended,
            ended = renew => ended,
        }
    }

    /// Updates `view` from `entries`. Returns whether another replica has registered under this
    /// one's address, and the conflict is not yet recorded.
    fn publish(&self, entries: Vec<KeyValue>, view: &View) -> Result<bool> {
        let find = |key: String| entries.iter().find(|entry| entry.key == key.as_bytes());
        let removed = || Status::unavailable("this replica's registration was removed");
        let (id, own) =
            find(self.key("id")).zip(find(self.own_key(REPLICAS))).ok_or_else(removed)?;
        let addresses_in = |folder| {
            let folder = self.key(folder);
            let names =
                entries.iter().filter_map(|entry| entry.key.strip_prefix(folder.as_bytes()));
            Vec::from_iter(names.map(|address| printable(&String::from_utf8_lossy(address))))
        };
        let mut others = addresses_in(REPLICAS);
        others.retain(|address| *address != self.address);
        if others.len() >= MAX_REPLICAS {
            return Err(Status::unavailable(format!("it lists over {MAX_REPLICAS} replicas")));
        }
        view.set_replicas(hex::encode(&id.value), others, addresses_in(DISPUTED));
        let document = self.parse(find(self.key("overrides")));
        view.set_error(document.as_ref().err().cloned());
        if let Ok(document) = document {
            view.documents.send_replace(Some(Arc::new(document)));
        }
        Ok(own.value != self.instance.as_bytes() && find(self.own_key(DISPUTED)).is_none())
    }

    /// Applies `edit` by compare-and-swap. It connects afresh, so that neither a dead connection
    /// nor an expired auth token can fail it.
    pub(super) async fn change(&self, edit: &Edit) -> Result<Edited> {
        let failed = |error: Status, outcome: &str| {
            Status::unavailable(format!("{}; {outcome}", explain(&error)))
        };
        let unchanged = |error| failed(error, "nothing was changed");
        let (member, key) =
            (self.cluster.connect().await.map_err(unchanged)?, self.key("overrides"));
        for _ in 0..MAX_ATTEMPTS {
            let stored = member.get(&key).await.map_err(unchanged)?;
            let mut document = self.parse(stored.as_ref()).map_err(Status::data_loss)?;
            if document.is_format_1 || stored.is_none() {
                let entries = member.list(&self.prefix).await.map_err(unchanged)?;
                document.old_replicas = self.old_replicas(&entries);
            }
            let edited = edit.apply(&document)?;
            if edited.is_unchanged() {
                return Ok(edited);
            }
            let mod_revision = stored.map_or(0, |stored| stored.mod_revision);
            match member.put_if(&key, mod_revision, &edited.text).await {
                Ok(true) => return Ok(edited),
                Ok(false) => {}
                Err(error) if is_permanent(&error) => return Err(unchanged(error)),
                Err(error) => {
                    let doubt = "it may yet store the change: look with `rmqctl dynamic get-all`";
                    return Err(failed(error, doubt));
                }
            }
        }
        Err(Status::aborted("other changes kept coming first; nothing was changed, so try again"))
    }

    /// The instance must agree too, or an older version has since taken the address.
    fn old_replicas(&self, entries: &[KeyValue]) -> Vec<String> {
        let in_folder = |folder| {
            let folder = self.key(folder);
            let named = entries
                .iter()
                .filter_map(|it| Some((it.key.strip_prefix(folder.as_bytes())?, &it.value)));
            BTreeSet::from_iter(named)
        };
        let (all, upgraded) = (in_folder(REPLICAS), in_folder(FORMAT_2));
        all.difference(&upgraded)
            .map(|(address, _)| printable(&String::from_utf8_lossy(address)))
            .collect()
    }

    /// Revokes the lease, so that the other replicas stop asking this one at once.
    pub(super) async fn leave(&self) -> Result<()> {
        let Some(lease) = lock(&self.lease).take() else { return Ok(()) };
        self.cluster.connect().await?.revoke(lease).await
    }

    fn parse(&self, stored: Option<&KeyValue>) -> Result<Document, String> {
        let Some(stored) = stored else { return Ok(Document::default()) };
        Document::parse(&stored.value).map_err(|why| {
            format!("cannot use the state in etcd's {}: {why}", self.key("overrides"))
        })
    }

    fn own_key(&self, folder: &str) -> String {
        self.key(folder) + &self.address
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }
}

/// Whether the error is permanent: etcd refused, and a retry will not help.
pub(super) fn is_permanent(error: &Status) -> bool {
    use Code::{FailedPrecondition, InvalidArgument, PermissionDenied, Unauthenticated};
    matches!(
        error.code(),
        FailedPrecondition | InvalidArgument | PermissionDenied | Unauthenticated
    )
}

fn explain(error: &Status) -> String {
    let hint = match error.code() {
        Code::InvalidArgument | Code::Unauthenticated => "; check --etcd-user and its password",
        Code::PermissionDenied => "; the user must be able to read and write below --etcd-prefix",
        Code::Unimplemented => "; --etcd must name etcd's client port",
        _ => "",
    };
    format!("cannot use etcd: {}{hint}", printable(error.message()))
}

fn random_name() -> String {
    format!("{:016x}", random())
}
