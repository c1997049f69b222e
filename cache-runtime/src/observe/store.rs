use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Gauge, Unit, counter, gauge, histogram};
use parking_lot::Mutex;

use super::RedisStats;
use super::distribution::Timings;
use super::occurrences::Occurrences;

/// Observes one runtime's use of Redis. A node is named by `host:port`, never by a URL with its password.
pub(crate) struct StoreObserver {
    latency: Timings,
    timeouts: Occurrences,
    errors: Occurrences,
    open_breakers: Arc<AtomicU64>,
    queued_evictions: AtomicU64,
    queued_evictions_metric: Gauge,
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
            open_breakers: Arc::default(),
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

    /// `role` is `primary` or `replica`.
    pub(crate) fn node(&self, node: &str, role: &'static str) -> NodeObserver {
        let labels = [("node", node.to_owned()), ("role", role.to_owned())];
        let outage = Fault::new(
            gauge!(
                description: "1 while the circuit breaker keeps calls from a Redis server",
                "cache_redis_breaker_open", &labels
            ),
            counter!(
                description: "How often the circuit breaker opened",
                "cache_redis_breaker_trips_total", &labels
            ),
        );
        let refusal = Fault::new(
            gauge!(
                description: "1 while a Redis server serves reads and refuses writes",
                "cache_redis_refusing_writes", &labels
            ),
            Counter::noop(),
        );
        NodeObserver {
            node: node.to_owned(),
            outage,
            refusal,
            open_breakers: Arc::clone(&self.open_breakers),
        }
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
            open_breakers: self.open_breakers.load(Relaxed),
            queued_evictions: self.queued_evictions.load(Relaxed),
        }
    }
}

/// Observes one server, for as long as it is in the topology.
pub(crate) struct NodeObserver {
    node: String,
    outage: Fault,
    refusal: Fault,
    open_breakers: Arc<AtomicU64>,
}

impl NodeObserver {
    pub(crate) fn breaker_opened(&self) {
        let node = &self.node;
        let log = |suppressed| {
            tracing::warn!(node, suppressed, "Redis is unreachable, so the circuit breaker opened")
        };
        if self.outage.begin(log) {
            self.open_breakers.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn breaker_closed(&self) {
        self.end_outage(|| tracing::info!(node = self.node, "Redis is back, so the circuit breaker closed"));
    }

    fn end_outage(&self, log: impl FnOnce()) {
        if self.outage.end(log) {
            self.open_breakers.fetch_sub(1, Relaxed);
        }
    }

    /// `code` is the server's error code, or `None` once it takes writes.
    pub(crate) fn writes_refused(&self, code: Option<&str>) {
        let node = &self.node;
        match code {
            Some(code) => self
                .refusal
                .begin(|suppressed| tracing::warn!(node, code, suppressed, "Redis refuses writes")),
            None => self.refusal.end(|| tracing::info!(node, "Redis takes writes again")),
        };
    }
}

impl Drop for NodeObserver {
    /// A server that has left the topology is no longer a fault, and has not recovered either.
    fn drop(&mut self) {
        self.end_outage(|| {});
        self.refusal.end(|| {});
    }
}

/// Something that is wrong for a while: a gauge, and a log line at each end.
struct Fault {
    gauge: Gauge,
    /// A flapping server can begin it on every call.
    beginnings: Occurrences,
    /// While it lasts, whether its beginning was logged. Only then is its end.
    was_logged: Mutex<Option<bool>>,
}

impl Fault {
    fn new(gauge: Gauge, beginnings: Counter) -> Self {
        Self { gauge, beginnings: Occurrences::new(beginnings), was_logged: Mutex::default() }
    }

    /// False if it had begun already.
    fn begin(&self, log: impl FnOnce(u64)) -> bool {
        let mut was_logged = self.was_logged.lock();
        if was_logged.is_some() {
            return false;
        }
        *was_logged = Some(false);
        self.gauge.set(1);
        self.beginnings.report(|suppressed| {
            *was_logged = Some(true);
            log(suppressed);
        });
        true
    }

    /// False if it had not begun.
    fn end(&self, log: impl FnOnce()) -> bool {
        let Some(was_logged) = self.was_logged.lock().take() else { return false };
        self.gauge.set(0);
        if was_logged {
            log();
        }
        true
    }
}
