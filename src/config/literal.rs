//! Values that are well-formed, but almost never what was meant: a template's placeholder, a
//! ciphertext, a tag filter that matches no tag. [`ESCAPE`] lets each of them through.

use super::layer::Source;
use crate::error::printable;

/// Before a value, turns these checks off.
pub(super) const ESCAPE: &str = "literal:";

/// Jasypt, SOPS, Spring Cloud Config, Ansible and Vault.
const CIPHERTEXTS: [(&str, &str); 5] =
    [("ENC(", ")"), ("ENC[", "]"), ("{cipher}", ""), ("$ANSIBLE_VAULT;", ""), ("vault:v1:", "")];
/// Maven, Helm or Jinja, Kubernetes, and release pipelines.
const PLACEHOLDERS: [(&str, &str); 4] = [("@", "@"), ("{{", "}}"), ("$(", ")"), ("#{", "}")];
/// These also occur inside real values, as in `%DLQ%orders`.
const WHOLE_PLACEHOLDERS: [(&str, &str); 3] = [("<", ">"), ("%", "%"), ("$", "")];

pub(super) fn unescape(text: &str) -> Option<&str> {
    text.trim_start().strip_prefix(ESCAPE)
}

pub(super) fn with_escape(problem: &str) -> String {
    format!("{problem}, or start the value with `{ESCAPE}` if it is meant as written")
}

/// Fails if `text` is still encrypted or unfilled. A secret is not quoted, and counts
/// as a placeholder only if all of it is one, since a random secret can hold any characters.
pub(super) fn check_filled(text: &str, is_secret: bool, source: &Source) -> Result<(), String> {
    let text = text.trim();
    if CIPHERTEXTS.iter().any(|(open, close)| text.starts_with(open) && text.ends_with(close)) {
        return Err(with_escape(
            "is still encrypted; give the decrypted value, as through a variable or ${file:...}",
        ));
    }
    // A `${` that is left in a file's value was escaped. Here nothing has expanded it.
    let is_unexpanded = matches!(source, Source::Env(_) | Source::Pairs(_));
    let forms = PLACEHOLDERS.into_iter().chain(is_unexpanded.then_some(("${", "}")));
    let found = (forms.filter_map(|form| find_placeholder(text, form)))
        .find(|found| !is_secret || *found == text)
        .or_else(|| is_whole_placeholder(text).then_some(text));
    let Some(found) = found else { return Ok(()) };
    let shown = if is_secret { "the value".to_owned() } else { format!("`{}`", printable(found)) };
    Err(with_escape(&format!("{shown} is a placeholder that was not filled in; fill it in")))
}

fn find_placeholder<'a>(text: &'a str, (open, close): (&str, &str)) -> Option<&'a str> {
    let (before, rest) = text.split_once(open)?;
    let (inside, _) = rest.split_once(close)?;
    let is_placeholder = match open {
        // Not the `@` of an address.
        "@" => is_name(inside) && !before.ends_with(char::is_alphanumeric),
        "$(" => is_name(inside),
        _ => inside.contains(char::is_alphabetic),
    };
    is_placeholder.then(|| &text[before.len()..][..open.len() + inside.len() + close.len()])
}

fn is_whole_placeholder(text: &str) -> bool {
    WHOLE_PLACEHOLDERS.into_iter().any(|(open, close)| {
        let inside = text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        inside.is_some_and(|inside| match open {
            "<" => is_name(&inside.replace(' ', "-")),
            _ => is_name(inside) && !inside.contains(char::is_lowercase),
        })
    })
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphabetic)
        && text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

/// The broker splits a tag filter at `||` and compares each part whole. Any other syntax, such as
/// commas or wildcards, silently matches nothing while the group's offset moves past the messages.
pub(super) fn check_tags(expression: &str) -> Result<(), String> {
    let mut tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty()).peekable();
    let fix = match tags.peek() {
        _ if expression == "*" => None,
        None => Some("name a tag, or write `*` for all"),
        Some(_) => tags.find_map(fix_for_tag),
    };
    fix.map_or(Ok(()), |fix| {
        Err(with_escape(&format!("this tag filter would skip the messages that it is for; {fix}")))
    })
}

fn fix_for_tag(tag: &str) -> Option<&'static str> {
    let has_word = |words: &[&str]| {
        let is_listed = |word: &str| words.iter().any(|w| w.eq_ignore_ascii_case(word));
        tag.contains(' ') && tag.split(' ').any(is_listed)
    };
    let is_condition = tag.contains(['<', '>'])
        || (tag.contains('=') && tag.contains([' ', '\'', '!']))
        || (tag.contains('(') && has_word(&["in"]))
        || has_word(&["null", "between"]);
    if tag.contains(" #") || tag.contains("\t#") {
        Some("put the `# note` on a line of its own")
    } else if is_condition {
        Some("for a condition, set the filter's type to sql92")
    } else if tag.starts_with(['"', '\'', '“', '‘', '[', '(']) {
        Some("remove the quotes or brackets, and join tags with `||`")
    } else if tag.contains([',', ';', '|', '，', '；', '、', '｜'])
        || tag.contains("&&")
        || has_word(&["or", "and"])
    {
        Some("join tags with `||`, as in `paid || shipped`")
    } else if tag.contains('*') || tag.starts_with('!') {
        Some("there are no patterns or negation, so list the tags with `||` or write `*` alone")
    } else {
        None
    }
}
