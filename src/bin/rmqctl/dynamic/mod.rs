//! `rmqctl dynamic`: operators' overrides. It lists them here, `edit` changes them, `restrict` has
//! the short forms, `file` exports and applies them, and `report` prints them.

mod edit;
mod file;
pub mod report;
pub mod restrict;

use rmqcore::gateway::cli;
use rmqcore::wire::v1::*;
use serde_json::{Value, json};

use self::edit::{Common, EditOptions, SetOptions, Target};
use self::report::{entry_json, outcomes_json, print_outcomes, title};
use crate::admin::{self, Scope};
use crate::output::{Output, Result, or_dash, rfc3339};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask the matching clients, then store an override and show who took it
    Set {
        /// A built-in key, or custom.NAME
        key: String,
        /// Taken literally
        #[arg(allow_negative_numbers = true)]
        value: String,
        #[command(flatten)]
        options: SetOptions,
    },
    /// Delete the override that has this key and exactly these --where terms
    Delete {
        key: String,
        #[command(flatten)]
        options: EditOptions,
    },
    /// List the latest changes: who, when, why, old and new
    History(admin::Args),
    /// Put an override back as it was before a change
    Undo {
        /// As `dynamic history` shows it
        revision: u64,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        admin: admin::Args,
    },
    /// Print the overrides that do not expire, as a file for `dynamic apply`
    Export(admin::Args),
    /// Store the overrides in a file; those that are stored already stay as they are
    Apply(file::Apply),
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
        Command::Set { key, value, options } => {
            edit::set(options.request(key, value), &options.edit.target(), output).await
        }
        Command::Delete { key, options } => {
            edit::delete(options.deletion(key, Vec::new()), &options.target(), output).await
        }
        Command::History(admin) => history(admin, output).await,
        Command::Undo { revision, common, admin } => {
            edit::undo(revision, &Target { admin: &admin, common: &common }, output).await
        }
        Command::Export(admin) => file::export(admin, output).await,
        Command::Apply(apply) => apply.run(output).await,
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
                let mut entry = entry_json(&entry);
                entry["gateway"] = gateway.into();
                entry
            })));
        }
        let all = Vec::from_iter(all);
        // The later columns are there only if they would say something.
        let is_shown = [
            true,
            true,
            true,
            true,
            has_several,
            all.iter().any(|(entry, _)| entry.expire_time.is_some()),
            all.iter().any(|(entry, _)| !entry.reason.is_empty()),
        ];
        let shown = |cells: [String; 7]| {
            cells.into_iter().zip(is_shown).filter_map(|(cell, is)| is.then_some(cell))
        };
        let row = |(entry, gateway): (Override, String)| {
            let [time, expires] = [entry.update_time, entry.expire_time]
                .map(|it| or_dash(rfc3339(it).unwrap_or_default()));
            let whom = cli::whom(&entry);
            shown([entry.key, entry.value, whom, time, gateway, expires, or_dash(entry.reason)])
        };
        let header = ["KEY", "VALUE", "WHERE", "SET AT", "GATEWAY", "EXPIRES", "REASON"];
        output.table(shown(header.map(String::from)), all.into_iter().map(row))
    })
}

async fn history(admin: admin::Args, output: Output) -> Result {
    let ask = async |mut admin: admin::AdminClient, remote: &_| {
        admin::warn_if_stale(&mut admin, remote).await?;
        Ok(admin.list_changes(ListChangesRequest {}).await?.into_inner().changes)
    };
    let changes = admin.ask(ask).await?.only()?.into_iter();
    if output.json {
        let change = |OverrideChange { revision, time, by, reason, old, new }| {
            let [old, new] = [old, new].map(|entry| entry.as_ref().map(entry_json));
            let reason = Some(reason).filter(|reason| !reason.is_empty());
            json!({"revision": revision, "time": rfc3339(time), "by": by, "reason": reason, "old": old, "new": new})
        };
        return output.json_line(&Value::from_iter(changes.map(change)));
    }
    let row = |OverrideChange { revision, time, by, reason, old, new }| {
        let [old, new] = [old, new].map(|entry| entry.as_ref().map(title).unwrap_or_default());
        [revision.to_string(), rfc3339(time).unwrap_or_default(), by, old, new, reason].map(or_dash)
    };
    output.table(["REVISION", "TIME", "BY", "OLD", "NEW", "REASON"], changes.map(row))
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
            let statuses = statuses.map(|(entry, clients)| outcomes_json(&entry, &clients));
            return output.json_line(&Value::from_iter(statuses));
        }
        let Some((entry, clients)) = statuses.next() else { return output.line("no overrides") };
        print_outcomes(&title(&entry), &entry, &clients, output)?;
        statuses.try_for_each(|(entry, clients)| {
            output.line("")?;
            print_outcomes(&title(&entry), &entry, &clients, output)
        })
    })
}
