//! Where a value came from, and which of two values wins.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::key::Key;
use crate::error::printable;

/// How many overridden values a key remembers.
const MAX_OVERRIDDEN: usize = 16;

/// The layers, from the lowest precedence to the highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layer {
    BuiltIn,
    CodeDefault,
    File,
    ProfileFile,
    Environment,
    Code,
    Runtime,
    Operator,
}

/// The greater wins: by layer, then by the narrower scope, then by coming later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Precedence {
    pub(super) layer: Layer,
    pub(super) narrowness: u8,
    pub(super) sequence: usize,
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The built-in default.
    Default,
    /// A default given in code.
    CodeDefault,
    /// A file.
    #[non_exhaustive]
    File {
        /// Its absolute path.
        path: Arc<Path>,
        /// The line, counted from 1, unless the whole file is meant.
        line: Option<usize>,
    },
    /// A host framework's key-value pairs, under the name that they were loaded with.
    Pairs(Arc<str>),
    /// The environment variable of this name.
    Env(String),
    /// A value set in code.
    Code,
    /// An update to the running client.
    Runtime,
    /// An operator, through the gateway.
    Operator,
    /// The server.
    Server,
}

impl serde::Serialize for Source {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::CodeDefault => f.write_str("code default"),
            Self::File { path, line } => {
                f.write_str(&printable(&path.to_string_lossy()))?;
                line.map_or(Ok(()), |line| write!(f, ":{line}"))
            }
            Self::Pairs(origin) => f.write_str(&printable(origin)),
            Self::Env(name) => write!(f, "env {}", printable(name)),
            Self::Code => f.write_str("code"),
            Self::Runtime => f.write_str("runtime"),
            Self::Operator => f.write_str("operator"),
            Self::Server => f.write_str("server"),
        }
    }
}

/// One value of one key, as text. It has no `Debug`, since the text may be a secret.
#[derive(Clone)]
pub(super) struct Setting {
    pub(super) text: String,
    pub(super) source: Source,
    pub(super) precedence: Precedence,
    /// A placeholder put a secret into the text.
    pub(super) built_from_secret: bool,
}

impl Setting {
    pub(super) fn at_run_time(text: &str, sequence: usize) -> Self {
        let precedence = Precedence { layer: Layer::Runtime, narrowness: 0, sequence };
        Self { text: text.into(), source: Source::Runtime, precedence, built_from_secret: false }
    }

    pub(super) fn by_operator(text: &str) -> Self {
        let precedence = Precedence { layer: Layer::Operator, narrowness: 0, sequence: 0 };
        Self { text: text.into(), source: Source::Operator, precedence, built_from_secret: false }
    }
}

/// The winning value of a key, and those that it overrode, nearest first.
#[derive(Clone)]
pub(super) struct Stack {
    pub(super) top: Setting,
    pub(super) below: Vec<Setting>,
}

impl Stack {
    /// Puts `setting` in its place among the values of `key`.
    pub(super) fn insert(stacks: &mut Stacks, key: &Key, mut setting: Setting) {
        let Some(stack) = stacks.get_mut(key) else {
            stacks.insert(key.clone(), Self { top: setting, below: Vec::new() });
            return;
        };
        if setting.precedence > stack.top.precedence {
            std::mem::swap(&mut setting, &mut stack.top);
        }
        let place = stack.below.partition_point(|other| other.precedence > setting.precedence);
        stack.below.insert(place, setting);
        stack.below.truncate(MAX_OVERRIDDEN);
    }
}

pub(super) type Stacks = BTreeMap<Key, Stack>;

/// The layers that change while the client runs.
#[derive(Clone, Default)]
pub(super) struct Overrides {
    /// The application's values. `None` is a tombstone, which hides the lower layers' value.
    pub(super) values: BTreeMap<Key, Option<Setting>>,
    /// What operators have set.
    pub(super) operator: BTreeMap<Key, Setting>,
    /// Orders the values, so that the later of `tag` and `subscriptions.*` wins.
    writes: usize,
}

impl Overrides {
    pub(super) fn set(&mut self, key: Key, text: &str) {
        self.writes += 1;
        self.values.insert(key, Some(Setting::at_run_time(text, self.writes)));
    }

    /// Leaves `key` with no value. A tombstone is kept only if a lower layer has the key, so
    /// that subscribing to and leaving many topics does not grow the map.
    pub(super) fn hide(&mut self, key: Key, given_below: bool) {
        match given_below {
            true => self.values.insert(key, None),
            false => self.values.remove(&key),
        };
    }
}
