//! The configuration of a running client: updates, custom keys, listeners and reloads.
//!
//! A [`DynamicConfig`] is open until its client closes, and then rejects every change. While it is
//! open, a change goes through up to three states. *Validating*: the application's validators run,
//! with no lock held. *Applying*: under `update_lock`, the change is resolved into a candidate
//! [`Config`], which the [`Applier`] (the session) offers to the proxy. *Committed*: under
//! `commit_lock`, the new [`State`] replaces the old one and listeners are notified. A failure
//! before the commit changes nothing. Custom keys and `server.*` values skip the applying state, so
//! they can be committed while another change waits for the proxy; that is why a commit applies
//! its [`Edit`] again to the latest state instead of storing the candidate.
//!
//! The invariant: readers always see one whole, valid `Config`, whose options the applier has
//! accepted, and listeners see changes in the order of their commits.

mod operator;
mod reload;
#[cfg(test)]
mod tests;
mod update;
mod validator;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

pub(crate) use self::operator::MIN_INVISIBLE;
#[cfg(feature = "gateway")]
pub(crate) use self::operator::{built_in_operator_keys, check_operator_key, is_same_value};
pub use self::update::Update;
use self::update::{Step, refused};
use self::validator::{Validation, Validator};
use super::key::Key;
use super::layer::{Overrides, Setting, Source};
use super::load::Loaded;
use super::resolve::{Secrets, resolve};
use super::snapshot::{Config, Entry};
use super::table::OPTIONS;
use super::types::Role;
use crate::callback::{AsyncCallback, Listeners, Watch};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::{self, lock};
use crate::sys;

const MAX_CUSTOM_KEYS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

/// Makes a configuration take effect. The session implements it by sending Settings to the proxy.
pub(crate) trait Applier: Send + Sync {
    /// Tries a valid candidate whose options or properties differ from those in force. An error
    /// fails the update. One call runs at a time, and always to its end.
    fn apply(&self, candidate: Config) -> BoxFuture<'static, Result<()>>;

    /// Follows each successful `apply`, before listeners are notified. It must not call
    /// `set_server_values`.
    fn committed(&self, config: &Config);

    fn reload_finished(&self, outcome: &Result<Reloaded>);
}

/// A change of the value in force. Secrets are masked.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The canonical spelling of the key.
    pub key: String,
    /// The value before, if there was one.
    pub old: Option<String>,
    /// The value now, if there is one.
    pub new: Option<String>,
    /// Where the new value came from or, if there is none, the old one.
    pub source: Source,
}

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

/// What a reload did.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Reloaded {
    /// The keys whose value in force changed, sorted.
    pub changed: Vec<String>,
    /// The options that differ in the files but keep their running value, sorted.
    pub needs_restart: Vec<String>,
}

/// The configuration of a running client. Clones are handles to the same one.
#[derive(Clone)]
pub struct DynamicConfig(Arc<Shared>);

struct Shared {
    applier: Arc<dyn Applier>,
    fork_epoch: u32,
    state: ArcSwap<State>,
    registered: ArcSwap<BTreeSet<Key>>,
    registrations: tokio::sync::watch::Sender<()>,
    /// Held across `apply`. Every change needs it, except to custom and `server.*` values.
    update_lock: Arc<tokio::sync::Mutex<()>>,
    /// Held from reading `state` until listeners are notified, which keeps changes in order.
    commit_lock: Mutex<()>,
    /// `None` once closed. Never held while the application's code runs.
    callbacks: Mutex<Option<Callbacks>>,
    /// Ends the waits for validators.
    closed: CancellationToken,
    last_reload: Mutex<Option<Result<Reloaded>>>,
}

#[derive(Default)]
struct Callbacks {
    validators: BTreeMap<Key, Validator>,
    listeners: Arc<Listeners<Change>>,
}

struct State {
    config: Config,
    overrides: Overrides,
    server: Vec<(&'static str, String)>,
}

/// A change, kept apart from its result so that it can be applied again to a newer [`State`].
enum Edit {
    Steps(Vec<Step>),
    Files(Arc<Loaded>),
}

impl State {
    fn edited(&self, edit: &Edit) -> Result<Self> {
        let loaded = &self.config.snapshot().loaded;
        let (loaded, overrides, kind) = match edit {
            Edit::Steps(steps) => {
                (loaded, Step::run(steps, loaded, &self.overrides)?, ErrorKind::PreconditionFailed)
            }
            Edit::Files(loaded) => (loaded, self.overrides.clone(), ErrorKind::Config),
        };
        let (config, report) = resolve(loaded, &overrides);
        let config = report.into_result(config, kind)?.with_server_values(&self.server);
        Ok(Self { config, overrides, server: self.server.clone() })
    }
}

impl DynamicConfig {
    pub(crate) fn new(config: Config, applier: Arc<dyn Applier>) -> Self {
        let state = State { config, overrides: Overrides::default(), server: Vec::new() };
        Self(Arc::new(Shared {
            applier,
            fork_epoch: sys::fork_epoch(),
            state: ArcSwap::from_pointee(state),
            registered: ArcSwap::default(),
            registrations: Default::default(),
            update_lock: Arc::default(),
            commit_lock: Mutex::default(),
            callbacks: Mutex::new(Some(Callbacks::default())),
            closed: CancellationToken::new(),
            last_reload: Mutex::default(),
        }))
    }

    /// The values in force, `server.*` included. It takes no lock.
    pub fn current(&self) -> Config {
        self.0.state.load().config.clone()
    }

    /// The values set at run time, by the application or an operator, and not deleted since.
    /// Secrets are masked.
    pub fn overrides(&self) -> BTreeMap<String, String> {
        let state = self.0.state.load();
        let set = state.overrides.values.iter().filter(|(_, setting)| setting.is_some());
        let value = |key| state.config.snapshot().entries.get(key).map_or("", Entry::value);
        let keys = set.map(|(key, _)| key).chain(state.overrides.operator.keys());
        keys.map(|key| (key.to_string(), value(key).to_owned())).collect()
    }

    /// Calls `listener` after each change of the value in force of `key`, in order.
    ///
    /// The key is dynamic, registered, or one of `server.*`. The listener runs on the core's
    /// thread before the update returns, so it must not block or wait for another update.
    pub fn listen(
        &self,
        key: impl AsRef<str>,
        listener: impl Fn(&Change) + Send + Sync + 'static,
    ) -> Result<Watch> {
        self.guard()?;
        let key = self.changeable(key.as_ref())?.to_string();
        Ok(self.listeners().ok_or_else(Error::closed)?.add(move |change: &Change| {
            if change.key == key {
                listener(change);
            }
        }))
    }

    /// Overrides one value.
    pub async fn set(&self, key: impl Into<String>, value: impl Into<String>) -> Result<()> {
        self.update([Update::set(key, value)]).await
    }

    /// Drops one override, so that the next layer's value is in force again.
    pub async fn delete(&self, key: impl Into<String>) -> Result<()> {
        self.update([Update::delete(key)]).await
    }

    /// Makes all of the changes or, if a rule, a validator or the server refuses one, none.
    /// Dropping the future also leaves all or none of them made.
    pub async fn update(&self, updates: impl IntoIterator<Item = Update>) -> Result<()> {
        self.guard()?;
        let updates = updates.into_iter().collect();
        let steps = Step::plan(updates, &self.current(), |key| self.settable(key))?;
        let secrets = self.secrets(&self.loaded());
        let validations = Vec::from_iter(steps.iter().filter_map(|step| {
            let Step::Set(key, text) = step else { return None };
            self.validation(key, &Setting::at_run_time(text, 0), &secrets)
        }));
        let this = self.clone();
        runtime::run(async move {
            this.validate(validations).await?;
            this.run_steps(steps).await
        })
        .await
    }

    /// Steps that touch only custom keys are committed at once, since no server sees them.
    async fn run_steps(&self, steps: Vec<Step>) -> Result<()> {
        if steps.iter().all(Step::is_custom) {
            self.guard()?;
            return self.commit(|state| state.edited(&Edit::Steps(steps)), false).map(drop);
        }
        let update_lock = Arc::clone(&self.0.update_lock).lock_owned().await;
        self.apply(update_lock, Edit::Steps(steps)).await?.map(drop)
    }

    /// Offers `edit` to the applier and commits it. The outer error means that the edit is invalid
    /// or the client is closed, and the inner one that the applier rejected it.
    async fn apply(
        &self,
        update_lock: OwnedMutexGuard<()>,
        edit: Edit,
    ) -> Result<Result<Vec<Change>>> {
        self.guard()?;
        let before = self.0.state.load_full();
        let (current, candidate) = (&before.config, before.edited(&edit)?.config);
        let takes_effect = current.options() != candidate.options()
            || current.properties() != candidate.properties();
        let this = self.clone();
        // Spawned, so that a change that the proxy has accepted is committed even if the caller
        // drops this future.
        let finish = runtime::handle()?.spawn(async move {
            let _update_lock = update_lock;
            if takes_effect {
                this.0.applier.apply(candidate).await?;
            }
            this.commit(|state| state.edited(&edit), takes_effect)
        });
        finish.await.map_err(runtime::task_failed)
    }

    fn commit(
        &self,
        next: impl FnOnce(&State) -> Result<State>,
        applied: bool,
    ) -> Result<Vec<Change>> {
        let _guard = lock(&self.0.commit_lock);
        let before = self.0.state.load_full();
        let after = Arc::new(next(&before)?);
        self.0.state.store(Arc::clone(&after));
        if applied {
            self.0.applier.committed(&after.config);
        }
        let changes = changes(&before.config, &after.config);
        for change in &changes {
            if let Some(listeners) = self.listeners() {
                listeners.notify(change);
            }
        }
        Ok(changes)
    }

    fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&self.current().snapshot().loaded)
    }

    fn listeners(&self) -> Option<Arc<Listeners<Change>>> {
        lock(&self.0.callbacks).as_ref().map(|callbacks| Arc::clone(&callbacks.listeners))
    }

    /// Replaces all `server.*` values. It may be called while `apply` is pending.
    pub(crate) fn set_server_values(&self, server: Vec<(&'static str, String)>) {
        if self.guard().is_ok() && self.0.state.load().server != server {
            let next = |state: &State| {
                let config = state.config.with_server_values(&server);
                Ok(State { config, overrides: state.overrides.clone(), server })
            };
            let _cannot_fail = self.commit(next, false);
        }
    }

    /// Fails in a forked child, before any lock is taken, and after `close`.
    pub(crate) fn guard(&self) -> Result<()> {
        if sys::fork_epoch() != self.0.fork_epoch {
            return Err(Error::forked());
        }
        lock(&self.0.callbacks).as_ref().map(drop).ok_or_else(Error::closed)
    }

    /// Drops validators and listeners, and refuses all further changes.
    pub(crate) fn close(&self) {
        if self.guard().is_ok() {
            let callbacks = lock(&self.0.callbacks).take();
            drop(callbacks);
            self.0.closed.cancel();
        }
    }
}

/// Which keys are dynamic, and the validators of the custom ones.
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
                let validation =
                    (loaded.stacks.get(&key).zip(validator.clone())).map(|(stack, validator)| {
                        Validation::new(&key, &stack.top, &secrets, validator)
                    });
                this.validate(validation).await?;
                let _update_lock = this.0.update_lock.lock().await;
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
            Some(key) if self.0.registered.load().contains(&key) => {
                return Err(already_registered(&key));
            }
            Some(Key::Custom(name)) if name.len() <= MAX_NAME_BYTES => {
                return Ok(Key::Custom(name));
            }
            Some(Key::Custom(_)) => (ErrorKind::InvalidArgument, "the name is over 256 bytes"),
            Some(key) if !key.is_fixed() => (ErrorKind::AlreadyRegistered, "is built in"),
            _ => (ErrorKind::NotDynamic, "only `custom.<name>` keys can be registered"),
        };
        Err(Error::new(kind, format!("{shown}: {problem}")))
    }

    /// The caller holds `update_lock`.
    fn insert(&self, key: Key, validator: Option<Validator>) -> Result<()> {
        let mut registered = BTreeSet::clone(&self.0.registered.load());
        if !registered.insert(key.clone()) {
            return Err(already_registered(&key));
        }
        if registered.len() > MAX_CUSTOM_KEYS {
            return Err(refused(format!("the limit is {MAX_CUSTOM_KEYS} registered keys")));
        }
        let mut callbacks = lock(&self.0.callbacks);
        let callbacks = callbacks.as_mut().ok_or_else(Error::closed)?;
        callbacks.validators.extend(validator.map(|validator| (key, validator)));
        self.0.registered.store(Arc::new(registered));
        self.0.registrations.send_replace(());
        Ok(())
    }

    /// The built-in dynamic keys of this client and the registered ones, sorted.
    pub fn keys(&self) -> Vec<DynamicKey> {
        let config = self.current();
        let role = config.target().role();
        let options = OPTIONS.iter().filter(|spec| spec.applies_to(role));
        let mut keys = Vec::from_iter(options.map(|spec| Key::Option(spec.name)));
        keys.retain(|key| !key.is_fixed());
        keys.push(Key::Property("<name>".into()));
        if role == Role::Consumer {
            keys.extend([Key::Expression("<topic>".into()), Key::FilterType("<topic>".into())]);
        }
        keys.extend(self.0.registered.load().iter().cloned());
        let control = &config.options().control;
        let mut keys = Vec::from_iter(keys.iter().map(|key| DynamicKey {
            key: key.to_string(),
            custom: matches!(key, Key::Custom(_)),
            operator_settable: key.is_for_operators() && control.allows(&key.to_string()),
        }));
        keys.sort_by(|a, b| a.key.cmp(&b.key));
        keys
    }

    /// The key that `spelled` means, if its value can change.
    fn changeable(&self, spelled: &str) -> Result<Key> {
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

    fn settable(&self, spelled: &str) -> Result<Key> {
        match self.changeable(spelled)? {
            Key::Server(name) => {
                Err(Error::new(ErrorKind::NotDynamic, format!("{name}: only the server sets this")))
            }
            key => Ok(key),
        }
    }

    fn secrets(&self, loaded: &Loaded) -> Secrets {
        Secrets::collect(loaded, &self.0.state.load().overrides)
    }

    /// `None` if `key` has no validator.
    fn validation(&self, key: &Key, value: &Setting, secrets: &Secrets) -> Option<Validation> {
        let validator = lock(&self.0.callbacks).as_ref()?.validators.get(key)?.clone();
        Some(Validation::new(key, value, secrets, validator))
    }

    /// Runs the validators concurrently and with no lock held, so that any number of stuck ones
    /// cost one timeout and block no other update.
    async fn validate(&self, all: impl IntoIterator<Item = Validation>) -> Result<()> {
        let timeout = self.current().options().callback_timeout;
        let answers = join_all(all.into_iter().map(|one| one.run(timeout)));
        let vetoes = self.0.closed.run_until_cancelled(answers).await.ok_or_else(Error::closed)?;
        let vetoes: Vec<_> = vetoes.into_iter().flatten().collect();
        if vetoes.is_empty() { Ok(()) } else { Err(refused(vetoes.join("\n"))) }
    }
}

fn already_registered(key: &Key) -> Error {
    let message = format!("{}: is already registered", printable(&key.to_string()));
    Error::new(ErrorKind::AlreadyRegistered, message)
}

impl fmt::Debug for DynamicConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DynamicConfig").field(&self.current()).finish()
    }
}

/// How `after` differs from `before`, sorted by key.
fn changes(before: &Config, after: &Config) -> Vec<Change> {
    let (before, after) = (&before.snapshot().entries, &after.snapshot().entries);
    let removed = before.iter().filter(|(key, _)| !after.contains_key(key));
    let mut changes: Vec<_> = (after.iter().chain(removed))
        .filter_map(|(key, latest)| {
            let (old, new) = (before.get(key), after.get(key));
            (old.map(Entry::unmasked) != new.map(Entry::unmasked)).then(|| Change {
                key: latest.key().to_owned(),
                old: old.map(|entry| entry.value().to_owned()),
                new: new.map(|entry| entry.value().to_owned()),
                source: latest.source().clone(),
            })
        })
        .collect();
    changes.sort_by(|a, b| a.key.cmp(&b.key));
    changes
}
