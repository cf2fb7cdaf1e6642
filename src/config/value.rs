//! The types of option values: from text, and back to canonical text.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::SignedDuration;

use super::names::{check_group, check_lite_topic, check_topic};
use super::spelling::same_name;
use super::types::LogLevel;
use crate::endpoint::Endpoints;
use crate::error::printable;

/// A bare number of seconds above this was probably meant as milliseconds.
const MAX_BARE_SECONDS: u64 = 300;
const MAX_STEPS: usize = 64;
/// The stock producer's first step. Less would make a failing FIFO listener a busy loop.
pub(crate) const MIN_BACKOFF: Duration = Duration::from_millis(10);
/// The longest that a stock proxy makes a message invisible.
pub(crate) const MAX_BACKOFF: Duration = Duration::from_secs(12 * 3600);
const SIZE_UNITS: [(&str, usize); 3] = [("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)];

/// The type of an option. Two numbers are the inclusive minimum and maximum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Count(usize, usize),
    /// In bytes.
    Size(usize, usize),
    Duration(Duration, Duration),
    /// A bare number is seconds, as in the Spring starter.
    DurationOrSeconds(Duration, Duration),
    /// Zero is allowed too, and turns the feature off.
    DurationOrOff(Duration, Duration),
    Durations,
    Choice(&'static [&'static str]),
    Endpoints,
    /// One address, in plaintext.
    HttpProxy,
    Topic,
    Topics,
    /// `*` is every topic.
    TopicsOrAll,
    LiteTopics,
    /// Keys that an operator may set, or their beginnings followed by `*`.
    OperatorKeys,
    Group,
    Expression,
    Path,
    /// Safe as a header's value, and as one field of `authorization`.
    HeaderText,
    SecretHeaderText,
    Secret,
}

pub(super) enum Value {
    Bool(bool),
    Number(usize),
    Duration(Duration),
    Durations(Vec<Duration>),
    /// An index into the kind's choices.
    Choice(usize),
    /// With `Some(true)` for `https://`, `Some(false)` for `http://`, and `None` for no scheme.
    Endpoints(Endpoints, Option<bool>),
    Names(BTreeSet<String>),
    Text(String),
}

type KeyParser = fn(&str) -> crate::Result<String>;

impl Kind {
    pub(super) fn is_secret(self) -> bool {
        matches!(self, Self::Secret | Self::SecretHeaderText)
    }

    pub(super) fn is_list(self) -> bool {
        matches!(
            self,
            Self::Endpoints
                | Self::Topics
                | Self::TopicsOrAll
                | Self::LiteTopics
                | Self::OperatorKeys
                | Self::Durations
        )
    }

    /// What a value must be; completes "expected ...".
    pub(super) fn describe(self) -> String {
        let range = |min, max| {
            format!("a duration from {} to {}", format_duration(min), format_duration(max))
        };
        match self {
            Self::Bool => "true or false".into(),
            Self::Count(min, max) => format!("a whole number from {min} to {max}"),
            Self::Size(min, max) => {
                format!("a size from {} to {}", format_size(min), format_size(max))
            }
            Self::Duration(min, max) | Self::DurationOrSeconds(min, max) => range(min, max),
            Self::DurationOrOff(min, max) => {
                format!("{}, or 0s for off", range(min, max))
            }
            Self::Durations => format!("a list of up to {MAX_STEPS} durations from 10ms to 12h"),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::Endpoints => "a list of host:port".into(),
            Self::HttpProxy => "host:port or http://host:port".into(),
            Self::Topic => "a topic name".into(),
            Self::Topics | Self::LiteTopics => "a list of topic names".into(),
            Self::TopicsOrAll => "a list of topic names, or *".into(),
            Self::OperatorKeys => "a list of keys, which may end in *".into(),
            Self::Group => "a group name".into(),
            Self::Expression => "a filter expression".into(),
            Self::Path => "a path".into(),
            Self::HeaderText | Self::SecretHeaderText => {
                "printable ASCII without spaces or commas".into()
            }
            Self::Secret => "text without line breaks or control characters".into(),
        }
    }

    /// `None` means unset. `operator_key` checks an item of [`Self::OperatorKeys`] against the
    /// option table and returns its canonical spelling; `Key::parse_value` supplies it.
    pub(super) fn parse(
        self,
        untrimmed: &str,
        operator_key: KeyParser,
    ) -> Result<Option<Value>, String> {
        let text = untrimmed.trim();
        let mismatch = || format!("expected {}, found \"{}\"", self.describe(), printable(text));
        let as_text = |text: &str| Some(Value::Text(text.to_owned()));
        let value = match self {
            Self::Bool => parse_bool(text).map(Value::Bool),
            Self::Count(min, max) => {
                text.parse().ok().filter(|n| (min..=max).contains(n)).map(Value::Number)
            }
            Self::Size(min, max) => {
                parse_size(text).filter(|n| (min..=max).contains(n)).map(Value::Number)
            }
            Self::Duration(min, max)
            | Self::DurationOrSeconds(min, max)
            | Self::DurationOrOff(min, max) => {
                let may_be_off = matches!(self, Self::DurationOrOff(..));
                (self.parse_duration(text)?)
                    .filter(|time| (min..=max).contains(time) || (may_be_off && time.is_zero()))
                    .map(Value::Duration)
            }
            Self::Choice(all) => {
                let find = |text| all.iter().position(|choice| same_name(choice, text));
                find(text).or_else(|| find(LogLevel::synonym(text)?)).map(Value::Choice)
            }
            Self::Expression if text.is_empty() => as_text("*"),
            Self::Expression => as_text(text),
            // An empty list allows no key. Treating it as unset would allow all, the default.
            Self::OperatorKeys => {
                let canonical = |key: &str| match key.ends_with('*') {
                    true => Ok(key.to_owned()),
                    false => operator_key(key),
                };
                let keys: crate::Result<_> = list_items(text).map(canonical).collect();
                Some(Value::Names(keys.map_err(|e| e.to_string())?))
            }
            Self::Topics | Self::TopicsOrAll | Self::LiteTopics
                if list_items(text).next().is_none() =>
            {
                return Ok(None);
            }
            _ if text.is_empty() => return Ok(None),
            Self::Endpoints | Self::HttpProxy => {
                let (list, tls) = Endpoints::parse_with_scheme(text).map_err(|e| e.to_string())?;
                let is_one_plain = list.addresses().len() == 1 && tls != Some(true);
                (self == Self::Endpoints || is_one_plain).then_some(Value::Endpoints(list, tls))
            }
            Self::Topic if text.contains(',') => {
                return Err(
                    "takes one topic; for several, write subscriptions.<topic>.expression=*".into(),
                );
            }
            Self::Topic => check_topic(text).map(|()| as_text(text)).map_err(|e| e.to_string())?,
            Self::Group => check_group(text).map(|()| as_text(text)).map_err(|e| e.to_string())?,
            Self::Topics | Self::LiteTopics => {
                let names = list_items(text);
                let check = if self == Self::Topics { check_topic } else { check_lite_topic };
                names.clone().try_for_each(check).map_err(|e| e.to_string())?;
                Some(Value::Names(names.map(str::to_owned).collect()))
            }
            Self::TopicsOrAll => {
                let mut named = list_items(text).filter(|name| *name != "*");
                named.try_for_each(check_topic).map_err(|e| e.to_string())?;
                Some(Value::Names(list_items(text).map(str::to_owned).collect()))
            }
            Self::Durations => parse_durations(text).map(Value::Durations),
            Self::Path if text.contains(char::is_control) => {
                return Err(format!(
                    "{}; in a .properties file, write \\ as \\\\ or /",
                    mismatch()
                ));
            }
            Self::Path => as_text(text),
            Self::HeaderText | Self::SecretHeaderText => {
                as_text(text).filter(|_| text.bytes().all(|b| b.is_ascii_graphic() && b != b','))
            }
            Self::Secret => as_text(untrimmed).filter(|_| !untrimmed.contains(char::is_control)),
        };
        value.map(Some).ok_or_else(mismatch)
    }

    fn parse_duration(self, text: &str) -> Result<Option<Duration>, String> {
        let bare_is_seconds = matches!(self, Self::DurationOrSeconds(..));
        match text.parse::<u64>() {
            Ok(0) => Ok(Some(Duration::ZERO)),
            Ok(n @ ..=MAX_BARE_SECONDS) if bare_is_seconds => Ok(Some(Duration::from_secs(n))),
            Ok(n) if bare_is_seconds => Err(format!(
                "a bare number is seconds, and {n} looks like milliseconds; write {n}ms or {n}s"
            )),
            Ok(n) => Err(format!("a duration needs a unit; write {n}ms or {n}s")),
            Err(_) => Ok((text.to_ascii_lowercase().parse::<SignedDuration>().ok())
                .and_then(|time| Duration::try_from(time).ok())),
        }
    }

    /// The canonical text of `value`, which parses back to it.
    pub(super) fn format(self, value: &Value) -> String {
        match (value, self) {
            (Value::Bool(on), _) => on.to_string(),
            (Value::Number(bytes), Self::Size(..)) => format_size(*bytes),
            (Value::Choice(index), Self::Choice(all)) => all[*index].to_owned(),
            (Value::Number(number) | Value::Choice(number), _) => number.to_string(),
            (Value::Duration(time), _) => format_duration(*time),
            (Value::Durations(all), _) => {
                Vec::from_iter(all.iter().map(|it| format_duration(*it))).join(",")
            }
            (Value::Endpoints(list, _), _) => list.to_string(),
            (Value::Names(names), _) => Vec::from_iter(names.iter().map(String::as_str)).join(","),
            (Value::Text(text), _) => text.clone(),
        }
    }
}

fn list_items(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty())
}

/// Steps of a backoff.
pub(crate) fn parse_durations(text: &str) -> Option<Vec<Duration>> {
    let allowed = MIN_BACKOFF..=MAX_BACKOFF;
    let step = |text| Kind::Durations.parse_duration(text).ok()?.filter(|it| allowed.contains(it));
    let steps: Vec<_> = list_items(text).map(step).collect::<Option<_>>()?;
    (1..=MAX_STEPS).contains(&steps.len()).then_some(steps)
}

fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let shift = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(1 << shift)
}

/// In the largest unit that loses nothing: `500ms`, `3s`, `5m`.
pub(crate) fn format_duration(duration: Duration) -> String {
    const SECOND: u128 = 1_000_000_000;
    const UNITS: [(&str, u128); 5] =
        [("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1_000_000), ("us", 1000)];
    let nanos = duration.as_nanos();
    match UNITS.iter().find(|(_, unit)| nanos.is_multiple_of(*unit)) {
        _ if nanos == 0 => "0s".to_owned(),
        Some((name, unit)) => format!("{}{name}", nanos / unit),
        None => format!("{nanos}ns"),
    }
}

/// In the largest unit that loses nothing: `1000`, `4KB`, `64MB`.
pub(crate) fn format_size(bytes: usize) -> String {
    match SIZE_UNITS.iter().find(|(_, unit)| bytes > 0 && bytes.is_multiple_of(*unit)) {
        Some((name, unit)) => format!("{}{name}", bytes / unit),
        None => bytes.to_string(),
    }
}
