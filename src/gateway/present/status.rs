//! The health of a gateway, part by part.

use jiff::Timestamp;

use crate::wire::v1::GatewayStatus;
use crate::wire::v1::gateway_status::Certificate;
use crate::wire::v1::get_fleet_response::Storage;

const SECONDS_PER_DAY: i64 = 24 * 3600;

/// Each part's name, and its state, which is an error if something is wrong with it.
pub fn status_parts(gateway: &GatewayStatus) -> Vec<(String, Result<String, String>)> {
    let unless = |fault: &Option<String>, good: &str, bad: &str| {
        fault.as_ref().map_or(Ok(good.to_owned()), |why| Err(format!("{bad}: {why}")))
    };
    let mut parts = vec![
        (format!("rmqctl {}", gateway.version), unless(&gateway.not_ready, "ready", "not ready")),
        ("clients".to_owned(), Ok(gateway.clients.to_string())),
        ("replicas".to_owned(), Ok(gateway.replicas.to_string())),
    ];
    for upstream in &gateway.upstreams {
        parts.push((
            format!("upstream {}", upstream.address),
            unless(&upstream.fault, "up", "down"),
        ));
    }
    let location = &gateway.storage_location;
    parts.push(match gateway.storage() {
        Storage::Etcd => (format!("etcd {location}"), unless(&gateway.storage_fault, "up", "down")),
        Storage::Directory => ("overrides".into(), Ok(format!("in {location}"))),
        _ => ("overrides".into(), Ok("in memory only".into())),
    });
    for certificate in &gateway.certificates {
        let state = expiry(certificate).map_or(Ok("expiry unknown".into()), |time| {
            match time.as_second() - Timestamp::now().as_second() {
                ..0 => Err(format!("expired {time}")),
                left => Ok(format!("expires {time}, in {} days", left / SECONDS_PER_DAY)),
            }
        });
        parts.push((format!("{} certificate", certificate.port), state));
    }
    parts
}

/// When it expires, if that is known.
pub fn expiry(certificate: &Certificate) -> Option<Timestamp> {
    Timestamp::from_second(certificate.expire_time?.seconds).ok()
}
