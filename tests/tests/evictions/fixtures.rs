use std::ops::Range;

use cache_runtime::{Cache, CacheError, CacheRuntime, Key, cache_key};
use cache_tests::connect;
use futures_util::future::join_all;
use testkit::{Cluster, Proxy, Redis, eventually};

pub async fn behind_proxy() -> (Redis, Proxy, CacheRuntime) {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let runtime = connect(proxy.url()).await;
    (redis, proxy, runtime)
}

pub fn key(id: u32) -> Key {
    cache_key!("{id}")
}

/// What a caller gets while the row is at `version`.
pub async fn read(cache: &Cache, id: u32, version: u32) -> u32 {
    cache.get_or_load(key(id), || async { Ok::<_, CacheError>(version) }).await.unwrap()
}

/// Reads rows that are at `version`, and counts the callers that get it: those whose entry was gone.
pub async fn loads(cache: &Cache, ids: Range<u32>, version: u32) -> usize {
    let versions = join_all(ids.map(|id| read(cache, id, version))).await;
    versions.into_iter().filter(|&found| found == version).count()
}

pub async fn evict(cache: &Cache, ids: Range<u32>) {
    join_all(ids.map(|id| async move { cache.evict(key(id)).await.unwrap() })).await;
}

pub async fn healthy(runtime: &CacheRuntime) {
    eventually("a healthy runtime", async || runtime.health().is_healthy()).await;
}

pub fn has(server: &Redis, key: &str) -> bool {
    // A promotion disconnects the server's clients, and so may fail a look.
    server.try_query(("EXISTS", key)).unwrap_or(true)
}

pub async fn until_gone(server: &Redis, key: &str) {
    eventually("the eviction to be repeated", async || !has(server, key)).await;
}

pub fn markers(server: &Redis) -> Vec<String> {
    server.try_query(("KEYS", "cache:#marker:*")).unwrap_or_default()
}

/// The ids whose entries in this cache are on one shard.
pub fn ids_on<'a>(cluster: &'a Cluster, shard: &'a Redis, cache: &'a str) -> impl Iterator<Item = u32> + 'a {
    (0..).filter(move |id| cluster.owner(format!("cache:{cache}:{id}")) == shard)
}

/// Returns once the runtime's marker on this server covers all its evictions, and any repeats are done.
pub async fn marked(runtime: &CacheRuntime, server: &Redis) {
    marked_by(runtime, server, 0).await;
}

pub async fn marked_on_shard(runtime: &CacheRuntime, cluster: &Cluster, shard: &Redis) {
    marked_by(runtime, shard, ids_on(cluster, shard, "unused").next().unwrap()).await;
}

async fn marked_by(runtime: &CacheRuntime, server: &Redis, id: u32) {
    let position =
        || markers(server).iter().filter_map(|key| server.try_query::<u64>(("GET", key)).ok()).max();
    // The first advance may be a write that was on its way already.
    for _ in 0..2 {
        let before = position();
        eventually("an eviction", async || runtime.cache("unused").evict(key(id)).await.is_ok()).await;
        eventually("the marker to advance", async || position() > before).await;
        healthy(runtime).await;
    }
}

/// Ends the server, and keeps the snapshot of its last `SAVE`.
pub async fn crash(server: &Redis) {
    let _ = server.try_query::<()>(("SHUTDOWN", "NOSAVE"));
    eventually("the server to exit", async || !server.is_up()).await;
}

pub async fn restart_from_snapshot(server: &Redis) {
    crash(server).await;
    server.restart_with_data();
}

/// Lets `seconds` pass by the runtime's own heartbeats, for what must not happen meanwhile.
pub async fn idle(server: &Redis, seconds: u64) {
    let beats = || server.command_count("ping") + server.command_count("time");
    let (before, started) = (beats(), std::time::Instant::now());
    eventually("heartbeats", async || started.elapsed().as_secs() >= seconds && beats() >= before + seconds)
        .await;
}
