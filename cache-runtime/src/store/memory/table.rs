//! The keys of the in-memory store, bounded by bytes. No step takes time in proportion to their number.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use hashbrown::HashTable;
use parking_lot::RwLock;

use super::operation::KeyState;
use crate::address::Address;
use crate::entry::{LOCK_LEN, LockState};
use crate::time::StoreTime;

/// Each grows and is locked on its own, which keeps pauses short.
const SEGMENTS: usize = 256;
/// What a record takes beyond its key and entry: its share of a hash table, and two allocations.
const RECORD_OVERHEAD: usize = 160;
/// How many buckets a write checks for expired records, and a search for room visits under one lock.
const BUCKETS_PER_STEP: usize = 4;
/// How many recently read records one write may spare while it makes room.
const MAX_SPARED: usize = 32;

struct Record {
    /// The entry, then the key.
    bytes: Bytes,
    expires: StoreTime,
    key_len: u32,
    /// Whether its lock has an owner. Then it is never dropped to make room, and counts for nothing.
    is_locked: bool,
    /// Since the last search for room came by.
    was_read: AtomicBool,
}

impl Record {
    fn new(address: &Address, state: &KeyState) -> Self {
        let key = address.bytes();
        let mut bytes = Vec::with_capacity(state.entry_len() + key.len());
        state.write_entry(&mut bytes);
        bytes.extend_from_slice(key);
        Self {
            bytes: bytes.into(),
            expires: state.expires,
            key_len: key.len() as u32,
            is_locked: state.lock.owner.is_some(),
            was_read: AtomicBool::new(false),
        }
    }

    fn entry_len(&self) -> usize {
        self.bytes.len() - self.key_len as usize
    }

    fn entry(&self) -> Bytes {
        self.bytes.slice(..self.entry_len())
    }

    fn key(&self) -> &[u8] {
        &self.bytes[self.entry_len()..]
    }

    fn hash(&self) -> u64 {
        Address::new(self.key()).fingerprint()
    }

    fn state(&self) -> KeyState {
        KeyState {
            lock: LockState::read(&self.bytes).unwrap_or_default(),
            value: self.bytes.slice(LOCK_LEN..self.entry_len()),
            expires: self.expires,
        }
    }

    fn cost(&self) -> usize {
        if self.is_locked { 0 } else { self.bytes.len() + RECORD_OVERHEAD }
    }
}

#[derive(Default)]
struct Segment {
    records: HashTable<Record>,
    /// The bucket that was visited last.
    cursor: usize,
}

impl Segment {
    /// Visits the next few buckets, and removes the records that `should_go` picks. Returns their cost.
    fn step(&mut self, mut should_go: impl FnMut(&Record) -> bool) -> usize {
        let buckets = self.records.num_buckets();
        // An odd stride reaches every bucket. A long one empties them evenly, which keeps look-ups short.
        let stride = (buckets / 8 * 5) | 1;
        let mut freed = 0;
        for _ in 0..BUCKETS_PER_STEP {
            self.cursor = (self.cursor + stride) % buckets;
            if let Ok(found) = self.records.get_bucket_entry(self.cursor)
                && should_go(found.get())
            {
                freed += found.remove().0.cost();
            }
        }
        self.shrink_if_sparse();
        freed
    }

    fn shrink_if_sparse(&mut self) {
        if self.records.len() < self.records.num_buckets() / 8 {
            self.records.shrink_to_fit(Record::hash);
        }
    }
}

pub(super) struct Table {
    segments: Box<[RwLock<Segment>]>,
    max_bytes: usize,
    /// Changed only under the lock of the segment concerned.
    used_bytes: AtomicUsize,
    /// Where to look for room next.
    next_segment: AtomicUsize,
}

impl Table {
    pub(super) fn new(max_bytes: usize) -> Self {
        let segments = (0..SEGMENTS).map(|_| RwLock::default()).collect();
        Self { segments, max_bytes, used_bytes: AtomicUsize::new(0), next_segment: AtomicUsize::new(0) }
    }

    fn segment(&self, address: &Address) -> &RwLock<Segment> {
        // The hash table uses the lowest and the highest bits.
        &self.segments[(address.fingerprint() >> 32) as usize % SEGMENTS]
    }

    /// No bytes if the key is missing.
    pub(super) fn read(&self, address: &Address, now: StoreTime) -> Bytes {
        let segment = self.segment(address).read();
        match segment.records.find(address.fingerprint(), |record| record.key() == address.bytes()) {
            Some(record) if record.expires > now => {
                if !record.was_read.load(Relaxed) {
                    record.was_read.store(true, Relaxed);
                }
                record.entry()
            }
            _ => Bytes::new(),
        }
    }

    /// Changes one key atomically. A key that `change` leaves expired is deleted.
    pub(super) fn update<R>(
        &self,
        address: &Address,
        now: StoreTime,
        change: impl FnOnce(&mut KeyState) -> R,
    ) -> R {
        let mut segment = self.segment(address).write();
        let found =
            segment.records.find_entry(address.fingerprint(), |record| record.key() == address.bytes());
        let old = found.ok().map(|found| found.remove().0);
        let mut freed = old.as_ref().map_or(0, Record::cost);
        let old = old.filter(|record| record.expires > now);

        let before = old.as_ref().map(Record::state).unwrap_or_default();
        let mut state = before.clone();
        let result = change(&mut state);
        if state.expires > now {
            let is_unchanged = state.lock == before.lock && std::ptr::eq(&*state.value, &*before.value);
            let record = match old {
                Some(record) if is_unchanged => Record { expires: state.expires, ..record },
                _ => Record::new(address, &state),
            };
            // One that cannot fit would first push out everything else.
            if record.cost() <= self.max_bytes {
                self.used_bytes.fetch_add(record.cost(), Relaxed);
                segment.records.insert_unique(address.fingerprint(), record, Record::hash);
            }
        }
        freed += segment.step(|record| record.expires <= now);
        self.used_bytes.fetch_sub(freed, Relaxed);
        drop(segment);
        self.make_room(now);
        result
    }

    /// Drops records until the rest fit, and gives those that have been read a second chance.
    fn make_room(&self, now: StoreTime) {
        let mut spared = 0;
        while let Some(mut excess @ 1..) = self.used_bytes.load(Relaxed).checked_sub(self.max_bytes) {
            let mut segment = self.segments[self.next_segment.fetch_add(1, Relaxed) % SEGMENTS].write();
            let freed = segment.step(|record| {
                if record.expires > now {
                    if record.is_locked || excess == 0 {
                        return false;
                    }
                    if spared < MAX_SPARED && record.was_read.swap(false, Relaxed) {
                        spared += 1;
                        return false;
                    }
                }
                excess = excess.saturating_sub(record.cost());
                true
            });
            self.used_bytes.fetch_sub(freed, Relaxed);
        }
    }

    /// Deletes every key that one of these prefixes covers.
    pub(super) async fn clear(&self, prefixes: &[Address]) {
        const COMPARISONS_PER_YIELD: usize = 4096;
        let is_cleared = |record: &mut Record| prefixes.iter().any(|prefix| prefix.covers(record.key()));
        let mut compared = 0;
        for segment in &self.segments {
            {
                let mut segment = segment.write();
                compared += segment.records.len() * prefixes.len();
                let removed = segment.records.extract_if(is_cleared);
                self.used_bytes.fetch_sub(removed.map(|record| record.cost()).sum(), Relaxed);
                segment.shrink_if_sparse();
            }
            if compared >= COMPARISONS_PER_YIELD {
                compared = 0;
                tokio::task::yield_now().await;
            }
        }
    }
}
