//! What the .properties and YAML parsers both produce, and the limits on their input.

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
/// The most that YAML aliases may add to a file, and that placeholders may add to a configuration.
pub(crate) const MAX_EXPANSION_BYTES: usize = 1 << 20;
pub(crate) const MAX_DEPTH: usize = 32;

pub(crate) struct Pair {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) line: usize,
    /// Why the value cannot be used. It is reported only if the client uses the key.
    pub(crate) flaw: Option<&'static str>,
}

/// The pairs of one document. `---` divides a file into several.
pub(crate) type Document = Vec<Pair>;

/// A syntax error, which makes the whole file unusable.
#[derive(Debug)]
pub(crate) struct Malformed {
    pub(crate) line: usize,
    pub(crate) problem: String,
}
