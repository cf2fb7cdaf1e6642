//! The configuration model, through the public API.

mod environment;
mod errors;
mod examples;
mod files;
mod fuzz;
mod layers;
mod limits;
mod placeholders;
mod secrets;
mod slips;
mod spring;
mod support;
mod values;
