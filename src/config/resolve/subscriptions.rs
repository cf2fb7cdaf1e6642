//! One set of subscriptions from `topic`, `tag` and `subscriptions.*`.

use std::collections::{BTreeMap, BTreeSet};

use super::Resolver;
use crate::config::key::{Key, TAG, TAG_TYPE, TOPIC};
use crate::config::layer::{Layer, Overrides, Precedence, Setting, Source, Stack};
use crate::config::literal::{check_filled, check_tags, unescape};
use crate::config::names::check_topic;
use crate::config::types::{Filter, FilterType};
use crate::config::value::Value;

impl Resolver<'_> {
    /// Also leaves both keys of each subscription, and of no other, among the values in force.
    pub(super) fn subscriptions(&mut self, overrides: &Overrides) -> BTreeMap<String, Filter> {
        if let Some(Value::Text(topic)) = self.values.0.get(&TOPIC) {
            let topic = topic.clone();
            self.inherit(&TAG, &Key::Expression(topic.clone()));
            self.inherit(&TAG_TYPE, &Key::FilterType(topic));
        }
        let topics: BTreeSet<_> = (self.stacks.keys())
            .filter_map(|key| match key {
                Key::Expression(topic) | Key::FilterType(topic) => Some(topic.clone()),
                _ => None,
            })
            .collect();
        let mut subscriptions = BTreeMap::new();
        for topic in topics {
            let keys = [Key::Expression(topic.clone()), Key::FilterType(topic.clone())];
            if matches!(overrides.values.get(&keys[0]), Some(None)) {
                for key in &keys {
                    self.stacks.remove(key);
                }
            } else if let Err(problem) = check_topic(&topic) {
                self.error(&keys[usize::from(!self.stacks.contains_key(&keys[0]))], problem);
            } else if let Some(filter) = self.filter(&keys) {
                subscriptions.insert(topic, filter);
            }
        }
        subscriptions
    }

    /// Counts the value of `from` as a value of `to`.
    fn inherit(&mut self, from: &Key, to: &Key) {
        if let Some(stack) = self.stacks.get(from).filter(|_| self.values.0.contains_key(from)) {
            self.offer(to, stack.top.clone());
        }
    }

    fn offer(&mut self, key: &Key, setting: Setting) {
        if self.stacks.get(key).is_none_or(|stack| stack.top.precedence < setting.precedence)
            && let Some(Ok(Some(value))) = key.kind().map(|kind| kind.parse(&setting.text))
        {
            self.values.0.insert(key.clone(), value);
        }
        Stack::insert(&mut self.stacks, key, setting);
    }

    fn filter(&mut self, [expression, kind]: &[Key; 2]) -> Option<Filter> {
        for (key, default) in [(expression, "*"), (kind, "tag")] {
            if !self.stacks.contains_key(key) {
                let precedence = Precedence { layer: Layer::BuiltIn, narrowness: 0, sequence: 0 };
                let (text, source) = (default.to_owned(), Source::Default);
                self.offer(key, Setting { text, source, precedence, built_from_secret: false });
            }
        }
        let (Value::Text(text), Value::Choice(index)) =
            (self.values.0.get(expression)?, self.values.0.get(kind)?)
        else {
            return None;
        };
        let (filter_type, top) = (FilterType::ALL[*index], &self.stacks[expression].top);
        if unescape(text).is_none()
            && let Err(problem) =
                check_filled(text, self.secrets.hide(expression, top), &top.source).and_then(|()| {
                    if filter_type == FilterType::Tag { check_tags(text) } else { Ok(()) }
                })
        {
            self.error(expression, problem);
            return None;
        }
        let text = unescape(text).unwrap_or(text);
        match filter_type {
            FilterType::Tag => Some(Filter::tag(text)),
            FilterType::Sql92 if text != "*" => Some(Filter::sql92(text)),
            FilterType::Sql92 => {
                self.error(kind, "sql92 needs a condition as its expression, like region = 'eu'");
                None
            }
        }
    }
}
