//! One call's circumstances.

use std::sync::Arc;

use crate::address::{Address, Target};
use crate::context::{Context, Mode};
use crate::engine::{CacheState, Engine};
use crate::key::Key;
use crate::observe::{Event, Outcome};
use crate::policy::Policy;
use crate::time::Tick;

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

impl<'a> Call<'a> {
    #[inline(always)]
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

    pub(super) fn is_lock(&self) -> bool {
        *self.cache.name == *crate::address::LOCKS
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        self.overridden.as_deref().unwrap_or(self.given)
    }

    /// `None` if the call must do without the cache.
    #[inline(always)]
    pub(crate) fn target(&self, key: &Key, tags: &[Key]) -> Option<Target> {
        if self.mode == Mode::Bypass {
            return None;
        }
        let key = self.text(key.text())?;
        let tags = if tags.is_empty() { Vec::new() } else { self.tag_addresses(tags)? };
        Some(Target { address: self.cache.prefix.child(key), tags })
    }

    fn tag_addresses(&self, tags: &[Key]) -> Option<Vec<Address>> {
        tags.iter().map(|tag| Some(self.engine.tag_prefix.child(self.text(tag.shared_text())?))).collect()
    }

    #[inline]
    fn text<'k>(&self, text: Result<&'k [u8], &str>) -> Option<&'k [u8]> {
        text.inspect_err(|cause| self.cache.observer.report(Event::KeyFailed, cause)).ok()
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
}
