//! A checked, immutable configuration, and how it is shown.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value as Json, json};

use super::diagnostic::Diagnostic;
use super::key::{Key, Scope, Target, explain};
use super::layer::Source;
use super::load::Loaded;
use super::options::Options;
use super::types::{ClientType, MASK, Secret};
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::properties::ClientProperties;

/// A value in force, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    key: String,
    text: Text,
    source: Source,
    overridden: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Text {
    Open(String),
    Masked(Secret),
}

impl Entry {
    pub(super) fn new(
        key: &Key,
        text: String,
        is_secret: bool,
        source: Source,
        overridden: Vec<Self>,
    ) -> Self {
        let text = if is_secret { Text::Masked(Secret::new(text)) } else { Text::Open(text) };
        Self { key: key.to_string(), text, source, overridden }
    }

    /// The canonical spelling, without prefix or scope.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The canonical text, or `******` for a secret.
    pub fn value(&self) -> &str {
        match &self.text {
            Text::Open(text) => text,
            Text::Masked(_) => MASK,
        }
    }

    pub(super) fn unmasked(&self) -> &str {
        match &self.text {
            Text::Open(text) => text,
            Text::Masked(secret) => secret.expose(),
        }
    }

    /// Where the value came from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Up to 16 values that lost to this one, nearest first, as they were written.
    pub fn overridden(&self) -> &[Entry] {
        &self.overridden
    }

    fn to_json(&self) -> Json {
        let brief = |e: &Self| json!({"value": e.value(), "source": e.source.to_string()});
        let mut whole = brief(self);
        whole["overridden"] = self.overridden.iter().map(brief).collect();
        whole
    }
}

#[derive(Clone)]
pub(super) struct Snapshot {
    pub(super) loaded: Arc<Loaded>,
    pub(super) options: Options,
    pub(super) properties: ClientProperties,
    pub(super) entries: BTreeMap<Key, Entry>,
    pub(super) warnings: Vec<Diagnostic>,
}

/// The checked configuration of one client. It never changes, and clones share it.
#[derive(Clone)]
pub struct Config(Arc<Snapshot>);

impl Config {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self(Arc::new(snapshot))
    }

    /// The kind of client that this is for.
    pub fn client_type(&self) -> ClientType {
        self.target().client_type
    }

    /// The client properties of all layers, merged.
    pub fn properties(&self) -> &ClientProperties {
        &self.0.properties
    }

    /// The value in force of `key`, in any spelling, or `None` if this client has none.
    /// An unknown key is an error.
    pub fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.parse_key(key)?.and_then(|key| self.0.entries.get(&key)).cloned())
    }

    /// Like [`get`](Self::get), for an option that is a duration. Any other key is an error.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        let Some(key) = self.parse_key(key)? else { return Ok(None) };
        let Some(entry) = self.0.entries.get(&key) else { return Ok(None) };
        if let Ok(Some(Value::Duration(duration))) = key.parse_value(entry.value()) {
            return Ok(Some(duration));
        }
        Err(Error::new(ErrorKind::InvalidArgument, format!("{key} is not a duration option")))
    }

    /// Every value in force, sorted by key.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries: Vec<_> = self.0.entries.values().cloned().collect();
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries
    }

    /// What is allowed, but is probably not what was meant.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.0.warnings
    }

    /// How the sources were read: the active profiles and why, and the files that they led to.
    pub fn notices(&self) -> &[Diagnostic] {
        self.0.loaded.report.notices()
    }

    /// What `rmqctl config show --json` prints, with secrets masked.
    pub fn to_json(&self) -> String {
        let [mut options, mut properties, mut custom, mut sources] = [(); 4].map(|()| Map::new());
        for (key, entry) in &self.0.entries {
            let (plain, name) = match key {
                Key::Property(name) => (&mut properties, name),
                Key::Custom(name) => (&mut custom, name),
                _ => {
                    options.insert(entry.key.clone(), entry.to_json());
                    continue;
                }
            };
            plain.insert(name.clone(), entry.value().into());
            sources.insert(entry.key.clone(), entry.to_json());
        }
        let warnings: Vec<_> = self.warnings().iter().map(Diagnostic::to_string).collect();
        let notices: Vec<_> = self.notices().iter().map(Diagnostic::to_string).collect();
        let all = json!({
            "options": options,
            "properties": properties,
            "custom": custom,
            "sources": sources,
            "warnings": warnings,
            "notices": notices,
        });
        all.to_string()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(super) fn snapshot(&self) -> &Snapshot {
        &self.0
    }

    pub(super) fn target(&self) -> &Target {
        &self.0.loaded.sources.target
    }

    /// `None` for a valid key that does not apply to this client, such as `group` in a producer.
    pub(super) fn parse_key(&self, spelled: &str) -> Result<Option<Key>> {
        match Key::parse(spelled, &Scope::Client, self.target().role()) {
            Ok((scope, key)) => Ok(self.target().uses(&scope, &key).then_some(key)),
            Err(why) => {
                let (key, problem) = explain(spelled, &why, true);
                let problem = Diagnostic::new(&Source::Code, key.as_deref(), problem);
                Err(Error::new(ErrorKind::InvalidArgument, problem.to_string()))
            }
        }
    }

    /// This configuration with exactly these `server.*` values.
    pub(super) fn with_server_values(&self, values: &[(&'static str, String)]) -> Self {
        let mut snapshot = self.snapshot().clone();
        snapshot.entries.retain(|key, _| !matches!(key, Key::Server(_)));
        for (name, text) in values {
            let key = Key::Server(name);
            let entry = Entry::new(&key, text.clone(), false, Source::Server, Vec::new());
            snapshot.entries.insert(key, entry);
        }
        Self::new(snapshot)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Config({}) ", self.client_type())?;
        f.debug_map().entries(self.0.entries.values().map(|e| (e.key(), e.value()))).finish()
    }
}
