//! The RPCs that the gateway makes to etcd, each with a deadline.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use secrecy::{ExposeSecret, SecretString};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::{Request, Response, Result, Status, Streaming};

use self::wire::compare::{CompareTarget, TargetUnion};
use self::wire::{
    KeyValue, auth_client::AuthClient, kv_client::KvClient, lease_client::LeaseClient, request_op,
    watch_client::WatchClient, watch_request::RequestUnion,
};
use crate::endpoint::Address;
use crate::error::{ErrorKind, printable};
use crate::gateway::net::{Certificate, ETCD_FLAGS, Reloaded, Reloader, file};
use crate::gateway::options::Etcd;
use crate::transport::{Connection, Connector, STAGGER, race};

pub(super) mod wire {
    tonic::include_proto!("etcdserverpb");
}

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// etcd tells its errors apart by their text alone.
const AUTH_IS_OFF: &str = "etcdserver: authentication is not enabled";

/// The members of one etcd cluster, and the credentials for them.
pub(super) struct Cluster {
    credentials: Reloaded<Credentials>,
    members: Vec<Address>,
    /// The member to try first.
    preferred: AtomicUsize,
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
            preferred: AtomicUsize::new(0),
        })
    }

    /// The first member that accepts a connection and the password.
    pub(super) async fn connect(&self) -> Result<Member> {
        let (first, count) = (self.preferred.load(Relaxed), self.members.len());
        let mut error = Status::unavailable("--etcd names no member");
        let attempts = (first..first + count).map(|at| self.connect_member(at % count)).collect();
        let member = race(attempts, STAGGER, |cause| error = cause).await.ok_or(error)?;
        self.preferred.store(member.position, Relaxed);
        Ok(member)
    }

    /// Starts with another member next time, since one that accepts connections may have no leader.
    pub(super) fn prefer_next(&self, member: &Member) {
        self.preferred.store(member.position + 1, Relaxed);
    }

    async fn connect_member(&self, position: usize) -> Result<Member> {
        let credentials = self.credentials.load_full();
        let connected =
            credentials.connector.connect(&self.members[position], CONNECT_TIMEOUT).await;
        let connection = connected.map_err(|error| match error.kind() {
            ErrorKind::Tls => Status::failed_precondition(error.message()),
            _ => Status::unavailable(error.message()),
        })?;
        let mut member = Member { connection, headers: MetadataMap::new(), position };
        // With this header, a member that has no leader fails RPCs and watches instead of hanging.
        member.headers.insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some((user, password)) = &credentials.login {
            let login = wire::AuthenticateRequest {
                name: user.clone(),
                password: password.expose_secret().into(),
            };
            let mut auth = AuthClient::new(member.connection.clone());
            let reply = match with_timeout(auth.authenticate(member.request(login))).await {
                // Ignored, as by etcd's own client, so that logins can be deployed before auth is
                // enabled.
                Err(error) if error.message() == AUTH_IS_OFF => return Ok(member),
                reply => reply?,
            };
            let token =
                reply.token.parse().map_err(|_| Status::internal("its token is not ASCII"))?;
            member.headers.insert("token", token);
        }
        Ok(member)
    }
}

impl Member {
    pub(super) async fn get(&self, key: &str) -> Result<Option<KeyValue>> {
        let range = wire::RangeRequest { key: key.into(), range_end: Vec::new() };
        Ok(with_timeout(self.kv().range(self.request(range))).await?.kvs.pop())
    }

    /// Every key that starts with `folder` and a slash.
    pub(super) async fn list(&self, folder: &str) -> Result<Vec<KeyValue>> {
        Ok(with_timeout(self.kv().range(self.request(below(folder)))).await?.kvs)
    }

    /// Writes if the key still has this `mod_revision`, which is zero for an absent key, and tells
    /// whether it did.
    pub(super) async fn put_if(&self, key: &str, mod_revision: i64, value: &str) -> Result<bool> {
        let target_union = Some(TargetUnion::ModRevision(mod_revision));
        let compare =
            wire::Compare { target: CompareTarget::Mod.into(), key: key.into(), target_union };
        let put = wire::PutRequest { key: key.into(), value: value.into(), lease: 0 };
        let success = wire::RequestOp { request: Some(request_op::Request::RequestPut(put)) };
        let txn = wire::TxnRequest { compare: vec![compare], success: vec![success] };
        Ok(with_timeout(self.kv().txn(self.request(txn))).await?.succeeded)
    }

    pub(super) async fn grant(&self, ttl: Duration) -> Result<i64> {
        let grant = wire::LeaseGrantRequest { ttl: ttl.as_secs() as i64 };
        Ok(with_timeout(self.leases().lease_grant(self.request(grant))).await?.id)
    }

    /// Writes a key that lasts as long as `lease`.
    pub(super) async fn put_with_lease(&self, key: &str, value: &str, lease: i64) -> Result<()> {
        let put = wire::PutRequest { key: key.into(), value: value.into(), lease };
        with_timeout(self.kv().put(self.request(put))).await.map(drop)
    }

    pub(super) async fn renew(&self, id: i64) -> Result<()> {
        let renewal = async {
            let request = self.request(stream::iter([wire::LeaseKeepAliveRequest { id }]));
            let mut states = self.leases().lease_keep_alive(request).await?.into_inner();
            states.message().await.map(Response::new)
        };
        let alive = with_timeout(renewal).await?.filter(|state| state.ttl > 0);
        alive.map(drop).ok_or_else(|| Status::unavailable("this replica's lease has expired"))
    }

    pub(super) async fn revoke(&self, id: i64) -> Result<()> {
        let revoke = wire::LeaseRevokeRequest { id };
        with_timeout(self.leases().lease_revoke(self.request(revoke))).await.map(drop)
    }

    /// Once this returns, no change below `folder` goes unreported.
    pub(super) async fn watch(&self, folder: &str) -> Result<Watch> {
        let wire::RangeRequest { key, range_end } = below(folder);
        let create = RequestUnion::CreateRequest(wire::WatchCreateRequest { key, range_end });
        let create = wire::WatchRequest { request_union: Some(create) };
        let request = self.request(stream::iter([create]).chain(stream::pending()));
        let confirmed = async {
            let response = WatchClient::new(self.connection.clone()).watch(request).await?;
            let mut watch = Watch(response.into_inner());
            watch.changed().await.map(|()| Response::new(watch))
        };
        with_timeout(confirmed).await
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

pub(super) struct Watch(Streaming<wire::WatchResponse>);

impl Watch {
    /// Fails once changes may have been missed, as when etcd has compacted them away.
    pub(super) async fn changed(&mut self) -> Result<()> {
        match self.0.message().await? {
            Some(response) if !response.canceled => Ok(()),
            response => {
                let reason = printable(&response.unwrap_or_default().cancel_reason);
                Err(Status::unavailable(format!("it ended the watch {reason}").trim_end()))
            }
        }
    }
}

fn below(folder: &str) -> wire::RangeRequest {
    // `0` is the byte after `/`.
    wire::RangeRequest { key: format!("{folder}/").into(), range_end: format!("{folder}0").into() }
}

async fn with_timeout<T>(call: impl Future<Output = Result<Response<T>>>) -> Result<T> {
    let late = |_| Err(Status::unavailable(format!("no answer in {CALL_TIMEOUT:?}")));
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(late).map(Response::into_inner)
}
