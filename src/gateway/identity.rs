//! Who a client says it is: from its headers and Settings to the record that operators see.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use http::HeaderMap;
use prost::Message;

use crate::error::printable;
use crate::wire::v1::Client;
use crate::wire::v2::{Code, Language, Settings, Status, settings::PubSub};

pub(super) const CLIENT_ID_HEADER: &str = "x-mq-client-id";
const MAX_CLIENT_ID_BYTES: usize = 512;

/// The id in `headers`, or the status that refuses the call.
pub(super) fn client_id(headers: &HeaderMap) -> Result<&str, Status> {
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
pub(super) fn from_headers(headers: &HeaderMap, address: SocketAddr) -> Client {
    Client {
        client_id: header(headers, CLIENT_ID_HEADER).to_owned(),
        language: language_name(header(headers, "x-mq-language")),
        version: header(headers, "x-mq-client-version").to_owned(),
        address: address.to_string(),
        namespace: named(header(headers, "x-mq-namespace")),
        ..Client::default()
    }
}

/// `caller`, completed by its Settings.
pub(super) fn describe(caller: &Client, settings: Settings) -> Client {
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
                (
                    entry.topic.unwrap_or_default().name,
                    entry.expression.unwrap_or_default().expression,
                )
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
pub(super) fn unreadable_property(command: &[u8]) -> Option<Status> {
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

/// The header and the user agent spell some languages differently; operators get one name.
pub(super) fn language_name(spelling: &str) -> String {
    match kebab(spelling).as_str() {
        "dotnet" | "dot-net" => "csharp".to_owned(),
        "golang" => "go".to_owned(),
        "node-js" => "nodejs".to_owned(),
        other => other.to_owned(),
    }
}

pub(super) fn kebab(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

/// A client as JSON, the same in the audit log and in `rmqctl`'s output.
#[derive(serde::Serialize)]
pub struct Summary<'a> {
    client_id: &'a str,
    r#type: &'a str,
    language: &'a str,
    version: &'a str,
    address: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    group: Option<&'a str>,
    topics: &'a [String],
    properties: &'a BTreeMap<String, String>,
}

impl<'a> Summary<'a> {
    /// Borrows the fields of `client`.
    pub fn of(client: &'a Client) -> Self {
        let Client { client_id, r#type, language, version, address, topics, properties, .. } =
            client;
        let (namespace, group) = (client.namespace.as_deref(), client.group.as_deref());
        Self { client_id, r#type, language, version, address, namespace, group, topics, properties }
    }
}
