//! Operators' overrides: the top layer. The client alone decides what may be set in it.

use std::collections::BTreeSet;

use super::update::{Step, check_size};
use super::{DynamicConfig, Edit};
use crate::config::key::Key;
use crate::config::layer::Setting;
use crate::error::{Error, ErrorKind, Result, printable};

/// The canonical spelling of a key that operators may set on some client, for one that has no
/// client at hand. With a `value`, also checks it against a built-in option's type. An unknown key
/// is `InvalidArgument`, and a known one that is not for operators is `NotDynamic`.
#[cfg(feature = "gateway")]
pub(crate) fn check_operator_key(spelled: &str, value: Option<&str>) -> Result<String> {
    let key = Key::parse_for_operator(spelled)?;
    if let Some(value) = value {
        check_size(&key, value)?;
        let parsed = key.kind().map(|kind| kind.parse(value)).transpose();
        parsed.map_err(|problem| super::update::refused(format!("{key}: {problem}")))?;
    }
    Ok(key.to_string())
}

/// The options that operators may set on a client that has them.
#[cfg(feature = "gateway")]
pub(crate) fn built_in_operator_keys() -> impl Iterator<Item = &'static str> {
    use crate::config::table::{Mutability, OPTIONS};
    OPTIONS.iter().filter(|spec| spec.mutability == Mutability::Operator).map(|spec| spec.name)
}

impl DynamicConfig {
    /// The keys that an operator may set now.
    pub(crate) fn operator_keys(&self) -> Vec<String> {
        self.keys().into_iter().filter(|key| key.operator_settable).map(|key| key.key).collect()
    }

    /// Rings when a key is registered.
    pub(crate) fn registrations(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.registrations.subscribe()
    }

    /// Whether [`Self::impose`] would pass the rules and the validator. Nothing changes.
    pub(crate) async fn check_imposed(&self, key: &str, value: &str) -> Result<()> {
        self.vet(key, value).await.map(drop)
    }

    pub(crate) async fn impose(&self, key: &str, value: &str) -> Result<()> {
        let key = Key::parse_for_operator(key)?;
        if self.0.state.load().overrides.imposed.get(&key).is_some_and(|old| old.text == value) {
            return Ok(());
        }
        self.run_steps(vec![self.vet(&key.to_string(), value).await?]).await
    }

    /// Drops every operator's override whose key is not `kept`. Nothing can veto this.
    pub(crate) async fn lift_unless(&self, kept: impl Iterator<Item = &String>) -> Result<()> {
        let kept: BTreeSet<_> = kept.filter_map(|key| Key::parse_for_operator(key).ok()).collect();
        let state = self.0.state.load_full();
        let lifted = state.overrides.imposed.keys().filter(|key| !kept.contains(key));
        self.run_steps(lifted.cloned().map(Step::Lift).collect()).await
    }

    async fn vet(&self, spelled: &str, value: &str) -> Result<Step> {
        self.guard()?;
        let key = Key::parse_for_operator(spelled)?;
        let key = self.settable(&key.to_string())?;
        if !self.current().options().control.allows(&key.to_string()) {
            let message =
                format!("{}: is not in this client's `control.allow-keys`", printable(spelled));
            return Err(Error::new(ErrorKind::NotDynamic, message));
        }
        check_size(&key, value)?;
        let step = || Step::Impose(key.clone(), value.to_owned());
        self.0.state.load().edited(&Edit::Steps(vec![step()]))?;
        self.validate(self.question(
            &key,
            &Setting::by_operator(value),
            &self.secrets(&self.loaded()),
        ))
        .await?;
        Ok(step())
    }
}
