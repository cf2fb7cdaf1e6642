//! The small text files that a gateway reads: tokens, certificates, keys and its state.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, ErrorKind, Result, printable};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Gives the text of `path` to `parse`. `what` says in errors what the file was meant to hold.
pub(super) fn read<T, E: Display>(
    what: &str,
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T> {
    read_bytes(what, path, |bytes| parse(&encoding_rs::UTF_8.decode(bytes).0))
}

/// [`read`] for a file in which no byte may be guessed at.
pub(super) fn read_bytes<T, E: Display>(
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
