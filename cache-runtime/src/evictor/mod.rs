//! Applies evictions, and queues those that Redis has not acknowledged until it does.
//!
//! The `queue` holds them, and `retry` sends them again: in the background, or for a call that is about
//! to read one of their keys, which the `filter` tells. Clears go through `sweeps`, which they share.
//! Here a purge is one more kind of clear.

mod filter;
mod queue;
mod retry;
mod sweeps;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::filter::Filter;
use self::queue::{Queue, Reason};
use self::retry::Attempts;
use self::sweeps::Sweeps;
use crate::address::{Address, Evictable};
use crate::local::LocalTier;
use crate::observe::StoreObserver;
use crate::store::{Op, Store, StoreError};
use crate::time::Tick;

pub(crate) struct Evictor {
    store: Arc<dyn Store>,
    local: Arc<LocalTier>,
    observer: Arc<StoreObserver>,
    sweeps: Arc<Sweeps>,
    filter: Arc<Filter>,
    queue: Mutex<Queue>,
    /// Where both are locked, this comes after `queue`.
    attempts: Mutex<Attempts>,
    /// Held by the one task that retries the queue.
    retrying: Arc<tokio::sync::Mutex<()>>,
}

impl Evictor {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        local: Arc<LocalTier>,
        observer: Arc<StoreObserver>,
        capacity: usize,
    ) -> Self {
        let filter = Arc::new(Filter::new());
        Self {
            sweeps: Arc::new(Sweeps::new(Arc::clone(&store))),
            queue: Mutex::new(Queue::new(capacity, Arc::clone(&filter))),
            attempts: Mutex::default(),
            retrying: Arc::default(),
            store,
            local,
            observer,
            filter,
        }
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.filter.len()
    }

    /// Evicts now, and queues what fails. The error is the first failure.
    pub(crate) async fn evict(
        self: &Arc<Self>,
        targets: &[Evictable],
    ) -> Result<(), (Evictable, StoreError)> {
        let (mut failed, mut first_failure) = (Vec::new(), None);
        for (target, result) in targets.iter().zip(self.send(targets, Ok(())).await) {
            if let Err(cause) = result {
                failed.push(target.clone());
                first_failure.get_or_insert_with(|| (target.clone(), cause));
            }
        }
        self.enqueue(&failed, Reason::Failed);
        first_failure.map_or(Ok(()), Err)
    }

    /// For a caller that tries again by itself. A clear that could not finish is not begun.
    #[cfg(feature = "sqlx")]
    pub(crate) async fn try_evict(&self, targets: &[Evictable]) -> Vec<Result<(), StoreError>> {
        self.send(targets, self.sweeps.may_retry()).await
    }

    /// From now on, this process does not trust these keys until they have been evicted.
    pub(crate) fn evict_later(self: &Arc<Self>, targets: Vec<Evictable>) {
        self.enqueue(&targets, Reason::Unsent);
    }

    /// Evicts again what Redis acknowledged and then lost.
    pub(crate) fn repeat(self: &Arc<Self>, targets: &[Evictable]) {
        self.enqueue(targets, Reason::Lost);
    }

    /// Redis has acknowledged a put of these keys.
    pub(crate) fn replaced(&self, targets: &[Evictable]) {
        targets.iter().for_each(|target| self.local.invalidate(target.address()));
    }

    /// Applies the queued evictions that concern these addresses. `None` if there are none.
    #[inline]
    pub(crate) fn apply_queued<'a>(
        self: &Arc<Self>,
        addresses: impl Iterator<Item = &'a Address>,
    ) -> Option<BoxFuture<'_, Result<(), StoreError>>> {
        if self.queued() == 0 {
            return None;
        }
        let addresses: Vec<_> = addresses.filter(|address| self.filter.may_cover(address)).cloned().collect();
        if addresses.is_empty() { None } else { Some(self.evict_before_read(addresses).boxed()) }
    }

    /// Returns a result for each target. The clears fail with the error in `may_clear`, if it has one.
    async fn send(
        &self,
        targets: &[Evictable],
        may_clear: Result<(), StoreError>,
    ) -> Vec<Result<(), StoreError>> {
        let sent = Tick::next();
        let (mut ops, mut prefixes) = (Vec::new(), Vec::new());
        for target in targets {
            match target {
                Evictable::Key(address) => ops.push(Op::evict(address.clone())),
                Evictable::All(prefix) => prefixes.push(prefix.clone()),
            }
        }
        let mut replies = self.store.run(ops).answered().await.into_iter();
        let cleared = match may_clear {
            Ok(()) if !prefixes.is_empty() => self.sweeps.clear(prefixes).await,
            skipped => skipped,
        };
        let result_of = |target: &Evictable| match target {
            Evictable::Key(_) => {
                replies.next().expect("each key has a reply").reply().map(drop).map_err(Clone::clone)
            }
            Evictable::All(_) => cleared.clone(),
        };
        let results: Vec<_> = targets.iter().map(result_of).collect();

        let applied = targets.iter().zip(&results).filter(|(_, result)| result.is_ok());
        applied.clone().for_each(|(target, _)| self.local.invalidate(target.address()));
        if self.queued() > 0 {
            let mut queue = self.queue.lock();
            applied.for_each(|(target, _)| queue.acknowledge(target, sent));
            self.observer.queued_evictions(self.queued());
        }
        results
    }

    fn enqueue(self: &Arc<Self>, targets: &[Evictable], reason: Reason) {
        if targets.is_empty() {
            return;
        }
        {
            let mut queue = self.queue.lock();
            queue.push(targets, reason);
            self.observer.queued_evictions(self.queued());
        }
        // After queuing, so that no read in between can make a new copy of the old value.
        targets.iter().for_each(|target| self.local.invalidate(target.address()));
        self.retry_in_background();
    }
}

fn executor_ended(_: tokio::sync::oneshot::error::RecvError) -> StoreError {
    StoreError::new("the executor that was to evict has ended")
}
