//! The statements on `cache_outbox`.

use sqlx::{Pool, Transaction};

use super::database::{Driver, Row};
use super::record::{Record, VERSIONS, version_for};
use crate::partition::Partition;

/// Creates the table in PostgreSQL, for projects that keep their own migrations.
pub const POSTGRES_MIGRATION: &str = include_str!("../../migrations/postgres/0001_cache_outbox.sql");

/// Creates the table in SQLite, for projects that keep their own migrations.
pub const SQLITE_MIGRATION: &str = include_str!("../../migrations/sqlite/0001_cache_outbox.sql");

/// The most rows in one statement.
pub(super) const BATCH: usize = 256;

struct Dialect {
    migration: &'static str,
    a_second_ago: &'static str,
}

const fn dialect<DB: Driver>() -> Dialect {
    const {
        match DB::NAME.as_bytes() {
            b"PostgreSQL" => {
                Dialect { migration: POSTGRES_MIGRATION, a_second_ago: "now() - interval '1 second'" }
            }
            b"SQLite" => {
                Dialect { migration: SQLITE_MIGRATION, a_second_ago: "datetime('now', '-1 second')" }
            }
            _ => panic!("the cache outbox needs PostgreSQL or SQLite"),
        }
    }
}

pub(super) async fn create<DB: Driver>(pool: &Pool<DB>) -> sqlx::Result<()> {
    DB::run(pool, dialect::<DB>().migration).await.map(drop)
}

/// Returns the new rows' ids, in no particular order.
pub(super) async fn insert<DB: Driver>(
    transaction: &mut Transaction<'static, DB>,
    namespace: &str,
    partition: &Partition,
    records: &[Record],
) -> sqlx::Result<Vec<i64>> {
    let rows: Vec<_> = records.iter().map(|record| record.columns(partition)).collect();
    let (mut ids, version) = (Vec::new(), version_for(partition));
    for rows in rows.chunks(BATCH) {
        let (mut values, mut arguments) = (Vec::new(), vec![namespace]);
        for (kind, cache, key) in rows {
            let last = arguments.len();
            values.push(format!("({version}, $1, ${}, ${}, ${})", last + 1, last + 2, last + 3));
            arguments.extend([*kind, cache, key]);
        }
        let sql = format!(
            "INSERT INTO cache_outbox (version, namespace, kind, cache, key) VALUES {} RETURNING id",
            values.join(", ")
        );
        ids.extend(DB::run_with(transaction, &sql, &arguments).await?.iter().map(|row| row.id));
    }
    Ok(ids)
}

/// A batch of the rows after this id. The newest are left to their writer, which is about to apply them:
/// a second eviction could void the reload that follows the first.
pub(super) async fn overdue<DB: Driver>(
    pool: &Pool<DB>,
    namespace: &str,
    after: i64,
) -> sqlx::Result<Vec<Row>> {
    // The settings allow no quote or backslash in a namespace.
    let sql = format!(
        "SELECT id, CAST(version AS TEXT), kind, cache, key FROM cache_outbox \
         WHERE id > {after} AND version IN ({VERSIONS}) AND namespace = '{namespace}' AND created_at < {} \
         ORDER BY id LIMIT {BATCH}",
        dialect::<DB>().a_second_ago
    );
    DB::run(pool, &sql).await
}

pub(super) async fn delete<DB: Driver>(pool: &Pool<DB>, ids: &[i64]) -> sqlx::Result<()> {
    for ids in ids.chunks(BATCH) {
        let ids: Vec<_> = ids.iter().map(i64::to_string).collect();
        DB::run(pool, &format!("DELETE FROM cache_outbox WHERE id IN ({})", ids.join(", "))).await?;
    }
    Ok(())
}
