//! Evictions that survive a crash, for PostgreSQL and SQLite.
//!
//! A process that dies between its commit and its eviction leaves a stale value for a whole TTL. An
//! [`Outbox`] writes the evictions to a table in the same transaction, and deletes each row once Redis
//! has acknowledged it. A [`Relay`] applies the rows that a crash or an outage left behind.

mod database;
mod record;
mod relay;
mod table;
mod transaction;

use std::fmt;
use std::sync::Arc;

use sqlx::Pool;

pub use self::database::OutboxDatabase;
pub use self::relay::Relay;
pub use self::table::{POSTGRES_MIGRATION, SQLITE_MIGRATION};
pub use self::transaction::Transaction;
use crate::observe::OutboxObserver;
use crate::runtime::CacheRuntime;

/// The `cache_outbox` table of one database, and the runtime that its rows are for. It is cheap to clone.
///
/// Rows belong to the runtime's namespace. Transactions evict from its partition, and relays serve all
/// partitions. An in-memory or disabled runtime has no entries that outlive a crash,
/// so it neither writes rows nor takes any.
pub struct Outbox<DB: OutboxDatabase> {
    pool: Pool<DB>,
    runtime: CacheRuntime,
    observer: Arc<OutboxObserver>,
}

impl<DB: OutboxDatabase> Outbox<DB> {
    /// It asks nothing of the database yet.
    pub fn new(pool: Pool<DB>, runtime: CacheRuntime) -> Self {
        Self { pool, runtime, observer: Arc::default() }
    }

    /// The same outbox, for [a partition](CacheRuntime::partition) of its runtime.
    #[must_use]
    pub fn partition(&self, name: &str) -> Self {
        Self { runtime: self.runtime.partition(name), ..self.clone() }
    }

    /// Creates the table, unless it exists. Several processes may call it at once.
    ///
    /// # Errors
    /// The database's.
    pub async fn migrate(&self) -> sqlx::Result<()> {
        table::create(&self.pool).await
    }

    /// Begins a transaction.
    ///
    /// # Errors
    /// The database's.
    pub async fn begin(&self) -> sqlx::Result<Transaction<DB>> {
        Ok(self.adopt(self.pool.begin().await?))
    }

    /// Takes over a transaction on the same database, such as one from `pool.begin_with("BEGIN IMMEDIATE")`.
    ///
    /// It must own its connection. That rules out a savepoint, whose commit makes nothing visible yet.
    pub fn adopt(&self, transaction: sqlx::Transaction<'static, DB>) -> Transaction<DB> {
        Transaction::new(self.clone(), transaction)
    }

    /// Starts a task that applies the rows left behind. Every process may run one.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn_relay(&self) -> Relay {
        Relay::spawn(self.clone())
    }

    fn namespace(&self) -> &str {
        &self.runtime.engine.settings.namespace
    }

    /// Deletes rows that Redis has acknowledged. After a failure, a relay only repeats their evictions.
    async fn retire(&self, ids: &[i64]) -> bool {
        table::delete(&self.pool, ids).await.inspect_err(|cause| self.observer.database_failed(cause)).is_ok()
    }
}

impl<DB: OutboxDatabase> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), runtime: self.runtime.clone(), observer: self.observer.clone() }
    }
}

impl<DB: OutboxDatabase> fmt::Debug for Outbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("namespace", &self.namespace()).finish_non_exhaustive()
    }
}
