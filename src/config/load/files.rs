//! Which files are read, and what a file's name and profile guards mean.

use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::sync::Arc;

use super::{Context, Input, Item, Loader, split_index};
use crate::config::diagnostic::Diagnostic;
use crate::config::key::{Role, Scope, same_name};
use crate::config::layer::{Layer, Source};
use crate::config::read::{Document, Malformed, Pair, Text};
use crate::error::printable;

const EXTENSIONS: [&str; 3] = ["properties", "yaml", "yml"];
const PROFILE_GUARDS: [&str; 2] = ["spring.config.activate.on-profile", "spring.profiles"];

impl Loader<'_> {
    pub(super) fn add_inputs(&mut self) {
        for input in &self.sources.inputs {
            match input {
                Input::File { path, is_application } => match self.reads.read(path) {
                    Ok(text) => self.add_file(path, &text, *is_application),
                    Err(cause) => self.give_up(path, None, format!("cannot be read: {cause}")),
                },
                Input::Directory(path) => self.add_directory(path),
                Input::Pairs { origin, pairs } => {
                    self.add_pairs(Layer::File, &Source::Pairs(Arc::clone(origin)), pairs);
                }
            }
        }
    }

    fn give_up(&mut self, path: &Path, line: Option<usize>, problem: String) {
        self.complete = false;
        self.report.error(Diagnostic::about_file(path, line, problem));
    }

    fn add_directory(&mut self, directory: &Path) {
        match std::fs::metadata(directory) {
            Ok(metadata) if metadata.is_dir() => {}
            Ok(_) => return self.give_up(directory, None, "is not a directory".to_owned()),
            Err(cause) => {
                self.give_up(directory, None, format!("cannot be read: {cause}"));
                // The paths below are still tried, so that a reload notices their return.
            }
        }
        let role = self.sources.target.role().name();
        let profile = self.sources.profile.as_ref().map(|profile| format!("-{profile}"));
        for suffix in [String::new()].into_iter().chain(profile) {
            let mut found = false;
            for stem in ["client", role] {
                for extension in EXTENSIONS {
                    let path = directory.join(format!("{stem}{suffix}.{extension}"));
                    match self.reads.read(&path) {
                        Ok(text) => self.add_file(&path, &text, false),
                        Err(cause) if cause.kind() == NotFound && !path.is_symlink() => continue,
                        Err(cause) => self.give_up(&path, None, format!("cannot be read: {cause}")),
                    }
                    found = true;
                }
            }
            if !found && self.complete {
                let suffix = printable(&suffix);
                let problem =
                    format!("has no client{suffix} or {role}{suffix} .properties or .yaml");
                self.report.warn(Diagnostic::about_file(directory, None, problem));
            }
        }
    }

    fn add_file(&mut self, path: &Path, text: &Text, is_application: bool) {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let base = stem.split('-').next().unwrap_or_default();
        let scope = match base.to_ascii_lowercase().as_str() {
            _ if is_application => None,
            "application" | "bootstrap" => None,
            "producer" => Some(Scope::Role(Role::Producer)),
            "consumer" => Some(Scope::Role(Role::Consumer)),
            _ => Some(Scope::Client),
        };
        let is_profile_file = self
            .sources
            .profile
            .as_ref()
            .is_some_and(|profile| stem.ends_with(&format!("-{profile}")));
        let documents = match text.parse(path) {
            Ok(documents) => documents,
            Err(Malformed { line, problem }) => return self.give_up(path, Some(line), problem),
        };
        let shared_path = Arc::<Path>::from(path);
        for document in documents {
            let (guards, pairs): (Document, Document) = document.into_iter().partition(is_guard);
            if let Some((line, problem)) = guards.iter().find_map(guard_problem) {
                self.give_up(path, Some(line), problem.to_owned());
                continue;
            }
            let profile = self.sources.profile.as_deref().unwrap_or("default");
            let is_guarded = !guards.is_empty();
            if is_guarded && !guards.iter().any(|guard| admits(&guard.value, profile)) {
                continue;
            }
            let layer =
                if is_profile_file || is_guarded { Layer::ProfileFile } else { Layer::File };
            let items = pairs.into_iter().map(|Pair { key, value, line, flaw }| {
                let source = Source::File { path: Arc::clone(&shared_path), line: Some(line) };
                Item { spelled: key, text: value, source, flaw }
            });
            self.add_items(&Context { layer, scope: scope.clone() }, items);
        }
    }
}

fn is_guard(pair: &Pair) -> bool {
    let key = split_index(&pair.key).map_or(pair.key.as_str(), |(name, _)| name);
    (!pair.value.is_empty() || pair.flaw.is_some())
        && PROFILE_GUARDS.iter().any(|guard| same_name(guard, key))
}

fn guard_problem(guard: &Pair) -> Option<(usize, &'static str)> {
    let brackets = "a profile expression may use `!`, `&`, `|` and `,`, but no brackets";
    Some((guard.line, guard.flaw.or(guard.value.contains('(').then_some(brackets))?))
}

fn admits(expression: &str, profile: &str) -> bool {
    let holds = |term: &str| match term.trim().strip_prefix('!') {
        Some(excluded) => excluded.trim() != profile,
        None => term.trim() == profile,
    };
    expression.split([',', '|']).any(|terms| terms.split('&').all(holds))
}
