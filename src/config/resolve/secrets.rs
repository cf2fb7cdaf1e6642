//! Finding configured secrets in other values.

use std::collections::BTreeSet;

use crate::config::key::Key;
use crate::config::layer::{Overrides, Setting};
use crate::config::load::Loaded;

/// A shorter secret turns up inside ordinary words, so only a whole value counts as it.
const MIN_SEARCHED_LENGTH: usize = 8;

/// The secrets of every layer, overridden ones too.
pub(in crate::config) struct Secrets(BTreeSet<String>);

impl Secrets {
    pub(in crate::config) fn among(loaded: &Loaded, overrides: &Overrides) -> Self {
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
    pub(in crate::config) fn hide(&self, key: &Key, setting: &Setting) -> bool {
        key.is_secret() || setting.built_from_secret || self.found_in(&setting.text)
    }
}
