//! Keys and scopes: from any spelling to what is meant.

use std::fmt;

use super::suggest::explain;
use super::table::{FILTER_TYPE, Mutability, OPTIONS, SERVER_KEYS, Spec};
use super::types::ClientType;
use super::value::Kind;
use crate::error::{Error, ErrorKind, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Producer,
    Consumer,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Producer => "producer",
            Self::Consumer => "consumer",
        }
    }
}

/// Which clients a value is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Client,
    Role(Role),
    Consumer(ClientType),
    Instance(Role, String),
}

/// The scopes that are one word, narrowest first.
pub(super) const SCOPES: [(&str, Scope); 5] = [
    ("simple-consumer", Scope::Consumer(ClientType::SimpleConsumer)),
    ("push-consumer", Scope::Consumer(ClientType::PushConsumer)),
    ("producer", Scope::Role(Role::Producer)),
    ("consumer", Scope::Role(Role::Consumer)),
    ("client", Scope::Client),
];

impl Scope {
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
            ClientType::SimpleConsumer | ClientType::PushConsumer => Role::Consumer,
        }
    }

    /// Whether a value given for `key` in `scope` is this client's.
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
    /// Reads `[rocketmq.][scope.]key`. `role` settles `topic`, which both roles have.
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

    /// A scope is refused, since it would look like a selector and be none.
    pub(super) fn parse_for_operator(spelled: &str) -> crate::Result<Self> {
        let (kind, problem) = match Self::parse(spelled, &Scope::Client, Role::Producer) {
            Ok((Scope::Client, key @ Self::Custom(_))) => return Ok(key),
            Ok((Scope::Client, key))
                if key.spec().is_some_and(|spec| spec.mutability == Mutability::Operator) =>
            {
                return Ok(key);
            }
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
        let server =
            || SERVER_KEYS.iter().find(|key| same_name(key, text)).map(|k| Self::Server(k));
        (Self::find_option(role, |name| same_name(name, text)).or_else(server)).ok_or_else(|| {
            match heads_options(text) {
                true => NotAKey::Section,
                false => NotAKey::Unknown(text),
            }
        })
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

    fn role(&self) -> Option<Role> {
        match self {
            Self::Expression(_) | Self::FilterType(_) => Some(Role::Consumer),
            _ => self.spec()?.role,
        }
    }

    pub(super) fn is_secret(&self) -> bool {
        self.kind().is_some_and(Kind::is_secret)
    }

    /// Whether a change needs a restart.
    pub(super) fn is_fixed(&self) -> bool {
        self.spec().is_some_and(|spec| spec.mutability == Mutability::Fixed)
    }
}

/// Whether `text` is what some options start with, as `tls` and `control.tls` are.
fn heads_options(text: &str) -> bool {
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

/// A name without what option names ignore: case, `-` and `_`.
pub(super) fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase())
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    fold(a).eq(fold(b))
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
