//! From files to flat lists of keys and values.

mod document;
mod properties;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use self::document::MAX_FILE_BYTES;
pub(super) use self::document::{Document, MAX_DEPTH, MAX_EXPANSION_BYTES, Malformed, Pair};

pub(super) const UNDECODABLE: &str = "holds bytes that are not UTF-8; save it as UTF-8";

pub(super) struct Text {
    pub(super) text: String,
    /// Some bytes became U+FFFD.
    pub(super) lossy: bool,
}

impl Text {
    fn decode(bytes: &[u8]) -> Self {
        let (text, _, lossy) = encoding_rs::UTF_8.decode(bytes);
        Self { text: text.into_owned(), lossy }
    }

    /// Reads the text as YAML or as properties, by the extension of `path`.
    pub(super) fn parse(&self, path: &Path) -> Result<Vec<Document>, Malformed> {
        if let Some((before, _)) = self.text.split_once('\0') {
            let problem = "holds NUL bytes, so it is not UTF-8 text; save it as UTF-8".to_owned();
            return Err(Malformed { line: before.matches('\n').count() + 1, problem });
        }
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let mut documents = match extension == "yaml" || extension == "yml" {
            true => yaml::parse(&self.text).map_err(|error| self.name_lookalike(error))?,
            false => properties::parse(&self.text),
        };
        for pair in documents.iter_mut().flatten().filter(|_| self.lossy) {
            if [&pair.key, &pair.value].iter().any(|t| t.contains(char::REPLACEMENT_CHARACTER)) {
                pair.flaw = Some(UNDECODABLE);
            }
        }
        Ok(documents)
    }

    /// Adds a hint if the failing line, or the one before, has a lookalike of an ASCII character.
    fn name_lookalike(&self, error: Malformed) -> Malformed {
        let lookalikes = [('\u{a0}', "a no-break space"), ('：', "a full-width colon")];
        let mut near = self.text.lines().zip(1..).skip(error.line.saturating_sub(2)).take(2);
        let found = near.find_map(|(text, line)| {
            Some((line, lookalikes.iter().find(|(c, _)| text.contains(*c))?.1))
        });
        let Some((line, name)) = found else { return error };
        let problem = format!("{}; line {line} holds {name}, so retype it", error.problem);
        Malformed { problem, ..error }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileState {
    Unreadable(io::ErrorKind),
    Blank,
    Content(u64),
}

/// Every path that a load tried, and what it found. Equal `Reads` mean an equal configuration.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Reads(BTreeMap<PathBuf, FileState>);

impl Reads {
    pub(super) fn read(&mut self, path: &Path) -> io::Result<Text> {
        let text = read_regular_file(path).map(|bytes| Text::decode(&bytes));
        let seen = match &text {
            Err(cause) => FileState::Unreadable(cause.kind()),
            Ok(Text { text, .. }) if text.trim().is_empty() => FileState::Blank,
            Ok(Text { text, .. }) => {
                let mut hasher = DefaultHasher::new();
                hasher.write(text.as_bytes());
                FileState::Content(hasher.finish())
            }
        };
        // The first read counts, so that a change between two reads of one path is noticed.
        self.0.entry(path.to_owned()).or_insert(seen);
        text
    }

    /// Whether every path still holds what it held.
    pub(super) fn is_current(&self) -> bool {
        let mut now = Self::default();
        for path in self.0.keys() {
            let _recorded = now.read(path);
        }
        now == *self
    }

    /// The files that had content in `earlier`, and are now blank or gone.
    pub(super) fn lost_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Path> {
        let lost = move |(path, seen): &(&PathBuf, &FileState)| {
            !matches!(seen, FileState::Content(_))
                && matches!(earlier.0.get(*path), Some(FileState::Content(_)))
        };
        self.0.iter().filter(lost).map(|(path, _)| path.as_path())
    }
}

fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    // Checked before opening, since opening a pipe can wait for ever.
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a directory, not a file"));
    }
    if !metadata.is_file() {
        return Err(io::Error::other("it is a pipe, socket or device, not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    match bytes.len() > MAX_FILE_BYTES {
        true => Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is over the limit of 1 MiB")),
        false => Ok(bytes),
    }
}

/// A dangling link is not absent: it was meant to be a file.
pub(super) fn is_absent(path: &Path, cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        && !path.is_symlink()
}
