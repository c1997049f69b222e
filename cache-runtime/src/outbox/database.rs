//! Runs a statement through sqlx's traits alone, so that users compile only their own driver.

use futures_util::future::BoxFuture;
use sqlx::database::HasStatementCache;
use sqlx::{AssertSqlSafe, ColumnIndex, Database, Decode, Encode, Executor, IntoArguments, Row as _, Type};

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
    /// Whatever comes from users goes in `arguments`, which fill `$1`, `$2` and so on.
    fn run<'a>(
        connection: &'a mut Self::Connection,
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
    fn run<'a>(
        connection: &'a mut DB::Connection,
        sql: &'a str,
        arguments: &'a [&'a str],
    ) -> BoxFuture<'a, sqlx::Result<Vec<Row>>> {
        // The statements vary, and would push the application's own out of the cache.
        let query = sqlx::query::<DB>(AssertSqlSafe(sql)).persistent(false);
        let query = arguments.iter().fold(query, |query, &argument| query.bind(argument.to_owned()));
        let rows = connection.fetch_all(query);
        let decode = |row: DB::Row| {
            let columns = (1..row.len()).map_while(|column| row.try_get::<String, _>(column).ok()).collect();
            Ok(Row { id: row.try_get(0)?, columns })
        };
        Box::pin(async move { rows.await?.into_iter().map(decode).collect() })
    }
}
