//! `#[cache_evict]`, and every other way to evict.

use std::sync::Arc;

use crate::Entry;
use crate::address::Evictable;
use crate::address::{Address, TAGS};
use crate::context::{Context, PendingEvictions, Transaction};
use crate::error::{CacheError, Subject};
use crate::key::Key;
use crate::observe::Event;
use crate::runtime::{CacheRuntime, ambient};

/// Evictions that follow a write. Made before the write, it evicts even if the write's future is dropped.
pub struct Eviction {
    runtime: CacheRuntime,
    pending: PendingEvictions,
    transaction: Option<Arc<Transaction>>,
    /// Nothing can be cached under a key that does not render, so the other keys still go.
    bad_key: Option<CacheError>,
}

impl Eviction {
    pub fn new(runtime: Option<&CacheRuntime>) -> Self {
        let runtime = ambient::runtime(runtime).into_owned();
        Self {
            pending: PendingEvictions { evictor: Arc::clone(&runtime.engine.evictor), targets: Vec::new() },
            transaction: Context::read(|context| context.transaction.clone()).flatten(),
            bad_key: None,
            runtime,
        }
    }

    pub fn key(&mut self, cache: &str, key: &Key) {
        match key.shared_text() {
            Ok(key) => self.add(cache, key, Evictable::Key),
            Err(cause) => {
                self.runtime.engine.cache(cache).observer.report(Event::KeyFailed, &cause);
                self.bad_key =
                    Some(CacheError::InvalidKey { subject: Subject::cache(cache), cause: cause.into() });
            }
        }
    }

    pub fn entry<T>(&mut self, entry: &Entry<T>) {
        self.key(entry.cache(), entry.key());
    }

    pub fn tag(&mut self, tag: &Key) {
        self.key(TAGS, tag);
    }

    pub fn all(&mut self, cache: &str) {
        self.add(cache, b"", Evictable::All);
    }

    fn add(&mut self, cache: &str, key: &[u8], target: fn(Address) -> Evictable) {
        let CacheRuntime { engine, partition } = &self.runtime;
        if engine.caching {
            self.pending.targets.push(target(partition.address(&engine.cache(cache).prefix, key)));
        }
    }

    pub fn cancel(mut self) {
        self.pending.targets.clear();
    }

    /// A put has replaced the values, so there is nothing to delete.
    pub(super) fn supersede(self) {
        self.runtime.engine.evictor.replaced(&self.pending.targets);
        self.cancel();
    }

    /// Inside `transaction_scope` this only hands the evictions to the scope.
    pub async fn apply(mut self) -> Result<(), CacheError> {
        if self.transaction.is_none() {
            self.count();
            let result = self.runtime.engine.evictor.evict(&self.pending.targets).await;
            self.pending.targets.clear();
            result.map_err(|(target, cause)| {
                let subject = match &target {
                    Evictable::Key(address) => Subject::of(address),
                    Evictable::All(prefix) => Subject::cache(&prefix.cache_name()),
                };
                CacheError::EvictionQueued { subject, cause: cause.to_string() }
            })?;
        }
        self.bad_key.take().map_or(Ok(()), Err)
    }

    fn count(&self) {
        for target in &self.pending.targets {
            self.runtime.engine.cache(&target.address().cache_name()).observer.count(Event::Eviction);
        }
    }
}

impl Drop for Eviction {
    fn drop(&mut self) {
        self.count();
        if let Some(transaction) = self.transaction.as_ref().filter(|_| !self.pending.targets.is_empty()) {
            let targets = std::mem::take(&mut self.pending.targets);
            transaction.lock().push(PendingEvictions { evictor: Arc::clone(&self.pending.evictor), targets });
        }
    }
}
