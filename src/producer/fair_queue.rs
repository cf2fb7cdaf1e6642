//! Shares a bounded resource between topics: the producer's buffer, or its RPCs in flight.
//!
//! Each topic's items wait in their own order, and the topic that holds least goes next. A topic
//! may hold at most [`SHARE_OF_FREE`] times what is still free. So one whose broker hangs stops at
//! four fifths, and however many hang, they leave some room for the rest.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use crate::batching::Load;

const SHARE_OF_FREE: usize = 4;
/// An item is small if this many like it fit in the limit on bytes.
const SMALL_ONE_IN: usize = 64;

pub(super) struct FairQueue<T> {
    used: Load,
    /// Those that hold something or wait.
    topics: HashMap<Arc<str>, Topic<T>>,
    /// How many of them hold something.
    holders: usize,
    /// The topics that wait, by the count that each holds and then by whose turn it is.
    order: BTreeMap<(usize, u64), Arc<str>>,
    next_turn: u64,
    /// Until two topics have been here at once, one may have it all.
    is_shared: bool,
}

struct Topic<T> {
    used: Load,
    waiting: VecDeque<(Load, T)>,
    turn: u64,
}

impl<T> FairQueue<T> {
    pub(super) fn new(is_shared: bool) -> Self {
        let (used, topics, order) = Default::default();
        Self { used, topics, holders: 0, order, next_turn: 0, is_shared }
    }

    pub(super) fn used(&self) -> Load {
        self.used
    }

    /// Whether an item of this topic could take its room now, without overtaking another.
    pub(super) fn has_room_for(&self, topic: &str, load: Load, limit: Load) -> bool {
        match self.topics.get(topic) {
            Some(topic) => topic.waiting.is_empty() && self.allows(topic.used, load, limit),
            None => self.allows(Load::default(), load, limit),
        }
    }

    pub(super) fn has_room_for_any_topic(&self, limit: Load) -> bool {
        let allows_any = |own| self.allows(own, limit, limit);
        self.order.is_empty() && self.topics.values().all(|topic| allows_any(topic.used))
    }

    /// The last item allowed may pass the limit on bytes. A topic that holds nothing is not bound
    /// by the count. Nor is it by the bytes, if one other topic took them all before they were
    /// shared, or if its item is small: a few large ones that hang must not shut it out.
    fn allows(&self, own: Load, item: Load, limit: Load) -> bool {
        if own.count == 0 {
            let is_small = item.bytes <= limit.bytes / SMALL_ONE_IN;
            return self.used.bytes < limit.bytes * if is_small { 2 } else { 1 }
                || self.holders == 1;
        }
        let has_its_share = self.is_shared && own.reaches(self.share(limit));
        !has_its_share && !self.used.reaches(limit)
    }

    fn share(&self, limit: Load) -> Load {
        let of_free = |limit: usize, used| limit.saturating_sub(used).saturating_mul(SHARE_OF_FREE);
        Load {
            count: of_free(limit.count, self.used.count),
            bytes: of_free(limit.bytes, self.used.bytes),
        }
    }

    pub(super) fn take(&mut self, topic: &Arc<str>, load: Load) {
        self.change(topic, |topic| topic.used = topic.used.plus(load));
    }

    pub(super) fn release(&mut self, topic: &Arc<str>, load: Load) {
        self.change(topic, |topic| topic.used = topic.used.minus(load));
    }

    pub(super) fn wait(&mut self, topic: &Arc<str>, load: Load, item: T) {
        self.change(topic, |topic| topic.waiting.push_back((load, item)));
    }

    /// The next item that has room, which it now holds.
    pub(super) fn admit_next(&mut self, limit: Load) -> Option<T> {
        // No topic after one that is over its count is under it.
        let counts = match self.is_shared {
            true => self.share(limit).count.max(1),
            false => usize::MAX,
        };
        let mut names = self.order.range(..(counts, 0)).map(|(_, name)| name);
        let has_room = |topic: &Topic<T>| self.allows(topic.used, topic.waiting[0].0, limit);
        let name = names.find(|name| has_room(&self.topics[*name]))?.clone();
        self.change(&name, |topic| {
            let (load, item) = topic.waiting.pop_front()?;
            topic.used = topic.used.plus(load);
            Some(item)
        })
    }

    /// Removes each topic's first waiting items, for as long as they match.
    pub(super) fn remove_first_while(&mut self, matches: impl Fn(&T) -> bool) -> Vec<T> {
        let mut removed = Vec::new();
        for name in Vec::from_iter(self.order.values().cloned()) {
            self.change(&name, |topic| {
                let count = topic.waiting.iter().take_while(|(_, item)| matches(item)).count();
                removed.extend(topic.waiting.drain(..count).map(|(_, item)| item));
            });
        }
        removed
    }

    /// Changes one topic, and keeps the totals and the order in step.
    fn change<R>(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Topic<T>) -> R) -> R {
        let new = || Topic { used: Load::default(), waiting: VecDeque::new(), turn: 0 };
        let topic = self.topics.entry(name.clone()).or_insert_with(new);
        let (before, was_waiting) = (topic.used, !topic.waiting.is_empty());
        if was_waiting {
            self.order.remove(&(before.count, topic.turn));
        }
        let result = change(topic);
        self.used = self.used.plus(topic.used).minus(before);
        self.holders = self.holders + topic.used.count.min(1) - before.count.min(1);
        if !topic.waiting.is_empty() {
            if !was_waiting || topic.used.count > before.count {
                self.next_turn += 1;
                topic.turn = self.next_turn;
            }
            self.order.insert((topic.used.count, topic.turn), name.clone());
        } else if topic.used.count == 0 {
            self.topics.remove(name);
        }
        self.is_shared |= self.topics.len() > 1;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Load = Load { count: 100, bytes: 1000 };
    const SMALL: Load = Load { count: 1, bytes: 1 };

    fn fill(queue: &mut FairQueue<&str>, topic: &str, load: Load) -> usize {
        let mut taken = 0;
        while queue.has_room_for(topic, load, LIMIT) {
            queue.take(&topic.into(), load);
            taken += 1;
        }
        taken
    }

    #[test]
    fn each_topic_that_fills_up_leaves_room_for_the_next() {
        let mut queue = FairQueue::new(true);
        assert_eq!(["a", "b", "c"].map(|topic| fill(&mut queue, topic, SMALL)), [80, 16, 4]);
        let mut queue = FairQueue::new(true);
        let large = Load { count: 1, bytes: 100 };
        assert_eq!(["a", "b", "c"].map(|topic| fill(&mut queue, topic, large)), [8, 2, 0]);
        assert_eq!(fill(&mut queue, "c", SMALL), 1);
    }

    #[test]
    fn a_lone_topic_has_it_all_and_a_second_still_gets_through() {
        for (load, all) in [(SMALL, 100), (Load { count: 1, bytes: 100 }, 10)] {
            let mut queue = FairQueue::new(false);
            assert_eq!(["a", "b"].map(|topic| fill(&mut queue, topic, load)), [all, 1]);
        }
    }

    #[test]
    fn topics_take_turns_and_each_keeps_its_order() {
        let (mut queue, whole) = (FairQueue::new(true), Load { count: 1, bytes: LIMIT.bytes });
        for item in ["a1", "a2", "b1", "b2", "c1"] {
            queue.wait(&item[..1].into(), whole, item);
        }
        assert!(!queue.has_room_for("a", SMALL, LIMIT));
        let mut admitted = Vec::new();
        while let Some(item) = queue.admit_next(LIMIT) {
            queue.release(&item[..1].into(), whole);
            admitted.push(item);
        }
        assert_eq!(admitted, ["a1", "b1", "c1", "a2", "b2"]);
        assert!(queue.topics.is_empty() && queue.holders == 0);
    }
}
