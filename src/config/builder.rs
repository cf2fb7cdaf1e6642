//! Collects the sources of a configuration.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::diagnostic::{Diagnostic, Report};
use super::key::{Key, Scope, Target};
use super::layer::{Overrides, Source};
use super::load::{Input, Pairs, Sources, Variables, load};
use super::resolve::resolve;
use super::snapshot::Config;
use super::types::{ClientType, Filter};
use crate::error::{ErrorKind, Result, printable};
use crate::properties::ClientProperties;

const DIRECTORY_VARIABLE: &str = "ROCKETMQ_CONFIG_DIR";
const PROFILE_VARIABLE: &str = "ROCKETMQ_PROFILE";

/// Collects values and sources for a [`Config`].
///
/// The layer of a value decides whether it wins, not the order of the calls. Keys and values are
/// checked, and files are read, by [`check`](Self::check) and [`build`](Self::build).
#[derive(Clone)]
pub struct ConfigBuilder {
    target: Target,
    profile: Option<String>,
    defaults: Pairs,
    inputs: Vec<Input>,
    variables: Option<Variables>,
    use_directory_variable: bool,
    properties: ClientProperties,
    code: Pairs,
    is_single_topic: bool,
}

impl Config {
    /// Starts a configuration. It reads no file and no variable unless told to.
    pub fn builder(client_type: ClientType) -> ConfigBuilder {
        ConfigBuilder {
            target: Target { client_type, name: None },
            profile: None,
            defaults: Pairs::new(),
            inputs: Vec::new(),
            variables: None,
            use_directory_variable: false,
            properties: ClientProperties::default(),
            code: Pairs::new(),
            is_single_topic: false,
        }
    }
}

impl ConfigBuilder {
    /// Makes this the instance that `producers.<name>.*` or `consumers.<name>.*` configures.
    pub fn name(&mut self, name: impl Into<String>) -> &mut Self {
        self.target.name = Some(name.into()).filter(|name| !name.is_empty());
        self
    }

    /// Chooses the profile, or several split by commas, in place of `ROCKETMQ_PROFILE` and
    /// `spring.profiles.active`. An empty one means none.
    pub fn profile(&mut self, profile: impl Into<String>) -> &mut Self {
        self.profile = Some(profile.into());
        self
    }

    /// Sets a value that wins over files and the environment. It is not expanded.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.code.push((key.into(), value.into()));
        self
    }

    /// Sets a value that files and the environment may override.
    pub fn set_default(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.defaults.push((key.into(), value.into()));
        self
    }

    /// Adds or replaces one client property. A call that fails changes nothing.
    pub fn set_property(
        &mut self,
        key: impl Into<String>,
        value: impl Into<String>,
    ) -> Result<&mut Self> {
        let key = key.into();
        self.properties.set(&key, value)?;
        Ok(self.forget_properties(|name| name == key))
    }

    /// Replaces all client properties set in code. A call that fails changes nothing.
    pub fn replace_properties<K: Into<String>, V: Into<String>>(
        &mut self,
        properties: impl IntoIterator<Item = (K, V)>,
    ) -> Result<&mut Self> {
        self.properties = ClientProperties::from_entries(properties)?;
        Ok(self.forget_properties(|_| true))
    }

    /// Removes a client property set in code. Other layers keep theirs.
    pub fn remove_property(&mut self, key: impl AsRef<str>) -> &mut Self {
        self.properties.remove(key.as_ref());
        self.forget_properties(|name| name == key.as_ref())
    }

    /// Removes all client properties set in code. Other layers keep theirs.
    pub fn clear_properties(&mut self) -> &mut Self {
        self.properties = ClientProperties::default();
        self.forget_properties(|_| true)
    }

    /// Drops what `set("properties.<name>", ..)` gave.
    fn forget_properties(&mut self, matches: impl Fn(&str) -> bool) -> &mut Self {
        let role = self.target.role();
        self.code.retain(|(key, _)| match Key::parse(key, &Scope::Client, role) {
            Ok((_, Key::Property(name))) => !matches(&name),
            _ => true,
        });
        self
    }

    /// Subscribes a consumer to `topic`.
    pub fn subscribe(&mut self, topic: impl Into<String>, filter: Filter) -> &mut Self {
        let topic = topic.into();
        self.set(Key::Expression(topic.clone()).to_string(), filter.expression())
            .set(Key::FilterType(topic).to_string(), filter.kind().to_string())
    }

    /// Drops every subscription but that to `topic`, for rmqctl's `--topic`.
    #[doc(hidden)]
    pub fn single_topic(&mut self) -> &mut Self {
        self.is_single_topic = true;
        self
    }

    /// Adds a `.properties` or YAML file, which must exist. Its name gives the scope of its keys.
    pub fn load_file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.inputs.push(Input::File { path: absolute(path), is_application: false });
        self
    }

    /// Adds a file of the application's, of which only the keys under `rocketmq.` are read.
    pub fn load_application_file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.inputs.push(Input::File { path: absolute(path), is_application: true });
        self
    }

    /// Adds a directory's `client.*`, its `producer.*` or `consumer.*`, and those of the profile.
    pub fn load_dir(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.inputs.push(Input::Directory(absolute(path)));
        self
    }

    /// Adds a host framework's pairs as if they were a file called `origin`, but unexpanded.
    /// Keys may use `:` for `.`, and `Topics:0` for the items of a list.
    pub fn load_pairs<K: Into<String>, V: Into<String>>(
        &mut self,
        origin: &str,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> &mut Self {
        let pairs = pairs.into_iter().map(|(k, v)| (k.into().replace(':', "."), v.into()));
        self.inputs.push(Input::Pairs { origin: origin.into(), pairs: pairs.collect() });
        self
    }

    /// Adds the process's `ROCKETMQ_*` variables, as they are now.
    pub fn load_env(&mut self) -> &mut Self {
        self.load_env_from(process_variables())
    }

    /// Like [`load_env`](Self::load_env), with these pairs as the environment, also for `${VAR}`.
    pub fn load_env_from<K: Into<String>, V: Into<String>>(
        &mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> &mut Self {
        self.variables = Some(variables.into_iter().map(|(k, v)| (k.into(), v.into())).collect());
        self
    }

    /// Adds the environment and, unless [`load_dir`](Self::load_dir) names one, the directory in
    /// `ROCKETMQ_CONFIG_DIR`, whose files come before all others.
    pub fn load_external(&mut self) -> &mut Self {
        self.load_external_from(process_variables())
    }

    /// Like [`load_external`](Self::load_external), with these pairs as the environment.
    pub fn load_external_from<K: Into<String>, V: Into<String>>(
        &mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> &mut Self {
        self.use_directory_variable = true;
        self.load_env_from(variables)
    }

    /// Reads every source, and lists every error and warning.
    pub fn check(&self) -> Report {
        self.evaluate().1
    }

    /// Reads every source. The error lists all that is wrong, one problem a line.
    pub fn build(&self) -> Result<Config> {
        let (config, report) = self.evaluate();
        report.into_result(config, ErrorKind::Config)
    }

    fn evaluate(&self) -> (Option<Config>, Report) {
        let sources = Arc::new(self.sources());
        let mut loaded = load(&sources);
        let is_allowed = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
        if let Some(name) = sources.target.name.as_ref().filter(|n| !n.chars().all(is_allowed)) {
            let name = printable(name);
            let problem = format!("instance \"{name}\" may hold only letters, digits, `-` and `_`");
            loaded.report.error(Diagnostic::new(&Source::Code, None, problem));
        }
        resolve(&Arc::new(loaded), &Overrides::default())
    }

    fn sources(&self) -> Sources {
        let variable = |name| {
            let value = self.variables.as_ref()?.get(name)?.trim();
            (!value.is_empty()).then(|| value.to_owned())
        };
        let mut inputs = self.inputs.clone();
        if self.use_directory_variable
            && !inputs.iter().any(|input| matches!(input, Input::Directory(_)))
            && let Some(directory) = variable(DIRECTORY_VARIABLE)
        {
            inputs.insert(0, Input::Directory(absolute(directory)));
        }
        let variables = match &self.variables {
            Some(variables) => variables.clone(),
            None if inputs.is_empty() => Variables::new(),
            None => process_variables(),
        };
        let properties = (self.properties.iter())
            .map(|(name, value)| (Key::Property(name.to_owned()).to_string(), value.to_owned()));
        let profile = (self.profile.clone().map(|profile| (profile, Source::Code)))
            .or_else(|| Some((variable(PROFILE_VARIABLE)?, Source::Env(PROFILE_VARIABLE.into()))));
        Sources {
            target: self.target.clone(),
            profile,
            defaults: self.defaults.clone(),
            inputs,
            variables,
            use_variables: self.variables.is_some(),
            code: properties.chain(self.code.iter().cloned()).collect(),
            is_single_topic: self.is_single_topic,
            working_directory: absolute("."),
        }
    }
}

impl fmt::Debug for ConfigBuilder {
    /// Shows no value: until the keys are checked, any of them may be a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigBuilder")
            .field("client_type", &self.target.client_type)
            .field("name", &self.target.name)
            .field("profile", &self.profile)
            .finish_non_exhaustive()
    }
}

/// Falls back to `path` itself: reading it will then fail, and report the cause.
fn absolute(path: impl AsRef<Path>) -> PathBuf {
    std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned())
}

fn process_variables() -> Variables {
    let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}
