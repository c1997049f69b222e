use std::ops::Range;

use cache_runtime::Outcome::{Hit, Loaded};
use cache_runtime::{Cache, CacheError, CacheRuntime, OnOutage, cache_key};
use cache_tests::urls::cluster_url;
use futures_util::future::join_all;
use testkit::{Cluster, Redis, eventually};

use crate::fixtures::*;

const IDS: Range<u32> = 0..30;

/// Loads version 1 of books on every shard.
async fn filled(cluster: &Cluster) -> (CacheRuntime, Cache) {
    let runtime = connect(cluster_url(cluster)).await;
    let books = runtime.cache("books");
    assert_reads(&books, IDS, 1, Loaded).await;
    assert!(cluster.primaries().into_iter().all(|primary| size(primary) > 0));
    (runtime, books)
}

fn size(server: &Redis) -> usize {
    server.query::<Vec<String>>(("KEYS", "cache:[^#]*")).len()
}

fn slot_and_target(cluster: &Cluster, id: u32) -> (u16, &Redis) {
    (cluster.slot(redis_key(id)), cluster.other_primary(cluster.owner(redis_key(id))))
}

#[tokio::test]
async fn reads_merge_into_one_round_trip_for_each_shard() {
    let cluster = Cluster::start_without_replicas();
    let (runtime, books) = filled(&cluster).await;
    let before = runtime.stats().round_trips;
    let hits = join_all(IDS.map(|id| read(&books, id, 2))).await;
    assert!(hits.iter().all(|&hit| hit == (1, Hit)));
    // A read that finds its shard's queue idle goes at once, ahead of the rest.
    assert!((3..=6).contains(&(runtime.stats().round_trips - before)));
}

#[tokio::test]
async fn tags_clears_and_notices_cross_shards() {
    let cluster = Cluster::start_without_replicas();
    let (runtime, books) = filled(&cluster).await;
    let other = connect(format!("redis+cluster://{}", cluster.nodes()[2].address())).await;

    other.cache("books").clear().await.unwrap();
    assert_eq!(cluster.nodes().iter().map(size).sum::<usize>(), 0);

    let books = books.tags([cache_key!("shelf")]);
    assert_reads(&books, IDS, 2, Loaded).await;
    assert_reads(&books, IDS, 2, Hit).await;
    other.evict_tag(cache_key!("shelf")).await.unwrap();
    assert_reads(&books, IDS, 3, Loaded).await;

    for id in IDS {
        assert_notice_arrives(&runtime, &other, id).await;
    }
}

#[tokio::test]
async fn a_moving_slot_is_followed_at_each_stage() {
    let cluster = Cluster::start_without_replicas();
    let (runtime, books) = filled(&cluster).await;
    let (slot, target) = slot_and_target(&cluster, 1);

    let moving = cluster.begin_move(slot, target);
    assert_reads(&books, [1], 1, Hit).await;
    moving.move_keys();
    target.run(("SCRIPT", "FLUSH"));
    assert_reads(&books, [1], 1, Hit).await;
    evict(&books, 1).await.unwrap();
    assert_reads(&books, [1], 2, Loaded).await;
    assert_reads(&books, [1], 2, Hit).await;
    moving.finish().await;

    assert!(has_book(target, 1));
    assert_reads(&books, [1], 2, Hit).await;
    eventually("reads to go straight to the new owner", async || {
        let before = runtime.stats().round_trips;
        read(&books, 1, 2).await == (2, Hit) && runtime.stats().round_trips == before + 1
    })
    .await;
    assert_eq!(runtime.stats().errors, 0);
}

#[tokio::test]
async fn a_clear_in_mid_migration_reaches_both_ends() {
    let cluster = Cluster::start_without_replicas();
    let (_, books) = filled(&cluster).await;
    let moves = [1, 2].map(|id| slot_and_target(&cluster, id));
    let [moved, _not_yet_moved] = moves.map(|(slot, target)| cluster.begin_move(slot, target));
    moved.move_keys();

    books.clear().await.unwrap();
    assert_eq!(cluster.nodes().iter().map(size).sum::<usize>(), 0);
    assert_reads(&books, IDS, 2, Loaded).await;
}

#[tokio::test]
async fn failovers_are_followed() {
    let cluster = Cluster::start();
    let (runtime, books) = filled(&cluster).await;

    let second = cluster.failover(cluster.owner(redis_key(1))).await;
    assert_reads(&books, IDS, 1, Hit).await;

    let third = cluster.failover_by_kill(second).await;
    assert_caching_resumes(&books, 1, 1).await;
    recovered(&runtime).await;
    evict(&books, 1).await.unwrap();
    assert!(!has_book(third, 1));
    assert_notice_arrives(&runtime, &connect(cluster_url(&cluster)).await, 1).await;
}

#[tokio::test]
async fn a_dead_shard_opens_only_its_own_breaker() {
    let cluster = Cluster::start_without_replicas();
    let (runtime, books) = filled(&cluster).await;
    let dead = cluster.owner(redis_key(1));
    let (lost, kept): (Vec<_>, Vec<_>) = IDS.partition(|&id| cluster.owner(redis_key(id)) == dead);
    dead.kill();

    for &id in &lost {
        assert_eq!(read(&books, id, 2).await.0, 2);
    }
    assert_eq!(runtime.health().unreachable, [dead.address()]);
    assert!(matches!(evict(&books, 1).await, Err(CacheError::EvictionQueued { .. })));
    let strict = books.clone().on_outage(OnOutage::Fail);
    assert_reads(&strict, kept.clone(), 1, Hit).await;
    evict(&strict, kept[0]).await.unwrap();
    assert_reads(&strict, [kept[0]], 2, Loaded).await;

    dead.restart();
    assert_caching_resumes(&books, 1, 3).await;
}

#[tokio::test]
async fn a_clear_that_waits_for_a_dead_shard_does_not_keep_emptying_the_others() {
    let cluster = Cluster::start_without_replicas();
    let (runtime, books) = filled(&cluster).await;
    let other = connect(cluster_url(&cluster)).await.cache("books");
    let dead = cluster.owner(redis_key(1));
    let kept = IDS.into_iter().find(|&id| cluster.owner(redis_key(id)) != dead).unwrap();
    let healthy = cluster.owner(redis_key(kept));
    dead.kill();

    healthy.reset_command_counts();
    assert!(matches!(books.clear().await, Err(CacheError::EvictionQueued { .. })));
    assert_caching_resumes(&other, kept, 2).await;
    let beats = healthy.command_count("time");
    eventually("a few heartbeats", async || healthy.command_count("time") >= beats + 4).await;
    assert_reads(&other, [kept], 2, Hit).await;
    assert_reads(&books, [kept], 3, Loaded).await;
    assert_reads(&books, [kept], 3, Hit).await;
    assert_eq!(healthy.command_count("scan"), 1);

    dead.restart();
    recovered(&runtime).await;
    assert_caching_resumes(&books, kept, 4).await;
}

#[tokio::test]
async fn a_plain_url_to_a_cluster_node_names_the_right_scheme() {
    let cluster = Cluster::start_without_replicas();
    for url in cluster.urls() {
        let error = refusal(builder().url(url)).await;
        assert!(error.contains("redis+cluster://"), "{error}");
    }
}
