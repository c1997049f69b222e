//! Evictions that wait for Redis.

use std::ops::Range;

use cache_runtime::{CacheError, CacheRuntime, Settings, cache_key};
use cache_tests::connect;
use futures_util::future::join_all;
use testkit::{Redis, soon};

use crate::fixtures::*;

async fn evict_tags(runtime: &CacheRuntime, ids: Range<u32>) -> usize {
    let results = join_all(ids.map(|id| runtime.evict_tag(cache_key!("tag{id}")))).await;
    results.iter().filter(|result| matches!(result, Err(CacheError::EvictionQueued { .. }))).count()
}

/// The versions of entries with an earlier tag, a queued one, and one that nobody evicts.
async fn versions(runtime: &CacheRuntime, version: u32) -> Vec<u32> {
    let read =
        |id| async move { read(&runtime.cache("books").tags([cache_key!("tag{id}")]), id, version).await };
    join_all([0, 6_000, 12_000].map(read)).await
}

#[tokio::test]
async fn queued_tags_under_the_limit_void_only_those_named() {
    for (is_snapshot_old, expected) in [(false, [1, 2, 1]), (true, [2, 2, 1])] {
        let redis = Redis::start();
        let runtime = connect(redis.url()).await;
        versions(&runtime, 1).await;
        marked(&runtime, &redis).await;
        redis.run("SAVE");
        assert_eq!(evict_tags(&runtime, 0..6_000).await, 0);
        marked(&runtime, &redis).await;
        versions(&runtime, 1).await;

        if !is_snapshot_old {
            redis.run("SAVE");
        }
        crash(&redis).await;
        assert_eq!(evict_tags(&runtime, 6_000..12_000).await, 6_000);
        redis.restart_with_data();
        marked(&runtime, &redis).await;
        assert_eq!(versions(&runtime, 2).await, expected);
    }
}

#[tokio::test]
async fn a_full_queue_clears_only_the_cache_that_filled_it() {
    let (redis, mut settings) = (Redis::start(), Settings::default());
    settings.max_queued_evictions = 10;
    let builder = CacheRuntime::builder().settings(settings).url(redis.url());
    let runtime = builder.timeout(std::time::Duration::from_secs(30)).connect().await.unwrap();
    versions(&runtime, 1).await;
    loads(&runtime.cache("rows"), 0..20, 1).await;
    redis.stop();

    assert_eq!(evict_tags(&runtime, 0..1).await, 1);
    for id in 0..15 {
        runtime.cache("rows").evict(key(id)).await.unwrap_err();
    }
    redis.restart_with_data();
    healthy(&runtime).await;
    assert_eq!(versions(&runtime, 2).await, [2, 1, 1]);
    assert_eq!(loads(&runtime.cache("rows"), 0..20, 2).await, 20);
}

#[tokio::test]
async fn a_queued_eviction_holds_up_only_the_readers_of_its_key_and_they_share_it() {
    let (redis, proxy, runtime) = behind_proxy().await;
    let books = runtime.cache("books");
    loads(&books, 0..100, 1).await;

    redis.reset_command_counts();
    let retry = proxy.hold_next_request("cache:books:0");
    let eviction = cache_runtime::transaction_scope(async {
        books.evict(key(0)).await.unwrap();
        std::future::pending::<()>().await;
    });
    assert!(futures_util::FutureExt::now_or_never(eviction).is_none());
    retry.caught().await;
    assert_eq!(runtime.health().queued_evictions, 1);
    assert_eq!(soon("the other keys", loads(&books, 1..100, 2)).await, 0);

    let readers = join_all((0..50).map(|_| read(&books, 0, 2)));
    let (versions, ()) = tokio::join!(biased; readers, async { retry.release() });
    assert_eq!((versions, redis.command_count("unlink")), (vec![2; 50], 1));
}
