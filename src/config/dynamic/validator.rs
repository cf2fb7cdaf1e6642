//! Runs the application's validator on a new value of a custom key.

use std::time::Duration;

use crate::callback::AsyncCallback;
use crate::config::diagnostic::Diagnostic;
use crate::config::key::Key;
use crate::config::layer::Setting;
use crate::config::resolve::Secrets;
use crate::config::value::format_duration;
use crate::error::printable;

pub(crate) type Validator = AsyncCallback<String, Result<(), String>>;

/// A value, and the validator that has yet to check it.
pub(super) struct Validation {
    key: Key,
    setting: Setting,
    /// A validator's error often quotes the value, so the error is withheld for a secret.
    is_secret: bool,
    validator: Validator,
}

impl Validation {
    pub(super) fn new(key: &Key, value: &Setting, secrets: &Secrets, validator: Validator) -> Self {
        let is_secret = secrets.must_mask(key, value);
        Self { key: key.clone(), setting: value.clone(), is_secret, validator }
    }

    /// Why the value is rejected, or `None` if it is accepted.
    pub(super) async fn run(self, timeout: Duration) -> Option<String> {
        let problem = match self.validator.call(self.setting.text, timeout).await {
            Some(Ok(())) => return None,
            Some(Err(_)) if self.is_secret => "refused by its validator".to_owned(),
            Some(Err(reason)) => format!("refused: {}", printable(&reason)),
            None => format!(
                "refused: its validator failed, or gave no answer within {} (callback-timeout)",
                format_duration(timeout)
            ),
        };
        Some(Diagnostic::about(&self.setting.source, &self.key, problem).to_string())
    }
}
