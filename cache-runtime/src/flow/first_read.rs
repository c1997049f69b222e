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
    let source = if lookup.call.policy().read_from_replicas { Source::Replica } else { Source::Primary };
    let mut depth = lookup.call.cache.variants.depth();
    loop {
        let evicting = lookup.call.apply_queued_evictions(lookup.unanswered().flat_map(Target::addresses));
        if let Some(evicting) = evicting
            && let Err(error) = evicting.await
        {
            return take_replies(lookup, Err(&error), 0, started).unwrap_or_default();
        }
        let store = &lookup.call.backend.store;
        let replies = if depth == 0 {
            store.read(&mut lookup.unanswered().flat_map(Target::addresses), source)
        } else {
            let targets: Vec<_> =
                lookup.unanswered().flat_map(|target| target.with_variants(depth)).collect();
            store.read(&mut targets.iter().flat_map(Target::addresses), source)
        };
        match take_replies(lookup, Ok(&replies.answered().await), depth, started) {
            Ok(miss) => return miss,
            Err(NeedsNextVariant) => depth += 1,
        }
    }
}

/// What came of reading one entry.
#[expect(clippy::large_enum_variant, reason = "it is matched at once")]
enum Read {
    Hit,
    /// The key is to be loaded, or refreshed after a hit.
    Miss(MissedKey),
    /// The entry is sound, but for callers of another type, version or tags. This one's is in its variant.
    Foreign,
}

struct NeedsNextVariant;

/// The replies are for each unanswered slot and `depth` of its variants.
#[inline]
fn take_replies<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    mut replies: Result<&[PendingReply], &StoreError>,
    depth: u8,
    started: Option<Moment>,
) -> Result<Option<Box<Miss>>, NeedsNextVariant> {
    let mut keys = Vec::new();
    for slot in 0..lookup.slots.len() {
        if lookup.slots[slot].is_answered() {
            continue;
        }
        let (mut read, mut variant) = (Read::Foreign, None);
        for level in 0..=depth {
            let target = variant.as_ref().unwrap_or(&lookup.slots[slot].target);
            let reading =
                replies.as_mut().map_err(|error| *error).and_then(|replies| Reading::next(target, replies));
            let next_variant = (level < depth).then(|| target.variant());
            if let Read::Foreign = read {
                read = take_reading(lookup, slot, variant, reading, started);
            }
            variant = next_variant;
        }
        match read {
            Read::Hit => {}
            Read::Miss(key) => keys.push(key),
            Read::Foreign => return Err(NeedsNextVariant),
        }
    }
    Ok(Miss::of(keys))
}

#[inline]
fn take_reading<T, E>(
    lookup: &mut Lookup<'_, T, E>,
    slot: usize,
    variant: Option<Target>,
    reading: Result<Reading<'_>, &StoreError>,
    started: Option<Moment>,
) -> Read {
    let reading = match reading {
        Ok(reading) => reading,
        Err(error) => return take_failure(lookup, slot, error),
    };
    let cached = lookup.call.cached(variant.as_ref().unwrap_or(&lookup.slots[slot].target), &reading);
    let mut is_foreign = cached.as_ref().is_some_and(|cached| cached.age == Age::Foreign);
    let mut is_hit = false;
    if let Some(Cached { header, payload, age, .. }) = &cached
        && let Some(outcome) = age.outcome(Outcome::Hit)
    {
        is_hit = lookup.answer_with_entry(slot, header, payload, outcome);
        is_foreign = !is_hit;
    }
    let (call, target) = (&lookup.call, variant.as_ref().unwrap_or(&lookup.slots[slot].target));
    call.cache.variants.note_read(reading.now);
    match cached {
        Some(Cached { age: Age::Fresh, header, .. }) if is_hit => {
            if let Some(sent) = started {
                lookup.keep_locally([(
                    slot,
                    Provenance::new(call.started, sent, reading.now, &header, call.policy()),
                )]);
            }
            Read::Hit
        }
        _ if is_hit => MissedKey::refresh(call, slot, target, &reading).map_or(Read::Hit, Read::Miss),
        _ if is_foreign && call.may_use_variant_of(target, reading.now) => Read::Foreign,
        _ => {
            // The notice may have been missed, and a later outage must not bring the value back.
            if let (OnOutage::Stale, Some(cloner)) = (call.policy().on_outage, lookup.local_tier())
                && cached.as_ref().is_none_or(|cached| cached.age == Age::Evicted)
            {
                call.engine.local.remove(&lookup.slots[slot].target.address, lookup.copy_kind(slot, cloner));
            }
            let mut key = MissedKey::new(slot, target.clone(), Intent::Load);
            key.note_first_read(call, &reading, cached.as_ref());
            Read::Miss(key)
        }
    }
}

/// A read that failed is a miss: the claim finds out whether this is an outage.
#[cold]
fn take_failure<T, E>(lookup: &mut Lookup<'_, T, E>, slot: usize, error: &StoreError) -> Read {
    let policy = lookup.call.policy();
    if let (OnOutage::Stale, Some(cloner)) = (policy.on_outage, lookup.local_tier()) {
        let (address, kind) = (&lookup.slots[slot].target.address, lookup.copy_kind(slot, cloner));
        let copy = lookup.call.engine.local.get_stale(address, kind, policy);
        lookup.answer_with_copy(slot, copy.map(|copy| copy.restore(cloner)), Outcome::Stale);
    }
    if lookup.slots[slot].is_answered() {
        return Read::Hit;
    }
    let mut key = MissedKey::new(slot, lookup.slots[slot].target.clone(), Intent::Load);
    key.read_error = Some(error.clone());
    Read::Miss(key)
}
