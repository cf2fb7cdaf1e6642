//! The port and its connections.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use hyper::server::conn::http2;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio::sync::broadcast;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Shared;
use super::service::Service;
use super::wait::{RUNTIME, Wait};

/// A port that refuses connections, and that no other program can take meanwhile.
pub struct ClosedPort(pub(super) SocketAddr, TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = bound(([127, 0, 0, 1], 0).into());
        Self(socket.local_addr().unwrap(), socket)
    }

    pub fn address(&self) -> String {
        self.0.to_string()
    }
}

fn bound(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

#[derive(Clone, Copy)]
pub(super) enum Order {
    Freeze,
    GoAway,
}

pub(super) struct Listener {
    orders: broadcast::Sender<Order>,
    stop: DropGuard,
    accepting: JoinHandle<()>,
}

impl Listener {
    pub(super) fn start(shared: Arc<Shared>, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let _inside = RUNTIME.enter();
        let socket = bound(shared.address).listen(128).unwrap();
        let (orders, stop) = (broadcast::Sender::new(16), CancellationToken::new());
        let (order_source, stopped) = (orders.clone(), stop.clone());
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Some(Ok((stream, _))) = stopped.run_until_cancelled(socket.accept()).await {
                let open = Open::new(&shared);
                if shared.state().script.hang_up {
                    continue;
                }
                let _ = stream.set_nodelay(true);
                let (tls, orders) = (tls.clone(), order_source.subscribe());
                connections.spawn(async move {
                    let Some(tls) = tls else { return serve(stream, open, orders).await };
                    if let Ok(stream) = TlsAcceptor::from(tls).accept(stream).await {
                        serve(stream, open, orders).await;
                    }
                });
            }
            drop(socket);
            connections.shutdown().await;
        });
        Self { orders, stop: stop.drop_guard(), accepting }
    }

    pub(super) fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    pub(super) fn stop(self) {
        drop(self.stop);
        self.accepting.wait().unwrap();
    }
}

/// A connection's entry in the ledger.
struct Open(Service);

impl Open {
    fn new(shared: &Arc<Shared>) -> Self {
        let ledger = &mut shared.state().ledger;
        ledger.accepted += 1;
        ledger.open += 1;
        Self(Service { shared: shared.clone(), connection: ledger.accepted })
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.shared.state().ledger.open -= 1;
    }
}

/// Runs a connection's calls, none of which takes another step once it has ended.
#[derive(Clone)]
struct Calls(CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        let ended = self.0.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = ended.cancelled() => {}
                () = call => {}
            }
        });
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    open: Open,
    mut orders: broadcast::Receiver<Order>,
) {
    let ended = CancellationToken::new();
    let _on_return = ended.clone().drop_guard();
    let service = open.0.clone();
    let service = hyper::service::service_fn(move |request| service.clone().route(request));
    let connection =
        http2::Builder::new(Calls(ended.clone())).serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    loop {
        tokio::select! {
            biased;
            Ok(order) = orders.recv() => match order {
                Order::Freeze => std::future::pending().await,
                Order::GoAway => connection.as_mut().graceful_shutdown(),
            },
            _ = &mut connection => return,
        }
    }
}
