//! Entries that are good before a fault, and must be the same after it.

use std::time::Duration;

use cache_runtime::{CacheError, CacheRuntime, cache_key, cache_put, distributed_cacheable};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::functions::{self, KEPT_IDS, Value};
use crate::history::{Event, now};

#[distributed_cacheable(cache = "stock", key = "{id}", tags = ["stock"], ttl = 1d)]
async fn item(id: u64) -> Result<Value, CacheError> {
    Ok(Value { id, loaded_at: now() })
}

#[cache_put(cache = "prices", key = "{id}", ttl = 1d)]
async fn set_price(id: u64) -> Value {
    Value { id, loaded_at: now() }
}

#[distributed_cacheable(cache = "prices", key = "{id}", ttl = 1d)]
async fn price(id: u64) -> Result<Value, CacheError> {
    Ok(Value { id, loaded_at: now() })
}

/// The value of each good entry, where it could be read.
#[derive(Default)]
pub struct Stock(Vec<Option<Value>>);

impl Stock {
    /// Writes in each way first, since a process that repeats its recent writes after a fault deletes entries.
    pub async fn renew(runtime: &CacheRuntime) -> Result<Self, CacheError> {
        runtime.cache("stock").clear().await?;
        runtime.cache("stock").evict(cache_key!("0")).await?;
        runtime.evict_tag(cache_key!("stock")).await?;
        join_all((0..KEPT_IDS).map(set_price)).await;
        Ok(Self::read().await)
    }

    async fn read() -> Self {
        let ids = Vec::from_iter(0..KEPT_IDS);
        let batch = functions::batch(&ids).await.unwrap_or_default();
        let entries = async |&id| {
            // All at once, these reads would hold up the traffic.
            sleep(Duration::from_millis(3 * id)).await;
            let (item, price, fast, slow, nested, spawned) = tokio::join!(
                item(id),
                price(id),
                functions::fast(id),
                functions::slow(id),
                functions::nested(id),
                functions::spawned(id)
            );
            [item.ok(), price.ok(), fast.ok(), slow.ok(), nested.ok(), Some(spawned), batch.get(&id).copied()]
        };
        Self(join_all(ids.iter().map(entries)).await.concat())
    }

    /// A lost entry has been loaded again, by the traffic or by this, and so has another time.
    pub async fn audit(&self) -> Event {
        let current = Self::read().await;
        let lost = self.0.iter().zip(&current.0).filter(|(before, after)| before != after).count();
        Event::Audit { at: now(), entries: self.0.len() as u64, lost: lost as u64 }
    }
}
