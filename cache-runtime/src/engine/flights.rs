//! Sharing inside a process. The callers that miss one key form a flight. One of them leads: it talks to
//! the store and runs the body. The rest follow, until it reports a result or one of them takes over.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::report::{Report, Start, Validity};
use crate::address::Address;
use crate::entry::Token;
use crate::store::Notice;
use crate::time::Tick;

/// If the notice of a release is lost, the leader finds out after this long at most.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What a flight needs to know of a caller.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub start: Start,
    /// How long it follows a leader that is not loading anything that it could use.
    pub patience: Duration,
    /// Whether it runs inside another body, whose lock or permit the leader may need.
    pub is_nested: bool,
    pub waits_for_other_processes: bool,
    /// Whether it must lead before any caller that came later.
    pub keeps_its_place: bool,
}

pub(crate) enum Role {
    Leader(Lead),
    Follower(Follower),
    /// The caller is inside the body that it would wait for.
    Reentrant,
}

/// How a wait ended.
pub(crate) enum Wake {
    /// The caller leads, and is to claim the lock.
    Lead(Lead),
    Report(Arc<Report>),
    /// The caller is to join again.
    Rejoin,
    TimedOut,
}

/// What the leader is doing.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Claiming,
    /// It waits for another process's lock.
    Blocked,
    /// It waits for a permit, and enters this phase again at each [`POLL_INTERVAL`].
    Queued,
    Loading {
        token: Token,
        validity: Validity,
        /// When its `max_hold` ends.
        until: Instant,
    },
}

struct Flight {
    /// Changes with the leader, so that a former one cannot move the flight.
    term: Tick,
    leader_joined: Instant,
    phase: Phase,
    phase_began: Instant,
    followers: VecDeque<Waiter>,
    /// Whether a notice has come since the leader's last claim was sent.
    is_notified: bool,
    blocked_leader: Option<Waker>,
}

struct Waiter {
    wake: oneshot::Sender<Wake>,
    caller: Caller,
    joined: Instant,
}

impl Flight {
    fn new(now: Instant) -> Self {
        Self {
            term: Tick::next(),
            leader_joined: now,
            phase: Phase::Claiming,
            phase_began: now,
            followers: VecDeque::new(),
            is_notified: false,
            blocked_leader: None,
        }
    }

    fn begin_term(&mut self, leader_joined: Instant) {
        self.note_lock_may_be_free();
        let followers = std::mem::take(&mut self.followers);
        *self = Self { leader_joined, followers, ..Self::new(Instant::now()) };
    }

    fn note_lock_may_be_free(&mut self) {
        self.is_notified = true;
        if let Some(leader) = self.blocked_leader.take() {
            leader.wake();
        }
    }

    /// When `caller` is to stop following and lead instead. A load that is under way goes on beside its own.
    fn takeover_time(&self, caller: &Caller) -> Instant {
        let out_of_patience = self.phase_began + caller.patience;
        match self.phase {
            Phase::Blocked if !caller.waits_for_other_processes => self.phase_began,
            Phase::Queued if caller.is_nested => self.phase_began,
            // These three phases last this long only if the leader's future is not being polled.
            Phase::Blocked | Phase::Queued => out_of_patience + POLL_INTERVAL,
            Phase::Claiming => out_of_patience,
            Phase::Loading { validity, until, .. } if validity.covers(caller.start) => until,
            Phase::Loading { until, .. } => until.min(out_of_patience),
        }
    }

    /// If a timeout dropped the leader, the oldest follower is likely to time out next. So the newest goes next,
    /// unless the oldest has shown that it can wait far longer than the leader did.
    fn next_leader(&mut self) -> Option<Waiter> {
        while self.followers.pop_front_if(|waiter| waiter.wake.is_closed()).is_some() {}
        while self.followers.pop_back_if(|waiter| waiter.wake.is_closed()).is_some() {}
        let oldest = self.followers.front()?;
        if oldest.caller.keeps_its_place || oldest.joined.elapsed() > 2 * self.leader_joined.elapsed() {
            self.followers.pop_front()
        } else {
            self.followers.pop_back()
        }
    }
}

#[derive(Default)]
pub(crate) struct Flights([Mutex<HashMap<Address, Flight>>; 16]);

impl Flights {
    fn table(&self, address: &Address) -> &Mutex<HashMap<Address, Flight>> {
        &self.0[(address.fingerprint() >> 24) as usize % self.0.len()]
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|table| table.lock().len()).sum()
    }

    fn lead(self: &Arc<Self>, address: &Address, flight: &Flight) -> Lead {
        Lead { flights: Some(Arc::clone(self)), address: address.clone(), term: flight.term }
    }

    /// `None` if the key has a flight already.
    pub(crate) fn try_lead(self: &Arc<Self>, address: &Address) -> Option<Lead> {
        let mut table = self.table(address).lock();
        let Entry::Vacant(vacant) = table.entry(address.clone()) else { return None };
        Some(self.lead(address, vacant.insert(Flight::new(Instant::now()))))
    }

    /// `enclosing` has the tokens of the bodies that the caller runs in.
    pub(crate) fn join(self: &Arc<Self>, address: &Address, caller: Caller, enclosing: &[Token]) -> Role {
        let now = Instant::now();
        let mut table = self.table(address).lock();
        let flight = match table.entry(address.clone()) {
            Entry::Vacant(vacant) => {
                return Role::Leader(self.lead(address, vacant.insert(Flight::new(now))));
            }
            Entry::Occupied(flight) => flight.into_mut(),
        };
        if matches!(flight.phase, Phase::Loading { token, .. } if enclosing.contains(&token)) {
            return Role::Reentrant;
        }
        let check_at = match self.take_over(address, flight, &caller, now) {
            Ok(lead) => return Role::Leader(lead),
            Err(check_at) => check_at,
        };
        if flight.followers.len() == flight.followers.capacity() {
            flight.followers.retain(|waiter| !waiter.wake.is_closed());
            flight.followers.reserve(flight.followers.len());
        }
        let (wake, woken) = oneshot::channel();
        flight.followers.push_back(Waiter { wake, caller, joined: now });
        Role::Follower(Follower {
            flights: Arc::clone(self),
            address: address.clone(),
            caller,
            woken,
            check_at,
        })
    }

    /// Makes `caller` the leader if it is time to, and otherwise says when to ask again.
    fn take_over(
        self: &Arc<Self>,
        address: &Address,
        flight: &mut Flight,
        caller: &Caller,
        now: Instant,
    ) -> Result<Lead, Instant> {
        let time = flight.takeover_time(caller);
        if now < time {
            // Meanwhile the leader may enter another phase, with an earlier time.
            return Err(time.min(now + caller.patience));
        }
        flight.begin_term(now);
        Ok(self.lead(address, flight))
    }

    /// Wakes the leaders whose lock may now be free.
    pub(crate) fn notify(&self, notice: Notice<'_>) {
        match notice {
            Notice::Changed(prefix) if prefix.rendered_key().is_empty() => self.wake_all(),
            Notice::Changed(address) | Notice::Unlocked(address) => self.wake(address),
            Notice::Subscribed | Notice::Reachable => self.wake_all(),
            _ => {}
        }
    }

    fn wake(&self, address: &Address) {
        if let Some(flight) = self.table(address).lock().get_mut(address) {
            flight.note_lock_may_be_free();
        }
    }

    /// Oldest first, so that the order does not depend on a hash.
    fn wake_all(&self) {
        let mut by_term = BTreeMap::new();
        for table in &self.0 {
            by_term.extend(table.lock().iter().map(|(address, flight)| (flight.term, address.clone())));
        }
        by_term.values().for_each(|address| self.wake(address));
    }
}

pub(crate) struct Follower {
    flights: Arc<Flights>,
    address: Address,
    caller: Caller,
    woken: oneshot::Receiver<Wake>,
    check_at: Instant,
}

impl Follower {
    pub(crate) async fn wait(mut self, deadline: Instant) -> Wake {
        loop {
            if let Ok(wake) = timeout_at(self.check_at.min(deadline), &mut self.woken).await {
                return wake.unwrap_or(Wake::Rejoin);
            }
            if self.check_at >= deadline {
                return Wake::TimedOut;
            }
            let mut table = self.flights.table(&self.address).lock();
            // With no flight, its report is on the way.
            let Some(flight) = table.get_mut(&self.address) else { continue };
            match self.flights.take_over(&self.address, flight, &self.caller, Instant::now()) {
                Ok(lead) => return Wake::Lead(lead),
                Err(check_at) => self.check_at = check_at,
            }
        }
    }
}

/// The right to claim and load a key for this process. Dropping it hands it to a follower.
pub(crate) struct Lead {
    /// `None` once the flight has ended.
    flights: Option<Arc<Flights>>,
    address: Address,
    term: Tick,
}

impl Lead {
    /// `None` if another caller has taken over.
    fn with_flight<R>(&self, change: impl FnOnce(&mut Flight) -> R) -> Option<R> {
        let mut table = self.flights.as_ref()?.table(&self.address).lock();
        table.get_mut(&self.address).filter(|flight| flight.term == self.term).map(change)
    }

    /// Returns whether this caller still leads.
    pub(crate) fn enter(&self, phase: Phase) -> bool {
        let enter = |flight: &mut Flight| {
            (flight.phase, flight.phase_began) = (phase, Instant::now());
            match phase {
                Phase::Claiming => flight.is_notified = false,
                // A nested caller's parent may have the permit that the leader needs. Without its sender, it joins
                // again and takes over.
                Phase::Queued => flight.followers.retain(|waiter| !waiter.caller.is_nested),
                Phase::Blocked | Phase::Loading { .. } => {}
            }
        };
        self.with_flight(enter).is_some()
    }

    /// Waits until the lock of another process may be free. It lapses in `time_left`, unless it is renewed.
    pub(crate) async fn wait_for_unlock(self, time_left: Duration, deadline: Instant) -> Wake {
        let claim_at = Instant::now() + (time_left + Duration::from_millis(1)).min(POLL_INTERVAL);
        self.enter(Phase::Blocked);
        let notified = poll_fn(|cx| {
            let is_notified = self.with_flight(|flight| {
                flight.blocked_leader = Some(cx.waker().clone());
                flight.is_notified
            });
            if is_notified == Some(false) { Poll::Pending } else { Poll::Ready(()) }
        });
        let _ = timeout_at(claim_at.min(deadline), notified).await;
        if Instant::now() < deadline { Wake::Lead(self) } else { Wake::TimedOut }
    }

    /// Tells the followers, who then join again.
    pub(crate) fn report(&self, report: impl FnOnce() -> Report) {
        send(self.with_flight(|flight| std::mem::take(&mut flight.followers)), report);
    }

    /// Ends the flight, whose followers join again. Batches that instead handed each other their leads, one key
    /// at a time, might never have all of theirs at once.
    pub(crate) fn disband(mut self) {
        let Some(flights) = self.flights.take() else { return };
        let mut table = flights.table(&self.address).lock();
        if table.get(&self.address).is_some_and(|flight| flight.term == self.term) {
            table.remove(&self.address);
        }
    }

    /// Tells the followers, and ends the flight. After a takeover the flight goes on, but those who may share
    /// this result still get it.
    pub(crate) fn finish(mut self, report: impl FnOnce() -> Report) {
        let Some(flights) = self.flights.take() else { return };
        let mut table = flights.table(&self.address).lock();
        let followers = match table.get_mut(&self.address) {
            Some(flight) if flight.term != self.term => Some(std::mem::take(&mut flight.followers)),
            _ => table.remove(&self.address).map(|flight| flight.followers),
        };
        drop(table);
        send(followers, report);
    }
}

fn send(followers: Option<VecDeque<Waiter>>, report: impl FnOnce() -> Report) {
    let Some(followers) = followers.filter(|followers| !followers.is_empty()) else { return };
    let report = Arc::new(report());
    for follower in followers {
        drop(follower.wake.send(Wake::Report(Arc::clone(&report))));
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let Some(flights) = self.flights.take() else { return };
        let mut table = flights.table(&self.address).lock();
        let Some(flight) = table.get_mut(&self.address).filter(|flight| flight.term == self.term) else {
            return;
        };
        let Some(next) = flight.next_leader() else {
            table.remove(&self.address);
            return;
        };
        flight.begin_term(next.joined);
        let lead = flights.lead(&self.address, flight);
        drop(table);
        // If that follower has just gone, dropping its lead hands it to the next.
        drop(next.wake.send(Wake::Lead(lead)));
    }
}
