//! What must hold for every configuration, and the fence around a fuzzed one.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use rmqcore::{ClientType, Config, ConfigBuilder, ErrorKind};
use tempfile::TempDir;

/// No confined input can spell it, so it shows only if the library gives it away.
pub const SECRET: &str = "hunter2-hunter2";
const MASK: &str = "******";

pub type Values = BTreeMap<String, String>;

/// Drops `/`, and the `2` that any escape for it needs, so no path leaves its [`Folder`].
pub fn confine(input: &[u8]) -> Vec<u8> {
    input.iter().map(|byte| if b"/2".contains(byte) { b'3' } else { *byte }).collect()
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        // One level down, so that `..` is ours too.
        fs::create_dir(root.path().join("config")).unwrap();
        Self(root)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join("config").join(name);
        fs::write(&path, content).unwrap();
        path
    }
}

/// Valid as it is, and blind to the process's environment.
pub fn builder(client_type: ClientType) -> ConfigBuilder {
    let mut builder = Config::builder(client_type);
    builder.set_default("endpoints", "127.0.0.1:1").set_default("group", "g");
    builder.set_default("access-key", "user").set_default("secret-key", SECRET);
    builder.load_env_from([("", ""); 0]);
    builder
}

pub fn values(config: &Config) -> Values {
    config.entries().iter().map(|e| (e.key().to_owned(), e.value().to_owned())).collect()
}

/// Builds, and checks the result against the report, whether it is a configuration or an error.
pub fn build(builder: &ConfigBuilder) -> Option<Config> {
    let (report, built) = (builder.check(), builder.build());
    for list in [report.errors(), report.warnings()] {
        assert!(list.len() <= 101);
        for line in list.iter().map(ToString::to_string) {
            assert_fit_to_print(&line);
            assert!(!line.contains(SECRET), "{line}");
        }
    }
    match built {
        Ok(config) => {
            assert_eq!((report.errors(), report.warnings()), (&[][..], config.warnings()));
            let json = config.to_json();
            assert!(!json.contains(SECRET), "{json}");
            assert!(serde_json::from_str::<serde_json::Value>(&json).unwrap().is_object());
            Some(config)
        }
        Err(error) => {
            assert!(matches!(error.kind(), ErrorKind::Config | ErrorKind::InvalidProperties));
            assert!(!report.errors().is_empty());
            assert_eq!(error.message().lines().count(), report.errors().len(), "{error}");
            None
        }
    }
}

pub fn assert_fit_to_print(line: &str) {
    assert!(!line.contains(char::is_control), "{line:?}");
    assert!(line.len() < 32 << 10, "a message of {} bytes", line.len());
}

/// Each value that is shown can be looked up, and means the same when it is given back.
pub fn assert_canonical(config: &Config) {
    let shown = values(config);
    let mut again = Config::builder(config.client_type());
    for (key, value) in &shown {
        assert_eq!(config.get(key).unwrap().unwrap().value(), value, "{key}");
        again.set(key, value);
    }
    // A mask is not the value, so nothing follows from giving it back.
    if shown.iter().all(|(key, value)| value != MASK || key == "secret-key") {
        assert_eq!(values(&again.set("secret-key", SECRET).build().unwrap()), shown);
    }
}

/// As `Properties.store` writes a key or a value.
pub fn escape(text: &str) -> String {
    let mut written = String::new();
    for c in text.chars() {
        match c {
            ' ' | '\\' | '=' | ':' | '#' | '!' => written.extend(['\\', c]),
            '!'..='~' => written.push(c),
            _ => written.extend(c.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04X}"))),
        }
    }
    written
}
