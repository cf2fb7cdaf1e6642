//! The mock cluster's thread, its port and its connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use super::proxy::Proxy;
use super::remoting;
use super::state::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::sys;
use crate::wire::v2::messaging_service_server::MessagingServiceServer;

/// Twice the largest body.
const MAX_REQUEST_BYTES: usize = 8 << 20;
const MAX_STREAMS: u32 = 1024;
/// After a failed accept, as when the process has no free descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Server {
    pub(super) address: SocketAddr,
    pub(super) runtime: Handle,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
    fork_epoch: u32,
}

impl Server {
    pub(super) fn start(listen: SocketAddr, shared: Arc<Shared>) -> Result<Self> {
        let start = || {
            let listener = std::net::TcpListener::bind(listen)?;
            listener.set_nonblocking(true)?;
            let (address, stop) = (listener.local_addr()?, CancellationToken::new());
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, stopped) = (runtime.handle().clone(), stop.clone());
            let listener = {
                let _inside = runtime.enter();
                TcpListener::from_std(listener)?
            };
            let thread =
                thread::Builder::new().name("rmqcore-mock".to_owned()).spawn(move || {
                    let serving =
                        async { tokio::join!(accept(listener, &shared), shared.keep_time()) };
                    runtime.block_on(stopped.run_until_cancelled(serving));
                })?;
            let (thread, fork_epoch) = (Some(thread), sys::fork_epoch());
            io::Result::Ok(Self { address, runtime: handle, stop, thread, fork_epoch })
        };
        sys::with_signals_blocked(start).map_err(|cause| {
            let problem = format!("cannot start a mock cluster on {listen}: {cause}");
            Error::new(ErrorKind::Unavailable, problem).permanent()
        })
    }

    /// In a forked child the thread is gone, and may have held a lock.
    pub(super) fn check_process(&self) -> Result<()> {
        (self.fork_epoch == sys::fork_epoch()).then_some(()).ok_or_else(Error::forked)
    }
}

impl Drop for Server {
    /// Waits for the thread, so that the port is free afterwards.
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.check_process().is_err() {
            return std::mem::forget((thread, self.runtime.clone(), self.stop.clone()));
        }
        self.stop.cancel();
        thread.into_iter().for_each(|thread| drop(thread.join()));
    }
}

async fn accept(listener: TcpListener, shared: &Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let calls = Calls(shared.state().connections.child_token());
                hyper::rt::Executor::execute(&calls, serve(socket, shared.clone(), calls.clone()));
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Runs a connection and its calls, none of which takes another step once it has ended.
#[derive(Clone)]
pub(super) struct Calls(CancellationToken);

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        let ended = self.0.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = ended.cancelled() => {}
                _ = call => {}
            }
        });
    }
}

/// A remoting frame starts with its length, whose first byte is never HTTP/2's `P`.
async fn serve(socket: TcpStream, shared: Arc<Shared>, calls: Calls) -> io::Result<()> {
    let (_on_return, mut first) = (calls.0.clone().drop_guard(), [0]);
    socket.set_nodelay(true)?;
    socket.peek(&mut first).await?;
    if first != *b"P" {
        return remoting::serve(&shared, socket).await;
    }
    let service = MessagingServiceServer::new(Proxy::new(shared));
    let service = TowerToHyperService::new(service.max_decoding_message_size(MAX_REQUEST_BYTES));
    let mut server = http2::Builder::new(calls);
    server.max_concurrent_streams(MAX_STREAMS);
    server.serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
}
