//! What a call knows about each key that it has missed.

use std::sync::Arc;

use tokio::time::Instant;

use super::call::Call;
use super::entries::{Grant, Reading, Sighting};
use crate::address::Target;
use crate::engine::{Landed, Landing, Lead, Seat, Stored};
use crate::entry::{Epoch, LockState, Stamp, ValueId};
use crate::error::{CacheError, Subject};
use crate::observe::Outcome;
use crate::policy::{Age, OnWaitTimeout};
use crate::store::{Intent, StoreError};
use crate::time::Tick;
use crate::types::Erased;

/// After this many rounds without a usable value a caller stops waiting, so no key becomes a long queue.
const MAX_ROUNDS: u8 = 2;

/// Something that may end a search, if the caller's types agree.
pub(super) enum Offer {
    Value(Stored, Outcome),
    /// A shared load failed, with this error if it can be cloned.
    Failure(Option<Arc<Erased>>),
    Error(CacheError),
}

pub(super) enum Stance {
    /// It waits for another caller, or has yet to find out whether it must.
    Following,
    Leading(Lead),
    /// It has stopped waiting, and will load without the lock.
    Alone,
    Closed,
}

pub(super) struct Search {
    pub slot: usize,
    pub target: Target,
    pub intent: Intent,
    pub stance: Stance,
    pub offer: Option<Offer>,
    /// The stored value that will not do.
    pub rejected: ValueId,
    /// The load that was in flight when the call read the key.
    pub seen: Option<(Epoch, Stamp)>,
    /// Why the first read failed, if it did.
    pub unread: Option<StoreError>,
    /// An expired value for `stale_if_error`, and until when it may stand in.
    fallback: Option<Box<(Stored, Instant)>>,
    barren_rounds: u8,
    last_barren: Option<Epoch>,
    /// Whether a load in this process has been of no use to it, so that the next may not be either.
    pub was_let_down_here: bool,
    failed_rounds: u8,
}

impl Search {
    pub(super) fn new(slot: usize, target: Target, intent: Intent) -> Self {
        Self {
            slot,
            target,
            intent,
            stance: Stance::Following,
            offer: None,
            rejected: ValueId::default(),
            seen: None,
            unread: None,
            fallback: None,
            barren_rounds: 0,
            last_barren: None,
            was_let_down_here: false,
            failed_rounds: 0,
        }
    }

    /// `None` if a refresh is under way, here or elsewhere, or the last one has just failed.
    #[cold]
    pub(super) fn refresh(
        call: &Call<'_>,
        slot: usize,
        target: &Target,
        reading: &Reading<'_>,
    ) -> Option<Self> {
        LockState::read(reading.entry).filter(|lock| lock.deadline <= reading.now)?;
        let Seat::Lead(lead) = call.engine.flights.seat(&target.address, None, false) else { return None };
        let search = Self::new(slot, target.clone(), Intent::Refresh);
        Some(Self { stance: Stance::Leading(lead), rejected: ValueId::of(reading.entry), ..search })
    }

    /// Remembers a reading that gave no answer.
    pub(super) fn after(
        mut self,
        call: &Call<'_>,
        reading: &Reading<'_>,
        sighting: Option<&Sighting<'_>>,
    ) -> Self {
        self.rejected = ValueId::of(reading.entry);
        self.seen = LockState::read(reading.entry).and_then(|lock| lock.epoch).zip(reading.stamp);
        self.note_fallback(call, reading, sighting);
        self
    }

    pub(super) fn unread(self, error: &StoreError) -> Self {
        Self { unread: Some(error.clone()), ..self }
    }

    pub(super) fn note_fallback(
        &mut self,
        call: &Call<'_>,
        reading: &Reading<'_>,
        sighting: Option<&Sighting<'_>>,
    ) {
        let expired = sighting.filter(|sighting| sighting.age == Age::Expired);
        self.fallback = expired.zip(call.policy().stale_if_error).map(|(sighting, grace)| {
            Box::new((
                sighting.to_stored(),
                Instant::now() + reading.now.until(sighting.header.expires.plus(grace)),
            ))
        });
    }

    pub(super) fn fallback(&mut self) -> Option<Stored> {
        self.fallback.take().filter(|fallback| Instant::now() < fallback.1).map(|fallback| fallback.0)
    }

    /// A refresh has its answer already, so it never waits, fails or loads without the lock.
    pub(super) fn is_refresh(&self) -> bool {
        self.intent == Intent::Refresh
    }

    pub(super) fn is_following(&self) -> bool {
        matches!(self.stance, Stance::Following) && self.offer.is_none()
    }

    pub(super) fn is_out_of_rounds(&self) -> bool {
        self.barren_rounds >= MAX_ROUNDS
    }

    pub(super) fn landing(&self, as_of: Tick, grant: Option<Grant>, result: Landed) -> Landing {
        Landing {
            as_of,
            load: grant.map(|grant| (grant.epoch, grant.stamp)),
            tags: self.target.tags.clone(),
            result,
        }
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::of(&self.target.address)
    }

    /// Leaves the search following. Dropping the lead passes it on.
    pub(super) fn step_down(&mut self) -> Option<Lead> {
        match std::mem::replace(&mut self.stance, Stance::Following) {
            Stance::Leading(lead) => Some(lead),
            other => {
                self.stance = other;
                None
            }
        }
    }

    pub(super) fn close(&mut self) {
        self.stance = Stance::Closed;
    }

    pub(super) fn reject(&mut self, value: ValueId) {
        self.count_barren_round(value.epoch());
        self.rejected = value;
    }

    /// Returns whether the round is news. One can show twice: by its unusable value or its failure here,
    /// and by the next round's lock.
    fn note_round(&mut self, epoch: Option<Epoch>) -> bool {
        std::mem::replace(&mut self.last_barren, epoch) != epoch || epoch.is_none()
    }

    pub(super) fn count_barren_round(&mut self, epoch: Option<Epoch>) {
        if self.note_round(epoch) {
            self.barren_rounds = self.barren_rounds.saturating_add(1);
        }
    }

    /// A load that this caller waited for has failed.
    pub(super) fn hear_failure(&mut self, epoch: Option<Epoch>, error: Option<Arc<Erased>>) {
        if self.note_round(epoch) {
            self.offer =
                Some(self.fallback().map_or(Offer::Failure(error), |old| Offer::Value(old, Outcome::Stale)));
        }
    }

    pub(super) fn count_failure(&mut self, call: &Call<'_>) {
        self.barren_rounds = self.barren_rounds.saturating_add(1);
        self.failed_rounds = self.failed_rounds.saturating_add(1);
        if self.failed_rounds >= MAX_ROUNDS {
            self.give_up(call, CacheError::LoadFailed { subject: self.subject() });
        }
    }

    pub(super) fn give_up(&mut self, call: &Call<'_>, error: CacheError) {
        self.fall_back(error, call.fails_on_giving_up());
    }

    /// Takes the old value if there is one. Otherwise it fails or, if it must not, loads alone.
    pub(super) fn fall_back(&mut self, error: CacheError, may_fail: bool) {
        self.stance = if self.is_refresh() { Stance::Closed } else { Stance::Following };
        match self.fallback() {
            _ if self.is_refresh() => {}
            Some(old) => self.offer = Some(Offer::Value(old, Outcome::Stale)),
            None if may_fail => self.offer = Some(Offer::Error(error)),
            None => self.stance = Stance::Alone,
        }
    }
}

impl Call<'_> {
    pub(super) fn fails_on_giving_up(&self) -> bool {
        self.can_fail && self.policy().on_wait_timeout == OnWaitTimeout::Fail
    }
}
