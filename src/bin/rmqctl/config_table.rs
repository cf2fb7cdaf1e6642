//! A configuration as `config show` and `client show` print it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::admin;
use crate::failure::Result;
use crate::output::Output;

pub struct ConfigTable {
    whole: Value,
    table: Table,
}

#[derive(Deserialize)]
struct Table {
    options: BTreeMap<String, Origin>,
    sources: BTreeMap<String, Origin>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Origin {
    value: String,
    source: String,
    #[serde(default)]
    overridden: Vec<Origin>,
}

impl ConfigTable {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let whole: Value = serde_json::from_str(json)?;
        Ok(Self { table: Table::deserialize(&whole)?, whole })
    }

    pub fn print(self, output: Output) -> Result {
        if output.json {
            return output.json_line(&self.whole);
        }
        let Table { mut options, sources, warnings } = self.table;
        warnings.iter().for_each(|warning| admin::warn(warning));
        options.extend(sources);
        let row = |(key, Origin { value, source, overridden })| {
            let lost = overridden.iter().map(|lost| format!("{} ({})", lost.value, lost.source));
            [key, value, source, Vec::from_iter(lost).join(", ")]
        };
        output.table(["KEY", "VALUE", "SOURCE", "OVERRIDDEN"], options.into_iter().map(row))
    }
}
