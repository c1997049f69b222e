//! The local tier: decoded values in this process.
//!
//! A notice removes nothing. It records when its address changed, and a copy is good only while no
//! address that it depends on has changed since its read. So evicting a tag or a cache costs one
//! write, and a fill that a notice overtook is never served.

mod changes;
mod only;

use std::any::TypeId;
use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::fast::FixedState;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use smallvec::SmallVec;
use thread_local::ThreadLocal;
use tokio::time::Instant;

use self::changes::{Bucket, Changes, Watch};
use self::only::LocalOnly;
use crate::address::{Address, Target};
use crate::entry::ValueHeader;
use crate::policy::{OnOutage, Policy};
use crate::time::{LONGEST, StoreTime, Tick};
use crate::types::{Cloner, Erased};

/// A copy must fit well within one shard.
const LEAST_SHARD_BYTES: usize = 16 * 1024 * 1024;
/// The tables' own bytes for each copy, and for the evicted keys that they remember.
const OVERHEAD: usize = size_of::<LocalCopy>() + 192;
/// A watch, and its place in their table.
const WATCH_BYTES: usize = 96;
/// Copies up to this size also go in the thread caches, which get an eighth of the tier's bytes.
const THREAD_CACHE_COPY_BYTES: usize = 2048;
/// The places in a thread cache that one copy may take. They fill one CPU cache line.
const WAYS: usize = 4;

/// Functions that share an entry but differ in type, version, tags or `on_outage = stale` each keep their own copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CopyKind {
    type_id: TypeId,
    options_and_tags: u64,
}

impl CopyKind {
    #[inline]
    pub(crate) fn new(type_id: TypeId, policy: &Policy, target: &Target) -> Self {
        let options = u64::from(policy.version) << 1 | u64::from(policy.on_outage == OnOutage::Stale);
        Self {
            type_id,
            options_and_tags: target.tags.iter().map(Address::fingerprint).fold(options, u64::wrapping_add),
        }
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
    /// How old the value was then.
    age: Duration,
    is_absence: bool,
    is_for_outages: bool,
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
        let (age, is_absence) = (header.loaded().until(now), header.content.is_absence());
        let fresh_until = sent.plus(now.until(header.expires));
        let is_for_outages = policy.on_outage == OnOutage::Stale;
        Self { tick, sent, age, is_absence, is_for_outages, quiet_until, fresh_until }
    }

    /// For how long after `sent` a caller takes it as fresh. Its `ttl` may be shorter than the first reader's.
    #[inline]
    fn fresh_for(&self, policy: &Policy) -> Duration {
        policy.max_age(self.is_absence).saturating_sub(self.age)
    }
}

pub(crate) struct LocalCopy {
    /// `None` is "not found".
    value: Option<Erased>,
    address: Address,
    kind: CopyKind,
    from: Provenance,
    /// Those of its entry, its tags and their prefixes.
    buckets: SmallVec<[Bucket; 8]>,
    /// For the same addresses, if it is for outages.
    watches: Box<[Arc<Watch>]>,
    bytes: usize,
}

impl LocalCopy {
    #[inline]
    fn is_of(&self, address: &Address, kind: CopyKind) -> bool {
        (&self.address, self.kind) == (address, kind)
    }

    #[inline]
    pub(crate) fn restore<T>(&self, cloner: Cloner<T>) -> Option<T> {
        self.value.as_ref().and_then(cloner.restore)
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u64, Arc<LocalCopy>> for ByBytes {
    fn weight(&self, _: &u64, copy: &Arc<LocalCopy>) -> u64 {
        copy.bytes as u64
    }
}

/// The copies that one thread has used lately. A hit on one writes to no memory that other threads
/// share. A copy carries all that decides whether it is good, so a thread cache needs no upkeep.
type ThreadCache = Box<[Option<(u64, Arc<LocalCopy>)>]>;

struct Tables {
    copies: Cache<u64, Arc<LocalCopy>, ByBytes, foldhash::fast::RandomState>,
    thread_caches: ThreadLocal<RefCell<ThreadCache>>,
    /// A power of two.
    thread_cache_length: usize,
    changes: Changes,
}

#[inline]
fn hash_of(address: &Address, kind: CopyKind) -> u64 {
    FixedState::default().hash_one((address, kind))
}

pub(crate) struct LocalTier {
    max_bytes: usize,
    origin: Instant,
    /// Made by the first call that has `local_ttl`, before its read, so no notice that matters is missed.
    tables: OnceLock<Tables>,
    /// The tick of the latest subscription. Older copies may have missed notices.
    subscribed: AtomicU64,
    /// Until this [`Moment`], the subscription is taken to be delivering notices.
    trusted_until: AtomicU64,
    max_local_only_values: usize,
    only: OnceLock<LocalOnly>,
}

impl LocalTier {
    pub(crate) fn new(max_bytes: usize, max_local_only_values: usize) -> Self {
        let (tables, subscribed, trusted_until, only) = Default::default();
        Self {
            max_bytes,
            origin: Instant::now(),
            tables,
            subscribed,
            trusted_until,
            max_local_only_values,
            only,
        }
    }

    pub(crate) fn only(&self) -> &LocalOnly {
        self.only.get_or_init(|| LocalOnly::new(self.max_local_only_values))
    }

    #[inline]
    fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let shards = 1 << (self.max_bytes / LEAST_SHARD_BYTES).clamp(1, 256).ilog2();
            let options = OptionsBuilder::new()
                .shards(shards)
                .weight_capacity((self.max_bytes - self.max_bytes / 8) as u64)
                .estimated_items_capacity((self.max_bytes / 1024).clamp(64, 1 << 20))
                .build()
                .expect("every required option is set");
            let threads = std::thread::available_parallelism().map_or(1, usize::from);
            Tables {
                thread_caches: ThreadLocal::new(),
                thread_cache_length: 1
                    << (self.max_bytes / 8 / threads / THREAD_CACHE_COPY_BYTES).clamp(WAYS, 4096).ilog2(),
                copies: Cache::with_options(
                    options,
                    ByBytes,
                    Default::default(),
                    DefaultLifecycle::default(),
                ),
                changes: Changes::new(),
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

    /// What `take` makes of a good copy, if there is one.
    #[inline]
    pub(crate) fn get<R>(
        &self,
        address: &Address,
        kind: CopyKind,
        (now, policy): (Moment, &Policy),
        take: impl FnOnce(&LocalCopy) -> R,
    ) -> Option<R> {
        if now.0 >= self.trusted_until.load(SeqCst) {
            return None;
        }
        let (tables, hash) = (self.tables(), hash_of(address, kind));
        let is_good = |copy: &LocalCopy| {
            let ttl = copy.from.fresh_for(policy).min(policy.local_ttl.unwrap_or_default());
            now < copy.from.quiet_until.min(copy.from.sent.plus(ttl))
                && copy.is_of(address, kind)
                && self.is_current(copy)
        };
        let thread_cache =
            tables.thread_caches.get_or(|| RefCell::new(vec![None; tables.thread_cache_length].into()));
        let mut thread_cache = thread_cache.try_borrow_mut().ok()?;
        let ways = &mut thread_cache[hash as usize & (tables.thread_cache_length - WAYS)..][..WAYS];
        let way = ways.iter().position(|slot| slot.as_ref().is_some_and(|(held, _)| *held == hash));
        if let Some((_, copy)) = way.and_then(|at| ways[at].as_ref()).filter(|(_, copy)| is_good(copy)) {
            return Some(take(copy));
        }
        let copy = tables.copies.get(&hash).filter(|copy| is_good(copy))?;
        let taken = take(&copy);
        if copy.bytes <= THREAD_CACHE_COPY_BYTES {
            ways[..=way.unwrap_or(WAYS - 1)].rotate_right(1);
            ways[0] = Some((hash, copy));
        }
        Some(taken)
    }

    /// For an outage: a copy that is not known to be evicted, up to `stale_if_error` past the entry's TTL.
    pub(crate) fn get_stale(
        &self,
        address: &Address,
        kind: CopyKind,
        policy: &Policy,
    ) -> Option<Arc<LocalCopy>> {
        let copy = self.tables().copies.get(&hash_of(address, kind))?;
        let fresh_until = copy.from.fresh_until.min(copy.from.sent.plus(copy.from.fresh_for(policy)));
        let is_in_time = self.start() < fresh_until.plus(policy.stale_if_error.unwrap_or_default());
        let is_evicted = copy.watches.iter().any(|watch| watch.last_change() > copy.from.tick);
        (is_in_time && copy.is_of(address, kind) && !is_evicted).then_some(copy)
    }

    /// Whether no change can have outdated it, not even one whose notice was missed.
    #[inline]
    fn is_current(&self, copy: &LocalCopy) -> bool {
        let changes = &self.tables().changes;
        self.subscribed.load(SeqCst) <= copy.from.tick.0
            && copy.buckets.iter().all(|&bucket| changes.last_change(bucket) <= copy.from.tick)
    }

    pub(crate) fn fill(
        &self,
        target: &Target,
        kind: CopyKind,
        value: Option<Erased>,
        bytes: usize,
        from: Provenance,
    ) {
        let tables = self.tables();
        let (mut buckets, mut watches) = (SmallVec::new(), Vec::new());
        for address in target.addresses() {
            for dependency in std::iter::once(address).chain(&address.prefixes()) {
                buckets.push(Bucket::of(dependency));
                if from.is_for_outages {
                    watches.push(tables.changes.watch(dependency));
                }
            }
        }
        let address = target.address.clone();
        let bytes = OVERHEAD + address.bytes().len() + watches.len() * WATCH_BYTES + bytes;
        let copy = LocalCopy { value, address, kind, from, buckets, watches: watches.into(), bytes };
        tables.copies.insert(hash_of(&target.address, kind), Arc::new(copy));
    }

    /// Redis has shown that a copy's entry is gone, so it must not serve in an outage, notice or none.
    pub(crate) fn remove(&self, address: &Address, kind: CopyKind) {
        self.tables().copies.remove(&hash_of(address, kind));
    }

    /// Invalidates the copies that depend on this entry, tag or prefix.
    pub(crate) fn invalidate(&self, address: &Address) {
        if let Some(tables) = self.tables.get() {
            tables.changes.record(address);
        }
        if let Some(only) = self.only.get() {
            only.evict(address);
        }
    }

    /// Notices may have been missed until now, so earlier copies are good only for an outage.
    pub(crate) fn subscribed(&self) {
        self.subscribed.store(Tick::next().0, SeqCst);
        if let Some(tables) = self.tables.get() {
            tables.copies.retain(|_, copy| copy.from.is_for_outages);
        }
        if let Some(only) = self.only.get() {
            only.evict(&Address::new(b""));
        }
    }

    pub(crate) fn trust_until(&self, until: Instant) {
        self.trusted_until.store(self.moment(until).0, SeqCst);
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.moment(Instant::now()).0 < self.trusted_until.load(SeqCst)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.tables.get().map_or(0, |tables| tables.copies.weight())
    }
}
