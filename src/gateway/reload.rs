//! Certificates, keys and tokens that follow their files while the gateway runs.
//!
//! Each value is reloaded on its own, and stays as it was if its files cannot be used. Connections
//! that are open keep the certificate of their handshake.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::error::Result;
use crate::runtime::lock;

/// A change is taken up once two checks agree, so a certificate and its key are read as a pair.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The value as it was last loaded.
pub(super) type Reloaded<T> = Arc<ArcSwap<T>>;

/// Each file's inode, length and ctime. Unlike mtime, that also moves when its permissions are mended.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

#[derive(Clone, Default)]
pub(super) struct Reloader(Arc<Mutex<Vec<Source>>>);

struct Source {
    name: &'static str,
    files: Vec<PathBuf>,
    loaded: Stamps,
    checked: Stamps,
    reload: Box<dyn Fn() -> Result<()> + Send>,
}

impl Reloader {
    /// `current`, replaced by what `load` gives whenever `files` change.
    pub(super) fn watch<'a, T: Send + Sync + 'static>(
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

    pub(super) async fn follow_changes(self) {
        while !lock(&self.0).is_empty() {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.reload_if(|source, now| *now == source.checked && *now != source.loaded).await;
        }
    }

    pub(super) async fn reload_all(&self) {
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
    let stamp = |file: &PathBuf| {
        let metadata = file.metadata().ok()?;
        Some((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
    };
    files.iter().map(stamp).collect()
}
