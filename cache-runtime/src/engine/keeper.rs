//! Keeps locks: renews them while their body runs, and releases them however it ends.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{CacheState, Flights};
use crate::address::Address;
use crate::entry::Token;
use crate::observe::Event;
use crate::store::{Action, Ending, Op, Status, Store};

/// Renewing at a third of the lease lets one renewal fail.
const RENEWALS_PER_LEASE: u32 = 3;

/// Locks that a token has, or may have. Dropping this releases them in the background.
pub(crate) struct Locks {
    pub keeper: Arc<Keeper>,
    pub token: Token,
    pub key_life: Duration,
    pub addresses: Vec<Address>,
    /// How a drop ends them.
    pub ending: Ending,
}

fn ops(addresses: &[Address], token: Token, key_life: Duration, action: &Action) -> Vec<Op> {
    addresses
        .iter()
        .map(|address| Op { address: address.clone(), token, key_life, action: action.clone() })
        .collect()
}

impl Locks {
    /// Moves the locks out, leaving none.
    pub(crate) fn take(&mut self) -> Self {
        Self { keeper: Arc::clone(&self.keeper), addresses: std::mem::take(&mut self.addresses), ..*self }
    }

    /// Releases them now, and says how it went for the first.
    pub(crate) async fn release(&mut self) -> Option<Status> {
        let ops = ops(&self.addresses, self.token, self.key_life, &Action::Release(self.ending));
        let tickets = self.keeper.store.run(ops).answered().await;
        self.addresses.clear();
        tickets.first()?.reply().ok().map(|reply| Status::read(reply.bytes))
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        if self.addresses.is_empty() {
            return;
        }
        let ops = ops(&self.addresses, self.token, self.key_life, &Action::Release(self.ending));
        let store = Arc::clone(&self.keeper.store);
        // Sent from here, it follows a claim that is still on the wire and precedes the next.
        let sent = tokio::runtime::Handle::try_current().is_ok().then(|| store.run(ops.clone()).dispatched());
        self.keeper.store.spawn(Box::pin(async move {
            let tickets = sent.unwrap_or_default().answered().await;
            // The caller's executor may be what is ending.
            if tickets.first().is_none_or(|ticket| ticket.reply().is_err()) {
                store.run(ops).answered().await;
            }
        }));
    }
}

/// What is kept for one body.
pub(crate) struct Lease {
    pub cache: Arc<CacheState>,
    pub token: Token,
    pub length: Duration,
    pub key_life: Duration,
    pub ending: Ending,
    pub locked: Vec<Address>,
    /// Keys that the body loads without a lock.
    pub unlocked: Vec<Address>,
    /// When renewal stops.
    pub until: Instant,
    /// When the last claim or renewal that Redis granted was sent.
    pub confirmed: Mutex<Instant>,
    pub ended: CancellationToken,
}

impl Lease {
    /// Once true, it stays true: another holder may have come and gone.
    pub(crate) fn has_ended(&self) -> bool {
        if self.confirmed.lock().elapsed() >= self.length {
            self.lose();
        }
        self.ended.is_cancelled()
    }

    fn lose(&self) {
        if !self.ended.is_cancelled() {
            self.ended.cancel();
            self.cache.observer.count(Event::LeaseLost);
        }
    }
}

/// Orders leases by when they first need attention.
type Due = (Instant, u64);

#[derive(Default)]
struct Schedule {
    leases: BTreeMap<Due, (Arc<Lease>, Option<tokio::sync::oneshot::Sender<()>>)>,
    /// Leases up to here have a task of their own.
    started: Option<Due>,
    /// When the scheduler wakes, if it runs.
    alarm: Option<Instant>,
}

/// Most bodies end before their first renewal, so a lease costs one map entry until it is due, and
/// only then gets a task.
pub(crate) struct Keeper {
    store: Arc<dyn Store>,
    flights: Arc<Flights>,
    schedule: Mutex<Schedule>,
    rescheduled: Notify,
}

/// Dropping it stops the renewals.
pub(crate) struct Hold {
    keeper: Arc<Keeper>,
    due: Due,
    pub lease: Arc<Lease>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let removed = self.keeper.schedule.lock().leases.remove(&self.due);
        drop(removed);
    }
}

impl Keeper {
    pub(crate) fn new(store: Arc<dyn Store>, flights: Arc<Flights>) -> Self {
        Self { store, flights, schedule: Mutex::default(), rescheduled: Notify::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.schedule.lock().leases.len()
    }

    pub(crate) fn hold(self: &Arc<Self>, lease: Lease) -> Hold {
        let first = (*lease.confirmed.lock() + lease.length / RENEWALS_PER_LEASE).min(lease.until);
        let lease = Arc::new(lease);
        let mut schedule = self.schedule.lock();
        let after_started = schedule.started.map_or(first, |(at, _)| at + Duration::from_nanos(1));
        let due = (first.max(after_started), lease.token.0);
        schedule.leases.insert(due, (Arc::clone(&lease), None));
        let alarm = schedule.alarm;
        schedule.alarm = Some(alarm.map_or(due.0, |alarm| alarm.min(due.0)));
        drop(schedule);
        match alarm {
            None => self.store.spawn(Box::pin(Scheduler(Some(Arc::clone(self))).run())),
            Some(alarm) if due.0 < alarm => self.rescheduled.notify_one(),
            Some(_) => {}
        }
        Hold { keeper: Arc::clone(self), due, lease }
    }

    pub(crate) async fn release_all(&self) {
        let leases = std::mem::take(&mut self.schedule.lock().leases);
        let releases = leases.into_values().flat_map(|(lease, _)| {
            lease.ended.cancel();
            ops(&lease.locked, lease.token, lease.key_life, &Action::Release(lease.ending))
        });
        self.store.run(releases.collect()).answered().await;
    }

    /// Gives each lease that is due its task, and says when to look again.
    fn start_due(self: &Arc<Self>) -> Option<Instant> {
        let mut schedule = self.schedule.lock();
        let Schedule { leases, started, alarm } = &mut *schedule;
        let (now, mut tasks) = (Instant::now(), Vec::new());
        *alarm = None;
        for (due, (lease, stop)) in
            leases.range_mut((started.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
        {
            if due.0 > now {
                *alarm = Some(due.0);
                break;
            }
            let (sender, stopped) = tokio::sync::oneshot::channel();
            (*stop, *started) = (Some(sender), Some(*due));
            let (keeper, lease) = (Arc::clone(self), Arc::clone(lease));
            tasks.push(async move {
                tokio::select! {
                    biased;
                    _ = stopped => {}
                    () = keeper.tend(&lease) => {}
                }
            });
        }
        let alarm = *alarm;
        drop(schedule);
        tasks.into_iter().for_each(|task| self.store.spawn(Box::pin(task)));
        alarm
    }

    /// Renews until `max_hold`, and then lets other callers have the keys.
    async fn tend(&self, lease: &Lease) {
        let _ = timeout_at(lease.until, async { tokio::join!(self.renew(lease), Self::watch(lease)) }).await;
        sleep_until(lease.until).await;
        for address in lease.locked.iter().chain(&lease.unlocked) {
            self.flights.retire(address, lease.token);
        }
    }

    async fn renew(&self, lease: &Lease) {
        let renew = Action::Renew { lease: lease.length };
        let mut owned = lease.locked.clone();
        while !owned.is_empty() {
            let sent = Instant::now();
            let tickets = self.store.run(ops(&owned, lease.token, lease.key_life, &renew)).answered().await;
            let statuses: Vec<_> =
                tickets.iter().map(|t| t.reply().ok().map(|r| Status::read(r.bytes))).collect();
            if statuses.contains(&Some(Status::Refused)) {
                lease.lose();
            } else if !statuses.contains(&None) {
                *lease.confirmed.lock() = sent;
            }
            let mut statuses = statuses.into_iter();
            owned.retain(|_| statuses.next() != Some(Some(Status::Refused)));
            sleep_until(sent + lease.length / RENEWALS_PER_LEASE).await;
        }
    }

    /// Ends the lease when it runs out unconfirmed.
    async fn watch(lease: &Lease) {
        while !lease.locked.is_empty() && !lease.has_ended() {
            let runs_out = *lease.confirmed.lock() + lease.length;
            sleep_until(runs_out).await;
        }
    }
}

/// Runs while any lease is not yet due.
struct Scheduler(Option<Arc<Keeper>>);

impl Scheduler {
    async fn run(mut self) {
        while let Some(keeper) = &self.0
            && let Some(alarm) = keeper.start_due()
        {
            let _ = timeout_at(alarm, keeper.rescheduled.notified()).await;
        }
        self.0 = None;
    }
}

impl Drop for Scheduler {
    /// If its executor ends first, the next lease starts another.
    fn drop(&mut self) {
        if let Some(keeper) = &self.0 {
            keeper.schedule.lock().alarm = None;
        }
    }
}
