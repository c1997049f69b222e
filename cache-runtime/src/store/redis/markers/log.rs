//! The evictions and puts that Redis has acknowledged, in case it loses them.

use foldhash::{HashMap, HashMapExt};

use crate::address::{Address, Evictable};
use crate::partition::partition_prefixes;
use crate::time::Tick;

/// How many distinct targets the log holds.
const CAPACITY: usize = 16_384;
/// Past this many clears in the overflow, further partitions share the clear of their whole cache.
const MAX_OVERFLOW: usize = 1024;

/// Counts the log's writes, from 1.
pub(super) type Position = u64;

/// An eviction, a clear or a put.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub target: Evictable,
    pub is_put: bool,
    pub sent: Tick,
    /// It left no entry whose epoch is older than this, in the server's microseconds.
    pub oldest_epoch: u64,
}

#[derive(Default)]
pub(super) struct Log {
    latest: Position,
    /// Oldest first. It is compacted in bulk, which costs an eviction less than keeping it so.
    writes: Vec<(Position, Write)>,
    /// For each cache and partition, a clear that stands for its writes that no longer fit.
    overflow: HashMap<Address, (Position, Write)>,
}

impl Log {
    pub(super) fn latest(&self) -> Position {
        self.latest
    }

    pub(super) fn push(&mut self, write: Write) {
        self.latest += 1;
        self.writes.push((self.latest, write));
        if self.writes.len() >= 2 * CAPACITY {
            self.compact();
        }
    }

    /// Writes that cover all those after `position`.
    pub(super) fn after(&mut self, position: Position) -> Vec<Write> {
        self.compact();
        let writes = self.overflow.values().chain(&self.writes);
        writes.filter(|(at, _)| *at > position).map(|(_, write)| write.clone()).collect()
    }

    /// Keeps the last write to each target, for the newest [`CAPACITY`] targets.
    fn compact(&mut self) {
        // For each target, its last write and the latest `oldest_epoch` of any.
        let mut last = HashMap::with_capacity(self.writes.len());
        for (index, (_, write)) in self.writes.iter().enumerate() {
            let (at, oldest_epoch) = last.entry(&write.target).or_insert((index, 0));
            (*at, *oldest_epoch) = (index, write.oldest_epoch.max(*oldest_epoch));
        }
        let mut excess = last.len().saturating_sub(CAPACITY);
        let mut oldest_epochs = vec![None; self.writes.len()];
        last.into_values().for_each(|(index, oldest_epoch)| oldest_epochs[index] = Some(oldest_epoch));

        let all = std::mem::replace(&mut self.writes, Vec::with_capacity(oldest_epochs.len()));
        for ((position, write), oldest_epoch) in all.into_iter().zip(oldest_epochs) {
            let Some(oldest_epoch) = oldest_epoch else { continue };
            let write = Write { oldest_epoch, ..write };
            if excess > 0 {
                excess -= 1;
                self.add_to_overflow(position, &write);
            } else {
                self.writes.push((position, write));
            }
        }
    }

    fn add_to_overflow(&mut self, position: Position, write: &Write) {
        let address = write.target.address();
        let prefix = match partition_prefixes(address).last() {
            Some(own) if self.overflow.len() < MAX_OVERFLOW || self.overflow.contains_key(&own) => own,
            _ => address.prefix(),
        };
        let (last, clear) = self.overflow.entry(prefix).or_insert_with_key(|prefix| {
            let target = Evictable::All(prefix.clone());
            (position, Write { target, is_put: false, sent: Tick::default(), oldest_epoch: 0 })
        });
        (*last, clear.oldest_epoch) = (position, clear.oldest_epoch.max(write.oldest_epoch));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::PARTITIONS;
    use crate::partition::Partition;

    fn key(cache: &str, id: usize) -> Evictable {
        Evictable::Key(Address::prefix_of("cache", cache).child(id.to_string().as_bytes()))
    }

    fn log_of(targets: impl Iterator<Item = Evictable>) -> Log {
        let mut log = Log::default();
        targets.for_each(|target| {
            log.push(Write { target, is_put: false, sent: Tick::next(), oldest_epoch: 0 })
        });
        log
    }

    fn after(log: &mut Log, position: Position) -> Vec<Evictable> {
        log.after(position).into_iter().map(|write| write.target).collect()
    }

    #[test]
    fn a_hot_key_takes_one_place() {
        let mut log = log_of([key("cold", 1)].into_iter().chain((0..2 * CAPACITY).map(|_| key("hot", 1))));
        assert_eq!(after(&mut log, 0), [key("cold", 1), key("hot", 1)]);
        assert_eq!(after(&mut log, 1), [key("hot", 1)]);
        let latest = log.latest();
        assert_eq!(after(&mut log, latest), []);
    }

    #[test]
    fn a_cache_is_cleared_only_for_writes_that_no_longer_fit() {
        let mut log = log_of((0..2).map(|id| key("old", id)).chain((0..CAPACITY).map(|id| key("new", id))));
        assert_eq!(after(&mut log, 2).len(), CAPACITY);
        let mut clears =
            |position| after(&mut log, position).into_iter().filter(Evictable::is_clear).collect::<Vec<_>>();
        assert_eq!(clears(1), [Evictable::All(Address::prefix_of("cache", "old"))]);
        assert_eq!(clears(2), []);
    }

    #[test]
    fn an_old_purge_reaches_other_partitions_only_once_the_overflow_is_full() {
        let every = Address::prefix_of("cache", PARTITIONS);
        let purge =
            |id: usize| Evictable::All(Partition::default().child(&id.to_string()).address(&every, b""));
        for purges in [1, MAX_OVERFLOW, MAX_OVERFLOW + 100] {
            let mut log = log_of((0..purges).map(purge).chain((0..CAPACITY).map(|id| key("new", id))));
            let lost = after(&mut log, 0);
            assert!(lost.contains(&purge(0)));
            assert_eq!(lost.contains(&Evictable::All(every.clone())), purges > MAX_OVERFLOW);
            assert!(log.overflow.len() <= MAX_OVERFLOW + 1);
        }
    }
}
