//! The local tier: decoded values in this process.
//!
//! A notice removes nothing. It marks its address with the current tick, and a copy is good only
//! while no address that it depends on has a mark later than its read. So evicting a tag or a cache
//! costs one write, and a fill that a notice overtook is never served.

use std::any::TypeId;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{Equivalent, OptionsBuilder, Weighter};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::address::{Address, Target};
use crate::entry::ValueHeader;
use crate::policy::Policy;
use crate::time::{LONGEST, StoreTime, Tick};
use crate::types::Erased;

/// Addresses share marks. A collision costs one more read of Redis.
const MARKS: usize = 1 << 16;
/// A copy must fit well within one shard.
const LEAST_SHARD_BYTES: usize = 16 * 1024 * 1024;
/// The tables' own bytes for each copy, and for the evicted keys that they remember.
const OVERHEAD: usize = 2 * size_of::<(CopyKey, Arc<LocalCopy>)>() + size_of::<LocalCopy>() + 96;

/// Functions that share an entry but differ in type, version or tags each keep their own copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    type_id: TypeId,
    version_and_tags: u64,
}

impl Variant {
    #[inline]
    pub(crate) fn new(type_id: TypeId, version: u32, target: &Target) -> Self {
        let version_and_tags =
            target.tags.iter().map(Address::fingerprint).fold(version.into(), u64::wrapping_add);
        Self { type_id, version_and_tags }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct CopyKey(Address, Variant);

#[derive(Hash)]
struct Probe<'a>(&'a Address, Variant);

impl Equivalent<CopyKey> for Probe<'_> {
    #[inline]
    fn equivalent(&self, key: &CopyKey) -> bool {
        *self.0 == key.0 && self.1 == key.1
    }
}

/// A time by this tier's clock, in nanoseconds, so that it fits in an atomic.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    #[inline]
    pub(crate) fn plus(self, duration: Duration) -> Self {
        Self(self.0 + duration.min(LONGEST).as_nanos() as u64)
    }
}

/// When a copy's request was sent, and how long the entry had left then.
#[derive(Clone, Copy)]
pub(crate) struct Provenance {
    tick: Tick,
    sent: Moment,
    /// When the entry expires, or its refresh may start.
    quiet_until: Moment,
    fresh_until: Moment,
}

impl Provenance {
    pub(crate) fn new(
        tick: Tick,
        sent: Moment,
        now: StoreTime,
        header: &ValueHeader,
        policy: &Policy,
    ) -> Self {
        let quiet_until = sent.plus(now.until(policy.quiet_until(header)));
        Self { tick, sent, quiet_until, fresh_until: sent.plus(now.until(header.expires)) }
    }
}

pub(crate) struct LocalCopy {
    /// `None` is "not found".
    pub value: Option<Erased>,
    from: Provenance,
    marks: SmallVec<[u16; 8]>,
    bytes: usize,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<CopyKey, Arc<LocalCopy>> for ByBytes {
    fn weight(&self, key: &CopyKey, copy: &Arc<LocalCopy>) -> u64 {
        (OVERHEAD + key.0.bytes().len() + copy.bytes) as u64
    }
}

struct Tables {
    copies: Cache<CopyKey, Arc<LocalCopy>, ByBytes, foldhash::fast::RandomState>,
    marks: Box<[AtomicU64]>,
}

pub(crate) struct LocalTier {
    max_bytes: usize,
    origin: Instant,
    /// Made by the first call that has `local_ttl`, before its read, so no notice that matters is missed.
    tables: OnceLock<Tables>,
    /// The tick of the latest subscription. Older copies may have missed notices.
    subscribed: AtomicU64,
    heard_until: AtomicU64,
}

fn mark_of(address: &Address) -> u16 {
    address.fingerprint() as u16
}

impl LocalTier {
    pub(crate) fn new(max_bytes: usize) -> Self {
        let (subscribed, heard_until) = Default::default();
        Self { max_bytes, origin: Instant::now(), tables: OnceLock::new(), subscribed, heard_until }
    }

    #[inline]
    fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let shards = 1 << (self.max_bytes / LEAST_SHARD_BYTES).clamp(1, 256).ilog2();
            let options = OptionsBuilder::new()
                .shards(shards)
                .weight_capacity(self.max_bytes as u64)
                .estimated_items_capacity((self.max_bytes / 1024).clamp(64, 1 << 20))
                .build()
                .expect("every required option is set");
            Tables {
                copies: Cache::with_options(
                    options,
                    ByBytes,
                    Default::default(),
                    DefaultLifecycle::default(),
                ),
                marks: (0..MARKS).map(|_| AtomicU64::new(0)).collect(),
            }
        })
    }

    /// The time now. Call it before sending a request whose reply may fill the tier.
    #[inline]
    pub(crate) fn start(&self) -> Moment {
        self.tables();
        self.moment(Instant::now())
    }

    #[inline]
    fn moment(&self, instant: Instant) -> Moment {
        Moment(0).plus(instant.saturating_duration_since(self.origin))
    }

    #[inline]
    pub(crate) fn get(
        &self,
        address: &Address,
        variant: Variant,
        now: Moment,
        ttl: Duration,
    ) -> Option<Arc<LocalCopy>> {
        if now.0 >= self.heard_until.load(SeqCst) {
            return None;
        }
        self.unmarked(address, variant)
            .filter(|copy| now < copy.from.quiet_until.min(copy.from.sent.plus(ttl)))
    }

    /// For an outage: a copy that is not known to be evicted, up to `grace` past the entry's TTL.
    pub(crate) fn get_stale(
        &self,
        address: &Address,
        variant: Variant,
        grace: Duration,
    ) -> Option<Arc<LocalCopy>> {
        self.unmarked(address, variant).filter(|copy| self.start() < copy.from.fresh_until.plus(grace))
    }

    #[inline]
    fn unmarked(&self, address: &Address, variant: Variant) -> Option<Arc<LocalCopy>> {
        let Tables { copies, marks } = self.tables();
        let copy = copies.get(&Probe(address, variant))?;
        let is_older = |mark: &AtomicU64| mark.load(SeqCst) <= copy.from.tick.0;
        (is_older(&self.subscribed) && copy.marks.iter().all(|&mark| is_older(&marks[usize::from(mark)])))
            .then_some(copy)
    }

    pub(crate) fn fill(
        &self,
        target: &Target,
        variant: Variant,
        value: Option<Erased>,
        bytes: usize,
        from: Provenance,
    ) {
        let marks = target.addresses().flat_map(|address| [mark_of(address), mark_of(&address.prefix())]);
        let copy = LocalCopy { value, from, marks: marks.collect(), bytes };
        self.tables().copies.insert(CopyKey(target.address.clone(), variant), Arc::new(copy));
    }

    /// Voids the copies that depend on this entry, tag or prefix.
    pub(crate) fn void(&self, address: &Address) {
        if let Some(tables) = self.tables.get() {
            tables.marks[usize::from(mark_of(address))].fetch_max(Tick::next().0, SeqCst);
        }
    }

    pub(crate) fn subscribed(&self) {
        self.subscribed.store(Tick::next().0, SeqCst);
        self.tables.get().inspect(|tables| tables.copies.clear());
    }

    pub(crate) fn heard_until(&self, until: Instant) {
        self.heard_until.store(self.moment(until).0, SeqCst);
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.moment(Instant::now()).0 < self.heard_until.load(SeqCst)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.tables.get().map_or(0, |tables| tables.copies.weight())
    }
}
