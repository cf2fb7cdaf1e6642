//! The environment layer: `ROCKETMQ_[SCOPE_]KEY`, matched whatever the case and separators.

use std::collections::{HashMap, HashSet};

use super::expand::{closing_brace, names_in};
use super::loader::{Item, Loader};
use crate::config::diagnostic::Diagnostic;
use crate::config::key::{ACCESS_KEY, Key, SCOPES, Scope, closest_option, foreign_key_advice};
use crate::config::layer::{Layer, Source};
use crate::config::read::UNDECODABLE;
use crate::config::spelling::letters;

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
        // The variables that files use in placeholders. A dotted name refers to a key instead.
        let in_placeholders: HashSet<_> = (self.written.iter())
            .filter(|written| matches!(written.setting.source, Source::File { .. }))
            .flat_map(|written| names_in(&written.setting.text))
            .filter(|name| !name.contains('.') && self.sources.variables.contains_key(*name))
            .map(str::to_owned)
            .collect();
        // As in Spring, the usual spelling wins over the others.
        let (usual, others): (Vec<_>, Vec<_>) =
            self.sources.variables.iter().partition(|(name, _)| name.starts_with(PREFIX));
        for (name, text) in others.into_iter().chain(usual) {
            // A Kubernetes Secret made with `echo` ends in a newline.
            let text = text.trim();
            let Some(spelled) = strip_prefix(name).filter(|_| !text.is_empty()) else {
                continue;
            };
            let spelled = letters(spelled);
            let readings: Vec<_> = (scopes.iter())
                .filter_map(|(prefix, scope)| Some((scope, spelled.strip_prefix(prefix)?)))
                .collect();
            let by_letters = readings.iter().find_map(|(scope, bare)| {
                let option = Key::find_option(role, |name| letters(name) == *bare);
                Some(((*scope).clone(), option.or_else(|| named_elsewhere.get(*bare).cloned())?))
            });
            let dotted = Key::parse(name, &Scope::Client, role).ok();
            let known = dotted.filter(|(_, key)| !matches!(key, Key::Server(_))).or(by_letters);
            let source = Source::Env(name.clone());
            if in_placeholders.contains(name) {
                known
                    .into_iter()
                    .for_each(|scoped| self.add_placeholders_variable(scoped, name, text));
            } else if let Some(scoped) = known {
                if !name.starts_with(PREFIX) && target.uses(&scoped.0, &scoped.1) {
                    self.report.note(Diagnostic::about(&source, &scoped.1, "overrides the files"));
                }
                self.push(Layer::Environment, Some(scoped), item(name, text));
            } else if let Some((scope, _)) = readings.iter().find(|(_, b)| *b == "properties") {
                self.add_labels(scope, name, text);
            } else if let Some(advice) = readings.iter().find_map(|(_, bare)| advice(bare)) {
                self.report.warn(Diagnostic::new(&source, None, format!("ignored; {advice}")));
            }
        }
    }

    /// A variable that a file uses in a placeholder does not also override the key of its name.
    /// It still serves as the default of a required option or a credential.
    fn add_placeholders_variable(&mut self, (scope, key): (Scope, Key), name: &str, text: &str) {
        let target = &self.sources.target;
        let is_essential =
            key.is_secret() || key == ACCESS_KEY || key.spec().is_some_and(|spec| spec.required);
        let sets_key = |(its_scope, its_key): &(Scope, Key)| {
            *its_key == key && target.uses(its_scope, its_key)
        };
        let others = self.written.iter().filter(|value| value.key.as_ref().is_some_and(sets_key));
        let winner = others.map(|value| &value.setting).max_by_key(|setting| setting.precedence);
        let mut layer = is_essential.then_some(Layer::CodeDefault);
        let about = |problem| Diagnostic::about(&Source::Env(name.to_owned()), &key, problem);
        match winner.filter(|winner| winner.precedence.layer >= Layer::File) {
            _ if !target.uses(&scope, &key) => {}
            Some(winner) if winner.precedence.layer >= Layer::Environment => {}
            // The same value either way, and this way it is trimmed.
            Some(winner) if is_only_placeholder(&winner.text, name) => {
                layer = Some(Layer::Environment);
            }
            Some(_) => {
                self.report.note(about("not overridden, as a placeholder uses the variable"))
            }
            None if is_essential => {}
            None => self.report.warn(about(
                "not set, as a placeholder uses the variable; to set it too, do so in the file",
            )),
        }
        if let Some(layer) = layer {
            self.push(layer, Some((scope, key)), item(name, text));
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

/// What follows `ROCKETMQ_` or `rocketmq.`, in any case.
fn strip_prefix(name: &str) -> Option<&str> {
    let (head, rest) = name.split_once(['_', '.'])?;
    head.eq_ignore_ascii_case("rocketmq").then_some(rest)
}

fn is_only_placeholder(text: &str, name: &str) -> bool {
    text.strip_prefix("${")
        .is_some_and(|rest| closing_brace(rest).is_some_and(|end| end + 1 == rest.len()))
        && names_in(text).next() == Some(name)
}

fn item(variable: &str, text: &str) -> Item {
    let flaw = text.contains(char::REPLACEMENT_CHARACTER).then_some(UNDECODABLE);
    Item { flaw, ..Item::new(variable, text, Source::Env(variable.to_owned())) }
}

/// Advice for an unknown variable, or `None` if it may belong to another RocketMQ tool.
fn advice(bare: &str) -> Option<String> {
    if bare.starts_with("custom") {
        return Some("give the custom key a value in a file or a default in code first".to_owned());
    }
    if bare.starts_with("properties") {
        return Some("write labels as ROCKETMQ_CLIENT_PROPERTIES=app=orders,env=prod".to_owned());
    }
    if let Some(advice) = foreign_key_advice(bare) {
        return Some(advice);
    }
    let option = closest_option(bare)?.replace(['-', '.'], "_").to_ascii_uppercase();
    Some(format!("did you mean {PREFIX}{option}?"))
}
