use rmqcore::ClientType::Producer;

use crate::support::{Files, assert_refused, assert_values};

const MIB: usize = 1 << 20;

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|n| line(n) + "\n").collect()
}

#[test]
fn a_file_may_have_one_mebibyte_and_no_more() {
    let files = Files::new();
    files.producer("#".repeat(MIB)).build().unwrap();
    assert_refused(&files.producer("#".repeat(MIB + 1)), "limit of 1 MiB");
    std::fs::File::create(files.0.path().join("huge")).unwrap().set_len(1 << 36).unwrap();
    assert_refused(&files.producer("custom.a=${file:huge}"), "limit of 1 MiB");
}

#[test]
fn yaml_may_nest_32_levels_and_no_more() {
    let files = Files::new();
    let yaml = |text: String| files.load(Producer, "application.yml", text);
    let nested = |depth| format!("{}1{}", "{a: ".repeat(depth), "}".repeat(depth));
    yaml(nested(32)).build().unwrap();
    for deep in [
        nested(33),
        "[".repeat(500_000),
        "- ".repeat(500_000),
        format!("a0: &a0 x\n{}", lines(40, |n| format!("a{n}: &a{n} [*a{}]", n - 1))),
    ] {
        assert_refused(&yaml(deep), "limit of 32 levels");
    }
}

#[test]
fn yaml_that_multiplies_itself_is_refused() {
    let files = Files::new();
    let yaml = |text: String| files.load(Producer, "application.yml", text);
    let nine = |n: usize| vec![format!("*a{}", n - 1); 9].join(",");
    let lists = lines(20, |n| format!("a{n}: &a{n} [{}]", nine(n)));
    let merges = lines(20, |n| format!("a{n}: &a{n} {{<<: [{}]}}", nine(n)));
    assert_refused(&yaml(format!("a0: &a0 []\n{lists}")), "aliases expand past");
    assert_refused(&yaml(format!("a0: &a0 {{}}\n{merges}")), "aliases expand past");
    let long_key = format!("? {}\n: [{}]", "k".repeat(100_000), "1,".repeat(10_000));
    assert_refused(&yaml(long_key), "limit of 16 MiB");
}

#[test]
fn placeholders_that_multiply_or_nest_are_refused() {
    let files = Files::new();
    let ninefold =
        lines(30, |n| format!("custom.a{n}={}", format!("${{custom.a{}}}", n - 1).repeat(9)));
    assert_refused(&files.producer(format!("custom.a0=x\n{ninefold}")), "limit of 1 MiB");
    // 9^30 steps, unless each value is expanded only once.
    assert_values(&files.producer(format!("custom.a0=\n{ninefold}")), &[("custom.a30", "")]);
    let nested = format!("custom.a={}{}", "${A:".repeat(10_000), "}".repeat(10_000));
    assert_refused(&files.producer(nested), "limit of 32 levels");
    let chain = lines(5000, |n| format!("custom.a{n}=${{custom.a{}:end}}", n + 1));
    assert_refused(&files.producer(chain), "limit of 32 levels");
    assert_refused(
        &files.producer(lines(65, |n| format!("custom.a{n}=${{file:f{n}}}"))),
        "limit of 64 files",
    );
}

#[test]
fn diagnostics_and_history_are_bounded() {
    let files = Files::new();
    let report = files.producer(lines(5000, |n| format!("wrong{n}=1"))).check();
    assert_eq!(report.errors().len(), 101);
    assert!(report.errors()[100].message().contains("only the first 100"));
    let config = files.producer(lines(5000, |n| format!("custom.a={n}"))).build().unwrap();
    let entry = config.get("custom.a").unwrap().unwrap();
    assert_eq!(
        (entry.value(), entry.overridden().len(), config.warnings().len()),
        ("5000", 16, 101)
    );
}

#[test]
fn springs_imports_profiles_and_documents_are_bounded() {
    let files = Files::new();
    for n in 1..100 {
        files.write(&format!("f{n}.yml"), format!("spring.config.import: f{}.yml", n + 1));
    }
    let ninefold = lines(30, |n| format!("a{n}: {}", format!("${{a{}}}", n - 1).repeat(9)));
    let large =
        format!("a: '{}'\nspring.profiles.active: ${{a}}${{a}}${{a}}${{a}}", ",".repeat(MIB / 2));
    let groups = lines(100, |n| format!("spring.profiles.group.p{n}: p{}", n + 1));
    for (content, limit) in [
        ("spring.config.import: f1.yml".to_owned(), "64 Spring files"),
        (format!("spring.config.import: {}", "optional:a.yml,".repeat(65)), "64 imports"),
        (format!("spring.profiles.active: p1\n{groups}---\nspring.profiles: a"), "64 profiles"),
        ("---\na: 1\n".repeat(1025), "1024 Spring documents"),
        (format!("spring.profiles.active: ${{a30}}\n{ninefold}"), "1024 placeholders"),
        (large, "1048576 bytes"),
        (format!("spring.profiles: '{}a'", "!(".repeat(10_000)), "32 levels"),
    ] {
        assert_refused(&files.load(Producer, "application.yml", content), limit);
    }
}
