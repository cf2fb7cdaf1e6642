//! `rmqctl gateway`.

use std::net::{SocketAddr, ToSocketAddrs};

use rmqcore::gateway::{Gateway, Options};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Outcome};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Where clients connect; port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = local_address, default_value_t = Options::default().listen)]
    listen: SocketAddr,
    /// Where the admin service and /metrics are served
    #[arg(long, value_name = "ADDR", value_parser = local_address, default_value_t = Options::default().admin)]
    admin: SocketAddr,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "ready")]
struct Ready {
    listen: SocketAddr,
    admin: SocketAddr,
}

pub async fn run(args: Args, output: Output) -> Outcome {
    let mut options = Options::default();
    (options.listen, options.admin) = (args.listen, args.admin);
    let watch =
        |kind| signal(kind).map_err(|e| Failure::Failed(format!("cannot catch signals: {e}")));
    let (mut terminate, mut interrupt) =
        (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
    let mut stop =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let gateway = Gateway::start(options).await?;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    // A server goes on serving though nobody reads its stdout.
    let _ = match output.json {
        true => output.json_line(&Ready { listen, admin }),
        false => output.line(&format!("gateway ready: clients on {listen}, admin on {admin}")),
    };
    stop().await;
    tokio::select! {
        () = gateway.shutdown() => Ok(()),
        () = stop() => Err(Failure::Failed("stopped by a second signal before the drain ended".into())),
    }
}

fn local_address(text: &str) -> Result<SocketAddr, String> {
    let mut found = text.to_socket_addrs().map_err(|cause| format!("{cause}; write host:port"))?;
    found.next().ok_or_else(|| "the name has no address".to_owned())
}
