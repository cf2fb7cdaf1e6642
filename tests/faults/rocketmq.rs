//! The fault run on real RocketMQ, under `scripts/rocketmq run --mode cluster`. In that mode a
//! restart takes only the proxy, so whatever is lost was not lost by a crashing broker.

#[path = "../scripted/mod.rs"]
mod scripted;

mod clients;
mod ledger;
mod plan;
mod run;

use std::process::Command;

use plan::{Fault, Plan};

struct RocketMq;

impl run::Server for RocketMq {
    const OPTIONS: &[(&str, &str)] = &[("heartbeat-interval", "500ms")];

    fn address(&self) -> String {
        std::env::var("RMQ_TEST_ENDPOINT")
            .expect("RMQ_TEST_ENDPOINT is not set: use `make test-faults`")
    }

    fn suffer(&self, fault: &Fault) {
        assert_eq!(*fault, Fault::Restart);
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rocketmq");
        let works = |action| Command::new(script).args([action, "proxy-a"]).status().unwrap().success();
        assert!(works("kill"));
        // On a very busy machine the proxy's own start-up can time out.
        assert!((0..3).any(|_| works("restart")));
    }
}

#[test]
fn through_seeded_faults_rocketmq_gets_and_gives_every_confirmed_message_in_order() {
    // A stock proxy cannot be made to throttle.
    run::run(&RocketMq, &Plan::from_environment(&[]));
}
