//! Asking the admin service of one or more gateways.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use rmqcore::gateway::Remote;
use rmqcore::gateway::cli::{AdminConnection, absence, escape, spell};
use rmqcore::wire::v1::admin_service_client::AdminServiceClient;
use rmqcore::wire::v1::{
    Client, GetFleetRequest, ListClientsRequest, ListClientsResponse, MissingReplica, Term,
};
use tokio::sync::Mutex;

use crate::flags;
use crate::output::{Failure, Result};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub type AdminClient = AdminServiceClient<AdminConnection>;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Gateway")]
pub struct Args {
    /// A gateway's admin port, after https:// for TLS; repeat it to merge several gateways
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8092")]
    admin: Vec<Remote>,
    /// The file with the admin token [default: the variable RMQCTL_ADMIN_TOKEN]
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Use TLS, and trust this CA in place of the system's
    #[arg(long, value_name = "FILE")]
    admin_ca_file: Option<PathBuf>,
    /// Use TLS, and expect this name in the certificate
    #[arg(long, value_name = "NAME")]
    admin_server_name: Option<String>,
    /// Use TLS, and accept any certificate
    #[arg(long, conflicts_with = "admin_ca_file")]
    admin_no_verify: bool,
    /// Send the token to another machine without TLS
    #[arg(long)]
    allow_plaintext: bool,
}

#[derive(clap::Args)]
pub struct Scope {
    /// Only clients with this property, or this rocketmq.{type,topic,group,namespace,language,client-id};
    /// KEY!=VALUE and KEY=A,B work too
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = flags::term)]
    pub selector: Vec<Term>,
    #[command(flatten)]
    pub admin: Args,
}

/// The replies of the gateways that answered, and the errors of the others.
pub struct Replies<T> {
    pub values: Vec<T>,
    pub failures: Vec<String>,
}

impl<T> Replies<T> {
    /// Counts the replicas that an answer lacks among the failures.
    pub fn note_missing(mut self, missing: impl Fn(&T) -> &Vec<MissingReplica>) -> Self {
        let missing = self.values.iter().flat_map(missing);
        self.failures.extend(missing.map(|replica| escape(&absence(replica))));
        self
    }

    /// The one reply, for a command that cannot merge gateways that share no state.
    pub fn only(self) -> Result<T> {
        if !self.failures.is_empty() {
            return Err(Failure::Failed(self.failures.join("\n")));
        }
        let several =
            |_| Failure::Failed("these gateways share no state; name one at a time".into());
        <[T; 1]>::try_from(self.values).map(|[only]| only).map_err(several)
    }

    /// Prints what there is. The command still fails if a gateway is missing from it.
    pub fn show(self, print: impl FnOnce(Vec<T>) -> Result) -> Result {
        let Self { values, mut failures } = self;
        match if values.is_empty() { Ok(()) } else { print(values) } {
            printed if failures.is_empty() => return printed,
            Err(Failure::Failed(why)) => failures.push(why),
            _ => {}
        }
        Err(Failure::Failed(failures.join("\n")))
    }
}

impl Args {
    pub fn has_several(&self) -> bool {
        self.admin.len() > 1
    }

    /// Runs `rpc` on all the gateways at once, but on only one of those that share an etcd.
    pub async fn ask<T>(
        &self,
        rpc: impl AsyncFn(AdminClient, &Remote) -> tonic::Result<T>,
    ) -> Result<Replies<T>> {
        self.ask_within(Duration::ZERO, rpc).await
    }

    /// [`Self::ask`] with `extra` time, for an RPC that waits for clients.
    pub async fn ask_within<T>(
        &self,
        extra: Duration,
        rpc: impl AsyncFn(AdminClient, &Remote) -> tonic::Result<T>,
    ) -> Result<Replies<T>> {
        let token = flags::token(self.admin_token_file.as_deref(), flags::ADMIN_TOKEN_VARIABLE)?;
        let fleets = Mutex::new(HashSet::new());
        let ask_fleet = async |mut admin: AdminClient, remote: &Remote| {
            if self.has_several() {
                let fleet = admin.get_fleet(GetFleetRequest {}).await?.into_inner();
                if !fleets.lock().await.insert(fleet.fleet_id) {
                    return Ok(None);
                }
            }
            rpc(admin, remote).await.map(Some)
        };
        let limit = ANSWER_TIMEOUT + extra;
        let ask_one = async |remote: &Remote| {
            let (ca_file, name) =
                (self.admin_ca_file.as_deref(), self.admin_server_name.as_deref());
            let remote = flags::with_tls(remote.clone(), ca_file, name, self.admin_no_verify);
            let connection =
                AdminConnection::open(&remote, token.as_ref(), self.allow_plaintext).await;
            let admin = connection.map_err(|error| error.to_string())?.into_client();
            let answer = ask_fleet(admin, &remote);
            let late = |_| Err(tonic::Status::unavailable(format!("no answer in {limit:?}")));
            let answer = tokio::time::timeout(limit, answer).await;
            answer.unwrap_or_else(late).map_err(|status| explain(&remote, &status))
        };
        let mut replies = Replies { values: Vec::new(), failures: Vec::new() };
        for answer in join_all(self.admin.iter().map(ask_one)).await {
            match answer {
                Ok(value) => replies.values.extend(value),
                Err(failure) => replies.failures.push(failure),
            }
        }
        Ok(replies)
    }

    /// Prints the clients that match `selector`, each once and in order of their ids.
    pub async fn show_clients(
        &self,
        selector: Vec<Term>,
        print: impl FnOnce(Vec<Client>) -> Result,
    ) -> Result {
        let request = ListClientsRequest { selector, ..Default::default() };
        let replies = self.ask(async |admin, _| all_pages(admin, request.clone()).await).await?;
        replies.note_missing(|list| &list.missing_replicas).show(|lists| {
            let suggested =
                lists.iter().map(|list| &list.suggested_selector).find(|it| !it.is_empty());
            if let Some(terms) = suggested.filter(|_| lists.iter().all(|it| it.clients.is_empty()))
            {
                warn(&format!("no client matches; did you mean {}?", where_flags(terms)));
            }
            let clients = lists.into_iter().flat_map(|list| list.clients);
            let by_id = clients.map(|client| (client.client_id.clone(), client));
            print(BTreeMap::from_iter(by_id).into_values().collect())
        })
    }
}

async fn all_pages(
    mut admin: AdminClient,
    mut request: ListClientsRequest,
) -> tonic::Result<ListClientsResponse> {
    let mut all = ListClientsResponse::default();
    loop {
        let page = admin.list_clients(request.clone()).await?.into_inner();
        all.clients.extend(page.clients);
        all.suggested_selector = page.suggested_selector;
        all.missing_replicas.extend(page.missing_replicas);
        if page.next_page_token.is_empty() {
            all.missing_replicas.sort_by(|a, b| a.address.cmp(&b.address));
            all.missing_replicas.dedup_by(|a, b| a.address == b.address);
            return Ok(all);
        }
        request.page_token = page.next_page_token;
    }
}

/// Warns if the gateway cannot reach its storage, and so answers from its last copy.
pub async fn warn_if_stale(admin: &mut AdminClient, remote: &Remote) -> tonic::Result<()> {
    if let Some(fault) = admin.get_fleet(GetFleetRequest {}).await?.into_inner().storage_fault {
        warn(&format!("{remote} may be out of date: {fault}"));
    }
    Ok(())
}

/// `terms` as they are typed.
pub fn where_flags(terms: &[Term]) -> String {
    format!("`--where {}`", spell(terms).join(" --where "))
}

pub fn warn(text: &str) {
    let _ = writeln!(std::io::stderr(), "warning: {}", escape(text));
}

/// One line on why the gateway at `remote` refused.
pub fn explain(remote: &Remote, status: &tonic::Status) -> String {
    let hint = match status.code() {
        tonic::Code::Unauthenticated => "; give --admin-token-file or set RMQCTL_ADMIN_TOKEN",
        tonic::Code::Unimplemented => {
            "; --admin must name a gateway's admin port, not its client port; or the gateway is older than this command"
        }
        _ => "",
    };
    format!("{remote}: {}{hint}", escape(status.message()))
}
