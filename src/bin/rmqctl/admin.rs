//! Asking the admin service of one or more gateways.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use rmqcore::gateway::Remote;
use rmqcore::gateway::cli::{AdminConnection, escape};
use rmqcore::wire::v1::admin_service_client::AdminServiceClient;
use rmqcore::wire::v1::{Client, ListClientsRequest, Term};

use crate::failure::{Failure, Outcome};
use crate::flags;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub type Admin = AdminServiceClient<AdminConnection>;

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
}

/// What the gateways said, and why any of them said nothing.
pub struct Answers<T> {
    pub values: Vec<T>,
    pub failures: Vec<String>,
}

impl<T> Answers<T> {
    /// Prints what there is. The command still fails if a gateway is missing from it.
    pub fn show(self, print: impl FnOnce(Vec<T>) -> Outcome) -> Outcome {
        if !self.values.is_empty() {
            print(self.values)?;
        }
        match self.failures.is_empty() {
            true => Ok(()),
            false => Err(Failure::Failed(self.failures.join("\n"))),
        }
    }
}

impl Args {
    /// Puts `question` to all the gateways at once.
    pub async fn ask<T>(
        &self,
        question: impl AsyncFn(Admin, &Remote) -> tonic::Result<T>,
    ) -> Outcome<Answers<T>> {
        let token = flags::token(self.admin_token_file.as_deref(), flags::ADMIN_TOKEN_VARIABLE)?;
        let ask_one = async |remote: &Remote| {
            let (ca_file, name) =
                (self.admin_ca_file.as_deref(), self.admin_server_name.as_deref());
            let remote = flags::with_tls(remote.clone(), ca_file, name, self.admin_no_verify);
            let connection = AdminConnection::open(&remote, token.as_ref()).await;
            let admin = Admin::new(connection.map_err(|error| error.to_string())?);
            let answer = question(admin.max_decoding_message_size(MAX_REPLY_BYTES), &remote);
            let answer = tokio::time::timeout(ANSWER_TIMEOUT, answer).await;
            let late =
                |_| Err(tonic::Status::unavailable(format!("no answer in {ANSWER_TIMEOUT:?}")));
            answer.unwrap_or_else(late).map_err(|status| explain(&remote, &status))
        };
        let mut answers = Answers { values: Vec::new(), failures: Vec::new() };
        for answer in join_all(self.admin.iter().map(ask_one)).await {
            match answer {
                Ok(value) => answers.values.push(value),
                Err(failure) => answers.failures.push(failure),
            }
        }
        Ok(answers)
    }

    /// Prints the clients that match `selector`, each once and in order of their ids.
    pub async fn show_clients(
        &self,
        selector: Vec<Term>,
        print: impl FnOnce(Vec<Client>) -> Outcome,
    ) -> Outcome {
        let request = ListClientsRequest { selector, ..Default::default() };
        self.ask(async |admin, _| all_pages(admin, request.clone()).await).await?.show(|lists| {
            let by_id =
                lists.into_iter().flatten().map(|client| (client.client_id.clone(), client));
            print(BTreeMap::from_iter(by_id).into_values().collect())
        })
    }
}

async fn all_pages(
    mut admin: Admin,
    mut request: ListClientsRequest,
) -> tonic::Result<Vec<Client>> {
    let mut clients = Vec::new();
    loop {
        let page = admin.list_clients(request.clone()).await?.into_inner();
        clients.extend(page.clients);
        if page.next_page_token.is_empty() {
            return Ok(clients);
        }
        request.page_token = page.next_page_token;
    }
}

/// One line on why the gateway at `remote` refused.
pub fn explain(remote: &Remote, status: &tonic::Status) -> String {
    let hint = match status.code() {
        tonic::Code::Unauthenticated => "; give --admin-token-file or set RMQCTL_ADMIN_TOKEN",
        tonic::Code::Unimplemented => {
            "; --admin must name a gateway's admin port, not its client port"
        }
        _ => "",
    };
    format!("{remote}: {}{hint}", escape(status.message()))
}
