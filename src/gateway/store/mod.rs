//! Where overrides are kept, and the copy of them that this gateway serves.

mod directory;
mod etcd;
mod etcd_client;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use self::directory::Directory;
use self::etcd::Replica;
use super::options::Options;
use super::overrides::{Document, Edit, Edited};
use super::reload::Reloader;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::random;
use crate::wire::v1::GetFleetResponse;
use crate::wire::v1::get_fleet_response::Storage;

/// How long start-up waits for etcd, and a change for its own echo from there.
const ETCD_PATIENCE: Duration = Duration::from_secs(5);
/// How long a shutdown waits to be taken off etcd's list of replicas.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// `None` until the overrides have been read, which is not the same as there being none.
pub(super) type Documents = watch::Receiver<Option<Arc<Document>>>;

pub(super) struct Store {
    /// The directory, or etcd's addresses.
    pub(super) location: String,
    view: Arc<View>,
    /// Held for the whole of a change. `None` once closed.
    backend: Mutex<Option<Backend>>,
    following: CancellationToken,
}

enum Backend {
    Memory,
    Directory(Arc<Directory>),
    Etcd(Arc<Replica>),
}

/// What was last read.
struct View {
    documents: watch::Sender<Option<Arc<Document>>>,
    fleet: watch::Sender<GetFleetResponse>,
    knows_replicas: AtomicBool,
    disputed: ArcSwap<Vec<String>>,
}

impl Store {
    /// `admin` is this gateway's admin port. An etcd that is down is no error, because clients'
    /// messages must flow without it; one that refuses this gateway is.
    pub(super) async fn open(
        options: &Options,
        admin: SocketAddr,
        reloader: &Reloader,
        stopped: &CancellationToken,
    ) -> Result<Self> {
        let directory = || options.state.as_ref().map(|path| path.display().to_string());
        let location = options.etcd.as_ref().map(|etcd| etcd.remote.to_string()).or_else(directory);
        let (backend, storage, document) = match (&options.etcd, &options.state) {
            (Some(etcd), _) => {
                let replica = Replica::new(etcd, options.replica_address(admin), reloader)?;
                (Backend::Etcd(Arc::new(replica)), Storage::Etcd, None)
            }
            (None, Some(path)) => {
                let (directory, document) = Directory::open(path)?;
                (Backend::Directory(Arc::new(directory)), Storage::Directory, Some(document))
            }
            (None, None) => (Backend::Memory, Storage::Memory, Some(Document::default())),
        };
        let fleet = GetFleetResponse {
            fleet_id: format!("{:016x}", random()),
            storage: storage.into(),
            storage_fault: document.is_none().then(|| "etcd has not answered yet".to_owned()),
            ..Default::default()
        };
        let view = Arc::new(View {
            knows_replicas: document.is_some().into(),
            disputed: ArcSwap::default(),
            documents: watch::Sender::new(document.map(Arc::new)),
            fleet: watch::Sender::new(fleet),
        });
        let following = stopped.child_token();
        if let Backend::Etcd(replica) = &backend {
            join(replica.clone(), view.clone(), &following).await?;
        }
        let location = location.unwrap_or_default();
        Ok(Self { location, view, backend: Mutex::new(Some(backend)), following })
    }

    pub(super) fn documents(&self) -> Documents {
        self.view.documents.subscribe()
    }

    pub(super) fn fleet(&self) -> watch::Receiver<GetFleetResponse> {
        self.view.fleet.subscribe()
    }

    /// The addresses of the other replicas as they were last read, or why they never were.
    pub(super) fn other_replicas(&self) -> Result<Vec<String>, String> {
        let fleet = self.view.fleet.borrow();
        match self.view.knows_replicas.load(Relaxed) {
            true => Ok(fleet.other_replicas.clone()),
            false => Err(fleet.storage_fault().to_owned()),
        }
    }

    /// The addresses that several replicas claim, of which at most one can be reached there.
    pub(super) fn disputed_addresses(&self) -> Vec<String> {
        self.view.disputed.load().to_vec()
    }

    /// The overrides as they were last read.
    pub(super) fn current(&self) -> tonic::Result<Arc<Document>> {
        let document = self.view.documents.borrow().clone();
        document.ok_or_else(|| {
            let fault = self.view.fleet.borrow().storage_fault().to_owned();
            Status::unavailable(format!("the overrides have not been read yet: {fault}"))
        })
    }

    /// Returns once `edit` would survive a crash. The caller must not cancel this.
    pub(super) async fn change(&self, edit: &Edit) -> tonic::Result<Edited> {
        let backend = self.backend.lock().await;
        let closed = || Status::unavailable("the gateway is shutting down; nothing was changed");
        let directory = match backend.as_ref().ok_or_else(closed)? {
            Backend::Memory => None,
            Backend::Directory(directory) => Some(directory),
            Backend::Etcd(replica) => {
                let replica = replica.clone();
                // etcd keeps changes apart, and none should queue behind one that is timing out.
                drop(backend);
                let edited = replica.change(edit).await?;
                let _ = timeout(ETCD_PATIENCE, self.reaches(edited.document.revision)).await;
                return Ok(edited);
            }
        };
        let edited = self.current()?.edited(edit)?;
        if edited.is_unchanged() {
            return Ok(edited);
        }
        if let Some(directory) = directory {
            let (writer, text) = (directory.clone(), edited.text.clone());
            let written = tokio::task::spawn_blocking(move || writer.write(&text)).await;
            written.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| {
                let path = directory.path().display();
                Status::unavailable(format!(
                    "cannot write to {path}: {cause}; no client was changed"
                ))
            })?;
        }
        self.view.documents.send_replace(Some(edited.document.clone()));
        Ok(edited)
    }

    /// Returns once the change with this number has been read.
    pub(super) async fn reaches(&self, revision: u64) {
        let has_it =
            |read: &Option<Arc<Document>>| read.as_ref().is_some_and(|d| d.revision >= revision);
        let _ = self.documents().wait_for(has_it).await;
    }

    /// Waits for a change under way, then makes way for another gateway.
    pub(super) async fn close(&self) {
        self.following.cancel();
        let backend = self.backend.lock().await.take();
        let late = |_| Err(Status::unavailable("it did not answer"));
        if let Some(Backend::Etcd(replica)) = backend
            && let Err(fault) = timeout(LEAVE_TIMEOUT, replica.leave()).await.unwrap_or_else(late)
        {
            tracing::warn!("etcd lists this replica until its lease ends: {}", fault.message());
        }
    }
}

async fn join(replica: Arc<Replica>, view: Arc<View>, following: &CancellationToken) -> Result<()> {
    let (first, attempt) = oneshot::channel();
    let (follower, abandoned) = (view.clone(), following.clone().drop_guard());
    let follow = async move { replica.follow(&follower, first).await };
    tokio::spawn(following.clone().run_until_cancelled_owned(follow));
    match timeout(ETCD_PATIENCE, attempt).await {
        Ok(Ok(Err(fault))) if etcd::is_refusal(&fault) => {
            return Err(Error::new(ErrorKind::Config, fault.message()));
        }
        Ok(_) => {}
        Err(_) => {
            tracing::warn!("starting without etcd, which gave no answer in {ETCD_PATIENCE:?}")
        }
    }
    abandoned.disarm();
    Ok(())
}

impl View {
    fn place(&self, fleet_id: String, other_replicas: Vec<String>, disputed: Vec<String>) {
        self.disputed.store(Arc::new(disputed));
        self.fleet.send_modify(|fleet| {
            (fleet.fleet_id, fleet.other_replicas) = (fleet_id, other_replicas);
            self.knows_replicas.store(true, Relaxed);
        });
    }

    /// Notes why the storage cannot be used, or that it can. Only a change is logged.
    fn report(&self, fault: Option<String>) {
        self.fleet.send_modify(|fleet| {
            match &fault {
                _ if fault == fleet.storage_fault => {}
                Some(fault) => tracing::error!("{fault}"),
                None => tracing::info!("the overrides are up to date with etcd"),
            }
            fleet.storage_fault = fault;
        });
    }
}
