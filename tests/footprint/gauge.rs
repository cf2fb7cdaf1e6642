//! Readings of this process, from Linux's `/proc`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const MIB: usize = 1 << 20;
const IS_ALONE: &str = "FOOTPRINT_IS_ALONE";

pub struct Gauge {
    resident: usize,
}

fn field(status: &Path, name: &str) -> Option<usize> {
    let text = fs::read_to_string(status).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn memory(name: &str) -> usize {
    field(Path::new("/proc/self/status"), name).unwrap() * 1024
}

fn core_threads() -> Vec<PathBuf> {
    let threads = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
    let name = |thread: &PathBuf| fs::read_to_string(thread.join("comm")).unwrap_or_default();
    threads.filter(|thread| name(thread) == "rmqcore\n").collect()
}

impl Gauge {
    /// Runs the calling test again in a process of its own, which alone gets a gauge.
    pub fn alone() -> Option<Self> {
        if std::env::var_os(IS_ALONE).is_some() {
            return Some(Self { resident: memory("VmRSS:") });
        }
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command.args(["--exact", "--nocapture", &test]).env(IS_ALONE, "1").output();
        let output = output.unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        println!("{text}");
        assert!(output.status.success() && text.contains(" 1 passed"));
        assert!(!text.contains("thread 'rmqcore'"), "the core panicked");
        None
    }

    /// The server's share counts too, since it runs in this process.
    #[track_caller]
    pub fn assert_never_grew_by(&self, mebibytes: usize) {
        let growth = memory("VmHWM:").saturating_sub(self.resident) / MIB;
        println!("grew by {growth} MiB");
        assert!(growth < mebibytes, "the process grew by {growth} MiB");
    }

    /// How often the core's threads woke during `time`. A thread that spins never sleeps to wake,
    /// so each hundredth of a second on the processor counts as well.
    pub fn wake_ups(&self, time: impl FnOnce()) -> usize {
        let read = |thread: &PathBuf| {
            let stat = fs::read_to_string(thread.join("stat")).ok()?;
            let ticks = stat.split(' ').skip(13).take(2).map(|n| n.parse::<usize>().unwrap());
            Some(ticks.sum::<usize>() + field(&thread.join("status"), "voluntary_ctxt_switches:")?)
        };
        let before =
            Vec::from_iter(core_threads().into_iter().map(|thread| (read(&thread), thread)));
        assert!(!before.is_empty());
        time();
        before.iter().filter_map(|(before, thread)| Some(read(thread)? - (*before)?)).sum()
    }

    pub fn threads(&self) -> usize {
        core_threads().len()
    }

    pub fn resident(&self) -> usize {
        memory("VmRSS:")
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir("/proc/self/fd").unwrap().count()
    }
}
