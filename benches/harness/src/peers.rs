//! The libraries from crates.io. For Redis hits their in-process tiers are off, and for local hits on.

use std::sync::Arc;
use std::time::Duration;

use amalgam::provider::{PostcardSerializer, RedisDistributedCache, RedisDistributedLocker};
use cached::{AsyncRedisCache, ConcurrentCachedAsync};
use cachekit::{CacheKit, CachekitError, cachekit};
use multi_tier_cache::{CacheStrategy, CacheSystem, CacheSystemBuilder, RedisCache, TierConfig};

use crate::by_hand;
use crate::load::Contender;
use crate::origin::{Book, Event, Page, Payload, Text, Value, load};

const TTL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    RedisOnly,
    Local,
}

/// Everything that reads this payload from Redis. The slower libraries run only on the first two.
pub async fn redis_readers(url: &str, payload: Payload) -> Vec<Contender> {
    use Tier::RedisOnly;
    match payload {
        Payload::Book => vec![
            by_hand::plain::<Book>(url).await,
            cached::<Book>(url, RedisOnly).await,
            kit_book(url, RedisOnly).await,
            amalgam::<Book>(url, RedisOnly).await,
            multi_tier::<Book>(url, RedisOnly).await,
        ],
        Payload::Page => vec![
            by_hand::plain::<Page>(url).await,
            cached::<Page>(url, RedisOnly).await,
            Contender::new("cachekit-rs", kit(url, RedisOnly).await, |kit, id| async move {
                page_by_kit(kit, id).await.unwrap().id()
            }),
            amalgam::<Page>(url, RedisOnly).await,
            multi_tier::<Page>(url, RedisOnly).await,
        ],
        Payload::Text(_) => vec![by_hand::plain::<Text>(url).await, cached::<Text>(url, RedisOnly).await],
        Payload::Event => vec![cached::<Event>(url, RedisOnly).await],
    }
}

/// Everything that takes a lock in Redis on a miss.
pub async fn lockers(url: &str) -> Vec<Contender> {
    vec![
        by_hand::polling(url).await,
        by_hand::in_turn(url).await,
        kit_book(url, Tier::Local).await,
        amalgam::<Book>(url, Tier::Local).await,
    ]
}

/// Libraries that fill a miss with no lock in Redis.
pub async fn lock_free(url: &str) -> Vec<Contender> {
    let mut peers =
        vec![cached::<Book>(url, Tier::RedisOnly).await, multi_tier::<Book>(url, Tier::Local).await];
    peers.iter_mut().for_each(|peer| peer.name += " (no lock)");
    peers
}

pub async fn local_readers(url: &str) -> Vec<Contender> {
    vec![
        moka(),
        cached::<Book>(url, Tier::Local).await,
        kit_book(url, Tier::Local).await,
        amalgam::<Book>(url, Tier::Local).await,
        multi_tier::<Book>(url, Tier::Local).await,
    ]
}

pub fn moka() -> Contender {
    let cache = moka::future::Cache::<u64, Book>::builder().max_capacity(100_000).time_to_live(TTL).build();
    Contender::new("moka", cache, |cache, id| async move {
        // `get` is faster on a hit than `get_with` alone.
        match cache.get(&id).await {
            Some(book) => book.id(),
            None => cache.get_with(id, load(id)).await.id(),
        }
    })
}

/// What its macro expands to, but without the static, so that it can be made again.
async fn cached<V: Value>(url: &str, tier: Tier) -> Contender {
    let (name, url) = match tier {
        Tier::RedisOnly => ("cached", url.to_owned()),
        Tier::Local => ("cached, client-side", format!("{url}?protocol=resp3")),
    };
    let builder = AsyncRedisCache::<u64, V>::builder("bench").ttl(TTL).connection_string(&url);
    let cache = builder.client_side_caching(tier == Tier::Local).build().await.unwrap();
    Contender::new(name, cache, |cache, id| async move {
        if let Some(value) = cache.async_cache_get(&id).await.unwrap() {
            return value.id();
        }
        cache.async_cache_set(id, load(id).await).await.unwrap();
        id
    })
}

async fn kit(url: &str, tier: Tier) -> CacheKit {
    let builder = CacheKit::minimal(url).await.unwrap();
    if tier == Tier::Local { builder.l1_capacity(100_000) } else { builder.no_l1() }.build().unwrap()
}

#[cachekit(client = kit, ttl = 600, interop = "book", namespace = "bench")]
async fn book_by_kit(kit: &CacheKit, id: u64) -> Result<Book, CachekitError> {
    Ok(load(id).await)
}

#[cachekit(client = kit, ttl = 600, interop = "page", namespace = "bench")]
async fn page_by_kit(kit: &CacheKit, id: u64) -> Result<Page, CachekitError> {
    Ok(load(id).await)
}

async fn kit_book(url: &str, tier: Tier) -> Contender {
    Contender::new("cachekit-rs", kit(url, tier).await, |kit, id| async move {
        book_by_kit(kit, id).await.unwrap().id()
    })
}

async fn amalgam<V: Value>(url: &str, tier: Tier) -> Contender {
    let skip_memory = tier == Tier::RedisOnly;
    let cache = amalgam::Cache::<V>::builder()
        .distributed(Arc::new(RedisDistributedCache::connect(url.to_owned()).await.unwrap()))
        .distributed_locker(Arc::new(RedisDistributedLocker::connect(url.to_owned()).await.unwrap()))
        .serializer(Arc::new(PostcardSerializer))
        .default_options(amalgam::EntryOptions::new(TTL).with_skip_memory(skip_memory, skip_memory))
        .disable_tagging(true)
        .try_build()
        .unwrap();
    Contender::new("amalgam-cache", cache, |cache, id| async move {
        let factory = amalgam::source::factory(move |context| async move {
            Ok::<_, amalgam::FactoryError>(context.value(load::<V>(id).await))
        });
        cache.get_or_set(&id.to_string(), factory).await.unwrap().id()
    })
}

async fn multi_tier<V: Value>(url: &str, tier: Tier) -> Contender {
    let system = match tier {
        Tier::Local => CacheSystem::with_redis_url(url).await.unwrap(),
        Tier::RedisOnly => {
            let redis = Arc::new(RedisCache::with_url(url).await.unwrap());
            CacheSystemBuilder::new().with_tier(redis, TierConfig::as_l2()).build().await.unwrap()
        }
    };
    Contender::new("multi-tier-cache", system, |system, id| async move {
        let (key, body) = (format!("tier:{id}"), || async move { Ok(load::<V>(id).await) });
        system
            .cache_manager()
            .get_or_compute_typed(&key, CacheStrategy::Custom(TTL), body)
            .await
            .unwrap()
            .id()
    })
}
