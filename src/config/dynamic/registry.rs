//! Which keys are dynamic, and the validators of the custom ones.

use std::collections::BTreeSet;
use std::future::Future;
use std::sync::Arc;

use futures_util::future::join_all;

use super::DynamicConfig;
use super::update::refused;
use crate::callback::AsyncCallback;
use crate::config::diagnostic::Diagnostic;
use crate::config::key::{Key, Role};
use crate::config::layer::{Setting, Source};
use crate::config::load::Loaded;
use crate::config::resolve::Secrets;
use crate::config::table::{Mutability, OPTIONS};
use crate::config::value::format_duration;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::{self, lock};

const MAX_CUSTOM_KEYS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

pub(crate) type Validator = AsyncCallback<String, Result<(), String>>;

/// A key that can change while the client runs.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DynamicKey {
    /// The canonical spelling. `<name>` and `<topic>` stand for any.
    pub key: String,
    /// Whether the application registered it.
    pub custom: bool,
    /// Whether an operator may set it: it is marked so, and `control.allow-keys` has it.
    pub operator_settable: bool,
}

/// A value to put to a validator.
pub(super) struct Question {
    key: Key,
    text: String,
    source: Source,
    /// Validators like to quote the value, so their reason is then a secret too.
    is_secret: bool,
    validator: Validator,
}

impl Question {
    fn new(key: &Key, setting: &Setting, secrets: &Secrets, validator: Validator) -> Self {
        let (text, source) = (setting.text.clone(), setting.source.clone());
        Self { key: key.clone(), text, source, is_secret: secrets.hide(key, setting), validator }
    }
}

impl DynamicConfig {
    /// Makes `custom.<name>` dynamic. A key is registered once.
    pub async fn register(&self, key: impl AsRef<str>) -> Result<()> {
        self.register_with(key.as_ref(), None).await
    }

    /// Like [`register`](Self::register), with a validator that every value must pass.
    ///
    /// An `Err`, a panic, or no answer within `callback-timeout` is a veto. If the value already
    /// loaded is vetoed, the key stays unregistered.
    pub async fn register_validated<F>(
        &self,
        key: impl AsRef<str>,
        validator: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        self.register_with(key.as_ref(), Some(AsyncCallback::new(validator))).await
    }

    pub(crate) async fn register_with(
        &self,
        spelled: &str,
        validator: Option<Validator>,
    ) -> Result<()> {
        self.guard()?;
        let (this, key) = (self.clone(), self.registrable(spelled)?);
        runtime::run(async move {
            loop {
                let loaded = this.loaded();
                let secrets = this.secrets(&loaded);
                let question = (loaded.stacks.get(&key).zip(validator.clone()))
                    .map(|(stack, validator)| Question::new(&key, &stack.top, &secrets, validator));
                this.validate(question).await?;
                let _turn = this.0.turn.lock().await;
                // A reload may have brought a value that the validator has not seen.
                if Arc::ptr_eq(&loaded, &this.loaded()) {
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
        let hooks = hooks.as_mut().ok_or_else(Error::closed)?;
        hooks.validators.extend(validator.map(|validator| (key, validator)));
        self.0.registered.store(Arc::new(registered));
        self.0.registrations.send_replace(());
        Ok(())
    }

    /// The built-in dynamic keys of this client and the registered ones, sorted.
    pub fn keys(&self) -> Vec<DynamicKey> {
        let config = self.current();
        let role = config.target().role();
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
            .map(|(key, is_for_operators)| {
                let (custom, key) = (matches!(key, Key::Custom(_)), key.to_string());
                let operator_settable = is_for_operators && config.options().control.allows(&key);
                DynamicKey { key, custom, operator_settable }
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

    pub(super) fn secrets(&self, loaded: &Loaded) -> Secrets {
        Secrets::among(loaded, &self.0.state.load().overrides)
    }

    /// `None` if `key` has no validator.
    pub(super) fn question(
        &self,
        key: &Key,
        setting: &Setting,
        secrets: &Secrets,
    ) -> Option<Question> {
        let validator = lock(&self.0.hooks).as_ref()?.validators.get(key)?.clone();
        Some(Question::new(key, setting, secrets, validator))
    }

    /// Asks all at once and with no lock held, so that silence costs one timeout and blocks nothing.
    pub(super) async fn validate(
        &self,
        questions: impl IntoIterator<Item = Question>,
    ) -> Result<()> {
        let timeout = self.current().options().callback_timeout;
        let ask = |Question { key, text, source, is_secret, validator }| async move {
            let problem = match validator.call(text, timeout).await {
                Some(Ok(())) => return None,
                Some(Err(_)) if is_secret => "refused by its validator".to_owned(),
                Some(Err(reason)) => format!("refused: {}", printable(&reason)),
                None => format!(
                    "refused: its validator failed, or gave no answer within {} (callback-timeout)",
                    format_duration(timeout)
                ),
            };
            Some(Diagnostic::about(&source, &key, problem).to_string())
        };
        let answers = join_all(questions.into_iter().map(ask));
        let vetoes = self.0.closed.run_until_cancelled(answers).await.ok_or_else(Error::closed)?;
        let vetoes: Vec<_> = vetoes.into_iter().flatten().collect();
        if vetoes.is_empty() { Ok(()) } else { Err(refused(vetoes.join("\n"))) }
    }
}

fn taken(key: &Key) -> Error {
    let message = format!("{}: is already registered", printable(&key.to_string()));
    Error::new(ErrorKind::AlreadyRegistered, message)
}
