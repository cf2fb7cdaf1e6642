//! `rmqctl clients`.

use rmqcore::gateway::render::Summary;
use rmqcore::wire::v1::Client;

use crate::admin;
use crate::failure::Outcome;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    admin: admin::Args,
}

pub async fn run(args: Args, output: Output) -> Outcome {
    let clients = args.admin.clients().await?;
    if output.json {
        return output.json_line(&Vec::from_iter(clients.iter().map(Summary::of)));
    }
    let header = ["CLIENT ID", "TYPE", "SDK", "ADDRESS", "GROUP", "TOPICS", "PROPERTIES"];
    output.table(header, clients.iter().map(row))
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
    cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
}
