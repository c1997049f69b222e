//! The SQLite database, and a count of the reads that reach it.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use sqlx::pool::PoolConnection;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use sqlx::{Sqlite, SqlitePool};

#[derive(Clone, Copy)]
pub enum Query {
    Bestsellers,
    Books,
    Stock,
    Reviews,
}

/// In the order of `Query`.
const QUERY_LABELS: [&str; 4] = ["bestsellers", "books", "stock", "reviews"];

#[derive(Clone)]
pub struct Database {
    pool: SqlitePool,
    cache_namespace: Arc<str>,
    counts: Arc<[AtomicU64; QUERY_LABELS.len()]>,
}

impl Database {
    /// Opens the file, and seeds it if it is new.
    pub async fn open(path: &Path) -> anyhow::Result<Self> {
        Self::prepare(path).await.with_context(|| format!("cannot open the database {}", path.display()))
    }

    async fn prepare(path: &Path) -> anyhow::Result<Self> {
        // Instances that start together take turns: SQLite does not wait when two switch a new file to WAL.
        let turn = File::create(path.with_added_extension("lock"))?;
        let _turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await??;

        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .busy_timeout(Duration::from_secs(30));
        let pool = SqlitePoolOptions::new().max_connections(8).connect_with(options).await?;

        let mut tx = pool.begin().await?;
        let tables: u32 =
            sqlx::query_scalar("SELECT count(*) FROM sqlite_schema").fetch_one(&mut *tx).await?;
        if tables == 0 {
            sqlx::raw_sql(include_str!("seed.sql")).execute(&mut *tx).await?;
        }
        let id: String = sqlx::query_scalar("SELECT id FROM shop").fetch_one(&mut *tx).await?;
        tx.commit().await?;
        Ok(Self { pool, cache_namespace: format!("bestseller-{id}").into(), counts: Arc::default() })
    }

    /// Instances on one database share their cache, and a new database never meets an old one's entries.
    pub fn cache_namespace(&self) -> &str {
        &self.cache_namespace
    }

    pub fn pool(&self) -> &SqlitePool {
        &self.pool
    }

    /// A connection to run one read on. A caller that gives up while it waits for one is not counted.
    pub async fn connection_for(&self, query: Query) -> sqlx::Result<PoolConnection<Sqlite>> {
        let connection = self.pool.acquire().await?;
        self.counts[query as usize].fetch_add(1, Ordering::Relaxed);
        metrics::counter!("shop_database_queries_total", "query" => QUERY_LABELS[query as usize])
            .increment(1);
        Ok(connection)
    }

    /// How often this process has run the query.
    pub fn count(&self, query: Query) -> u64 {
        self.counts[query as usize].load(Ordering::Relaxed)
    }

    pub fn total_count(&self) -> u64 {
        self.counts.iter().map(|count| count.load(Ordering::Relaxed)).sum()
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}
