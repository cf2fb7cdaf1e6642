//! From a builder's sources to the winning text of each key.

mod env;
mod expand;
mod files;
mod profiles;
mod spring;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use self::expand::Expanded;
use self::profiles::{Profile, Profiles, split_list};
use super::diagnostic::{Diagnostic, Report};
use super::key::{Key, NotAKey, Scope, Target, strip_root};
use super::layer::{Layer, Precedence, Setting, Source, Stack, Stacks};
use super::literal::{check_filled, unescape, with_escape};
use super::read::Reads;
use super::suggest::explain;
use super::table::OPTIONS;
use super::value::Kind;

/// Every value is searched for each of them.
const MAX_OTHER_SECRETS: usize = 64;
const SHELL_DEFAULT: &str = "a shell's `:-`, `:=` or `:?` leaves its last sign in the default; \
                             write ${NAME:default}";

pub(super) type Pairs = Vec<(String, String)>;
pub(super) type Variables = BTreeMap<String, String>;

/// One source on the files layer.
#[derive(Clone)]
pub(super) enum Input {
    File { path: PathBuf, is_application: bool },
    Directory(PathBuf),
    Pairs { origin: Arc<str>, pairs: Pairs },
}

/// All that a load needs besides the files' content, so that a reload differs in nothing else.
pub(super) struct Sources {
    pub(super) target: Target,
    /// The client's own profiles, split by commas, and who gave them.
    pub(super) profile: Option<(String, Source)>,
    pub(super) defaults: Pairs,
    pub(super) inputs: Vec<Input>,
    /// For placeholders, and for the environment layer if `use_variables`.
    pub(super) variables: Variables,
    pub(super) use_variables: bool,
    pub(super) code: Pairs,
    pub(super) working_directory: PathBuf,
}

/// Every layer below the run-time one, merged and expanded but not yet typed.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) sources: Arc<Sources>,
    pub(super) stacks: Stacks,
    /// As written for other clients, so that this one does not show them either.
    pub(super) other_secrets: Vec<String>,
    pub(super) report: Report,
    /// Keys whose value could not be expanded, which is already reported.
    pub(super) broken: BTreeSet<Key>,
    /// False if a file could not be read, so that a key's absence proves nothing.
    pub(super) complete: bool,
    pub(super) reads: Reads,
}

/// A value as it was written.
struct Written {
    /// `None` for an application's own key, which only a placeholder can use.
    key: Option<(Scope, Key)>,
    spelled: String,
    setting: Setting,
    flaw: Option<&'static str>,
    in_spring_file: bool,
}

/// A pair before its key is understood.
struct Item {
    spelled: String,
    text: String,
    source: Source,
    flaw: Option<&'static str>,
}

/// How the pairs of one source are read.
struct Context {
    layer: Layer,
    /// The scope of bare keys, or `None` in an application's file.
    scope: Option<Scope>,
}

struct Loader<'a> {
    sources: &'a Sources,
    /// Each at the index of its precedence's sequence.
    written: Vec<Written>,
    profiles: Profiles,
    /// A profile guard has left a document out.
    skipped_document: bool,
    report: Report,
    complete: bool,
    reads: Reads,
}

/// Reads the files, so it may block.
pub(super) fn load(sources: &Arc<Sources>) -> Loaded {
    let (written, profiles, skipped_document, report, reads) = Default::default();
    let mut loader =
        Loader { sources, written, profiles, skipped_document, report, complete: true, reads };
    for spec in OPTIONS {
        if let Some(default) = spec.default {
            let item = Item::new(spec.name, default, Source::Default);
            loader.push(Layer::BuiltIn, Some((Scope::Client, Key::Option(spec.name))), item);
        }
    }
    loader.add_pairs(Layer::CodeDefault, &Source::CodeDefault, &sources.defaults);
    loader.add_inputs();
    loader.add_pairs(Layer::Code, &Source::Code, &sources.code);
    // Last, because a variable can name a custom key only if another layer has spelled it.
    if sources.use_variables {
        loader.add_variables();
    }
    loader.finish(Arc::clone(sources))
}

impl Item {
    fn new(spelled: &str, text: &str, source: Source) -> Self {
        Self { spelled: spelled.to_owned(), text: text.to_owned(), source, flaw: None }
    }
}

impl Loader<'_> {
    fn add_pairs(&mut self, layer: Layer, source: &Source, pairs: &Pairs) {
        let items = pairs.iter().map(|(key, value)| Item::new(key, value, source.clone()));
        self.add_items(&Context { layer, scope: Some(Scope::Client) }, items);
    }

    /// Adds the pairs of one document.
    fn add_items(&mut self, context: &Context, items: impl Iterator<Item = Item>) {
        let role = self.sources.target.role();
        let bare_scope = context.scope.as_ref().unwrap_or(&Scope::Client);
        let mut lines = HashMap::new();
        let mut lists = BTreeMap::<_, (Scope, BTreeMap<usize, Item>)>::new();
        for item in items {
            if context.scope.is_none() && strip_root(&item.spelled).is_none() {
                self.push(context.layer, None, item);
                continue;
            }
            if let Some((name, index)) = split_index(&item.spelled)
                && let Ok((scope, key)) = Key::parse(name, bare_scope, role)
                && key.kind().is_some_and(Kind::is_list)
            {
                let list = lists.entry((key, name.to_owned())).or_insert((scope, BTreeMap::new()));
                list.1.insert(index, item);
                continue;
            }
            match Key::parse(&item.spelled, bare_scope, role) {
                Ok((_, key @ Key::Server(_))) => {
                    let problem = "only the server sets this; remove it";
                    self.report.error(Diagnostic::about(&item.source, &key, problem));
                }
                Ok(scoped) => {
                    if let Source::File { line: Some(line), .. } = item.source
                        && let Some(earlier) = lines.insert(scoped.clone(), line)
                    {
                        let problem = format!("also set on line {earlier}; the last one wins");
                        self.report.warn(Diagnostic::about(&item.source, &scoped.1, problem));
                    }
                    self.push(context.layer, Some(scoped), item);
                }
                Err(why) if is_empty_section(&why, &item) => {}
                Err(why) => {
                    // Base64 ends in `=`, so a stray secret looks like a key with that value.
                    let has_value = !matches!(item.source, Source::File { .. })
                        || !item.text.trim_matches('=').is_empty();
                    self.report.add(context.scope.is_some(), || {
                        let (key, problem) = explain(&item.spelled, &why, has_value);
                        Diagnostic::new(&item.source, key.as_deref(), problem)
                    });
                    self.push(context.layer, None, item);
                }
            }
        }
        for ((key, _), (scope, items)) in lists {
            let joined = items.into_values().reduce(|mut list, item| {
                list.text.extend([",", &item.text]);
                Item { flaw: list.flaw.or(item.flaw), ..list }
            });
            if let Some(list) = joined {
                self.push(context.layer, Some((scope, key)), list);
            }
        }
    }

    fn push(&mut self, layer: Layer, key: Option<(Scope, Key)>, item: Item) {
        let Item { spelled, text, source, flaw } = item;
        let narrowness = key.as_ref().map_or(0, |(scope, _)| scope.narrowness());
        let precedence = Precedence { layer, narrowness, sequence: self.written.len() };
        let setting = Setting { text, source, precedence, built_from_secret: false };
        self.written.push(Written { key, spelled, setting, flaw, in_spring_file: false });
    }

    /// Picks the winners and expands them. What they overrode stays as it was written, so a
    /// missing secret file is no error where a variable gives the secret.
    fn finish(self, sources: Arc<Sources>) -> Loaded {
        let Self { written, mut report, complete, mut reads, .. } = self;
        let (mut stacks, mut other_secrets) = (Stacks::new(), Vec::new());
        for Written { key, setting, .. } in &written {
            let Some((scope, key)) = key else { continue };
            if sources.target.uses(scope, key) {
                Stack::insert(&mut stacks, key, setting.clone());
            } else if key.is_secret() && other_secrets.len() < MAX_OTHER_SECRETS {
                other_secrets.push(setting.text.clone());
            }
        }
        let hints = report.hints(None);
        let mut expander = expand::Expander::new(&sources, &written, &stacks, &mut reads, hints);
        let mut broken = BTreeSet::new();
        for (key, Stack { top, .. }) in &mut stacks {
            let outcome = expander.expand(top.precedence.sequence).and_then(|value| {
                let Expanded { text, holds_secret, used_shell_default } = value;
                (top.text, top.built_from_secret) = (text, holds_secret);
                if used_shell_default && matches!(key, Key::Property(_)) {
                    report.warn(Diagnostic::about(&top.source, key, SHELL_DEFAULT));
                }
                settle_literal(key, top, used_shell_default)
            });
            if let Err(problem) = outcome {
                report.error(Diagnostic::about(&top.source, key, problem));
                broken.insert(key.clone());
            }
            if key.kind() == Some(Kind::Path) && !top.text.trim().is_empty() {
                let path = sources.locate(top.text.trim(), &top.source);
                top.text = path.to_string_lossy().into_owned();
            }
        }
        expander.notices.into_iter().for_each(|notice| report.note(notice));
        Loaded { sources, stacks, other_secrets, report, broken, complete, reads }
    }
}

/// Refuses an option's value that is not ready for use, or drops its escape. Code means what it
/// sets. A filter is checked, and keeps its escape, until its type is known.
fn settle_literal(key: &Key, top: &mut Setting, used_shell_default: bool) -> Result<(), String> {
    let (Some(kind), Source::File { .. } | Source::Env(_) | Source::Pairs(_)) =
        (key.kind(), &top.source)
    else {
        return Ok(());
    };
    match unescape(&top.text) {
        None if used_shell_default => return Err(with_escape(SHELL_DEFAULT)),
        _ if kind == Kind::Expression => {}
        Some(text) => top.text = text.to_owned(),
        None => check_filled(&top.text, key.is_secret() || top.built_from_secret, &top.source)?,
    }
    Ok(())
}

impl Sources {
    /// `None` if the client was given none, and empty if it was told to use none.
    fn own_profiles(&self) -> Option<Vec<Profile>> {
        let (list, source) = self.profile.as_ref()?;
        let profile = |name: &str| Profile { name: name.into(), key: None, source: source.clone() };
        Some(split_list(list).map(profile).collect())
    }

    /// A relative path starts at the file that declares it.
    fn locate(&self, path: &str, declared_in: &Source) -> PathBuf {
        match declared_in {
            Source::File { path: file, .. } => file.parent().unwrap_or(file).join(path),
            _ => self.working_directory.join(path),
        }
    }
}

/// A heading with nothing under it, or one that a host framework lists beside its children.
fn is_empty_section(why: &NotAKey, item: &Item) -> bool {
    let is_subscription = |bare: &str| {
        matches!(bare.split_once('.'), Some((head, topic))
            if head.eq_ignore_ascii_case("subscriptions") && !topic.contains('.'))
    };
    item.text.is_empty()
        && match why {
            NotAKey::Section => true,
            NotAKey::Unknown(bare) => {
                matches!(item.source, Source::Pairs(_)) && is_subscription(bare)
            }
            NotAKey::OnlyFor(_) => false,
        }
}

/// Splits `topics[0]` or `topics.0`.
fn split_index(spelled: &str) -> Option<(&str, usize)> {
    let (name, index) = match spelled.strip_suffix(']') {
        Some(open) => open.rsplit_once('[')?,
        None => spelled.rsplit_once('.')?,
    };
    Some((name, index.parse().ok()?))
}
