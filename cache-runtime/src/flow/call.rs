//! One call: its cache and options, and how they have it read and write entries.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::address::{Address, Target};
use crate::context::{Context, Mode};
use crate::engine::{Backend, CacheState, Engine};
use crate::entry::{Content, Damaged, HEADER_LEN, LoadId, StoredValue, ValueHeader};
use crate::key::Key;
use crate::observe::{Event, Outcome};
use crate::policy::{Age, OnWaitTimeout, Policy};
use crate::runtime::CacheRuntime;
use crate::store::{Reading, StoreError};
use crate::time::{StoreTime, Tick};
use crate::value::{EncodeError, Encoded, Format};

pub(crate) struct Call<'a> {
    pub engine: &'a Arc<Engine>,
    pub runtime: &'a CacheRuntime,
    pub backend: &'a Backend,
    pub cache: &'a Arc<CacheState>,
    given: &'a Policy,
    overridden: Option<Box<Policy>>,
    /// It must not return a value that was evicted before this.
    pub started: Tick,
    mode: Mode,
    /// Whether it runs inside another cached call's body.
    pub is_nested: bool,
    /// Whether it can return a [`CacheError`](crate::CacheError).
    pub can_fail: bool,
    is_in_with_outcome: bool,
}

/// A sound value, as the store holds it.
pub(super) struct Cached<'a> {
    entry: &'a Bytes,
    pub header: ValueHeader,
    pub payload: &'a [u8],
    pub age: Age,
}

impl Cached<'_> {
    pub(super) fn to_owned(&self) -> StoredValue {
        StoredValue::new(self.entry, self.header)
    }
}

/// A body's result as bytes, with room for a header.
#[derive(Clone)]
pub(super) struct EncodedValue {
    entry: Vec<u8>,
    pub content: Content,
    /// How long it is fresh. `None` if it is only for the callers that wait for its load.
    pub life: Option<Duration>,
}

/// What a granted claim says: the load that may store, the store's time, and the failures before it.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub load: LoadId,
    pub now: StoreTime,
    pub failures: u8,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(runtime: &'a CacheRuntime, cache: &str, policy: &'a Policy, can_fail: bool) -> Self {
        let engine = &runtime.engine;
        let cache = engine.cache(cache);
        let (mode, is_nested, is_in_with_outcome) =
            Context::read(|context| (context.mode, context.enclosing.is_loading, context.outcome.is_some()))
                .unwrap_or_default();
        Self {
            engine,
            runtime,
            backend: if policy.local_only { engine.local_only_backend() } else { &engine.backend },
            cache,
            given: policy,
            overridden: cache.overrides.as_ref().map(|overrides| Box::new(overrides.applied_to(*policy))),
            started: Tick::now(),
            mode: if engine.caching { mode } else { Mode::Bypass },
            is_nested,
            can_fail,
            is_in_with_outcome,
        }
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        self.overridden.as_deref().unwrap_or(self.given)
    }

    #[inline]
    pub(super) fn is_forced(&self) -> bool {
        self.mode == Mode::Reload
    }

    pub(super) fn fails_on_giving_up(&self) -> bool {
        self.can_fail && self.policy().on_wait_timeout == OnWaitTimeout::Fail
    }

    /// `None` if the call must do without the cache.
    #[inline(always)]
    pub(crate) fn target(&self, key: &Key, tags: &[Key]) -> Option<Target> {
        if self.mode == Mode::Bypass {
            return None;
        }
        let key = self.text(key.text())?;
        let tags = if tags.is_empty() { Vec::new() } else { self.tag_addresses(tags)? };
        Some(Target { address: self.runtime.partition.address(&self.cache.prefix, key), tags })
    }

    fn tag_addresses(&self, tags: &[Key]) -> Option<Vec<Address>> {
        let (partition, prefix) = (&self.runtime.partition, &self.engine.tag_prefix);
        tags.iter().map(|tag| Some(partition.address(prefix, self.text(tag.shared_text())?))).collect()
    }

    #[inline]
    fn text<'k>(&self, text: Result<&'k [u8], &str>) -> Option<&'k [u8]> {
        text.inspect_err(|cause| self.cache.observer.report(Event::KeyFailed, cause)).ok()
    }

    /// Sends the evictions of these addresses that this process has queued, so that it does not read what it has
    /// evicted. `None` if there are none.
    #[inline]
    pub(super) fn apply_queued_evictions<'k>(
        &self,
        addresses: impl Iterator<Item = &'k Address>,
    ) -> Option<BoxFuture<'a, Result<(), StoreError>>> {
        if self.given.local_only { None } else { self.engine.evictor.apply_queued(addresses) }
    }

    /// This process's local copies must not wait for the notice that a load has replaced a value.
    pub(super) fn note_replaced(&self, address: &Address) {
        if !self.given.local_only {
            self.engine.local.invalidate(address);
        }
    }

    #[inline]
    pub(super) fn cached<'r>(&self, target: &Target, reading: &Reading<'r>) -> Option<Cached<'r>> {
        let value = ValueHeader::read(&target.address, reading.entry).unwrap_or_else(|Damaged| {
            self.cache.observer.report(Event::DamagedEntry, &"a wrong checksum, or an unknown format");
            None
        });
        let (header, payload) = value?;
        let age = if header.version == self.policy().version && Some(header.stamp) == reading.stamp {
            self.policy().age(&header, reading.now)
        } else if reading.may_have_evicted(&header) || reading.now >= header.expires {
            Age::Evicted
        } else {
            Age::Foreign
        };
        Some(Cached { entry: reading.entry, header, payload, age })
    }

    /// Has the cache's reads ask for this entry's variant too. False if the caller is to replace the entry
    /// instead, as it is for `local_only`, where an unusable entry may just have lost its value.
    pub(super) fn turn_to_variant_of(&self, target: &Target, now: StoreTime) -> bool {
        !self.given.local_only && self.cache.variants.need(target, now)
    }

    /// Encodes a result, where `None` is "not found". Gives `None` if no other caller can have it.
    pub(super) fn encode<T>(
        &self,
        format: Format<T>,
        value: Option<&T>,
        ttl_of: impl Fn(&T) -> Option<Duration>,
    ) -> Option<EncodedValue> {
        let mut entry = Vec::with_capacity(256);
        entry.resize(HEADER_LEN, 0);
        let max_bytes = self.engine.settings.max_value_bytes;
        let content = match value.map(|value| format.encode(value, max_bytes, &mut entry)) {
            None => Content::NotFound,
            Some(Ok(Encoded::Value(encoding))) => Content::Value(encoding),
            Some(Ok(Encoded::None)) => Content::None,
            Some(Ok(Encoded::Err)) => return None,
            Some(Err(error)) => {
                let is_too_large = matches!(error, EncodeError::TooLarge { .. });
                let event = if is_too_large { Event::ValueTooLarge } else { Event::EncodeFailed };
                self.cache.observer.report(event, &error);
                return None;
            }
        };
        Some(EncodedValue { entry, content, life: self.policy().lifetime(content, value.and_then(ttl_of)) })
    }

    /// Adds the header to a value whose load took `load_time` after its grant.
    pub(super) fn entry(
        &self,
        address: &Address,
        value: EncodedValue,
        grant: Option<Grant>,
        load_time: Duration,
    ) -> (Bytes, StoredValue) {
        let EncodedValue { mut entry, content, life } = value;
        let mut header = ValueHeader::unstored(content, self.policy().version);
        if let Some(Grant { load, now, .. }) = grant {
            header = header.of_load(load, now.plus(load_time), life);
        }
        header.write(address, &mut entry);
        self.cache.observer.value_size(address.key(), entry.len() - HEADER_LEN);
        let entry = Bytes::from(entry);
        let value = StoredValue::new(&entry, header);
        (entry, value)
    }

    /// Counts the outcome of each key, and tells `with_outcome` the costliest.
    #[inline]
    pub(crate) fn count_outcomes<'k>(&self, outcomes: impl Iterator<Item = (Outcome, &'k [u8])>) {
        let mut costliest = Outcome::LocalHit;
        for (outcome, key) in outcomes {
            self.cache.observer.outcome(outcome, key);
            costliest = std::cmp::max_by_key(costliest, outcome, |outcome| *outcome as u8);
        }
        if self.is_in_with_outcome {
            Context::read(|context| context.outcome.iter().for_each(|outcome| *outcome.lock() = costliest));
        }
    }
}
