use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use metrics::Counter;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Counts one kind of event, and keeps it from flooding the log when it repeats.
pub(super) struct Occurrences {
    total: AtomicU64,
    metric: Counter,
    log_limit: DefaultDirectRateLimiter,
    suppressed: AtomicU64,
}

impl Occurrences {
    pub(super) fn new(metric: Counter) -> Self {
        Self::logged_every(LOG_INTERVAL, metric)
    }

    pub(super) fn logged_every(interval: Duration, metric: Counter) -> Self {
        let log_limit = RateLimiter::direct(Quota::with_period(interval).expect("the interval is not zero"));
        Self { total: AtomicU64::new(0), metric, log_limit, suppressed: AtomicU64::new(0) }
    }

    pub(super) fn count(&self) {
        self.total.fetch_add(1, Relaxed);
        self.metric.increment(1);
    }

    /// Counts one and, if a line is due, calls `log` with the number suppressed since the last line.
    pub(super) fn report(&self, log: impl FnOnce(u64)) {
        self.count();
        if self.log_limit.check().is_ok() {
            log(self.suppressed.swap(0, Relaxed));
        } else {
            self.suppressed.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }
}
