//! `rmqctl client`: commands for one live client.

use rmqcore::gateway::cli::escape;
use rmqcore::wire::v1::{
    GetClientConfigRequest, GetStackTraceRequest, GetTrafficHistoryRequest, ReconnectClientRequest,
};
use serde_json::json;

use crate::admin::{self, AdminClient};
use crate::output::{Failure, Output, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the values that the client has in force, and where each came from
    Show(Target),
    /// Print the client's traffic in the last 15 minutes
    History(Target),
    /// Print the client's stack trace
    Stack(Target),
    /// Ask the client to replace its connection
    Reconnect(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The client id, as `rmqctl clients` prints it
    id: String,
    #[command(flatten)]
    admin: admin::Args,
}

pub async fn run(command: Command, output: Output) -> Result {
    match command {
        Command::Show(target) => show(&target, output).await,
        Command::History(target) => history(&target, output).await,
        Command::Stack(target) => stack(&target, output).await,
        Command::Reconnect(target) => reconnect(&target, output).await,
    }
}

async fn show(target: &Target, output: Output) -> Result {
    let request = GetClientConfigRequest { client_id: target.id.clone() };
    let reply =
        target.ask(async |mut admin| admin.get_client_config(request.clone()).await).await?;
    crate::config::print(&reply.config_json, output)
}

async fn history(target: &Target, output: Output) -> Result {
    let request = GetTrafficHistoryRequest { client_id: target.id.clone() };
    let reply =
        target.ask(async |mut admin| admin.get_traffic_history(request.clone()).await).await?;
    crate::top::print_history(reply.points, output)
}

async fn stack(target: &Target, output: Output) -> Result {
    let request = GetStackTraceRequest { client_id: target.id.clone() };
    let trace = target.ask(async |mut admin| admin.get_stack_trace(request.clone()).await).await?;
    if output.json {
        return output
            .json_line(&json!({"client_id": target.id, "stack_trace": trace.stack_trace}));
    }
    trace.stack_trace.lines().try_for_each(|line| output.line(&line.replace('\t', "    ")))
}

async fn reconnect(target: &Target, output: Output) -> Result {
    let request = ReconnectClientRequest { client_id: target.id.clone() };
    target.ask(async |mut admin| admin.reconnect_client(request.clone()).await).await?;
    match output.json {
        true => output.json_line(&json!({"client_id": target.id})),
        false => output.line(&format!("asked {} to reconnect", target.id)),
    }
}

impl Target {
    /// The answer of whichever gateway has the client.
    async fn ask<T>(
        &self,
        rpc: impl AsyncFn(AdminClient) -> tonic::Result<tonic::Response<T>>,
    ) -> Result<T> {
        let if_there = async |admin, _: &_| match rpc(admin).await {
            Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
            answer => answer.map(|response| Some(response.into_inner())),
        };
        let admin::Replies { values, failures } = self.admin.ask(if_there).await?;
        values.into_iter().flatten().next().ok_or_else(|| match failures.is_empty() {
            true => Failure::Failed(format!(
                "no client \"{}\" is connected; `rmqctl clients` lists those that are",
                escape(&self.id)
            )),
            false => Failure::Failed(failures.join("\n")),
        })
    }
}
