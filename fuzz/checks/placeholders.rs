//! Up to four values that refer to each other, against a naive model of the manual's rules.

use rmqcore::ClientType::Producer;

use super::support::{Folder, SECRET, build, builder, confine, escape};

const KEYS: [&str; 4] = ["custom.a", "custom.b", "custom.c", "custom.d"];
const VARIABLES: [(&str, &str); 3] = [("X", "x ${Y}"), ("Y", "note"), ("Z", "")];
const NOTE: &str = "${X} as it is";

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(&confine(input)).into_owned();
    let written: Vec<_> = KEYS.into_iter().zip(text.splitn(KEYS.len(), '\n')).collect();
    let folder = Folder::new();
    folder.write("note", format!("{NOTE}\r\n"));
    let lines = written.iter().map(|(key, value)| format!("{key}={}\n", escape(value)));
    let file = folder.write("client.properties", lines.collect::<String>());
    let config = build(builder(Producer).load_env_from(VARIABLES).load_file(file));

    let mut model = Model { written: &written, open: Vec::new(), steps: 0 };
    let expected: Result<Vec<_>, _> = written.iter().map(|(key, _)| model.key(key)).collect();
    match (config, expected) {
        (Some(config), Ok(expected)) => {
            for ((key, _), value) in written.iter().zip(&expected) {
                let shown = if value.contains(SECRET) { "******" } else { value };
                assert_eq!(config.get(key).unwrap().unwrap().value(), shown, "{key}");
            }
        }
        (Some(config), Err(Stop::Unmodelled)) => {
            let size: usize = config.entries().iter().map(|entry| entry.value().len()).sum();
            assert!(size <= (1 << 20) + text.len() + 1024, "{size} bytes");
        }
        (None, Err(_)) => {}
        (config, expected) => panic!("got {config:?}, but expected {expected:?}"),
    }
}

#[derive(Debug)]
enum Stop {
    Refused,
    /// Another spelling of a key, or near one of the limits.
    Unmodelled,
}

struct Model<'a> {
    written: &'a [(&'a str, &'a str)],
    open: Vec<&'a str>,
    steps: usize,
}

impl<'a> Model<'a> {
    fn key(&mut self, key: &'a str) -> Result<String, Stop> {
        if self.open.contains(&key) {
            return Err(Stop::Refused);
        }
        self.open.push(key);
        let value = self.text(self.written.iter().find(|(name, _)| *name == key).unwrap().1);
        self.open.pop();
        value
    }

    fn text(&mut self, mut rest: &'a str) -> Result<String, Stop> {
        let mut value = String::new();
        while let Some(c) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix("$${") {
                value.push_str("${");
                rest = after;
            } else if let Some(after) = rest.strip_prefix("${") {
                let is_balanced = |end: &usize| {
                    after[..*end].matches('{').count() == after[..*end].matches('}').count()
                };
                let end = after.match_indices('}').map(|(at, _)| at).find(is_balanced);
                let end = end.ok_or(Stop::Refused)?;
                value.push_str(&self.placeholder(&after[..end])?);
                rest = &after[end + 1..];
            } else {
                value.push(c);
                rest = &rest[c.len_utf8()..];
            }
        }
        Ok(value)
    }

    fn placeholder(&mut self, body: &'a str) -> Result<String, Stop> {
        self.steps += 1;
        if self.steps > 30 {
            return Err(Stop::Unmodelled);
        }
        let (name, default) = body.split_once(':').map_or((body, None), |(n, d)| (n, Some(d)));
        if let ("file", Some(path)) = (name, default) {
            let is_note = self.text(path)?.trim() == "note";
            return if is_note { Ok(NOTE.to_owned()) } else { Err(Stop::Unmodelled) };
        }
        let name = name.trim();
        match (VARIABLES.iter().find(|(variable, _)| *variable == name), default) {
            (Some((_, "")), Some(default)) => self.text(default),
            (Some((_, value)), _) => Ok((*value).to_owned()),
            _ if name == "secret-key" => Ok(SECRET.to_owned()),
            _ if self.written.iter().any(|(key, _)| *key == name) => self.key(name),
            _ if name.contains(char::is_lowercase) => Err(Stop::Unmodelled),
            (None, default) => self.text(default.ok_or(Stop::Refused)?),
        }
    }
}
