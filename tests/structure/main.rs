//! The shape of the source: which way imports run, the public API, and that nothing is left unused.

mod api;
mod cycles;
mod imports;
mod modules;
mod source;
mod unused;
