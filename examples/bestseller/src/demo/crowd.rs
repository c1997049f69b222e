//! A crowd of callers that want the first page of bestsellers at once, and three ways to serve them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cache_runtime::{Entry, cache_entry, cache_key};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::shop::{Bestseller, Page, Query, Shop, ShopError, caches};

/// The approaches without the attribute would take minutes to serve a large crowd.
pub const CUT_OFF: Duration = Duration::from_secs(5);

/// How the reads without the attribute went. The runtime counts no outcome for a plain `get`.
pub static PLAIN_HITS: AtomicU64 = AtomicU64::new(0);
pub static PLAIN_MISSES: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Approach {
    /// Read the cache. On a miss, query and store.
    CacheAside,
    /// The same, with the query under a lock but no second look at the cache.
    LockOnly,
    /// `#[distributed_cacheable]`.
    Attribute,
}

/// What a crowd cost.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub callers: u32,
    /// Times that the ranking query ran.
    pub loads: u64,
    /// Callers that failed, or were cut off.
    pub errors: u32,
}

impl Approach {
    pub fn label(self) -> &'static str {
        match self {
            Self::CacheAside => "plain cache-aside",
            Self::LockOnly => "lock, no second check",
            Self::Attribute => "#[distributed_cacheable]",
        }
    }

    /// Makes the key cold.
    pub async fn evict(self, shop: &Shop) {
        // While the link is cut the eviction is queued, and every call misses anyway.
        let _ = shop.cache.evict(self.entry()).await;
    }

    pub async fn stampede(self, shop: &Shop, callers: u32) -> Tally {
        let loads_before = shop.database.count(Query::Bestsellers);
        let mut crowd: JoinSet<_> = (0..callers).map(|_| self.call(shop.clone())).collect();
        let mut served = 0;
        let serve_all = async {
            while let Some(answer) = crowd.join_next().await {
                served += u32::from(matches!(answer, Ok(Ok(_))));
            }
        };
        match self {
            // It has its own bound, `wait`.
            Self::Attribute => serve_all.await,
            Self::CacheAside | Self::LockOnly => tokio::time::timeout(CUT_OFF, serve_all).await.unwrap_or(()),
        }
        crowd.shutdown().await;
        Tally {
            callers,
            loads: shop.database.count(Query::Bestsellers) - loads_before,
            errors: callers - served,
        }
    }

    async fn call(self, shop: Shop) -> Result<Vec<Bestseller>, ShopError> {
        if let Self::Attribute = self {
            return shop.best_sellers(Page::default()).await;
        }
        if let Ok(Some(ranking)) = shop.cache.get(self.entry()).await {
            PLAIN_HITS.fetch_add(1, Ordering::Relaxed);
            return Ok(ranking);
        }
        PLAIN_MISSES.fetch_add(1, Ordering::Relaxed);
        let _lock = match self {
            Self::LockOnly => Some(shop.cache.lock(cache_key!("demo.ranking")).acquire().await?),
            _ => None,
        };
        let ranking = shop.query_best_sellers(Page::default()).await?;
        // A failed store is no reason to fail the caller.
        let _ = shop.cache.put(self.entry(), &ranking).await;
        Ok(ranking)
    }

    fn entry(self) -> Entry<Vec<Bestseller>> {
        match self {
            Self::CacheAside => cache_aside_ranking(),
            Self::LockOnly => lock_only_ranking(),
            Self::Attribute => caches::ranking(Page::default()),
        }
    }
}

#[cache_entry(cache = "demo.cacheAside", key = "ranking")]
fn cache_aside_ranking() -> Entry<Vec<Bestseller>>;

#[cache_entry(cache = "demo.lockOnly", key = "ranking")]
fn lock_only_ranking() -> Entry<Vec<Bestseller>>;
