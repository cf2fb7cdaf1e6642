//! `rmqctl`: the command line of rmqcore.

mod admin;
mod browse;
mod client;
mod clients;
mod config;
mod connect;
mod dlq;
mod dynamic;
mod flags;
mod gateway;
mod messages;
mod mock;
mod offsets;
mod output;
mod peek;
mod platform;
mod receive;
mod refusals;
mod send;
mod signals;
mod sources;
mod status;
mod stdin_lines;
mod token;
mod top;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::{Failure, Output, Result};

/// Checks client configuration, sends and reads messages, runs the gateway, and asks it about the
/// connected clients.
#[derive(Parser)]
#[command(name = "rmqctl", version)]
struct Cli {
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check, show or encode a client's configuration, offline
    #[command(subcommand)]
    Config(config::Command),
    /// Hold a session open until interrupted, and print its events as JSON
    Connect(sources::AnyClient),
    /// Send each line of stdin as a message
    Send(send::Args),
    /// Print messages, one a line, and acknowledge them
    Receive(receive::Args),
    /// Print a topic's messages, without consuming them
    Peek(peek::Args),
    /// Show how many messages wait for a group, in each queue
    Lag(offsets::Args),
    /// Move a group's offsets
    #[command(subcommand)]
    Offsets(offsets::Command),
    /// List a group's dead letters, or send them again
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// Run a RocketMQ cluster in memory, for tests
    Mock(mock::Args),
    /// Run the gateway
    Gateway(Box<gateway::Args>),
    /// Make named tokens for the gateway's admin port
    #[command(subcommand)]
    Token(token::Command),
    /// Show each gateway's upstreams, storage, replicas and certificates
    Status(admin::Args),
    /// List the connected clients
    Clients(clients::Args),
    /// Show the clients' traffic, failures and latency, live
    Top(top::Args),
    #[command(flatten)]
    Restrict(dynamic::restrict::Command),
    /// List the clients that were refused lately, and the overrides that were vetoed
    Refusals(admin::Args),
    /// Ask one connected client for something
    #[command(subcommand)]
    Client(client::Command),
    /// Change the settings of running clients
    #[command(subcommand)]
    Dynamic(dynamic::Command),
    /// List a topic's producers, as mqadmin does
    #[command(alias = "producerConnection")]
    ProducerConnection(clients::ProducerArgs),
    /// List a group's consumers, as mqadmin does
    #[command(alias = "consumerConnection")]
    ConsumerConnection(clients::ConsumerArgs),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    // A client logs under the crate's own name, and has already applied its `log-level`.
    let levels = Targets::new()
        .with_default(Level::INFO)
        .with_targets([("rmqcore", Level::DEBUG), ("rmqcore::", Level::INFO)]);
    tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(levels)
        .init();
    let output = Output { json };
    let outcome = match command {
        Command::Config(command) => config::run(command, output),
        Command::Connect(client) => connect::run(client, output).await,
        Command::Send(args) => send::run(args, output).await,
        Command::Receive(args) => receive::run(args, output).await,
        Command::Peek(args) => peek::run(args, output).await,
        Command::Lag(args) => offsets::lag(args, output).await,
        Command::Offsets(command) => offsets::run(command, output).await,
        Command::Dlq(command) => dlq::run(command, output).await,
        Command::Mock(args) => mock::run(args, output).await,
        Command::Gateway(args) => gateway::run(*args, output).await,
        Command::Token(command) => token::run(command, output),
        Command::Status(admin) => status::run(admin, output).await,
        Command::Clients(args) => clients::run(args, output).await,
        Command::Top(args) => top::run(args, output).await,
        Command::Restrict(command) => dynamic::restrict::run(command, output).await,
        Command::Refusals(admin) => refusals::run(admin, output).await,
        Command::Client(command) => client::run(command, output).await,
        Command::Dynamic(command) => dynamic::run(command, output).await,
        Command::ProducerConnection(args) => clients::producers(args, output).await,
        Command::ConsumerConnection(args) => clients::consumers(args, output).await,
        Command::Completions { shell } => completions(shell, output),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell, output: Output) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rmqctl", &mut script);
    output.bytes(&script)
}
