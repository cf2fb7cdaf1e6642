//! The active profiles, and guards: keys such as `spring.config.activate.on-profile` that make a
//! document count only under certain profiles.

use std::path::Path;

use crate::config::layer::Source;
use crate::config::read::{MAX_DEPTH, Pair};
use crate::config::spelling::same_name;
use crate::error::printable;

/// Bounds the work of a reload poll, which looks for each profile's variant of every file.
const MAX_PROFILES: usize = 64;
pub(super) const ACTIVE: &str = "spring.profiles.active";
const GUARDS: [&str; 2] = ["spring.config.activate.on-profile", "spring.profiles"];
const MALFORMED: &str = "expected a profile expression, as in `prod & (eu | !test)`";

#[derive(Clone)]
pub(super) struct Profile {
    pub(super) name: String,
    /// The Spring key that names it, or `None` if it is the client's own or `default`.
    pub(super) key: Option<String>,
    pub(super) source: Source,
}

impl Profile {
    /// What is active when nothing else is.
    pub(super) fn implied() -> Self {
        Self { name: "default".to_owned(), key: None, source: Source::Default }
    }
}

/// A later profile wins over an earlier one.
#[derive(Default)]
pub(super) struct Profiles(Vec<Profile>);

impl Profiles {
    /// Returns whether the profile is new. The name becomes part of a path, so it is checked first.
    pub(super) fn add(&mut self, profile: &Profile) -> Result<bool, String> {
        let name = &profile.name;
        if self.contains(name) {
            return Ok(false);
        }
        let problem = if name.starts_with('@') || name.contains(['{', '}']) {
            "is a placeholder that was not filled in; fill it in, or set ROCKETMQ_PROFILE".into()
        } else if !name.chars().all(|c| c.is_alphanumeric() || "-_.+@".contains(c)) {
            "may hold only letters, digits and `-_.+@`; separate several with commas".into()
        } else if self.0.len() == MAX_PROFILES {
            format!("is past the limit of {MAX_PROFILES} profiles")
        } else {
            self.0.push(profile.clone());
            return Ok(true);
        };
        Err(format!("profile \"{}\" {problem}", printable(name)))
    }

    fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|profile| profile.name == name)
    }

    pub(super) fn all(&self) -> &[Profile] {
        &self.0
    }

    /// All but the implied one.
    pub(super) fn named(&self) -> impl Iterator<Item = &Profile> {
        self.0.iter().filter(|profile| profile.source != Source::Default)
    }

    /// Whether the file's name ends in one of them.
    pub(super) fn name_file(&self, path: &Path) -> bool {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        self.named().any(|profile| stem.ends_with(&format!("-{}", profile.name)))
    }

    /// Each with the reason that it is active, or `None` if none is.
    pub(super) fn describe(&self) -> Option<String> {
        let describe = |Profile { name, key, source }: &Profile| match (key, source) {
            (Some(key), Source::File { .. }) => format!("{name} ({} at {source})", printable(key)),
            _ => format!("{name} (from {source})"),
        };
        Some(Vec::from_iter(self.named().map(describe)).join(", ")).filter(|all| !all.is_empty())
    }

    /// Whether a guard's expression holds. A comma is `|`.
    pub(super) fn satisfy(&self, expression: &str) -> Result<bool, &'static str> {
        let mut rest = expression.trim_matches([',', ' ']);
        let holds = self.any_of(&mut rest, 0)?;
        rest.is_empty().then_some(holds).ok_or(MALFORMED)
    }

    fn any_of(&self, rest: &mut &str, depth: usize) -> Result<bool, &'static str> {
        let (mut any, mut all) = (false, self.term(rest, depth)?);
        while let Some(operator) = take(rest, &['&', '|', ',']) {
            let next = self.term(rest, depth)?;
            (any, all) = if operator == '&' { (any, all && next) } else { (any || all, next) };
        }
        Ok(any || all)
    }

    fn term(&self, rest: &mut &str, depth: usize) -> Result<bool, &'static str> {
        if depth > MAX_DEPTH {
            return Err("the profile expression nests deeper than the limit of 32 levels");
        }
        match take(rest, &['!', '(']) {
            Some('!') => Ok(!self.term(rest, depth + 1)?),
            Some(_) => {
                let holds = self.any_of(rest, depth + 1)?;
                take(rest, &[')']).map(|_| holds).ok_or(MALFORMED)
            }
            None => {
                let end = rest.find(['&', '|', ',', '!', '(', ')']).unwrap_or(rest.len());
                let name;
                (name, *rest) = rest.split_at(end);
                (!name.is_empty()).then(|| self.contains(name.trim_end())).ok_or(MALFORMED)
            }
        }
    }
}

/// Skips spaces, and then one of `symbols` if it comes next.
fn take(rest: &mut &str, symbols: &[char]) -> Option<char> {
    *rest = rest.trim_start();
    let symbol = rest.chars().next().filter(|c| symbols.contains(c))?;
    *rest = &rest[1..];
    Some(symbol)
}

pub(super) fn is_guard(pair: &Pair) -> bool {
    let key = split_index(&pair.key).map_or(pair.key.as_str(), |(name, _)| name);
    (!pair.value.is_empty() || pair.flaw.is_some())
        && GUARDS.iter().any(|guard| same_name(guard, key))
}

pub(super) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Splits `topics[0]` or `topics.0`.
pub(super) fn split_index(spelled: &str) -> Option<(&str, usize)> {
    let (name, index) = match spelled.strip_suffix(']') {
        Some(open) => open.rsplit_once('[')?,
        None => spelled.rsplit_once('.')?,
    };
    Some((name, index.parse().ok()?))
}
