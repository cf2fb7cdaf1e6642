//! Clients' text, made safe for terminals, logs and metrics. `rmqctl` shares these rules.

use std::fmt::Write;

use serde::Serialize;

/// Whether `c` can move the cursor, end a line or reorder the text around it.
fn alters_layout(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with such characters written like `\n` and `\u{1b}`.
pub fn escape(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match alters_layout(c) {
            true => line.extend(c.escape_default()),
            false => line.push(c),
        }
    }
    line
}

/// `value` as one line of JSON. It also escapes the controls that JSON allows raw.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    escape_json(&serde_json::to_string(value)?)
}

/// Like [`json`], indented over several lines.
pub fn pretty_json(value: &impl Serialize) -> serde_json::Result<String> {
    escape_json(&serde_json::to_string_pretty(value)?)
}

fn escape_json(text: &str) -> serde_json::Result<String> {
    let mut line = String::new();
    for c in text.chars() {
        // Those inside strings are escaped already, so a line feed here is indentation.
        match alters_layout(c) && c != '\n' {
            true => write!(line, "\\u{:04x}", u32::from(c)).map_err(serde::ser::Error::custom)?,
            false => line.push(c),
        }
    }
    Ok(line)
}
