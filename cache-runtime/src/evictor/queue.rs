//! The evictions that Redis has yet to acknowledge.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::filter::Filter;
use crate::address::{Address, Evictable};
use crate::store::StoreError;
use crate::time::Tick;

/// Bounds the memory of one queued clear. Its other keys are not cached until it has gone through.
const MAX_EVICTED_AHEAD: usize = 100_000;

/// Why an eviction is queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    Unsent,
    Failed,
    /// Redis acknowledged it, and then lost it.
    Lost,
}

struct Queued {
    /// Only an eviction that is sent after this stands for it.
    since: Tick,
    was_tried: bool,
    /// For a clear: its keys that have been evicted one by one since, and can be trusted.
    evicted_ahead: HashSet<Address>,
}

pub(super) struct Queue {
    entries: HashMap<Evictable, Queued>,
    capacity: usize,
    /// Extra capacity for lost evictions, which must not turn the others into clears.
    room_for_lost: usize,
    filter: Arc<Filter>,
}

impl Queue {
    pub(super) fn new(capacity: usize, filter: Arc<Filter>) -> Self {
        Self { entries: HashMap::default(), capacity, room_for_lost: 0, filter }
    }

    pub(super) fn push(&mut self, targets: &[Evictable], reason: Reason) {
        if reason == Reason::Lost {
            self.room_for_lost = self.room_for_lost.max(targets.len());
        }
        for target in targets {
            self.insert(target.clone(), reason);
        }
        while self.entries.len() > self.capacity.saturating_add(self.room_for_lost)
            && let Some(prefix) = self.prefix_with_most_keys()
        {
            self.replace_keys_with_clear(prefix);
        }
    }

    /// Redis has applied an eviction that was sent at `sent`.
    pub(super) fn acknowledge(&mut self, target: &Evictable, sent: Tick) {
        if self.entries.get(target).is_some_and(|queued| queued.since < sent) {
            self.remove(target);
        }
        if let Evictable::Key(address) = target {
            for prefix in address.prefixes() {
                if let Some(clear) = self.entries.get_mut(&Evictable::All(prefix))
                    && clear.since < sent
                    && clear.evicted_ahead.len() < MAX_EVICTED_AHEAD
                {
                    clear.evicted_ahead.insert(address.clone());
                }
            }
        }
        if self.entries.is_empty() {
            self.room_for_lost = 0;
        }
    }

    /// Since when this key has needed an eviction, if it does.
    pub(super) fn needs_eviction(&self, address: &Address) -> Result<Option<Tick>, StoreError> {
        let mut since = self.entries.get(&Evictable::Key(address.clone())).map(|queued| queued.since);
        let clears =
            address.prefixes().into_iter().filter_map(|prefix| self.entries.get(&Evictable::All(prefix)));
        for clear in clears.filter(|clear| !clear.evicted_ahead.contains(address)) {
            if clear.evicted_ahead.len() >= MAX_EVICTED_AHEAD {
                return Err(StoreError::new("a clear of this cache is still queued"));
            }
            since = since.max(Some(clear.since));
        }
        Ok(since)
    }

    /// What to send now, each with the time since when it is queued.
    pub(super) fn due(&mut self, may_retry_clears: bool) -> Vec<(Evictable, Tick)> {
        let mut due = Vec::new();
        for (target, queued) in &mut self.entries {
            if !target.is_clear() || !queued.was_tried || may_retry_clears {
                queued.was_tried = true;
                due.push((target.clone(), queued.since));
            }
        }
        // In an order that does not depend on a hash, so that a run can be replayed.
        due.sort_unstable_by_key(|&(_, since)| since);
        due
    }

    fn insert(&mut self, target: Evictable, reason: Reason) {
        if !self.entries.contains_key(&target) {
            self.filter.add(&target);
        }
        let was_tried = reason == Reason::Failed;
        self.entries
            .insert(target, Queued { since: Tick::next(), was_tried, evicted_ahead: HashSet::default() });
    }

    fn remove(&mut self, target: &Evictable) {
        self.entries.remove(target);
        self.filter.remove(target);
    }

    /// What the clear of a whole cache can replace. A clear within a partition counts as a key, or the queue would
    /// grow with the number of partitions.
    fn keys(&self) -> impl Iterator<Item = &Evictable> {
        self.entries.keys().filter(|target| !target.is_clear() || !target.address().key().is_empty())
    }

    fn prefix_with_most_keys(&self) -> Option<Address> {
        let mut counts = HashMap::<Address, usize>::default();
        for key in self.keys() {
            *counts.entry(key.address().prefix()).or_default() += 1;
        }
        let most = counts.iter().max_by_key(|&(prefix, count)| (count, prefix.bytes()));
        most.map(|(prefix, _)| prefix.clone())
    }

    fn replace_keys_with_clear(&mut self, prefix: Address) {
        let keys: Vec<_> = self.keys().filter(|key| key.address().prefix() == prefix).cloned().collect();
        // The clear goes in first, because reads look at the filter without the lock.
        self.insert(Evictable::All(prefix), Reason::Unsent);
        keys.iter().for_each(|key| self.remove(key));
    }
}
