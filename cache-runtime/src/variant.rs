//! Entries that depend on another.
//!
//! Such an entry has the other's key as a tag, so whatever evicts or replaces that one reaches it too. Each
//! instantiation of a generic function has one. So has a caller that finds an entry of another type, version
//! or tags in its place: it leaves that there, and keeps its own as the entry's *variant*.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::address::Target;
use crate::time::StoreTime;

/// A variant can be taken too, and then has one itself. Past this many, callers replace the last.
const MAX_DEPTH: u8 = 3;
/// Stands where an instantiation has its hash.
const VARIANT: u64 = 0;
const VARIANT_SUFFIX: &[u8] = b"#0000000000000000";
/// For how long after a variant was last needed the cache's reads still ask for it.
const MEMORY: Duration = Duration::from_secs(60);

impl Target {
    /// The entry of one instantiation of a generic function.
    pub(crate) fn instantiated(mut self, instance: u64) -> Self {
        let own = self.address.child(format!("#{instance:016x}").as_bytes());
        self.tags.push(std::mem::replace(&mut self.address, own));
        self
    }

    pub(crate) fn variant(&self) -> Self {
        self.clone().instantiated(VARIANT)
    }

    /// Itself, its variant, that one's, and so on.
    pub(crate) fn with_variants(&self, depth: u8) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |target| Some(target.variant()))
            .take(1 + usize::from(depth))
    }

    /// How many addresses those have between them. Each variant has one more tag than the last.
    #[inline]
    pub(crate) fn addresses_with_variants(&self, depth: u8) -> usize {
        (0..=usize::from(depth)).map(|level| 1 + self.tags.len() + level).sum()
    }

    pub(crate) fn is_variant(&self) -> bool {
        self.depth() > 0
    }

    fn depth(&self) -> u8 {
        let suffixes = self.address.bytes().rchunks(VARIANT_SUFFIX.len());
        suffixes.take_while(|suffix| *suffix == VARIANT_SUFFIX).count() as u8
    }
}

/// How many variants a cache's reads ask for along with each entry, so that a hit on one is still one round trip.
#[derive(Default)]
pub(crate) struct Variants {
    depth: AtomicU8,
    needed_until: AtomicU64,
}

impl Variants {
    #[inline]
    pub(crate) fn depth(&self) -> u8 {
        self.depth.load(Relaxed)
    }

    /// Notes that a caller needs the variant of `target`. False if it can have none.
    #[cold]
    pub(crate) fn need(&self, target: &Target, now: StoreTime) -> bool {
        let depth = target.depth() + 1;
        if depth <= MAX_DEPTH {
            self.depth.fetch_max(depth, Relaxed);
            self.needed_until.fetch_max(now.plus(MEMORY).0, Relaxed);
        }
        depth <= MAX_DEPTH
    }

    #[inline]
    pub(crate) fn note_read(&self, now: StoreTime) {
        if self.depth() > 0 && now.0 > self.needed_until.load(Relaxed) {
            self.depth.store(0, Relaxed);
        }
    }
}
