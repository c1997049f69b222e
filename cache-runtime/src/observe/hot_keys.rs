//! Finds the most requested keys from a random sample of calls.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::HotKey;

const TRACKED_KEYS: usize = 64;
const REPORTED_KEYS: usize = 10;
const HALF_LIFE: Duration = Duration::from_secs(60);
const SAMPLE_INTERVAL_MILLIS: u64 = 100;
const LONGEST_STRIDE: u64 = 1024;

/// Picks the calls to sample on one thread: all of them in light traffic, ever fewer under load.
///
/// Only that thread uses it. The fields are atomic just so that it can sit beside counters that others read.
#[derive(Default)]
pub(super) struct Sampler {
    calls_to_skip: AtomicU64,
    /// The mean number of calls skipped between samples.
    stride: AtomicU64,
    sampled_at_millis: AtomicU64,
}

impl Sampler {
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        let calls_to_skip = self.calls_to_skip.load(Relaxed);
        self.calls_to_skip.store(calls_to_skip.saturating_sub(1), Relaxed);
        calls_to_skip == 0
    }

    /// Schedules the next sample, and returns how many calls this one stands for.
    pub(super) fn take(&self, now: Duration) -> u64 {
        let now = now.as_millis() as u64;
        let elapsed = now.saturating_sub(self.sampled_at_millis.swap(now, Relaxed));
        let stride = self.stride.load(Relaxed);
        let next =
            ((stride + 1) * SAMPLE_INTERVAL_MILLIS / elapsed.max(SAMPLE_INTERVAL_MILLIS)).min(LONGEST_STRIDE);
        self.stride.store(next, Relaxed);
        // A fixed gap would fall into step with periodic traffic.
        self.calls_to_skip.store(fastrand::u64(0..=2 * next), Relaxed);
        stride + 1
    }
}

/// The Space-Saving algorithm, with counts that halve as time passes.
#[derive(Default)]
pub(super) struct HotKeys {
    slots: Vec<Slot>,
    half_lives_applied: u64,
}

#[derive(Default)]
struct Slot {
    key: Vec<u8>,
    calls: u64,
    /// The count of the key that this one displaced. It keeps a newcomer in the table but is not reported.
    inherited: u64,
}

impl Slot {
    fn rank(&self) -> u64 {
        self.calls + self.inherited
    }
}

impl HotKeys {
    pub(super) fn add(&mut self, key: &[u8], calls: u64, now: Duration) {
        self.decay(now);
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.key == key) {
            slot.calls += calls;
        } else if self.slots.len() < TRACKED_KEYS {
            self.slots.push(Slot { key: key.to_vec(), calls, inherited: 0 });
        } else if let Some(coldest) = self.slots.iter_mut().min_by_key(|slot| slot.rank()) {
            coldest.inherited = coldest.rank();
            coldest.calls = calls;
            key.clone_into(&mut coldest.key);
        }
    }

    pub(super) fn hottest(&mut self, now: Duration) -> Vec<HotKey> {
        self.decay(now);
        self.slots.sort_by_key(|slot| Reverse(slot.calls));
        let report =
            |slot: &Slot| HotKey { key: String::from_utf8_lossy(&slot.key).into(), calls: slot.calls };
        self.slots.iter().take(REPORTED_KEYS).map(report).collect()
    }

    fn decay(&mut self, now: Duration) {
        let due = (now.as_secs() / HALF_LIFE.as_secs()).saturating_sub(self.half_lives_applied);
        if due == 0 {
            return;
        }
        self.half_lives_applied += due;
        let shift = due.min(63);
        self.slots.retain_mut(|slot| {
            slot.calls >>= shift;
            slot.inherited >>= shift;
            slot.calls > 0
        });
    }
}
