//! The configuration model. Nothing here touches the network.
//!
//! A [`ConfigBuilder`] collects sources. `load` reads them and keeps the winning text of each key.
//! `resolve` lays run-time values over those, checks everything and makes a [`Config`], which
//! [`DynamicConfig`] swaps whole. `table` describes every option to all of them.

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
mod snapshot;
mod suggest;
mod table;
mod types;
mod value;

pub use builder::ConfigBuilder;
pub use diagnostic::{Diagnostic, Report};
pub(crate) use dynamic::{Applier, MIN_INVISIBLE};
pub use dynamic::{Change, DynamicConfig, DynamicKey, Reloaded, Update};
pub use layer::Source;
pub(crate) use options::{HttpProxy, Options, TlsOptions};
pub use snapshot::{Config, Entry};
pub use types::{ClientType, Credentials, Filter, FilterType, LogLevel};
pub(crate) use value::{format_duration, format_size};
#[cfg(feature = "gateway")]
pub(crate) use {
    dynamic::{built_in_operator_keys, check_operator_key, is_same_value},
    suggest::closest,
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/configuration.md")]
struct Manual;
