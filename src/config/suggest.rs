//! What to tell someone whose key is not one of ours.

use super::key::{NotAKey, fold};
use super::table::{OPTIONS, SERVER_KEYS};
use crate::error::printable;

const PROXY: &str = "set `endpoints` to the RocketMQ proxy (port 8081 by default)";
const OFFICIAL: &str = "RocketMQ 5 SDK";
const CREDENTIALS: &str = "set `access-key` and `secret-key`";

/// Keys of other clients, by their letters alone: whose they are, and what to do here.
const FOREIGN_KEYS: &[(&[&str], &str, &str)] = &[
    (&["bootstrapservers", "metadatabrokerlist"], "Kafka", PROXY),
    (&["groupid"], "Kafka", "set `group`"),
    (&["clientid"], "Kafka", "ids are generated, so label the client with `properties.app`"),
    (&["retries"], "Kafka", "set `max-attempts`"),
    (&["requesttimeoutms"], "Kafka", "set `request-timeout`, with a unit"),
    (&["securityprotocol"], "Kafka", "set `ssl-enabled`"),
    (&["saslusername", "saslpassword", "sasljaasconfig"], "Kafka", CREDENTIALS),
    (&["nameserver", "namesrvaddr", "nameserveraddress"], "RocketMQ 4", PROXY),
    (&["producergroup"], "RocketMQ 4", "producers no longer have a group"),
    (&["sendmessagetimeout", "sendmsgtimeout"], "RocketMQ 4", "set `send-timeout`, with a unit"),
    (&["retrytimeswhensendfailed"], "RocketMQ 4", "set `max-attempts`"),
    (&["selectorexpression"], "RocketMQ 4", "set `tag`"),
    (&["selectortype"], "RocketMQ 4", "set `filter-expression-type`"),
    (&["tlsenable", "usetls"], "RocketMQ 4", "set `ssl-enabled`"),
    (&["consumethreadmin", "consumethreadmax"], "RocketMQ 4", "set `consumption-thread-count`"),
    (&["enablessl", "enabletls", "usessl", "withssl"], OFFICIAL, "set `ssl-enabled`"),
    (&["ak", "accesskeyid", "credentialsaccesskey"], OFFICIAL, "set `access-key`"),
    (&["sk", "accesssecret", "accesskeysecret"], OFFICIAL, "set `secret-key`"),
    (&["credentials", "credentialsaccesssecret", "credentialprovider"], OFFICIAL, CREDENTIALS),
    (&["sessiontoken"], OFFICIAL, "set `security-token`"),
    (&["filterexpression"], OFFICIAL, "set `tag`"),
    (&["subscriptionexpressions"], OFFICIAL, "write `subscriptions.<topic>.expression`"),
    (&["maxstartupattempts"], OFFICIAL, "set `startup-timeout`"),
];

/// Lower-case letters and digits alone, which is all that a variable's name keeps of a key.
pub(super) fn letters(name: &str) -> String {
    fold(name).filter(|c| *c != '.').collect()
}

pub(crate) fn closest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_COMPARED: usize = 64;
    let typed = Some(letters(typed)).filter(|typed| typed.len() <= MAX_COMPARED)?;
    let distances = names.map(|name| (strsim::osa_distance(&typed, &letters(name)), name));
    let (distance, name) = distances.min()?;
    (distance <= (typed.len() / 4).clamp(1, 3)).then_some(name)
}

/// The option that `typed` is a slip of the finger for.
pub(super) fn closest_option(typed: &str) -> Option<&'static str> {
    closest(typed, OPTIONS.iter().flat_map(|spec| spec.names()).chain(SERVER_KEYS.iter().copied()))
}

/// What to write in place of another client's key.
pub(super) fn foreign_key_advice(bare: &str) -> Option<String> {
    let typed = letters(bare);
    let (_, owner, fix) = FOREIGN_KEYS.iter().find(|(keys, ..)| keys.contains(&&*typed))?;
    Some(format!("this is a {owner} key; {fix}"))
}

fn advice(bare: &str) -> Option<String> {
    if let Some(advice) = foreign_key_advice(bare) {
        return Some(advice);
    }
    if let Some(option) = closest_option(bare) {
        return Some(format!("did you mean `{option}`?"));
    }
    let (head, rest) = bare.split_once('.')?;
    let sections = ["properties", "custom", "subscriptions", "rocketmq", "producers", "consumers"];
    let scopes = super::key::SCOPES.map(|(name, _)| name);
    Some(match closest(head, sections.into_iter().chain(scopes))? {
        "subscriptions" => "write `subscriptions.<topic>.expression` or `.type`".to_owned(),
        section => format!("did you mean `{section}.{}`?", printable(rest)),
    })
}

/// The part of a wrong key that is safe to show, and what is wrong with it.
///
/// A mistyped separator makes the value part of the key, and a wrapped line makes it a key of its
/// own. Either may be a secret. `has_value` is false for a line that is only a key.
pub(super) fn explain(spelled: &str, why: &NotAKey, has_value: bool) -> (Option<String>, String) {
    let bare = match why {
        NotAKey::Unknown(bare) => *bare,
        NotAKey::Section => {
            let problem = "expected a key before the value, as in `endpoints=host:8081`";
            return (Some(spelled.to_owned()).filter(|key| !key.is_empty()), problem.to_owned());
        }
        NotAKey::OnlyFor(role) => {
            let role = role.name();
            let problem = format!("only a {role} has this option; move it to the {role}'s scope");
            return (Some(spelled.to_owned()), problem);
        }
    };
    let head = bare.split(['.', '[']).next().unwrap_or(bare);
    if let Some(option) = closest_option(head).filter(|option| letters(option) == letters(head))
        && head != bare
        && advice(bare).is_none()
    {
        let problem = "takes one value, with nothing under it; in YAML, quote the value";
        return (Some(option.to_owned()), problem.to_owned());
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-[]%".contains(c);
    if let Some((at, odd)) = spelled.char_indices().find(|(_, c)| !is_plain(*c)) {
        let shown =
            Some(&spelled[..at]).filter(|_| advice(&bare[..bare.find(odd).unwrap_or(0)]).is_some());
        let problem = match odd {
            '：' | '＝' => {
                format!("`{odd}` is a full-width character; separate with an ASCII `=`")
            }
            _ if odd.is_ascii() && shown.is_none() => NOT_A_PAIR.to_owned(),
            _ => format!("unknown key, which holds U+{:04X}; write key=value in ASCII", odd as u32),
        };
        return (shown.map(str::to_owned), problem);
    }
    match advice(bare) {
        Some(advice) => (Some(spelled.to_owned()), format!("unknown key; {advice}")),
        None if !has_value => (None, NOT_A_PAIR.to_owned()),
        None => {
            let problem = "unknown key; an application's own keys start with `custom.`, and \
                           labels with `properties.`";
            (Some(spelled.to_owned()), problem.to_owned())
        }
    }
}

const NOT_A_PAIR: &str = "expected a known key and its value, as in `endpoints=host:8081`; a \
                          comment starts with `#`, and a value continues only after `\\`";
