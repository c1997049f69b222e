//! Faults in which Redis loses nothing, so nothing may be evicted again.

use std::time::Duration;

use cache_runtime::CacheRuntime;
use cache_tests::{builder, connect};
use futures_util::future::join_all;
use testkit::{Links, Redis, eventually};

use crate::fixtures::*;

const ENTRIES: u32 = 2_000;

/// Fills one cache after a clear, one after evictions, and one by puts.
async fn write(runtime: &CacheRuntime) {
    runtime.cache("cleared").clear().await.unwrap();
    evict(&runtime.cache("evicted"), 0..ENTRIES).await;
    loads(&runtime.cache("cleared"), 0..ENTRIES, 1).await;
    loads(&runtime.cache("evicted"), 0..ENTRIES, 1).await;
    let cache = &runtime.cache("put");
    join_all((0..ENTRIES).map(|id| async move { cache.put(key(id), &1_u32).await.unwrap() })).await;
}

async fn assert_nothing_deleted(runtime: &CacheRuntime, redis: &Redis) {
    marked(runtime, redis).await;
    for cache in ["cleared", "evicted", "put"] {
        let left: Vec<String> = redis.query(("KEYS", format!("cache:{cache}:*")));
        assert_eq!(left.len(), ENTRIES as usize, "{cache}");
    }
}

#[tokio::test]
async fn a_stall_deletes_no_good_entry() {
    let redis = Redis::start();
    let runtime = builder(redis.url()).timeout(Duration::from_secs(4)).connect().await.unwrap();
    write(&runtime).await;
    redis.freeze();
    eventually("the breaker to open", async || !runtime.health().unreachable.is_empty()).await;
    redis.thaw();
    assert_nothing_deleted(&runtime, &redis).await;
}

#[tokio::test]
async fn lost_connections_delete_no_good_entry() {
    let (redis, proxy, runtime) = behind_proxy().await;
    write(&runtime).await;
    redis.reset_command_counts();
    for links in [Links::All, Links::Subscribers, Links::Data] {
        proxy.cut(links);
        assert_nothing_deleted(&runtime, &redis).await;
    }
    assert_eq!(redis.command_count("scan"), 0);
}

#[tokio::test]
async fn a_cut_before_the_marker_is_written_deletes_no_good_entry() {
    let (redis, proxy, runtime) = behind_proxy().await;
    let marker_write = proxy.hold_next_request("#marker");
    write(&runtime).await;
    marker_write.caught().await;
    proxy.cut(Links::All);
    assert_nothing_deleted(&runtime, &redis).await;
}

#[tokio::test]
async fn a_restart_with_all_data_deletes_no_good_entry() {
    let redis = Redis::start();
    let runtime = connect(redis.url()).await;
    write(&runtime).await;
    let _ = redis.try_query::<()>(("SHUTDOWN", "SAVE"));
    restart_from_snapshot(&redis).await;
    assert_nothing_deleted(&runtime, &redis).await;
}

#[tokio::test]
async fn a_snapshot_just_before_the_marker_is_written_keeps_its_puts() {
    let (redis, proxy, runtime) = behind_proxy().await;
    marked(&runtime, &redis).await;
    let marker_write = proxy.hold_next_request("#marker");
    runtime.cache("books").put(key(1), &1_u32).await.unwrap();
    marker_write.caught().await;
    redis.run("SAVE");
    marker_write.release();
    marked(&runtime, &redis).await;
    restart_from_snapshot(&redis).await;
    marked(&runtime, &redis).await;
    assert!(has(&redis, "cache:books:1"));
}

#[tokio::test]
async fn a_marker_that_redis_removed_deletes_no_good_entry() {
    let (redis, proxy, runtime) = behind_proxy().await;
    write(&runtime).await;
    marked(&runtime, &redis).await;

    redis.reset_command_counts();
    redis.run(("DEL", markers(&redis)));
    eventually("traffic to bring the marker back", async || {
        read(&runtime.cache("put"), 0, 2).await == 1 && markers(&redis).len() == 1
    })
    .await;
    assert_nothing_deleted(&runtime, &redis).await;
    assert_eq!(redis.command_count("scan"), 0);

    // Now it could also be a restart from an old snapshot, which only the entries can tell.
    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    redis.run(("DEL", markers(&redis)));
    proxy.refuse_connections(false);
    assert_nothing_deleted(&runtime, &redis).await;

    redis.reset_command_counts();
    proxy.cut(Links::All);
    assert_nothing_deleted(&runtime, &redis).await;
    assert_eq!(redis.command_count("scan"), 0);
}

#[tokio::test]
async fn an_eviction_does_not_wait_for_the_marker() {
    let (redis, proxy, runtime) = behind_proxy().await;
    let books = runtime.cache("books");
    marked(&runtime, &redis).await;

    let marker_write = proxy.hold_next_request("#marker");
    let before = runtime.stats().round_trips;
    evict(&books, 0..1).await;
    marker_write.caught().await;
    evict(&books, 1..2).await;
    assert_eq!(runtime.stats().round_trips - before, 2);
}

#[tokio::test]
async fn only_a_process_that_evicts_has_a_marker_and_an_idle_one_does_not_write_it() {
    let redis = Redis::start();
    let (reader, writer) = (connect(redis.url()).await, connect(redis.url()).await);
    loads(&reader.cache("books"), 0..10, 1).await;
    marked(&writer, &redis).await;
    let [marker] = &markers(&redis)[..] else { panic!("{:?}", markers(&redis)) };
    assert!(redis.query::<i64>(("TTL", marker)) > 0);

    redis.reset_command_counts();
    idle(&redis, 3).await;
    let mut commands = redis.command_counts();
    commands.retain(|name, _| !["ping", "time"].contains(&name.as_str()));
    assert!(commands.is_empty(), "{commands:?}");
}
