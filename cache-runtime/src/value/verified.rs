//! Remembers which encodings a type is known to read correctly, so that a usual hit does not walk its value.
//!
//! A shape names every field, variant and primitive that its payloads use. Once a type has read one payload back
//! to the same shape, it agrees with the writer on all of them, and so on every payload of that shape.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use foldhash::quality::FixedState;

const BUCKETS: usize = 1024;
const WAYS: usize = 4;
const EMPTY: u64 = 0;

/// Each slot is a whole fingerprint, so a race can only forget one, which costs a walk.
static TABLE: [[AtomicU64; WAYS]; BUCKETS] = [const { [const { AtomicU64::new(EMPTY) }; WAYS] }; BUCKETS];
/// Picks the slot that a full bucket gives up.
static REPLACED: AtomicUsize = AtomicUsize::new(0);

/// The fingerprint of a type and an encoding, or a type and the shape of a key's argument.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    #[inline]
    pub fn of<T>(form: impl Hash) -> Self {
        Self(FixedState::default().hash_one((typeid::of::<T>(), form)).max(EMPTY + 1))
    }

    #[inline]
    pub fn is_verified(self) -> bool {
        self.bucket().iter().any(|slot| slot.load(Relaxed) == self.0)
    }

    pub fn remember(self) {
        if self.is_verified() {
            return;
        }
        let bucket = self.bucket();
        let vacant = bucket.iter().find(|slot| slot.load(Relaxed) == EMPTY);
        vacant.unwrap_or_else(|| &bucket[REPLACED.fetch_add(1, Relaxed) % WAYS]).store(self.0, Relaxed);
    }

    #[inline]
    fn bucket(self) -> &'static [AtomicU64; WAYS] {
        &TABLE[self.0 as usize % BUCKETS]
    }
}
