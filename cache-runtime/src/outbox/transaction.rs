//! A database transaction that carries evictions.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::{fmt, panic};

use tracing::Instrument;

use super::record::Record;
use super::{Outbox, OutboxDatabase, table};
use crate::address::{TAGS, is_name};
use crate::api::Entry;
use crate::error::{CacheError, Subject};
use crate::key::Key;
use crate::observe::Event;
use crate::runtime::CacheRuntime;

/// A transaction whose evictions happen if it commits. Dropping it rolls it back.
///
/// It derefs to the connection, so a query runs in it with `.execute(&mut *transaction)`.
#[must_use = "dropping a transaction rolls it back"]
pub struct Transaction<DB: OutboxDatabase> {
    outbox: Outbox<DB>,
    inner: sqlx::Transaction<'static, DB>,
    records: BTreeSet<Record>,
    misuse: Option<CacheError>,
}

impl<DB: OutboxDatabase> Transaction<DB> {
    pub(super) fn new(outbox: Outbox<DB>, inner: sqlx::Transaction<'static, DB>) -> Self {
        Self { outbox, inner, records: BTreeSet::new(), misuse: None }
    }

    /// Evicts one key after the commit.
    pub fn evict(&mut self, cache: &str, key: Key) {
        if self.check_name(cache) && self.check_key(cache, &key) {
            self.records.insert(Record::Key { cache: cache.to_owned(), key: key.to_string() });
        }
    }

    /// Evicts one declared entry after the commit.
    pub fn evict_entry<T>(&mut self, entry: Entry<T>) {
        self.evict(entry.cache(), entry.item.key);
    }

    /// Evicts every entry that has this tag after the commit.
    pub fn evict_tag(&mut self, tag: Key) {
        if self.check_key(TAGS, &tag) {
            self.records.insert(Record::Tag(tag.to_string()));
        }
    }

    /// Evicts every key of this cache after the commit. That scans Redis, so for a frequent eviction use a tag.
    pub fn clear(&mut self, cache: &str) {
        if self.check_name(cache) {
            self.records.insert(Record::Cache(cache.to_owned()));
        }
    }

    /// [Purges](CacheRuntime::purge) the outbox's partition after the commit.
    pub fn purge(&mut self) {
        if self.outbox.runtime.partition.is_root() {
            self.misuse = Some(CacheError::not_a_partition());
        } else {
            self.records.insert(Record::Partition);
        }
    }

    fn check_name(&mut self, cache: &str) -> bool {
        if !is_name(cache) {
            self.misuse = Some(CacheError::InvalidName { subject: Subject::cache(cache) });
        }
        self.misuse.is_none()
    }

    /// Nothing can be cached under a key that does not render, so it need not fail the write.
    fn check_key(&self, cache: &str, key: &Key) -> bool {
        let report =
            |cause: &&str| self.outbox.runtime.engine.cache(cache).observer.report(Event::KeyFailed, cause);
        key.shared_text().inspect_err(report).is_ok()
    }

    /// Writes the evictions as rows, commits, applies the evictions and deletes the rows.
    ///
    /// It evicts before it returns, inside [`transaction_scope`](crate::transaction_scope) too. Once
    /// polled, it runs to its end even if this future is dropped.
    ///
    /// # Errors
    /// The database's, up to the commit. A bad cache name, or a purge of the root, is `Error::Encode`, and
    /// rolls back. A fault in Redis is no error: the rows stay for a relay.
    pub async fn commit(self) -> sqlx::Result<()> {
        match tokio::spawn(self.commit_and_evict().in_current_span()).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
            Err(_) => Err(sqlx::Error::WorkerCrashed),
        }
    }

    async fn commit_and_evict(self) -> sqlx::Result<()> {
        let Self { outbox, mut inner, records, misuse } = self;
        if let Some(error) = misuse {
            return Err(sqlx::Error::Encode(error.into()));
        }
        let (CacheRuntime { engine, partition }, records) = (&outbox.runtime, Vec::from_iter(records));
        let mut ids = Vec::new();
        if engine.backend.store.is_shared() {
            ids = table::insert::<DB>(&mut inner, outbox.namespace(), partition, &records).await?;
        }
        inner.commit().await?;
        if !engine.caching {
            return Ok(());
        }
        records.iter().for_each(|record| engine.cache(record.cache()).observer.count(Event::Eviction));
        let targets: Vec<_> = records.iter().map(|record| record.target(engine, partition)).collect();
        // What fails is queued as well, so this process does not trust it while the rows wait.
        if engine.evictor.evict(&targets).await.is_ok() {
            outbox.retire(&ids).await;
        }
        Ok(())
    }

    /// Rolls back, and evicts nothing.
    ///
    /// # Errors
    /// The database's.
    pub async fn rollback(self) -> sqlx::Result<()> {
        self.inner.rollback().await
    }
}

impl<DB: OutboxDatabase> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.inner
    }
}

impl<DB: OutboxDatabase> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.inner
    }
}

impl<DB: OutboxDatabase> fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("evictions", &self.records.len()).finish_non_exhaustive()
    }
}
