//! The gateway and rmqctl, against raw gRPC clients and a scripted upstream.

mod access;
mod admin;
mod audit;
mod balancers;
mod cli;
mod connections;
mod control;
mod docs;
mod fixtures;
mod health;
mod inline;
mod metrics;
mod overrides;
mod registry;
mod reload;
mod scripted;
mod sdk;
mod sharing;
mod shutdown;
mod slips;
mod standalone;
mod state;
mod support;
mod telemetry;
mod tls;
mod validation;
