//! The rules for `Settings.client_properties`. The client and the gateway share this one copy.

use std::collections::BTreeMap;

use prost::length_delimiter_len;

use crate::error::{Error, ErrorKind, Result, printable};
use crate::wire::v2::Code;

const MAX_ENTRIES: usize = 32;
const MAX_KEY_LENGTH: usize = 64;
const MAX_VALUE_LENGTH: usize = 256;
const MAX_WIRE_BYTES: usize = 4096;
const RESERVED_PREFIX: &str = "rocketmq.";

/// Labels on one client instance. A value of this type always obeys every rule, and a call that
/// fails changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct ClientProperties(BTreeMap<String, String>);

impl ClientProperties {
    /// Checks a whole set. Of two entries with one key, the later wins.
    pub fn from_entries<K: Into<String>, V: Into<String>>(
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let all = Self(entries.into_iter().map(|(k, v)| (k.into(), v.into())).collect());
        if let Some(first_extra) = all.0.keys().nth(MAX_ENTRIES) {
            let rule = format!("makes {} properties; the limit is {MAX_ENTRIES}", all.0.len());
            return Err(violation(first_extra, &rule));
        }
        all.iter().try_for_each(|(key, value)| Self::check_entry(key, value))?;
        match all.iter().max_by_key(|(key, value)| entry_size(key, value)) {
            Some((largest, _)) if all.wire_size() > MAX_WIRE_BYTES => {
                let size = all.wire_size();
                let rule = format!(
                    "is the largest in a set that encodes to {size} bytes; the limit is {MAX_WIRE_BYTES}"
                );
                Err(violation(largest, &rule))
            }
            _ => Ok(all),
        }
    }

    /// Checks the rules that concern one entry alone.
    pub(crate) fn check_entry(key: &str, value: &str) -> Result<()> {
        let key_length = key.chars().count();
        // Java counts UTF-16 units, and both must accept the same values.
        let value_length = value.encode_utf16().count();
        let rule = if !(1..=MAX_KEY_LENGTH).contains(&key_length) {
            format!("has a key of {key_length} characters; a key has 1 to {MAX_KEY_LENGTH}")
        } else if !key.starts_with(|c: char| c.is_ascii_alphabetic())
            || !key.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
        {
            "has a key that does not match [a-zA-Z][a-zA-Z0-9_.-]*".to_owned()
        } else if key.starts_with(RESERVED_PREFIX) {
            format!("has a key that starts with the reserved prefix \"{RESERVED_PREFIX}\"")
        } else if value_length > MAX_VALUE_LENGTH {
            format!("has a value of {value_length} UTF-16 units; the limit is {MAX_VALUE_LENGTH}")
        } else {
            return Ok(());
        };
        Err(violation(key, &rule))
    }

    /// Adds or replaces one entry.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) -> Result<()> {
        *self = Self::from_entries(self.0.clone().into_iter().chain([(key.into(), value.into())]))?;
        Ok(())
    }

    /// Removes one entry and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    /// The value of `key`, whose case matters.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The entries, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The entries as a map.
    pub fn as_map(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    /// The bytes that the set takes as field 9, counting empty values as Java writes them.
    pub fn wire_size(&self) -> usize {
        self.iter().map(|(key, value)| entry_size(key, value)).sum()
    }
}

fn entry_size(key: &str, value: &str) -> usize {
    let field = |length| 1 + length_delimiter_len(length) + length;
    field(field(key.len()) + field(value.len()))
}

fn violation(key: &str, rule: &str) -> Error {
    Error::new(
        ErrorKind::InvalidProperties,
        format!("client property \"{}\" {rule}", printable(key)),
    )
    .with_rocketmq_code(Code::InvalidClientProperties.into())
}
