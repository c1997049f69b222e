//! Applies evictions, and queues those that Redis has not acknowledged until it does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::address::Address;
use crate::local::LocalTier;
use crate::observe::StoreObserver;
use crate::store::{Op, Store, StoreError};
use crate::time::Tick;

/// How far back a failover is assumed to lose writes.
const RECENT: Duration = Duration::from_secs(10);
const REPLAY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Evictable {
    /// An entry or a tag.
    Key(Address),
    /// Every key with this prefix.
    All(Address),
}

impl Evictable {
    pub(crate) fn address(&self) -> &Address {
        let (Self::Key(address) | Self::All(address)) = self;
        address
    }
}

#[derive(Clone, Copy)]
struct Queued {
    since: Tick,
    /// Acknowledged once already, and repeated in case a failover lost it.
    is_repeat: bool,
}

#[derive(Default)]
struct State {
    queue: HashMap<Evictable, Queued>,
    recent: VecDeque<(Instant, Evictable)>,
    /// What was queued before this has been tried.
    flushed: Tick,
}

pub(crate) struct Evictor {
    store: Arc<dyn Store>,
    local: Arc<LocalTier>,
    observer: Arc<StoreObserver>,
    capacity: usize,
    state: Mutex<State>,
    /// The queue's length, which every read looks at.
    queued: AtomicUsize,
    /// Held by the one task that replays the queue.
    replayer: Arc<tokio::sync::Mutex<()>>,
}

impl Evictor {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        local: Arc<LocalTier>,
        observer: Arc<StoreObserver>,
        capacity: usize,
    ) -> Self {
        let (state, queued, replayer) = Default::default();
        Self { store, local, observer, capacity, state, queued, replayer }
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.queued.load(SeqCst)
    }

    /// Evicts now, and queues what fails. The error is the first failure.
    pub(crate) async fn evict(
        self: &Arc<Self>,
        targets: &[Evictable],
    ) -> Result<(), (Evictable, StoreError)> {
        let results = self.try_evict(targets).await;
        let failed = targets
            .iter()
            .zip(results)
            .filter_map(|(targets, result)| Some((targets.clone(), result.err()?)));
        let (failed, causes): (Vec<_>, Vec<_>) = failed.unzip();
        let first = failed.first().cloned().zip(causes.into_iter().next());
        self.evict_later(failed);
        first.map_or(Ok(()), Err)
    }

    /// Evicts now, and leaves what fails to the caller.
    pub(crate) async fn try_evict(&self, targets: &[Evictable]) -> Vec<Result<(), StoreError>> {
        let results = self.send(targets).await;
        self.remember(
            targets.iter().zip(&results).filter(|(_, result)| result.is_ok()).map(|(targets, _)| targets),
        );
        results
    }

    /// From now on, this process does not trust these keys until they have been evicted.
    pub(crate) fn evict_later(self: &Arc<Self>, targets: Vec<Evictable>) {
        self.enqueue(&targets, false);
        targets.iter().for_each(|targets| self.local.void(targets.address()));
    }

    /// Notes a put that Redis has acknowledged: a failover that loses it would bring the old value back.
    pub(crate) fn replaced(&self, targets: &[Evictable]) {
        targets.iter().for_each(|targets| self.local.void(targets.address()));
        self.remember(targets.iter());
    }

    pub(crate) fn repeat_recent(self: &Arc<Self>) {
        let state = self.state.lock();
        let recent = state.recent.iter().filter(|(at, _)| at.elapsed() < RECENT);
        let recent: Vec<_> = recent.map(|(_, targets)| targets.clone()).collect();
        drop(state);
        self.enqueue(&recent, true);
    }

    /// Applies the queued evictions that touch these addresses, so that they can be trusted.
    pub(crate) async fn settle(&self, addresses: Vec<Address>) -> Result<(), StoreError> {
        let mut touched = Vec::new();
        {
            let queue = &self.state.lock().queue;
            for key in addresses.into_iter().map(Evictable::Key) {
                let awaits_clear = queue.contains_key(&Evictable::All(key.address().prefix()));
                // Evicting before each read would void other processes' loads for a whole outage.
                if awaits_clear && !self.can_clear() {
                    return Err(StoreError::new("a queued clear waits for a server that is unreachable"));
                }
                if awaits_clear || queue.contains_key(&key) {
                    touched.push(key);
                }
            }
        }
        self.send(&touched).await.into_iter().collect()
    }

    fn can_clear(&self) -> bool {
        self.store.unreachable().is_empty()
    }

    /// Tries the queue once. A clear that has been tried waits until every shard is reachable, or
    /// each attempt would empty the healthy ones again.
    pub(crate) async fn flush(&self) {
        let mut queued: Vec<_> = {
            let (can_clear, mut state) = (self.can_clear(), self.state.lock());
            let tried = std::mem::replace(&mut state.flushed, Tick::next());
            let is_due = |(targets, queued): &(&Evictable, &Queued)| {
                can_clear || queued.since > tried || matches!(targets, Evictable::Key(_))
            };
            state.queue.iter().filter(is_due).map(|(targets, _)| targets.clone()).collect()
        };
        // In an order that does not depend on a hash, so that a run can be replayed.
        queued.sort_unstable_by(|a, b| a.address().bytes().cmp(b.address().bytes()));
        self.send(&queued).await;
    }

    async fn send(&self, targets: &[Evictable]) -> Vec<Result<(), StoreError>> {
        let sent = Tick::next();
        let is_key = |targets: &&Evictable| matches!(targets, Evictable::Key(_));
        let tickets = self
            .store
            .run(targets.iter().filter(is_key).map(|key| Op::evict(key.address().clone())).collect());
        let clears =
            targets.iter().filter(|targets| !is_key(targets)).map(|all| self.store.clear(all.address()));
        let mut clears = join_all(clears.collect::<Vec<_>>()).await.into_iter();
        let mut keys =
            tickets.answered().await.into_iter().map(|ticket| ticket.reply().map(drop).map_err(Clone::clone));
        let results: Vec<_> = targets
            .iter()
            .filter_map(|targets| if is_key(&targets) { keys.next() } else { clears.next() })
            .collect();
        let applied =
            || targets.iter().zip(&results).filter(|(_, result)| result.is_ok()).map(|(targets, _)| targets);
        applied().for_each(|targets| self.local.void(targets.address()));
        if self.queued() > 0 {
            self.dequeue(applied(), sent);
        }
        results
    }

    fn dequeue<'a>(&self, applied: impl Iterator<Item = &'a Evictable>, sent: Tick) {
        let mut state = self.state.lock();
        let mut firsts = Vec::new();
        for targets in applied {
            // One that was queued again since then stands for a later write.
            if let Some(queued) = state.queue.get(targets).copied().filter(|queued| queued.since < sent) {
                state.queue.remove(targets);
                firsts.extend(Some(targets).filter(|_| !queued.is_repeat));
            }
        }
        self.publish_length(&state);
        drop(state);
        self.remember(firsts.into_iter());
    }

    fn remember<'a>(&self, applied: impl Iterator<Item = &'a Evictable>) {
        let (now, recent) = (Instant::now(), &mut self.state.lock().recent);
        for targets in applied {
            recent.push_back((now, targets.clone()));
            // Repeats alone must not fill the queue.
            while recent.len() > self.capacity / 2
                || recent.front().is_some_and(|(at, _)| now - *at >= RECENT)
            {
                recent.pop_front();
            }
        }
    }

    fn enqueue(self: &Arc<Self>, targets: &[Evictable], is_repeat: bool) {
        if targets.is_empty() {
            return;
        }
        let mut state = self.state.lock();
        let queued = Queued { since: Tick::next(), is_repeat };
        for targets in targets {
            let earlier = state.queue.entry(targets.clone()).or_insert(queued);
            *earlier = Queued { is_repeat: is_repeat && earlier.is_repeat, ..queued };
        }
        if state.queue.len() > self.capacity {
            let clear = |targets: &Evictable| {
                (Evictable::All(targets.address().prefix()), Queued { is_repeat: false, ..queued })
            };
            state.queue = state.queue.keys().map(clear).collect();
        }
        self.publish_length(&state);
        drop(state);
        self.start_replay();
    }

    fn publish_length(&self, state: &State) {
        self.queued.store(state.queue.len(), SeqCst);
        self.observer.queued_evictions(state.queue.len());
    }

    fn start_replay(self: &Arc<Self>) {
        let Ok(turn) = Arc::clone(&self.replayer).try_lock_owned() else { return };
        let evictor = Arc::clone(self);
        self.store.spawn(Box::pin(async move {
            evictor.flush().await;
            // As the last owner, this task would keep a dropped runtime's thread alive for a whole outage.
            while evictor.queued() > 0 && Arc::strong_count(&evictor) > 1 {
                tokio::time::sleep(REPLAY_PAUSE).await;
                evictor.flush().await;
            }
            drop(turn);
            // Something may have been queued while this task still had the turn.
            if evictor.queued() > 0 && Arc::strong_count(&evictor) > 1 {
                evictor.start_replay();
            }
        }));
    }
}
