//! `rmqctl status`: each gateway's upstreams, storage, replicas and certificates.

use rmqcore::gateway::cli::{expiry, status_parts};
use rmqcore::wire::v1::{GatewayStatus, GetStatusRequest};
use serde_json::{Value, json};

use crate::admin;
use crate::output::{Output, Result};

pub async fn run(admin: admin::Args, output: Output) -> Result {
    let ask = async |mut admin: admin::AdminClient, _: &_| {
        Ok(admin.get_status(GetStatusRequest {}).await?.into_inner())
    };
    admin.ask(ask).await?.note_missing(|reply| &reply.missing_replicas).show(|replies| {
        let gateways = Vec::from_iter(replies.into_iter().flat_map(|reply| reply.gateways));
        match output.json {
            true => output.json_line(&Value::from_iter(gateways.iter().map(fields))),
            false => output.table(["GATEWAY", "PART", "STATE"], gateways.iter().flat_map(rows)),
        }
    })
}

fn rows(gateway: &GatewayStatus) -> Vec<[String; 3]> {
    let row = |(part, Ok(state) | Err(state))| [gateway.admin_address.clone(), part, state];
    status_parts(gateway).into_iter().map(row).collect()
}

fn fields(gateway: &GatewayStatus) -> Value {
    let upstreams = gateway.upstreams.iter();
    let upstreams = upstreams
        .map(|it| json!({"address": it.address, "up": it.fault.is_none(), "fault": it.fault}));
    let certificates = gateway.certificates.iter();
    let certificates = certificates
        .map(|it| json!({"port": it.port, "expires": expiry(it).map(|time| time.to_string())}));
    json!({
        "admin": gateway.admin_address,
        "version": gateway.version,
        "ready": gateway.not_ready.is_none(),
        "reason": gateway.not_ready,
        "clients": gateway.clients,
        "replicas": gateway.replicas,
        "upstreams": Value::from_iter(upstreams),
        "storage": {
            "kind": gateway.storage().as_str_name().trim_start_matches("STORAGE_").to_lowercase(),
            "location": Some(&gateway.storage_location).filter(|location| !location.is_empty()),
            "up": gateway.storage_fault.is_none(),
            "fault": gateway.storage_fault,
        },
        "certificates": Value::from_iter(certificates),
    })
}
