//! Reads the gateway's small files (tokens, certificates, keys and state), and reloads values when
//! their files change.
//!
//! Each value is reloaded on its own, and stays as it was if its files cannot be used. Open
//! connections keep the certificate of their handshake.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::lock;
use crate::sys;

/// A change is taken up once two checks agree, so a certificate and its key are read as a pair.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Gives the text of `path` to `parse`. `what` says in errors what the file was meant to hold.
pub(crate) fn read<T, E: Display>(
    what: &str,
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T> {
    read_bytes(what, path, |bytes| parse(&encoding_rs::UTF_8.decode(bytes).0))
}

/// [`read`] for a file in which no byte may be guessed at.
pub(crate) fn read_bytes<T, E: Display>(
    what: &str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T> {
    let bad = |cause: &dyn Display| {
        let path = printable(&path.to_string_lossy());
        Error::new(ErrorKind::Config, format!("cannot use the {what} in {path}: {cause}"))
    };
    let mut bytes = Vec::new();
    let size =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if size.map_err(|cause| bad(&cause))? as u64 > MAX_FILE_BYTES {
        return Err(bad(&"the file is over 1 MiB"));
    }
    parse(&bytes).map_err(|cause| bad(&cause))
}

/// The value as it was last loaded.
pub(crate) type Reloaded<T> = Arc<ArcSwap<T>>;

/// For each file, what changes with it.
type Stamps = Vec<Option<[u64; 4]>>;

#[derive(Clone, Default)]
pub(crate) struct Reloader(Arc<Mutex<Vec<Source>>>);

struct Source {
    name: &'static str,
    files: Vec<PathBuf>,
    loaded: Stamps,
    checked: Stamps,
    reload: Box<dyn Fn() -> Result<()> + Send>,
}

impl Reloader {
    /// `current`, replaced by what `load` gives whenever `files` change.
    pub(crate) fn watch<'a, T: Send + Sync + 'static>(
        &self,
        name: &'static str,
        files: impl IntoIterator<Item = &'a Path>,
        current: T,
        load: impl Fn() -> Result<T> + Send + 'static,
    ) -> Reloaded<T> {
        let value = Arc::new(ArcSwap::from_pointee(current));
        let files = Vec::from_iter(files.into_iter().map(Path::to_owned));
        // A pipe, as a shell's `<(command)` gives, can be read only once.
        if !files.is_empty() && files.iter().all(|file| file.is_file()) {
            let (target, loaded) = (value.clone(), stamps(&files));
            let reload = Box::new(move || load().map(|new| target.store(Arc::new(new))));
            lock(&self.0).push(Source { name, files, checked: loaded.clone(), loaded, reload });
        }
        value
    }

    pub(crate) async fn follow_changes(self) {
        while !lock(&self.0).is_empty() {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.reload_if(|source, now| *now == source.checked && *now != source.loaded).await;
        }
    }

    pub(crate) async fn reload_all(&self) {
        self.reload_if(|_, _| true).await;
    }

    async fn reload_if(&self, is_due: fn(&Source, &Stamps) -> bool) {
        let sources = self.0.clone();
        let reload = move || {
            for source in lock(&sources).iter_mut() {
                let (now, name) = (stamps(&source.files), source.name);
                if is_due(source, &now) {
                    source.loaded.clone_from(&now);
                    match (source.reload)() {
                        Ok(()) => tracing::info!("reloaded {name}"),
                        Err(error) => tracing::error!("keeping {name} as before: {error}"),
                    }
                }
                source.checked = now;
            }
        };
        let _ = tokio::task::spawn_blocking(reload).await;
    }
}

fn stamps(files: &[PathBuf]) -> Stamps {
    files.iter().map(|file| Some(sys::file_stamp(&file.metadata().ok()?))).collect()
}
