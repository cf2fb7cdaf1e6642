//! Name lookups. The system's cannot be cancelled, so those that hang must not pile up: they share
//! their threads with the inflating of messages.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Mutex;

use futures_util::future::{FutureExt, Shared};
use tokio::sync::{Semaphore, oneshot};

use crate::runtime::{LOOKUP_THREADS, lock};
use crate::sys::PerProcess;

static LOOKUPS: PerProcess<Lookups> = PerProcess::new();

type Found = Result<Vec<SocketAddr>, String>;

pub(super) async fn socket_addresses(host: &str, port: u16) -> Found {
    let ask_the_system = |host: &str| Ok((host, 0).to_socket_addrs()?.collect());
    let mut found = match host.parse() {
        Ok(literal) => vec![SocketAddr::new(literal, 0)],
        Err(_) => LOOKUPS.get().find(host, ask_the_system).await?,
    };
    found.iter_mut().for_each(|address| address.set_port(port));
    Ok(found)
}

struct Lookups {
    under_way: Mutex<HashMap<String, Shared<oneshot::Receiver<Found>>>>,
    threads: Semaphore,
}

impl Default for Lookups {
    fn default() -> Self {
        Self { under_way: Mutex::default(), threads: Semaphore::new(LOOKUP_THREADS) }
    }
}

impl Lookups {
    /// Joins the lookup of `host` that is under way, or else starts one.
    async fn find(
        &'static self,
        host: &str,
        ask: fn(&str) -> io::Result<Vec<SocketAddr>>,
    ) -> Found {
        // A runtime that shuts down drops the lookups that it has not begun.
        let joined = || {
            let lookup = lock(&self.under_way).get(host).cloned();
            lookup.filter(|lookup| lookup.clone().now_or_never().is_none())
        };
        let lookup = match joined() {
            Some(lookup) => lookup,
            None => {
                let thread = self.threads.acquire().await;
                joined().unwrap_or_else(|| {
                    let (sender, lookup) = oneshot::channel();
                    let (host, lookup) = (host.to_owned(), lookup.shared());
                    lock(&self.under_way).insert(host.clone(), lookup.clone());
                    tokio::task::spawn_blocking(move || {
                        let found = ask(&host).map_err(|cause| cause.to_string());
                        lock(&self.under_way).remove(&host);
                        drop((sender.send(found), thread));
                    });
                    lookup
                })
            }
        };
        lookup.await.map_err(|cause| cause.to_string())?
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::RwLock;
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    static RESOLVER_HANGS: RwLock<()> = RwLock::new(());

    fn ask(host: &str) -> io::Result<Vec<SocketAddr>> {
        if host.starts_with("hung") {
            drop(RESOLVER_HANGS.read());
        }
        Ok(vec![(Ipv4Addr::LOCALHOST, 0).into()])
    }

    #[test]
    fn lookups_that_hang_take_one_thread_for_each_name_and_never_all() {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.max_blocking_threads(LOOKUP_THREADS + 1).enable_time().build();
        let (runtime, lookups) = (runtime.unwrap(), &*Box::leak(Box::<Lookups>::default()));
        let give_up_on = |host: &str| assert!(lookups.find(host, ask).now_or_never().is_none());
        let patience = Duration::from_secs(60);

        let outage = RESOLVER_HANGS.write();
        runtime.block_on(async {
            (0..20).for_each(|_| give_up_on("hung"));
            assert!(timeout(patience, lookups.find("well", ask)).await.unwrap().is_ok());
            (0..20).for_each(|n| give_up_on(&format!("hung-{n}")));
            timeout(patience, tokio::task::spawn_blocking(|| ())).await.unwrap().unwrap();
        });
        drop(outage);
        assert!(runtime.block_on(lookups.find("hung", ask)).is_ok());
    }
}
