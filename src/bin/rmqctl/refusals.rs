//! `rmqctl refusals`: the clients that were refused lately, and the overrides that were vetoed.

use rmqcore::gateway::cli;
use rmqcore::wire::v1::ListRefusalsRequest;
use rmqcore::wire::v1::list_refusals_response::Refusal;
use serde_json::{Value, json};

use crate::admin;
use crate::dynamic::report::{entry_json, title};
use crate::output::{Output, Result, or_dash, rfc3339};

pub async fn run(admin: admin::Args, output: Output) -> Result {
    let ask = async |mut admin: admin::AdminClient, _: &_| {
        Ok(admin.list_refusals(ListRefusalsRequest {}).await?.into_inner())
    };
    admin.ask(ask).await?.note_missing(|reply| &reply.missing_replicas).show(|replies| {
        let refusals = cli::refusals(replies.into_iter().flat_map(|reply| reply.refusals));
        if output.json {
            return output.json_line(&Value::from_iter(refusals.iter().map(to_json)));
        }
        let row = |Refusal { time, client_id, app, address, code, reason, vetoed }| {
            let what = match (&vetoed, code) {
                (Some(entry), _) => format!("vetoed {}", title(entry)),
                (None, Some(code)) => format!("was refused with {code}"),
                (None, None) => "was refused".to_owned(),
            };
            [rfc3339(time).unwrap_or_default(), client_id, app, address, what, reason].map(or_dash)
        };
        output.table(
            ["TIME", "CLIENT ID", "APP", "ADDRESS", "WHAT", "REASON"],
            refusals.into_iter().map(row),
        )
    })
}

fn to_json(Refusal { time, client_id, app, address, code, reason, vetoed }: &Refusal) -> Value {
    let [app, address] = [app, address].map(|text| Some(text).filter(|text| !text.is_empty()));
    json!({
        "time": rfc3339(*time),
        "client_id": client_id,
        "app": app,
        "address": address,
        "code": code,
        "reason": reason,
        "vetoed": vetoed.as_ref().map(entry_json),
    })
}
