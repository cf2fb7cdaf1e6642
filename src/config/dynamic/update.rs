//! Run-time changes, and what each does to the run-time layer.

use std::fmt;

use crate::config::key::{ACCESS_KEY, Key, SECRET_KEY, SECURITY_TOKEN, TOPIC};
use crate::config::layer::{Overrides, Setting};
use crate::config::load::Loaded;
use crate::config::names::check_topic;
use crate::config::snapshot::Config;
use crate::config::types::{Credentials, Filter, Role};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::properties::ClientProperties;

/// Custom keys do not count: `MAX_CUSTOM_KEYS` bounds them.
const MAX_OVERRIDES: usize = 4096;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// One change to a running client.
#[derive(Clone)]
#[non_exhaustive]
pub enum Update {
    /// Overrides a dynamic option, a client property or a registered custom key.
    #[non_exhaustive]
    Set {
        /// The key, in any spelling.
        key: String,
        /// The value, which is not expanded.
        value: String,
    },
    /// Drops an override, so that the next layer's value is in force again.
    #[non_exhaustive]
    Delete {
        /// The key, in any spelling.
        key: String,
    },
    /// Makes the client properties exactly these.
    ReplaceProperties(ClientProperties),
    /// Removes the client property of this name, whichever layer gives it.
    RemoveProperty(String),
    /// Subscribes a consumer to a topic, or changes its filter.
    #[non_exhaustive]
    Subscribe {
        /// The topic.
        topic: String,
        /// Which of its messages are wanted.
        filter: Filter,
    },
    /// Ends a subscription, whichever layer gives it.
    #[non_exhaustive]
    Unsubscribe {
        /// The topic.
        topic: String,
    },
    /// Swaps the access key, the secret key and the security token together.
    Credentials(Credentials),
}

impl Update {
    /// Makes an [`Update::Set`].
    pub fn set(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::Set { key: key.into(), value: value.into() }
    }

    /// Makes an [`Update::Delete`].
    pub fn delete(key: impl Into<String>) -> Self {
        Self::Delete { key: key.into() }
    }

    /// Makes an [`Update::Subscribe`].
    pub fn subscribe(topic: impl Into<String>, filter: Filter) -> Self {
        Self::Subscribe { topic: topic.into(), filter }
    }

    /// Makes an [`Update::Unsubscribe`].
    pub fn unsubscribe(topic: impl Into<String>) -> Self {
        Self::Unsubscribe { topic: topic.into() }
    }
}

impl fmt::Debug for Update {
    /// Shows no value that is set by key, since a misspelt key would not mark it as a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set { key, .. } => write!(f, "Set({key:?}, ..)"),
            Self::Delete { key } => write!(f, "Delete({key:?})"),
            Self::ReplaceProperties(all) => {
                write!(f, "ReplaceProperties({:?})", all.as_map().keys())
            }
            Self::RemoveProperty(name) => write!(f, "RemoveProperty({name:?})"),
            Self::Subscribe { topic, filter } => write!(f, "Subscribe({topic:?}, {filter:?})"),
            Self::Unsubscribe { topic } => write!(f, "Unsubscribe({topic:?})"),
            Self::Credentials(credentials) => credentials.fmt(f),
        }
    }
}

/// One change to the run-time layers, with its key parsed. An [`Update`] is one or more steps.
pub(super) enum Step {
    Set(Key, String),
    Delete(Key),
    /// Leaves the key with no value, whichever layer gives it.
    Hide(Key),
    HideProperties,
    OperatorSet(Key, String),
    OperatorDelete(Key),
}

impl Step {
    /// `settable` turns a spelling into a key that may be changed.
    pub(super) fn plan(
        updates: Vec<Update>,
        config: &Config,
        settable: impl Fn(&str) -> Result<Key>,
    ) -> Result<Vec<Self>> {
        let subscription = |topic: String| {
            if config.target().role() != Role::Consumer {
                return Err(Error::new(ErrorKind::NotDynamic, "a producer has no subscriptions"));
            }
            check_topic(&topic).map_err(|e| e.with_kind(ErrorKind::PreconditionFailed))?;
            Ok((Key::Expression(topic.clone()), Key::FilterType(topic)))
        };
        let mut steps = Vec::new();
        for update in updates {
            match update {
                Update::Set { key, value } => steps.push(Self::Set(settable(&key)?, value)),
                Update::Delete { key } => steps.push(Self::Delete(settable(&key)?)),
                Update::RemoveProperty(name) => steps.push(Self::Hide(Key::Property(name))),
                Update::ReplaceProperties(all) => {
                    steps.push(Self::HideProperties);
                    steps.extend(
                        all.iter().map(|(k, v)| Self::Set(Key::Property(k.into()), v.into())),
                    );
                }
                Update::Subscribe { topic, filter } => {
                    let (expression, kind) = subscription(topic)?;
                    steps.push(Self::Set(expression, filter.expression().to_owned()));
                    steps.push(Self::Set(kind, filter.kind().to_string()));
                }
                Update::Unsubscribe { topic } => {
                    let (expression, kind) = subscription(topic)?;
                    steps.extend([Self::Hide(expression), Self::Delete(kind)]);
                }
                Update::Credentials(new) => steps.extend([
                    Self::Set(ACCESS_KEY, new.access_key().to_owned()),
                    Self::Set(SECRET_KEY, new.secret_key().to_owned()),
                    // Empty is unset, and keeps a token of the old keys from showing through.
                    Self::Set(SECURITY_TOKEN, new.security_token().unwrap_or_default().to_owned()),
                ]),
            }
        }
        for step in &steps {
            if let Self::Set(key, value) = step {
                check_size(key, value)?;
            }
        }
        Ok(steps)
    }

    pub(super) fn is_custom(&self) -> bool {
        match self {
            Self::Set(key, _)
            | Self::Delete(key)
            | Self::OperatorSet(key, _)
            | Self::OperatorDelete(key) => {
                matches!(key, Key::Custom(_))
            }
            Self::Hide(_) | Self::HideProperties => false,
        }
    }

    /// The run-time layers after all of `steps`.
    pub(super) fn run(steps: &[Self], loaded: &Loaded, before: &Overrides) -> Result<Overrides> {
        let mut overrides = before.clone();
        let is_property = |key: &Key| matches!(key, Key::Property(_));
        for step in steps {
            match step {
                Self::Set(key, value) => overrides.set(key.clone(), value),
                Self::Delete(key) => drop(overrides.values.remove(key)),
                Self::OperatorSet(key, value) => {
                    drop(overrides.operator.insert(key.clone(), Setting::by_operator(value)))
                }
                Self::OperatorDelete(key) => drop(overrides.operator.remove(key)),
                Self::Hide(key) => overrides.hide(key.clone(), gives(loaded, key)),
                Self::HideProperties => {
                    overrides.values.retain(|key, _| !is_property(key));
                    for key in loaded.stacks.keys().filter(|key| is_property(key)) {
                        overrides.hide(key.clone(), true);
                    }
                }
            }
        }
        let count = overrides.values.keys().filter(|key| !matches!(key, Key::Custom(_))).count();
        if count > MAX_OVERRIDES {
            return Err(refused(format!("{count} run-time values; the limit is {MAX_OVERRIDES}")));
        }
        Ok(overrides)
    }
}

/// A client property is exempt here, since `ClientProperties` enforces a lower limit.
pub(super) fn check_size(key: &Key, value: &str) -> Result<()> {
    if value.len() <= MAX_VALUE_BYTES || matches!(key, Key::Property(_)) {
        return Ok(());
    }
    Err(refused(format!("{}: the value is over the limit of 64 KiB", printable(&key.to_string()))))
}

/// Whether the layers below the run-time one give `key` a value.
fn gives(loaded: &Loaded, key: &Key) -> bool {
    loaded.stacks.contains_key(key)
        || matches!(key, Key::Expression(topic)
            if loaded.stacks.contains_key(&Key::FilterType(topic.clone()))
                || loaded.stacks.get(&TOPIC).is_some_and(|stack| stack.top.text.trim() == topic))
}

pub(super) fn refused(message: String) -> Error {
    Error::new(ErrorKind::PreconditionFailed, message)
}
