//! `rmqctl dynamic export` and `apply`: the lasting overrides as a file, to keep in git. Those that
//! expire belong to an incident, so they are neither exported, replaced nor pruned.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use encoding_rs_io::DecodeReaderBytes;
use rmqcore::gateway::cli::{StoredTerm, is_same_selector, pretty_json};
use rmqcore::wire::v1::set_override_response::Verdict;
use rmqcore::wire::v1::*;
use serde::{Deserialize, Serialize};

use super::edit::{self, Common, Target};
use super::report::title;
use crate::admin;
use crate::output::{Failure, Output, Result, ignore_closed_output};

/// Twice what a gateway stores, for files in UTF-16.
const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Overrides {
    overrides: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    key: String,
    value: String,
    /// Required, so that no slip sets a value for every client.
    #[serde(rename = "where")]
    selector: Vec<StoredTerm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    percent: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

async fn stored(admin: &admin::Args) -> Result<Vec<Override>> {
    let ask = async |mut admin: admin::AdminClient, remote: &_| {
        admin::warn_if_stale(&mut admin, remote).await?;
        Ok(admin.list_overrides(ListOverridesRequest::default()).await?.into_inner().overrides)
    };
    let mut all = admin.ask(ask).await?.only()?;
    // Of two that rank alike the newer wins, so the order matters.
    all.sort_by_key(|entry| entry.revision);
    Ok(all)
}

pub async fn export(admin: admin::Args, output: Output) -> Result {
    let entry = |Override { key, value, selector, percent, reason, .. }| {
        let selector = selector.into_iter().map(StoredTerm::from).collect();
        Entry { key, value, selector, percent, reason: Some(reason).filter(|it| !it.is_empty()) }
    };
    let overrides = stored(&admin)
        .await?
        .into_iter()
        .filter(|it| it.expire_time.is_none())
        .map(entry)
        .collect();
    let text = pretty_json(&Overrides { overrides });
    output.lines(text.map_err(|cause| Failure::Failed(cause.to_string()))?.lines())
}

#[derive(clap::Args)]
pub struct Apply {
    /// As `dynamic export` prints it
    #[arg(long, short, value_name = "FILE")]
    file: PathBuf,
    /// Also delete the overrides that the file lacks, but for those that expire
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    admin: admin::Args,
}

impl Apply {
    fn failed(&self, problem: impl std::fmt::Display) -> Failure {
        Failure::Failed(format!("{}: {problem}", self.file.display()))
    }

    fn read(&self) -> Result<Vec<SetOverrideRequest>> {
        let file = File::open(&self.file).map_err(|cause| self.failed(cause))?;
        let text = std::io::BufReader::new(DecodeReaderBytes::new(file.take(MAX_FILE_BYTES)));
        let Overrides { overrides } =
            serde_json::from_reader(text).map_err(|it| self.failed(it))?;
        let request = |Entry { key, value, selector, percent, reason }| {
            let selector = selector.into_iter().map(Term::try_from).collect::<Result<_, _>>();
            Ok(SetOverrideRequest {
                selector: selector.map_err(|cause| self.failed(format!("{key}: {cause}")))?,
                key,
                value,
                percent,
                reason: reason.unwrap_or_default(),
                allow_unmatched: true,
                ..Default::default()
            })
        };
        overrides.into_iter().map(request).collect()
    }

    /// Tries them all first, so that one mistake or veto changes nothing.
    pub async fn run(self, output: Output) -> Result {
        let (mut requests, target) =
            (self.read()?, Target { admin: &self.admin, common: &self.common });
        let (stored, mut wanted) = (stored(&self.admin).await?, Vec::<Override>::new());
        let (lasting, passing): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|it| it.expire_time.is_none());
        let is_same = |a: &Override, b: &Override| {
            a.key == b.key && is_same_selector(&a.selector, &b.selector)
        };
        for (request, number) in requests.iter_mut().zip(1..) {
            let refused =
                |why| self.failed(format!("override {number}: {why}; nothing was changed"));
            let reply = target.try_set(request).await.and_then(admin::Replies::only);
            let (_, reply) = reply.map_err(|failure| match failure {
                Failure::Failed(why) => refused(why),
                closed => closed,
            })?;
            let entry = reply.entry.clone().unwrap_or_default();
            if let Some(veto) =
                edit::veto(&reply.clients).filter(|_| reply.verdict() == Verdict::Vetoed)
            {
                return Err(refused(format!("{} is {veto}", title(&entry))));
            }
            if wanted.iter().any(|earlier| is_same(earlier, &entry)) {
                return Err(refused("an earlier one has the same key and selector".to_owned()));
            }
            // The reason for this run must not count as a change of every override.
            if request.reason.is_empty() && !reply.unchanged {
                request.reason.clone_from(&self.common.reason);
            }
            wanted.push(entry);
        }
        for (request, entry) in requests.into_iter().zip(&wanted) {
            match passing.iter().find(|it| is_same(it, entry)) {
                Some(it) => {
                    admin::warn(&format!("{} stays; apply again once it has ended", title(it)))
                }
                None => ignore_closed_output(edit::set(request, &target, output).await)?,
            }
        }
        for entry in lasting
            .into_iter()
            .filter(|it| self.prune && !wanted.iter().any(|kept| is_same(kept, it)))
        {
            let Override { key, selector, .. } = entry;
            let request = DeleteOverrideRequest { key, selector, ..Default::default() };
            ignore_closed_output(edit::delete(request, &target, output).await)?;
        }
        Ok(())
    }
}
