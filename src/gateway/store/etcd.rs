//! Overrides that replicas share through etcd, where they also find each other.
//!
//! A watch is only ever a signal to read everything again. No history is replayed, so neither a
//! compaction, an outage nor a restored backup can leave a replica with a wrong copy.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;
use tonic::{Code, Result, Status};

use super::View;
use super::etcd_client::wire::entries::Entry;
use super::etcd_client::{Cluster, Member};
use crate::error::printable;
use crate::gateway::options::Etcd;
use crate::gateway::overrides::{Document, Edit, Edited};
use crate::runtime::lock;
use crate::transport::random;

const LEASE_TERM: Duration = Duration::from_secs(15);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// Each lost attempt is another replica's success.
const MAX_ATTEMPTS: usize = 64;
const MAX_REPLICAS: usize = 256;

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
    pub(super) fn new(etcd: &Etcd, address: String) -> crate::Result<Self> {
        let (prefix, instance) = (etcd.prefix.trim_end_matches('/').to_owned(), random_name());
        Ok(Self {
            cluster: Cluster::new(etcd)?,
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
                    let Err(fault) = self.attend(&member, view, &mut first).await;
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
        // etcd's own cluster id comes from its addresses, which separate clusters can share.
        member.replace(&self.key("id"), 0, &random_name()).await?;
        let own_key = self.key(&format!("replicas/{}", self.address));
        let lease = member.lend(&own_key, &self.instance, LEASE_TERM).await?;
        *lock(&self.lease) = Some(lease);
        let mut watch = member.watch(&self.prefix).await?;
        let read = async {
            loop {
                self.publish(member.list(&self.prefix).await?, view)?;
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

    fn publish(&self, entries: Vec<Entry>, view: &View) -> Result<()> {
        let find = |name: &str| entries.iter().find(|entry| entry.key == self.key(name).as_bytes());
        let removed = || Status::unavailable("this replica's registration was removed");
        let (id, own) = (find("id"), find(&format!("replicas/{}", self.address)));
        let (id, own) = id.zip(own).ok_or_else(removed)?;
        if own.value != self.instance.as_bytes() {
            let address = &self.address;
            tracing::error!("another replica also claims {address}; check --admin-advertise");
        }
        let folder = self.key("replicas/");
        let addresses =
            entries.iter().filter_map(|entry| entry.key.strip_prefix(folder.as_bytes()));
        let addresses = addresses.map(|address| printable(&String::from_utf8_lossy(address)));
        let others = Vec::from_iter(addresses.filter(|address| *address != self.address));
        if others.len() >= MAX_REPLICAS {
            return Err(Status::unavailable(format!("it lists over {MAX_REPLICAS} replicas")));
        }
        view.place(hex::encode(&id.value), others);
        let document = self.parse(find("overrides"));
        view.report(document.as_ref().err().cloned());
        if let Ok(document) = document {
            view.documents.send_replace(Some(Arc::new(document)));
        }
        Ok(())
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
