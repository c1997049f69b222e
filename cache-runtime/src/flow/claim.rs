//! Steps 2 and 3: take the lock and read the cache again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::call::Call;
use super::entries::{Grant, Reading, with_tags};
use super::load::{Load, Round};
use super::miss::Miss;
use super::search::{Offer, Search, Stance};
use crate::engine::{Landed, Locks, Seat};
use crate::entry::{LockState, Token, ValueId};
use crate::error::CacheError;
use crate::observe::Outcome;
use crate::policy::OnOutage;
use crate::store::{Action, Claimed, Ending, Intent, Source, StoreError};
use crate::time::Tick;

/// A lost wake-up costs at most this, however long the lease.
const LONGEST_PARK: Duration = Duration::from_secs(1);
/// How long a lock's key outlives its use, to keep the last fencing token.
const FENCE_MEMORY: Duration = Duration::from_secs(10 * 60);

/// What a claim means for one search.
enum Verdict {
    Load(Grant),
    LoadUnlocked,
    NotNow,
}

impl Miss {
    /// Returns the keys that this caller is to load now. The others have an offer, or must wait.
    pub(super) async fn claim(&mut self, call: &Call<'_>) -> Option<Load> {
        self.take_seats(call);
        if self.searches.iter().all(|search| matches!(search.stance, Stance::Following | Stance::Closed)) {
            return None;
        }
        let mut round = self.open_round(call);
        let chosen = self.ask(call, &mut round).await;
        if chosen.is_empty() {
            return None;
        }
        // A nested call counts as its parent's load, which has a permit or a lock that others wait on.
        let is_unlocked = !call.is_nested && chosen.iter().any(|(_, grant)| grant.is_none());
        let origin = is_unlocked.then_some(&call.engine.origin);
        let has_permit = self.parent.as_ref().is_some_and(|parent| parent.has_permit);
        let needs = call.cache.limits.needs(call.policy(), origin, has_permit);
        if !self.permits.try_meet(&needs) {
            // Nobody queues with a lock: another process may be free to load.
            round.locks.release().await;
            self.queue(call, &needs).await;
            self.look_again(call).await;
            return None;
        }
        Some(Load::start(call, self, round, chosen))
    }

    /// A caller that has given up on the lock claims no more, but the value may have come while it queued.
    async fn look_again(&mut self, call: &Call<'_>) {
        let is_alone =
            |search: &Search| matches!(search.stance, Stance::Alone) && search.intent == Intent::Load;
        let alone = self.searches.iter().filter(|search| is_alone(search));
        let addresses: Vec<_> = alone.flat_map(|search| search.target.addresses()).collect();
        if let Some(settling) = call.engine.settle(addresses.iter().copied())
            && settling.await.is_err()
        {
            return;
        }
        let as_of = Tick::next();
        let tickets = call.engine.store.read(&mut addresses.into_iter(), Source::Primary);
        let tickets = tickets.answered().await;
        let mut tickets = tickets.as_slice();
        for search in self.searches.iter_mut().filter(|search| is_alone(search)) {
            if let Ok(reading) = Reading::next(&search.target, &mut tickets) {
                search.check_again(call, &reading, as_of);
            }
        }
    }

    /// Within this process, only one caller at a time asks the store for a key's lock.
    fn take_seats(&mut self, call: &Call<'_>) {
        for search in &mut self.searches {
            if matches!(&search.stance, Stance::Leading(lead) if !lead.leave_queue()) {
                search.step_down();
            }
            if !search.is_following() {
                continue;
            }
            let is_out_of_rounds = search.is_out_of_rounds();
            match call.engine.flights.seat(&search.target.address, self.parent.as_deref(), is_out_of_rounds) {
                Seat::Lead(lead) => search.stance = Stance::Leading(lead),
                Seat::Taken if is_out_of_rounds && search.was_let_down_here => search.stance = Stance::Alone,
                Seat::Taken => {}
                Seat::Own => search.give_up(call, CacheError::Reentrant { subject: search.subject() }),
            }
        }
    }

    fn open_round(&self, call: &Call<'_>) -> Round {
        let (key_life, ending) = match call.is_lock() {
            true => (FENCE_MEMORY + call.policy().lease(), Ending::Unlocked { reserve_for: Duration::ZERO }),
            _ => (call.policy().load_span(), Ending::Unused),
        };
        // Until the reply comes, every lock that is asked for may be ours.
        let addresses = self.leaders().map(|search| search.target.address.clone()).collect();
        let locks = Locks {
            keeper: Arc::clone(&call.engine.keeper),
            token: Token::random(),
            key_life,
            addresses,
            ending,
        };
        Round { locks, as_of: Tick::next(), sent: Instant::now() }
    }

    fn leaders(&self) -> impl Iterator<Item = &Search> {
        self.searches.iter().filter(|search| matches!(search.stance, Stance::Leading(_)))
    }

    /// Returns the positions of the searches to load, each with its grant if it has the lock.
    async fn ask(&mut self, call: &Call<'_>, round: &mut Round) -> Vec<(usize, Option<Grant>)> {
        let Locks { token, key_life, .. } = round.locks;
        let settling = call.engine.settle(self.leaders().flat_map(|search| search.target.addresses()));
        let trusted = match settling {
            _ if call.engine.is_shut_down() => Err(StoreError::new("the runtime has been shut down")),
            Some(settling) => settling.await,
            None => Ok(()),
        };
        let tickets = trusted.map(|()| {
            let claims = self
                .leaders()
                .flat_map(|search| with_tags(&search.target, token, key_life, search.claim(call)));
            call.engine.store.run(claims.collect())
        });
        let tickets = match tickets {
            Ok(tickets) => Ok(tickets.answered().await),
            Err(error) => Err(error),
        };

        let mut tickets = tickets.as_deref();
        let mut chosen = Vec::with_capacity(round.locks.addresses.len());
        let mut unusable = round.locks.take();
        unusable.addresses.clear();
        for (position, search) in self.searches.iter_mut().enumerate() {
            let verdict = match (&search.stance, &mut tickets) {
                (Stance::Leading(_), Ok(tickets)) => {
                    let is_answered = tickets[0].reply().is_ok();
                    let reading = Reading::next(&search.target, tickets);
                    if is_answered && reading.is_err() {
                        // A tag's shard is down, and the entry's may have granted the lock.
                        unusable.addresses.push(search.target.address.clone());
                    }
                    reading.map(|reading| search.hear(call, &reading, round))
                }
                (Stance::Leading(_), Err(error)) => Err(*error),
                (Stance::Alone, _) => Ok(Verdict::LoadUnlocked),
                (Stance::Following | Stance::Closed, _) => Ok(Verdict::NotNow),
            };
            match verdict.unwrap_or_else(|error| search.hear_outage(call, error)) {
                Verdict::Load(grant) => {
                    round.locks.addresses.push(search.target.address.clone());
                    chosen.push((position, Some(grant)));
                }
                Verdict::LoadUnlocked => chosen.push((position, None)),
                Verdict::NotNow => {}
            }
        }
        chosen
    }
}

impl Search {
    fn claim(&self, call: &Call<'_>) -> Action {
        if call.is_lock() {
            return Action::Lock { lease: call.policy().lease(), seniority: 0 };
        }
        // Values that keep turning out unusable must not keep this caller from ever loading.
        let intent = if self.is_out_of_rounds() { Intent::Reload } else { self.intent };
        Action::Claim { lease: call.policy().lease(), intent, rejected: self.rejected.clone() }
    }

    fn hear(&mut self, call: &Call<'_>, reading: &Reading<'_>, round: &Round) -> Verdict {
        match Claimed::read(reading.entry, round.locks.token) {
            Claimed::Granted { epoch, failures } => {
                let stamp = reading.stamp.unwrap_or_default();
                return Verdict::Load(Grant { epoch, stamp, now: reading.now, failures });
            }
            _ if self.is_refresh() => self.close(),
            Claimed::Value => self.check_again(call, reading, round.as_of),
            Claimed::Held(lock) => return self.stand_by(&lock, reading, round.as_of),
        }
        Verdict::NotNow
    }

    /// Someone has stored a value since the first read.
    fn check_again(&mut self, call: &Call<'_>, reading: &Reading<'_>, as_of: Tick) {
        let sighting = call.sight(&self.target, reading);
        match sighting.as_ref().and_then(|sighting| Some((sighting, sighting.age.outcome(Outcome::Waited)?)))
        {
            Some((sighting, outcome)) => {
                let stored = sighting.to_stored();
                if let Some(lead) = self.step_down() {
                    lead.land(|| self.landing(as_of, None, Landed::Found(stored.clone(), reading.now)));
                }
                self.offer = Some(Offer::Value(stored, outcome));
            }
            None => {
                self.note_fallback(call, reading, sighting.as_ref());
                self.reject(ValueId::of(reading.entry));
            }
        }
    }

    /// Another process has the lock.
    fn stand_by(&mut self, lock: &LockState, reading: &Reading<'_>, as_of: Tick) -> Verdict {
        let failed = lock.failures > 0;
        let last_round = |epoch| {
            let result =
                if failed { Landed::Failed(Some(epoch), None) } else { Landed::Nothing(Some(epoch)) };
            self.landing(as_of, None, result)
        };
        if let Stance::Leading(lead) = &self.stance
            && self.target.address.cache_name() != crate::address::LOCKS
            && let Some(ended) = lead.watch(lock.epoch, last_round)
        {
            if failed { self.hear_failure(Some(ended), None) } else { self.count_barren_round(Some(ended)) }
        }
        if self.is_out_of_rounds() && self.offer.is_none() {
            // It keeps the lead, so that this process's other callers share the load.
            return Verdict::LoadUnlocked;
        }
        if let Some(lead) = self.step_down() {
            let time_left = reading.now.until(lock.deadline) + Duration::from_millis(1);
            lead.park(time_left.min(LONGEST_PARK));
        }
        Verdict::NotNow
    }

    fn hear_outage(&mut self, call: &Call<'_>, error: &StoreError) -> Verdict {
        if self.is_refresh() || (call.can_fail && call.policy().on_outage == OnOutage::Fail) {
            self.fall_back(
                CacheError::Unavailable { subject: self.subject(), cause: error.to_string() },
                true,
            );
            return Verdict::NotNow;
        }
        Verdict::LoadUnlocked
    }
}
