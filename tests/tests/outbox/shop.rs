//! A database with one book, a Redis behind a proxy, and an outbox between them.

use std::any::Any;
use std::time::Duration;

use cache_runtime::outbox::{Outbox, OutboxDatabase, Transaction};
use cache_runtime::{Builder, CacheRuntime, cache_key};
use sqlx::{AssertSqlSafe, Pool};
use testkit::{Links, Proxy, Redis, eventually};

/// The Redis key of book 7.
pub const BOOK: &str = "cache:books:7";

pub trait Backend: OutboxDatabase {
    const BEGIN: &str;

    /// An empty database's URL, and what keeps it alive.
    fn create() -> (String, Box<dyn Any>);

    /// The first column of each row.
    async fn texts(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<Vec<String>>;
}

impl Backend for sqlx::Postgres {
    const BEGIN: &str = "BEGIN ISOLATION LEVEL SERIALIZABLE";

    fn create() -> (String, Box<dyn Any>) {
        let server = testkit::Postgres::start();
        (server.url(), Box::new(server))
    }

    async fn texts(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<Vec<String>> {
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(connection).await
    }
}

impl Backend for sqlx::Sqlite {
    const BEGIN: &str = "BEGIN IMMEDIATE";

    fn create() -> (String, Box<dyn Any>) {
        let folder = tempfile::tempdir().unwrap();
        (format!("sqlite://{}/shop.db?mode=rwc", folder.path().display()), Box::new(folder))
    }

    async fn texts(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<Vec<String>> {
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(connection).await
    }
}

pub fn patient(url: String) -> Builder {
    CacheRuntime::builder().url(url).timeout(Duration::from_secs(60))
}

pub struct Shop<DB: Backend> {
    pub outbox: Outbox<DB>,
    pub runtime: CacheRuntime,
    pub pool: Pool<DB>,
    pub url: String,
    pub proxy: Proxy,
    pub redis: Redis,
    pub database: Box<dyn Any>,
}

impl<DB: Backend> Shop<DB> {
    /// Book 7 has the price `old`, and is cached.
    pub async fn open() -> Self {
        let ((url, database), redis) = (DB::create(), Redis::start());
        let proxy = Proxy::start(redis.port());
        let runtime = patient(proxy.url()).connect().await.unwrap();
        let pool = Pool::connect(&url).await.unwrap();
        let outbox = Outbox::new(pool.clone(), runtime.clone());
        outbox.migrate().await.unwrap();
        let shop = Self { outbox, runtime, pool, url, proxy, redis, database };
        shop.sql("CREATE TABLE books (price TEXT)").await;
        shop.sql("INSERT INTO books VALUES ('old')").await;
        shop.runtime.cache("books").put(cache_key!("7"), &1).await.unwrap();
        shop
    }

    pub fn outbox_of(&self, runtime: CacheRuntime) -> Outbox<DB> {
        Outbox::new(self.pool.clone(), runtime)
    }

    /// The outbox of another process, which does not go through the proxy.
    pub async fn other_outbox(&self) -> Outbox<DB> {
        self.outbox_of(patient(self.redis.url()).connect().await.unwrap())
    }

    pub async fn sql(&self, sql: &str) -> Vec<String> {
        DB::texts(&mut self.pool.acquire().await.unwrap(), sql).await.unwrap()
    }

    pub async fn price(&self) -> String {
        self.sql("SELECT price FROM books").await.remove(0)
    }

    pub fn has(&self, key: &str) -> bool {
        self.redis.query(("EXISTS", key))
    }

    /// Each as `version|namespace|kind|cache|key`.
    pub async fn rows(&self) -> Vec<String> {
        let columns = "version || '|' || namespace || '|' || kind || '|' || cache || '|' || key";
        self.sql(&format!("SELECT {columns} FROM cache_outbox ORDER BY id")).await
    }

    /// Adds rows in the form of [`Self::rows`], as if their writer had died long ago.
    pub async fn leave(&self, rows: impl IntoIterator<Item: AsRef<str>>) {
        let values =
            rows.into_iter().map(|row| format!("('{}', '2020-01-01')", row.as_ref().replace('|', "', '")));
        let values = values.collect::<Vec<_>>().join(", ");
        let columns = "version, namespace, kind, cache, key, created_at";
        self.sql(&format!("INSERT INTO cache_outbox ({columns}) VALUES {values}")).await;
    }

    pub async fn until_rows_number(&self, count: usize) {
        eventually("the rows to be relayed", async || self.rows().await.len() == count).await;
    }

    pub fn set_outage(&self, on: bool) {
        self.proxy.refuse_connections(on);
        if on {
            self.proxy.cut(Links::All);
        }
    }
}

/// Sets the price to `new` and evicts the book.
pub async fn reprice<DB: Backend>(tx: sqlx::Result<Transaction<DB>>) -> Transaction<DB> {
    let mut tx = tx.unwrap();
    DB::texts(&mut tx, "UPDATE books SET price = 'new'").await.unwrap();
    tx.evict("books", cache_key!("7"));
    tx
}
