//! Limits on how many bodies run, and how often.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

use crate::policy::Policy;

/// Bounds the bodies that run without the lock, in all caches together.
pub(crate) struct OriginLimit {
    pub free: Mutex<usize>,
    returned: Notify,
}

impl OriginLimit {
    pub(crate) fn new(limit: usize) -> Self {
        Self { free: limit.into(), returned: Notify::new() }
    }
}

/// One cache's limits. Functions that state the same number share it.
pub(crate) struct Limits {
    concurrency: Mutex<HashMap<u32, Arc<Semaphore>>>,
    pace: Mutex<HashMap<u32, Arc<Pacer>>>,
    origin: Arc<OriginLimit>,
    /// Changes only while `origin.free` is locked.
    origin_permits: AtomicUsize,
    origin_queue: tokio::sync::Mutex<()>,
    last_dequeued: Mutex<Instant>,
}

impl Limits {
    pub(crate) fn new(origin: Arc<OriginLimit>) -> Self {
        let (concurrency, pace, origin_permits, origin_queue) = Default::default();
        Self { concurrency, pace, origin, origin_permits, origin_queue, last_dequeued: Instant::now().into() }
    }

    /// A call inside a load that `has_permit` uses that permit, since waiting for a second could deadlock.
    pub(crate) fn needs(&self, policy: &Policy, origin: bool, has_permit: bool) -> Needs {
        let concurrency = match policy.max_concurrent_loads {
            Some(limit) if !has_permit => {
                let new = || Arc::new(Semaphore::new((limit as usize).clamp(1, Semaphore::MAX_PERMITS)));
                Some(Arc::clone(self.concurrency.lock().entry(limit).or_insert_with(new)))
            }
            _ => None,
        };
        let pace = policy.max_loads_per_second.map(|limit| {
            Arc::clone(self.pace.lock().entry(limit).or_insert_with(|| Arc::new(Pacer::new(limit))))
        });
        Needs { concurrency, pace, origin }
    }

    /// A cache may hold up to three times as many permits as it leaves free, so a slow one never has them all.
    fn try_origin(self: &Arc<Self>) -> Option<OriginPermit> {
        let mut free = self.origin.free.lock();
        let (held, left) = (self.origin_permits.load(Relaxed), free.checked_sub(1)?);
        if held > 0 && held >= 3 * left {
            return None;
        }
        *free = left;
        self.origin_permits.store(held + 1, Relaxed);
        Some(OriginPermit(Arc::clone(self)))
    }

    async fn origin(self: &Arc<Self>) -> OriginPermit {
        let _first_in_queue = self.origin_queue.lock().await;
        loop {
            let returned = self.origin.returned.notified();
            match self.try_origin() {
                Some(permit) => return permit,
                None => returned.await,
            }
        }
    }
}

struct OriginPermit(Arc<Limits>);

impl Drop for OriginPermit {
    fn drop(&mut self) {
        let mut free = self.0.origin.free.lock();
        *free += 1;
        self.0.origin_permits.fetch_sub(1, Relaxed);
        drop(free);
        self.0.origin.returned.notify_waiters();
    }
}

/// Spaces out the starts of bodies.
struct Pacer {
    interval: Duration,
    /// When the next body is due. Callers queue on the mutex, so only the first sleeps.
    next: tokio::sync::Mutex<Instant>,
}

impl Pacer {
    fn new(per_second: u32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second.max(1), next: Instant::now().into() }
    }

    /// Starting up to 20 ms' worth at once makes up for the timer's coarseness.
    fn burst(&self) -> Duration {
        Duration::from_millis(20).saturating_sub(self.interval)
    }

    fn try_turn(&self) -> bool {
        self.next.try_lock().is_ok_and(|mut next| self.take_turn(&mut next))
    }

    async fn turn(&self) {
        let mut next = self.next.lock().await;
        while !self.take_turn(&mut next) {
            sleep_until(*next - self.burst()).await;
        }
    }

    fn take_turn(&self, next: &mut Instant) -> bool {
        let now = Instant::now();
        let is_due = *next <= now + self.burst();
        if is_due {
            *next = now.max(*next) + self.interval;
        }
        is_due
    }
}

/// The limits that one load is under.
pub(crate) struct Needs {
    concurrency: Option<Arc<Semaphore>>,
    pace: Option<Arc<Pacer>>,
    origin: bool,
}

/// What a caller has been granted so far. The origin's permit comes last, so that one slow cache's
/// queue does not sit on the permits that all caches share.
#[derive(Default)]
pub(crate) struct Permits {
    concurrency: Option<OwnedSemaphorePermit>,
    is_paced: bool,
    origin: Option<OriginPermit>,
    is_exempt: bool,
}

impl Permits {
    pub(crate) fn has_any(&self) -> bool {
        self.concurrency.is_some() || self.origin.is_some() || self.is_exempt
    }

    /// Takes what is free now, and says whether that is all that is needed.
    pub(crate) fn try_acquire(&mut self, limits: &Arc<Limits>, needs: &Needs) -> bool {
        if self.is_exempt {
            return true;
        }
        if let (None, Some(semaphore)) = (&self.concurrency, &needs.concurrency) {
            let Ok(permit) = Arc::clone(semaphore).try_acquire_owned() else { return false };
            self.concurrency = Some(permit);
        }
        self.is_paced = self.is_paced || needs.pace.as_ref().is_none_or(|pacer| pacer.try_turn());
        if !needs.origin {
            self.origin = None;
        } else if self.is_paced && self.origin.is_none() && limits.origin_queue.try_lock().is_ok() {
            self.origin = limits.try_origin();
        }
        self.is_paced && self.origin.is_some() == needs.origin
    }

    pub(crate) async fn acquire(&mut self, limits: &Arc<Limits>, needs: &Needs) {
        if let (None, Some(semaphore)) = (&self.concurrency, &needs.concurrency) {
            self.concurrency = Arc::clone(semaphore).acquire_owned().await.ok();
        }
        if let (false, Some(pacer)) = (self.is_paced, &needs.pace) {
            pacer.turn().await;
        }
        self.is_paced = true;
        if needs.origin && self.origin.is_none() {
            self.origin = Some(limits.origin().await);
        }
        *limits.last_dequeued.lock() = Instant::now();
    }

    /// For a caller with no deadline. If the cache's queue stands still for `max_hold`, the bodies that have the
    /// permits may be waiting for this very call, from a task that they spawned. It then goes without.
    pub(crate) async fn acquire_unless_stuck(
        &mut self,
        limits: &Arc<Limits>,
        needs: &Needs,
        max_hold: Duration,
    ) {
        let mut acquire = Box::pin(self.acquire(limits, needs));
        while timeout(max_hold, &mut acquire).await.is_err() {
            if limits.last_dequeued.lock().elapsed() >= max_hold {
                drop(acquire);
                self.is_exempt = true;
                return;
            }
        }
    }
}
