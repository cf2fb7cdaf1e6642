//! Any bytes as a configuration file, in both formats.

use rmqcore::ClientType::{self, Producer, PushConsumer};

use super::support::{Folder, Values, assert_canonical, build, builder, confine, escape, values};

pub fn check(input: &[u8]) {
    let (content, folder) = (confine(input), Folder::new());
    let client_type = if input.len().is_multiple_of(2) { Producer } else { PushConsumer };
    for extension in ["properties", "yaml"] {
        let read = |stem: &str, content: &[u8]| {
            load(&folder, client_type, &format!("{stem}.{extension}"), content)
        };
        let plain = read("client", &content);
        // The same text as Windows tools save it.
        if let Ok(text) = str::from_utf8(&content)
            && plain.is_some()
            && !text.contains(['\r', '\u{feff}'])
        {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert_eq!(read("windows", &utf16), plain, "{extension}");
        }
    }
    what_is_stored_is_read_back(&folder, &String::from_utf8_lossy(&content));
}

fn load(folder: &Folder, client_type: ClientType, name: &str, content: &[u8]) -> Option<Values> {
    let mut builder = builder(client_type);
    builder.load_file(folder.write(name, content));
    let last_line = content.iter().filter(|byte| b"\r\n".contains(byte)).count() + 2;
    let report = builder.check();
    for diagnostic in report.errors().iter().chain(report.warnings()) {
        assert!(diagnostic.line().is_none_or(|n| (1..=last_line).contains(&n)), "{diagnostic}");
    }
    build(&builder).inspect(assert_canonical).as_ref().map(values)
}

fn what_is_stored_is_read_back(folder: &Folder, text: &str) {
    let pairs = text.split('|').map(|pair| pair.split_once('~').unwrap_or(("", pair)));
    let stored: Values = pairs.map(|(k, v)| (format!("custom.k{k}"), v.to_owned())).collect();
    let line = |(key, value): (&String, &String)| {
        format!("{} = \\\n  {}  \n", escape(key), escape(&value.replace("${", "$${")))
    };
    let file = folder.write("stored.properties", stored.iter().map(line).collect::<String>());
    let mut read = values(&builder(Producer).load_file(file).build().unwrap());
    read.retain(|key, _| key.starts_with("custom."));
    assert_eq!(read, stored);
}
