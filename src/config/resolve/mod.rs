//! From the layers' text to a checked [`Config`]. Pure: a run-time update reads no file.

mod rules;
mod secrets;
mod subscriptions;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

pub(super) use self::secrets::Secrets;
use super::diagnostic::{Diagnostic, Report};
use super::key::Key;
use super::layer::{Overrides, Setting, Source, Stack, Stacks};
use super::load::Loaded;
use super::options::{GATEWAY, Options, PROXY, Values};
use super::snapshot::{Config, Entry, Snapshot};
use super::value::Kind;

struct Resolver<'a> {
    loaded: &'a Loaded,
    stacks: Stacks,
    secrets: Secrets,
    values: Values,
    report: Report,
}

/// There is a configuration exactly if the report has no errors.
pub(super) fn resolve(loaded: &Arc<Loaded>, overrides: &Overrides) -> (Option<Config>, Report) {
    let mut stacks = loaded.stacks.clone();
    for (key, setting) in &overrides.values {
        match setting {
            Some(setting) => Stack::insert(&mut stacks, key, setting.clone()),
            None => drop(stacks.remove(key)),
        }
    }
    for (key, setting) in &overrides.imposed {
        Stack::insert(&mut stacks, key, setting.clone());
    }
    let secrets = Secrets::among(loaded, overrides);
    let report = loaded.report.clone();
    let mut resolver = Resolver { loaded, stacks, secrets, values: Values::default(), report };
    resolver.parse_values();
    resolver.check_presence();
    resolver.check_batching();
    resolver.settle_tls(&PROXY);
    resolver.settle_tls(&GATEWAY);
    let subscriptions = resolver.subscriptions(overrides);
    let properties = resolver.properties();
    resolver.report.sort();

    let options = Options::new(&resolver.values, subscriptions);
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
            match (kind.parse(&top.text), stray_syntax(top)) {
                (Ok(value), stray) => {
                    self.values.0.extend(value.map(|value| (key.clone(), value)));
                    if let Some(stray) = stray {
                        self.report.warn(about(stray.to_owned()));
                    }
                }
                (Err(mut problem), stray) => {
                    if self.secrets.hide(key, top) {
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
                let is_secret = self.secrets.hide(key, setting);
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

/// What a shell would have dropped from a value, and Java's format keeps.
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
