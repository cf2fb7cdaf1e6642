//! Which clients a query means: `key=value`, `key!=value` and `key=a,b` terms on
//! properties and on built-in keys.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result, printable};
use crate::properties::ClientProperties;
use crate::wire::v1::{Client, Term};

const MAX_TERMS: usize = 64;
/// No client has a longer value.
const MAX_VALUE_BYTES: usize = 1024;

pub(crate) const CLIENT_ID: &str = "rocketmq.client-id";
pub(crate) const GROUP: &str = "rocketmq.group";
const LANGUAGE: &str = "rocketmq.language";
pub(crate) const NAMESPACE: &str = "rocketmq.namespace";
pub(crate) const TOPIC: &str = "rocketmq.topic";
pub(crate) const TYPE: &str = "rocketmq.type";
const BUILT_IN_KEYS: [&str; 6] = [CLIENT_ID, GROUP, LANGUAGE, NAMESPACE, TOPIC, TYPE];

/// Terms that must all hold. With none, every client matches.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<StoredTerm>", into = "Vec<StoredTerm>")]
pub(crate) struct Selector(Vec<Term>);

impl Selector {
    pub(crate) fn new(terms: Vec<Term>) -> Result<Self> {
        Self::checked(terms.into_iter().map(normalized).collect())
    }

    fn checked(terms: Vec<Term>) -> Result<Self> {
        if terms.len() > MAX_TERMS {
            let message =
                format!("the selector has {} terms; the limit is {MAX_TERMS}", terms.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        terms.iter().try_for_each(|term| check_key(key_of(term)))?;
        Ok(Self(terms))
    }

    /// In one canonical order, since it is part of an override's identity. One that can never
    /// match is refused.
    pub(crate) fn for_override(terms: Vec<Term>) -> Result<Self> {
        Self::as_stored(terms.into_iter().map(normalized).collect())
    }

    /// Takes the terms without normalizing them, so that loading a store never changes which
    /// clients match.
    pub(crate) fn as_stored(mut terms: Vec<Term>) -> Result<Self> {
        terms.sort_by(|a, b| order(a).cmp(&order(b)));
        terms.dedup();
        let selector = Self::checked(terms)?;
        let clashes = |both: &&[Term]| {
            both[0].key == both[1].key && both[0].key != TOPIC && both.iter().all(is_plain)
        };
        let problem = if let Some([term, _]) = selector.0.windows(2).find(clashes) {
            format!("no client has two values of {}; list them as KEY=A,B", term.key)
        } else if let Some(term) = selector.0.iter().find(|t| t.value.len() > MAX_VALUE_BYTES) {
            format!("the value for {} is over {MAX_VALUE_BYTES} bytes", term.key)
        } else {
            return Ok(selector);
        };
        Err(Error::new(ErrorKind::InvalidArgument, problem))
    }

    /// Of two overrides of one key, the narrower wins.
    pub(crate) fn narrowness(&self) -> (bool, usize) {
        (self.0.iter().any(|term| term.key == CLIENT_ID), self.0.len())
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        let is_same = |own: &Term, term: &Term| {
            (&own.key, &own.value) == (&term.key, &term.value) || identity(own) == identity(term)
        };
        other.0.iter().all(|term| self.0.iter().any(|own| is_same(own, term)))
    }

    pub(crate) fn terms(&self) -> &[Term] {
        &self.0
    }

    /// What selectors are sorted by.
    pub(crate) fn order(&self) -> impl Iterator<Item = (&str, &str, bool)> {
        self.0.iter().map(order)
    }

    /// Whether each term asks for one value.
    pub(crate) fn is_plain(&self) -> bool {
        self.0.iter().all(is_plain)
    }

    pub(crate) fn matches(&self, client: &Client) -> bool {
        let holds =
            |term: &Term| values(client, key_of(term)).iter().any(|value| names(term, value));
        self.0.iter().all(|term| holds(term) != is_negated(term))
    }

    /// Whether the selector names no topic, or this one among them.
    pub(crate) fn allows_topic(&self, topic: &str) -> bool {
        let mut wanted = self.0.iter().filter(|term| term.key == TOPIC).peekable();
        wanted.peek().is_none() || wanted.any(|term| names(term, topic))
    }
}

/// Whether two selectors differ at most in the order of their terms and of their lists. A list is
/// stored as it was typed all the same, since it also names the value that it spells.
pub fn is_same_selector(first: &[Term], second: &[Term]) -> bool {
    BTreeSet::from_iter(first.iter().map(identity))
        == BTreeSet::from_iter(second.iter().map(identity))
}

fn identity(term: &Term) -> (&str, BTreeSet<&str>) {
    let values: BTreeSet<&str> = match term.is_list {
        true => term.value.split(',').map(str::trim).collect(),
        false => BTreeSet::from([term.value.as_str()]),
    };
    (term.key.as_str(), values)
}

/// `key=value`, where a comma is part of the value.
pub fn plain_term(key: &str, value: &str) -> Term {
    Term { key: key.to_owned(), value: value.to_owned(), is_list: false }
}

fn key_of(term: &Term) -> &str {
    term.key.strip_suffix('!').unwrap_or(&term.key)
}

pub(crate) fn is_negated(term: &Term) -> bool {
    term.key.ends_with('!')
}

pub(crate) fn is_plain(term: &Term) -> bool {
    !term.is_list && !is_negated(term)
}

/// A list also names the value that it spells, since a property may have commas.
fn names(term: &Term, value: &str) -> bool {
    term.value == value || (term.is_list && term.value.split(',').any(|item| item.trim() == value))
}

/// mqadmin, and so `rmqctl producer-connection`, prints `PYTHON` and `DOTNET`.
fn normalized(mut term: Term) -> Term {
    let spelling = match key_of(&term) {
        LANGUAGE => language_name,
        TYPE => kebab,
        _ => return term,
    };
    term.value = Vec::from_iter(term.value.split(',').map(spelling)).join(",");
    term
}

/// The header and the user agent spell some languages differently; operators get one name.
pub(crate) fn language_name(spelling: &str) -> String {
    match kebab(spelling).as_str() {
        "dotnet" | "dot-net" => "csharp".to_owned(),
        "golang" => "go".to_owned(),
        "node-js" => "nodejs".to_owned(),
        other => other.to_owned(),
    }
}

pub(crate) fn kebab(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

fn order(term: &Term) -> (&str, &str, bool) {
    (&term.key, &term.value, term.is_list)
}

/// A term in a file. A comma in the plain form is part of the value.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a term is \"KEY=VALUE\", or {\"list\": \"KEY=A,B\"}")]
pub enum StoredTerm {
    /// `KEY=VALUE` or `KEY!=VALUE`.
    Plain(String),
    /// Several values.
    List {
        /// `KEY=A,B` or `KEY!=A,B`.
        list: String,
    },
}

impl TryFrom<StoredTerm> for Term {
    type Error = Error;

    fn try_from(stored: StoredTerm) -> Result<Self> {
        let (StoredTerm::Plain(text) | StoredTerm::List { list: text }) = &stored;
        let bad = || Error::new(ErrorKind::InvalidArgument, "a term is written KEY=VALUE");
        let (key, value) = text.split_once('=').ok_or_else(bad)?;
        let is_list = matches!(stored, StoredTerm::List { .. });
        Ok(Self { key: key.to_owned(), value: value.to_owned(), is_list })
    }
}

impl From<Term> for StoredTerm {
    fn from(Term { key, value, is_list }: Term) -> Self {
        let text = format!("{key}={value}");
        if is_list { Self::List { list: text } } else { Self::Plain(text) }
    }
}

impl TryFrom<Vec<StoredTerm>> for Selector {
    type Error = Error;

    fn try_from(stored: Vec<StoredTerm>) -> Result<Self> {
        Self::as_stored(stored.into_iter().map(Term::try_from).collect::<Result<_>>()?)
    }
}

impl From<Selector> for Vec<StoredTerm> {
    fn from(selector: Selector) -> Self {
        selector.0.into_iter().map(StoredTerm::from).collect()
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&audience(&self.0))
    }
}

/// Each term as `KEY=VALUE`.
pub fn spell(terms: &[Term]) -> Vec<String> {
    terms.iter().map(|term| format!("{}={}", term.key, term.value)).collect()
}

/// The clients that `terms` select, for people.
pub fn audience(terms: &[Term]) -> String {
    if terms.is_empty() { "all clients".to_owned() } else { spell(terms).join(" ") }
}

/// The client's property `key`, or nothing.
pub fn label(client: &Client, key: &str) -> String {
    client.properties.get(key).cloned().unwrap_or_default()
}

/// Refuses a key that no client can have, so that a typo does not look like "no clients".
pub(crate) fn check_key(key: &str) -> Result<()> {
    if BUILT_IN_KEYS.contains(&key) || ClientProperties::check_entry(key, "").is_ok() {
        return Ok(());
    }
    let (key, known) = (printable(key), BUILT_IN_KEYS.join(", "));
    let message = format!("\"{key}\" is neither a valid client property key nor one of {known}");
    Err(Error::new(ErrorKind::InvalidArgument, message))
}

/// What `client` has for `key`. Only topics come several at a time.
pub(crate) fn values<'a>(client: &'a Client, key: &str) -> &'a [String] {
    use std::slice::from_ref;
    match key {
        CLIENT_ID => from_ref(&client.client_id),
        GROUP => client.group.as_slice(),
        LANGUAGE => from_ref(&client.language),
        NAMESPACE => client.namespace.as_slice(),
        TOPIC => &client.topics,
        TYPE => from_ref(&client.r#type),
        _ => client.properties.get(key).map_or(&[], from_ref),
    }
}

/// Every key that selects `client`, with its values.
pub(crate) fn terms_of(client: &Client) -> impl Iterator<Item = (&str, &[String])> {
    let keys = BUILT_IN_KEYS.into_iter().chain(client.properties.keys().map(String::as_str));
    keys.map(|key| (key, values(client, key))).filter(|(_, values)| !values.is_empty())
}
