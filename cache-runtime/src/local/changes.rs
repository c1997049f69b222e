//! When each entry, tag or cache last changed, as far as this process has been told.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::address::Address;
use crate::time::Tick;

/// Holds the latest change of all addresses that hash to it. A collision costs one more read of Redis.
#[derive(Clone, Copy)]
pub(super) struct Bucket(u16);

impl Bucket {
    pub(super) fn of(address: &Address) -> Self {
        Self(address.fingerprint() as u16)
    }
}

/// Holds the latest change of one address, for a copy that has to serve when Redis cannot be read.
pub(super) struct Watch(AtomicU64);

impl Watch {
    pub(super) fn last_change(&self) -> Tick {
        Tick(self.0.load(SeqCst))
    }
}

pub(super) struct Changes {
    buckets: Box<[AtomicU64]>,
    /// By the address's fingerprint. A watch lasts as long as some copy has it.
    watches: Mutex<HashMap<u64, Weak<Watch>>>,
}

impl Changes {
    pub(super) fn new() -> Self {
        Self { buckets: (0..=u16::MAX).map(|_| AtomicU64::new(0)).collect(), watches: Mutex::default() }
    }

    #[inline]
    pub(super) fn last_change(&self, bucket: Bucket) -> Tick {
        Tick(self.buckets[usize::from(bucket.0)].load(SeqCst))
    }

    /// The bucket comes first, because a watch that is made meanwhile starts from it.
    pub(super) fn record(&self, address: &Address) {
        let now = Tick::next();
        self.buckets[usize::from(Bucket::of(address).0)].fetch_max(now.0, SeqCst);
        if let Some(watch) = self.watches.lock().get(&address.fingerprint()).and_then(Weak::upgrade) {
            watch.0.fetch_max(now.0, SeqCst);
        }
    }

    pub(super) fn watch(&self, address: &Address) -> Arc<Watch> {
        let mut watches = self.watches.lock();
        if let Some(watch) = watches.get(&address.fingerprint()).and_then(Weak::upgrade) {
            return watch;
        }
        if watches.len() == watches.capacity() {
            watches.retain(|_, watch| watch.strong_count() > 0);
            let live = watches.len();
            watches.reserve(live);
        }
        let watch = Arc::new(Watch(self.last_change(Bucket::of(address)).0.into()));
        watches.insert(address.fingerprint(), Arc::downgrade(&watch));
        watch
    }
}
