//! `rmqctl status`: each gateway's upstreams, storage, replicas and certificates.

use jiff::Timestamp;
use rmqcore::wire::v1::gateway_status::Certificate;
use rmqcore::wire::v1::get_fleet_response::Storage;
use rmqcore::wire::v1::{GatewayStatus, GetStatusRequest};
use serde_json::{Value, json};

use crate::admin;
use crate::output::{Output, Result};

const SECONDS_PER_DAY: i64 = 24 * 3600;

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
    let up_or =
        |fault: &Option<String>| fault.as_ref().map_or("up".into(), |it| format!("down: {it}"));
    let ready = gateway.not_ready.as_ref().map_or("ready".into(), |it| format!("not ready: {it}"));
    let mut parts = vec![
        (format!("rmqctl {}", gateway.version), ready),
        ("clients".to_owned(), gateway.clients.to_string()),
        ("replicas".to_owned(), gateway.replicas.to_string()),
    ];
    let upstreams = gateway.upstreams.iter();
    parts.extend(upstreams.map(|it| (format!("upstream {}", it.address), up_or(&it.fault))));
    parts.push(match gateway.storage() {
        Storage::Etcd => {
            (format!("etcd {}", gateway.storage_location), up_or(&gateway.storage_fault))
        }
        Storage::Directory => ("overrides".into(), format!("in {}", gateway.storage_location)),
        _ => ("overrides".into(), "in memory only".into()),
    });
    for certificate in &gateway.certificates {
        let state = expiry(certificate).map_or("expiry unknown".into(), |time| {
            match time.as_second() - Timestamp::now().as_second() {
                ..0 => format!("expired {time}"),
                left => format!("expires {time}, in {} days", left / SECONDS_PER_DAY),
            }
        });
        parts.push((format!("{} certificate", certificate.port), state));
    }
    parts.into_iter().map(|(part, state)| [gateway.admin_address.clone(), part, state]).collect()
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

fn expiry(certificate: &Certificate) -> Option<Timestamp> {
    Timestamp::from_second(certificate.expire_time?.seconds).ok()
}
