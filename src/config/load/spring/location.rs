//! The files that a Spring file, or one location of `spring.config.import`, stands for.

use std::path::{Path, PathBuf};

use crate::error::printable;

/// In a folder, a later one wins.
pub(super) const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];

#[derive(Clone)]
pub(super) struct Location {
    pub(super) path: PathBuf,
    form: Form,
    pub(super) need: Need,
    /// Spring starts a file's own imports at the last `/` of its location. `classpath:mq.yml` has
    /// none, so they start at the working directory.
    pub(super) has_no_folder: bool,
}

#[derive(Clone, Copy)]
enum Form {
    /// Given to the builder. Its profiles' files may have any extension, as in the folders that
    /// Spring searches by default.
    Given,
    File,
    /// `name[.yaml]`: a file whose name does not tell its format.
    Hinted(&'static str),
    Folder,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Required,
    Optional,
    /// Where it is not beside the application's file, it may be in a jar.
    ClassPath,
}

/// Where relative locations start.
pub(super) struct Folders<'a> {
    pub(super) importer: &'a Path,
    pub(super) class_path: &'a Path,
    pub(super) working: &'a Path,
}

impl Location {
    pub(super) fn given(path: &Path) -> Self {
        let path = path.to_owned();
        Self { path, form: Form::Given, need: Need::Required, has_no_folder: false }
    }

    /// `None` for anything but a local file or folder in a known format.
    pub(super) fn parse(written: &str, folders: &Folders) -> Option<Self> {
        let (text, need) = match written.strip_prefix("optional:") {
            Some(text) => (text, Need::Optional),
            None => (written, Need::Required),
        };
        if text.contains(['*', '{']) {
            return None;
        }
        let (folder, name, need) = match text.split_once(':') {
            Some(("file", name)) => (folders.working, name, need),
            Some(("classpath", name)) => {
                (folders.class_path, name.trim_start_matches('/'), Need::ClassPath)
            }
            Some((scheme, _)) if !scheme.contains('/') => return None,
            _ => (folders.importer, text, need),
        };
        let in_format =
            |extension: &'static str| match name.strip_suffix(&format!("[.{extension}]")) {
                Some(name) => Some((name, Form::Hinted(extension))),
                None => (name.to_ascii_lowercase().ends_with(&format!(".{extension}")))
                    .then_some((name, Form::File)),
            };
        let (name, form) = match text.ends_with('/') {
            true => (name, Form::Folder),
            false => EXTENSIONS.into_iter().find_map(in_format)?,
        };
        let has_no_folder = need == Need::ClassPath && !text.contains('/');
        Some(Self { path: folder.join(name).components().collect(), form, need, has_no_folder })
    }

    pub(super) fn is_folder(&self) -> bool {
        matches!(self.form, Form::Folder)
    }

    /// Its own files, or those of a profile. A later one wins.
    pub(super) fn files(&self, profile: Option<&str>) -> Vec<PathBuf> {
        let suffix = profile.map(|profile| format!("-{profile}")).unwrap_or_default();
        let named = |stem: &Path, extension: &str| {
            let mut path = stem.as_os_str().to_owned();
            let dot = if extension.is_empty() { "" } else { "." };
            path.push(format!("{suffix}{dot}{extension}"));
            PathBuf::from(path)
        };
        let stem = self.path.with_extension("");
        match self.form {
            Form::Folder => EXTENSIONS.map(|e| named(&self.path.join("application"), e)).into(),
            _ if profile.is_none() => vec![self.path.clone()],
            Form::Given => EXTENSIONS.map(|extension| named(&stem, extension)).into(),
            Form::File => {
                vec![named(&stem, &self.path.extension().unwrap_or_default().to_string_lossy())]
            }
            Form::Hinted(_) => vec![named(&self.path, "")],
        }
    }

    /// A name whose extension tells the format of `file`.
    pub(super) fn format_of(&self, file: &Path) -> PathBuf {
        match self.form {
            Form::Hinted(extension) => file.with_extension(extension),
            _ => file.to_owned(),
        }
    }
}

/// A location without the password or query that a URL may hold.
pub(super) fn redact(written: &str) -> String {
    let shown = match (written.split_once("//"), written.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}//{host}"),
        _ => written.to_owned(),
    };
    printable(shown.split('?').next().unwrap_or_default())
}
