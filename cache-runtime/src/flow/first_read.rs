//! Step 1: read the local tier, then the store. A hit ends here, having taken no lock.

use super::call::Cached;
use super::lookup::Lookup;
use super::miss::Miss;
use super::progress::MissedKey;
use crate::local::{Moment, Provenance};
use crate::observe::Outcome;
use crate::policy::{Age, OnOutage};
use crate::store::{Intent, PendingReply, Reading, Source, StoreError};

/// `force_refresh` reloads every key, hit or not.
#[cold]
pub(super) fn skip<T, E>(lookup: &Lookup<'_, T, E>) -> Option<Box<Miss>> {
    Miss::of((0..lookup.slots.len()).map(|slot| missed(lookup, slot, Intent::Reload)).collect())
}

/// Returns the time from which a local copy of the store's reply would age.
#[inline]
pub(super) fn local_tier<T, E>(lookup: &mut Lookup<'_, T, E>) -> Option<Moment> {
    let cloner = lookup.local_tier()?;
    let tier = &lookup.call.engine.local;
    let now = tier.start();
    for slot in 0..lookup.slots.len() {
        let (address, kind) = (&lookup.slots[slot].target.address, lookup.copy_kind(slot, cloner));
        let copy = tier.get(address, kind, (now, lookup.call.policy()), |copy| copy.restore(cloner));
        lookup.answer_with_copy(slot, copy, Outcome::LocalHit);
    }
    Some(now)
}

#[inline]
pub(super) async fn store<T, E>(lookup: &mut Lookup<'_, T, E>, started: Option<Moment>) -> Option<Box<Miss>> {
    let evicting = lookup.call.apply_queued_evictions(lookup.unanswered_addresses());
    if let Some(evicting) = evicting
        && let Err(error) = evicting.await
    {
        return take_replies(lookup, Err(&error), started);
    }
    let source = if lookup.call.policy().read_from_replicas { Source::Replica } else { Source::Primary };
    let replies = lookup.call.backend.store.read(&mut lookup.unanswered_addresses(), source);
    take_replies(lookup, Ok(&replies.answered().await), started)
}

#[inline]
fn take_replies<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    mut replies: Result<&[PendingReply], &StoreError>,
    started: Option<Moment>,
) -> Option<Box<Miss>> {
    let mut keys = Vec::new();
    for slot in 0..lookup.slots.len() {
        if lookup.slots[slot].is_answered() {
            continue;
        }
        let reading = match &mut replies {
            Ok(replies) => Reading::next(&lookup.slots[slot].target, replies),
            Err(error) => Err(*error),
        };
        match reading {
            Ok(reading) => take_reading(lookup, slot, &reading, started, &mut keys),
            Err(error) => take_failure(lookup, slot, error, &mut keys),
        }
    }
    Miss::of(keys)
}

#[inline]
fn take_reading<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    slot: usize,
    reading: &Reading<'_>,
    started: Option<Moment>,
    keys: &mut Vec<MissedKey>,
) {
    let cached = lookup.call.cached(&lookup.slots[slot].target, reading);
    if let Some(Cached { header, payload, age, .. }) = &cached
        && let Some(outcome) = age.outcome(Outcome::Hit)
        && lookup.answer_with_entry(slot, header, payload, outcome)
    {
        let call = &lookup.call;
        if *age != Age::Fresh {
            keys.extend(MissedKey::refresh(call, slot, &lookup.slots[slot].target, reading));
        } else if let Some(sent) = started {
            lookup.keep_locally([(
                slot,
                Provenance::new(call.started, sent, reading.now, header, call.policy()),
            )]);
        }
        return;
    }
    if let (OnOutage::Stale, Some(cloner)) = (lookup.call.policy().on_outage, lookup.local_tier())
        && cached.as_ref().is_none_or(|cached| cached.age == Age::Evicted)
    {
        lookup.call.engine.local.remove(&lookup.slots[slot].target.address, lookup.copy_kind(slot, cloner));
    }
    let mut key = missed(lookup, slot, Intent::Load);
    key.note_first_read(&lookup.call, reading, cached.as_ref());
    keys.push(key);
}

/// A read that failed is a miss: the claim finds out whether this is an outage.
#[cold]
fn take_failure<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    slot: usize,
    error: &StoreError,
    keys: &mut Vec<MissedKey>,
) {
    let policy = lookup.call.policy();
    if let (OnOutage::Stale, Some(cloner)) = (policy.on_outage, lookup.local_tier()) {
        let (address, kind) = (&lookup.slots[slot].target.address, lookup.copy_kind(slot, cloner));
        let copy = lookup.call.engine.local.get_stale(address, kind, policy);
        lookup.answer_with_copy(slot, copy.map(|copy| copy.restore(cloner)), Outcome::Stale);
    }
    if !lookup.slots[slot].is_answered() {
        let mut key = missed(lookup, slot, Intent::Load);
        key.read_error = Some(error.clone());
        keys.push(key);
    }
}

fn missed<T, E>(lookup: &Lookup<'_, T, E>, slot: usize, intent: Intent) -> MissedKey {
    MissedKey::new(slot, lookup.slots[slot].target.clone(), intent)
}
