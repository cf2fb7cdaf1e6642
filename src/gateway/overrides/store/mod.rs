//! Where overrides are kept: in memory, in a directory or in etcd.
//!
//! The overrides are *unread* until the storage first answers, which only etcd can delay, and from
//! then on the last copy read is served, through any outage. Invariant: an edit reaches clients
//! only after it is stored, and unread overrides are never served as an empty set.

mod directory;
mod etcd;
mod etcd_client;
mod view;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use self::directory::Directory;
use self::etcd::EtcdStore;
use self::view::View;
use crate::error::{Error, ErrorKind, Result};
use crate::gateway::net::Reloader;
use crate::gateway::options::Options;
use crate::gateway::overrides::document::{Document, FORMAT_VERSION};
use crate::gateway::overrides::edit::{Edit, Edited};
use crate::transport::random;
use crate::wire::v1::GetFleetResponse;
use crate::wire::v1::get_fleet_response::Storage;

/// How long start-up waits for etcd, and how long an edit waits to be read back from it.
const ETCD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a shutdown waits to be taken off etcd's list of replicas.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// `None` until the overrides have been read, which is not the same as there being none.
pub(crate) type Documents = watch::Receiver<Option<Arc<Document>>>;

pub(crate) struct Store {
    /// The directory, or etcd's addresses.
    pub(crate) location: String,
    view: Arc<View>,
    /// Held for the whole of a change. `None` once closed.
    backend: Mutex<Option<Backend>>,
    following: CancellationToken,
}

enum Backend {
    Memory,
    Directory(Arc<Directory>),
    Etcd(Arc<EtcdStore>),
}

impl Store {
    /// `admin` is this gateway's admin port. An etcd that is down is no error, because clients'
    /// messages must flow without it; one that refuses this gateway is.
    pub(crate) async fn open(
        options: &Options,
        admin: SocketAddr,
        reloader: &Reloader,
        stopped: &CancellationToken,
    ) -> Result<Self> {
        let directory = || options.state.as_ref().map(|path| path.display().to_string());
        let location = options.etcd.as_ref().map(|etcd| etcd.remote.to_string()).or_else(directory);
        let (backend, storage, document) = match (&options.etcd, &options.state) {
            (Some(etcd), _) => {
                let replica = EtcdStore::new(etcd, options.replica_address(admin), reloader)?;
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
            state_format: FORMAT_VERSION,
            storage_fault: document.is_none().then(|| "etcd has not answered yet".to_owned()),
            ..Default::default()
        };
        let view = Arc::new(View {
            disputed: document.is_some().then(Arc::default).into(),
            documents: watch::Sender::new(document.map(Arc::new)),
            fleet: watch::Sender::new(fleet),
        });
        let following = stopped.child_token();
        if let Backend::Etcd(replica) = &backend {
            join(replica.clone(), view.clone(), &following).await?;
        }
        tokio::spawn(following.clone().run_until_cancelled_owned(view.clone().keep_expiring()));
        let location = location.unwrap_or_default();
        Ok(Self { location, view, backend: Mutex::new(Some(backend)), following })
    }

    pub(crate) fn documents(&self) -> Documents {
        self.view.documents.subscribe()
    }

    pub(crate) fn fleet(&self) -> watch::Receiver<GetFleetResponse> {
        self.view.fleet.subscribe()
    }

    /// The addresses of the other replicas as they were last read, and those that several replicas
    /// claim. The error says why they have never been read.
    pub(crate) fn other_replicas(&self) -> Result<(Vec<String>, Vec<String>), String> {
        let fleet = self.view.fleet.borrow();
        let disputed = self.view.disputed.load_full().ok_or_else(|| fleet.storage_fault())?;
        Ok((fleet.other_replicas.clone(), disputed.to_vec()))
    }

    /// The overrides as they were last read.
    pub(crate) fn current(&self) -> tonic::Result<Arc<Document>> {
        let document = self.view.documents.borrow().clone();
        document.ok_or_else(|| {
            let error = self.view.fleet.borrow().storage_fault().to_owned();
            Status::unavailable(format!("the overrides have not been read yet: {error}"))
        })
    }

    /// Returns once `edit` would survive a crash. The caller must not cancel this.
    pub(crate) async fn change(&self, edit: &Edit) -> tonic::Result<Edited> {
        let backend = self.backend.lock().await;
        let closed = || Status::unavailable("the gateway is shutting down; nothing was changed");
        let directory = match backend.as_ref().ok_or_else(closed)? {
            Backend::Memory => None,
            Backend::Directory(directory) => Some(directory),
            Backend::Etcd(replica) => {
                let replica = replica.clone();
                // etcd serializes edits itself, and none should queue behind one that is timing
                // out.
                drop(backend);
                let edited = replica.change(edit).await?;
                let _ = timeout(ETCD_TIMEOUT, self.reaches(edited.document.revision)).await;
                return Ok(edited);
            }
        };
        let edited = edit.apply(&*self.current()?)?;
        if edited.is_unchanged() {
            return Ok(edited);
        }
        if let Some(directory) = directory {
            let (writer, text) = (directory.clone(), edited.text.clone());
            let written = tokio::task::spawn_blocking(move || writer.write(&text)).await;
            written.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| {
                let path = directory.path.display();
                Status::unavailable(format!(
                    "cannot write to {path}: {cause}; no client was changed"
                ))
            })?;
        }
        self.view.documents.send_replace(Some(edited.document.clone()));
        Ok(edited)
    }

    /// Returns once the change with this number has been read.
    pub(crate) async fn reaches(&self, revision: u64) {
        let has_it =
            |read: &Option<Arc<Document>>| read.as_ref().is_some_and(|d| d.revision >= revision);
        let _ = self.documents().wait_for(has_it).await;
    }

    /// Waits for an edit in progress, then unlocks the directory or deregisters from etcd.
    pub(crate) async fn close(&self) {
        self.following.cancel();
        let backend = self.backend.lock().await.take();
        let late = |_| Err(Status::unavailable("it did not answer"));
        if let Some(Backend::Etcd(replica)) = backend
            && let Err(error) = timeout(LEAVE_TIMEOUT, replica.leave()).await.unwrap_or_else(late)
        {
            tracing::warn!("etcd lists this replica until its lease ends: {}", error.message());
        }
    }
}

async fn join(etcd: Arc<EtcdStore>, view: Arc<View>, following: &CancellationToken) -> Result<()> {
    let (first, attempt) = oneshot::channel();
    let (follower, abandoned) = (view.clone(), following.clone().drop_guard());
    let follow = async move { etcd.follow(&follower, first).await };
    tokio::spawn(following.clone().run_until_cancelled_owned(follow));
    match timeout(ETCD_TIMEOUT, attempt).await {
        Ok(Ok(Err(error))) if etcd::is_permanent(&error) => {
            return Err(Error::new(ErrorKind::Config, error.message()));
        }
        Ok(_) => {}
        Err(_) => {
            tracing::warn!("starting without etcd, which gave no answer in {ETCD_TIMEOUT:?}")
        }
    }
    abandoned.disarm();
    Ok(())
}
