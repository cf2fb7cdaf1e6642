//! The format of `java.util.Properties`, with trailing spaces trimmed unless they are escaped.

use super::document::{Document, Pair};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
const BAD_ESCAPE: &str = "has a \\u without four hex digits; write a backslash as \\\\";
const LONE_SURROGATE: &str = "has a \\u escape that is half of a surrogate pair";

pub(super) fn parse(text: &str) -> Vec<Document> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).zip(1..);
    let (mut documents, mut document) = (Vec::new(), Document::new());
    while let Some((line, number)) = lines.next() {
        // Spring's divider, which is a comment to Java.
        if matches!(line.trim_end(), "#---" | "!---") {
            documents.push(std::mem::take(&mut document));
        }
        let mut part = line.trim_start_matches(BLANKS);
        // A lone backslash continues nothing, so the next line starts afresh.
        if part.is_empty() || part == "\\" || part.starts_with(['#', '!']) {
            continue;
        }
        let mut logical = String::new();
        while ends_in_escape(part) {
            logical.push_str(&part[..part.len() - 1]);
            part = lines.next().map_or("", |(next, _)| next.trim_start_matches(BLANKS));
        }
        logical.push_str(part);
        document.push(pair(&logical, number));
    }
    documents.push(document);
    documents
}

fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|b| *b == b'\\').count() % 2 == 1
}

fn pair(logical: &str, line: usize) -> Pair {
    let mut escaped = false;
    let ends_key = |c: char| {
        let ends = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    };
    let (key, rest) = logical.split_at(logical.find(ends_key).unwrap_or(logical.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS);
    let trimmed = value.trim_end_matches(BLANKS);
    let value = &value[..value.len().min(trimmed.len() + usize::from(ends_in_escape(trimmed)))];
    let mut flaw = None;
    Pair { key: unescape(key, &mut flaw), value: unescape(value, &mut flaw), line, flaw }
}

fn unescape(text: &str, flaw: &mut Option<&'static str>) -> String {
    if !text.contains('\\') {
        return text.to_owned();
    }
    // UTF-16, because two \u escapes may make one character.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                match (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?)) {
                    Some(unit) => units.push(unit as u16),
                    None => *flaw = Some(BAD_ESCAPE),
                }
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).unwrap_or_else(|_| {
        flaw.get_or_insert(LONE_SURROGATE);
        String::from_utf16_lossy(&units)
    })
}
