use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Gauge, Unit, counter, gauge, histogram};
use parking_lot::Mutex;

use super::RedisStats;
use super::distribution::Timings;
use super::occurrences::Occurrences;

/// Observes one runtime's link to Redis. A node is named by `host:port`, never by a URL with its password.
pub(crate) struct StoreObserver {
    latency: Timings,
    timeouts: Occurrences,
    errors: Occurrences,
    breakers: Mutex<BTreeMap<String, Breaker>>,
    queued_evictions: AtomicU64,
    queued_evictions_metric: Gauge,
}

struct Breaker {
    open: bool,
    metric: Gauge,
    /// A flapping link can trip it on every call.
    trips: Occurrences,
    /// A recovery is logged only if its outage was.
    was_logged: bool,
}

impl Breaker {
    fn new(node: &str) -> Self {
        Self {
            open: false,
            metric: gauge!(
                description: "1 while the circuit breaker keeps calls from a Redis server",
                "cache_redis_breaker_open", "node" => node.to_owned()
            ),
            trips: Occurrences::new(counter!(
                description: "How often the circuit breaker opened",
                "cache_redis_breaker_trips_total", "node" => node.to_owned()
            )),
            was_logged: false,
        }
    }

    /// Returns whether it was open.
    fn set(&mut self, open: bool) -> bool {
        self.metric.set(u8::from(open));
        std::mem::replace(&mut self.open, open)
    }
}

impl Default for StoreObserver {
    fn default() -> Self {
        Self {
            latency: Timings::new(histogram!(
                description: "How long round trips to Redis took", unit: Unit::Seconds,
                "cache_redis_latency_seconds"
            )),
            timeouts: Occurrences::new(counter!(
                description: "Requests to Redis that passed their deadline",
                "cache_redis_timeouts_total"
            )),
            errors: Occurrences::new(counter!(
                description: "Requests and connections to Redis that failed",
                "cache_redis_errors_total"
            )),
            breakers: Mutex::default(),
            queued_evictions: AtomicU64::new(0),
            queued_evictions_metric: gauge!(
                description: "Evictions that are waiting for Redis to return",
                "cache_queued_evictions"
            ),
        }
    }
}

impl StoreObserver {
    /// Records one round trip.
    pub(crate) fn latency(&self, time: Duration) {
        self.latency.record(time);
    }

    pub(crate) fn timeout(&self, node: &str) {
        self.timeouts.report(|suppressed| tracing::warn!(node, suppressed, "Redis did not answer in time"));
    }

    pub(crate) fn error(&self, node: &str, cause: &dyn Display) {
        self.errors
            .report(|suppressed| tracing::warn!(node, %cause, suppressed, "A request to Redis failed"));
    }

    pub(crate) fn breaker_opened(&self, node: &str) {
        let mut suppressed = None;
        self.with_breaker(node, |breaker| {
            if !breaker.set(true) {
                breaker.trips.report(|count| suppressed = Some(count));
                breaker.was_logged = suppressed.is_some();
            }
        });
        if let Some(suppressed) = suppressed {
            tracing::warn!(node, suppressed, "Redis is unreachable, so the circuit breaker opened");
        }
    }

    pub(crate) fn breaker_closed(&self, node: &str) {
        if self.reset_breaker(node) {
            tracing::info!(node, "Redis is back, so the circuit breaker closed");
        }
    }

    /// For a node that is new or gone, which is no recovery. Returns whether an outage of it was logged.
    pub(crate) fn reset_breaker(&self, node: &str) -> bool {
        self.with_breaker(node, |breaker| {
            breaker.set(false);
            std::mem::take(&mut breaker.was_logged)
        })
    }

    fn with_breaker<R>(&self, node: &str, change: impl FnOnce(&mut Breaker) -> R) -> R {
        change(self.breakers.lock().entry(node.to_owned()).or_insert_with(|| Breaker::new(node)))
    }

    pub(crate) fn queued_evictions(&self, count: usize) {
        self.queued_evictions.store(count as u64, Relaxed);
        self.queued_evictions_metric.set(count as f64);
    }

    pub(crate) fn stats(&self) -> RedisStats {
        let latency = self.latency.percentiles();
        RedisStats {
            round_trips: latency.count,
            latency,
            timeouts: self.timeouts.total(),
            errors: self.errors.total(),
            open_breakers: self.breakers.lock().values().filter(|breaker| breaker.open).count() as u64,
            queued_evictions: self.queued_evictions.load(Relaxed),
        }
    }
}
