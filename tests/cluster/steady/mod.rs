mod attempts;
mod prefetch;
mod properties;
mod sending;
