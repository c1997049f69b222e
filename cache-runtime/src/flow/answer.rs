//! The typed side of a call: entries become its answers here, and its body's values become entries.
//! The steps in between know no types, so they are compiled once and not for each function.

use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::entries::Packed;
use super::load::Load;
use super::miss::Miss;
use super::search::{Offer, Search};
use crate::address::Target;
use crate::engine::Stored;
use crate::entry::Content;
use crate::error::CacheError;
use crate::local::{Provenance, Variant};
use crate::observe::{Event, Outcome};
use crate::types::{Cloner, Types};
use crate::value::DecodeError;

/// One key of a call.
pub(crate) struct Slot<T> {
    pub target: Target,
    /// `None` is "not found", once the slot is answered.
    pub value: Option<T>,
    /// [`Outcome::Failed`] until the slot is answered, so that a dropped call is counted too.
    pub(super) outcome: Outcome,
}

impl<T> Slot<T> {
    #[inline]
    pub(crate) fn new(target: Target, instance: Option<u64>) -> Self {
        let target = match instance {
            Some(instance) => target.instantiated(instance),
            None => target,
        };
        Self { target, value: None, outcome: Outcome::Failed }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.outcome == Outcome::Failed
    }
}

/// Dropping it counts each slot's outcome.
pub(crate) struct Lookup<'a, T, E> {
    pub call: Call<'a>,
    pub types: &'a Types<T, E>,
    pub slots: &'a mut [Slot<T>],
    /// Whether the caller has a way to say "not found".
    pub can_miss: bool,
    /// False for a look-up that is nobody's call, such as a background refresh.
    pub counts: bool,
}

impl<T, E> Drop for Lookup<'_, T, E> {
    #[inline]
    fn drop(&mut self) {
        if self.counts {
            let prefix = self.call.cache.prefix.bytes().len();
            self.call.conclude(
                self.slots.iter().map(|slot| (slot.outcome, &slot.target.address.bytes()[prefix..])),
            );
        }
    }
}

impl<T, E> Lookup<'_, T, E> {
    /// False if the payload is not of this type.
    #[inline]
    pub(super) fn answer(&mut self, slot: usize, content: Content, payload: &[u8], outcome: Outcome) -> bool {
        match self.types.decode(content, payload, self.can_miss) {
            Ok(value) => (self.slots[slot].value, self.slots[slot].outcome) = (value, outcome),
            Err(error) => {
                let event = if matches!(error, DecodeError::Mismatch) {
                    Event::ShapeMismatch
                } else {
                    Event::DamagedEntry
                };
                self.call
                    .cache
                    .observer
                    .report(event, &"the stored value does not read as this function's type");
                return false;
            }
        }
        true
    }

    fn answer_with(&mut self, slot: usize, stored: &Stored, outcome: Outcome) -> bool {
        self.answer(slot, stored.header.content, &stored.payload, outcome)
    }

    /// Takes up what claiming and waiting have turned up.
    pub(super) fn accept(&mut self, miss: &mut Miss) -> Result<(), E> {
        for search in &mut miss.searches {
            match search.offer.take() {
                None => {}
                Some(Offer::Value(stored, outcome)) if self.answer_with(search.slot, &stored, outcome) => {
                    search.close()
                }
                Some(Offer::Value(stored, _)) => search.reject(stored.id),
                Some(Offer::Failure(error)) => {
                    match self.types.errors.zip(error).and_then(|(errors, error)| (errors.restore)(&error)) {
                        Some(error) => return Err(error),
                        None => search.count_failure(&self.call),
                    }
                }
                Some(Offer::Error(error)) => return Err(self.error(error)),
            }
        }
        miss.sweep();
        Ok(())
    }

    pub(super) fn error(&self, error: CacheError) -> E {
        self.types.fail.expect("only a call that can fail is given errors")(error)
    }

    /// The body failed. The call does too, unless each of the load's slots has an old value to stand in.
    ///
    /// It awaits nothing, so that an error that is not `Send` leaves the future `Send`.
    pub(super) fn fail(&mut self, load: Load, others: Vec<Search>, error: E) -> Result<(), E> {
        let shared = self.types.errors.map(|errors| Arc::new((errors.erase)(&error)));
        for mut search in load.fail(shared).into_iter().chain(others) {
            if search.is_refresh() {
                self.call.cache.observer.report(Event::RefreshFailed, &"the body failed or timed out");
            } else if !search
                .fallback()
                .is_some_and(|old| self.answer_with(search.slot, &old, Outcome::Stale))
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// The body was dropped and its arguments with it, so the call's other slots fail too.
    pub(super) fn time_out(&mut self, load: Load, mut miss: Box<Miss>, timeout: CacheError) -> Result<(), E> {
        self.accept(&mut miss)?;
        self.fail(load, miss.searches, self.error(timeout))
    }

    /// Answers with the body's own values, and encodes them.
    pub(super) fn pack(
        &mut self,
        slots: &[usize],
        values: Vec<Option<T>>,
        ttl_of: &impl Fn(&T) -> Option<Duration>,
    ) -> Vec<Option<Packed>> {
        let pack = |(&slot, value): (&usize, Option<T>)| {
            let packed = self.call.pack(self.types.format, value.as_ref(), ttl_of);
            (self.slots[slot].value, self.slots[slot].outcome) = (value, Outcome::Loaded);
            packed
        };
        slots.iter().zip(values).map(pack).collect()
    }

    /// How to copy values, and for how long to keep them, if this call uses the local tier.
    #[inline]
    pub(super) fn local(&self) -> Option<(Cloner<T>, Duration)> {
        // A load must not build on a copy that another process has already evicted.
        self.types
            .local
            .zip(self.call.policy().local_ttl)
            .filter(|(_, ttl)| !ttl.is_zero() && !self.call.is_nested)
    }

    #[inline]
    pub(super) fn variant(&self, slot: usize, cloner: Cloner<T>) -> Variant {
        Variant::new((cloner.type_id)(), self.call.policy().version, &self.slots[slot].target)
    }

    pub(super) fn keep_locally(&self, answered: impl IntoIterator<Item = (usize, Provenance)>) {
        let Some((cloner, _)) = self.local() else { return };
        for (slot, provenance) in answered {
            let Slot { target, value, .. } = &self.slots[slot];
            let bytes = value.as_ref().map_or(0, |value| size_of::<T>() + self.types.format.footprint(value));
            let copy = value.as_ref().map(cloner.erase);
            self.call.engine.local.fill(target, self.variant(slot, cloner), copy, bytes, provenance);
        }
    }
}
