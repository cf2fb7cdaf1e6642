//! The fields of a URL's query or of a form, and links made from them.

use tonic::{Result, Status};

use crate::error::printable;
use crate::gateway::present::input;
use crate::wire::v1::Term;

/// Every link on a page repeats the fields. Only an override's `value` may be longer.
const MAX_FIELDS: usize = 80;
const MAX_LINK_BYTES: usize = 8192;
/// The fields that select clients. A comma makes a list in the first, and is part of the value in
/// the second, so that a client's label cannot widen a filter.
pub(super) const TERMS: [&str; 2] = ["where", "is"];

#[derive(Clone, Default)]
pub(super) struct Params(Vec<(String, String)>);

impl Params {
    pub(super) fn parse(encoded: &[u8]) -> Result<Self> {
        let fields =
            Vec::from_iter(form_urlencoded::parse(encoded).into_owned().take(MAX_FIELDS + 1));
        let linked = fields.iter().filter(|(name, _)| name != "value");
        let bytes: usize = linked.map(|(name, value)| name.len() + value.len()).sum();
        if fields.len() > MAX_FIELDS || bytes > MAX_LINK_BYTES {
            return Err(Status::invalid_argument(format!(
                "a request has at most {MAX_FIELDS} fields, of {MAX_LINK_BYTES} bytes in all"
            )));
        }
        Ok(Self(fields))
    }

    pub(super) fn of_selector(terms: &[Term]) -> Self {
        terms.iter().fold(Self::default(), |params, Term { key, value, is_list }| match is_list {
            true => params.add("where", format!("{key}={value}")),
            false => params.narrowed([(key, value)]),
        })
    }

    /// All but those that were left empty.
    pub(super) fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value)).filter(|it| !it.1.is_empty())
    }

    pub(super) fn has_empty_fields(&self) -> bool {
        self.fields().count() < self.0.len()
    }

    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.fields().filter(move |field| field.0 == name).map(|field| field.1)
    }

    /// Empty if there is none.
    pub(super) fn get(&self, name: &str) -> &str {
        self.all(name).last().unwrap_or_default()
    }

    /// The field `name` as `read` takes it, unless it is empty.
    pub(super) fn read<T, E: ToString>(
        &self,
        name: &str,
        read: fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let text = Some(self.get(name).trim()).filter(|text| !text.is_empty());
        text.map(|text| read(text).map_err(|why| refused(name, text, why))).transpose()
    }

    pub(super) fn selector(&self) -> Result<Vec<Term>> {
        let term = |text| input::term(text).map_err(|why| refused("filter", text, why));
        let exact = self.all("is").map(|text| Ok(Term { is_list: false, ..term(text)? }));
        self.all("where").map(term).chain(exact).collect()
    }

    /// Only the fields that select clients.
    pub(super) fn scope(&self) -> Self {
        self.keeping(|name, _| TERMS.contains(&name))
    }

    fn keeping(&self, keep: impl Fn(&str, &str) -> bool) -> Self {
        Self(self.0.iter().filter(|(name, value)| keep(name, value)).cloned().collect())
    }

    pub(super) fn only(&self, name: &str) -> Self {
        self.keeping(|own, _| own == name)
    }

    pub(super) fn without(&self, name: &str) -> Self {
        self.keeping(|own, _| own != name)
    }

    pub(super) fn remove(&self, name: &str, value: &str) -> Self {
        self.keeping(|own_name, own_value| (own_name, own_value) != (name, value))
    }

    /// With one more value of `name`.
    pub(super) fn add(&self, name: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        let mut more = self.remove(name, &value);
        more.0.push((name.to_owned(), value));
        more
    }

    /// With this as the one value of `name`.
    pub(super) fn with(&self, name: &str, value: impl ToString) -> Self {
        self.without(name).add(name, value)
    }

    /// With a term for each of these labels.
    pub(super) fn narrowed<K: AsRef<str>, V: AsRef<str>>(
        &self,
        labels: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        labels.into_iter().fold(self.clone(), |params, (key, value)| {
            let name = if value.as_ref().contains(',') { "is" } else { "where" };
            params.add(name, [key.as_ref(), value.as_ref()].join("="))
        })
    }

    pub(super) fn url(&self, path: &str) -> String {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(self.fields()).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }
}

fn refused(name: &str, text: &str, why: impl ToString) -> Status {
    Status::invalid_argument(format!("{name} \"{}\": {}", printable(text), why.to_string()))
}
