//! Which files are read, and what a file's name and profile guards mean.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::loader::{Item, Loader, RawValue};
use super::profiles::{Profile, is_guard};
use super::sources::Input;
use super::spring;
use crate::config::diagnostic::Diagnostic;
use crate::config::key::Scope;
use crate::config::layer::{Layer, Source};
use crate::config::read::{Document, Pair, Text, is_absent};
use crate::config::spelling::fold;
use crate::config::types::Role;

const EXTENSIONS: [&str; 3] = ["properties", "yaml", "yml"];

impl Loader<'_> {
    pub(super) fn add_inputs(&mut self) {
        // Spring's files are read first, since they can choose the profiles of all.
        let applications: Vec<_> = self.sources.inputs.iter().filter_map(application).collect();
        let mut documents = Vec::new().into_iter();
        match applications.is_empty() {
            true => self.use_own_profiles(),
            false => documents = spring::documents(self, &applications).into_iter(),
        }
        for input in &self.sources.inputs {
            match input {
                _ if application(input).is_some() => {
                    self.add_application(documents.next().unwrap_or_default());
                }
                Input::File { path, .. } => {
                    let text = self.reads.read(path);
                    self.add_file(path, text);
                }
                Input::Directory(path) => self.add_directory(path),
                Input::Pairs { origin, pairs } => {
                    self.add_pairs(Layer::File, &Source::Pairs(Arc::clone(origin)), pairs);
                }
            }
        }
        let notice = match self.profiles.describe() {
            Some(profiles) => format!("active profiles: {profiles}"),
            None if self.skipped_document => {
                "no profile is active, so documents for a profile are skipped".to_owned()
            }
            None => return,
        };
        self.report.note(Diagnostic::new(&Source::Code, None, notice).into_hint());
    }

    fn use_own_profiles(&mut self) {
        let own = self.sources.own_profiles().filter(|own| !own.is_empty());
        for profile in own.unwrap_or_else(|| vec![Profile::implied()]) {
            if let Err(problem) = self.profiles.add(&profile) {
                self.report.error(Diagnostic::new(&profile.source, None, problem));
            }
        }
    }

    fn add_directory(&mut self, directory: &Path) {
        match std::fs::metadata(directory) {
            Ok(metadata) if metadata.is_dir() => {}
            Ok(_) => return self.fail_file(directory, None, "is not a directory".to_owned()),
            Err(cause) => {
                self.fail_file(directory, None, format!("cannot be read: {cause}"));
                // The paths below are still tried, so that a reload notices their return.
            }
        }
        let role = self.sources.target.role().name();
        // Warn of missing files only for the client's own profiles, not those that Spring chose.
        let suffixes = self.profiles.named().map(|p| (format!("-{}", p.name), p.key.is_none()));
        let suffixes = Vec::from_iter([(String::new(), true)].into_iter().chain(suffixes));
        for (suffix, is_expected) in suffixes {
            let mut found = false;
            for stem in ["client", role] {
                for extension in EXTENSIONS {
                    let path = directory.join(format!("{stem}{suffix}.{extension}"));
                    match self.reads.read(&path) {
                        Err(cause) if is_absent(&path, &cause) => continue,
                        text => self.add_file(&path, text),
                    }
                    found = true;
                }
            }
            if !found && is_expected && self.complete {
                let problem =
                    format!("has no client{suffix} or {role}{suffix} .properties or .yaml");
                self.report.warn(Diagnostic::about_file(directory, None, problem).into_hint());
            }
        }
    }

    fn add_file(&mut self, path: &Path, text: io::Result<Text>) {
        let scope = match base_name(path).as_str() {
            "producer" => Scope::Role(Role::Producer),
            "consumer" => Scope::Role(Role::Consumer),
            _ => Scope::Client,
        };
        let is_profile_file = self.profiles.name_file(path);
        let shared_path = Arc::from(path);
        for document in self.parse(path, path, text) {
            let (guards, pairs): (Document, Document) = document.into_iter().partition(is_guard);
            if self.is_active(path, &guards) {
                let is_profiles = is_profile_file || !guards.is_empty();
                let layer = if is_profiles { Layer::ProfileFile } else { Layer::File };
                self.add_items(layer, Some(&scope), items(&shared_path, pairs));
            }
        }
    }

    /// Spring has no layers: for one key the later document wins, even over a profile's. Such a
    /// value is raised to the layer of the one that it replaces.
    fn add_application(&mut self, documents: Vec<spring::Active>) {
        let first = self.written.len();
        for spring::Active { path, pairs, layer } in documents {
            self.add_items(layer, None, items(&path, pairs));
        }
        let mut of_profiles = HashMap::new();
        for RawValue { key, spelled, setting, in_spring_file, .. } in &mut self.written[first..] {
            *in_spring_file = true;
            let name = key.clone().ok_or_else(|| fold(spelled).collect::<String>());
            if setting.precedence.layer == Layer::ProfileFile {
                of_profiles.insert(name, setting.source.clone());
            } else if let Some(earlier) = of_profiles.get(&name) {
                setting.precedence.layer = Layer::ProfileFile;
                let problem = format!(
                    "comes later than the profile's value at {earlier}, so it wins over it"
                );
                let diagnostic = Diagnostic::new(&setting.source, Some(spelled), problem);
                match key {
                    Some(_) => self.report.warn(diagnostic),
                    None => self.report.note(diagnostic),
                }
            }
        }
    }
}

fn items(path: &Arc<Path>, pairs: Document) -> Vec<Item> {
    let item = |Pair { key, value, line, flaw }| {
        let source = Source::File { path: Arc::clone(path), line: Some(line) };
        Item { spelled: key, text: value, source, flaw }
    };
    pairs.into_iter().map(item).collect()
}

/// The path of an input that is an application's file.
fn application(input: &Input) -> Option<&Path> {
    let Input::File { path, is_application } = input else { return None };
    (*is_application || matches!(base_name(path).as_str(), "application" | "bootstrap"))
        .then_some(path)
}

/// A file's name without its profile and extension, in lower case.
fn base_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.split('-').next().unwrap_or_default().to_ascii_lowercase()
}
