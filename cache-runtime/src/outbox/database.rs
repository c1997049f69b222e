//! Runs a statement through sqlx's traits alone, so that users compile only their own driver.
//!
//! A statement with arguments takes two round trips, one to prepare it and one to run it. Between them, a
//! pooler such as PgBouncer may lend the server's connection to another client, whose statement would then
//! run in its place. So only a transaction, which keeps the connection, may have arguments.

use futures_util::future::BoxFuture;
use sqlx::database::HasStatementCache;
use sqlx::{
    AssertSqlSafe, ColumnIndex, Database, Decode, Encode, Executor, IntoArguments, Pool, Transaction, Type,
};

/// `sqlx::Postgres` or `sqlx::Sqlite`. An outbox on another database does not build.
pub trait OutboxDatabase: Driver {}

impl<DB: Driver> OutboxDatabase for DB {}

/// An id, and the columns after it for as long as they are text.
pub struct Row {
    pub(super) id: i64,
    pub(super) columns: Vec<String>,
}

/// Keeps sqlx's bounds out of every other signature.
pub trait Driver: Database {
    /// Sends the statement as plain text, in one round trip.
    fn run<'a>(pool: &'a Pool<Self>, sql: &'a str) -> BoxFuture<'a, sqlx::Result<Vec<Row>>>;

    /// Whatever comes from users goes in `arguments`, which fill `$1`, `$2` and so on.
    fn run_with<'a>(
        transaction: &'a mut Transaction<'static, Self>,
        sql: &'a str,
        arguments: &'a [&'a str],
    ) -> BoxFuture<'a, sqlx::Result<Vec<Row>>>;
}

impl<DB> Driver for DB
where
    DB: Database + HasStatementCache,
    DB::Arguments: IntoArguments<DB>,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> i64: Decode<'r, DB> + Type<DB>,
    for<'r> String: Decode<'r, DB> + Encode<'r, DB> + Type<DB>,
    usize: ColumnIndex<DB::Row>,
{
    fn run<'a>(pool: &'a Pool<DB>, sql: &'a str) -> BoxFuture<'a, sqlx::Result<Vec<Row>>> {
        let rows = pool.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
        Box::pin(async move { rows.await?.iter().map(decode).collect() })
    }

    fn run_with<'a>(
        transaction: &'a mut Transaction<'static, DB>,
        sql: &'a str,
        arguments: &'a [&'a str],
    ) -> BoxFuture<'a, sqlx::Result<Vec<Row>>> {
        // The statements vary, and would push the application's own out of the cache.
        let query = sqlx::query::<DB>(AssertSqlSafe(sql)).persistent(false);
        let query = arguments.iter().fold(query, |query, &argument| query.bind(argument.to_owned()));
        let rows = (&mut **transaction).fetch_all(query);
        Box::pin(async move { rows.await?.iter().map(decode).collect() })
    }
}

fn decode<R: sqlx::Row>(row: &R) -> sqlx::Result<Row>
where
    for<'r> i64: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> String: Decode<'r, R::Database> + Type<R::Database>,
    usize: ColumnIndex<R>,
{
    let columns = (1..row.len()).map_while(|column| row.try_get::<String, _>(column).ok()).collect();
    Ok(Row { id: row.try_get(0)?, columns })
}
