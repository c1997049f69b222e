//! One deadline for all of a call's waiting on others.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::CacheState;
use crate::time::LONGEST;

/// Dropping it records how long the call waited.
pub(crate) struct WaitTime {
    cache: Arc<CacheState>,
    pub deadline: Instant,
    pub halfway: Instant,
    total: Duration,
}

impl WaitTime {
    pub(crate) fn start(cache: &Arc<CacheState>, wait: Duration) -> Self {
        let (now, wait) = (Instant::now(), wait.min(LONGEST));
        Self {
            cache: Arc::clone(cache),
            deadline: now + wait,
            halfway: now + wait / 2,
            total: Duration::ZERO,
        }
    }

    /// Counts the time that `waiting` takes, which itself has to end by the deadline.
    pub(crate) async fn count<F: Future>(&mut self, waiting: F) -> F::Output {
        let started = Instant::now();
        let output = waiting.instrument(tracing::info_span!("cache.wait", cache = &*self.cache.name)).await;
        self.total += started.elapsed();
        output
    }
}

impl Drop for WaitTime {
    fn drop(&mut self) {
        self.cache.observer.wait_time(self.total);
    }
}
