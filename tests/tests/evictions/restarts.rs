//! One server that comes back without its latest writes.

use cache_runtime::{CacheRuntime, cache_key};
use cache_tests::connect;
use testkit::{Links, Proxy, Redis};

use crate::fixtures::*;

const CACHES: [&str; 4] = ["evicted", "put", "cleared", "tagged"];

async fn versions(runtime: &CacheRuntime, version: u32) -> Vec<u32> {
    let mut versions = Vec::new();
    for name in CACHES.into_iter().chain(["bystander"]) {
        versions.push(read(&runtime.cache(name).tags([cache_key!("{name}")]), 1, version).await);
    }
    versions
}

/// Changes the entry of each of `CACHES`, in the way that it names.
async fn change(runtime: &CacheRuntime) {
    evict(&runtime.cache("evicted"), 1..2).await;
    runtime.cache("put").tags([cache_key!("put")]).put(key(1), &2_u32).await.unwrap();
    runtime.cache("cleared").clear().await.unwrap();
    runtime.evict_tag(cache_key!("tagged")).await.unwrap();
}

/// The runtime makes no call until the old values are gone.
async fn assert_repeated(runtime: &CacheRuntime, redis: &Redis) {
    for key in ["cache:evicted:1", "cache:put:1", "cache:cleared:1", "cache:#tag:tagged"] {
        until_gone(redis, key).await;
    }
    marked(runtime, redis).await;
    assert_eq!(versions(runtime, 3).await, [3, 3, 3, 3, 1]);
}

#[tokio::test]
async fn an_old_snapshot_brings_no_value_back_however_late_or_often() {
    let redis = Redis::start();
    let runtime = connect(redis.url()).await;
    runtime.cache("bystander").clear().await.unwrap();
    versions(&runtime, 1).await;
    marked(&runtime, &redis).await;
    redis.run("SAVE");
    change(&runtime).await;
    idle(&redis, 11).await;
    for _ in 0..2 {
        restart_from_snapshot(&redis).await;
        assert_repeated(&runtime, &redis).await;
    }
}

#[tokio::test]
async fn a_snapshot_from_before_the_marker_brings_no_value_back() {
    let redis = Redis::start();
    let runtime = connect(redis.url()).await;
    versions(&runtime, 1).await;
    redis.run("SAVE");
    change(&runtime).await;
    marked(&runtime, &redis).await;
    restart_from_snapshot(&redis).await;
    assert_repeated(&runtime, &redis).await;
}

#[tokio::test]
async fn a_crash_before_the_marker_is_written_brings_no_value_back() {
    let (redis, proxy, runtime) = behind_proxy().await;
    versions(&runtime, 1).await;
    marked(&runtime, &redis).await;
    redis.run("SAVE");
    let marker_write = proxy.hold_next_request("#marker");
    change(&runtime).await;
    marker_write.caught().await;
    restart_from_snapshot(&redis).await;
    proxy.cut(Links::All);
    assert_repeated(&runtime, &redis).await;
}

#[tokio::test]
async fn a_restart_that_opens_no_breaker_brings_no_value_back() {
    let [old, new] = [Redis::start(), Redis::start()];
    new.follow(&old);
    let proxy = Proxy::start(old.port());
    let runtime = connect(proxy.url()).await;
    versions(&runtime, 1).await;
    marked(&runtime, &old).await;
    new.catch_up_with(&old).await;
    new.run(("REPLICAOF", "NO", "ONE"));
    change(&runtime).await;
    marked(&runtime, &old).await;

    // Not even the subscription sees it happen.
    proxy.retarget(new.port());
    proxy.cut(Links::Data);
    assert_repeated(&runtime, &new).await;
}

#[tokio::test]
async fn a_value_that_was_loaded_from_a_revived_one_goes_too() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (writer, reader) = (connect(proxy.url()).await, connect(redis.url()).await);
    read(&reader.cache("inner"), 1, 1).await;
    marked(&writer, &redis).await;
    redis.run("SAVE");
    evict(&writer.cache("inner"), 1..2).await;
    evict(&writer.cache("outer"), 1..2).await;
    marked(&writer, &redis).await;

    proxy.refuse_connections(true);
    restart_from_snapshot(&redis).await;
    until_written(&reader).await;
    let revived = read(&reader.cache("inner"), 1, 2).await;
    assert_eq!((revived, read(&reader.cache("outer"), 1, revived).await), (1, 1));
    assert!(has(&redis, "cache:outer:1"));
    proxy.refuse_connections(false);
    until_gone(&redis, "cache:outer:1").await;
}

/// The runtime may notice a restart only now.
async fn until_written(runtime: &CacheRuntime) {
    let cache = runtime.cache("probe");
    testkit::eventually("a hit", async || read(&cache, 1, 1).await + read(&cache, 1, 2).await == 2).await;
}

#[tokio::test]
async fn beyond_the_log_the_caches_that_were_evicted_from_are_cleared() {
    let redis = Redis::start();
    let runtime = connect(redis.url()).await;
    let (books, authors) = (runtime.cache("books"), runtime.cache("authors"));
    evict(&authors, 0..1).await;
    loads(&books, 0..1, 1).await;
    loads(&authors, 0..1, 1).await;
    marked(&runtime, &redis).await;
    redis.run("SAVE");
    evict(&books, 0..20_000).await;
    marked(&runtime, &redis).await;

    restart_from_snapshot(&redis).await;
    until_gone(&redis, "cache:books:0").await;
    marked(&runtime, &redis).await;
    assert!(has(&redis, "cache:authors:0"));
}

#[tokio::test]
async fn after_an_empty_restart_new_entries_stay() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (writer, reader) = (connect(proxy.url()).await, connect(redis.url()).await);
    change(&writer).await;
    marked(&writer, &redis).await;

    proxy.refuse_connections(true);
    redis.restart();
    until_written(&reader).await;
    versions(&reader, 2).await;
    proxy.refuse_connections(false);
    marked(&writer, &redis).await;
    assert_eq!(versions(&reader, 3).await, [2; 5]);
}
