use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use metrics::Counter;
use parking_lot::Mutex;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Counts one kind of event, and keeps it from flooding the log when it repeats.
pub(super) struct Occurrences {
    total: AtomicU64,
    metric: Counter,
    log_interval: Duration,
    last_logged: Mutex<Option<Instant>>,
    suppressed: AtomicU64,
}

impl Occurrences {
    pub(super) fn new(metric: Counter) -> Self {
        Self::logged_every(LOG_INTERVAL, metric)
    }

    pub(super) fn logged_every(log_interval: Duration, metric: Counter) -> Self {
        let (total, last_logged, suppressed) = Default::default();
        Self { total, metric, log_interval, last_logged, suppressed }
    }

    pub(super) fn count(&self) {
        self.total.fetch_add(1, Relaxed);
        self.metric.increment(1);
    }

    /// Counts one and, if a line is due, calls `log` with the number suppressed since the last line.
    pub(super) fn report(&self, log: impl FnOnce(u64)) {
        self.count();
        let mut last_logged = self.last_logged.lock();
        if last_logged.is_none_or(|at| at.elapsed() >= self.log_interval) {
            *last_logged = Some(Instant::now());
            drop(last_logged);
            log(self.suppressed.swap(0, Relaxed));
        } else {
            self.suppressed.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }
}
