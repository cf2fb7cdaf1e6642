//! `rmqctl clients`: the list, counts by a key, and changes as they happen.

use futures_util::{StreamExt, stream};
use rmqcore::gateway::cli::{self, Summary};
use rmqcore::wire::v1::watch_clients_response::Kind;
use rmqcore::wire::v1::{Client, CountClientsRequest, Term, WatchClientsRequest};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::output::{Output, or_dash};
use crate::{admin, flags};

const COLUMNS: [&str; 7] = ["CLIENT ID", "TYPE", "SDK", "ADDRESS", "GROUP", "TOPICS", "PROPERTIES"];

#[derive(clap::Args)]
pub struct Args {
    /// Only clients with this property, or this rocketmq.{type,topic,group,namespace,language,client-id}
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

pub fn print_json(clients: &[Client], output: Output) -> Result {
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
