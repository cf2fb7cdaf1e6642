//! Errors, warnings and notices about a configuration, each with its place.

use std::fmt::{self, Display};
use std::path::Path;

use super::key::Key;
use super::layer::Source;
use super::spelling::letters;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::wire::v2::Code;

/// The most errors, warnings or notices listed, so that the wrong file does not flood a log.
const MAX_LISTED: usize = 100;
const MAX_HINTS: usize = 3;

/// One error, warning or notice. It never holds a secret, and prints as one line.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Diagnostic {
    message: String,
    key: Option<String>,
    file: Option<String>,
    line: Option<usize>,
    #[serde(skip)]
    about_properties: bool,
    #[serde(skip)]
    is_hint: bool,
}

impl Diagnostic {
    pub(super) fn new(source: &Source, key: Option<&str>, problem: impl Display) -> Self {
        let mut message = match key {
            Some(key) => format!("{}: {problem}", printable(key)),
            None => problem.to_string(),
        };
        let (mut file, mut line) = (None, None);
        match source {
            Source::File { path, line: number } => {
                (file, line) = (Some(path.to_string_lossy().into_owned()), *number);
            }
            Source::Env(_) | Source::Pairs(_) => message = format!("{source}: {message}"),
            _ => {}
        }
        let key = key.map(printable);
        Self { message, key, file, line, about_properties: false, is_hint: false }
    }

    pub(super) fn about(source: &Source, key: &Key, problem: impl Display) -> Self {
        Self::new(source, Some(&key.to_string()), problem)
    }

    pub(super) fn about_file(path: &Path, line: Option<usize>, problem: impl Display) -> Self {
        Self::new(&Source::File { path: path.into(), line }, None, problem)
    }

    /// A violation of the client-property rules. `rule` already names the property.
    pub(super) fn about_properties(source: &Source, key: Option<&Key>, rule: impl Display) -> Self {
        let key = key.map(|key| printable(&key.to_string()));
        Self { key, about_properties: true, ..Self::new(source, None, rule) }
    }

    /// Marks it as a likely cause of missing values, so that [`Report::hints`] repeats it.
    pub(super) fn into_hint(self) -> Self {
        Self { is_hint: true, ..self }
    }

    /// The problem and its fix, without the file and line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The key concerned, if there is one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The file concerned, if there is one.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line in that file, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", printable(file))?,
            (Some(file), None) => write!(f, "{}: ", printable(file))?,
            _ => {}
        }
        f.write_str(&self.message)
    }
}

/// Everything that is wrong or doubtful in a configuration, up to 100 of each.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Report {
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    notices: Vec<Diagnostic>,
}

impl Report {
    /// What stops the configuration from being built.
    pub fn errors(&self) -> &[Diagnostic] {
        &self.errors
    }

    /// What is allowed, but is probably not what was meant.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// How the sources were read: the active profiles and why, and the files that they led to.
    pub fn notices(&self) -> &[Diagnostic] {
        &self.notices
    }

    /// A suffix for an error about a missing value: the warnings that mention `option`, then the
    /// diagnostics marked as hints.
    pub(super) fn hints(&self, option: Option<&str>) -> String {
        let names_it = |warning: &&Diagnostic| {
            !warning.is_hint
                && option.is_some_and(|o| letters(&warning.message).contains(&letters(o)))
        };
        let general = self.warnings.iter().chain(&self.notices).filter(|other| other.is_hint);
        let hints = self.warnings.iter().filter(names_it).chain(general).take(MAX_HINTS);
        hints.map(|hint| format!(" (hint: {hint})")).collect()
    }

    pub(super) fn note(&mut self, diagnostic: Diagnostic) {
        Self::push(&mut self.notices, || diagnostic);
    }

    pub(super) fn error(&mut self, diagnostic: Diagnostic) {
        self.add(true, || diagnostic);
    }

    pub(super) fn warn(&mut self, diagnostic: Diagnostic) {
        self.add(false, || diagnostic);
    }

    /// Makes the diagnostic only if there is room for it.
    pub(super) fn add(&mut self, is_error: bool, make: impl FnOnce() -> Diagnostic) {
        Self::push(if is_error { &mut self.errors } else { &mut self.warnings }, make);
    }

    fn push(list: &mut Vec<Diagnostic>, make: impl FnOnce() -> Diagnostic) {
        if list.len() < MAX_LISTED {
            list.push(make());
        } else if list.len() == MAX_LISTED {
            let more = format!("there are more; only the first {MAX_LISTED} are listed");
            let about_properties = list.iter().all(|listed| listed.about_properties);
            let last = Diagnostic::new(&Source::Code, None, more);
            list.push(Diagnostic { about_properties, ..last });
        }
    }

    /// Orders by place, so that a file can be fixed from top to bottom.
    pub(super) fn sort(&mut self) {
        for list in [&mut self.errors, &mut self.warnings] {
            let listed = list.len().min(MAX_LISTED);
            list[..listed].sort_by_key(|d| (d.file.is_none(), d.file.clone(), d.line));
        }
    }

    /// All errors as one of `kind`, or as RocketMQ's 40021 if only properties are wrong.
    pub(super) fn to_error(&self, kind: ErrorKind) -> Error {
        let lines: Vec<_> = self.errors.iter().map(Diagnostic::to_string).collect();
        match self.errors.iter().all(|error| error.about_properties) {
            true => Error::new(ErrorKind::InvalidProperties, lines.join("\n"))
                .with_rocketmq_code(Code::InvalidClientProperties.into()),
            false => Error::new(kind, lines.join("\n")),
        }
    }

    pub(super) fn into_result<T>(self, value: Option<T>, kind: ErrorKind) -> Result<T> {
        value.ok_or_else(|| self.to_error(kind))
    }
}
