//! Debian's nginx and HAProxy, as processes of the test's own.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::support::eventually;
use crate::support::rmqctl::Running;

pub struct Balancer {
    pub address: SocketAddr,
    _process: Running,
    _folder: TempDir,
}

impl Balancer {
    /// `config` is the inside of an `http` block that listens on 8081.
    pub async fn nginx(config: &str) -> Self {
        let wrap = |at: SocketAddr| {
            let config = config.replace("listen 8081", &format!("listen {at}"));
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|it| format!("{it}_temp_path .;"));
            let temporary = temporary.concat();
            format!(
                "daemon off; master_process off; user root; pid pid; events {{}} http {{ access_log off; {temporary}\n{config} }}"
            )
        };
        Self::start("nginx", &["-e", "stderr", "-p", ".", "-c"], wrap).await
    }

    /// `config` binds to :8081.
    pub async fn haproxy(config: &str) -> Self {
        Self::start("haproxy", &["-f"], |at| config.replace("bind :8081", &format!("bind {at}")))
            .await
    }

    async fn start(program: &str, flags: &[&str], config: impl Fn(SocketAddr) -> String) -> Self {
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let is_installed = std::env::split_paths(&path).any(|folder| folder.join(program).exists());
        assert!(is_installed, "install {program} (Debian: apt install nginx haproxy)");
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        fs::write(folder.path().join("config"), config(address)).unwrap();
        let mut command = Command::new(program);
        command.args(flags).arg("config").current_dir(&folder).env("PATH", path);
        let process = Running::start(command);
        eventually(program, async || TcpStream::connect(address).await.is_ok()).await;
        Self { address, _process: process, _folder: folder }
    }
}

fn free_address() -> SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}
