use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Unit, counter, histogram};
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::time::Instant;

use super::distribution::{Sizes, Timings};
use super::hot_keys::{HotKeys, Sampler};
use super::large_keys::LargeKeys;
use super::occurrences::Occurrences;
use super::{CacheStats, Event, Outcome};

/// Observes one cache of one runtime.
pub(crate) struct CacheObserver {
    cache: Arc<str>,
    created: Instant,
    tallies: ThreadLocal<Tally>,
    outcome_metrics: [Counter; Outcome::ALL.len()],
    /// Boxed to keep what is written here off the cache lines that every hit reads.
    shared: Box<Shared>,
}

/// One thread's calls. The alignment gives it cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Tally {
    outcomes: [AtomicU64; Outcome::ALL.len()],
    sampler: Sampler,
}

struct Shared {
    events: [Occurrences; Event::ALL.len()],
    load_time: Timings,
    wait_time: Timings,
    value_size: Sizes,
    hot_keys: Mutex<HotKeys>,
    large_keys: Mutex<LargeKeys>,
}

impl CacheObserver {
    pub(crate) fn new(cache: &str) -> Self {
        let cache = Arc::<str>::from(cache);
        let outcome_metrics = Outcome::ALL.map(|outcome| {
            counter!(
                description: "Cached calls, by how each was answered",
                "cache_calls_total", "cache" => cache.clone(), "outcome" => outcome.as_str()
            )
        });
        let shared = Box::new(Shared {
            events: Event::ALL.map(|event| {
                Occurrences::new(
                    counter!(description: event.description(), event.metric(), "cache" => cache.clone()),
                )
            }),
            load_time: Timings::new(histogram!(
                description: "How long bodies ran", unit: Unit::Seconds,
                "cache_load_duration_seconds", "cache" => cache.clone()
            )),
            wait_time: Timings::new(histogram!(
                description: "How long callers waited for another's load", unit: Unit::Seconds,
                "cache_wait_duration_seconds", "cache" => cache.clone()
            )),
            value_size: Sizes::new(histogram!(
                description: "The sizes of encoded values", unit: Unit::Bytes,
                "cache_value_size_bytes", "cache" => cache.clone()
            )),
            hot_keys: Mutex::default(),
            large_keys: Mutex::default(),
        });
        Self { cache, created: Instant::now(), tallies: ThreadLocal::new(), outcome_metrics, shared }
    }

    /// Counts one call. An empty key means that the call had none.
    #[inline]
    pub(crate) fn outcome(&self, outcome: Outcome, key: &[u8]) {
        let tally = self.tallies.get_or_default();
        // No other thread writes this counter, so it needs no locked instruction.
        let count = &tally.outcomes[outcome as usize];
        count.store(count.load(Relaxed) + 1, Relaxed);
        self.outcome_metrics[outcome as usize].increment(1);
        if !key.is_empty() && tally.sampler.is_due() {
            self.sample(&tally.sampler, key);
        }
    }

    #[cold]
    fn sample(&self, sampler: &Sampler, key: &[u8]) {
        let now = self.created.elapsed();
        let calls = sampler.take(now);
        // A lost sample is better than a hit that waits.
        if let Some(mut hot_keys) = self.shared.hot_keys.try_lock() {
            hot_keys.add(key, calls, now);
        }
    }

    pub(crate) fn count(&self, event: Event) {
        self.shared.events[event as usize].count();
    }

    /// Counts the event and logs a warning, unless the same event was logged a moment ago.
    pub(crate) fn report(&self, event: Event, cause: &dyn Display) {
        self.shared.events[event as usize].report(|suppressed| {
            tracing::warn!(cache = &*self.cache, %cause, suppressed, "{}", event.description());
        });
    }

    pub(crate) fn load_time(&self, time: Duration) {
        self.shared.load_time.record(time);
    }

    pub(crate) fn wait_time(&self, time: Duration) {
        self.shared.wait_time.record(time);
    }

    pub(crate) fn value_size(&self, key: &[u8], bytes: usize) {
        self.shared.value_size.record(bytes as u64);
        self.shared.large_keys.lock().set(key, bytes as u64);
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let shared = &self.shared;
        let calls = |outcome: Outcome| {
            self.tallies.iter().map(|tally| tally.outcomes[outcome as usize].load(Relaxed)).sum()
        };
        let events = |event: Event| shared.events[event as usize].total();
        let hottest_keys = shared.hot_keys.lock().hottest(self.created.elapsed());
        let largest_keys = shared.large_keys.lock().largest();
        CacheStats {
            local_hits: calls(Outcome::LocalHit),
            hits: calls(Outcome::Hit),
            stale: calls(Outcome::Stale),
            waited: calls(Outcome::Waited),
            loaded: calls(Outcome::Loaded),
            bypassed: calls(Outcome::Bypassed),
            failed: calls(Outcome::Failed),
            wait_timeouts: events(Event::WaitTimeout),
            leases_lost: events(Event::LeaseLost),
            unlocked_loads: events(Event::UnlockedLoad),
            shape_mismatches: events(Event::ShapeMismatch),
            damaged_entries: events(Event::DamagedEntry),
            refreshes: events(Event::Refresh),
            refresh_failures: events(Event::RefreshFailed),
            load_timeouts: events(Event::LoadTimeout),
            oversized_values: events(Event::ValueTooLarge),
            encode_failures: events(Event::EncodeFailed),
            store_failures: events(Event::StoreFailed),
            refused_stores: events(Event::StoreRefused),
            key_failures: events(Event::KeyFailed),
            unmatched_batches: events(Event::UnmatchedRows),
            evictions: events(Event::Eviction),
            load_time: shared.load_time.percentiles(),
            wait_time: shared.wait_time.percentiles(),
            value_size: shared.value_size.percentiles(),
            hottest_keys,
            largest_keys,
        }
    }
}
