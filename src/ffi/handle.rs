//! Handles: checked numbers in place of pointers, so that no mistake of the host's is a crash.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::sys::PerProcess;

/// A handle is its kind in the top byte, and a serial number below.
const KIND_SHIFT: u32 = 56;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Builder = 1,
    Config,
    Client,
    Queue,
    Watch,
    Request,
    Batch,
    Mock,
}

pub(super) trait Object: Any + Send + Sync {
    const KIND: Kind;
}

/// A forked child goes on counting from here, so it can tell inherited handles from its own.
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
static TABLE: PerProcess<Table> = PerProcess::new();

struct Table {
    first_serial: u64,
    objects: Mutex<BTreeMap<u64, Arc<dyn Any + Send + Sync>>>,
}

impl Default for Table {
    fn default() -> Self {
        Self { first_serial: NEXT_SERIAL.load(Ordering::Relaxed), objects: Mutex::default() }
    }
}

pub(super) fn insert<T: Object>(object: T) -> u64 {
    let table = TABLE.get();
    let handle = (T::KIND as u64) << KIND_SHIFT | NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
    lock(&table.objects).insert(handle, Arc::new(object));
    handle
}

/// The object lives on, for this call, even if another thread releases the handle.
pub(super) fn get<T: Object>(handle: u64) -> Result<Arc<T>> {
    let found = lock(&table_for::<T>(handle)?.objects).get(&handle).cloned();
    downcast(found)
}

/// For a handle that the core made itself, where its absence is no error.
pub(super) fn find<T: Object>(handle: u64) -> Option<Arc<T>> {
    lock(&TABLE.get().objects).get(&handle).cloned()?.downcast().ok()
}

pub(super) fn remove<T: Object>(handle: u64) -> Result<Arc<T>> {
    let found = lock(&table_for::<T>(handle)?.objects).remove(&handle);
    downcast(found)
}

/// Whether this process still had the handle.
pub(super) fn discard(handle: u64) -> bool {
    let found = lock(&TABLE.get().objects).remove(&handle);
    found.is_some()
}

fn table_for<T: Object>(handle: u64) -> Result<&'static Table> {
    if handle >> KIND_SHIFT != T::KIND as u64 {
        return Err(invalid::<T>(if handle == 0 {
            "is zero"
        } else {
            "is of another type, or no handle at all"
        }));
    }
    let table = TABLE.get();
    match (1..table.first_serial).contains(&(handle & ((1 << KIND_SHIFT) - 1))) {
        true => Err(Error::forked()),
        false => Ok(table),
    }
}

fn downcast<T: Object>(found: Option<Arc<dyn Any + Send + Sync>>) -> Result<Arc<T>> {
    found.and_then(|object| object.downcast().ok()).ok_or_else(released::<T>)
}

pub(super) fn released<T: Object>() -> Error {
    invalid::<T>(match T::KIND {
        Kind::Request => "has been answered, or has expired",
        _ => "has been released",
    })
}

fn invalid<T: Object>(why: &str) -> Error {
    Error::new(
        ErrorKind::InvalidHandle,
        format!("the {} handle {why}", format!("{:?}", T::KIND).to_lowercase()),
    )
}
