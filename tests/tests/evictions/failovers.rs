//! Sentinel and Cluster: new primaries, and slots that move.

use cache_runtime::{Cache, CacheRuntime};
use cache_tests::connect;
use cache_tests::urls::{cluster_url, sentinel_url};
use testkit::{Cluster, Redis, Sentinels};

use crate::fixtures::*;

fn book(id: u32) -> String {
    format!("cache:books:{id}")
}

/// Two cached books on one shard, of which the second has been evicted and loaded again.
async fn two_books(cluster: &Cluster) -> (CacheRuntime, Cache, &Redis, [u32; 2]) {
    let runtime = connect(cluster_url(cluster)).await;
    let (books, shard) = (runtime.cache("books"), cluster.owner(book(0)));
    let other = ids_on(cluster, shard, "books").nth(1).unwrap();
    evict(&books, other..other + 1).await;
    marked_on_shard(&runtime, cluster, shard).await;
    for id in [0, other] {
        read(&books, id, 1).await;
    }
    (runtime, books, shard, [0, other])
}

/// As `two_books`, and then the first is evicted after a snapshot.
async fn eviction_after_snapshot(cluster: &Cluster) -> (CacheRuntime, Cache, &Redis, [u32; 2]) {
    let (runtime, books, shard, [lost, kept]) = two_books(cluster).await;
    shard.run("SAVE");
    evict(&books, lost..lost + 1).await;
    marked_on_shard(&runtime, cluster, shard).await;
    (runtime, books, shard, [lost, kept])
}

async fn stop_replicating(replica: &Redis, primary: &Redis) {
    replica.catch_up_with(primary).await;
    replica.freeze();
    primary.run(("CLIENT", "KILL", "TYPE", "replica"));
}

#[tokio::test]
async fn sentinel_repeats_only_what_the_new_primary_missed() {
    let group = Sentinels::start();
    let (primary, replica) = (group.primary(), group.replica());
    let runtime = connect(sentinel_url(&group)).await;
    let books = runtime.cache("books");
    books.clear().await.unwrap();
    marked(&runtime, primary).await;
    loads(&books, 0..2, 1).await;

    stop_replicating(replica, primary).await;
    evict(&books, 0..1).await;
    marked(&runtime, primary).await;
    primary.kill();
    replica.thaw();
    assert!(has(replica, &book(0)), "the replica must have missed the eviction");
    until_gone(replica, &book(0)).await;
    marked(&runtime, replica).await;
    assert!(has(replica, &book(1)));
}

#[tokio::test]
async fn cluster_repeats_only_what_the_new_primary_missed() {
    let cluster = Cluster::start();
    let (runtime, books, primary, [lost, kept]) = two_books(&cluster).await;
    let replica = cluster.replica_of(primary);

    stop_replicating(replica, primary).await;
    evict(&books, lost..lost + 1).await;
    marked_on_shard(&runtime, &cluster, primary).await;
    primary.kill();
    replica.thaw();
    cluster.settle().await;
    until_gone(replica, &book(lost)).await;
    marked_on_shard(&runtime, &cluster, replica).await;
    assert_eq!(read(&books, kept, 2).await, 1);
}

#[tokio::test]
async fn an_idle_process_notices_the_quick_restart_of_any_shard() {
    let cluster = Cluster::start_without_replicas();
    let runtime = connect(cluster_url(&cluster)).await;
    let books = runtime.cache("books");
    for shard in cluster.nodes() {
        let id = ids_on(&cluster, shard, "books").next().unwrap();
        read(&books, id, 1).await;
        marked_on_shard(&runtime, &cluster, shard).await;
        shard.run("SAVE");
        evict(&books, id..id + 1).await;
        marked_on_shard(&runtime, &cluster, shard).await;
        restart_from_snapshot(shard).await;
        until_gone(shard, &book(id)).await;
        cluster.settle().await;
        healthy(&runtime).await;
    }
}

#[tokio::test]
async fn a_marker_whose_slot_has_moved_neither_repeats_nor_hides_a_loss() {
    let cluster = Cluster::start_without_replicas();
    let (runtime, books, shard, [lost, kept]) = eviction_after_snapshot(&cluster).await;

    let target = cluster.other_primary(shard);
    cluster.move_slots([cluster.slot(&markers(shard)[0])], target).await;
    testkit::eventually("a new marker", async || !markers(shard).is_empty()).await;
    marked_on_shard(&runtime, &cluster, shard).await;
    assert_eq!(read(&books, kept, 2).await, 1);

    restart_from_snapshot(shard).await;
    until_gone(shard, &book(lost)).await;
}

#[tokio::test]
async fn a_loss_is_found_though_the_marker_moved_away_unseen() {
    let cluster = Cluster::start_without_replicas();
    let (_runtime, _, shard, [lost, _]) = eviction_after_snapshot(&cluster).await;

    // An idle process looks at the slots only every few seconds.
    cluster.move_slots([cluster.slot(&markers(shard)[0])], cluster.other_primary(shard)).await;
    restart_from_snapshot(shard).await;
    until_gone(shard, &book(lost)).await;
}
