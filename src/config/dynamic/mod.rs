//! The configuration of a running client: updates, listeners and reloads.

mod operator;
mod registry;
mod reload;
#[cfg(test)]
mod tests;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

pub(crate) use self::operator::MIN_INVISIBLE;
#[cfg(feature = "gateway")]
pub(crate) use self::operator::{built_in_operator_keys, check_operator_key, is_same_value};
pub use self::registry::DynamicKey;
use self::registry::Validator;
pub use self::reload::Reloaded;
use self::update::Step;
pub use self::update::Update;
use super::key::Key;
use super::layer::{Overrides, Setting, Source};
use super::load::Loaded;
use super::resolve::resolve;
use super::snapshot::{Config, Entry};
use crate::callback::{Listeners, Watch};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{self, lock};
use crate::sys;

/// What makes a configuration take effect.
pub(crate) trait Applier: Send + Sync {
    /// Tries a valid candidate whose options or properties differ from those in force. An error
    /// fails the update. One call runs at a time, and always to its end.
    fn apply(&self, candidate: Config) -> BoxFuture<'static, Result<()>>;

    /// Follows each successful `apply`, before listeners hear of it. It must not call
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

/// The configuration of a running client. Clones are handles to the same one.
#[derive(Clone)]
pub struct DynamicConfig(Arc<Shared>);

struct Shared {
    applier: Arc<dyn Applier>,
    fork_epoch: u32,
    state: ArcSwap<State>,
    registered: ArcSwap<BTreeSet<Key>>,
    registrations: tokio::sync::watch::Sender<()>,
    /// Held across `apply`. Only its holder changes anything but custom and server values.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Held from reading `state` until listeners have heard of the next, which keeps their order.
    committing: Mutex<()>,
    /// `None` once closed. Never held while the application's code runs.
    hooks: Mutex<Option<Hooks>>,
    /// Ends the waits for validators.
    closed: CancellationToken,
    last_reload: Mutex<Option<Result<Reloaded>>>,
}

#[derive(Default)]
struct Hooks {
    validators: BTreeMap<Key, Validator>,
    listeners: Arc<Listeners<Change>>,
}

struct State {
    config: Config,
    overrides: Overrides,
    server: Vec<(&'static str, String)>,
}

/// A change that can be made to any state, since custom and server values move on meanwhile.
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
            turn: Arc::default(),
            committing: Mutex::default(),
            hooks: Mutex::new(Some(Hooks::default())),
            closed: CancellationToken::new(),
            last_reload: Mutex::default(),
        }))
    }

    /// The values in force, `server.*` included. It takes no lock.
    pub fn current(&self) -> Config {
        self.0.state.load().config.clone()
    }

    /// The values set at run time, by the application or an operator, and not deleted since. Secrets are masked.
    pub fn overrides(&self) -> BTreeMap<String, String> {
        let state = self.0.state.load();
        let set = state.overrides.values.iter().filter(|(_, setting)| setting.is_some());
        let value = |key| state.config.snapshot().entries.get(key).map_or("", Entry::value);
        let keys = set.map(|(key, _)| key).chain(state.overrides.imposed.keys());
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
        let questions: Vec<_> = (steps.iter())
            .filter_map(|step| match step {
                Step::Set(key, text) => {
                    self.question(key, &Setting::at_run_time(text, 0), &secrets)
                }
                _ => None,
            })
            .collect();
        let this = self.clone();
        runtime::run(async move {
            this.validate(questions).await?;
            this.run_steps(steps).await
        })
        .await
    }

    /// Steps that touch only custom keys concern no server, and so wait for none.
    async fn run_steps(&self, steps: Vec<Step>) -> Result<()> {
        if steps.iter().all(Step::is_custom) {
            self.guard()?;
            return self.commit(|state| state.edited(&Edit::Steps(steps)), false).map(drop);
        }
        let turn = Arc::clone(&self.0.turn).lock_owned().await;
        self.apply(turn, Edit::Steps(steps)).await?.map(drop)
    }

    /// Puts `edit` to the applier and commits it. The inner error is the applier's refusal.
    async fn apply(&self, turn: OwnedMutexGuard<()>, edit: Edit) -> Result<Result<Vec<Change>>> {
        self.guard()?;
        let before = self.0.state.load_full();
        let (current, candidate) = (&before.config, before.edited(&edit)?.config);
        let takes_effect = current.options() != candidate.options()
            || current.properties() != candidate.properties();
        let this = self.clone();
        // A task of its own: if the server has heard of a change, a cancelled caller must not
        // leave the two sides disagreeing.
        let finish = runtime::handle()?.spawn(async move {
            let _turn = turn;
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
        let _committing = lock(&self.0.committing);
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
        lock(&self.0.hooks).as_ref().map(|hooks| Arc::clone(&hooks.listeners))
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
        lock(&self.0.hooks).as_ref().map(drop).ok_or_else(Error::closed)
    }

    /// Drops validators and listeners, and refuses all further changes.
    pub(crate) fn close(&self) {
        if self.guard().is_ok() {
            let hooks = lock(&self.0.hooks).take();
            drop(hooks);
            self.0.closed.cancel();
        }
    }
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
