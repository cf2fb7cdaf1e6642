//! Turns the layers' text into a checked [`Config`]: parses each winning value, applies the rules
//! that span several options, and masks secrets. It does no I/O, so a run-time update can call it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use super::diagnostic::{Diagnostic, Report};
use super::key::{Key, TAG, TAG_TYPE, TOPIC};
use super::layer::{Layer, Overrides, Precedence, Setting, Source, Stack, Stacks};
use super::literal::{check_filled, check_tags, unescape};
use super::load::Loaded;
use super::names::check_topic;
use super::options::{ConnectionKeys, GATEWAY, Options, PROXY, Values};
use super::restriction;
use super::snapshot::{Config, Entry, Snapshot};
use super::spelling::{letters, same_name};
use super::sql;
use super::table::OPTIONS;
use super::types::{ClientType, Filter, FilterType, Role};
use super::value::{Kind, Value};
use crate::endpoint::Address;
use crate::error::printable;
use crate::properties::ClientProperties;

/// Setting the first option without the second is an error.
const NEEDS: [(&str, &str); 9] = [
    ("http-proxy-user", "http-proxy-password"),
    ("http-proxy-password", "http-proxy-user"),
    ("access-key", "secret-key"),
    ("secret-key", "access-key"),
    ("security-token", "access-key"),
    ("tls.cert-file", "tls.key-file"),
    ("tls.key-file", "tls.cert-file"),
    ("control.tls.cert-file", "control.tls.key-file"),
    ("control.tls.key-file", "control.tls.cert-file"),
];

const SECRET_WORDS: [&str; 7] =
    ["secret", "password", "passwd", "token", "credential", "apikey", "privatekey"];

struct Resolver<'a> {
    loaded: &'a Loaded,
    stacks: Stacks,
    secrets: Secrets,
    values: Values,
    report: Report,
}

/// The configuration is `Some` if and only if the report has no errors.
pub(super) fn resolve(loaded: &Arc<Loaded>, overrides: &Overrides) -> (Option<Config>, Report) {
    let mut stacks = loaded.stacks.clone();
    for (key, setting) in &overrides.values {
        match setting {
            Some(setting) => Stack::insert(&mut stacks, key, setting.clone()),
            None => drop(stacks.remove(key)),
        }
    }
    for (key, setting) in &overrides.operator {
        let (mut setting, name) = (setting.clone(), key.to_string());
        if let Some(own) = stacks.get(key).filter(|_| key.parse_value(&setting.text).is_ok()) {
            // Or an override would hide a bad value, and could then never be dropped.
            if key.parse_value(&own.top.text).is_err() {
                continue;
            }
            let both = [setting.text.as_str(), &own.top.text].into_iter();
            setting.text = restriction::in_force(&name, both).unwrap_or_default();
        }
        Stack::insert(&mut stacks, key, setting);
    }
    let secrets = Secrets::collect(loaded, overrides);
    let report = loaded.report.clone();
    let mut resolver = Resolver { loaded, stacks, secrets, values: Values::default(), report };
    resolver.parse_values();
    resolver.check_presence();
    resolver.check_batching();
    resolver.resolve_tls(&PROXY);
    resolver.resolve_tls(&GATEWAY);
    let subscriptions = resolver.subscriptions(overrides);
    let lite_topics = resolver.lite_topics(&subscriptions);
    let properties = resolver.properties();
    resolver.report.sort();

    let options = Options::new(&resolver.values, subscriptions, lite_topics);
    let config = options.filter(|_| resolver.report.errors().is_empty()).map(|options| {
        Config::new(Snapshot {
            loaded: Arc::clone(loaded),
            options,
            properties,
            entries: resolver.entries(),
            warnings: resolver.report.warnings().to_vec(),
        })
    });
    (config, resolver.report)
}

impl Resolver<'_> {
    fn parse_values(&mut self) {
        for (key, Stack { top, .. }) in &self.stacks {
            let Some(kind) = key.kind().filter(|_| !self.loaded.broken.contains(key)) else {
                continue;
            };
            let about = |problem: String| Diagnostic::about(&top.source, key, problem);
            if top.built_from_secret && !kind.is_secret() {
                self.report.error(about("is built from a secret, which it would reveal".into()));
                continue;
            }
            match (key.parse_value(&top.text), stray_syntax(top)) {
                (Ok(value), stray) => {
                    self.values.0.extend(value.map(|value| (key.clone(), value)));
                    if let Some(stray) = stray {
                        self.report.warn(about(stray.to_owned()));
                    }
                }
                (Err(mut problem), stray) => {
                    if self.secrets.must_mask(key, top) {
                        problem = format!("expected {}", kind.describe());
                    }
                    problem.extend(stray.into_iter().flat_map(|stray| ["; ", stray]));
                    self.report.error(about(problem));
                }
            }
        }
    }

    fn source(&self, key: &Key) -> &Source {
        self.stacks.get(key).map_or(&Source::Code, |stack| &stack.top.source)
    }

    fn error(&mut self, key: &Key, problem: impl Display) {
        self.report.error(Diagnostic::about(self.source(key), key, problem));
    }

    fn warn(&mut self, key: &Key, problem: impl Display) {
        self.report.warn(Diagnostic::about(self.source(key), key, problem));
    }

    fn entries(&self) -> BTreeMap<Key, Entry> {
        let in_force = self.stacks.iter().filter_map(|(key, Stack { top, below })| {
            let entry = |setting: &Setting, text: String, overridden| {
                let is_secret = self.secrets.must_mask(key, setting);
                Entry::new(key, text, is_secret, setting.source.clone(), overridden)
            };
            let text = match key.kind() {
                Some(kind) => Kind::format(kind, self.values.0.get(key)?),
                None => top.text.clone(),
            };
            let below = below.iter().map(|lower| entry(lower, lower.text.clone(), Vec::new()));
            Some((key.clone(), entry(top, text, below.collect())))
        });
        in_force.collect()
    }
}

/// Warns of quotes or a trailing comment, which a shell strips but a .properties file keeps.
fn stray_syntax(setting: &Setting) -> Option<&'static str> {
    let text = setting.text.trim();
    let is_quoted = |quote| text.len() > 1 && text.starts_with(quote) && text.ends_with(quote);
    if !matches!(setting.source, Source::File { .. } | Source::Env(_)) {
        None
    } else if text.contains(" #") || text.contains("\t#") {
        Some("a `# note` after a value is part of the value; put it on a line of its own")
    } else if is_quoted('"') || is_quoted('\'') {
        Some("the quotes are part of the value; remove them")
    } else {
        None
    }
}

/// Rules that concern more than one value.
impl Resolver<'_> {
    fn is_given(&self, name: &'static str) -> bool {
        self.stacks.get(&Key::Option(name)).is_some_and(|stack| !stack.top.text.trim().is_empty())
    }

    fn check_presence(&mut self) {
        if !self.loaded.complete {
            return;
        }
        let target = &self.loaded.sources.target;
        for spec in OPTIONS.iter().filter(|spec| spec.required) {
            // `group` is the only required option that belongs to a role.
            let is_needed = spec.role.is_none() || target.client_type.is_group_member();
            if is_needed && !self.is_given(spec.name) {
                let doc = spec.doc.split(';').next().unwrap_or_default();
                let (doc, variable) =
                    (doc[..1].to_lowercase() + &doc[1..], spec.name.to_uppercase());
                let hints = self.loaded.report.hints(Some(spec.name));
                let problem = format!(
                    "is required: {doc}; set it in a file, in code or as ROCKETMQ_{variable}{hints}"
                );
                self.error(&Key::Option(spec.name), problem);
            }
        }
        for (given, needed) in NEEDS {
            if self.is_given(given) && !self.is_given(needed) {
                let hints = self.loaded.report.hints(Some(needed));
                self.error(&Key::Option(given), format!("needs `{needed}` too{hints}"));
            }
        }
    }

    /// Warns if a producer sets a batch limit but not `batch.sends`, which is off by default.
    fn check_batching(&mut self) {
        let is_set = |resolver: &Self, name| {
            let stack = resolver.stacks.get(&Key::Option(name));
            stack.is_some_and(|stack| stack.top.precedence.layer >= Layer::CodeDefault)
        };
        if self.loaded.sources.target.role() != Role::Producer || is_set(self, "batch.sends") {
            return;
        }
        for (name, off) in
            [("batch.max-messages", "1"), ("batch.max-bytes", ""), ("batch.linger", "")]
        {
            let key = Key::Option(name);
            if is_set(self, name) && self.stacks[&key].top.text.trim() != off {
                self.warn(&key, "has no effect on sends unless `batch.sends` is true");
            }
        }
    }

    /// `None` unless this client consumes lite topics.
    fn lite_topics(
        &mut self,
        subscriptions: &BTreeMap<String, Filter>,
    ) -> Option<BTreeSet<String>> {
        let names = self.values.names("lite-topics");
        let key = if names.is_empty() { "lite" } else { "lite-topics" };
        if !self.loaded.sources.target.client_type.is_group_member()
            || (names.is_empty() && !self.values.flag("lite"))
        {
            return None;
        }
        if self.loaded.complete && !subscriptions.values().eq([&Filter::tag("*")]) {
            let problem = "needs exactly one subscription, with no filter: set `topic` to the \
                           parent topic";
            self.error(&Key::Option(key), problem);
        }
        Some(names)
    }

    /// Lets the scheme of `endpoints` be the default of `ssl-enabled`.
    fn resolve_tls(&mut self, keys: &ConnectionKeys) {
        let (endpoints_key, ssl_enabled) =
            (Key::Option(keys.endpoints), Key::Option(keys.ssl_enabled));
        let Some((endpoints, wants_tls)) = self.values.endpoints(keys.endpoints) else { return };
        if endpoints.addresses().iter().any(Address::is_name_server_port) {
            let problem = "9876 is the name server's port; give the proxy's, 8081 by default";
            self.warn(&endpoints_key, problem);
        }
        if !self.values.0.contains_key(&ssl_enabled) {
            return;
        }
        if let Some(wants_tls) = wants_tls.filter(|tls| *tls != self.values.flag(keys.ssl_enabled))
        {
            let (scheme, flag) = (&self.stacks[&endpoints_key].top, &self.stacks[&ssl_enabled].top);
            let layer = flag.precedence.layer;
            if layer <= Layer::CodeDefault && layer < scheme.precedence.layer {
                let implied = Setting { text: wants_tls.to_string(), ..scheme.clone() };
                Stack::insert(&mut self.stacks, &ssl_enabled, implied);
                self.values.0.insert(ssl_enabled.clone(), Value::Bool(wants_tls));
            } else {
                let scheme = if wants_tls { "https://" } else { "http://" };
                self.warn(&ssl_enabled, format!("wins over the {scheme} in `{endpoints_key}`"));
            }
        }
        for name in [keys.ca_file, keys.cert_file, keys.server_name] {
            if self.is_given(name) && !self.values.flag(keys.ssl_enabled) {
                let problem = format!("has no effect while `{ssl_enabled}` is false");
                self.warn(&Key::Option(name), problem);
            }
        }
    }

    fn properties(&mut self) -> ClientProperties {
        let mut valid = Vec::new();
        for (key, Stack { top, .. }) in &self.stacks {
            let Key::Property(name) = key else { continue };
            if self.loaded.broken.contains(key) {
                continue;
            }
            let rule = if self.secrets.must_mask(key, top) {
                let name = printable(name);
                format!("client property \"{name}\" holds a secret, which the server would show")
            } else if let Err(rule) = ClientProperties::check_entry(name, &top.text) {
                rule.to_string()
            } else {
                if let Some(warning) = property_warning(name) {
                    self.report.warn(Diagnostic::about(&top.source, key, warning));
                }
                valid.push((name, &top.text));
                continue;
            };
            self.report.error(Diagnostic::about_properties(&top.source, Some(key), rule));
        }
        ClientProperties::from_entries(valid).unwrap_or_else(|rule| {
            self.report.error(Diagnostic::about_properties(&Source::Code, None, rule));
            ClientProperties::default()
        })
    }
}

fn property_warning(name: &str) -> Option<&'static str> {
    let plain = letters(name);
    if SECRET_WORDS.iter().any(|word| plain.contains(word)) {
        Some("is named like a secret, but properties are sent to the server and shown to operators")
    } else if OPTIONS.iter().flat_map(|spec| spec.names()).any(|option| same_name(option, name)) {
        Some("is only a label; to set the option of that name, drop `properties.`")
    } else {
        None
    }
}

/// Merges `topic`, `tag` and `subscriptions.*` into one set of subscriptions.
impl Resolver<'_> {
    /// Also fills in the default expression or type of each, and drops unsubscribed topics' keys.
    fn subscriptions(&mut self, overrides: &Overrides) -> BTreeMap<String, Filter> {
        let mut named = None;
        if let Some(Value::Text(topic)) = self.values.0.get(&TOPIC) {
            let topic = topic.clone();
            named = Some(topic.clone());
            self.inherit(&TAG, &Key::Expression(topic.clone()));
            self.inherit(&TAG_TYPE, &Key::FilterType(topic));
        }
        let topics: BTreeSet<_> = (self.stacks.keys())
            .filter_map(|key| match key {
                Key::Expression(topic) | Key::FilterType(topic) => Some(topic.clone()),
                _ => None,
            })
            .collect();
        let mut subscriptions = BTreeMap::new();
        for topic in topics {
            let keys = [Key::Expression(topic.clone()), Key::FilterType(topic.clone())];
            let is_dropped = self.loaded.sources.is_single_topic && named.as_ref() != Some(&topic);
            if is_dropped || matches!(overrides.values.get(&keys[0]), Some(None)) {
                for key in &keys {
                    self.stacks.remove(key);
                }
            } else if let Err(problem) = check_topic(&topic) {
                self.error(&keys[usize::from(!self.stacks.contains_key(&keys[0]))], problem);
            } else if let Some(filter) = self.filter(&keys) {
                subscriptions.insert(topic, filter);
            }
        }
        subscriptions
    }

    /// Counts the value of `from` as a value of `to`.
    fn inherit(&mut self, from: &Key, to: &Key) {
        if let Some(stack) = self.stacks.get(from).filter(|_| self.values.0.contains_key(from)) {
            self.add_setting(to, stack.top.clone());
        }
    }

    /// Adds `setting` to the values of `key`, and parses it if it wins.
    fn add_setting(&mut self, key: &Key, setting: Setting) {
        if self.stacks.get(key).is_none_or(|stack| stack.top.precedence < setting.precedence)
            && let Ok(Some(value)) = key.parse_value(&setting.text)
        {
            self.values.0.insert(key.clone(), value);
        }
        Stack::insert(&mut self.stacks, key, setting);
    }

    fn filter(&mut self, [expression, kind]: &[Key; 2]) -> Option<Filter> {
        for (key, default) in [(expression, "*"), (kind, "tag")] {
            if !self.stacks.contains_key(key) {
                let precedence = Precedence { layer: Layer::BuiltIn, narrowness: 0, sequence: 0 };
                let (text, source) = (default.to_owned(), Source::Default);
                self.add_setting(
                    key,
                    Setting { text, source, precedence, built_from_secret: false },
                );
            }
        }
        let (Value::Text(text), Value::Choice(index)) =
            (self.values.0.get(expression)?, self.values.0.get(kind)?)
        else {
            return None;
        };
        let (filter_type, top) = (FilterType::ALL[*index], &self.stacks[expression].top);
        if unescape(text).is_none()
            && let Err(problem) =
                check_filled(text, self.secrets.must_mask(expression, top), &top.source).and_then(
                    |()| if filter_type == FilterType::Tag { check_tags(text) } else { Ok(()) },
                )
        {
            self.error(expression, problem);
            return None;
        }
        let text = unescape(text).unwrap_or(text);
        match filter_type {
            FilterType::Tag => Some(Filter::tag(text)),
            FilterType::Sql92 if text != "*" => {
                let (filter, client_type) =
                    (Filter::sql92(text), self.loaded.sources.target.client_type);
                // A broker answers a pull whose filter it cannot parse with every message.
                if client_type == ClientType::PullConsumer
                    && let Err(problem) = sql::parse(text)
                {
                    self.error(expression, problem);
                }
                Some(filter)
            }
            FilterType::Sql92 => {
                self.error(kind, "sql92 needs a condition as its expression, like region = 'eu'");
                None
            }
        }
    }
}

/// A shorter secret could occur in ordinary words, so it is only compared with whole values.
const MIN_SEARCHED_LENGTH: usize = 8;

/// The secrets of every layer, overridden ones too, so that any value containing one is masked.
pub(super) struct Secrets(BTreeSet<String>);

impl Secrets {
    pub(super) fn collect(loaded: &Loaded, overrides: &Overrides) -> Self {
        let stacks = loaded.stacks.iter().filter(|(key, _)| key.is_secret());
        let runtime = overrides.values.iter().filter(|(key, _)| key.is_secret());
        let settings = (stacks.flat_map(|(_, stack)| [&stack.top].into_iter().chain(&stack.below)))
            .chain(runtime.filter_map(|(_, setting)| setting.as_ref()));
        let texts = settings.map(|setting| &setting.text).chain(&loaded.other_secrets);
        Self(texts.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).collect())
    }

    fn found_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| match secret.len() {
            length if length > text.len() => false,
            MIN_SEARCHED_LENGTH.. => text.contains(secret.as_str()),
            _ => text.trim() == secret,
        })
    }

    /// Whether this value must not be shown.
    pub(super) fn must_mask(&self, key: &Key, setting: &Setting) -> bool {
        key.is_secret() || setting.built_from_secret || self.found_in(&setting.text)
    }
}
