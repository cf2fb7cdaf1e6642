//! `rmqctl producer-connection` and `consumer-connection`: mqadmin's views, with properties.

use std::collections::BTreeSet;

use rmqcore::gateway::cli::label;
use rmqcore::wire::v1::{Client, Term};

use crate::failure::Result;
use crate::output::{Output, or_dash};
use crate::{admin, clients};

#[derive(clap::Args)]
pub struct ProducerArgs {
    /// The topic that the producers publish to
    #[arg(short, long)]
    topic: String,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Args)]
pub struct ConsumerArgs {
    /// The consumer group
    #[arg(short, long, alias = "consumerGroup")]
    group: String,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Args)]
struct View {
    /// Print each client as a block of lines, with its properties
    #[arg(long, visible_alias = "verbose", alias = "showProperties")]
    show_properties: bool,
    #[command(flatten)]
    admin: admin::Args,
}

pub async fn producers(args: ProducerArgs, output: Output) -> Result {
    let selector = vec![term("rocketmq.type", "producer"), term("rocketmq.topic", &args.topic)];
    args.view.show(selector, output).await
}

pub async fn consumers(args: ConsumerArgs, output: Output) -> Result {
    args.view.show(vec![term("rocketmq.group", &args.group)], output).await
}

fn term(key: &str, value: &str) -> Term {
    Term { key: key.to_owned(), value: value.to_owned() }
}

impl View {
    async fn show(&self, selector: Vec<Term>, output: Output) -> Result {
        let print = |clients: Vec<Client>| match (output.json, self.show_properties) {
            (true, _) => clients::print_json(&clients, output),
            (false, true) => print_blocks(&clients, output),
            (false, false) => print_tables(&clients, output),
        };
        self.admin.show_clients(selector, print).await
    }
}

/// The id, address, language and version, with the language spelt as RocketMQ's header has it.
fn columns(client: &Client) -> [String; 4] {
    let language = match client.language.as_str() {
        "csharp" => "DOTNET".to_owned(),
        "nodejs" => "NODE_JS".to_owned(),
        other => other.to_uppercase(),
    };
    [client.client_id.clone(), client.address.clone(), language, client.version.clone()]
}

fn print_tables(clients: &[Client], output: Output) -> Result {
    let row = |client| {
        let [id, address, language, sdk] = columns(client);
        let [app, version, instance] =
            ["app", "version", "instance"].map(|key| or_dash(label(client, key)));
        [id, address, language, sdk, app, version, instance]
    };
    output.table(
        ["#ClientId", "#ClientAddr", "#Language", "#Version", "#App", "#AppVersion", "#Instance"],
        clients.iter().map(row),
    )?;
    // Members that disagree about a filter lose messages, so every distinct one is shown.
    let filters = BTreeSet::from_iter(clients.iter().flat_map(|client| client.filters.clone()));
    if filters.is_empty() {
        return Ok(());
    }
    output.line("")?;
    output.table(["#Topic", "#SubExpression"], filters.into_iter().map(Into::into))
}

fn print_blocks(clients: &[Client], output: Output) -> Result {
    for (position, client) in clients.iter().enumerate() {
        if position > 0 {
            output.line("")?;
        }
        let labels = ["ClientId", "ClientAddr", "Language", "Version"];
        for (label, value) in labels.iter().zip(columns(client)) {
            output.line(&format!("{label}: {value}"))?;
        }
        output.line("Properties:")?;
        for (key, value) in &client.properties {
            output.line(&format!("  {key}={value}"))?;
        }
    }
    Ok(())
}
