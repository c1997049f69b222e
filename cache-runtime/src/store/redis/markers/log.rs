//! The evictions and puts that Redis has acknowledged, in case it loses them.

use std::collections::BTreeMap;

use foldhash::HashMap;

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
    /// Only the last write to each target.
    writes: BTreeMap<Position, Write>,
    positions: HashMap<Evictable, Position>,
    /// For each cache and partition, a clear that stands for its writes that no longer fit.
    overflow: HashMap<Address, (Position, Write)>,
}

impl Log {
    pub(super) fn latest(&self) -> Position {
        self.latest
    }

    pub(super) fn push(&mut self, mut write: Write) {
        self.latest += 1;
        let earlier = self.positions.insert(write.target.clone(), self.latest);
        if let Some(earlier) = earlier.and_then(|position| self.writes.remove(&position)) {
            write.oldest_epoch = write.oldest_epoch.max(earlier.oldest_epoch);
        }
        self.writes.insert(self.latest, write);
        if self.writes.len() > CAPACITY {
            self.drop_oldest();
        }
    }

    /// Writes that cover all those after `position`.
    pub(super) fn after(&self, position: Position) -> Vec<Write> {
        let clears = self.overflow.values().filter(|(last, _)| *last > position).map(|(_, clear)| clear);
        clears.chain(self.writes.range(position + 1..).map(|(_, write)| write)).cloned().collect()
    }

    fn drop_oldest(&mut self) {
        let Some((position, write)) = self.writes.pop_first() else { return };
        self.positions.remove(&write.target);
        let address = write.target.address();
        let prefix = match partition_prefixes(address).last() {
            Some(own) if self.overflow.len() < MAX_OVERFLOW || self.overflow.contains_key(&own) => own,
            _ => address.prefix(),
        };
        let earlier = self.overflow.get(&prefix).map_or(0, |(_, clear)| clear.oldest_epoch);
        let clear = Write {
            target: Evictable::All(prefix.clone()),
            is_put: false,
            sent: Tick::default(),
            oldest_epoch: write.oldest_epoch.max(earlier),
        };
        self.overflow.insert(prefix, (position, clear));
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

    fn after(log: &Log, position: Position) -> Vec<Evictable> {
        log.after(position).into_iter().map(|write| write.target).collect()
    }

    #[test]
    fn a_hot_key_takes_one_place() {
        let log = log_of([key("cold", 1)].into_iter().chain((0..2 * CAPACITY).map(|_| key("hot", 1))));
        assert_eq!(after(&log, 0), [key("cold", 1), key("hot", 1)]);
        assert_eq!(after(&log, 1), [key("hot", 1)]);
        assert_eq!(after(&log, log.latest()), []);
    }

    #[test]
    fn a_cache_is_cleared_only_for_writes_that_no_longer_fit() {
        let log = log_of((0..2).map(|id| key("old", id)).chain((0..CAPACITY).map(|id| key("new", id))));
        assert_eq!((log.writes.len(), log.positions.len()), (CAPACITY, CAPACITY));
        let clears =
            |position| after(&log, position).into_iter().filter(Evictable::is_clear).collect::<Vec<_>>();
        assert_eq!(clears(1), [Evictable::All(Address::prefix_of("cache", "old"))]);
        assert_eq!(clears(2), []);
    }

    #[test]
    fn an_old_purge_reaches_other_partitions_only_once_the_overflow_is_full() {
        let every = Address::prefix_of("cache", PARTITIONS);
        let purge =
            |id: usize| Evictable::All(Partition::default().child(&id.to_string()).address(&every, b""));
        for purges in [1, MAX_OVERFLOW, MAX_OVERFLOW + 100] {
            let log = log_of((0..purges).map(purge).chain((0..CAPACITY).map(|id| key("new", id))));
            let lost = after(&log, 0);
            assert!(lost.contains(&purge(0)));
            assert_eq!(lost.contains(&Evictable::All(every.clone())), purges > MAX_OVERFLOW);
            assert!(log.overflow.len() <= MAX_OVERFLOW + 1);
        }
    }
}
