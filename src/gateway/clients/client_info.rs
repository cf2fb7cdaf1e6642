//! Builds the record of a client that operators see, from its headers and Settings.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use http::HeaderMap;
use prost::Message;

use crate::error::printable;
use crate::gateway::common::{kebab, language_name};
use crate::wire::v1::Client;
use crate::wire::v2::{Code, Language, Settings, Status, settings::PubSub};

pub(crate) const CLIENT_ID_HEADER: &str = "x-mq-client-id";
const MAX_CLIENT_ID_BYTES: usize = 512;

/// The id in `headers`, or the status that refuses the RPC.
pub(crate) fn client_id(headers: &HeaderMap) -> Result<&str, Status> {
    let id = header(headers, CLIENT_ID_HEADER);
    if id.trim().is_empty() || id.len() > MAX_CLIENT_ID_BYTES {
        let rule =
            format!("{CLIENT_ID_HEADER} must hold 1 to {MAX_CLIENT_ID_BYTES} bytes of UTF-8");
        return Err(Status::new(Code::ClientIdRequired, rule));
    }
    Ok(id)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
}

/// What is known of a client before its Settings arrive.
pub(crate) fn from_headers(headers: &HeaderMap, address: SocketAddr) -> Client {
    Client {
        client_id: header(headers, CLIENT_ID_HEADER).to_owned(),
        language: language_name(header(headers, "x-mq-language")),
        version: header(headers, "x-mq-client-version").to_owned(),
        address: address.to_string(),
        namespace: named(header(headers, "x-mq-namespace")),
        ..Client::default()
    }
}

/// The record `caller`, with what its Settings add.
pub(crate) fn describe(caller: &Client, settings: Settings) -> Client {
    let mut client =
        Client { r#type: kebab(settings.client_type().as_str_name()), ..caller.clone() };
    if let Some(agent) = settings.user_agent {
        if agent.language() != Language::Unspecified {
            client.language = language_name(agent.language().as_str_name());
        }
        if !agent.version.is_empty() {
            client.version = agent.version;
        }
    }
    let resource = match &settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => publishing.topics.first(),
        Some(PubSub::Subscription(subscription)) => subscription.group.as_ref(),
        None => None,
    };
    if let Some(namespace) = resource.and_then(|resource| named(&resource.resource_namespace)) {
        client.namespace = Some(namespace);
    }
    match settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => {
            client.topics = publishing.topics.into_iter().map(|topic| topic.name).collect();
            client.topics.sort();
            client.topics.dedup();
        }
        Some(PubSub::Subscription(subscription)) => {
            let filters = subscription.subscriptions.into_iter().map(|entry| {
                let topic = entry.topic.unwrap_or_default().name;
                (topic, entry.expression.unwrap_or_default().expression)
            });
            client.filters = BTreeMap::from_iter(filters);
            client.topics = client.filters.keys().cloned().collect();
            client.group = subscription.group.map(|group| group.name);
        }
        None => {}
    }
    Client { properties: settings.client_properties, ..client }
}

fn named(namespace: &str) -> Option<String> {
    (!namespace.is_empty()).then(|| namespace.to_owned())
}

/// The refusal for a Telemetry `command` with a property that is not UTF-8, if it has one.
pub(crate) fn unreadable_property(command: &[u8]) -> Option<Status> {
    #[derive(Message)]
    struct RawCommand {
        #[prost(message, tag = 2)]
        settings: Option<RawSettings>,
    }
    #[derive(Message)]
    struct RawSettings {
        #[prost(message, repeated, tag = 9)]
        client_properties: Vec<RawEntry>,
    }
    #[derive(Message)]
    struct RawEntry {
        #[prost(bytes, tag = 1)]
        key: Vec<u8>,
        #[prost(bytes, tag = 2)]
        value: Vec<u8>,
    }
    let entries = RawCommand::decode(command).ok()?.settings?.client_properties;
    let is_text = |bytes| str::from_utf8(bytes).is_ok();
    let bad = entries.iter().find(|entry| !is_text(&entry.key) || !is_text(&entry.value))?;
    let key = printable(&String::from_utf8_lossy(&bad.key));
    let why = format!("client property \"{key}\" is not UTF-8");
    Some(Status::new(Code::InvalidClientProperties, why))
}
