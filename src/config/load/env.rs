//! The environment layer: `ROCKETMQ_[SCOPE_]KEY`, matched by letters alone.

use std::collections::HashMap;

use super::{Item, Loader};
use crate::config::diagnostic::Diagnostic;
use crate::config::key::{Key, SCOPES, Scope};
use crate::config::layer::{Layer, Source};
use crate::config::read::UNDECODABLE;
use crate::config::suggest::{closest_option, letters};

const PREFIX: &str = "ROCKETMQ_";

impl Loader<'_> {
    pub(super) fn add_variables(&mut self) {
        let target = &self.sources.target;
        let role = target.role();
        let instance = target.name.as_ref().map(|name| {
            (letters(&format!("{}s{name}", role.name())), Scope::Instance(role, name.clone()))
        });
        let scopes: Vec<_> = (instance.into_iter())
            .chain(SCOPES.map(|(name, scope)| (letters(name), scope)))
            .chain([(String::new(), Scope::Client)])
            .collect();
        let named_elsewhere: HashMap<_, _> = (self.written.iter())
            .filter_map(|written| written.key.as_ref())
            .filter(|(_, key)| !matches!(key, Key::Option(_)))
            .map(|(_, key)| (letters(&key.to_string()), key.clone()))
            .collect();
        for (name, text) in &self.sources.variables {
            // A Kubernetes Secret made with `echo` ends in a newline.
            let text = text.trim();
            let Some(spelled) = name.strip_prefix(PREFIX).filter(|_| !text.is_empty()) else {
                continue;
            };
            let spelled = letters(spelled);
            let readings: Vec<_> = (scopes.iter())
                .filter_map(|(prefix, scope)| Some((scope, spelled.strip_prefix(prefix)?)))
                .collect();
            let known = readings.iter().find_map(|(scope, bare)| {
                let option = Key::find_option(role, |name| letters(name) == *bare);
                Some(((*scope).clone(), option.or_else(|| named_elsewhere.get(*bare).cloned())?))
            });
            if let Some(scoped) = known {
                self.push(Layer::Environment, Some(scoped), item(name, text));
            } else if let Some((scope, _)) = readings.iter().find(|(_, b)| *b == "properties") {
                self.add_labels(scope, name, text);
            } else if let Some(advice) = readings.iter().find_map(|(_, bare)| advice(bare)) {
                let source = Source::Env(name.clone());
                self.report.warn(Diagnostic::new(&source, None, format!("ignored; {advice}")));
            }
        }
    }

    fn add_labels(&mut self, scope: &Scope, variable: &str, list: &str) {
        for label in list.split(',').filter(|label| !label.trim().is_empty()) {
            let Some((name, value)) = label.split_once('=') else {
                let source = Source::Env(variable.to_owned());
                let rule = "expected name=value pairs split by commas, as in app=orders,env=prod";
                return self.report.error(Diagnostic::about_properties(&source, None, rule));
            };
            let scoped = (scope.clone(), Key::Property(name.trim().to_owned()));
            self.push(Layer::Environment, Some(scoped), item(variable, value.trim()));
        }
    }
}

fn item(variable: &str, text: &str) -> Item {
    let flaw = text.contains(char::REPLACEMENT_CHARACTER).then_some(UNDECODABLE);
    Item { flaw, ..Item::new(variable, text, Source::Env(variable.to_owned())) }
}

/// Says something only about a variable that was clearly meant for us.
fn advice(bare: &str) -> Option<String> {
    if bare.starts_with("custom") {
        return Some("give the custom key a value in a file or a default in code first".to_owned());
    }
    if bare.starts_with("properties") {
        return Some("write labels as ROCKETMQ_CLIENT_PROPERTIES=app=orders,env=prod".to_owned());
    }
    let option = closest_option(bare)?.replace(['-', '.'], "_").to_ascii_uppercase();
    Some(format!("did you mean {PREFIX}{option}?"))
}
