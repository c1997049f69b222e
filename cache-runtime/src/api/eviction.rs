//! `#[cache_evict]`, and every other way to evict.

use std::sync::Arc;

use crate::address::{Address, TAGS};
use crate::context::{Context, Owed, Transaction};
use crate::engine::{Doomed, Engine};
use crate::error::{CacheError, Subject};
use crate::key::Key;
use crate::observe::Event;
use crate::runtime::{CacheRuntime, ambient};

/// Evictions that follow a write. Made before the write, it evicts even if the write's future is dropped.
#[doc(hidden)]
pub struct Eviction {
    engine: Arc<Engine>,
    owed: Owed,
    transaction: Option<Arc<Transaction>>,
    /// Nothing can be cached under a key that does not render, so the other keys still go.
    bad_key: Option<CacheError>,
}

#[doc(hidden)]
impl Eviction {
    pub fn new(runtime: Option<&CacheRuntime>) -> Self {
        let engine = ambient::engine(runtime).into_owned();
        Self {
            owed: Owed { evictor: Arc::clone(&engine.evictor), doomed: Vec::new() },
            transaction: Context::read(|context| context.transaction.clone()).flatten(),
            bad_key: None,
            engine,
        }
    }

    pub fn key(&mut self, cache: &str, key: &Key) {
        match key.text() {
            Ok(key) => self.add(cache, |prefix| Doomed::Key(prefix.child(key))),
            Err(cause) => {
                self.engine.cache(cache).observer.report(Event::KeyFailed, &cause);
                self.bad_key =
                    Some(CacheError::InvalidKey { subject: Subject::cache(cache), cause: cause.into() });
            }
        }
    }

    pub fn tag(&mut self, tag: &Key) {
        self.key(TAGS, tag);
    }

    pub fn all(&mut self, cache: &str) {
        self.add(cache, |prefix| Doomed::All(prefix.clone()));
    }

    fn add(&mut self, cache: &str, doomed: impl FnOnce(&Address) -> Doomed) {
        if self.engine.caching {
            self.owed.doomed.push(doomed(&self.engine.cache(cache).prefix));
        }
    }

    pub fn cancel(mut self) {
        self.owed.doomed.clear();
    }

    /// A put has replaced the values, so there is nothing to delete.
    pub(super) fn supersede(self) {
        self.engine.evictor.replaced(&self.owed.doomed);
        self.cancel();
    }

    /// Inside `transaction_scope` this only hands the evictions to the scope.
    pub async fn apply(mut self) -> Result<(), CacheError> {
        if self.transaction.is_none() {
            self.count();
            let result = self.engine.evictor.evict(&self.owed.doomed).await;
            self.owed.doomed.clear();
            result.map_err(|(doomed, cause)| {
                let subject = match &doomed {
                    Doomed::Key(address) => Subject::of(address),
                    Doomed::All(prefix) => Subject::cache(&prefix.cache_name()),
                };
                CacheError::EvictionQueued { subject, cause: cause.to_string() }
            })?;
        }
        self.bad_key.take().map_or(Ok(()), Err)
    }

    fn count(&self) {
        for doomed in &self.owed.doomed {
            self.engine.cache(&doomed.address().cache_name()).observer.count(Event::Eviction);
        }
    }
}

impl Drop for Eviction {
    fn drop(&mut self) {
        self.count();
        if let Some(transaction) = self.transaction.as_ref().filter(|_| !self.owed.doomed.is_empty()) {
            let doomed = std::mem::take(&mut self.owed.doomed);
            transaction.lock().push(Owed { evictor: Arc::clone(&self.owed.evictor), doomed });
        }
    }
}
