//! The sources that a builder collected. They are kept, so that a reload reads the same ones.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::profiles::{Profile, split_list};
use crate::config::key::Target;
use crate::config::layer::Source;

pub(in crate::config) type Pairs = Vec<(String, String)>;
pub(in crate::config) type Variables = BTreeMap<String, String>;

/// One source on the files layer.
#[derive(Clone)]
pub(in crate::config) enum Input {
    File { path: PathBuf, is_application: bool },
    Directory(PathBuf),
    Pairs { origin: Arc<str>, pairs: Pairs },
}

/// Every input of a load except the files' content, which alone can differ in a reload.
pub(in crate::config) struct Sources {
    pub target: Target,
    /// The client's own profiles, split by commas, and who gave them.
    pub profile: Option<(String, Source)>,
    pub defaults: Pairs,
    pub inputs: Vec<Input>,
    /// For placeholders, and for the environment layer if `use_variables`.
    pub variables: Variables,
    pub use_variables: bool,
    pub code: Pairs,
    /// Whether subscriptions other than that to `topic` are dropped.
    pub is_single_topic: bool,
    pub working_directory: PathBuf,
}

impl Sources {
    /// `None` if the client was given none, and empty if it was told to use none.
    pub(super) fn own_profiles(&self) -> Option<Vec<Profile>> {
        let (list, source) = self.profile.as_ref()?;
        let profile = |name: &str| Profile { name: name.into(), key: None, source: source.clone() };
        Some(split_list(list).map(profile).collect())
    }

    /// A relative path starts at the file that declares it.
    pub(super) fn locate(&self, path: &str, declared_in: &Source) -> PathBuf {
        match declared_in {
            Source::File { path: file, .. } => file.parent().unwrap_or(file).join(path),
            _ => self.working_directory.join(path),
        }
    }
}

/// The environment variable that Spring's relaxed binding reads for a key: `app.proxy-host` is
/// also `APP_PROXYHOST` and `APP_PROXY_HOST`.
pub(super) fn spring_variable<'a>(
    variables: &'a Variables,
    key: &str,
) -> Option<(&'a String, &'a String)> {
    let joined = key.replace(['.', '['], "_").replace(']', "");
    let (short, long) = (joined.replace('-', ""), joined.replace('-', "_"));
    let names = [key, &short.to_ascii_uppercase(), &long.to_ascii_uppercase(), &short, &long];
    names.into_iter().find_map(|name| variables.get_key_value(name))
}
