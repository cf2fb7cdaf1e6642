//! Operators' overrides: the top layer. The client alone decides what may be set in it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::update::{Step, check_size, refused};
use super::{DynamicConfig, Edit};
use crate::config::key::Key;
use crate::config::layer::Setting;
use crate::config::value::{Value, format_duration};
use crate::error::{Error, ErrorKind, Result, printable};

/// The stock proxy refuses a receive with a shorter invisible duration.
pub(crate) const MIN_INVISIBLE: Duration = Duration::from_secs(10);

/// The canonical spelling of a key that operators may set on some client, for the gateway,
/// which has no client to ask. With a `value`, also checks it against a built-in option's type.
/// An unknown key is `InvalidArgument`, and a known one that is not for operators is `NotDynamic`.
#[cfg(feature = "gateway")]
pub(crate) fn check_operator_key(spelled: &str, value: Option<&str>) -> Result<String> {
    let key = Key::parse_for_operator(spelled).map_err(|error| {
        if error.kind() != ErrorKind::InvalidArgument {
            return error;
        }
        let advice = match crate::config::spelling::closest(spelled, built_in_operator_keys()) {
            Some(key) => format!("did you mean `{key}`?"),
            None => {
                "`rmqctl dynamic list` shows the keys; an application's start with `custom.`".into()
            }
        };
        error.with_message(format!("{}: unknown key; {advice}", printable(spelled)))
    })?;
    if let Some(value) = value {
        check_size(&key, value)?;
        key.parse_value(value).map_err(|problem| refused(format!("{key}: {problem}")))?;
    }
    Ok(key.to_string())
}

/// Whether two texts mean the same for `key`, as `5s` and `5000ms` do.
#[cfg(feature = "gateway")]
pub(crate) fn is_same_value(key: &str, first: &str, second: &str) -> bool {
    let canonical = |text| {
        let key = Key::parse_for_operator(key).ok()?;
        Some(key.kind()?.format(&key.parse_value(text).ok()??))
    };
    first == second || canonical(first).is_some_and(|first| Some(first) == canonical(second))
}

/// The options that operators may set on a client that has them.
#[cfg(feature = "gateway")]
pub(crate) fn built_in_operator_keys() -> impl Iterator<Item = &'static str> {
    let names = crate::config::table::OPTIONS.iter().map(|spec| spec.name);
    names.filter(|name| Key::Option(name).is_for_operators())
}

impl DynamicConfig {
    /// The keys that an operator may set now.
    pub(crate) fn operator_keys(&self) -> Vec<String> {
        self.keys().into_iter().filter(|key| key.operator_settable).map(|key| key.key).collect()
    }

    /// Signals when a key is registered.
    pub(crate) fn registrations(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.registrations.subscribe()
    }

    /// Whether [`Self::set_operator_override`] would pass the rules and the validator. Nothing changes.
    pub(crate) async fn check_operator_override(&self, key: &str, value: &str) -> Result<()> {
        self.operator_step(key, value).await.map(drop)
    }

    /// Sets an operator's override, if the rules and the key's validator accept it.
    pub(crate) async fn set_operator_override(&self, key: &str, value: &str) -> Result<()> {
        let key = Key::parse_for_operator(key)?;
        if self.0.state.load().overrides.operator.get(&key).is_some_and(|old| old.text == value) {
            return Ok(());
        }
        self.run_steps(vec![self.operator_step(&key.to_string(), value).await?]).await
    }

    /// Drops every operator's override whose key is not `kept`. Nothing can veto this, but the
    /// proxy can refuse what is left; it gives the keys for which that happened.
    pub(crate) async fn retain_operator_overrides(
        &self,
        kept: impl Iterator<Item = &String>,
    ) -> BTreeMap<String, Error> {
        let kept: BTreeSet<_> = kept.filter_map(|key| Key::parse_for_operator(key).ok()).collect();
        let state = self.0.state.load_full();
        let deleted = state.overrides.operator.keys().filter(|key| !kept.contains(key));
        let mut failures = BTreeMap::new();
        for key in deleted {
            let outcome = self.run_steps(vec![Step::OperatorDelete(key.clone())]).await;
            failures.extend(outcome.err().map(|error| (key.to_string(), error)));
        }
        failures
    }

    /// Checks an operator's override, and returns the step that sets it.
    async fn operator_step(&self, spelled: &str, value: &str) -> Result<Step> {
        self.guard()?;
        let key = Key::parse_for_operator(spelled)?;
        let key = self.settable(&key.to_string())?;
        if !self.current().options().control.allows(&key.to_string()) {
            let message =
                format!("{}: is not in this client's `control.allow-keys`", printable(spelled));
            return Err(Error::new(ErrorKind::NotDynamic, message));
        }
        check_size(&key, value)?;
        let step = || Step::OperatorSet(key.clone(), value.to_owned());
        self.0.state.load().edited(&Edit::Steps(vec![step()]))?;
        self.check_server_limits(&key, value)?;
        let secrets = self.secrets(&self.loaded());
        self.validate(self.validation(&key, &Setting::by_operator(value), &secrets)).await?;
        Ok(step())
    }

    /// Rejects an `invisible-duration` under the proxy's minimum, which would fail every receive.
    /// That minimum can be lowered, but the proxy does not report it, so a shorter duration in
    /// the client's own configuration is taken as evidence that it was.
    fn check_server_limits(&self, key: &Key, value: &str) -> Result<()> {
        let duration = |text: &str| match key.parse_value(text) {
            Ok(Some(Value::Duration(duration))) => Some(duration),
            _ => None,
        };
        if *key != Key::Option("invisible-duration") {
            return Ok(());
        }
        let own = self.loaded().stacks.get(key).and_then(|stack| duration(&stack.top.text));
        let least = own.map_or(MIN_INVISIBLE, |own| own.min(MIN_INVISIBLE));
        match duration(value).is_some_and(|wanted| wanted < least) {
            true => Err(refused(format!(
                "{key}: the proxy would refuse every receive; its minimum is {}",
                format_duration(least)
            ))),
            false => Ok(()),
        }
    }
}
