//! What programs may rely on, as one line for each promise.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::process::Command;

use crate::compile::compile;
use crate::process::succeed;

pub type Facts = BTreeSet<String>;

/// Declarations come from the header's text; values and offsets from the C compiler.
pub fn of_header(header: &str) -> Facts {
    let code: Vec<_> = (header.lines().map(|line| line.split("//").next().unwrap()))
        .filter(|line| !line.trim_start().starts_with(['/', '*']))
        .collect();
    let mut facts = Facts::new();
    let mut probe = String::new();
    let mut measure = |fact: String, expression: String| {
        writeln!(probe, "printf(\"{fact} %lld\\n\", (long long)({expression}));").unwrap();
    };
    let mut lines = code.into_iter();
    while let Some(line) = lines.next() {
        if let Some((name, _)) = line.strip_prefix("#define ").and_then(|c| c.split_once(' ')) {
            let relation = if name == "RMQ_ABI_VERSION" { ">=" } else { "=" };
            measure(format!("constant {name} {relation}"), name.to_owned());
        } else if line == "typedef struct {" {
            let mut fields = until(&mut lines, |line| line.starts_with('}'));
            let name = fields.pop().unwrap().trim_matches(['}', ' ', ';']);
            let may_grow = matches!(
                fields[0],
                "uint32_t size;" | "rmq_event_t event;" | "rmq_message_t message;"
            );
            let relation = if may_grow { ">=" } else { "=" };
            measure(format!("struct {name}: size {relation}"), format!("sizeof({name})"));
            for field in fields.iter().map(|field| field.trim_end_matches(';')) {
                let member = field.split('[').next().unwrap().rsplit([' ', '*']).next().unwrap();
                // It is there to be given a name later.
                if member != "reserved" {
                    let offset = format!("offsetof({name}, {member})");
                    measure(format!("struct {name}: {field} at"), offset);
                }
            }
        } else if line.starts_with("typedef ") {
            facts.insert(line.trim_end_matches(';').to_owned());
        } else if line.starts_with(char::is_alphabetic) && line.contains('(') {
            // With the parameters' names, since swapping two of one type breaks callers too.
            let parts = until(&mut [line].into_iter().chain(&mut lines), |l| l.contains(')'));
            facts.insert(format!("function {}", parts.join(" ").trim_end_matches([';', '{', ' '])));
        }
    }
    facts.extend(run(header, &probe).lines().map(str::to_owned));
    facts
}

fn until<'a>(lines: &mut impl Iterator<Item = &'a str>, is_last: fn(&str) -> bool) -> Vec<&'a str> {
    let mut taken = Vec::new();
    while !taken.last().is_some_and(|line: &&str| is_last(line)) {
        taken.extend(Some(lines.next().unwrap().trim()).filter(|line| !line.is_empty()));
    }
    taken
}

fn run(header: &str, statements: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("probe.c"), folder.path().join("probe"));
    fs::write(&source, format!("{header}#include <stdio.h>\nint main(void) {{\n{statements}}}\n"))
        .unwrap();
    let program = compile(program.to_str().unwrap(), &[source.to_str().unwrap()], &[]);
    succeed(&mut Command::new(program))
}

/// From the option reference, which another test keeps equal to the option table.
pub fn of_options(manual: &str) -> Facts {
    let mut facts = Facts::new();
    for section in manual.split_once("\n## Options\n").unwrap().1.split("\n### ").skip(1) {
        let (title, rows) = section.split_once('\n').unwrap();
        let roles: &[_] = match title {
            "Producer" => &["producer"],
            "Consumer" => &["consumer"],
            _ => &["consumer", "producer"],
        };
        for row in rows.lines().filter(|row| row.starts_with("| `") || row.starts_with("- `")) {
            for key in row[2..].split(" | ").next().unwrap().split(", ") {
                for role in roles {
                    let fact = format!("key {} of a {role}", key.trim_matches('`'));
                    let for_operators = row.ends_with("| operators too |");
                    let is_dynamic = for_operators || row.ends_with("| yes |");
                    facts.extend(is_dynamic.then(|| format!("{fact} is dynamic")));
                    facts.extend(for_operators.then(|| format!("{fact} is for operators")));
                    facts.insert(fact);
                }
            }
        }
    }
    facts
}

/// The recorded facts that no longer hold.
pub fn broken<'a>(recorded: impl Iterator<Item = &'a str>, today: &Facts) -> Vec<&'a str> {
    let bound = |fact: &str| {
        let (subject, number) = fact.split_once(" >= ")?;
        Some((subject.to_owned(), number.parse::<u64>().ok()?))
    };
    let holds = |fact: &str| match bound(fact) {
        Some((subject, least)) => {
            today.iter().filter_map(|now| bound(now)).any(|(s, n)| s == subject && n >= least)
        }
        None => today.contains(fact),
    };
    recorded.filter(|fact| !holds(fact)).collect()
}
