//! Placeholders. Each value is expanded once and remembered, so the work is linear.

use std::collections::HashMap;
use std::path::PathBuf;

use super::{Sources, Written};
use crate::config::key::{Key, Scope};
use crate::config::layer::{Source, Stacks};
use crate::config::read::{MAX_DEPTH, MAX_EXPANSION_BYTES, Reads, UNDECODABLE};
use crate::error::printable;

/// Every reload poll reads each of them.
const MAX_FILES: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Expanded {
    pub(super) text: String,
    pub(super) holds_secret: bool,
}

type Outcome = Result<Expanded, String>;

/// Values are known by their index in `written`.
pub(super) struct Expander<'a> {
    sources: &'a Sources,
    written: &'a [Written],
    reads: &'a mut Reads,
    in_force: HashMap<Key, usize>,
    by_scope: HashMap<&'a (Scope, Key), usize>,
    foreign: HashMap<&'a str, usize>,
    in_progress: Vec<usize>,
    done: HashMap<usize, Outcome>,
    files: HashMap<PathBuf, Outcome>,
    added_bytes: usize,
}

impl<'a> Expander<'a> {
    pub(super) fn new(
        sources: &'a Sources,
        written: &'a [Written],
        stacks: &Stacks,
        reads: &'a mut Reads,
    ) -> Self {
        let mut ascending: Vec<_> = written.iter().collect();
        ascending.sort_by_key(|value| value.setting.precedence);
        let (mut by_scope, mut foreign) = (HashMap::new(), HashMap::new());
        for Written { key, spelled, setting, .. } in ascending {
            match key {
                Some(scoped) => by_scope.insert(scoped, setting.precedence.sequence),
                None => foreign.insert(spelled.as_str(), setting.precedence.sequence),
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
            in_progress: Vec::new(),
            done: HashMap::new(),
            files: HashMap::new(),
            added_bytes: 0,
        }
    }

    pub(super) fn expand(&mut self, index: usize) -> Outcome {
        self.value(index, 0)
    }

    fn value(&mut self, index: usize, depth: usize) -> Outcome {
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

    fn text(&mut self, mut rest: &str, owner: &Written, depth: usize) -> Outcome {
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

    fn placeholder(&mut self, body: &str, owner: &Written, depth: usize) -> Outcome {
        let (name, default) = body.split_once(':').map_or((body, None), |(n, d)| (n, Some(d)));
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
        let name = name.trim();
        if let Some(value) = self.variable(name).filter(|v| !v.is_empty() || default.is_none()) {
            return match value.contains(char::REPLACEMENT_CHARACTER) {
                true => Err(format!("{shown} {UNDECODABLE}")),
                false => Ok(plain(value)),
            };
        }
        let candidates = self.candidates(name);
        match (candidates.iter().find(|index| !self.in_progress.contains(index)), default) {
            (Some(index), _) => self.value(*index, depth),
            (None, _) if !candidates.is_empty() => Err(format!("{shown} refers back to itself")),
            (None, Some(default)) => self.text(default, owner, depth),
            (None, None) => Err(format!(
                "{shown} is not set; set it, give a default as in ${{NAME:default}}, or write \
                 `$${{` for the text"
            )),
        }
    }

    /// As in Spring, the variable `APP_NAME` also answers to `app.name`.
    fn variable(&self, name: &str) -> Option<&'a str> {
        let variables = &self.sources.variables;
        let is_foreign_key = name.contains('.') && self.parse(name).is_none();
        let relaxed = || name.replace(['.', '-'], "_").to_ascii_uppercase();
        let value = variables.get(name).or_else(|| variables.get(&is_foreign_key.then(relaxed)?));
        value.map(String::as_str)
    }

    fn parse(&self, name: &str) -> Option<(Scope, Key)> {
        Key::parse(name, &Scope::Client, self.sources.target.role()).ok()
    }

    /// The values that `name` may mean, best first. There are several so that a narrow scope can
    /// build on a wider one, as in `producer.namespace=${namespace}-out`.
    fn candidates(&self, name: &str) -> Vec<usize> {
        let mut found = vec![self.foreign.get(name)];
        // Capitals mean a variable: `group=${GROUP:orders}` is no cycle.
        if let Some(scoped) = self.parse(name).filter(|_| name.contains(char::is_lowercase)) {
            let (scope, key) = &scoped;
            let in_force = self.in_force.get(key).filter(|_| self.sources.target.uses(scope, key));
            let exact = self.by_scope.get(&scoped);
            found.extend(if *scope == Scope::Client {
                [in_force, exact]
            } else {
                [exact, in_force]
            });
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
    Expanded { text: text.to_owned(), holds_secret: false }
}

fn is_secret(value: &Written) -> bool {
    value.key.as_ref().is_some_and(|(_, key)| key.is_secret())
}

fn closing_brace(text: &str) -> Option<usize> {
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
