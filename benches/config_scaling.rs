//! How loading grows with a file's size. Eight times the input should take about eight times as
//! long; a quadratic step would show as 64.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use rmqcore::{ClientType, Config};

const SMALL_BYTES: usize = 120 << 10;

/// A name, the file's extension, how it starts, and its nth piece.
type Shape = (&'static str, &'static str, &'static str, fn(usize) -> String);

const SHAPES: [Shape; 9] = [
    ("distinct keys", "properties", "", |n| format!("custom.k{n}=v\n")),
    ("one key repeated", "properties", "", |n| format!("custom.k={n}\n")),
    ("unknown keys", "properties", "", |n| format!("unknown{n}=v\n")),
    ("subscriptions", "properties", "", |n| format!("subscriptions.t{n}.expression=*\n")),
    ("secrets", "properties", "", |n| format!("secret-key=secret-{n}\ncustom.k{n}=some-value\n")),
    ("continued lines", "properties", "custom.k=", |_| "value\\\n".to_owned()),
    ("placeholders", "properties", "custom.a=x\ncustom.k=", |_| "${custom.a}".to_owned()),
    ("YAML map", "yaml", "custom:\n", |n| format!("  k{n}: v\n")),
    ("YAML list", "yaml", "topics:\n", |n| format!("- t{n}\n")),
];

fn load_time(directory: &Path, (_, extension, start, piece): Shape, bytes: usize) -> Duration {
    let mut text = start.to_owned();
    for n in 0.. {
        if text.len() >= bytes {
            break;
        }
        text += &piece(n);
    }
    let path = directory.join(format!("client.{extension}"));
    std::fs::write(&path, text).expect("the temporary directory is writable");
    let mut builder = Config::builder(ClientType::PushConsumer);
    builder.set("endpoints", "127.0.0.1:1").set("group", "g").load_file(path);
    let once = |_| {
        let start = Instant::now();
        black_box(builder.check());
        start.elapsed()
    };
    (0..3).map(once).min().unwrap_or_default()
}

fn main() {
    let directory = tempfile::tempdir().expect("a temporary directory");
    println!("{:<18} {:>10} {:>10} {:>6}", "input", "120 KiB", "960 KiB", "ratio");
    for shape in SHAPES {
        let [small, large] = [1, 8].map(|n| load_time(directory.path(), shape, n * SMALL_BYTES));
        let ratio = large.div_duration_f64(small);
        println!("{:<18} {small:>10.1?} {large:>10.1?} {ratio:>6.1}", shape.0);
    }
}
