//! `rmqctl dynamic`: operators' overrides, as they are stored and as the clients have them.

use rmqcore::gateway::cli::{self, audience};
use rmqcore::wire::v1::{
    GetOverrideStatusRequest, ListDynamicKeysRequest, ListOverridesRequest, Override,
};
use serde_json::{Value, json};

use crate::admin::{self, Scope};
use crate::failure::Result;
use crate::output::Output;
use crate::{edit_override, outcomes};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask the matching clients, then store an override and show who took it
    Set(edit_override::Set),
    /// Delete the override that has this key and exactly these --where terms
    Delete(edit_override::Delete),
    /// List the keys that can be set, and on how many clients
    List(Scope),
    /// List the stored overrides, or those that have these --where terms
    GetAll(Scope),
    /// Show which clients applied, refused or did not answer each override
    Status {
        /// Only the overrides of this key
        key: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

pub async fn run(command: Command, output: Output) -> Result {
    match command {
        Command::Set(args) => edit_override::set(args, output).await,
        Command::Delete(args) => edit_override::delete(args, output).await,
        Command::List(scope) => list(scope, output).await,
        Command::GetAll(scope) => get_all(scope, output).await,
        Command::Status { key, scope } => status(key.unwrap_or_default(), scope, output).await,
    }
}

async fn list(Scope { selector, admin }: Scope, output: Output) -> Result {
    let request = ListDynamicKeysRequest { selector };
    let ask = async |mut admin: admin::AdminClient, _: &_| {
        Ok(admin.list_dynamic_keys(request.clone()).await?.into_inner())
    };
    admin.ask(ask).await?.note_missing(|reply| &reply.missing_replicas).show(|replies| {
        let keys = cli::keys(replies.into_iter().flat_map(|reply| reply.keys)).into_iter();
        if output.json {
            let keys = keys.map(|key| json!({"key": key.key, "clients": key.clients}));
            return output.json_line(&Value::from_iter(keys));
        }
        output.table(["KEY", "CLIENTS"], keys.map(|key| [key.key, key.clients.to_string()]))
    })
}

async fn get_all(Scope { selector, admin }: Scope, output: Output) -> Result {
    let request = ListOverridesRequest { selector };
    let ask = async |mut admin: admin::AdminClient, remote: &_| {
        admin::warn_if_stale(&mut admin, remote).await?;
        let overrides = admin.list_overrides(request.clone()).await?.into_inner().overrides;
        Ok(Vec::from_iter(overrides.into_iter().map(|entry| (entry, ToString::to_string(remote)))))
    };
    admin.ask(ask).await?.show(|lists| {
        let has_several = lists.len() > 1;
        let all = lists.into_iter().flatten();
        if output.json {
            return output.json_line(&Value::from_iter(all.map(|(entry, gateway)| {
                let mut entry = outcomes::entry_json(&entry);
                entry["gateway"] = gateway.into();
                entry
            })));
        }
        let row = |(entry, gateway): (Override, String)| {
            let (time, audience) = (outcomes::time(&entry), audience(&entry.selector));
            [entry.key, entry.value, audience, time.unwrap_or_default(), gateway]
        };
        match has_several {
            true => output.table(["KEY", "VALUE", "WHERE", "SET AT", "GATEWAY"], all.map(row)),
            false => output.table(
                ["KEY", "VALUE", "WHERE", "SET AT"],
                all.map(row).map(|[key, value, audience, time, _]| [key, value, audience, time]),
            ),
        }
    })
}

async fn status(key: String, Scope { selector, admin }: Scope, output: Output) -> Result {
    let request = GetOverrideStatusRequest { key, selector };
    let ask = async |mut admin: admin::AdminClient, remote: &_| {
        admin::warn_if_stale(&mut admin, remote).await?;
        Ok(admin.get_override_status(request.clone()).await?.into_inner())
    };
    admin.ask(ask).await?.note_missing(|reply| &reply.missing_replicas).show(|replies| {
        let statuses = cli::statuses(replies.into_iter().flat_map(|reply| reply.overrides));
        let mut statuses =
            statuses.into_iter().map(|status| (status.entry.unwrap_or_default(), status.clients));
        if output.json {
            let statuses = statuses.map(|(entry, clients)| outcomes::json(&entry, &clients));
            return output.json_line(&Value::from_iter(statuses));
        }
        let Some((entry, clients)) = statuses.next() else { return output.line("no overrides") };
        outcomes::print(&outcomes::title(&entry), &clients, output)?;
        statuses.try_for_each(|(entry, clients)| {
            output.line("")?;
            outcomes::print(&outcomes::title(&entry), &clients, output)
        })
    })
}
