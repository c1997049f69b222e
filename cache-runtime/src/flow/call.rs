//! One call's circumstances, and how it reads and writes entries under them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::address::{Address, Target};
use crate::context::{Context, Mode};
use crate::engine::{CacheState, Engine, Stored};
use crate::entry::{Content, Damaged, Epoch, HEADER_LEN, Stamp, Token, ValueHeader, ValueId};
use crate::key::Key;
use crate::observe::{Event, Outcome};
use crate::policy::{Age, Policy};
use crate::store::{Action, Op, StoreError, Ticket};
use crate::time::{StoreTime, Tick};
use crate::value::{EncodeError, Encoded, Format};

pub(crate) struct Call<'a> {
    pub engine: &'a Arc<Engine>,
    pub cache: &'a Arc<CacheState>,
    given: &'a Policy,
    overridden: Option<Box<Policy>>,
    /// When it started. Nothing that an eviction voided before then may answer it.
    pub since: Tick,
    pub mode: Mode,
    /// Whether it runs inside another cached call's body.
    pub is_nested: bool,
    pub can_fail: bool,
    is_watched: bool,
}

/// What the store holds for one target.
pub(super) struct Reading<'a> {
    pub entry: &'a Bytes,
    pub now: StoreTime,
    /// `None` if a tag has no generation.
    pub stamp: Option<Stamp>,
}

impl<'a> Reading<'a> {
    /// Takes the tickets of a target's addresses off the front of `tickets`.
    #[inline]
    pub(super) fn next(target: &Target, tickets: &mut &'a [Ticket]) -> Result<Self, &'a StoreError> {
        let (own, rest) = tickets.split_at(1 + target.tags.len());
        *tickets = rest;
        let (reply, mut stamp) = (own[0].reply()?, Some(Stamp::default()));
        for (tag, ticket) in target.tags.iter().zip(&own[1..]) {
            let generation = ticket.reply()?.bytes;
            stamp = stamp.and_then(|stamp| stamp.with(tag, generation));
        }
        Ok(Self { entry: reply.bytes, now: reply.now, stamp })
    }
}

/// A sound value of this caller's version, whose tags have not been evicted.
pub(super) struct Sighting<'a> {
    entry: &'a Bytes,
    pub header: ValueHeader,
    pub payload: &'a [u8],
    pub age: Age,
}

impl Sighting<'_> {
    pub(super) fn to_stored(&self) -> Stored {
        Stored { id: ValueId::of(self.entry), header: self.header, payload: self.entry.slice(HEADER_LEN..) }
    }
}

/// A body's result as bytes, with room for a header.
#[derive(Clone)]
pub(super) struct Packed {
    entry: Vec<u8>,
    content: Content,
    /// How long it is fresh. `None` if it is only for the callers that share its load.
    pub life: Option<Duration>,
}

/// Under what a loader may store.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub epoch: Epoch,
    pub stamp: Stamp,
    pub now: StoreTime,
    pub failures: u8,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn new(engine: &'a Arc<Engine>, cache: &str, policy: &'a Policy, can_fail: bool) -> Self {
        let cache = engine.cache(cache);
        let (mode, is_nested, is_watched) = Context::read(|context| {
            let is_nested = context.loading.as_ref().is_some_and(|loading| loading.fills_cache);
            (context.mode, is_nested, context.outcome.is_some())
        })
        .unwrap_or_default();
        Self {
            engine,
            cache,
            given: policy,
            overridden: cache.overrides.as_ref().map(|overrides| Box::new(overrides.applied_to(*policy))),
            since: Tick::now(),
            mode: if engine.caching { mode } else { Mode::Bypass },
            is_nested,
            can_fail,
            is_watched,
        }
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        self.overridden.as_deref().unwrap_or(self.given)
    }

    /// `None` if the call must do without the cache.
    #[inline]
    pub(crate) fn target(&self, key: &Key, tags: &[Key]) -> Option<Target> {
        if self.mode == Mode::Bypass {
            return None;
        }
        let address = |prefix: &Address, key: &Key| {
            let text = key.text().inspect_err(|cause| self.cache.observer.report(Event::KeyFailed, cause));
            Some(prefix.child(text.ok()?))
        };
        let mut target = Target { address: address(&self.cache.prefix, key)?, tags: Vec::new() };
        for tag in tags {
            target.tags.push(address(&self.engine.tag_prefix, tag)?);
        }
        Some(target)
    }

    /// Counts the outcome of each key, and tells `with_outcome` the costliest.
    #[inline]
    pub(crate) fn conclude<'k>(&self, outcomes: impl Iterator<Item = (Outcome, &'k [u8])>) {
        let mut costliest = None;
        for (outcome, key) in outcomes {
            self.cache.observer.outcome(outcome, key);
            costliest = std::cmp::max_by_key(costliest, Some(outcome), |outcome| outcome.map(|o| o as u8));
        }
        if let Some(costliest) = costliest.filter(|_| self.is_watched) {
            Context::read(|context| context.outcome.iter().for_each(|outcome| *outcome.lock() = costliest));
        }
    }

    #[inline]
    pub(super) fn sight<'r>(&self, target: &Target, reading: &Reading<'r>) -> Option<Sighting<'r>> {
        let value = ValueHeader::read(&target.address, reading.entry).unwrap_or_else(|Damaged| {
            self.cache.observer.report(Event::DamagedEntry, &"a wrong checksum, or an unknown format");
            None
        });
        let (header, payload) = value.filter(|(header, _)| Some(header.stamp) == reading.stamp)?;
        if header.version != self.policy().version {
            self.cache.observer.count(Event::ShapeMismatch);
            return None;
        }
        Some(Sighting { entry: reading.entry, header, payload, age: self.policy().age(&header, reading.now) })
    }

    /// Encodes a result, where `None` is "not found". Also gives the copy that was decoded to check it.
    pub(super) fn pack<T>(
        &self,
        format: Format<T>,
        value: Option<&T>,
        keep: impl Fn(&T) -> Option<Duration>,
    ) -> Option<(Packed, Option<T>)> {
        let mut entry = Vec::with_capacity(256);
        entry.resize(HEADER_LEN, 0);
        let (content, copy) =
            match value.map(|v| format.encode(v, self.engine.settings.max_value_bytes, &mut entry)) {
                None => (Content::NotFound, None),
                Some(Ok(Encoded::Value { encoding, copy })) => (Content::Value(encoding), Some(copy)),
                Some(Ok(Encoded::None)) => (Content::None, None),
                Some(Ok(Encoded::Err)) => return None,
                Some(Err(error)) => {
                    let too_large = matches!(error, EncodeError::TooLarge { .. });
                    self.cache
                        .observer
                        .report(if too_large { Event::ValueTooLarge } else { Event::EncodeFailed }, &error);
                    return None;
                }
            };
        Some((Packed { entry, content, life: self.policy().lifetime(content, value.and_then(keep)) }, copy))
    }

    /// Finishes an entry whose load took `load_time` after its grant.
    pub(super) fn seal(
        &self,
        address: &Address,
        packed: Packed,
        grant: Option<Grant>,
        load_time: Duration,
    ) -> (Bytes, Stored) {
        let Packed { mut entry, content, life } = packed;
        let header = ValueHeader {
            epoch: grant.map(|grant| grant.epoch),
            expires: grant
                .zip(life)
                .map(|(grant, life)| grant.now.plus(load_time + life))
                .unwrap_or_default(),
            load_time,
            version: self.policy().version,
            content,
            stamp: grant.map(|grant| grant.stamp).unwrap_or_default(),
        };
        header.seal(address, &mut entry);
        self.cache.observer.value_size(address.key(), entry.len() - HEADER_LEN);
        let entry = Bytes::from(entry);
        let stored = Stored { id: ValueId::of(&entry), header, payload: entry.slice(HEADER_LEN..) };
        (entry, stored)
    }
}

/// An operation on a target's entry, then one that gives each of its tags a generation for as long.
pub(super) fn with_tags(
    target: &Target,
    token: Token,
    keep: Duration,
    action: Action,
) -> impl Iterator<Item = Op> {
    let mut action = Some(action);
    let op = move |address: &Address| Op {
        address: address.clone(),
        token,
        keep,
        action: action.take().unwrap_or(Action::Tag),
    };
    target.addresses().map(op)
}
