//! The Rust parts of `make bench`, in one program. benches/clients/README.md has the commands.

mod commands;
mod floor;
mod null_server;
mod relay;
mod replies;
mod sdk;

use commands::serve;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const BODY: &[u8] = &[b'x'; 1024];
/// The most messages that the proxy gives to one receive.
const BATCH: usize = 32;
const WINDOW: usize = 64;
const MESSAGE_GROUPS: usize = 500;

fn main() -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["null-server"] => runtime.block_on(null_server::run()),
        ["relay", upstream] => runtime.block_on(relay::run(upstream)),
        ["floor", per_rpc, endpoint, topic] => {
            let floor = floor::Floor::connect(endpoint, topic, per_rpc.parse()?);
            serve(&runtime, runtime.block_on(floor)?)
        }
        ["sdk", endpoint, topic] => {
            serve(&runtime, runtime.block_on(sdk::Sdk::connect(endpoint, topic))?)
        }
        _ => Err("give one of: null-server; relay ENDPOINT; \
                  floor PER_RPC ENDPOINT TOPIC; sdk ENDPOINT TOPIC"
            .into()),
    }
}
