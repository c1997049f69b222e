//! Step 1: read the local tier, then the store. A hit ends here, having taken no lock.

use super::answer::Lookup;
use super::entries::{Reading, Sighting};
use super::miss::Miss;
use super::search::Search;
use crate::context::Mode;
use crate::local::{Moment, Provenance};
use crate::observe::Outcome;
use crate::policy::{Age, OnOutage};
use crate::store::{Intent, PendingReply, Source, StoreError};

impl<T, E> Lookup<'_, T, E> {
    /// Whether the store must be read, after the local tier has answered what it can.
    #[inline]
    pub(super) fn needs_store(&self) -> bool {
        self.call.mode == Mode::Normal && self.open_slots().next().is_some()
    }

    /// What `force_refresh` leaves to do, hit or not.
    #[inline]
    pub(super) fn reloads(&self) -> Option<Box<Miss>> {
        Miss::of(self.open_slots().map(|slot| self.search(slot, Intent::Reload)).collect())
    }

    #[inline]
    pub(super) async fn read_store(&mut self, started: Option<Moment>) -> Option<Box<Miss>> {
        let settling = self.call.engine.settle(self.open_addresses());
        if let Some(settling) = settling
            && let Err(error) = settling.await
        {
            return self.judge(Err(&error), started);
        }
        let source = if self.call.policy().read_from_replicas { Source::Replica } else { Source::Primary };
        let tickets = self.call.engine.store.read(&mut self.open_addresses(), source);
        self.judge(Ok(&tickets.answered().await), started)
    }

    fn open_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&slot| self.slots[slot].is_open())
    }

    fn open_addresses(&self) -> impl Iterator<Item = &crate::address::Address> {
        self.slots.iter().filter(|slot| slot.is_open()).flat_map(|slot| slot.target.addresses())
    }

    fn search(&self, slot: usize, intent: Intent) -> Search {
        Search::new(slot, self.slots[slot].target.clone(), intent)
    }

    /// Returns the time from which a copy of the store's reply would age.
    #[inline]
    pub(super) fn read_local(&mut self) -> Option<Moment> {
        let (cloner, ttl) = self.local()?;
        let tier = &self.call.engine.local;
        let now = tier.start();
        if self.call.mode == Mode::Normal {
            for slot in 0..self.slots.len() {
                let (address, variant) = (&self.slots[slot].target.address, self.variant(slot, cloner));
                let value = tier
                    .get(address, variant, (now, ttl), |copy| copy.value.as_ref().and_then(cloner.restore));
                self.answer_locally(slot, value, Outcome::LocalHit);
            }
        }
        Some(now)
    }

    #[inline]
    fn answer_locally(&mut self, slot: usize, found: Option<Option<T>>, outcome: Outcome) {
        if let Some(value) = found.filter(|value| value.is_some() || self.can_miss) {
            (self.slots[slot].value, self.slots[slot].outcome) = (value, outcome);
        }
    }

    #[inline]
    fn judge(
        &mut self,
        mut tickets: Result<&[PendingReply], &StoreError>,
        started: Option<Moment>,
    ) -> Option<Box<Miss>> {
        let mut searches = Vec::new();
        for slot in 0..self.slots.len() {
            if self.slots[slot].is_open() {
                let tickets = tickets.as_mut().map_err(|error| *error);
                match tickets.and_then(|tickets| Reading::next(&self.slots[slot].target, tickets)) {
                    Ok(reading) => self.judge_one(slot, &reading, started, &mut searches),
                    Err(error) => self.do_without(slot, error, &mut searches),
                }
            }
        }
        Miss::of(searches)
    }

    #[inline]
    fn judge_one(
        &mut self,
        slot: usize,
        reading: &Reading<'_>,
        started: Option<Moment>,
        searches: &mut Vec<Search>,
    ) {
        let sighting = self.call.sight(&self.slots[slot].target, reading);
        let served = sighting.as_ref().filter(|Sighting { header, payload, age, .. }| {
            age.outcome(Outcome::Hit)
                .is_some_and(|outcome| self.answer(slot, header.content, payload, outcome))
        });
        match served {
            Some(Sighting { age: Age::Fresh, header, .. }) => {
                if let Some(sent) = started {
                    let (since, policy) = (self.call.since, self.call.policy());
                    self.keep_locally([(slot, Provenance::new(since, sent, reading.now, header, policy))]);
                }
            }
            Some(_) => searches.extend(Search::refresh(&self.call, slot, &self.slots[slot].target, reading)),
            None => {
                searches.push(self.search(slot, Intent::Load).after(&self.call, reading, sighting.as_ref()))
            }
        }
    }

    /// A read that failed is a miss: the claim finds out whether this is an outage.
    #[cold]
    fn do_without(&mut self, slot: usize, error: &StoreError, searches: &mut Vec<Search>) {
        let policy = self.call.policy();
        if let Some((cloner, _)) = self.local().filter(|_| policy.on_outage == OnOutage::Stale) {
            let (address, grace) =
                (&self.slots[slot].target.address, policy.stale_if_error.unwrap_or_default());
            let copy = self.call.engine.local.get_stale(address, self.variant(slot, cloner), grace);
            self.answer_locally(
                slot,
                copy.map(|copy| copy.value.as_ref().and_then(cloner.restore)),
                Outcome::Stale,
            );
        }
        if self.slots[slot].is_open() {
            searches.push(self.search(slot, Intent::Load).unread(error));
        }
    }
}
