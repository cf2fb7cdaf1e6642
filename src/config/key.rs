//! Keys and scopes: parses any spelling of a key, and explains a spelling that is not one.

use std::fmt;

use super::spelling::{closest, letters, same_name};
use super::table::{FILTER_TYPE, Mutability, OPTIONS, SERVER_KEYS, Spec};
use super::types::{ClientType, Role};
use super::value::{Kind, Value};
use crate::error::{Error, ErrorKind, printable};

/// Which clients a value is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Client,
    Role(Role),
    Consumer(ClientType),
    Instance(Role, String),
}

/// The scopes that are one word, narrowest first.
pub(super) const SCOPES: [(&str, Scope); 6] = [
    ("simple-consumer", Scope::Consumer(ClientType::SimpleConsumer)),
    ("push-consumer", Scope::Consumer(ClientType::PushConsumer)),
    ("pull-consumer", Scope::Consumer(ClientType::PullConsumer)),
    ("producer", Scope::Role(Role::Producer)),
    ("consumer", Scope::Role(Role::Consumer)),
    ("client", Scope::Client),
];

impl Scope {
    /// Within one layer, the value with the higher number wins.
    pub(super) fn narrowness(&self) -> u8 {
        match self {
            Self::Client => 0,
            Self::Role(_) => 1,
            Self::Consumer(_) => 2,
            Self::Instance(..) => 3,
        }
    }

    fn role(&self) -> Option<Role> {
        match self {
            Self::Client => None,
            Self::Consumer(_) => Some(Role::Consumer),
            Self::Role(role) | Self::Instance(role, _) => Some(*role),
        }
    }
}

/// The client that a configuration is built for.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) client_type: ClientType,
    pub(super) name: Option<String>,
}

impl Target {
    pub(super) fn role(&self) -> Role {
        match self.client_type {
            ClientType::Producer => Role::Producer,
            _ => Role::Consumer,
        }
    }

    /// Whether a value given for `key` in `scope` applies to this client.
    pub(super) fn uses(&self, scope: &Scope, key: &Key) -> bool {
        key.role().is_none_or(|role| role == self.role())
            && match scope {
                Scope::Client => true,
                Scope::Role(role) => *role == self.role(),
                Scope::Consumer(kind) => *kind == self.client_type,
                Scope::Instance(role, name) => {
                    *role == self.role() && self.name.as_ref() == Some(name)
                }
            }
    }
}

/// A key without prefix or scope. It displays as its canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key {
    Option(&'static str),
    /// The filter expression of the subscription to this topic.
    Expression(String),
    FilterType(String),
    Property(String),
    Custom(String),
    Server(&'static str),
}

pub(super) const ACCESS_KEY: Key = Key::Option("access-key");
pub(super) const SECRET_KEY: Key = Key::Option("secret-key");
pub(super) const SECURITY_TOKEN: Key = Key::Option("security-token");
pub(super) const TOPIC: Key = Key::Option("topic");
pub(super) const TAG: Key = Key::Option("tag");
pub(super) const TAG_TYPE: Key = Key::Option("filter-expression-type");

/// Why a spelling is not a key.
pub(super) enum NotAKey<'a> {
    /// A heading such as `tls` or `producer`, which YAML yields when nothing is under it.
    Section,
    /// A key of this role, in a scope of the other.
    OnlyFor(Role),
    /// What is left after the prefix and scope.
    Unknown(&'a str),
}

impl Key {
    /// Reads `[rocketmq.][scope.]key`. `role` disambiguates `topic`, which both roles have.
    pub(super) fn parse<'a>(
        spelled: &'a str,
        bare_scope: &Scope,
        role: Role,
    ) -> Result<(Scope, Self), NotAKey<'a>> {
        let (scope, rest) = split_scope(strip_root(spelled).unwrap_or(spelled));
        let scope = scope.unwrap_or_else(|| bare_scope.clone());
        let key = Self::parse_bare(rest, scope.role().unwrap_or(role))?;
        match (key.role(), scope.role()) {
            (Some(owner), Some(given)) if owner != given => Err(NotAKey::OnlyFor(owner)),
            _ => Ok((scope, key)),
        }
    }

    /// Parses a key that an operator may override. A scope such as `producer.` is rejected: it
    /// would seem to choose which clients the override reaches, but only selectors do that.
    pub(super) fn parse_for_operator(spelled: &str) -> crate::Result<Self> {
        let (kind, problem) = match Self::parse(spelled, &Scope::Client, Role::Producer) {
            Ok((Scope::Client, key)) if key.is_for_operators() => return Ok(key),
            Ok((Scope::Client, _)) => {
                (ErrorKind::NotDynamic, "is not a key that an operator may set".to_owned())
            }
            Ok(_) => (ErrorKind::NotDynamic, "has a scope; write the key alone".to_owned()),
            Err(why) => (ErrorKind::InvalidArgument, explain(spelled, &why, false).1),
        };
        Err(Error::new(kind, format!("{}: {problem}", printable(spelled))))
    }

    fn parse_bare(text: &str, role: Role) -> Result<Self, NotAKey<'_>> {
        let (head, name) = split_head(text);
        let is = |section| same_name(head, section);
        if name.is_empty() && ["", "properties", "custom", "subscriptions"].into_iter().any(is) {
            return Err(NotAKey::Section);
        }
        if is("properties") {
            return Ok(Self::Property(name.to_owned()));
        }
        if is("custom") {
            return Ok(Self::Custom(name.to_owned()));
        }
        if is("subscriptions") {
            return match name.rsplit_once('.') {
                Some((topic, f)) if same_name(f, "expression") => {
                    Ok(Self::Expression(topic.into()))
                }
                Some((topic, f)) if same_name(f, "type") => Ok(Self::FilterType(topic.into())),
                _ => Err(NotAKey::Unknown(text)),
            };
        }
        let server = || SERVER_KEYS.iter().copied().find(|key| same_name(key, text));
        let found = Self::find_option(role, |name| same_name(name, text));
        let why = || if is_section(text) { NotAKey::Section } else { NotAKey::Unknown(text) };
        found.or_else(|| server().map(Self::Server)).ok_or_else(why)
    }

    /// The option with a name that `matches`, preferring one that `role` has.
    pub(super) fn find_option(role: Role, matches: impl Fn(&str) -> bool) -> Option<Self> {
        let found = OPTIONS.iter().filter(|spec| spec.names().any(&matches));
        found.min_by_key(|spec| !spec.applies_to(role)).map(|spec| Self::Option(spec.name))
    }

    pub(super) fn spec(&self) -> Option<&'static Spec> {
        let Self::Option(name) = self else { return None };
        OPTIONS.iter().find(|spec| spec.name == *name)
    }

    /// `None` for free text.
    pub(super) fn kind(&self) -> Option<Kind> {
        match self {
            Self::Expression(_) => Some(Kind::Expression),
            Self::FilterType(_) => Some(FILTER_TYPE),
            _ => self.spec().map(|spec| spec.kind),
        }
    }

    /// `None` if `text` means unset, or if the key takes free text. An error may quote `text`, so
    /// the caller must not show it for a secret.
    pub(super) fn parse_value(&self, text: &str) -> Result<Option<Value>, String> {
        let operator_key = |key: &str| Self::parse_for_operator(key).map(|key| key.to_string());
        self.kind().map_or(Ok(None), |kind| kind.parse(text, operator_key))
    }

    fn role(&self) -> Option<Role> {
        match self {
            Self::Expression(_) | Self::FilterType(_) => Some(Role::Consumer),
            _ => self.spec()?.role,
        }
    }

    pub(super) fn is_secret(&self) -> bool {
        self.kind().is_some_and(Kind::is_secret)
    }

    pub(super) fn is_for_operators(&self) -> bool {
        matches!(self, Self::Custom(_))
            || self.spec().is_some_and(|spec| spec.mutability == Mutability::Operator)
    }

    /// Whether a change needs a restart.
    pub(super) fn is_fixed(&self) -> bool {
        self.spec().is_some_and(|spec| spec.mutability == Mutability::Fixed)
    }
}

/// Whether `text` is what some options start with, as `tls` and `control.tls` are.
fn is_section(text: &str) -> bool {
    let text = text.strip_suffix('.').unwrap_or(text);
    let heads = |name: &str| name.match_indices('.').any(|(at, _)| same_name(&name[..at], text));
    OPTIONS.iter().flat_map(Spec::names).any(heads)
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Option(name) | Self::Server(name) => f.write_str(name),
            Self::Expression(topic) => write!(f, "subscriptions.{topic}.expression"),
            Self::FilterType(topic) => write!(f, "subscriptions.{topic}.type"),
            Self::Property(name) => write!(f, "properties.{name}"),
            Self::Custom(name) => write!(f, "custom.{name}"),
        }
    }
}

/// What follows `rocketmq.`, if the key starts so.
pub(super) fn strip_root(spelled: &str) -> Option<&str> {
    let (head, rest) = split_head(spelled);
    same_name(head, "rocketmq").then_some(rest)
}

fn split_head(text: &str) -> (&str, &str) {
    text.split_once('.').unwrap_or((text, ""))
}

fn split_scope(text: &str) -> (Option<Scope>, &str) {
    let (head, rest) = split_head(text);
    if let Some((_, scope)) = SCOPES.into_iter().find(|(name, _)| same_name(name, head)) {
        return (Some(scope), rest);
    }
    let instances = [("producers", Role::Producer), ("consumers", Role::Consumer)];
    match instances.into_iter().find(|(name, _)| same_name(name, head)) {
        Some((_, role)) => {
            let (name, rest) = split_head(rest);
            (Some(Scope::Instance(role, name.to_owned())), rest)
        }
        None => (None, text),
    }
}

const PROXY: &str = "set `endpoints` to the RocketMQ proxy (port 8081 by default)";
const OFFICIAL: &str = "RocketMQ 5 SDK";
const CREDENTIALS: &str = "set `access-key` and `secret-key`";

/// Keys of other client libraries, as [`letters`] spells them, with the library and the fix.
const FOREIGN_KEYS: &[(&[&str], &str, &str)] = &[
    (&["bootstrapservers", "metadatabrokerlist"], "Kafka", PROXY),
    (&["groupid"], "Kafka", "set `group`"),
    (&["clientid"], "Kafka", "ids are generated, so label the client with `properties.app`"),
    (&["autooffsetreset"], "Kafka", "a pull consumer takes `pull.start`"),
    (&["compressiontype", "compressioncodec"], "Kafka", "set `compression`"),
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

/// The option that `typed` is probably a typo of.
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
    let scopes = SCOPES.map(|(name, _)| name);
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
