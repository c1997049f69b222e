//! Steps 2 and 3, and the waiting between tries, for all the keys that one call has missed.
//!
//! A body runs at most once, so a batch first waits for the keys that others are loading, and then loads the
//! rest. It holds no lock and no permit while it waits, since those it waits for may need them.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashSet, HashSetExt};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep, timeout_at};

use super::call::Call;
use super::load::Load;
use super::progress::{MissedKey, Progress};
use crate::context::Enclosing;
use crate::engine::{Locks, Needs, Owner, POLL_INTERVAL, Permits, WaitTime, Wake};
use crate::error::CacheError;
use crate::observe::Event;
use crate::store::{Action, Claimed, Ending, Reading, StoreError};
use crate::time::Tick;

/// Claiming and renewing take longer the more keys there are, so each further key adds this to the lease.
const LEASE_PER_KEY: Duration = Duration::from_micros(200);

/// What a call is to do after [`Miss::claim`].
#[expect(clippy::large_enum_variant, reason = "it is matched at once, and a box would cost every miss")]
pub(super) enum Next {
    /// Some keys have an answer.
    TakeAnswers,
    /// No key is left.
    Return,
    /// Another caller, in this process or another, has one of the keys.
    Wait,
    /// The body could run, but a load limit is in the way.
    Queue(Needs),
    RunBody(Load),
}

/// The locks that a call has claimed, and when it sent the first claim for them.
pub(super) struct HeldLocks {
    pub locks: Locks,
    pub sent: (Tick, Instant),
}

/// The keys of one call that step 1 left to be loaded or refreshed.
#[derive(Default)]
pub(crate) struct Miss {
    /// Before `keys`, so that a drop releases the locks before it lets another caller claim them.
    held: Option<HeldLocks>,
    pub(super) keys: Vec<MissedKey>,
    permits: Permits,
    wait_time: Option<WaitTime>,
    times_locks_returned: u32,
}

impl Miss {
    #[inline]
    pub(super) fn of(mut keys: Vec<MissedKey>) -> Option<Box<Self>> {
        if keys.len() > 1 {
            // Two ids of a batch can have one key. The second must not wait for the first.
            let mut addresses = HashSet::with_capacity(keys.len());
            for key in &mut keys {
                if !addresses.insert(key.target.address.clone()) {
                    key.stop_waiting();
                }
            }
        }
        (!keys.is_empty()).then(|| Box::new(Self { keys, ..Self::default() }))
    }

    /// Whether every slot has its answer, so that the rest can happen in the background.
    pub(crate) fn only_refreshes(&self) -> bool {
        self.keys.iter().all(MissedKey::is_refresh)
    }

    pub(crate) fn read_error(&self) -> Option<CacheError> {
        let key = self.keys.first()?;
        Some(CacheError::Unavailable {
            subject: key.subject(),
            cause: key.known.read_error.as_ref()?.to_string(),
        })
    }

    fn any(&self, is: impl Fn(&Progress) -> bool) -> bool {
        self.keys.iter().any(|key| is(&key.progress))
    }

    pub(super) async fn claim(&mut self, call: &Call<'_>) -> Next {
        let enclosing = Enclosing::current();
        loop {
            self.keys.iter_mut().for_each(|key| key.join_flight(call, &enclosing.tokens));
            self.keys.retain(|key| !matches!(key.progress, Progress::Done));
            if self.any(|progress| matches!(progress, Progress::Answered(_))) {
                return Next::TakeAnswers;
            }
            if self.keys.is_empty() {
                return Next::Return;
            }
            if self.must_wait() {
                return Next::Wait;
            }
            if !self.any(|progress| matches!(progress, Progress::Claiming(_))) {
                break;
            }
            self.ask_store(call).await;
        }
        // A nested call counts as its parent's load, which has a permit or a lock that others wait on.
        let needs_origin = !enclosing.is_loading && self.keys.iter().any(|key| key.grant().is_none());
        let needs = call.cache.limits.needs(call.policy(), needs_origin, enclosing.has_permit);
        if !self.permits.try_acquire(&call.cache.limits, &needs) {
            return Next::Queue(needs);
        }
        let held = self.held.take().unwrap_or_else(|| self.no_locks_yet(call));
        let (keys, permits) = (std::mem::take(&mut self.keys), std::mem::take(&mut self.permits));
        Next::RunBody(Load::start(call, held, keys, permits, enclosing))
    }

    /// Batches that overlap go one after another. So that a long chain of them ends in no error, one that has
    /// keys of its own to load waits for only half of `wait`, and then loads the others' keys as well.
    fn must_wait(&mut self) -> bool {
        if !self.keys.iter().any(MissedKey::is_busy) {
            return false;
        }
        let has_waited_long = self.wait_time.as_ref().is_some_and(|time| Instant::now() >= time.halfway);
        if !has_waited_long || self.keys.iter().all(MissedKey::is_busy) {
            return true;
        }
        self.keys.iter_mut().filter(|key| key.is_busy()).for_each(MissedKey::stop_waiting);
        false
    }

    fn no_locks_yet(&self, call: &Call<'_>) -> HeldLocks {
        let extra = LEASE_PER_KEY * (self.keys.len() - 1) as u32;
        let (lease, key_life) = (call.policy().lease() + extra, call.policy().load_span() + extra);
        let owner = Owner { token: call.engine.tokens.next(), lease, key_life };
        HeldLocks {
            locks: Locks::new(&call.backend.store, owner, Ending::Unused),
            sent: (Tick::next(), Instant::now()),
        }
    }

    fn claiming(&self) -> impl Iterator<Item = &MissedKey> {
        self.keys.iter().filter(|key| matches!(key.progress, Progress::Claiming(_)))
    }

    /// Sends the claims, in one round trip.
    async fn ask_store(&mut self, call: &Call<'_>) {
        // Before the look at the queue, so that the replies reflect every eviction that was queued by then.
        let as_of = Tick::next();
        let evicting = call.apply_queued_evictions(self.claiming().flat_map(|key| key.target.addresses()));
        let ready = match evicting {
            _ if call.engine.is_shut_down() => Err(StoreError::new("the runtime has been shut down")),
            Some(evicting) => evicting.await,
            None => Ok(()),
        };
        let mut held = self.held.take().unwrap_or_else(|| self.no_locks_yet(call));
        if let Err(error) = ready {
            self.keys.iter_mut().for_each(|key| key.on_outage(call, &error));
            self.held = Some(held);
            return;
        }
        let Owner { token, lease, key_life } = held.locks.owner;
        let mut ops = Vec::with_capacity(self.keys.len());
        for key in self.claiming() {
            let claim = Action::Claim { lease, intent: key.intent, rejected: key.known.rejected.clone() };
            ops.extend(key.target.ops(token, key_life, claim));
            // Until the reply comes, the lock may be ours.
            held.locks.addresses.push(key.target.address.clone());
        }
        let locks = &mut self.held.insert(held).locks;
        let replies = call.backend.store.run(ops).answered().await;

        let (mut replies, mut unwanted) = (replies.as_slice(), Vec::new());
        locks.addresses.clear();
        for key in &mut self.keys {
            let mut may_be_locked = false;
            if matches!(key.progress, Progress::Claiming(_)) {
                let claimed = replies[0].reply().map(|reply| Claimed::read(reply.bytes, token));
                may_be_locked = match claimed {
                    Ok(claimed) => matches!(claimed, Claimed::Granted { .. }),
                    Err(error) => error.may_have_run(),
                };
                match (claimed, Reading::next(&key.target, &mut replies)) {
                    (Ok(claimed), Ok(reading)) => key.on_claimed(call, claimed, &reading, as_of),
                    (Err(error), _) | (_, Err(error)) => key.on_outage(call, error),
                }
            }
            if key.grant().is_some() {
                locks.addresses.push(key.target.address.clone());
            } else if may_be_locked {
                unwanted.push(key.target.address.clone());
            }
        }
        locks.release_later(unwanted);
    }

    /// Returns whether it had any.
    async fn return_locks(&mut self) -> bool {
        let mut had_any = false;
        if let Some(HeldLocks { locks, .. }) = &mut self.held {
            had_any = !locks.addresses.is_empty();
            locks.release().await;
        }
        self.held = None;
        had_any
    }

    /// Returns once each busy key has an answer, or is worth claiming again.
    pub(super) async fn wait(&mut self, call: &Call<'_>) {
        self.permits = Permits::default();
        let claimed_at = self.held.as_ref().map_or_else(Instant::now, |held| held.sent.1);
        let mut pause = Duration::ZERO;
        if self.return_locks().await {
            // Two batches can each get a part of the other's locks. A random pause keeps that from repeating.
            let longest =
                (claimed_at.elapsed() + Duration::from_millis(1)) * self.times_locks_returned.min(8);
            pause = longest.mul_f64(fastrand::f64());
            self.times_locks_returned += 1;
        }
        self.keys.iter_mut().for_each(MissedKey::step_aside);

        let time = self.wait_time.get_or_insert_with(|| WaitTime::start(call.cache, call.policy().wait));
        // A batch with keys of its own comes back in time for `must_wait` to stop it.
        let has_own_keys = self.keys.iter().any(|key| matches!(key.progress, Progress::Missed));
        let is_last_wait = !has_own_keys || call.policy().wait.is_zero();
        let deadline = if is_last_wait { time.deadline } else { time.halfway };
        let wait = async {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let busy = self.keys.iter_mut().filter(|key| key.is_busy());
            let mut waits: FuturesUnordered<_> =
                busy.map(async |key| (key.wait(deadline).await, key)).collect();
            let mut has_timed_out = false;
            // Under tokio's budget, each poll would try all of a large batch's waits and finish only a few.
            while let Some((wake, key)) = unconstrained(waits.next()).await {
                match wake {
                    Wake::TimedOut if is_last_wait => {
                        has_timed_out = true;
                        key.on_timeout(call);
                    }
                    wake => key.on_wake(call, wake),
                }
                if !waits.is_empty() {
                    key.step_aside();
                }
            }
            if has_timed_out {
                call.cache.observer.count(Event::WaitTimeout);
            }
        };
        time.count(wait).await;
    }

    /// Returns once the call has its permits, or may no longer need them.
    pub(super) async fn queue_for_permits(&mut self, call: &Call<'_>, needs: Needs) {
        let claimed_at = self.held.as_ref().map_or_else(Tick::now, |held| held.sent.0);
        // Nobody queues with a lock: another process may be free to load.
        self.return_locks().await;
        self.keys.iter_mut().for_each(MissedKey::queue);
        if self.only_refreshes() {
            return;
        }
        let time = self.wait_time.get_or_insert_with(|| WaitTime::start(call.cache, call.policy().wait));
        let (limits, deadline) = (Arc::clone(&call.cache.limits), time.deadline);
        let acquire = async {
            if call.fails_on_giving_up() {
                return timeout_at(deadline, self.permits.acquire(&limits, &needs)).await.is_ok();
            }
            self.permits.acquire_unless_stuck(&limits, &needs, call.policy().max_hold()).await;
            true
        };
        // This shows followers that the call is still being polled.
        let keep_leading = async {
            loop {
                sleep(POLL_INTERVAL).await;
                self.keys.iter_mut().for_each(MissedKey::queue);
            }
        };
        let queue = async {
            tokio::select! {
                biased;
                is_in_time = acquire => is_in_time,
                // After an outage the value may be in Redis, and a load under the lock needs no origin permit.
                () = call.engine.store_reachable_after(claimed_at) => true,
                never = keep_leading => never,
            }
        };
        if !time.count(queue).await {
            call.cache.observer.count(Event::WaitTimeout);
            self.keys.iter_mut().filter(|key| !key.is_refresh()).for_each(|key| key.on_timeout(call));
        }
    }
}
