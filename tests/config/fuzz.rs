//! The fuzz targets' checks, on their seeds.

use std::fs;
use std::path::Path;

#[path = "../../fuzz/checks/mod.rs"]
mod checks;

/// Each seed whole, and cut short at a few places.
fn replay(target: &str, check: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
    let seeds = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!seeds.is_empty());
    for path in seeds {
        println!("{}", path.display());
        let seed = fs::read(path).unwrap();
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
