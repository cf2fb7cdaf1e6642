//! The calls that the gateway makes to etcd, each with a deadline.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use secrecy::{ExposeSecret, SecretString};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::{Request, Response, Result, Status, Streaming};

use self::wire::entries::Entry;
use self::wire::transaction::{Condition, Step, condition::Subject};
use self::wire::{
    auth_client::AuthClient, kv_client::KvClient, lease_client::LeaseClient,
    watch_client::WatchClient,
};
use crate::endpoint::Address;
use crate::error::{ErrorKind, printable};
use crate::gateway::file;
use crate::gateway::options::{Certificate, Etcd};
use crate::gateway::reload::{Reloaded, Reloader};
use crate::gateway::remote::ETCD_FLAGS;
use crate::transport::{Connection, Connector, STAGGER, race};

pub(super) mod wire {
    tonic::include_proto!("etcdserverpb");
}

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// etcd tells its errors apart by their text alone.
const AUTH_IS_OFF: &str = "etcdserver: authentication is not enabled";

/// The members of one etcd, and the way into them.
pub(super) struct Cluster {
    credentials: Reloaded<Credentials>,
    members: Vec<Address>,
    /// The member to try first.
    favourite: AtomicUsize,
}

struct Credentials {
    connector: Connector,
    login: Option<(String, SecretString)>,
}

/// A connection to one member.
pub(super) struct Member {
    connection: Connection,
    headers: MetadataMap,
    position: usize,
}

impl Credentials {
    fn load(etcd: &Etcd) -> crate::Result<Self> {
        let password = |text: &str| match text.trim_end_matches(['\r', '\n']) {
            "" => Err("it is empty"),
            password => Ok(SecretString::from(password)),
        };
        let password =
            etcd.password_file.as_ref().map(|path| file::read("etcd password", path, password));
        Ok(Self {
            connector: etcd.remote.connector(etcd.certificate.as_ref(), &ETCD_FLAGS)?,
            login: etcd.user.clone().zip(password.transpose()?),
        })
    }
}

impl Cluster {
    pub(super) fn new(etcd: &Etcd, reloader: &Reloader) -> crate::Result<Self> {
        let own = etcd.clone();
        let load = move || Credentials::load(&own);
        let files = etcd.certificate.iter().flat_map(Certificate::files);
        let files =
            files.chain(etcd.remote.ca_file.as_deref()).chain(etcd.password_file.as_deref());
        Ok(Self {
            credentials: reloader.watch("the credentials for etcd", files, load()?, load),
            members: etcd.remote.endpoints.addresses().to_vec(),
            favourite: AtomicUsize::new(0),
        })
    }

    /// The first member that accepts a connection and the password.
    pub(super) async fn connect(&self) -> Result<Member> {
        let (first, count) = (self.favourite.load(Relaxed), self.members.len());
        let mut fault = Status::unavailable("--etcd names no member");
        let attempts = (first..first + count).map(|at| self.enter(at % count)).collect();
        let member = race(attempts, STAGGER, |cause| fault = cause).await.ok_or(fault)?;
        self.favourite.store(member.position, Relaxed);
        Ok(member)
    }

    /// Starts with another member next time, since one that accepts connections may have no leader.
    pub(super) fn pass_over(&self, member: &Member) {
        self.favourite.store(member.position + 1, Relaxed);
    }

    async fn enter(&self, position: usize) -> Result<Member> {
        let credentials = self.credentials.load_full();
        let dialled = credentials.connector.connect(&self.members[position], CONNECT_TIMEOUT).await;
        let connection = dialled.map_err(|error| match error.kind() {
            ErrorKind::Tls => Status::failed_precondition(error.message()),
            _ => Status::unavailable(error.message()),
        })?;
        let mut member = Member { connection, headers: MetadataMap::new(), position };
        // A member that is cut off from the others then fails calls and watches, and does not idle.
        member.headers.insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some((user, password)) = &credentials.login {
            let login =
                wire::Login { user: user.clone(), password: password.expose_secret().into() };
            let mut auth = AuthClient::new(member.connection.clone());
            let pass = match in_time(auth.authenticate(member.request(login))).await {
                // As etcd's own client does, so that clients get their logins before it needs them.
                Err(fault) if fault.message() == AUTH_IS_OFF => return Ok(member),
                pass => pass?,
            };
            let token =
                pass.token.parse().map_err(|_| Status::internal("its token is not ASCII"))?;
            member.headers.insert("token", token);
        }
        Ok(member)
    }
}

impl Member {
    pub(super) async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let span = wire::Span { first: key.into(), end: Vec::new() };
        Ok(in_time(self.kv().range(self.request(span))).await?.entries.pop())
    }

    /// Every key that starts with `folder` and a slash.
    pub(super) async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        Ok(in_time(self.kv().range(self.request(below(folder)))).await?.entries)
    }

    /// Writes unless the key was written after `written_at`, and tells whether it did.
    pub(super) async fn replace(&self, key: &str, written_at: i64, value: &str) -> Result<bool> {
        let subject = Subject::WrittenAt.into();
        let unchanged = Condition { subject, key: key.into(), written_at: Some(written_at) };
        let write = Some(wire::Write { key: key.into(), value: value.into(), lease: 0 });
        let both = wire::Transaction { conditions: vec![unchanged], steps: vec![Step { write }] };
        Ok(in_time(self.kv().txn(self.request(both))).await?.conditions_held)
    }

    pub(super) async fn grant(&self, term: Duration) -> Result<i64> {
        let order = wire::LeaseOrder { seconds: term.as_secs() as i64 };
        Ok(in_time(self.leases().lease_grant(self.request(order))).await?.id)
    }

    /// Writes a key that lasts as long as `lease`.
    pub(super) async fn lend(&self, key: &str, value: &str, lease: i64) -> Result<()> {
        let write = wire::Write { key: key.into(), value: value.into(), lease };
        in_time(self.kv().put(self.request(write))).await.map(drop)
    }

    pub(super) async fn renew(&self, id: i64) -> Result<()> {
        let renewal = async {
            let request = self.request(stream::iter([wire::LeaseId { id }]));
            let mut states = self.leases().lease_keep_alive(request).await?.into_inner();
            states.message().await.map(Response::new)
        };
        let alive = in_time(renewal).await?.filter(|state| state.seconds_left > 0);
        alive.map(drop).ok_or_else(|| Status::unavailable("this replica's lease has expired"))
    }

    pub(super) async fn revoke(&self, id: i64) -> Result<()> {
        in_time(self.leases().lease_revoke(self.request(wire::LeaseId { id }))).await.map(drop)
    }

    /// Once this returns, no change below `folder` goes unreported.
    pub(super) async fn watch(&self, folder: &str) -> Result<Watch> {
        let order = wire::WatchOrder { span: Some(below(folder)) };
        let request = self.request(stream::iter([order]).chain(stream::pending()));
        let confirmed = async {
            let news = WatchClient::new(self.connection.clone()).watch(request).await?;
            let mut watch = Watch(news.into_inner());
            watch.changed().await.map(|()| Response::new(watch))
        };
        in_time(confirmed).await
    }

    fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.headers.clone(), Default::default(), message)
    }

    fn kv(&self) -> KvClient<Connection> {
        KvClient::new(self.connection.clone())
    }

    fn leases(&self) -> LeaseClient<Connection> {
        LeaseClient::new(self.connection.clone())
    }
}

pub(super) struct Watch(Streaming<wire::WatchNews>);

impl Watch {
    /// Fails once changes may have been missed, as when etcd has compacted them away.
    pub(super) async fn changed(&mut self) -> Result<()> {
        match self.0.message().await? {
            Some(news) if !news.is_cancelled => Ok(()),
            news => {
                let reason = printable(&news.unwrap_or_default().cancel_reason);
                Err(Status::unavailable(format!("it ended the watch {reason}").trim_end()))
            }
        }
    }
}

fn below(folder: &str) -> wire::Span {
    // `0` is the byte after `/`.
    wire::Span { first: format!("{folder}/").into(), end: format!("{folder}0").into() }
}

async fn in_time<T>(call: impl Future<Output = Result<Response<T>>>) -> Result<T> {
    let late = |_| Err(Status::unavailable(format!("no answer in {CALL_TIMEOUT:?}")));
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(late).map(Response::into_inner)
}
