//! The mock cluster. `cases` also runs on real RocketMQ, as `behaviour::` in `tests/cluster`, with
//! another `server`. `controls` has what only the mock can do.

mod cases;
mod controls;
mod server;
