//! The macros in a crate of the 2021 edition that renames the dependency.
#![cfg(test)]
#![warn(clippy::pedantic)]

use std::collections::HashMap;
use std::io::Result;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;

use caching::{
    cache_entry, cache_evict, cache_key, cache_put, distributed_cacheable, distributed_cacheable_batch,
    distributed_lock, CacheRuntime, Entry,
};

#[derive(Clone, Default)]
struct Stock {
    queries: Arc<AtomicU64>,
}

#[cache_entry(crate = caching, cache = "stock")]
fn level(name: &str) -> Entry<u64>;

impl Stock {
    fn query(&self) -> u64 {
        self.queries.fetch_add(1, Ordering::Relaxed) + 1
    }

    #[distributed_cacheable(crate = caching, cache = "stock", key = "{name}", skip(self), stale_while_revalidate = 1m)]
    async fn one(&self, name: &str) -> Result<u64> {
        assert!(!name.is_empty());
        Ok(self.query())
    }

    #[distributed_cacheable_batch(crate = caching, entry = level(name), each(name in names), skip(self))]
    async fn many(&self, names: &[&str]) -> Result<HashMap<String, u64>> {
        Ok(names.iter().map(|&name| (name.to_owned(), self.query())).collect())
    }
}

#[async_trait::async_trait]
trait Restock {
    async fn restock(&mut self, name: &str, from: String, level: u64) -> Result<u64>;
}

#[async_trait::async_trait]
impl Restock for Stock {
    #[distributed_lock(crate = caching, key = "restock:{name}")]
    #[cache_put(crate = caching, cache = "stock", key = "{name}")]
    #[cache_evict(crate = caching, cache = "stock", key = "{from}")]
    async fn restock(&mut self, name: &str, from: String, level: u64) -> Result<u64> {
        assert_ne!(name, from);
        Ok(level)
    }
}

#[tokio::test]
async fn every_macro_works() -> Result<()> {
    caching::check().unwrap();
    let runtime = CacheRuntime::in_memory();
    let _installed = runtime.install_for_thread();
    let mut stock = Stock::default();

    assert_eq!([stock.one("pens").await?, stock.one("pens").await?], [1, 1]);
    assert_eq!(stock.many(&["pens", "ink"]).await?, [("pens".into(), 1), ("ink".into(), 2)].into());
    stock.restock("pens", "ink".into(), 50).await?;
    assert_eq!([stock.one("pens").await?, stock.one("ink").await?], [50, 3]);

    let name = "pens";
    runtime.cache("stock").evict(cache_key!("{name}")).await?;
    assert_eq!(stock.one(name).await?, 4);
    Ok(())
}
