//! Callers that disagree on a key's type, version or tags keep their entries side by side.

use std::collections::HashMap;

use cache_runtime::{
    CacheRuntime, Outcome, cache_key, cache_put, distributed_cacheable, distributed_cacheable_batch,
    force_refresh, with_outcome,
};
use cache_tests::{Db, Fleet, connect, on_both_stores};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use testkit::{Cluster, Redis, eventually};

on_both_stores!(
    reads_split_between_two_types_cost_each_type_one_load_a_key,
    simultaneous_misses_of_two_types_cost_two_loads,
    four_versions_each_keep_an_entry,
    whatever_evicts_or_replaces_the_key_reaches_its_variant,
    a_tag_reaches_only_the_entries_that_name_it,
    an_evicted_tag_leaves_no_variant,
    a_batch_and_a_read_by_hand_find_the_variant,
    a_local_copy_of_a_variant_is_evicted_with_the_key,
    a_generic_function_has_variants_too,
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Old {
    version: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct New {
    version: u64,
    note: String,
}

#[distributed_cacheable(cache = "books", key = "{id}", skip(db), wait = 50s, lease = 2m)]
async fn old(db: Db, id: u64) -> Old {
    Old { version: db.read().await }
}

#[distributed_cacheable(cache = "books", key = "{id}", skip(db), wait = 50s, lease = 2m)]
async fn new(db: Db, id: u64) -> New {
    New { version: db.read().await, note: String::new() }
}

#[distributed_cacheable(cache = "books", key = "1", skip(db, tag), tags = ["{tag}"])]
async fn tagged(db: Db, tag: &str) -> u64 {
    db.read().await
}

async fn reads_split_between_two_types_cost_each_type_one_load_a_key(fleet: Fleet) {
    let db = Db::default();
    for id in (0..10).cycle().take(1000) {
        old(db, id).await;
        fleet.there.scope(new(db, id)).await;
    }
    assert_eq!(db.loads(), 20);
}

async fn simultaneous_misses_of_two_types_cost_two_loads(fleet: Fleet) {
    let db = Db::default();
    let first = db.pause(old(db, 1)).await;
    let (olds, news) = (fleet.start(50, |_| old(db, 1)).await, fleet.start(50, |_| new(db, 1)).await);
    first.finish().await;
    assert_eq!((olds.await.len(), news.await.len(), db.loads()), (50, 50, 2));
}

async fn four_versions_each_keep_an_entry(fleet: Fleet) {
    let db = Db::default();
    for version in (0..4).cycle().take(12) {
        let load = async || Ok::<_, cache_tests::Error>((version, db.read().await));
        let value = fleet.here.cache("books").version(version).get_or_load(cache_key!("1"), load).await;
        assert_eq!(value.unwrap().0, version);
    }
    assert_eq!(db.loads(), 4);
}

async fn whatever_evicts_or_replaces_the_key_reaches_its_variant(fleet: Fleet) {
    #[cache_put(cache = "books", key = "1")]
    async fn put(version: u64) -> Old {
        Old { version }
    }

    let (db, books) = (Db::default(), fleet.there.cache("books"));
    for change in 0..4 {
        old(db, 1).await;
        new(db, 1).await;
        let version = db.write().await;
        match change {
            0 => books.evict(cache_key!("1")).await.unwrap(),
            1 => books.clear().await.unwrap(),
            2 => _ = fleet.there.scope(put(version)).await,
            _ => _ = fleet.there.scope(force_refresh(old(db, 1))).await,
        }
        assert_eq!(
            (old(db, 1).await.version, new(db, 1).await.version),
            (version, version),
            "change {change}"
        );
    }
}

async fn a_tag_reaches_only_the_entries_that_name_it(fleet: Fleet) {
    let db = Db::default();
    let both = async || (tagged(db, "a").await, tagged(db, "b").await);
    // The second finds that its tag does not exist, which could mean an eviction, and so replaces the first.
    for _ in 0..3 {
        both().await;
    }
    assert_eq!(db.loads(), 3);
    db.write().await;
    fleet.there.evict_tag(cache_key!("b")).await.unwrap();
    assert_eq!(both().await, (1, 2));
    db.write().await;
    fleet.there.evict_tag(cache_key!("a")).await.unwrap();
    assert_eq!(tagged(db, "a").await, 3);
}

async fn an_evicted_tag_leaves_no_variant(fleet: Fleet) {
    let db = Db::default();
    for version in 1..5 {
        assert_eq!(tagged(db, "a").await, version);
        db.write().await;
        fleet.there.evict_tag(cache_key!("a")).await.unwrap();
    }
    assert_eq!(fleet.here.cache("books").stats().shape_mismatches, 0);
}

async fn a_batch_and_a_read_by_hand_find_the_variant(fleet: Fleet) {
    #[distributed_cacheable_batch(cache = "books", key = "{id}", each(id in ids), skip(db))]
    async fn many(db: Db, ids: Vec<u64>) -> HashMap<u64, New> {
        let versions = db.read_many(ids).await.into_iter();
        versions.map(|(id, version)| (id, New { version, note: String::new() })).collect()
    }

    let db = Db::default();
    join_all([old(db, 1), old(db, 2)]).await;
    new(db, 2).await;
    assert!(fleet.there.cache("books").get::<New>(cache_key!("2")).await.unwrap().is_some());
    assert_eq!(many(db, vec![1, 2, 3]).await.len(), 3);
    assert_eq!(db.queries()[3..], [[1, 3]]);
    assert_eq!(with_outcome(many(db, vec![1, 2, 3])).await.1, Outcome::Hit);
    assert_eq!(with_outcome(old(db, 1)).await.1, Outcome::Hit);
}

async fn a_local_copy_of_a_variant_is_evicted_with_the_key(fleet: Fleet) {
    #[distributed_cacheable(cache = "books", key = "1", skip(db), local_ttl = 5m)]
    async fn hot(db: Db) -> u64 {
        db.read().await
    }

    let db = Db::default();
    old(db, 1).await;
    eventually("a local copy", async || with_outcome(hot(db)).await.1 == Outcome::LocalHit).await;
    db.write().await;
    fleet.there.cache("books").evict(cache_key!("1")).await.unwrap();
    eventually("the notice", async || hot(db).await == 2).await;
}

async fn a_generic_function_has_variants_too(fleet: Fleet) {
    #[distributed_cacheable(cache = "sizes", key = "1", skip(db, version), version = version)]
    async fn size<T>(db: Db, version: u32) -> (usize, u64) {
        (size_of::<T>(), db.read().await)
    }

    let db = Db::default();
    let all = async || [size::<u8>(db, 0).await, size::<u8>(db, 1).await, size::<u16>(db, 1).await];
    assert_eq!(
        (all().await, all().await, db.loads()),
        ([(1, 1), (1, 1), (2, 1)], [(1, 1), (1, 1), (2, 1)], 3)
    );
    db.write().await;
    fleet.there.cache("sizes").evict(cache_key!("1")).await.unwrap();
    assert_eq!(all().await, [(1, 2), (1, 2), (2, 2)]);
}

#[tokio::test]
async fn a_hit_on_a_variant_is_one_round_trip() {
    let (redis, db) = (Redis::start(), Db::default());
    let _fleet = Fleet::on(&redis).await;
    old(db, 1).await;
    new(db, 1).await;
    redis.reset_command_counts();
    assert_eq!(with_outcome(new(db, 1)).await.1, Outcome::Hit);
    assert_eq!(["get", "mget", "evalsha"].map(|command| redis.command_count(command)), [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_new_type_takes_the_key_once_the_old_entry_has_expired() {
    let (runtime, db) = (CacheRuntime::in_memory(), Db::default());
    let _guard = runtime.install_for_thread();
    old(db, 1).await;
    new(db, 1).await;
    tokio::time::advance(std::time::Duration::from_secs(11 * 60)).await;
    new(db, 1).await;
    assert_eq!((db.loads(), runtime.cache("books").stats().shape_mismatches), (3, 1));
}

#[tokio::test]
async fn variants_work_across_the_shards_of_a_cluster() {
    let cluster = Cluster::start_without_replicas();
    let url = cache_tests::urls::cluster_url(&cluster);
    reads_split_between_two_types_cost_each_type_one_load_a_key(Fleet::new(
        connect(&url).await,
        connect(&url).await,
    ))
    .await;
}
