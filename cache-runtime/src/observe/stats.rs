use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::Outcome;

/// What one cache has done in this process since its runtime was made. Counts are exact.
///
/// `Debug` leaves keys out, because they can hold personal data. `Serialize` includes them.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CacheStats {
    /// Calls that ended as [`Outcome::LocalHit`].
    pub local_hits: u64,
    /// Calls that ended as [`Outcome::Hit`].
    pub hits: u64,
    /// Calls that ended as [`Outcome::Stale`].
    pub stale: u64,
    /// Calls that ended as [`Outcome::Waited`].
    pub waited: u64,
    /// Calls that ended as [`Outcome::Loaded`].
    pub loaded: u64,
    /// Calls that ended as [`Outcome::Bypassed`].
    pub bypassed: u64,
    /// Calls that ended as [`Outcome::Failed`].
    pub failed: u64,

    /// Callers that gave up waiting for another's load.
    pub wait_timeouts: u64,
    /// Loaders that lost their lock while the body ran.
    pub leases_lost: u64,
    /// Bodies that ran without the lock.
    pub unlocked_loads: u64,
    /// Entries of another type or version, or whose writer or reader alone had tags.
    pub shape_mismatches: u64,
    /// Entries that were damaged or held foreign data.
    pub damaged_entries: u64,
    /// Refreshes started.
    pub refreshes: u64,
    /// Refreshes that failed.
    pub refresh_failures: u64,
    /// Bodies that ran past `load_timeout`.
    pub load_timeouts: u64,
    /// Values that were too large to store.
    pub oversized_values: u64,
    /// Values that could not be encoded.
    pub encode_failures: u64,
    /// Values that could not be written to the store.
    pub store_failures: u64,
    /// Values that were not stored because an eviction voided their load.
    pub refused_stores: u64,
    /// Keys that could not be serialized.
    pub key_failures: u64,
    /// Batches that returned an id that was not asked for, or several rows for one id.
    pub unmatched_batches: u64,
    /// Evictions requested.
    pub evictions: u64,

    /// How long bodies ran.
    pub load_time: Percentiles<Duration>,
    /// How long callers waited for another's load.
    pub wait_time: Percentiles<Duration>,
    /// The sizes of encoded values, in bytes.
    pub value_size: Percentiles<u64>,
    /// Up to ten of the keys most requested in the last few minutes, hottest first.
    pub hottest_keys: Vec<HotKey>,
    /// Up to ten of the keys with the largest values, largest first. Their entries may since have expired.
    pub largest_keys: Vec<LargeKey>,
}

impl CacheStats {
    /// The number of calls with this outcome.
    pub fn count(&self, outcome: Outcome) -> u64 {
        match outcome {
            Outcome::LocalHit => self.local_hits,
            Outcome::Hit => self.hits,
            Outcome::Stale => self.stale,
            Outcome::Waited => self.waited,
            Outcome::Loaded => self.loaded,
            Outcome::Bypassed => self.bypassed,
            Outcome::Failed => self.failed,
        }
    }

    /// The number of calls, whatever their outcome.
    pub fn calls(&self) -> u64 {
        Outcome::ALL.into_iter().map(|outcome| self.count(outcome)).sum()
    }

    /// Local hits, hits and stale answers as a share of all calls, or 0 before the first call.
    ///
    /// A caller that waited for another's load counts as a miss.
    pub fn hit_ratio(&self) -> f64 {
        (self.local_hits + self.hits + self.stale) as f64 / self.calls().max(1) as f64
    }
}

/// How Redis has answered one runtime since it was made.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RedisStats {
    /// Round trips completed. One can carry many callers' requests.
    pub round_trips: u64,
    /// How long they took.
    pub latency: Percentiles<Duration>,
    /// Requests that passed their deadline.
    pub timeouts: u64,
    /// Requests and connections that failed in another way.
    pub errors: u64,
    /// Servers whose circuit breaker is open now.
    pub open_breakers: u64,
    /// Evictions that are waiting for Redis to return.
    pub queued_evictions: u64,
}

/// A summary of measurements, accurate to 1%. Everything is zero until the first one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Percentiles<T> {
    /// The number of measurements.
    pub count: u64,
    /// The median.
    pub p50: T,
    /// The 95th percentile.
    pub p95: T,
    /// The 99th percentile.
    pub p99: T,
    /// The highest.
    pub max: T,
}

/// A key that is often requested.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// The key. `Debug` leaves it out.
    pub key: String,
    /// Its recent calls, estimated from a sample. The count halves every minute.
    pub calls: u64,
}

impl fmt::Debug for HotKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HotKey").field("calls", &self.calls).finish_non_exhaustive()
    }
}

/// A key with a large value.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LargeKey {
    /// The key. `Debug` leaves it out.
    pub key: String,
    /// The size of its latest encoded value.
    pub bytes: u64,
}

impl fmt::Debug for LargeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LargeKey").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}
