//! Which clients a query means: `key=value` terms on properties and on built-in keys.

use crate::error::{Error, ErrorKind, Result, printable};
use crate::properties::ClientProperties;
use crate::wire::v1::{Client, Term};

const MAX_TERMS: usize = 64;

const CLIENT_ID: &str = "rocketmq.client-id";
const GROUP: &str = "rocketmq.group";
const LANGUAGE: &str = "rocketmq.language";
const TOPIC: &str = "rocketmq.topic";
const TYPE: &str = "rocketmq.type";
const BUILT_IN_KEYS: [&str; 5] = [CLIENT_ID, GROUP, LANGUAGE, TOPIC, TYPE];

/// Terms that must all hold. With none, every client matches.
pub(super) struct Selector(Vec<Term>);

impl Selector {
    pub(super) fn new(terms: Vec<Term>) -> Result<Self> {
        if terms.len() > MAX_TERMS {
            let message =
                format!("the selector has {} terms; the limit is {MAX_TERMS}", terms.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        terms.iter().try_for_each(|term| check_key(&term.key))?;
        Ok(Self(terms))
    }

    pub(super) fn terms(&self) -> &[Term] {
        &self.0
    }

    pub(super) fn matches(&self, client: &Client) -> bool {
        self.0.iter().all(|term| values(client, &term.key).contains(&term.value))
    }
}

/// Refuses a key that no client can have, so that a typo is not taken for an empty fleet.
pub(super) fn check_key(key: &str) -> Result<()> {
    if BUILT_IN_KEYS.contains(&key) || ClientProperties::check_entry(key, "").is_ok() {
        return Ok(());
    }
    let (key, known) = (printable(key), BUILT_IN_KEYS.join(", "));
    let message = format!("\"{key}\" is neither a valid client property key nor one of {known}");
    Err(Error::new(ErrorKind::InvalidArgument, message))
}

/// What `client` has for `key`. Only topics come several at a time.
pub(super) fn values<'a>(client: &'a Client, key: &str) -> &'a [String] {
    use std::slice::from_ref;
    match key {
        CLIENT_ID => from_ref(&client.client_id),
        GROUP => client.group.as_slice(),
        LANGUAGE => from_ref(&client.language),
        TOPIC => &client.topics,
        TYPE => from_ref(&client.r#type),
        _ => client.properties.get(key).map_or(&[], from_ref),
    }
}

/// Every key and value that selects `client`.
pub(super) fn terms_of(client: &Client) -> impl Iterator<Item = (&str, &str)> {
    let keys = BUILT_IN_KEYS.into_iter().chain(client.properties.keys().map(String::as_str));
    keys.flat_map(|key| values(client, key).iter().map(move |value| (key, value.as_str())))
}
