use std::fs;
use std::path::PathBuf;

use rmqcore::{ClientType, Config, ConfigBuilder};
use tempfile::TempDir;

pub struct Files(pub TempDir);

impl Files {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A valid builder, but for what this file adds.
    pub fn load(&self, kind: ClientType, name: &str, content: impl AsRef<[u8]>) -> ConfigBuilder {
        let mut builder = valid(kind);
        builder.load_file(self.write(name, content));
        builder
    }

    pub fn producer(&self, content: impl AsRef<[u8]>) -> ConfigBuilder {
        self.load(ClientType::Producer, "client.properties", content)
    }
}

/// Has the required options as defaults, and an empty environment.
pub fn valid(kind: ClientType) -> ConfigBuilder {
    let mut builder = Config::builder(kind);
    builder.set_default("endpoints", "127.0.0.1:1").set_default("group", "g");
    builder.load_env_from([("", ""); 0]);
    builder
}

#[track_caller]
pub fn assert_values(builder: &ConfigBuilder, expected: &[(&str, &str)]) {
    let config = builder.build().unwrap();
    for (key, value) in expected {
        let entry = config.get(key).unwrap();
        assert_eq!(entry.as_ref().map_or("(none)", |entry| entry.value()), *value, "{key}");
    }
}

#[track_caller]
pub fn assert_refused(builder: &ConfigBuilder, cause: &str) {
    let error = builder.build().expect_err(cause);
    assert!(error.message().contains(cause), "expected {cause:?} in: {error}");
}

#[track_caller]
pub fn assert_warned(builder: &ConfigBuilder, cause: &str) {
    let config = builder.build().unwrap();
    let warnings = config.warnings();
    assert!(warnings.iter().any(|w| w.to_string().contains(cause)), "{cause:?}: {warnings:?}");
}

pub fn all_values(builder: &ConfigBuilder) -> Vec<String> {
    let entries = builder.build().unwrap().entries();
    entries.iter().map(|entry| format!("{}={}", entry.key(), entry.value())).collect()
}

#[track_caller]
pub fn assert_noted(builder: &ConfigBuilder, text: &str) {
    let config = builder.build().unwrap();
    let notices = config.notices();
    assert!(notices.iter().any(|n| n.to_string().contains(text)), "{text:?}: {notices:?}");
}
