//! Which keys are dynamic, and the validators of the custom ones.

use std::collections::BTreeSet;
use std::future::Future;
use std::sync::Arc;

use futures_util::future::join_all;

use super::DynamicConfig;
use super::update::refused;
use crate::callback::Decider;
use crate::config::diagnostic::Diagnostic;
use crate::config::key::{Key, Role};
use crate::config::layer::Source;
use crate::config::table::{Mutability, OPTIONS};
use crate::config::types::MASK;
use crate::config::value::format_duration;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::{self, lock};

const MAX_CUSTOM_KEYS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

pub(super) type Validator = Decider<String, Result<(), String>>;

/// A key that can change while the client runs.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DynamicKey {
    /// The canonical spelling. `<name>` and `<topic>` stand for any.
    pub key: String,
    /// Whether the application registered it.
    pub custom: bool,
    /// Whether it is marked as safe for an operator to set.
    pub operator_settable: bool,
}

/// A value to put to a validator.
pub(super) struct Question {
    pub(super) key: Key,
    pub(super) text: String,
    pub(super) source: Source,
    pub(super) validator: Validator,
}

impl DynamicConfig {
    /// Makes `custom.<name>` dynamic. A key is registered once.
    pub async fn register(&self, key: impl AsRef<str>) -> Result<()> {
        self.register_with(key.as_ref(), None).await
    }

    /// Like [`register`](Self::register), with a validator that every value must pass.
    ///
    /// An `Err`, a panic, or no answer within `callback-timeout` is a veto. If the value already
    /// loaded is vetoed, the key stays unregistered. The validator runs on the core's thread, so
    /// it must await rather than block.
    pub async fn register_validated<F>(
        &self,
        key: impl AsRef<str>,
        validator: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        self.register_with(key.as_ref(), Some(Decider::new(validator))).await
    }

    async fn register_with(&self, spelled: &str, validator: Option<Validator>) -> Result<()> {
        self.guard()?;
        let (this, key) = (self.clone(), self.registrable(spelled)?);
        runtime::run(async move {
            loop {
                let loaded = Arc::clone(&this.current().snapshot().loaded);
                let question = loaded.stacks.get(&key).zip(validator.clone());
                this.validate(question.map(|(stack, validator)| Question {
                    key: key.clone(),
                    text: stack.top.text.clone(),
                    source: stack.top.source.clone(),
                    validator,
                }))
                .await?;
                let _turn = this.0.turn.lock().await;
                // A reload may have brought a value that the validator has not seen.
                if Arc::ptr_eq(&loaded, &this.current().snapshot().loaded) {
                    return this.insert(key, validator);
                }
            }
        })
        .await
    }

    fn registrable(&self, spelled: &str) -> Result<Key> {
        let shown = printable(spelled);
        let (kind, problem) = match self.current().parse_key(spelled)? {
            Some(key) if self.0.registered.load().contains(&key) => return Err(taken(&key)),
            Some(Key::Custom(name)) if name.len() <= MAX_NAME_BYTES => {
                return Ok(Key::Custom(name));
            }
            Some(Key::Custom(_)) => (ErrorKind::InvalidArgument, "the name is over 256 bytes"),
            Some(key) if !key.is_fixed() => (ErrorKind::AlreadyRegistered, "is built in"),
            _ => (ErrorKind::NotDynamic, "only `custom.<name>` keys can be registered"),
        };
        Err(Error::new(kind, format!("{shown}: {problem}")))
    }

    /// The caller holds the turn.
    fn insert(&self, key: Key, validator: Option<Validator>) -> Result<()> {
        let mut registered = BTreeSet::clone(&self.0.registered.load());
        if !registered.insert(key.clone()) {
            return Err(taken(&key));
        }
        if registered.len() > MAX_CUSTOM_KEYS {
            return Err(refused(format!("the limit is {MAX_CUSTOM_KEYS} registered keys")));
        }
        let mut hooks = lock(&self.0.hooks);
        let hooks = hooks.as_mut().ok_or_else(super::closed)?;
        hooks.validators.extend(validator.map(|validator| (key, validator)));
        self.0.registered.store(Arc::new(registered));
        Ok(())
    }

    /// The built-in dynamic keys of this client and the registered ones, sorted.
    pub fn keys(&self) -> Vec<DynamicKey> {
        let role = self.current().target().role();
        let built_in = (OPTIONS.iter())
            .filter(|spec| spec.mutability != Mutability::Fixed && spec.applies_to(role))
            .map(|spec| (Key::Option(spec.name), spec.mutability == Mutability::Operator));
        let mut patterns = vec![Key::Property("<name>".into())];
        if role == Role::Consumer {
            patterns.extend([Key::Expression("<topic>".into()), Key::FilterType("<topic>".into())]);
        }
        let mut keys: Vec<_> = built_in
            .chain(patterns.into_iter().map(|key| (key, false)))
            .chain(self.0.registered.load().iter().map(|key| (key.clone(), true)))
            .map(|(key, operator_settable)| {
                let custom = matches!(key, Key::Custom(_));
                DynamicKey { key: key.to_string(), custom, operator_settable }
            })
            .collect();
        keys.sort_by(|a, b| a.key.cmp(&b.key));
        keys
    }

    /// The key that `spelled` means, if its value can change.
    pub(super) fn changeable(&self, spelled: &str) -> Result<Key> {
        let parsed = self.current().parse_key(spelled);
        let problem = match parsed.map_err(|error| error.with_kind(ErrorKind::NotDynamic))? {
            None => "is a key of some other client",
            Some(key) if key.is_fixed() => "cannot change at run time; it needs a new client",
            Some(key @ Key::Custom(_)) if !self.0.registered.load().contains(&key) => {
                "is not registered; register it first"
            }
            Some(key) => return Ok(key),
        };
        Err(Error::new(ErrorKind::NotDynamic, format!("{}: {problem}", printable(spelled))))
    }

    pub(super) fn settable(&self, spelled: &str) -> Result<Key> {
        match self.changeable(spelled)? {
            Key::Server(name) => {
                Err(Error::new(ErrorKind::NotDynamic, format!("{name}: only the server sets this")))
            }
            key => Ok(key),
        }
    }

    /// `None` if `key` has no validator.
    pub(super) fn question(&self, key: &Key, text: &str, source: &Source) -> Option<Question> {
        let validator = lock(&self.0.hooks).as_ref()?.validators.get(key)?.clone();
        Some(Question { key: key.clone(), text: text.into(), source: source.clone(), validator })
    }

    /// Asks all at once and with no lock held, so that silence costs one timeout and blocks nothing.
    pub(super) async fn validate(
        &self,
        questions: impl IntoIterator<Item = Question>,
    ) -> Result<()> {
        let timeout = self.current().options().callback_timeout;
        let ask = |Question { key, text, source, validator }| async move {
            let problem = match validator.ask(text, timeout).await {
                Some(Ok(())) => return None,
                Some(Err(reason)) => format!("refused: {}", printable(&self.redact(reason))),
                None => format!(
                    "refused: its validator failed, or gave no answer within {} (callback-timeout)",
                    format_duration(timeout)
                ),
            };
            Some(Diagnostic::about(&source, &key, problem).to_string())
        };
        let vetoes = join_all(questions.into_iter().map(ask)).await;
        let vetoes: Vec<_> = vetoes.into_iter().flatten().collect();
        if vetoes.is_empty() { Ok(()) } else { Err(refused(vetoes.join("\n"))) }
    }

    /// Validators like to quote the value, which may be built from a secret.
    fn redact(&self, reason: String) -> String {
        let config = self.current();
        let secrets = config.snapshot().entries.iter().filter(|(key, _)| key.is_secret());
        secrets.fold(reason, |reason, (_, secret)| reason.replace(secret.unmasked(), MASK))
    }
}

fn taken(key: &Key) -> Error {
    let message = format!("{}: is already registered", printable(&key.to_string()));
    Error::new(ErrorKind::AlreadyRegistered, message)
}
