//! Finding configured secrets in other values.

use std::collections::BTreeSet;

use crate::config::key::Key;
use crate::config::layer::{Setting, Stacks};

/// A shorter secret turns up inside ordinary words, so only a whole value counts as it.
const MIN_SEARCHED_LENGTH: usize = 8;

/// This client's secrets in every layer, overridden ones too.
pub(super) struct Secrets(BTreeSet<String>);

impl Secrets {
    pub(super) fn among(all: [&Stacks; 2]) -> Self {
        let stacks = all.into_iter().flatten().filter(|(key, _)| key.is_secret());
        let settings = stacks.flat_map(|(_, stack)| [&stack.top].into_iter().chain(&stack.below));
        let texts = settings.map(|setting| setting.text.trim()).filter(|text| !text.is_empty());
        Self(texts.map(str::to_owned).collect())
    }

    pub(super) fn found_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| match secret.len() {
            length if length > text.len() => false,
            MIN_SEARCHED_LENGTH.. => text.contains(secret.as_str()),
            _ => text.trim() == secret,
        })
    }

    /// Whether this value must not be shown.
    pub(super) fn hide(&self, key: &Key, setting: &Setting) -> bool {
        key.is_secret() || setting.built_from_secret || self.found_in(&setting.text)
    }
}
