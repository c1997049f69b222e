//! Step 1: read the local tier, then the store. A hit ends here, having taken no lock.

use super::call::Cached;
use super::lookup::Lookup;
use super::miss::Miss;
use super::progress::MissedKey;
use crate::address::Target;
use crate::local::{Moment, Provenance};
use crate::observe::Outcome;
use crate::policy::{Age, OnOutage};
use crate::store::{Intent, PendingReply, Reading, Source, StoreError};

/// `force_refresh` reloads every key, hit or not.
#[cold]
pub(super) fn skip<T, E>(lookup: &Lookup<'_, T, E>) -> Option<Box<Miss>> {
    let slots = lookup.slots.iter().enumerate();
    Miss::of(
        slots.map(|(position, slot)| MissedKey::new(position, slot.target.clone(), Intent::Reload)).collect(),
    )
}

/// Returns the time from which a local copy of the store's reply would age.
#[inline]
pub(super) fn read_local_tier<T, E>(lookup: &mut Lookup<'_, T, E>) -> Option<Moment> {
    let cloner = lookup.local_cloner()?;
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
pub(super) async fn read_store<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    started: Option<Moment>,
) -> Option<Box<Miss>> {
    let mut keys = Vec::new();
    let evicting = lookup.call.apply_queued_evictions(lookup.unanswered().flat_map(Target::addresses));
    if let Some(evicting) = evicting
        && let Err(error) = evicting.await
    {
        (0..lookup.slots.len()).for_each(|slot| take_failure(lookup, slot, &error, &mut keys));
        return Miss::of(keys);
    }
    let source = if lookup.call.policy().read_from_replicas { Source::Replica } else { Source::Primary };
    // How many variants are read along with each entry. It is zero unless callers disagree on this cache's types.
    let mut depth = lookup.call.cache.variants.depth();
    loop {
        let store = &lookup.call.backend.store;
        let replies = if depth == 0 {
            store.read(&mut lookup.unanswered().flat_map(Target::addresses), source)
        } else {
            let targets: Vec<_> =
                lookup.unanswered().flat_map(|target| target.with_variants(depth)).collect();
            store.read(&mut targets.iter().flat_map(Target::addresses), source)
        };
        match take_replies(lookup, &replies.answered().await, depth, started, &mut keys) {
            Ok(()) => return Miss::of(keys),
            Err(Foreign) => {
                keys.retain(MissedKey::is_refresh);
                depth += 1;
            }
        }
    }
}

/// An entry is sound, but for callers of another type, version or tags. This caller's is in its variant.
struct Foreign;

/// Answers the slots that hit, and adds the others to `keys`. Fails if one needs a variant that was not read.
#[inline]
fn take_replies<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    mut replies: &[PendingReply],
    depth: u8,
    started: Option<Moment>,
    keys: &mut Vec<MissedKey>,
) -> Result<(), Foreign> {
    for slot in 0..lookup.slots.len() {
        if lookup.slots[slot].is_answered() {
            continue;
        }
        let (mut own, rest) = replies.split_at(lookup.slots[slot].target.addresses_with_variants(depth));
        replies = rest;
        let mut variant: Option<Target> = None;
        while let Err(Foreign) = take_entry(lookup, slot, variant.as_ref(), &mut own, started, keys) {
            if own.is_empty() {
                return Err(Foreign);
            }
            variant = Some(variant.as_ref().unwrap_or(&lookup.slots[slot].target).variant());
        }
    }
    Ok(())
}

/// Takes the slot's own entry, or else this variant of it, off the front of `replies`.
#[inline]
fn take_entry<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    slot: usize,
    variant: Option<&Target>,
    replies: &mut &[PendingReply],
    started: Option<Moment>,
    keys: &mut Vec<MissedKey>,
) -> Result<(), Foreign> {
    let target = variant.unwrap_or(&lookup.slots[slot].target);
    let reading = match Reading::next(target, replies) {
        Ok(reading) => reading,
        Err(error) => {
            take_failure(lookup, slot, error, keys);
            return Ok(());
        }
    };
    lookup.call.cache.variants.note_read(reading.now);
    let cached = lookup.call.cached(target, &reading);
    if let Some(Cached { header, payload, age, .. }) = &cached
        && let Some(outcome) = age.outcome(Outcome::Hit)
        && lookup.answer_with_entry(slot, header, payload, outcome)
    {
        let call = &lookup.call;
        if *age != Age::Fresh {
            keys.extend(MissedKey::refresh(
                call,
                slot,
                variant.unwrap_or(&lookup.slots[slot].target),
                &reading,
            ));
        } else if let Some(sent) = started {
            let provenance = Provenance::new(call.started, sent, reading.now, header, call.policy());
            lookup.keep_locally([(slot, provenance)]);
        }
        return Ok(());
    }

    let (call, target) = (&lookup.call, variant.unwrap_or(&lookup.slots[slot].target));
    let age = cached.as_ref().map(|cached| cached.age);
    if age.is_some_and(Age::serves_some_caller) && call.turn_to_variant_of(target, reading.now) {
        return Err(Foreign);
    }
    // The local copy goes too. Its eviction may have been missed, and an outage would then serve it.
    if let (OnOutage::Stale, None | Some(Age::Evicted), Some(cloner)) =
        (call.policy().on_outage, age, lookup.local_cloner())
    {
        call.engine.local.remove(&lookup.slots[slot].target.address, lookup.copy_kind(slot, cloner));
    }
    let mut key = MissedKey::new(slot, target.clone(), Intent::Load);
    key.known.seen = reading.load();
    key.known.note_entry(call, &reading, cached.as_ref());
    keys.push(key);
    Ok(())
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
    if let (OnOutage::Stale, Some(cloner), false) =
        (policy.on_outage, lookup.local_cloner(), lookup.slots[slot].is_answered())
    {
        let (address, kind) = (&lookup.slots[slot].target.address, lookup.copy_kind(slot, cloner));
        let copy = lookup.call.engine.local.get_stale(address, kind, policy);
        lookup.answer_with_copy(slot, copy.map(|copy| copy.restore(cloner)), Outcome::Stale);
    }
    if !lookup.slots[slot].is_answered() {
        let mut key = MissedKey::new(slot, lookup.slots[slot].target.clone(), Intent::Load);
        key.known.read_error = Some(error.clone());
        keys.push(key);
    }
}
