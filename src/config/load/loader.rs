//! [`Loader`] gathers every value of every source, with its precedence, and the errors on the way.
//! `files.rs`, `env.rs` and `spring/` feed it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;

use super::profiles::{Profiles, split_index};
use super::sources::{Pairs, Sources};
use crate::config::diagnostic::{Diagnostic, Report};
use crate::config::key::{Key, NotAKey, Scope, explain, strip_root};
use crate::config::layer::{Layer, Precedence, Setting, Source};
use crate::config::read::{Document, Malformed, Pair, Reads, Text};
use crate::config::value::Kind;

/// A value before its placeholders are expanded.
pub(super) struct RawValue {
    /// `None` for an application's own key, which only a placeholder can use.
    pub(super) key: Option<(Scope, Key)>,
    pub(super) spelled: String,
    pub(super) setting: Setting,
    pub(super) flaw: Option<&'static str>,
    pub(super) in_spring_file: bool,
}

/// A pair before its key is parsed.
pub(super) struct Item {
    pub(super) spelled: String,
    pub(super) text: String,
    pub(super) source: Source,
    pub(super) flaw: Option<&'static str>,
}

pub(super) struct Loader<'a> {
    pub(super) sources: &'a Sources,
    /// In the order read. A value's index is its `precedence.sequence`.
    pub(super) written: Vec<RawValue>,
    pub(super) profiles: Profiles,
    /// A profile guard has left a document out.
    pub(super) skipped_document: bool,
    pub(super) report: Report,
    pub(super) complete: bool,
    pub(super) reads: Reads,
}

impl Item {
    pub(super) fn new(spelled: &str, text: &str, source: Source) -> Self {
        Self { spelled: spelled.to_owned(), text: text.to_owned(), source, flaw: None }
    }
}

impl Loader<'_> {
    pub(super) fn add_pairs(&mut self, layer: Layer, source: &Source, pairs: &Pairs) {
        let items = pairs.iter().map(|(key, value)| Item::new(key, value, source.clone()));
        self.add_items(layer, Some(&Scope::Client), items.collect());
    }

    /// Adds the pairs of one document. `file_scope` is the scope of keys that name none. It is
    /// `None` for an application's file, where only the keys under `rocketmq.` are ours.
    pub(super) fn add_items(&mut self, layer: Layer, file_scope: Option<&Scope>, items: Vec<Item>) {
        let role = self.sources.target.role();
        let bare_scope = file_scope.unwrap_or(&Scope::Client);
        let mut lines = HashMap::new();
        let mut lists = BTreeMap::<_, (Scope, BTreeMap<usize, Item>)>::new();
        for item in items {
            if file_scope.is_none() && strip_root(&item.spelled).is_none() {
                self.push(layer, None, item);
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
                    self.push(layer, Some(scoped), item);
                }
                Err(why) if is_empty_section(&why, &item) => {}
                Err(why) => {
                    // Base64 ends in `=`, so a stray secret looks like a key with that value.
                    let has_value = !matches!(item.source, Source::File { .. })
                        || !item.text.trim_matches('=').is_empty();
                    self.report.add(file_scope.is_some(), || {
                        let (key, problem) = explain(&item.spelled, &why, has_value);
                        Diagnostic::new(&item.source, key.as_deref(), problem)
                    });
                    self.push(layer, None, item);
                }
            }
        }
        for ((key, _), (scope, items)) in lists {
            let joined = items.into_values().reduce(|mut list, item| {
                list.text.extend([",", &item.text]);
                Item { flaw: list.flaw.or(item.flaw), ..list }
            });
            if let Some(list) = joined {
                self.push(layer, Some((scope, key)), list);
            }
        }
    }

    pub(super) fn push(&mut self, layer: Layer, key: Option<(Scope, Key)>, item: Item) {
        let Item { spelled, text, source, flaw } = item;
        let narrowness = key.as_ref().map_or(0, |(scope, _)| scope.narrowness());
        let precedence = Precedence { layer, narrowness, sequence: self.written.len() };
        let setting = Setting { text, source, precedence, built_from_secret: false };
        self.written.push(RawValue { key, spelled, setting, flaw, in_spring_file: false });
    }

    /// Reports an error that leaves a source unread, so that missing keys are not reported too.
    pub(super) fn fail(&mut self, error: Diagnostic) {
        self.complete = false;
        self.report.error(error);
    }

    pub(super) fn fail_file(&mut self, path: &Path, line: Option<usize>, problem: String) {
        self.fail(Diagnostic::about_file(path, line, problem));
    }

    /// The documents of `path`, in the format of a file called `format`. An error is reported,
    /// and gives no documents.
    pub(super) fn parse(
        &mut self,
        path: &Path,
        format: &Path,
        text: io::Result<Text>,
    ) -> Vec<Document> {
        match text.map(|text| text.parse(format)) {
            Ok(Ok(documents)) => return documents,
            Ok(Err(Malformed { line, problem })) => self.fail_file(path, Some(line), problem),
            Err(cause) => self.fail_file(path, None, format!("cannot be read: {cause}")),
        }
        Vec::new()
    }

    /// Whether a document with these profile guards is active.
    pub(super) fn is_active(&mut self, path: &Path, guards: &[Pair]) -> bool {
        let mut is_active = guards.is_empty();
        for guard in guards {
            match guard.flaw.map_or_else(|| self.profiles.satisfy(&guard.value), Err) {
                Ok(holds) => is_active |= holds,
                Err(problem) => self.fail_file(path, Some(guard.line), problem.to_owned()),
            }
        }
        self.skipped_document |= !is_active;
        is_active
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
