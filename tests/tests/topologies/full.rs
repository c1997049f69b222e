use cache_runtime::{Cache, CacheError, cache_key};
use futures_util::future::join_all;
use testkit::Redis;

use crate::fixtures::*;

const IDS: u32 = 120;
const ROOM: u64 = 1024 * 1024;

fn text(id: u32, version: u32) -> String {
    format!("{id:>4}@{version:<5}").repeat(2000)
}

async fn assert_all_at(texts: &Cache, version: u32) {
    for first in (0..IDS).step_by(4) {
        join_all((first..first + 4).map(async |id| {
            let load = || async { Ok::<_, CacheError>(text(id, version)) };
            let found = texts.get_or_load(cache_key!("{id}"), load).await.unwrap();
            assert!(found == text(id, version), "text {id} is not at version {version}");
        }))
        .await;
    }
}

/// Stores more than twice what fits.
async fn assert_right_when_full(policy: &str, was_full: impl Fn(&Redis, &Cache) -> bool) {
    let server = Redis::start_with(&["--maxmemory-policy", policy]);
    let runtime = connect(server.url()).await;
    server.run(("CONFIG", "SET", "maxmemory", server.info::<u64>("used_memory").unwrap() + ROOM));
    let texts = runtime.cache("texts").tags([cache_key!("shelf")]);
    assert_all_at(&texts, 1).await;

    runtime.evict_tag(cache_key!("shelf")).await.unwrap();
    assert_all_at(&texts, 2).await;
    for id in 0..IDS {
        texts.put(cache_key!("{id}"), &text(id, 3)).await.unwrap();
    }
    assert_all_at(&texts, 3).await;
    texts.evict_many((0..IDS).map(|id| cache_key!("{id}"))).await.unwrap();
    assert_all_at(&texts, 4).await;
    assert!(was_full(&server, &texts));
    assert!(runtime.health().unreachable.is_empty());

    texts.clear().await.unwrap();
    recovered(&runtime).await;
    assert_caching_resumes(&runtime.cache("books"), 1, 1).await;
}

fn has_evicted(server: &Redis) -> bool {
    server.info::<u64>("evicted_keys").unwrap() > 0
}

#[tokio::test]
async fn noeviction() {
    assert_right_when_full("noeviction", |_, texts| {
        texts.stats().store_failures + texts.stats().unlocked_loads > 0
    })
    .await;
}

#[tokio::test]
async fn allkeys_lru() {
    assert_right_when_full("allkeys-lru", |server, _| has_evicted(server)).await;
}

#[tokio::test]
async fn volatile_lru() {
    assert_right_when_full("volatile-lru", |server, _| has_evicted(server)).await;
}

#[tokio::test]
async fn noeviction_holds_its_limit_when_misses_and_evictions_travel_together() {
    let server = Redis::start_with(&["--maxmemory-policy", "noeviction"]);
    let texts = connect(server.url()).await.cache("texts");
    server.run(("CONFIG", "SET", "maxmemory", server.info::<u64>("used_memory").unwrap() + ROOM));
    let loads = join_all((0..16).map(async |worker| {
        for id in (worker..1600).step_by(16) {
            let load = || async { Ok::<_, CacheError>(text(id, 1)) };
            texts.get_or_load(cache_key!("{id}"), load).await.unwrap();
        }
    }));
    let evictions = join_all((0..4).map(async |_| {
        loop {
            texts.evict(cache_key!("absent")).await.unwrap();
        }
    }));
    // Polled first, the evictions lead each script call.
    tokio::select! {
        biased;
        _ = evictions => {}
        _ = loads => {}
    }
    let keys: Vec<String> = server.query(("KEYS", "*"));
    let stored: u64 = keys.iter().map(|key| server.query::<u64>(("STRLEN", key))).sum();
    assert!(stored < 2 * ROOM, "{stored} bytes");
}
