//! The lock alone. A process's callers queue in a flight, and its leader asks the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::address::{Address, LOCKS, Target};
use crate::context::Enclosing;
use crate::engine::{
    Caller, Engine, Lead, Lease, Locks, Owner, Phase, Renewal, Role, Start, Validity, WaitTime, Wake,
};
use crate::entry::{Epoch, LoadId, Stamp};
use crate::error::{CacheError, Subject};
use crate::key::Key;
use crate::observe::Event;
use crate::policy::Policy;
use crate::runtime::CacheRuntime;
use crate::store::{Action, Claimed, Ending, LAST_TRY, StoreError};
use crate::time::{LONGEST, Tick};

/// How long a lock's key outlives its use, to keep the last fencing token.
const FENCE_MEMORY: Duration = Duration::from_secs(10 * 60);
/// Time for the most senior waiter to get the notice of a release, and to claim.
const RELEASED: Ending = Ending::Unlocked { reserve_for: Duration::from_millis(100) };

/// A lock that is held. In the order of these fields, dropping it stops the renewals, releases the lock in
/// the background, and lets this process's next caller claim.
pub(crate) struct HeldLock {
    _renewal: Renewal,
    locks: Locks,
    _lead: Lead,
    pub lease: Arc<Lease>,
}

enum Tried {
    Granted(Locks, Epoch),
    /// Someone else has it, or has reserved it, for this long.
    Refused(Duration),
}

impl HeldLock {
    pub(crate) async fn acquire(
        runtime: &CacheRuntime,
        key: &Key,
        policy: &Policy,
    ) -> Result<Self, CacheError> {
        let engine = &runtime.engine;
        let cache = engine.cache(LOCKS);
        let invalid =
            |cause: &str| CacheError::InvalidKey { subject: Subject::cache(LOCKS), cause: cause.into() };
        let address = runtime.partition.address(&cache.prefix, key.shared_text().map_err(invalid)?);
        let subject = || Subject::of(&address);
        let caller = Caller {
            start: Start { at: Tick::BEFORE_ANY_CALL, seen: None },
            patience: policy.patience(),
            is_nested: false,
            waits_for_other_processes: true,
            keeps_its_place: true,
        };
        let (started, mut wait_time) = (Instant::now(), None);
        let deadline = started + policy.wait.min(LONGEST);
        let start_waiting = || WaitTime::start(cache, policy.wait);

        let mut wake = Wake::Rejoin;
        loop {
            wake = match wake {
                Wake::Lead(lead) if lead.enter(Phase::Claiming) => {
                    let sent = Instant::now();
                    let seniority = if sent < deadline { seniority(sent - started) } else { LAST_TRY };
                    match try_lock(engine, &address, policy.lease(), seniority).await {
                        Ok(Tried::Granted(locks, epoch)) => {
                            return Ok(Self::hold(engine, locks, lead, epoch, sent));
                        }
                        Ok(Tried::Refused(_)) if seniority == LAST_TRY => Wake::TimedOut,
                        Ok(Tried::Refused(time_left)) => {
                            let unlocked =
                                lead.wait_for_unlock(time_left.min(deadline - sent), deadline + LONGEST);
                            wait_time.get_or_insert_with(start_waiting).count(unlocked).await
                        }
                        Err(error) => {
                            return Err(CacheError::Unavailable {
                                subject: subject(),
                                cause: error.to_string(),
                            });
                        }
                    }
                }
                Wake::TimedOut => {
                    cache.observer.count(Event::WaitTimeout);
                    return Err(CacheError::WaitTimeout { subject: subject(), wait: policy.wait });
                }
                _ => match engine.backend.flights.join(&address, caller, &Enclosing::current().tokens) {
                    Role::Leader(lead) => Wake::Lead(lead),
                    Role::Follower(follower) => {
                        wait_time.get_or_insert_with(start_waiting).count(follower.wait(deadline)).await
                    }
                    Role::Reentrant => return Err(CacheError::Reentrant { subject: subject() }),
                },
            };
        }
    }

    fn hold(engine: &Engine, locks: Locks, lead: Lead, epoch: Epoch, claimed: Instant) -> Self {
        // No follower takes over, however long the body runs.
        let (until, validity) = (claimed + LONGEST, Validity { as_of: Tick::next(), load: None });
        lead.enter(Phase::Loading { token: locks.owner.token, validity, until });
        let target = Target { address: locks.addresses[0].clone(), tags: Vec::new() };
        let keys = vec![(target, LoadId { epoch, stamp: Stamp::default() })];
        let lease = Lease::new(engine.cache(LOCKS), locks.owner, keys, claimed, until);
        Self { _renewal: engine.backend.leases.renew(Arc::clone(&lease)), locks, _lead: lead, lease }
    }

    pub(crate) async fn release(mut self) {
        self.locks.release().await;
    }
}

async fn try_lock(
    engine: &Engine,
    address: &Address,
    lease: Duration,
    seniority: u8,
) -> Result<Tried, StoreError> {
    if engine.is_shut_down() {
        return Err(StoreError::new("the runtime has been shut down"));
    }
    let owner = Owner { token: engine.tokens.next(), lease, key_life: FENCE_MEMORY + lease };
    let mut locks = Locks::new(&engine.backend.store, owner, RELEASED);
    // Until a reply says otherwise, the lock may be ours.
    locks.addresses.push(address.clone());
    let replies =
        engine.backend.store.run(vec![owner.op(address, Action::Lock { lease, seniority })]).answered().await;
    let refusal = match replies[0].reply().map(|reply| (Claimed::read(reply.bytes, owner.token), reply.now)) {
        Ok((Claimed::Granted { epoch, .. }, _)) => return Ok(Tried::Granted(locks, epoch)),
        Err(error) if error.may_have_run() => return Err(error.clone()),
        Err(error) => Err(error.clone()),
        Ok((Claimed::Held(lock), now)) => Ok(Tried::Refused(now.until(lock.deadline))),
        Ok((Claimed::Value, _)) => Err(StoreError::new("an unexpected reply")),
    };
    locks.addresses.clear();
    refusal
}

/// Fits a waiting time into a byte, in steps of about 6%.
fn seniority(waited: Duration) -> u8 {
    let steps = 12.0 * (waited.as_secs_f64() * 1000.0).ln_1p() / std::f64::consts::LN_2;
    (steps as u8).min(LAST_TRY - 1)
}
