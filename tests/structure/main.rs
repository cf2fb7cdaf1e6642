//! The shape of the source: which way imports run, and that nothing is left unused.

mod imports;
mod source;
mod unused;
