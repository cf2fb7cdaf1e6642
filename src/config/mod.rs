//! The configuration model. Nothing here touches the network.
//!
//! | Step | Where | Result |
//! |---|---|---|
//! | Collect files, variables and values | `builder` | `Sources` |
//! | Read them and expand placeholders | `load`, with the parsers in `read` | `Loaded` |
//! | Add run-time values, parse and check | `resolve` | [`Config`] (`snapshot`), with `Options` |
//! | Change it in a running client | `dynamic` | [`DynamicConfig`], which swaps a `Config` whole |
//!
//! All of them use `table` (every option), `key` (spellings and scopes), `value` (types) and
//! `layer` (which value wins).
//!
//! To add an option:
//!
//! 1. Add a row to `OPTIONS` in `table.rs`. `.dynamic()` lets the application change it at run
//!    time, and `.operator()` lets operators too.
//! 2. Add a field to `Options` in `options.rs`, and fill it in `Options::new`.
//! 3. Read it with `config.options()`, at each use if it is dynamic.
//! 4. Put any rule that involves other options in `resolve.rs`.
//! 5. Run `make generate` for docs/configuration.md, and `make baseline` to freeze the key.
//!
//! The SDKs, files, environment variables and `rmqctl` need no change.

mod builder;
mod diagnostic;
mod dynamic;
mod key;
mod layer;
mod literal;
mod load;
pub(crate) mod names;
mod options;
mod read;
#[cfg(test)]
mod reference;
mod resolve;
pub(crate) mod restriction;
mod snapshot;
mod spelling;
pub(crate) mod sql;
mod table;
mod types;
mod value;

pub use builder::ConfigBuilder;
pub use diagnostic::{Diagnostic, Report};
pub(crate) use dynamic::{Applier, MIN_INVISIBLE};
pub use dynamic::{Change, DynamicConfig, DynamicKey, Reloaded, Update};
pub use layer::Source;
pub(crate) use options::{HttpProxy, MetricsExport, Options, TlsOptions};
pub use snapshot::{Config, Entry};
pub(crate) use types::Compression;
pub use types::{ClientType, Credentials, Filter, FilterType, LogLevel};
pub(crate) use value::{MAX_BACKOFF, MIN_BACKOFF, format_duration, format_size};
#[cfg(feature = "gateway")]
pub(crate) use {
    dynamic::{built_in_operator_keys, check_operator_key, is_same_value},
    spelling::closest,
    value::parse_durations,
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/configuration.md")]
struct Manual;
