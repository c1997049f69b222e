//! Sends queued evictions. Whoever needs one that is on its way waits for that attempt, because a
//! second one would void the load that follows the first.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{Shared, join_all};
use tokio::sync::oneshot;

use super::{Evictor, executor_ended};
use crate::address::{Address, Evictable};
use crate::store::StoreError;
use crate::time::Tick;

const PAUSE: Duration = Duration::from_millis(100);

type ResultSender = oneshot::Sender<Result<(), StoreError>>;
type SharedResult = Shared<oneshot::Receiver<Result<(), StoreError>>>;

/// The latest attempt at each eviction that is on its way.
pub(super) type Attempts = HashMap<Evictable, Attempt>;

pub(super) struct Attempt {
    started: Tick,
    result: SharedResult,
}

impl Attempt {
    /// Its task may have been dropped along with an executor.
    fn is_running(&self) -> bool {
        self.result.clone().now_or_never().is_none()
    }
}

impl Evictor {
    /// Tries the queue once.
    pub(crate) async fn flush(self: &Arc<Self>) {
        join_all(self.send_due()).await;
    }

    /// Evicts those of the keys that are queued, or whose cache or partition is. Afterwards they can be trusted.
    pub(super) async fn evict_before_read(
        self: &Arc<Self>,
        addresses: Vec<Address>,
    ) -> Result<(), StoreError> {
        let results = {
            let (queue, mut needed) = (self.queue.lock(), Vec::new());
            for address in addresses {
                if let Some(since) = queue.needs_eviction(&address)? {
                    needed.push((Evictable::Key(address), since));
                }
            }
            self.join_or_start(needed)
        };
        for result in results {
            result.await.map_err(executor_ended)??;
        }
        Ok(())
    }

    pub(super) fn retry_in_background(self: &Arc<Self>) {
        let Ok(turn) = Arc::clone(&self.retrying).try_lock_owned() else { return };
        let evictor = Arc::clone(self);
        self.store.spawn(Box::pin(async move {
            while evictor.queued() > 0 {
                let is_last_owner = Arc::strong_count(&evictor) == 1;
                evictor.send_due();
                // Otherwise this task would keep a dropped runtime's thread alive for a whole outage.
                if is_last_owner {
                    return;
                }
                tokio::time::sleep(PAUSE).await;
            }
            drop(turn);
            // Something may have been queued while this task still had the turn.
            if evictor.queued() > 0 {
                evictor.retry_in_background();
            }
        }));
    }

    fn send_due(self: &Arc<Self>) -> Vec<SharedResult> {
        let may_retry_clears = self.sweeps.may_retry().is_ok();
        let mut queue = self.queue.lock();
        self.join_or_start(queue.due(may_retry_clears))
    }

    /// An attempt at each target that started after its tick. Call it with the queue locked, so that no
    /// attempt can succeed unseen.
    fn join_or_start(self: &Arc<Self>, targets: Vec<(Evictable, Tick)>) -> Vec<SharedResult> {
        let (mut attempts, started) = (self.attempts.lock(), Tick::next());
        let (mut results, mut new) = (Vec::new(), Vec::new());
        for (target, since) in targets {
            match attempts.get(&target) {
                Some(attempt) if attempt.started > since && attempt.is_running() => {
                    results.push(attempt.result.clone());
                }
                _ => {
                    let (sender, receiver) = oneshot::channel();
                    let result = receiver.shared();
                    results.push(result.clone());
                    attempts.insert(target.clone(), Attempt { started, result });
                    new.push((target, sender));
                }
            }
        }
        // Apart, so that no read waits for a sweep.
        let (clears, keys) = new.into_iter().partition(|(target, _)| target.is_clear());
        self.spawn_attempt(keys, started);
        self.spawn_attempt(clears, started);
        results
    }

    fn spawn_attempt(self: &Arc<Self>, targets: Vec<(Evictable, ResultSender)>, started: Tick) {
        if targets.is_empty() {
            return;
        }
        let (targets, senders): (Vec<_>, Vec<_>) = targets.into_iter().unzip();
        let evictor = Arc::clone(self);
        self.store.spawn(Box::pin(async move {
            let results = evictor.send(&targets, Ok(())).await;
            let mut attempts = evictor.attempts.lock();
            for ((target, sender), result) in targets.iter().zip(senders).zip(results) {
                if attempts.get(target).is_some_and(|attempt| attempt.started == started) {
                    attempts.remove(target);
                }
                let _ = sender.send(result);
            }
        }));
    }
}
