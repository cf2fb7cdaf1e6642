//! Placeholders. Each value is expanded once and remembered, so the work is linear.

use std::collections::HashMap;
use std::path::PathBuf;

use super::loader::RawValue;
use super::profiles::ACTIVE;
use super::sources::{Sources, spring_variable};
use crate::config::diagnostic::Diagnostic;
use crate::config::key::{Key, Scope, strip_root};
use crate::config::layer::{Source, Stacks};
use crate::config::read::{MAX_DEPTH, MAX_EXPANSION_BYTES, Reads, UNDECODABLE};
use crate::config::spelling::fold;
use crate::error::printable;

/// The most `${file:...}` files, since every reload poll reads them all.
const MAX_FILES: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Expanded {
    pub(super) text: String,
    pub(super) holds_secret: bool,
    /// A default was taken from `${NAME:-default}` or the like.
    pub(super) used_shell_default: bool,
}

type Outcome = Result<Expanded, String>;

/// Values are known by their index in `written`.
pub(super) struct Expander<'a> {
    sources: &'a Sources,
    written: &'a [RawValue],
    reads: &'a mut Reads,
    in_force: HashMap<Key, usize>,
    by_scope: HashMap<&'a (Scope, Key), usize>,
    foreign: HashMap<&'a str, usize>,
    foreign_folded: HashMap<String, usize>,
    /// What may explain a name that has no value.
    hints: String,
    pub(super) notices: Vec<Diagnostic>,
    in_progress: Vec<usize>,
    done: HashMap<usize, Outcome>,
    files: HashMap<PathBuf, Outcome>,
    added_bytes: usize,
}

impl<'a> Expander<'a> {
    pub(super) fn new(
        sources: &'a Sources,
        written: &'a [RawValue],
        stacks: &Stacks,
        reads: &'a mut Reads,
        hints: String,
    ) -> Self {
        let mut ascending: Vec<_> = written.iter().collect();
        ascending.sort_by_key(|value| value.setting.precedence);
        let (mut by_scope, mut foreign) = (HashMap::new(), HashMap::new());
        let mut foreign_folded = HashMap::new();
        for RawValue { key, spelled, setting, .. } in ascending {
            match key {
                Some(scoped) => by_scope.insert(scoped, setting.precedence.sequence),
                None => {
                    foreign_folded.insert(fold(spelled).collect(), setting.precedence.sequence);
                    foreign.insert(spelled.as_str(), setting.precedence.sequence)
                }
            };
        }
        let winners =
            stacks.iter().map(|(key, stack)| (key.clone(), stack.top.precedence.sequence));
        Self {
            sources,
            written,
            reads,
            in_force: winners.collect(),
            by_scope,
            foreign,
            foreign_folded,
            hints,
            notices: Vec::new(),
            in_progress: Vec::new(),
            done: HashMap::new(),
            files: HashMap::new(),
            added_bytes: 0,
        }
    }

    /// Expands the value at `index`, inside `depth` other placeholders.
    pub(super) fn value(&mut self, index: usize, depth: usize) -> Outcome {
        if let Some(outcome) = self.done.get(&index) {
            return outcome.clone();
        }
        let owner = &self.written[index];
        self.in_progress.push(index);
        let mut outcome = match (owner.flaw, &owner.setting.source) {
            (Some(flaw), _) => Err(flaw.to_owned()),
            (None, Source::File { .. }) => self.text(&owner.setting.text, owner, depth),
            (None, _) => Ok(plain(&owner.setting.text)),
        };
        self.in_progress.pop();
        if let Ok(expanded) = &mut outcome {
            expanded.holds_secret |= is_secret(owner) && !expanded.text.is_empty();
        }
        self.done.insert(index, outcome.clone());
        outcome
    }

    fn text(&mut self, mut rest: &str, owner: &RawValue, depth: usize) -> Outcome {
        if depth > MAX_DEPTH {
            return Err(format!("placeholders nest deeper than the limit of {MAX_DEPTH} levels"));
        }
        let mut whole = Expanded::default();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                whole.text.extend([before, "${"]);
                rest = after;
                continue;
            }
            let end = closing_brace(after).ok_or("`${` is not closed; write `$${` for the text")?;
            self.check_budget()?;
            let part = self.placeholder(&after[..end], owner, depth + 1)?;
            self.added_bytes += part.text.len();
            self.check_budget()?;
            whole.text.extend([before, &part.text]);
            whole.holds_secret |= part.holds_secret;
            whole.used_shell_default |= part.used_shell_default;
            rest = &after[end + 1..];
        }
        whole.text.push_str(rest);
        Ok(whole)
    }

    fn check_budget(&self) -> Result<(), &'static str> {
        match self.added_bytes > MAX_EXPANSION_BYTES {
            true => Err("placeholders expand past the limit of 1 MiB"),
            false => Ok(()),
        }
    }

    fn placeholder(&mut self, body: &str, owner: &RawValue, depth: usize) -> Outcome {
        let (name, default) = match owner.in_spring_file {
            true => split_default(body),
            false => body.split_once(':').map_or((body, None), |(n, d)| (n, Some(d))),
        };
        if let ("file", Some(path)) = (name, default) {
            let path = self.text(path, owner, depth)?;
            if path.holds_secret {
                return Err("the path of a ${file:...} is built from a secret".to_owned());
            }
            return self.file(self.sources.locate(path.text.trim(), &owner.setting.source));
        }
        // A password can hold `${...}` by chance, and then the name is a part of it.
        let text = &owner.setting.text;
        let shown = match is_secret(owner) && !(text.starts_with("${") && text.ends_with('}')) {
            true => "a placeholder".to_owned(),
            false => format!("${{{}}}", printable(name)),
        };
        let filled = match owner.in_spring_file {
            true => self.text(name, owner, depth)?.text,
            false => name.to_owned(),
        };
        let name = filled.trim();
        if let Some((own, _)) = self.sources.profile.as_ref().filter(|_| name == ACTIVE) {
            return Ok(plain(own));
        }
        let note_spelling = |notices: &mut Vec<_>, found: &str| {
            if found != name {
                let text = format!("{shown} is {}", printable(found));
                notices.push(Diagnostic::new(&owner.setting.source, None, text));
            }
        };
        let variable = self.variable(name, owner);
        if let Some((found, value)) = variable.filter(|(_, v)| !v.is_empty() || default.is_none()) {
            note_spelling(&mut self.notices, found);
            return match value.contains(char::REPLACEMENT_CHARACTER) {
                true => Err(format!("{shown} {UNDECODABLE}")),
                false => Ok(plain(value)),
            };
        }
        let candidates = self.candidates(name);
        match (candidates.iter().find(|index| !self.in_progress.contains(index)), default) {
            (Some(index), _) => {
                if let RawValue { key: None, spelled, .. } = &self.written[*index] {
                    note_spelling(&mut self.notices, spelled);
                }
                self.value(*index, depth)
            }
            (None, _) if !candidates.is_empty() => Err(format!("{shown} refers back to itself")),
            (None, Some(default)) => {
                let mut value = self.text(default, owner, depth)?;
                value.used_shell_default |= default.starts_with(['-', '=', '?']);
                Ok(value)
            }
            (None, None) => Err(format!(
                "{shown} is not set; set it, give a default as in ${{NAME:default}}, or write \
                 `$${{` for the text{}",
                self.hints
            )),
        }
    }

    /// As in Spring, the variable `APP_NAME` also supplies `app.name`. Our own keys get their
    /// variables from the environment layer.
    fn variable(&self, name: &str, owner: &RawValue) -> Option<(&'a String, &'a String)> {
        let is_foreign_key = match self.parse(name) {
            Some(_) if strip_root(name).is_none() => owner.in_spring_file,
            Some(_) if self.sources.use_variables => return None,
            Some(_) => false,
            None => owner.in_spring_file || name.contains('.'),
        };
        match is_foreign_key {
            true => spring_variable(&self.sources.variables, name),
            false => self.sources.variables.get_key_value(name),
        }
    }

    fn parse(&self, name: &str) -> Option<(Scope, Key)> {
        Key::parse(name, &Scope::Client, self.sources.target.role()).ok()
    }

    /// The values that `name` may mean, best first. There are several so that a narrow scope can
    /// build on a wider one, as in `producer.namespace=${namespace}-out`.
    fn candidates(&self, name: &str) -> Vec<usize> {
        // Spring relaxes only a name in its canonical form, `app.proxy-host`.
        let mut found = vec![match name.contains(|c: char| c.is_uppercase() || c == '_') {
            true => self.foreign.get(name),
            false => self.foreign_folded.get(&fold(name).collect::<String>()),
        }];
        // Capitals mean a variable: `group=${GROUP:orders}` is no cycle.
        if let Some(scoped) = self.parse(name).filter(|_| name.contains(char::is_lowercase)) {
            let (scope, key) = &scoped;
            let in_force = self.in_force.get(key).filter(|_| self.sources.target.uses(scope, key));
            let exact = self.by_scope.get(&scoped);
            let is_bare = *scope == Scope::Client;
            found.extend(if is_bare { [in_force, exact] } else { [exact, in_force] });
        }
        found.into_iter().flatten().copied().collect()
    }

    fn file(&mut self, path: PathBuf) -> Outcome {
        if self.files.len() >= MAX_FILES && !self.files.contains_key(&path) {
            return Err(format!("placeholders name more than the limit of {MAX_FILES} files"));
        }
        let read = |path: &PathBuf| {
            let shown = printable(&path.to_string_lossy());
            match self.reads.read(path) {
                Err(cause) => Err(format!("cannot read {shown}: {cause}")),
                Ok(content) if content.lossy => Err(format!("{shown} {UNDECODABLE}")),
                Ok(content) => {
                    let line = content.text.strip_suffix('\n').unwrap_or(&content.text);
                    Ok(plain(line.strip_suffix('\r').unwrap_or(line)))
                }
            }
        };
        self.files.entry(path).or_insert_with_key(read).clone()
    }
}

fn plain(text: &str) -> Expanded {
    Expanded { text: text.to_owned(), ..Expanded::default() }
}

fn is_secret(value: &RawValue) -> bool {
    value.key.as_ref().is_some_and(|(_, key)| key.is_secret())
}

/// Splits a placeholder at the first colon that is not inside another.
pub(super) fn split_default(body: &str) -> (&str, Option<&str>) {
    let mut open = 0_isize;
    let colon = body.bytes().position(|byte| {
        open += isize::from(byte == b'{') - isize::from(byte == b'}');
        byte == b':' && open == 0
    });
    colon.map_or((body, None), |at| (&body[..at], Some(&body[at + 1..])))
}

/// The names in the placeholders of `text`, nested ones too.
pub(super) fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let opened = text.match_indices("${").filter(|(at, _)| !text[..*at].ends_with('$'));
    opened.filter_map(|(at, _)| text[at + 2..].split([':', '}', '$']).next()).map(str::trim)
}

pub(super) fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1_usize;
    text.bytes().position(|byte| {
        match byte {
            b'{' => open += 1,
            b'}' => open -= 1,
            _ => {}
        }
        open == 0
    })
}
