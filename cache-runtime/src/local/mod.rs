//! The local tier: decoded values in this process.
//!
//! A notice removes nothing. It marks its address with the current tick, and a copy is good only
//! while no address that it depends on has a mark later than its read. So evicting a tag or a cache
//! costs one write, and a fill that a notice overtook is never served.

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

use self::only::LocalOnly;
use crate::address::{Address, Target};
use crate::entry::ValueHeader;
use crate::policy::Policy;
use crate::time::{LONGEST, StoreTime, Tick};
use crate::types::{Cloner, Erased};

/// Addresses share marks. A collision costs one more read of Redis.
const MARKS: usize = 1 << 16;
/// A copy must fit well within one shard.
const LEAST_SHARD_BYTES: usize = 16 * 1024 * 1024;
/// The tables' own bytes for each copy, and for the evicted keys that they remember.
const OVERHEAD: usize = size_of::<LocalCopy>() + 192;
/// Copies up to this size also go in the shortlists, which get an eighth of the tier's bytes.
const SHORTLIST_COPY_BYTES: usize = 2048;
/// The places in a shortlist that one copy may take: one cache line.
const WAYS: usize = 4;

/// Functions that share an entry but differ in type, version or tags each keep their own copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CopyKind {
    type_id: TypeId,
    version_and_tags: u64,
}

impl CopyKind {
    #[inline]
    pub(crate) fn new(type_id: TypeId, policy: &Policy, target: &Target) -> Self {
        let version = policy.version.into();
        Self {
            type_id,
            version_and_tags: target.tags.iter().map(Address::fingerprint).fold(version, u64::wrapping_add),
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
        Self { tick, sent, age, is_absence, quiet_until, fresh_until: sent.plus(now.until(header.expires)) }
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
    marks: SmallVec<[u16; 8]>,
    bytes: usize,
}

impl LocalCopy {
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
/// share. A copy carries all that decides whether it is good, so a shortlist needs no upkeep.
type Shortlist = Box<[Option<(u64, Arc<LocalCopy>)>]>;

struct Tables {
    copies: Cache<u64, Arc<LocalCopy>, ByBytes, foldhash::fast::RandomState>,
    shortlists: ThreadLocal<RefCell<Shortlist>>,
    /// A power of two.
    shortlist_length: usize,
    marks: Box<[AtomicU64]>,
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
    heard_until: AtomicU64,
    max_local_only_values: usize,
    only: OnceLock<LocalOnly>,
}

fn mark_of(address: &Address) -> u16 {
    address.fingerprint() as u16
}

impl LocalTier {
    pub(crate) fn new(max_bytes: usize, max_local_only_values: usize) -> Self {
        let (tables, subscribed, heard_until, only) = Default::default();
        Self {
            max_bytes,
            origin: Instant::now(),
            tables,
            subscribed,
            heard_until,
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
                shortlists: ThreadLocal::new(),
                shortlist_length: 1
                    << (self.max_bytes / 8 / threads / SHORTLIST_COPY_BYTES).clamp(WAYS, 4096).ilog2(),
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

    /// What `take` makes of a good copy, if there is one.
    #[inline]
    pub(crate) fn get<R>(
        &self,
        address: &Address,
        kind: CopyKind,
        (now, policy): (Moment, &Policy),
        take: impl FnOnce(&LocalCopy) -> R,
    ) -> Option<R> {
        if now.0 >= self.heard_until.load(SeqCst) {
            return None;
        }
        let (tables, hash) = (self.tables(), hash_of(address, kind));
        let is_good = |copy: &LocalCopy| {
            let ttl = copy.from.fresh_for(policy).min(policy.local_ttl.unwrap_or_default());
            now < copy.from.quiet_until.min(copy.from.sent.plus(ttl)) && self.stands(copy, address, kind)
        };
        let shortlist = tables.shortlists.get_or(|| RefCell::new(vec![None; tables.shortlist_length].into()));
        let mut shortlist = shortlist.try_borrow_mut().ok()?;
        let ways = &mut shortlist[hash as usize & (tables.shortlist_length - WAYS)..][..WAYS];
        let listed = ways.iter().position(|slot| slot.as_ref().is_some_and(|(listed, _)| *listed == hash));
        if let Some((_, copy)) = listed.and_then(|at| ways[at].as_ref()).filter(|(_, copy)| is_good(copy)) {
            return Some(take(copy));
        }
        let copy = tables.copies.get(&hash).filter(|copy| is_good(copy))?;
        let taken = take(&copy);
        if copy.bytes <= SHORTLIST_COPY_BYTES {
            ways[..=listed.unwrap_or(WAYS - 1)].rotate_right(1);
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
        (is_in_time && self.stands(&copy, address, kind)).then_some(copy)
    }

    /// Whether it is the copy asked for, and nothing has voided it.
    #[inline]
    fn stands(&self, copy: &LocalCopy, address: &Address, kind: CopyKind) -> bool {
        let is_older = |mark: &AtomicU64| mark.load(SeqCst) <= copy.from.tick.0;
        let marks = &self.tables().marks;
        (&copy.address, copy.kind) == (address, kind)
            && is_older(&self.subscribed)
            && copy.marks.iter().all(|&mark| is_older(&marks[usize::from(mark)]))
    }

    pub(crate) fn fill(
        &self,
        target: &Target,
        kind: CopyKind,
        value: Option<Erased>,
        bytes: usize,
        from: Provenance,
    ) {
        let marks = target.addresses().flat_map(|address| [mark_of(address), mark_of(&address.prefix())]);
        let (address, bytes) = (target.address.clone(), OVERHEAD + target.address.bytes().len() + bytes);
        let copy = LocalCopy { value, address, kind, from, marks: marks.collect(), bytes };
        self.tables().copies.insert(hash_of(&target.address, kind), Arc::new(copy));
    }

    /// Voids the copies that depend on this entry, tag or prefix.
    pub(crate) fn void(&self, address: &Address) {
        if let Some(tables) = self.tables.get() {
            tables.marks[usize::from(mark_of(address))].fetch_max(Tick::next().0, SeqCst);
        }
        if let Some(only) = self.only.get() {
            only.evict(address);
        }
    }

    pub(crate) fn subscribed(&self) {
        self.subscribed.store(Tick::next().0, SeqCst);
        self.tables.get().inspect(|tables| tables.copies.clear());
        if let Some(only) = self.only.get() {
            only.evict(&Address::new(b""));
        }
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
