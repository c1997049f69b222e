//! The evictions that Redis has yet to acknowledge.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::filter::Filter;
use crate::address::{Address, Evictable};
use crate::partition::partition_prefixes;
use crate::store::StoreError;
use crate::time::Tick;

/// Bounds the memory of one queued clear. Its other keys are not cached until it has gone through.
const MAX_EVICTED_AHEAD: usize = 100_000;
/// A partition with a tenth of a cache's entries is cleared alone. Smaller ones would each make too little room
/// for the pass over the queue that finds them.
const LARGE_SHARE_DIVISOR: usize = 10;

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
            && let Some(prefix) = self.prefix_to_clear()
        {
            self.replace_with_clear(&prefix);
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

    /// The entries that start with this prefix.
    fn within<'a>(&'a self, prefix: &'a Address) -> impl Iterator<Item = &'a Evictable> {
        self.entries.keys().filter(|target| target.address().bytes().starts_with(prefix.bytes()))
    }

    /// The cache that has the most entries, or only a partition that has a large share of them.
    fn prefix_to_clear(&self) -> Option<Address> {
        // A clear within a partition counts too, or the queue would grow with the number of partitions.
        let replaceable = self.entries.keys().filter(|target| !is_whole_cache(target));
        let caches = count_each(replaceable.map(|target| target.address().prefix()));
        let (cache, total) = caches.iter().max_by_key(|&(prefix, count)| (count, prefix.bytes()))?;

        let partitions =
            count_each(self.within(cache).flat_map(|target| partition_prefixes(target.address())));
        // A clear that replaces one entry makes no room.
        let least = (total / LARGE_SHARE_DIVISOR).max(2);
        let large = partitions.iter().filter(|&(_, &count)| count >= least);
        let innermost = large.max_by_key(|&(prefix, count)| (prefix.bytes().len(), count, prefix.bytes()));
        Some(innermost.map_or(cache, |(prefix, _)| prefix).clone())
    }

    fn replace_with_clear(&mut self, prefix: &Address) {
        let clear = Evictable::All(prefix.clone());
        let replaced: Vec<_> = self.within(prefix).filter(|&target| *target != clear).cloned().collect();
        // The clear goes in first, because reads look at the filter without the lock.
        self.insert(clear, Reason::Unsent);
        replaced.iter().for_each(|target| self.remove(target));
    }
}

fn is_whole_cache(target: &Evictable) -> bool {
    target.is_clear() && target.address().key().is_empty()
}

fn count_each(prefixes: impl Iterator<Item = Address>) -> HashMap<Address, usize> {
    let mut counts = HashMap::default();
    for prefix in prefixes {
        *counts.entry(prefix).or_default() += 1;
    }
    counts
}
