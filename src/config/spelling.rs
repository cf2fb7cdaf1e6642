//! Compares names leniently: `requestTimeout`, `request_timeout` and `request-timeout` are one.

/// A name without what option names ignore: case, `-` and `_`.
pub(super) fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase())
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    fold(a).eq(fold(b))
}

/// Like [`fold`], and also without dots, which an environment variable's name cannot hold.
pub(super) fn letters(name: &str) -> String {
    fold(name).filter(|c| *c != '.').collect()
}

/// The name that `typed` is most likely a typo of, if any is near enough.
pub(crate) fn closest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_COMPARED: usize = 64;
    let typed = Some(letters(typed)).filter(|typed| typed.len() <= MAX_COMPARED)?;
    let distances = names.map(|name| (strsim::osa_distance(&typed, &letters(name)), name));
    let (distance, name) = distances.min()?;
    (distance <= (typed.len() / 4).clamp(1, 3)).then_some(name)
}
