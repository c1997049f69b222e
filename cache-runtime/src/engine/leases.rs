//! Renews locks while their bodies run.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::flights::POLL_INTERVAL;
use super::{CacheState, Owner};
use crate::address::{LOCKS, Target};
use crate::entry::LoadId;
use crate::observe::Event;
use crate::store::{Action, Ending, Reading, Status, Store};

/// Often enough that, whenever Redis fails, most of the lease is still left.
const RENEWALS_PER_LEASE: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The locks of one running body.
pub(crate) struct Lease {
    cache: Arc<CacheState>,
    pub owner: Owner,
    pub keys: Vec<(Target, LoadId)>,
    /// When renewal stops.
    until: Instant,
    /// When the last claim or renewal that Redis granted was sent.
    confirmed: Mutex<Instant>,
    pub lost: CancellationToken,
}

impl Lease {
    /// `claimed` is when the claim for these keys was sent.
    pub(crate) fn new(
        cache: &Arc<CacheState>,
        owner: Owner,
        keys: Vec<(Target, LoadId)>,
        claimed: Instant,
        until: Instant,
    ) -> Arc<Self> {
        let (cache, lost) = (Arc::clone(cache), CancellationToken::new());
        Arc::new(Self { cache, owner, keys, until, confirmed: claimed.into(), lost })
    }

    /// Once true, it stays true: another holder may have come and gone.
    pub(crate) fn is_lost(&self) -> bool {
        if self.confirmed.lock().elapsed() >= self.owner.lease {
            self.lose();
        }
        self.lost.is_cancelled()
    }

    fn lose(&self) {
        if !self.lost.is_cancelled() {
            self.lost.cancel();
            self.cache.observer.count(Event::LeaseLost);
        }
    }

    /// Whether it is a `#[distributed_lock]`'s, and not a load's.
    fn is_exclusive(&self) -> bool {
        *self.cache.name == *LOCKS
    }

    /// Runs until nothing is left to keep.
    async fn keep(&self, store: &dyn Store) {
        let hold = async {
            tokio::select! {
                biased;
                () = self.renew(store) => {}
                () = self.watch_for_lapse() => {}
            }
        };
        let _ = tokio::join!(timeout_at(self.until, hold), self.prolong_keys(store));
    }

    async fn renew(&self, store: &dyn Store) {
        let Owner { lease, .. } = self.owner;
        let mut owned: Vec<_> = self.keys.iter().map(|(target, _)| &target.address).collect();
        while !owned.is_empty() {
            let sent = Instant::now();
            let ops = owned.iter().map(|address| self.owner.op(address, Action::Renew { lease })).collect();
            let replies = store.run(ops).answered().await;
            let statuses: Vec<_> = replies
                .iter()
                .map(|pending| pending.reply().ok().map(|reply| Status::read(reply.bytes)))
                .collect();
            // A load is refused after an eviction, which is routine. Nothing should ever remove an exclusive lock.
            if statuses.contains(&Some(Status::Refused)) && self.is_exclusive() {
                self.lose();
            }
            let has_failed = statuses.contains(&None);
            let mut statuses = statuses.into_iter();
            owned.retain(|_| statuses.next() != Some(Some(Status::Refused)));
            if has_failed {
                sleep(RETRY_PAUSE).await;
            } else {
                *self.confirmed.lock() = sent;
                sleep_until(sent + lease / RENEWALS_PER_LEASE).await;
            }
        }
    }

    /// Never returns, since renewals go on: the lock may still be free when Redis is back.
    async fn watch_for_lapse(&self) {
        while !self.is_lost() {
            let runs_out = *self.confirmed.lock() + self.owner.lease;
            sleep_until(runs_out).await;
        }
        std::future::pending().await
    }

    /// Keeps a slow load's entry and tags from expiring, so that it can store even after `max_hold`. If a tag
    /// has been evicted the result will be of no use, so the lock is released for another load.
    async fn prolong_keys(&self, store: &dyn Store) {
        let key_life = self.owner.key_life;
        let mut current: Vec<_> = self.keys.iter().collect();
        while !current.is_empty() && !self.is_exclusive() {
            sleep(POLL_INTERVAL.min(key_life / 4)).await;
            let is_renewed = Instant::now() < self.until;
            if is_renewed && current.iter().all(|(target, _)| target.tags.is_empty()) {
                continue;
            }
            let addresses = current.iter().flat_map(|(target, _)| target.addresses());
            let ops = addresses.map(|address| self.owner.op(address, Action::Prolong));
            let replies = store.run(ops.collect()).answered().await;
            let (mut replies, mut releases) = (replies.as_slice(), Vec::new());
            current.retain(|(target, load)| {
                let is_current =
                    Reading::next(target, &mut replies).map_or(true, |now| now.load() == Some(*load));
                if !is_current {
                    releases.push(self.owner.op(&target.address, Action::Release(Ending::Unstored)));
                }
                is_current
            });
            store.run(releases).answered().await;
        }
    }
}

/// Orders leases by when they first need attention. The number is the owner's token.
type Due = (Instant, u64);

#[derive(Default)]
struct Schedule {
    /// Each lease, and what stops its task once it has one.
    leases: BTreeMap<Due, (Arc<Lease>, Option<oneshot::Sender<()>>)>,
    /// Leases up to here have a task of their own.
    started: Option<Due>,
    /// When the scheduler wakes, if it runs.
    alarm: Option<Instant>,
}

/// Most bodies end before their first renewal, so a lease costs one map entry until it is due, and
/// only then gets a task.
pub(crate) struct Leases {
    store: Arc<dyn Store>,
    schedule: Mutex<Schedule>,
    rescheduled: Notify,
}

/// Dropping it stops the renewals.
pub(crate) struct Renewal {
    leases: Arc<Leases>,
    due: Due,
}

impl Drop for Renewal {
    fn drop(&mut self) {
        let removed = self.leases.schedule.lock().leases.remove(&self.due);
        drop(removed);
    }
}

impl Leases {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, schedule: Mutex::default(), rescheduled: Notify::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.schedule.lock().leases.len()
    }

    pub(crate) fn renew(self: &Arc<Self>, lease: Arc<Lease>) -> Renewal {
        let period = POLL_INTERVAL.min(lease.owner.lease / RENEWALS_PER_LEASE);
        let first = (*lease.confirmed.lock() + period).min(lease.until);
        let mut schedule = self.schedule.lock();
        let after_started = schedule.started.map_or(first, |(at, _)| at + Duration::from_nanos(1));
        let due = (first.max(after_started), lease.owner.token.0);
        schedule.leases.insert(due, (lease, None));
        let alarm = schedule.alarm;
        schedule.alarm = Some(alarm.map_or(due.0, |alarm| alarm.min(due.0)));
        drop(schedule);
        match alarm {
            None => self.store.spawn(Box::pin(Scheduler(Some(Arc::clone(self))).run())),
            Some(alarm) if due.0 < alarm => self.rescheduled.notify_one(),
            Some(_) => {}
        }
        Renewal { leases: Arc::clone(self), due }
    }

    /// Lets other processes load this one's keys. An exclusive lock stays until its body ends.
    pub(crate) async fn release_loads(&self) {
        let mut releases = Vec::new();
        for (_, (lease, _)) in
            self.schedule.lock().leases.extract_if(.., |_, (lease, _)| !lease.is_exclusive())
        {
            let release =
                |(target, _): &(Target, _)| lease.owner.op(&target.address, Action::Release(Ending::Unused));
            releases.extend(lease.keys.iter().map(release));
        }
        self.store.run(releases).answered().await;
    }

    /// Gives each lease that is due its task, and says when to look again.
    fn start_due(&self) -> Option<Instant> {
        let mut schedule = self.schedule.lock();
        let Schedule { leases, started, alarm } = &mut *schedule;
        let (now, mut tasks) = (Instant::now(), Vec::new());
        *alarm = None;
        let not_started = (started.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        for (due, (lease, stop)) in leases.range_mut(not_started) {
            if due.0 > now {
                *alarm = Some(due.0);
                break;
            }
            let (sender, stopped) = oneshot::channel();
            (*stop, *started) = (Some(sender), Some(*due));
            let (store, lease) = (Arc::clone(&self.store), Arc::clone(lease));
            tasks.push(async move {
                tokio::select! {
                    biased;
                    _ = stopped => {}
                    () = lease.keep(&*store) => {}
                }
            });
        }
        let alarm = *alarm;
        drop(schedule);
        tasks.into_iter().for_each(|task| self.store.spawn(Box::pin(task)));
        alarm
    }
}

/// Runs while any lease is not yet due.
struct Scheduler(Option<Arc<Leases>>);

impl Scheduler {
    async fn run(mut self) {
        while let Some(leases) = &self.0
            && let Some(alarm) = leases.start_due()
        {
            let _ = timeout_at(alarm, leases.rescheduled.notified()).await;
        }
        self.0 = None;
    }
}

impl Drop for Scheduler {
    /// If its executor ends first, the next lease starts another.
    fn drop(&mut self) {
        if let Some(leases) = &self.0 {
            leases.schedule.lock().alarm = None;
        }
    }
}
