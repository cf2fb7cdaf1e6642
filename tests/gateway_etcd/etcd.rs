//! A real etcd of one member on loopback, and gateways that use it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rmqcore::wire::v1::{GetFleetRequest, GetFleetResponse};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::support::rmqctl::{Finished, GatewayProcess, Running, finish};
use crate::support::{admin, eventually};

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/fetch-etcd");
    let output = Command::new(script).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script} failed");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
});

pub struct Etcd {
    pub process: Option<Running>,
    pub url: String,
    peer_url: String,
    pub flags: Vec<String>,
    /// What `etcdctl` needs to get in.
    pub client_flags: Vec<String>,
    data: TempDir,
    _ports: [TcpSocket; 2],
}

/// A port that the system gives to nobody else, but on which etcd can listen.
pub fn reserve_port() -> (SocketAddr, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

impl Etcd {
    pub async fn start() -> Self {
        let mut etcd = Self::stopped("http", &[]);
        etcd.run().await;
        etcd
    }

    pub fn stopped(scheme: &str, flags: &[&str]) -> Self {
        let ((client, first), (peer, second)) = (reserve_port(), reserve_port());
        Self {
            process: None,
            url: format!("{scheme}://{client}"),
            peer_url: format!("http://{peer}"),
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
            client_flags: Vec::new(),
            data: TempDir::new().unwrap(),
            _ports: [first, second],
        }
    }

    pub async fn run(&mut self) {
        let (url, peer) = (&self.url, &self.peer_url);
        let mut etcd = Command::new(PROGRAMS.join("etcd"));
        etcd.env_clear().stderr(Stdio::null()).arg("--data-dir").arg(self.data.path().join("data"));
        etcd.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
        etcd.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
        etcd.args(["--initial-cluster", &format!("default={peer}"), "--bcrypt-cost", "4"]);
        etcd.args(&self.flags);
        self.process = Some(Running::start(etcd));
        eventually("etcd serves", async || self.try_ctl(&["get", "x"]).await.status == Some(0))
            .await;
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn ctl(&self, args: &[&str]) -> String {
        let finished = self.try_ctl(&[&["--command-timeout=30s"], args].concat()).await;
        assert_eq!(finished.status, Some(0), "{args:?}: {finished:?}");
        finished.stdout
    }

    async fn try_ctl(&self, args: &[&str]) -> Finished {
        let mut ctl = Command::new(PROGRAMS.join("etcdctl"));
        ctl.env_clear().env("ETCDCTL_API", "3").args(["--endpoints", &self.url]);
        ctl.args(&self.client_flags).args(args);
        finish(ctl).await
    }

    pub fn gateway(&self, flags: &[&str]) -> Command {
        GatewayProcess::command(&[&["--etcd", &self.url], flags].concat())
    }

    /// Replicas that all know each other.
    pub async fn replicas(&self, flags: &[&str]) -> [GatewayProcess; 2] {
        let start = || GatewayProcess::start(self.gateway(flags));
        let replicas = [start().await, start().await];
        for replica in &replicas {
            until(replica, |fleet| fleet.other_replicas.len() == 1).await;
        }
        replicas
    }
}

/// Waits until `replica`'s view of the fleet is as `holds` wants.
pub async fn until(replica: &GatewayProcess, holds: impl Fn(&GetFleetResponse) -> bool) {
    let mut admin = admin(replica.admin).await;
    let view = async || holds(admin.get_fleet(GetFleetRequest {}).await.unwrap().get_ref());
    eventually("the replica's view of the fleet", view).await;
}
