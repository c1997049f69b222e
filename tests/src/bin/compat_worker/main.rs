//! `compat_worker REDIS_URL`: answers each line of input with a line of output.
//!
//! It is built twice: against today's library, and against the released one by `tests/build-released-worker`.
//! So it may use only what both have.

mod entries;
mod functions;
mod keys;

use std::error::Error;
use std::time::Duration;

use cache_runtime::outbox::Outbox;
use cache_runtime::{CacheRuntime, cache_key, force_refresh, with_outcome};
use sqlx::{PgPool, Postgres};
use tokio::io::{AsyncBufReadExt, BufReader};

type Answer = Result<String, Box<dyn Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::args().nth(1).ok_or("expected a Redis URL")?;
    let runtime = CacheRuntime::builder().url(url).timeout(Duration::from_secs(60)).connect().await?;
    runtime.install()?;
    println!("ready");

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let runtime = runtime.clone();
        // A command may wait for a later one.
        tokio::spawn(async move {
            let answer = answer(runtime, &line).await;
            println!("{}", answer.unwrap_or_else(|error| format!("error: {error}")));
        });
    }
    runtime.shutdown().await;
    Ok(())
}

async fn answer(runtime: CacheRuntime, line: &str) -> Answer {
    match *line.split(' ').collect::<Vec<_>>() {
        ["entries"] => return Ok(entries::read_all().await.join("\t")),
        ["keys"] => return Ok(keys::render_all().join("\t")),
        ["get", function, id, fresh] => {
            let (value, outcome) = with_outcome(functions::get(function, id.parse()?, fresh)).await;
            return Ok(format!("{} {outcome}", value?));
        }
        ["refresh", function, id, fresh] => {
            _ = force_refresh(functions::get(function, id.parse()?, fresh)).await?
        }
        ["put", cache, id, value] => functions::put(cache, id.parse()?, value).await,
        ["evict", cache, id] => runtime.cache(cache).evict(cache_key!("{id}")).await?,
        ["evict-tag", id] => runtime.evict_tag(cache_key!("book:{id}")).await?,
        ["clear", cache] => runtime.cache(cache).clear().await?,
        ["lock", wait_seconds] => functions::exclusive(Duration::from_secs(wait_seconds.parse()?)).await?,
        ["finish"] => {
            functions::FINISH.notify_one();
            return std::future::pending().await;
        }
        ["commit", database] => commit(outbox(database, runtime).await?).await?,
        ["relay", database] => {
            let _relay = outbox(database, runtime).await?.spawn_relay();
            return std::future::pending().await;
        }
        _ => return Err(format!("unknown command: {line}").into()),
    }
    Ok("ok".into())
}

async fn outbox(database: &str, runtime: CacheRuntime) -> sqlx::Result<Outbox<Postgres>> {
    let outbox = Outbox::new(PgPool::connect(database).await?, runtime);
    outbox.migrate().await?;
    Ok(outbox)
}

/// One eviction of each kind, and a key that needs escaping.
async fn commit(outbox: Outbox<Postgres>) -> sqlx::Result<()> {
    let (mut tx, name) = (outbox.begin().await?, "O'Neil; é");
    tx.evict("plain", cache_key!("1"));
    tx.evict("plain", cache_key!("author's:{name}"));
    tx.evict("generic", cache_key!("1"));
    tx.evict_tag(cache_key!("book:1"));
    tx.clear("local");
    tx.commit().await
}
