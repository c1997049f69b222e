//! Tells a read, without a lock, that no queued eviction concerns it.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use crate::address::{Address, Evictable};

const BUCKETS: usize = 4096;

/// Counts the queued evictions by the hash of their address.
pub(super) struct Filter {
    len: AtomicUsize,
    clears: AtomicUsize,
    buckets: Box<[AtomicU32]>,
}

impl Filter {
    pub(super) fn new() -> Self {
        let buckets = (0..BUCKETS).map(|_| AtomicU32::new(0)).collect();
        Self { len: AtomicUsize::new(0), clears: AtomicUsize::new(0), buckets }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    /// Never false for an address that is queued, or whose cache or partition is.
    pub(super) fn may_cover(&self, address: &Address) -> bool {
        let is_counted = |address: &Address| self.bucket(address).load(SeqCst) > 0;
        is_counted(address) || (self.clears.load(SeqCst) > 0 && address.prefixes().iter().any(is_counted))
    }

    pub(super) fn add(&self, target: &Evictable) {
        self.bucket(target.address()).fetch_add(1, SeqCst);
        self.clears.fetch_add(target.is_clear().into(), SeqCst);
        self.len.fetch_add(1, SeqCst);
    }

    pub(super) fn remove(&self, target: &Evictable) {
        self.bucket(target.address()).fetch_sub(1, SeqCst);
        self.clears.fetch_sub(target.is_clear().into(), SeqCst);
        self.len.fetch_sub(1, SeqCst);
    }

    fn bucket(&self, address: &Address) -> &AtomicU32 {
        &self.buckets[address.fingerprint() as usize % BUCKETS]
    }
}
