//! The application: `caches` says what is stored, `catalog` reads, `sales` writes, `reviews` makes the costly call,
//! and `http` serves them.

pub mod caches;
mod catalog;
mod database;
mod error;
mod http;
mod reviews;
mod sales;
mod summarizer;

use std::time::Duration;

use cache_runtime::CacheRuntime;
use cache_runtime::outbox::Outbox;
use sqlx::Sqlite;

pub use self::catalog::{Bestseller, Page};
pub use self::database::{Database, Query};
pub use self::error::ShopError;
pub use self::http::{check, routes};
pub use self::summarizer::{Summarizer, SummaryOptions};

pub type BookId = u32;

/// What every request shares. It is cheap to clone.
#[derive(Clone)]
pub struct Shop {
    pub database: Database,
    pub cache: CacheRuntime,
    pub outbox: Outbox<Sqlite>,
    summarizer: Summarizer,
}

impl Shop {
    pub async fn new(database: Database, cache: CacheRuntime, summarizer: Summarizer) -> sqlx::Result<Self> {
        let outbox = Outbox::new(database.pool().clone(), cache.clone());
        outbox.migrate().await?;
        Ok(Self { database, cache, outbox, summarizer })
    }
}

/// Makes the runtime that the attributes use: on Redis, or with no URL in this process's memory.
pub async fn install_cache(
    redis_url: Option<&str>,
    timeout: Duration,
    database: &Database,
) -> anyhow::Result<CacheRuntime> {
    let builder = CacheRuntime::builder().namespace(database.cache_namespace()).timeout(timeout);
    let runtime = match redis_url {
        Some(url) => builder.url(url).connect().await?,
        None => builder.in_memory()?,
    };
    runtime.install()?;
    Ok(runtime)
}
