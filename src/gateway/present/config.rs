//! A client's values in force, from the JSON that it gives.

use std::collections::BTreeMap;

use serde::Deserialize;

/// What is shown of that JSON.
#[derive(Deserialize)]
pub struct ConfigTable {
    options: BTreeMap<String, Origin>,
    sources: BTreeMap<String, Origin>,
    /// What the client has to say about its configuration.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Origin {
    value: String,
    source: String,
    #[serde(default)]
    overridden: Vec<Origin>,
}

impl ConfigTable {
    /// Each key, with its value, its source, and the values that lost.
    pub fn rows(mut self) -> impl Iterator<Item = [String; 4]> {
        self.options.extend(self.sources);
        self.options.into_iter().map(|(key, Origin { value, source, overridden })| {
            let lost = overridden.iter().map(|lost| format!("{} ({})", lost.value, lost.source));
            [key, value, source, Vec::from_iter(lost).join(", ")]
        })
    }
}
