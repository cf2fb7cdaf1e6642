//! Which documents an application's files stand for, and in what order, by the rules of Spring
//! Boot 3's `ConfigDataEnvironment`. `tests/spring` compares the two.
//!
//! Documents form a tree: the children of one are what it imports, and they win over it. The tree
//! grows in three [`Stage`]s, since documents choose the platform and the profiles, which in turn
//! choose documents. A document's guards are evaluated once, at the first stage that can, and only
//! an active document is read or imports anything. A file joins the tree once, which ends cycles.

mod environment;
mod location;

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::location::{EXTENSIONS, Folders, Location, Need, redact};
use super::expand::{closing_brace, split_default};
use super::loader::Loader;
use super::profiles::{ACTIVE, Profile, is_guard, split_list};
use super::sources::spring_variable;
use crate::config::diagnostic::Diagnostic;
use crate::config::layer::{Layer, Source};
use crate::config::read::{Document, MAX_DEPTH, MAX_EXPANSION_BYTES, is_absent};
use crate::config::spelling::fold;
use crate::error::printable;

/// The most files read, and the most locations imported. It bounds the depth of imports too.
const MAX_FILES: usize = 64;
const MAX_DOCUMENTS: usize = 1024;
/// The most placeholders in `spring.*` keys. Each is looked up in every document.
const MAX_PLACEHOLDERS: usize = 1024;

const INCLUDE: &str = "spring.profiles.include";
const DEFAULT: &str = "spring.profiles.default";
const IMPORT: &str = "spring.config.import";
const ON_PLATFORM: &str = "spring.config.activate.on-cloud-platform";
/// Keys under these make a Spring application fetch values from a server.
const CONFIG_SERVERS: [&str; 7] = [
    "spring.cloud.config",
    "spring.cloud.nacos.config",
    "spring.cloud.consul.config",
    "spring.cloud.zookeeper.config",
    "spring.cloud.kubernetes.config",
    "spring.cloud.vault",
    "apollo.bootstrap",
];
const UNFOLLOWED: &str = "is not followed, so a value that Spring would take from it is missing";

/// An active document.
pub(super) struct Active {
    pub(super) path: Arc<Path>,
    pub(super) pairs: Document,
    pub(super) layer: Layer,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Unguarded,
    PlatformKnown,
    ProfilesKnown,
}

/// A document, or a root, which has no keys and imports a file that was given to the builder.
struct Node {
    path: Arc<Path>,
    pairs: Document,
    /// The index of each pair, by its folded key.
    keys: HashMap<String, usize>,
    guards: Document,
    layer: Layer,
    /// The first stage at which it can be active.
    stage: Stage,
    /// `None` until its guards are evaluated.
    is_active: Option<bool>,
    /// `None` until they are followed.
    imports: Option<Vec<Import>>,
    /// What it imported before the profiles were known, and after. The first wins.
    early: Vec<usize>,
    late: Vec<usize>,
    /// It is from a profile's file, and [`Tree::take_profile_files_below`] has yet to move it.
    moves_up: bool,
    /// As in [`Location`].
    has_no_folder: bool,
}

/// Locations joined by `;`. The profiles' files of each win over the plain files of all.
#[derive(Clone)]
struct Import {
    locations: Vec<Location>,
    source: Source,
}

/// Where a key's value can come from: one of Spring's property sources.
#[derive(Clone, Copy)]
enum Origin {
    Variables,
    Document(usize),
}

struct Tree<'a, 'b> {
    loader: &'a mut Loader<'b>,
    /// The roots come first.
    nodes: Vec<Node>,
    roots: usize,
    stage: Stage,
    platform: &'static str,
    files: HashSet<PathBuf>,
    locations: usize,
    placeholders: usize,
    added_bytes: usize,
}

/// Chooses the loader's profiles, and gives each file's active documents. A later one wins.
pub(super) fn documents(loader: &mut Loader, given: &[&Path]) -> Vec<Vec<Active>> {
    let root = |path: &&Path| Node::new(Arc::from(*path), Document::new(), Layer::File);
    let mut tree = Tree {
        loader,
        nodes: given.iter().map(root).collect(),
        roots: given.len(),
        stage: Stage::Unguarded,
        platform: "none",
        files: HashSet::new(),
        locations: 0,
        placeholders: 0,
        added_bytes: 0,
    };
    tree.grow(Stage::Unguarded);
    let named = tree.value("spring.main.cloud-platform").map(|text| tree.fill(&text, 0));
    tree.platform = environment::platform(&tree.loader.sources.variables, named.as_deref());
    tree.grow(Stage::PlatformKnown);
    tree.choose_profiles();
    tree.grow(Stage::ProfilesKnown);
    tree.warn_of_unread_sources();
    (0..given.len()).map(|root| tree.take_documents(root)).collect()
}

impl Node {
    fn new(path: Arc<Path>, document: Document, layer: Layer) -> Self {
        let (guards, pairs): (Document, Document) = document.into_iter().partition(is_guard);
        let keys = pairs.iter().enumerate().map(|(at, pair)| (fold(&pair.key).collect(), at));
        let mut node = Self {
            path,
            keys: keys.collect(),
            pairs,
            guards,
            layer,
            stage: Stage::Unguarded,
            is_active: None,
            imports: None,
            early: Vec::new(),
            late: Vec::new(),
            moves_up: false,
            has_no_folder: false,
        };
        if !node.guards.is_empty() {
            (node.stage, node.layer) = (Stage::ProfilesKnown, Layer::ProfileFile);
        } else if node.get(ON_PLATFORM).is_some_and(|(text, _)| !text.is_empty()) {
            node.stage = Stage::PlatformKnown;
        } else {
            node.is_active = Some(true);
        }
        node
    }

    fn get(&self, key: &str) -> Option<(String, Source)> {
        let pair = &self.pairs[*self.keys.get(&fold(key).collect::<String>())?];
        Some((pair.value.clone(), self.source(Some(pair.line))))
    }

    fn source(&self, line: Option<usize>) -> Source {
        Source::File { path: Arc::clone(&self.path), line }
    }
}

/// Growing the tree.
impl Tree<'_, '_> {
    fn grow(&mut self, stage: Stage) {
        self.stage = stage;
        (0..self.nodes.len()).for_each(|id| self.evaluate_guards(id));
        (0..self.roots).rev().for_each(|root| self.follow_imports(root, root));
    }

    fn evaluate_guards(&mut self, id: usize) {
        if self.nodes[id].is_active.is_some() || self.nodes[id].stage > self.stage {
            return;
        }
        let mut guards = take(&mut self.nodes[id].guards);
        for guard in &mut guards {
            guard.value = self.fill(&guard.value, 0);
        }
        let is_active =
            self.loader.is_active(&self.nodes[id].path, &guards) && self.is_on_platform(id);
        (self.nodes[id].guards, self.nodes[id].is_active) = (guards, Some(is_active));
    }

    fn is_on_platform(&mut self, id: usize) -> bool {
        let guard = self.nodes[id].get(ON_PLATFORM).filter(|(text, _)| !text.is_empty());
        let Some((text, source)) = guard else { return true };
        let skipped = |why| Diagnostic::new(&source, Some(ON_PLATFORM), why).into_hint();
        match environment::platform_named(&self.fill(&text, 0)) {
            Some(platform) if platform == self.platform => return true,
            Some(_) => {
                let why = format!("the document is skipped; the platform is {}", self.platform);
                self.loader.report.note(skipped(why));
            }
            None => {
                let known = environment::PLATFORMS.join(", ");
                let why = format!("the document is skipped; expected one of {known}");
                self.loader.report.warn(skipped(why));
            }
        }
        false
    }

    /// Winners go first, since a file that is imported twice stays where it was first met.
    fn follow_imports(&mut self, id: usize, root: usize) {
        for child in self.nodes[id].early.clone() {
            self.follow_imports(child, root);
        }
        let is_late = self.stage == Stage::ProfilesKnown;
        let is_first = self.nodes[id].imports.is_none();
        if self.nodes[id].is_active != Some(true) || !(is_first || is_late) {
            return;
        }
        let imports = self.nodes[id].imports.take().unwrap_or_else(|| self.imports(id, root));
        // There are none until the last stage.
        let profiles = Vec::from_iter(self.loader.profiles.all().iter().map(|p| p.name.clone()));
        let mut children = Vec::new();
        for import in imports.iter().rev() {
            let variants = profiles.iter().rev().map(|name| Some(name.as_str()));
            for profile in variants.chain(is_first.then_some(None)) {
                for location in import.locations.iter().rev() {
                    children.extend(self.read(id, location, profile, &import.source));
                }
            }
        }
        self.nodes[id].imports = Some(imports);
        if is_late {
            self.nodes[id].late = [self.take_profile_files_below(id), children.clone()].concat();
        } else {
            self.nodes[id].early = children.clone();
        }
        children.iter().for_each(|child| self.evaluate_guards(*child));
        children.iter().for_each(|child| self.follow_imports(*child, root));
    }

    /// Spring moves the profile's file of an import up one level, over the importer's own.
    fn take_profile_files_below(&mut self, id: usize) -> Vec<usize> {
        let mut moved = Vec::new();
        for child in self.nodes[id].early.clone() {
            for below in take(&mut self.nodes[child].late) {
                match take(&mut self.nodes[below].moves_up) {
                    true => moved.push(below),
                    false => self.nodes[child].late.push(below),
                }
            }
        }
        moved
    }

    fn imports(&mut self, id: usize, root: usize) -> Vec<Import> {
        let [importer, given] = [id, root].map(|id| Arc::clone(&self.nodes[id].path));
        if id == root {
            let source = self.nodes[id].source(None);
            return vec![Import { locations: vec![Location::given(&given)], source }];
        }
        let working = self.loader.sources.working_directory.as_path();
        let folder = importer.parent().filter(|_| !self.nodes[id].has_no_folder);
        let class_path = given.parent().unwrap_or(&given);
        let folders = Folders { importer: folder.unwrap_or(working), class_path, working };
        let mut imports = Vec::new();
        for (group, source) in self.list(Origin::Document(id), IMPORT).unwrap_or_default() {
            let mut locations = Vec::new();
            for written in group.split(';').map(str::trim).filter(|text| !text.is_empty()) {
                self.locations += 1;
                if self.is_past(self.locations, MAX_FILES, "imports", &source) {
                    return imports;
                }
                match Location::parse(written, &folders) {
                    Some(location) => locations.push(location),
                    None => self.warn(&source, IMPORT, format!("{} {UNFOLLOWED}", redact(written))),
                }
            }
            imports.push(Import { locations, source });
        }
        imports
    }

    /// Adds the documents of a location's files. The first wins.
    fn read(
        &mut self,
        parent: usize,
        location: &Location,
        profile: Option<&str>,
        named_at: &Source,
    ) -> Vec<usize> {
        let is_given = parent < self.roots && profile.is_none();
        let layer = if profile.is_some() { Layer::ProfileFile } else { self.nodes[parent].layer };
        let (first, mut exists) =
            (self.nodes.len(), location.is_folder() && location.path.is_dir());
        for path in location.files(profile).into_iter().rev() {
            let text = match self.loader.reads.read(&path) {
                Err(cause) if !is_given && is_absent(&path, &cause) => continue,
                text => text,
            };
            exists = true;
            let source = Source::File { path: path.as_path().into(), line: None };
            if !self.files.insert(identity(&path))
                || self.is_past(self.files.len(), MAX_FILES, "Spring files", &source)
            {
                continue;
            }
            if !is_given {
                let why = match profile {
                    Some(profile) => format!("read for the profile {profile}"),
                    None => format!("imported at {named_at}"),
                };
                self.loader.report.note(Diagnostic::new(&source, None, why));
            }
            let documents = self.loader.parse(&path, &location.format_of(&path), text);
            let path = Arc::<Path>::from(path);
            for document in documents.into_iter().rev().filter(|pairs| !pairs.is_empty()) {
                let count = self.nodes.len() - self.roots + 1;
                if self.is_past(count, MAX_DOCUMENTS, "Spring documents", &source) {
                    break;
                }
                let mut node = Node::new(Arc::clone(&path), document, layer);
                (node.stage, node.moves_up) = (node.stage.max(self.stage), profile.is_some());
                node.has_no_folder = location.has_no_folder;
                self.nodes.push(node);
            }
        }
        if !exists && profile.is_none() {
            self.report_missing(location, named_at);
        }
        (first..self.nodes.len()).collect()
    }

    fn report_missing(&mut self, location: &Location, named_at: &Source) {
        let path = printable(&location.path.to_string_lossy());
        match location.need {
            Need::Optional => {}
            Need::ClassPath => {
                let problem = format!("{path} does not exist, and the class path {UNFOLLOWED}");
                self.warn(named_at, IMPORT, problem);
            }
            Need::Required => {
                let problem =
                    format!("{path} does not exist; create it, or write `optional:` first");
                self.loader.fail(Diagnostic::new(named_at, Some(IMPORT), problem));
            }
        }
    }

    fn is_past(&mut self, count: usize, limit: usize, what: &str, source: &Source) -> bool {
        if count > limit && self.loader.complete {
            let problem = format!("there are more than the limit of {limit} {what}");
            self.loader.fail(Diagnostic::new(source, None, problem));
        }
        count > limit
    }

    fn warn(&mut self, source: &Source, key: &str, problem: String) {
        self.loader.report.warn(Diagnostic::new(source, Some(key), problem).into_hint());
    }
}

/// Reading Spring's own keys from the tree as it stands.
impl Tree<'_, '_> {
    /// The active documents at and under `id`. The first wins.
    fn active_under(&self, id: usize, found: &mut Vec<usize>) {
        let node = &self.nodes[id];
        node.late.iter().chain(&node.early).for_each(|child| self.active_under(*child, found));
        found.extend((node.is_active == Some(true)).then_some(id));
    }

    /// The environment and the active documents, highest precedence first.
    fn origins(&self) -> Vec<Origin> {
        let mut active = Vec::new();
        (0..self.roots).rev().for_each(|root| self.active_under(root, &mut active));
        [Origin::Variables].into_iter().chain(active.into_iter().map(Origin::Document)).collect()
    }

    fn get(&self, origin: Origin, key: &str) -> Option<(String, Source)> {
        match origin {
            Origin::Document(id) => self.nodes[id].get(key),
            Origin::Variables => spring_variable(&self.loader.sources.variables, key)
                .map(|(name, value)| (value.clone(), Source::Env(name.clone()))),
        }
    }

    fn value(&self, key: &str) -> Option<String> {
        match &self.loader.sources.profile {
            Some((own, _)) if key == ACTIVE => Some(own.clone()),
            _ => Some(self.origins().into_iter().find_map(|origin| self.get(origin, key))?.0),
        }
    }

    /// The items of `key=a,b`, or of `key[0]` and on.
    fn list(&mut self, origin: Origin, key: &str) -> Option<Vec<(String, Source)>> {
        let values: Vec<_> = match self.get(origin, key) {
            Some(value) => vec![value],
            None => (0..).map_while(|at| self.get(origin, &format!("{key}[{at}]"))).collect(),
        };
        let mut items = Vec::new();
        for (text, source) in &values {
            let text = self.fill(text, 0);
            items.extend(split_list(&text).map(|item| (item.to_owned(), source.clone())));
        }
        (!values.is_empty()).then_some(items)
    }

    /// As in Spring, a placeholder that has no value stays as it is.
    fn fill(&mut self, mut rest: &str, depth: usize) -> String {
        let mut whole = String::new();
        while depth < MAX_DEPTH
            && let Some((before, after)) = rest.split_once("${")
            && let Some(end) = closing_brace(after)
        {
            self.placeholders += 1;
            let source = self.nodes[0].source(None);
            let what = "placeholders in Spring's own keys";
            if self.is_past(self.placeholders, MAX_PLACEHOLDERS, what, &source)
                || self.is_past(self.added_bytes, MAX_EXPANSION_BYTES, "bytes in them", &source)
            {
                break;
            }
            let (name, default) = split_default(&after[..end]);
            let name = self.fill(name, depth + 1);
            whole.push_str(before);
            match self.value(name.trim()).as_deref().or(default) {
                Some(text) => {
                    self.added_bytes += text.len();
                    whole.push_str(&self.fill(text, depth + 1));
                }
                None => whole.extend(["${", &after[..=end]]),
            }
            rest = &after[end + 1..];
        }
        whole + rest
    }
}

/// Choosing the profiles.
impl Tree<'_, '_> {
    fn choose_profiles(&mut self) {
        let origins = self.origins();
        let mut chosen = Vec::new();
        for origin in &origins {
            chosen.extend(self.profiles(&[*origin], INCLUDE).unwrap_or_default());
        }
        let own = self.loader.sources.own_profiles();
        chosen.extend(own.or_else(|| self.profiles(&origins, ACTIVE)).unwrap_or_default());
        if chosen.is_empty() {
            chosen = self.profiles(&origins, DEFAULT).unwrap_or_else(|| vec![Profile::implied()]);
        }
        // A group's members come right after it.
        chosen.reverse();
        let mut is_fatal = None;
        while let Some(profile) = chosen.pop() {
            match self.loader.profiles.add(&profile) {
                Ok(false) => {}
                Ok(true) => {
                    let group = format!("spring.profiles.group.{}", profile.name);
                    let members = self.profiles(&origins, &group).unwrap_or_default();
                    chosen.extend(members.into_iter().rev());
                }
                Err(problem) => {
                    let is_error = profile.key.is_none()
                        || *is_fatal.get_or_insert_with(|| self.depends_on_profiles());
                    let Profile { key, source, .. } = &profile;
                    let diagnostic = || Diagnostic::new(source, key.as_deref(), problem);
                    self.loader.report.add(is_error, diagnostic);
                }
            }
        }
    }

    /// The profiles listed under `key` in the first property source that has it.
    fn profiles(&mut self, origins: &[Origin], key: &str) -> Option<Vec<Profile>> {
        let items = origins.iter().find_map(|origin| self.list(*origin, key))?;
        let profile = |(name, source)| Profile { name, key: Some(key.to_owned()), source };
        Some(items.into_iter().map(profile).collect())
    }

    /// Whether any document is guarded, or any file has a profile's file beside it.
    fn depends_on_profiles(&self) -> bool {
        let has_variant = |path: &PathBuf| {
            let prefix = format!("{}-", path.file_stem().unwrap_or_default().to_string_lossy());
            let folder = path.parent().and_then(|folder| folder.read_dir().ok());
            let mut entries = folder.into_iter().flatten().flatten();
            entries.any(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        };
        let paths: HashSet<_> = self.nodes.iter().map(|node| node.path.to_path_buf()).collect();
        self.nodes.iter().any(|node| !node.guards.is_empty()) || paths.iter().any(has_variant)
    }
}

/// The result.
impl Tree<'_, '_> {
    fn warn_of_unread_sources(&mut self) {
        for name in environment::unfollowed(&self.loader.sources.variables) {
            let warning = Diagnostic::new(&Source::Env(name.clone()), None, UNFOLLOWED);
            self.loader.report.warn(warning.into_hint());
        }
        let mut servers = Vec::from(CONFIG_SERVERS);
        for origin in self.origins() {
            let Origin::Document(id) = origin else { continue };
            self.warn_of_config_servers(id, &mut servers);
            if id < self.roots {
                self.warn_of_files_beside(id);
            } else if self.nodes[id].stage == Stage::ProfilesKnown {
                self.warn_of_late_profiles(id);
            }
        }
    }

    /// Names each server once, and not one that the document turns off.
    fn warn_of_config_servers(&mut self, id: usize, unnamed: &mut Vec<&str>) {
        let node = &self.nodes[id];
        unnamed.retain(|server| {
            let prefix = format!("{server}.");
            let Some(pair) = node.pairs.iter().find(|pair| pair.key.starts_with(&prefix)) else {
                return true;
            };
            if node.get(&format!("{prefix}enabled")).is_none_or(|(text, _)| text != "false") {
                let warning =
                    Diagnostic::new(&node.source(Some(pair.line)), Some(server), UNFOLLOWED);
                self.loader.report.warn(warning.into_hint());
            }
            false
        });
    }

    /// Spring reads every `application.*` of a folder, and of the `config` folder in it.
    fn warn_of_files_beside(&mut self, root: usize) {
        let given = Arc::clone(&self.nodes[root].path);
        if given.file_stem().is_none_or(|stem| stem != "application") {
            return;
        }
        for stem in ["application", "config/application"] {
            for path in EXTENSIONS.map(|e| given.with_file_name(format!("{stem}.{e}"))) {
                if path.is_file() && self.files.insert(identity(&path)) {
                    let problem = "is not read, though Spring would read it; load it too";
                    let warning = Diagnostic::about_file(&path, None, problem);
                    self.loader.report.warn(warning.into_hint());
                }
            }
        }
    }

    fn warn_of_late_profiles(&mut self, id: usize) {
        for key in [ACTIVE, INCLUDE, DEFAULT] {
            let node = &self.nodes[id];
            if let Some((_, source)) = node.get(key).or_else(|| node.get(&format!("{key}[0]"))) {
                let problem = "is ignored in a profile's document, where Spring Boot 3 refuses it; \
                               write `spring.profiles.group.<profile>` in the main document";
                self.warn(&source, key, problem.to_owned());
            }
        }
    }

    fn take_documents(&mut self, root: usize) -> Vec<Active> {
        let is_profile_file = self.loader.profiles.name_file(&self.nodes[root].path);
        let mut active = Vec::new();
        self.active_under(root, &mut active);
        let document = |id: usize| {
            let Node { path, pairs, layer, .. } = &mut self.nodes[id];
            let layer = if is_profile_file { Layer::ProfileFile } else { *layer };
            Active { path: Arc::clone(path), pairs: take(pairs), layer }
        };
        active.into_iter().rev().map(document).collect()
    }
}

/// The same for every path to one file.
fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
