//! Waiting on others, for a lock or for a permit, under one deadline.

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::call::Call;
use super::miss::{Miss, Waited};
use super::search::{Offer, Search, Stance};
use crate::engine::{Landed, Landing, Needs, Permits, Turn};
use crate::error::CacheError;
use crate::observe::{Event, Outcome};
use crate::store::Intent;

impl Miss {
    /// Returns when any search can go on.
    pub(super) async fn wait(&mut self, call: &Call<'_>) {
        if !self.searches.iter().all(Search::is_following) {
            return;
        }
        // Whoever it waits for may need them.
        self.permits = Permits::default();
        let mut turns = FuturesUnordered::new();
        for (position, search) in self.searches.iter().enumerate() {
            let Some(turn) = call.engine.flights.follow(&search.target.address, self.parent.is_some()) else {
                return;
            };
            turns.push(turn.map(move |turn| (position, turn)));
        }
        let Some(mut next) = Waited::within(&mut self.waited, call, turns.next()).await else {
            return self.time_out(call);
        };
        while let Some((position, turn)) = next {
            match turn {
                Ok(Turn::Lead(lead)) => self.searches[position].stance = Stance::Leading(lead),
                Ok(Turn::Landed(landing)) => self.searches[position].share(call, &landing),
                Err(_dismissed) => {}
            }
            next = tokio::task::unconstrained(turns.next()).now_or_never().flatten();
        }
    }

    /// Waits for permits, after which the call claims again.
    pub(super) async fn queue(&mut self, call: &Call<'_>, needs: &Needs) {
        for search in &mut self.searches {
            match &search.stance {
                _ if search.is_refresh() => search.close(),
                Stance::Leading(lead) => lead.queue(),
                _ => {}
            }
        }
        if self.searches.iter().any(|search| search.offer.is_some()) {
            return;
        }
        self.sweep();
        if self.searches.iter().all(Search::is_following)
            || Waited::within(&mut self.waited, call, self.permits.meet(needs)).await.is_some()
        {
            return;
        }
        if call.fails_on_giving_up() {
            self.time_out(call);
        } else {
            self.permits.meet(needs).await;
        }
    }

    fn time_out(&mut self, call: &Call<'_>) {
        call.cache.observer.count(Event::WaitTimeout);
        let wait = call.policy().wait;
        for search in &mut self.searches {
            search.give_up(call, CacheError::WaitTimeout { subject: search.subject(), wait });
        }
    }
}

impl Search {
    /// The sharing rule. A load that began before this call may have been voided by an eviction that
    /// was acknowledged before this call, unless the call itself saw that load's epoch still open.
    fn may_share(&self, call: &Call<'_>, landing: &Landing) -> bool {
        #[cfg(test)]
        if crate::history::Flaw::SharingRule.is_planted() {
            return true;
        }
        landing.as_of > call.since || (landing.load.is_some() && landing.load == self.seen)
    }

    fn share(&mut self, call: &Call<'_>, landing: &Landing) {
        if !self.may_share(call, landing) {
            return;
        }
        self.was_let_down_here |= matches!(landing.result, Landed::Loaded(_) | Landed::Nothing(None));
        let policy = call.policy();
        let (stored, outcome) = match &landing.result {
            Landed::Found(..) if self.intent == Intent::Reload => return,
            Landed::Found(stored, now) => {
                let outcome = policy.age(&stored.header, *now).outcome(Outcome::Waited);
                (stored, outcome.filter(|_| landing.tags == self.target.tags))
            }
            Landed::Loaded(stored) => (stored, Some(Outcome::Waited)),
            Landed::Failed(epoch, error) => return self.hear_failure(*epoch, error.clone()),
            Landed::Nothing(epoch) => return self.count_barren_round(*epoch),
        };
        match outcome.filter(|_| stored.header.version == policy.version) {
            Some(outcome) => self.offer = Some(Offer::Value(stored.clone(), outcome)),
            None => self.reject(stored.id.clone()),
        }
    }
}
