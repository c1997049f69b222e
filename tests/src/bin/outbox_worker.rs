//! `outbox_worker write|relay DATABASE_URL REDIS_URL`: changes book 7's price, or relays until it is killed.

use std::time::Duration;

use cache_runtime::outbox::{Outbox, OutboxDatabase};
use cache_runtime::{CacheRuntime, cache_key};
use sqlx::{Executor, Pool, Postgres, Sqlite};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, role, database, redis] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("expected a role and two URLs");
    };
    let runtime = CacheRuntime::builder().url(redis).timeout(Duration::from_secs(60)).connect().await?;
    if database.starts_with("sqlite") {
        work::<Sqlite>(role, database, runtime).await
    } else {
        work::<Postgres>(role, database, runtime).await
    }
}

async fn work<DB: OutboxDatabase>(role: &str, database: &str, runtime: CacheRuntime) -> anyhow::Result<()>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let outbox = Outbox::new(Pool::<DB>::connect(database).await?, runtime);
    outbox.migrate().await?;
    if role == "relay" {
        let _relay = outbox.spawn_relay();
        return std::future::pending().await;
    }
    let mut tx = outbox.begin().await?;
    (&mut *tx).execute("UPDATE books SET price = 'new'").await?;
    tx.evict("books", cache_key!("7"));
    Ok(tx.commit().await?)
}
