//! The C ABI and the option keys can only be added to. `make baseline` records the additions.

mod facts;

use std::path::Path;
use std::{env, fs};

use facts::Facts;

use crate::compile::ROOT;

const HEADER: &str = include_str!("../../../include/rmqcore.h");
const MANUAL: &str = include_str!("../../../docs/configuration.md");
const PREFACE: &str = "# Written by `make baseline`. No line here may change or go.\n";

fn facts_of(header: &str, manual: &str) -> Facts {
    facts::of_header(header).into_iter().chain(facts::of_options(manual)).collect()
}

fn check(baseline: &Path, today: &Facts) -> Result<(), String> {
    let recorded = fs::read_to_string(baseline).unwrap();
    match facts::broken(recorded.strip_prefix(PREFACE).unwrap().lines(), today)[..] {
        [] => Ok(()),
        ref broken => Err(broken.join("\n")),
    }
}

fn record(baseline: &Path, today: &Facts) -> Result<(), String> {
    check(baseline, today)?;
    let lines: String = today.iter().flat_map(|fact| [fact, "\n"]).collect();
    fs::write(baseline, format!("{PREFACE}{lines}")).unwrap();
    Ok(())
}

#[test]
fn everything_released_is_still_there() {
    let baseline = Path::new(ROOT).join("tests/abi/baseline/released.txt");
    let action = if env::var_os("RMQCORE_RECORD_BASELINE").is_some() { record } else { check };
    if let Err(broken) = action(&baseline, &facts_of(HEADER, MANUAL)) {
        panic!("programs rely on these; add a new name instead of changing one:\n{broken}");
    }
    assert!(fs::read_to_string(baseline).unwrap().lines().count() > 350);
}

/// Records today's facts, and then tries to record those after each edit of a header or a manual.
fn record_after(edits: &[(&str, &str)]) -> Vec<Result<(), String>> {
    let (baseline, today) = (tempfile::NamedTempFile::new().unwrap(), facts_of(HEADER, MANUAL));
    let attempt = |(old, new): &(&str, &str)| {
        fs::write(&baseline, PREFACE).unwrap();
        record(baseline.path(), &today).unwrap();
        let before = fs::read(&baseline).unwrap();
        let [header, manual] = [HEADER, MANUAL].map(|text| text.replacen(old, new, 1));
        let outcome = record(baseline.path(), &facts_of(&header, &manual));
        assert_eq!(fs::read(&baseline).unwrap() == before, outcome.is_err(), "{new}");
        outcome
    };
    edits.iter().map(attempt).collect()
}

#[test]
fn a_removal_or_a_change_is_refused_by_name() {
    let cases = [
        ("uint32_t rmq_abi_version(void);", "", "rmq_abi_version"),
        ("rmq_error_name(int32_t code)", "rmq_error_name(int64_t code)", "rmq_error_name"),
        ("int32_t rmq_queue_release(", "void rmq_queue_release(", "rmq_queue_release"),
        ("(rmq_queue_t queue, uint64_t tag,", "(uint64_t tag, rmq_queue_t queue,", "rmq_queue_"),
        ("#define RMQ_ERR_TLS 17", "#define RMQ_ERR_TLS 117", "RMQ_ERR_TLS = 17"),
        ("#define RMQ_LOG_TRACE 5", "", "RMQ_LOG_TRACE"),
        ("typedef uint64_t rmq_batch_t", "typedef uint32_t rmq_batch_t", "rmq_batch_t"),
        ("int32_t queue_id;", "float queue_id;", "queue_id"),
        ("char message[4080];", "char message[8000];", "rmq_error_t"),
        ("    rmq_str_t body;", "    uint64_t added;\n    rmq_str_t body;", "body at"),
        ("    uint32_t reserved[7];", "    uint32_t reserved[9];", "rmq_send_result_t"),
        ("} rmq_pair_t;", "    uint64_t added;\n} rmq_pair_t;", "rmq_pair_t: size"),
        ("} rmq_event_t;", "    uint64_t added;\n} rmq_event_t;", "rmq_log_event_t"),
        ("| `namespace` |", "| `name-space` |", "key namespace"),
        ("| `group`, `consumer-group` |", "| `group` |", "key consumer-group"),
        ("`info` | operators too |", "`info` |  |", "log-level of a producer is dynamic"),
        ("`info` | operators too |", "`info` | yes |", "log-level of a producer is for operators"),
        ("- `server.fifo`\n", "", "key server.fifo"),
    ];
    let outcomes = record_after(&cases.map(|(old, new, _)| (old, new)));
    for ((_, _, name), outcome) in cases.iter().zip(outcomes) {
        assert!(outcome.as_ref().is_err_and(|broken| broken.contains(name)), "{name}: {outcome:?}");
    }
}

#[test]
fn additions_are_recorded() {
    let edits = [
        ("uint32_t rmq_abi_version(void);", "uint32_t rmq_abi_version(void);\nint rmq_new(void);"),
        ("#define RMQ_OK 0", "#define RMQ_OK 0\n#define RMQ_NEW 7"),
        ("#define RMQ_ABI_VERSION ", "#define RMQ_ABI_VERSION 1 + "),
        ("} rmq_credentials_t;", "    uint64_t added;\n} rmq_credentials_t;"),
        ("} rmq_sent_event_t;", "    uint64_t added;\n} rmq_sent_event_t;"),
        ("    uint32_t reserved[7];", "    uint32_t added;\n    uint32_t reserved[6];"),
        ("| `namespace` |", "| `namespace`, `tenant` |"),
    ];
    assert_eq!(record_after(&edits), edits.map(|_| Ok(())));
}
