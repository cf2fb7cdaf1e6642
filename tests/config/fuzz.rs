//! The fuzz targets' checks, on their seeds.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

#[path = "../../fuzz/checks/mod.rs"]
mod checks;

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
    let paths =
        BTreeSet::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!paths.is_empty());
    paths.into_iter().map(|path| fs::read(path).unwrap()).collect()
}

/// Each seed whole, and cut short at a few places.
fn replay(target: &str, check: fn(&[u8])) {
    for seed in seeds(target) {
        (0..=8).for_each(|eighths| check(&seed[..seed.len() * eighths / 8]));
    }
}

#[test]
fn any_file_is_read_or_refused_cleanly() {
    replay("properties", checks::properties::check);
}

#[test]
fn placeholders_expand_as_the_manual_says() {
    replay("placeholders", checks::placeholders::check);
}

#[test]
fn endpoints_survive_being_written_and_read() {
    replay("endpoints", checks::endpoints::check);
}

#[test]
fn durations_and_sizes_mean_what_they_say() {
    replay("quantities", checks::quantities::check);
}

#[test]
fn any_remoting_reply_is_read_or_refused_cleanly() {
    replay("frames", checks::remoting::check_frame);
    replay("stored_messages", checks::remoting::check_stored);
}

#[test]
fn a_damaged_remoting_reply_is_read_or_refused_cleanly() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let targets = [
        ("frames", checks::remoting::check_frame as fn(&[u8])),
        ("stored_messages", checks::remoting::check_stored),
    ];
    for (target, check) in targets {
        for mut bytes in seeds(target).into_iter().cycle().take(20_000) {
            // Lengths and offsets are the likeliest to go wrong, at their extremes.
            for _ in 0..random.random_range(1..4) {
                let (at, any) = (random.random_range(0..bytes.len()), random.random());
                let byte = [0, 0x7f, 0x80, 0xff, any][random.random_range(0..5)];
                bytes[at..].iter_mut().take(random.random_range(1..9)).for_each(|it| *it = byte);
            }
            check(&bytes);
        }
    }
}
