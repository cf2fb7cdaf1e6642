//! `rmqctl clients`: the list, counts by a key, and changes as they happen. `producer-connection`
//! and `consumer-connection` show the same list as mqadmin does, with properties.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use rmqcore::gateway::cli::{self, Summary, label, plain_term};
use rmqcore::wire::v1::watch_clients_response::Kind;
use rmqcore::wire::v1::{Client, CountClientsRequest, Term, WatchClientsRequest};
use serde::Serialize;

use crate::output::{Failure, Output, Result, or_dash};
use crate::{admin, flags};

const COLUMNS: [&str; 7] = ["CLIENT ID", "TYPE", "SDK", "ADDRESS", "GROUP", "TOPICS", "PROPERTIES"];

#[derive(clap::Args)]
pub struct Args {
    /// Only clients with this property, or this rocketmq.{type,topic,group,namespace,language,client-id};
    /// KEY!=VALUE and KEY=A,B work too
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = flags::term)]
    selector: Vec<Term>,
    /// Count the clients by their value for this key
    #[arg(long, value_name = "KEY")]
    group_by: Option<String>,
    /// Print the clients, then each change, until interrupted
    #[arg(long, conflicts_with = "group_by")]
    watch: bool,
    #[command(flatten)]
    admin: admin::Args,
}

#[derive(Serialize)]
struct Count {
    value: Option<String>,
    clients: u64,
}

#[derive(Serialize)]
struct Event<'a> {
    event: &'static str,
    #[serde(flatten)]
    client: Option<Summary<'a>>,
}

pub async fn run(args: Args, output: Output) -> Result {
    let Args { selector, group_by, watch, admin } = args;
    if let Some(group_by) = group_by {
        return count(&admin, CountClientsRequest { selector, group_by }, output).await;
    }
    if watch {
        return follow(&admin, WatchClientsRequest { selector }, output).await;
    }
    let print = |clients: Vec<Client>| match output.json {
        true => print_json(&clients, output),
        false => output.table(COLUMNS, clients.iter().map(row)),
    };
    admin.show_clients(selector, print).await
}

fn print_json(clients: &[Client], output: Output) -> Result {
    output.json_line(&Vec::from_iter(clients.iter().map(Summary::of)))
}

fn row(client: &Client) -> [String; 7] {
    let properties = client.properties.iter().map(|(key, value)| format!("{key}={value}"));
    let cells = [
        client.client_id.clone(),
        client.r#type.clone(),
        format!("{}/{}", client.language, client.version),
        client.address.clone(),
        client.group.clone().unwrap_or_default(),
        client.topics.join(","),
        Vec::from_iter(properties).join(" "),
    ];
    cells.map(or_dash)
}

async fn count(admin: &admin::Args, request: CountClientsRequest, output: Output) -> Result {
    let answers =
        admin.ask(async |mut admin, _| admin.count_clients(request.clone()).await).await?;
    answers.note_missing(|reply| &reply.get_ref().missing_replicas).show(|replies| {
        let totals = cli::counts(replies.into_iter().flat_map(|reply| reply.into_inner().counts));
        let counts = totals.into_iter().map(|all| Count { value: all.value, clients: all.clients });
        if output.json {
            return output.json_line(&Vec::from_iter(counts));
        }
        let row =
            |count: Count| [count.value.unwrap_or("(none)".to_owned()), count.clients.to_string()];
        output.table([&request.group_by.to_uppercase(), "CLIENTS"], counts.map(row))
    })
}

async fn follow(admin: &admin::Args, request: WatchClientsRequest, output: Output) -> Result {
    let watch = async |mut admin: admin::AdminClient, remote: &rmqcore::gateway::Remote| {
        let (events, remote) =
            (admin.watch_clients(request.clone()).await?.into_inner(), remote.clone());
        Ok(events.map(move |event| event.map_err(|status| admin::explain(&remote, &status))))
    };
    let admin::Replies { values: watches, failures } = admin.ask(watch).await?;
    if !failures.is_empty() {
        return Err(Failure::Failed(failures.join("\n")));
    }
    let mut unsynced = watches.len();
    let mut events = stream::select_all(watches);
    while let Some(change) = events.next().await.transpose().map_err(Failure::Failed)? {
        unsynced -= usize::from(change.kind() == Kind::Synced && unsynced > 0);
        let event = match change.kind() {
            Kind::Added => "added",
            Kind::Changed => "changed",
            Kind::Removed => "removed",
            Kind::Synced if unsynced == 0 => "synced",
            Kind::Synced | Kind::Unspecified => continue,
        };
        match (output.json, change.client.as_ref()) {
            (true, client) => {
                output.json_line(&Event { event, client: client.map(Summary::of) })?
            }
            (false, Some(client)) => {
                output.line(&format!("{event:7}  {}", row(client).join("  ")))?
            }
            (false, None) => {}
        }
    }
    Err(Failure::Failed("the gateway ended the watch".to_owned()))
}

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
    let selector =
        vec![plain_term("rocketmq.type", "producer"), plain_term("rocketmq.topic", &args.topic)];
    args.view.show(selector, output).await
}

pub async fn consumers(args: ConsumerArgs, output: Output) -> Result {
    args.view.show(vec![plain_term("rocketmq.group", &args.group)], output).await
}

impl View {
    async fn show(&self, selector: Vec<Term>, output: Output) -> Result {
        let print = |clients: Vec<Client>| match (output.json, self.show_properties) {
            (true, _) => print_json(&clients, output),
            (false, true) => print_blocks(&clients, output),
            (false, false) => print_tables(&clients, output),
        };
        self.admin.show_clients(selector, print).await
    }
}

/// The id, address, language and version, with the language spelt as RocketMQ's header has it.
fn mqadmin_columns(client: &Client) -> [String; 4] {
    let language = match client.language.as_str() {
        "csharp" => "DOTNET".to_owned(),
        "nodejs" => "NODE_JS".to_owned(),
        other => other.to_uppercase(),
    };
    [client.client_id.clone(), client.address.clone(), language, client.version.clone()]
}

fn print_tables(clients: &[Client], output: Output) -> Result {
    let row = |client| {
        let [id, address, language, sdk] = mqadmin_columns(client);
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
    output.table(["#Topic", "#SubExpression"], filters.into_iter().map(<[String; 2]>::from))
}

fn print_blocks(clients: &[Client], output: Output) -> Result {
    for (position, client) in clients.iter().enumerate() {
        if position > 0 {
            output.line("")?;
        }
        let labels = ["ClientId", "ClientAddr", "Language", "Version"];
        for (label, value) in labels.iter().zip(mqadmin_columns(client)) {
            output.line(&format!("{label}: {value}"))?;
        }
        output.line("Properties:")?;
        for (key, value) in &client.properties {
            output.line(&format!("  {key}={value}"))?;
        }
    }
    Ok(())
}
