//! Overrides in a directory that one gateway holds.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result, printable};
use crate::gateway::net::file;
use crate::gateway::overrides::document::Document;
use crate::sys;

const DOCUMENT: &str = "overrides.json";
const DRAFT: &str = "overrides.json.new";
const LOCK: &str = "lock";

pub(super) struct Directory {
    pub(super) path: PathBuf,
    /// The system releases it however the process ends.
    lock: File,
}

impl Directory {
    pub(super) fn open(path: &Path) -> Result<(Self, Document)> {
        let unusable = |cause: io::Error| {
            let path = printable(&path.to_string_lossy());
            Error::new(ErrorKind::Config, format!("cannot keep state in {path}: {cause}"))
                .hint("choose a directory with --state")
        };
        let directory = Self::lock(path).map_err(unusable)?;
        let shown = printable(&directory.path.to_string_lossy());
        if directory.path.join(DOCUMENT).try_exists().map_err(unusable)? {
            let document = file::read_bytes("state", &path.join(DOCUMENT), Document::parse)?;
            tracing::info!("overrides are kept in {shown}, which has {}", document.overrides.len());
            return Ok((directory, document));
        }
        let empty = Document::default();
        let text = empty.to_text().map_err(io::Error::from);
        text.and_then(|text| directory.write(&text)).map_err(unusable)?;
        tracing::warn!("starting a new, empty store of overrides in {shown}");
        Ok((directory, empty))
    }

    fn lock(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let new_levels = path.ancestors().take_while(|level| !level.exists()).count();
        fs::create_dir_all(&path)?;
        for parent in path.ancestors().skip(1).take(new_levels) {
            sys::sync_folder(parent)?;
        }
        let lock =
            File::options().create(true).truncate(false).write(true).open(path.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::Error(cause)) => Err(cause),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(
                "another gateway is using it; replicas share their state through --etcd",
            )),
        }
    }

    /// A crash leaves the old document or the new one. Once this returns, it leaves the new one.
    pub(super) fn write(&self, text: &str) -> io::Result<()> {
        let mut draft = File::create(self.path.join(DRAFT))?;
        draft.write_all(text.as_bytes())?;
        draft.sync_all()?;
        fs::rename(self.path.join(DRAFT), self.path.join(DOCUMENT))?;
        sys::sync_folder(&self.path)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while a child of the host, between fork and exec, shares the file.
        let _ = self.lock.unlock();
    }
}
