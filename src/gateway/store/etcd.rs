//! Overrides that replicas share through etcd, where they also find each other.
//!
//! A watch is only ever a signal to read everything again. No history is replayed, so neither a
//! compaction, an outage nor a restored backup can leave a replica with a wrong copy.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tonic::{Code, Result, Status};

use super::View;
use super::etcd_client::wire::entries::Entry;
use super::etcd_client::{Cluster, Member};
use crate::error::printable;
use crate::gateway::options::Etcd;
use crate::gateway::overrides::{Document, Edit, Edited};
use crate::gateway::reload::Reloader;
use crate::runtime::lock;
use crate::transport::random;

const LEASE_TERM: Duration = Duration::from_secs(15);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// Each lost attempt is another replica's success.
const MAX_ATTEMPTS: usize = 64;
const MAX_REPLICAS: usize = 256;
/// The folders of the replicas' addresses, and of those that more than one of them claims.
const REPLICAS: &str = "replicas/";
const DISPUTED: &str = "disputed/";

pub(super) struct Replica {
    cluster: Cluster,
    prefix: String,
    /// Where the others reach this one's admin port.
    address: String,
    /// Tells this process from another that claims the same address.
    instance: String,
    lease: Mutex<Option<i64>>,
}

impl Replica {
    pub(super) fn new(etcd: &Etcd, address: String, reloader: &Reloader) -> crate::Result<Self> {
        let (prefix, instance) = (etcd.prefix.trim_end_matches('/').to_owned(), random_name());
        Ok(Self {
            cluster: Cluster::new(etcd, reloader)?,
            prefix,
            address,
            instance,
            lease: Mutex::default(),
        })
    }

    /// Keeps this replica registered and `view` fresh, for ever. `first` hears how the first
    /// attempt went.
    pub(super) async fn follow(&self, view: &View, first: oneshot::Sender<Result<()>>) {
        let mut first = Some(first);
        loop {
            let fault = match self.cluster.connect().await {
                Err(fault) => fault,
                Ok(member) => {
                    let entered = Instant::now();
                    let Err(fault) = self.attend(&member, view, &mut first).await;
                    // A login expires in a quiet time, since renewing a lease does not use it.
                    if fault.code() == Code::Unauthenticated && entered.elapsed() > RETRY_DELAY {
                        continue;
                    }
                    self.cluster.pass_over(&member);
                    fault
                }
            };
            let fault = Status::new(fault.code(), explain(&fault));
            view.report(Some(fault.message().to_owned()));
            first.take().map(|first| first.send(Err(fault)));
            sleep(RETRY_DELAY).await;
        }
    }

    async fn attend(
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
        if member.replace(&self.key("id"), 0, &random_name()).await?
            && member.get(&self.key("overrides")).await?.is_none()
        {
            tracing::warn!("starting a new, empty store of overrides below etcd's {}", self.prefix);
        }
        let lease = member.grant(LEASE_TERM).await?;
        member.lend(&self.own_key(REPLICAS), &self.instance, lease).await?;
        *lock(&self.lease) = Some(lease);
        let mut watch = member.watch(&self.prefix).await?;
        let read = async {
            loop {
                let must_object = self.publish(member.list(&self.prefix).await?, view)?;
                // The newcomer cannot tell a living replica's entry from one that a crash has left.
                if must_object {
                    let address = &self.address;
                    tracing::error!(
                        "another replica also claims {address}; check --admin-advertise"
                    );
                    member.lend(&self.own_key(DISPUTED), &self.instance, lease).await?;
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

    /// Tells whether another replica has registered under this one's address, and none has said so.
    fn publish(&self, entries: Vec<Entry>, view: &View) -> Result<bool> {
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
        view.place(hex::encode(&id.value), others, addresses_in(DISPUTED));
        let document = self.parse(find(self.key("overrides")));
        view.report(document.as_ref().err().cloned());
        if let Ok(document) = document {
            view.documents.send_replace(Some(Arc::new(document)));
        }
        Ok(own.value != self.instance.as_bytes() && find(self.own_key(DISPUTED)).is_none())
    }

    /// On a connection of its own, so that neither a dead one nor an expired login can fail it.
    pub(super) async fn change(&self, edit: &Edit) -> Result<Edited> {
        let failed = |fault: Status, outcome: &str| {
            Status::unavailable(format!("{}; {outcome}", explain(&fault)))
        };
        let unchanged = |fault| failed(fault, "nothing was changed");
        let (member, key) =
            (self.cluster.connect().await.map_err(unchanged)?, self.key("overrides"));
        for _ in 0..MAX_ATTEMPTS {
            let stored = member.get(&key).await.map_err(unchanged)?;
            let edited = self.parse(stored.as_ref()).map_err(Status::data_loss)?.edited(edit)?;
            if edited.is_unchanged() {
                return Ok(edited);
            }
            let written_at = stored.map_or(0, |stored| stored.written_at);
            match member.replace(&key, written_at, &edited.text).await {
                Ok(true) => return Ok(edited),
                Ok(false) => {}
                Err(fault) if is_refusal(&fault) => return Err(unchanged(fault)),
                Err(fault) => {
                    let doubt = "it may yet store the change: look with `rmqctl dynamic get-all`";
                    return Err(failed(fault, doubt));
                }
            }
        }
        Err(Status::aborted("other changes kept coming first; nothing was changed, so try again"))
    }

    /// Spares the others from asking this replica until its lease runs out.
    pub(super) async fn leave(&self) -> Result<()> {
        let Some(lease) = lock(&self.lease).take() else { return Ok(()) };
        self.cluster.connect().await?.revoke(lease).await
    }

    fn parse(&self, stored: Option<&Entry>) -> Result<Document, String> {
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

/// Whether etcd was reached and said no, which waiting will not cure.
pub(super) fn is_refusal(fault: &Status) -> bool {
    use Code::{FailedPrecondition, InvalidArgument, PermissionDenied, Unauthenticated};
    matches!(
        fault.code(),
        FailedPrecondition | InvalidArgument | PermissionDenied | Unauthenticated
    )
}

fn explain(fault: &Status) -> String {
    let hint = match fault.code() {
        Code::InvalidArgument | Code::Unauthenticated => "; check --etcd-user and its password",
        Code::PermissionDenied => "; the user must be able to read and write below --etcd-prefix",
        Code::Unimplemented => "; --etcd must name etcd's client port",
        _ => "",
    };
    format!("cannot use etcd: {}{hint}", printable(fault.message()))
}

fn random_name() -> String {
    format!("{:016x}", random())
}
