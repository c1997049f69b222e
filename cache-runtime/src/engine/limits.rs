//! Limits on how many bodies run, and how often.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::policy::Policy;

/// One cache's limits. Functions that state the same number share it.
#[derive(Default)]
pub(crate) struct Limits {
    concurrency: Mutex<HashMap<u32, Arc<Semaphore>>>,
    pace: Mutex<HashMap<u32, Arc<Pacer>>>,
}

/// The clock that callers sleep and time out by, which a test may have paused.
struct TokioClock;

impl Clock for TokioClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}

struct Pacer {
    limiter: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Instant>>,
    /// Callers line up here, so that one sleeps until the next turn and the order is fair.
    line: tokio::sync::Mutex<()>,
}

impl Pacer {
    fn new(per_second: u32) -> Self {
        let at_least_one = |n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN);
        // A burst of 20 ms' worth makes up for the timer's coarseness.
        let quota = Quota::per_second(at_least_one(per_second.min(1_000_000)))
            .allow_burst(at_least_one(per_second / 50));
        Self {
            limiter: RateLimiter::direct_with_clock(quota, TokioClock),
            line: tokio::sync::Mutex::default(),
        }
    }

    fn try_turn(&self) -> bool {
        self.line.try_lock().is_ok() && self.limiter.check().is_ok()
    }

    async fn turn(&self) {
        let _first = self.line.lock().await;
        while let Err(not_until) = self.limiter.check() {
            tokio::time::sleep(not_until.wait_time_from(self.limiter.clock().now())).await;
        }
    }
}

/// The limits that one load is under.
pub(crate) struct Needs {
    concurrency: Option<Arc<Semaphore>>,
    origin: Option<Arc<Semaphore>>,
    pace: Option<Arc<Pacer>>,
}

impl Limits {
    /// `origin` is given for a load without the lock. A call inside a load that `has_permit` uses
    /// that permit, since waiting for a second one could deadlock.
    pub(crate) fn needs(&self, policy: &Policy, origin: Option<&Arc<Semaphore>>, has_permit: bool) -> Needs {
        let concurrency = policy.max_concurrent_loads.filter(|_| !has_permit).map(|limit| {
            let new = || Arc::new(Semaphore::new((limit as usize).clamp(1, Semaphore::MAX_PERMITS)));
            Arc::clone(self.concurrency.lock().entry(limit).or_insert_with(new))
        });
        let pace = policy.max_loads_per_second.map(|limit| {
            Arc::clone(self.pace.lock().entry(limit).or_insert_with(|| Arc::new(Pacer::new(limit))))
        });
        Needs { concurrency, origin: origin.cloned(), pace }
    }
}

/// What a caller has been granted so far. The origin's permit comes last, so that one slow cache's
/// queue does not sit on the permits that all caches share.
#[derive(Default)]
pub(crate) struct Permits {
    concurrency: Option<OwnedSemaphorePermit>,
    paced: bool,
    origin: Option<OwnedSemaphorePermit>,
}

impl Permits {
    pub(crate) fn has_any(&self) -> bool {
        self.concurrency.is_some() || self.origin.is_some()
    }

    /// Takes what is free now, and says whether that is all that is needed.
    pub(crate) fn try_meet(&mut self, needs: &Needs) -> bool {
        fn take(held: &mut Option<OwnedSemaphorePermit>, from: Option<&Arc<Semaphore>>) -> bool {
            *held = from.and_then(|from| held.take().or_else(|| Arc::clone(from).try_acquire_owned().ok()));
            held.is_some() == from.is_some()
        }
        if !take(&mut self.concurrency, needs.concurrency.as_ref()) {
            return false;
        }
        self.paced = self.paced || needs.pace.as_ref().is_none_or(|pacer| pacer.try_turn());
        self.paced && take(&mut self.origin, needs.origin.as_ref())
    }

    pub(crate) async fn meet(&mut self, needs: &Needs) {
        async fn take(held: &mut Option<OwnedSemaphorePermit>, from: Option<&Arc<Semaphore>>) {
            if let (None, Some(from)) = (&held, from) {
                *held = Arc::clone(from).acquire_owned().await.ok();
            }
        }
        take(&mut self.concurrency, needs.concurrency.as_ref()).await;
        if let Some(pacer) = needs.pace.as_ref().filter(|_| !self.paced) {
            pacer.turn().await;
        }
        self.paced = true;
        take(&mut self.origin, needs.origin.as_ref()).await;
    }
}
