//! The typed side of a call: entries become its answers here, and its body's values become entries.
//! The steps in between know no types, so they are compiled once and not for each function.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, EncodedValue};
use super::load::Load;
use super::miss::Miss;
use super::progress::{Answer, Progress};
use crate::address::Target;
use crate::engine::{Reported, SharedError};
use crate::entry::{Content, ValueHeader};
use crate::local::{CopyKind, Provenance};
use crate::observe::{Event, Outcome};
use crate::store::Ending;
use crate::types::{Cloner, Types};
use crate::value::DecodeError;

/// One key of a call, and the place for its answer.
pub(crate) struct Slot<T> {
    pub target: Target,
    /// `None` is "not found", once the slot is answered.
    pub value: Option<T>,
    /// [`Outcome::Failed`] until the slot is answered, so that a dropped call is counted too.
    outcome: Outcome,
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
    pub(super) fn is_answered(&self) -> bool {
        self.outcome != Outcome::Failed
    }

    #[inline]
    fn answer(&mut self, value: Option<T>, outcome: Outcome) {
        (self.value, self.outcome) = (value, outcome);
    }
}

/// What a body gave for one key.
pub(crate) enum Loaded<T> {
    Value(T),
    NotFound,
    /// A batch's rows do not show what belongs to this key, so no other caller may rely on them.
    Unclear,
}

/// Dropping it counts each slot's outcome.
pub(crate) struct Lookup<'a, T, E> {
    pub call: Call<'a>,
    pub types: &'a Types<T, E>,
    pub slots: &'a mut [Slot<T>],
    /// Whether the caller has a way to say "not found".
    pub can_be_not_found: bool,
    /// False for a look-up that is nobody's call, such as a background refresh.
    pub counts: bool,
}

impl<T, E> Drop for Lookup<'_, T, E> {
    #[inline]
    fn drop(&mut self) {
        if self.counts {
            let prefix = self.call.cache.prefix.bytes().len();
            let outcomes =
                self.slots.iter().map(|slot| (slot.outcome, &slot.target.address.bytes()[prefix..]));
            self.call.count_outcomes(outcomes);
        }
    }
}

impl<T, E> Lookup<'_, T, E> {
    #[inline]
    pub(super) fn is_answered(&self) -> bool {
        self.slots.iter().all(Slot::is_answered)
    }

    pub(super) fn unanswered(&self) -> impl Iterator<Item = &Target> {
        self.slots.iter().filter(|slot| !slot.is_answered()).map(|slot| &slot.target)
    }

    /// False if the entry is not of this function's type.
    #[inline]
    pub(super) fn answer_with_entry(
        &mut self,
        slot: usize,
        header: &ValueHeader,
        payload: &[u8],
        outcome: Outcome,
    ) -> bool {
        if let (true, Content::Value(_)) = (self.call.policy().local_only, header.content) {
            let value = self.call.engine.local.only().get(&self.slots[slot].target.address, header);
            let value = value.and_then(|value| (self.types.local?.restore)(&value));
            self.answer_with_copy(slot, value.map(Some), outcome);
            return self.slots[slot].is_answered();
        }
        match self.types.decode(header.content, payload, self.can_be_not_found) {
            Ok(value) => self.slots[slot].answer(value, outcome),
            Err(DecodeError::Mismatch) => return false,
            Err(DecodeError::Damaged) => {
                self.call.cache.observer.report(Event::DamagedEntry, &"the stored value does not decode");
                return false;
            }
        }
        true
    }

    /// `Some(None)` is "not found", which not every caller can take.
    #[inline]
    pub(super) fn answer_with_copy(&mut self, slot: usize, copy: Option<Option<T>>, outcome: Outcome) {
        match copy {
            Some(value) if value.is_some() || self.can_be_not_found => {
                self.slots[slot].answer(value, outcome)
            }
            _ => {}
        }
    }

    /// Takes up what claiming and waiting have turned up. A key whose answer does not fit starts again.
    pub(super) fn take_answers(&mut self, miss: &mut Miss, function: TypeId) -> Result<(), E> {
        for key in &mut miss.keys {
            let Progress::Answered(answer) = &key.progress else { continue };
            let is_taken = match answer {
                Answer::Value(value, outcome) => {
                    self.answer_with_entry(key.slot, &value.header, &value.payload, *outcome)
                }
                Answer::SharedError(shared) if shared.function != function => false,
                Answer::SharedError(shared) => {
                    match self.types.errors.and_then(|errors| (errors.restore)(&shared.error)) {
                        Some(error) => return Err(error),
                        None => false,
                    }
                }
                Answer::CacheError(error) => {
                    let convert = self.types.fail.expect("only a call that can fail is given one");
                    return Err(convert(error.clone()));
                }
            };
            key.on_answer_tried(&self.call, is_taken);
        }
        Ok(())
    }

    /// The body failed. The call does too, unless each of the load's keys has an old value to stand in.
    ///
    /// It awaits nothing, so that an error that is not `Send` leaves the future `Send`.
    pub(super) fn fail(&mut self, mut load: Load, function: TypeId, error: E) -> Result<(), E> {
        let copy =
            self.types.errors.map(|errors| Arc::new(SharedError { function, error: (errors.erase)(&error) }));
        if self.types.is_not_found.is_some_and(|is_not_found| is_not_found(&error)) {
            load.end(Ending::Unstored, |_| Reported::NotFound(copy.clone()));
            return Err(error);
        }
        load.fail(copy);
        for key in &mut load.keys {
            if key.is_refresh() {
                self.call.cache.observer.report(Event::RefreshFailed, &"the body failed or timed out");
                continue;
            }
            let Some(old) = key.known.take_stale_value() else { return Err(error) };
            if !self.answer_with_entry(key.slot, &old.header, &old.payload, Outcome::Stale) {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Answers with the body's own values, and returns what other callers can have of each.
    pub(super) fn answer_from_body(
        &mut self,
        load: &Load,
        values: Vec<Loaded<T>>,
        ttl_of: &impl Fn(&T) -> Option<Duration>,
    ) -> Vec<Option<EncodedValue>> {
        let mut encoded = Vec::with_capacity(values.len());
        for (key, loaded) in load.keys.iter().zip(values) {
            let is_clear = !matches!(loaded, Loaded::Unclear);
            let value = if let Loaded::Value(value) = loaded { Some(value) } else { None };
            let policy = self.call.policy();
            let shared =
                if is_clear { self.call.encode(self.types.format, value.as_ref(), ttl_of) } else { None };
            if policy.local_only
                && let Some(EncodedValue { content: Content::Value(_), .. }) = shared
                && let (Some(value), Some(cloner), Some(grant)) = (&value, self.types.local, key.grant())
            {
                let copy = (cloner.erase)(value);
                self.call.engine.local.only().insert(&key.target.address, grant.load, policy.version, copy);
            }
            encoded.push(shared);
            self.slots[key.slot].answer(value, Outcome::Loaded);
        }
        encoded
    }

    /// How to copy values, if this call uses the local tier.
    #[inline]
    pub(super) fn local_cloner(&self) -> Option<Cloner<T>> {
        let (cloner, policy) = (self.types.local?, self.call.policy());
        let ttl = policy.local_ttl?;
        // A load must not build on a copy that another process has already evicted.
        (!ttl.is_zero() && !self.call.is_nested && !policy.local_only).then_some(cloner)
    }

    #[inline]
    pub(super) fn copy_kind(&self, slot: usize, cloner: Cloner<T>) -> CopyKind {
        CopyKind::new((cloner.type_id)(), self.call.policy(), &self.slots[slot].target)
    }

    pub(super) fn keep_locally(&self, answered: impl IntoIterator<Item = (usize, Provenance)>) {
        let Some(cloner) = self.local_cloner() else { return };
        for (slot, provenance) in answered {
            let Slot { target, value, .. } = &self.slots[slot];
            let bytes = value.as_ref().map_or(0, |value| size_of::<T>() + self.types.format.footprint(value));
            let copy = value.as_ref().map(cloner.erase);
            self.call.engine.local.fill(target, self.copy_kind(slot, cloner), copy, bytes, provenance);
        }
    }
}
