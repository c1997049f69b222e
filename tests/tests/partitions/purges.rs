//! Purges, beside loads, outages, restarts and each other.

use cache_runtime::{
    CacheError, CacheRuntime, Settings, cache_key, distributed_cacheable, transaction_scope,
};
use cache_tests::urls::cluster_url;
use cache_tests::{Db, Fleet, catch_up, connect, on_both_stores, until_idle};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use testkit::{Cluster, Links, Proxy, Redis, eventually};

use crate::fixtures::*;

on_both_stores! {
    a_purge_takes_its_partition_and_those_within,
    a_purge_spares_locks,
    the_root_cannot_be_purged,
    a_transaction_scope_holds_a_purge_back,
    a_purge_voids_a_load_in_flight,
}

#[distributed_cacheable(cache = "rows", key = "1", tags = ["shelf"], skip(db), lease = 1m)]
async fn row(db: Db) -> u64 {
    db.read().await
}

async fn a_purge_takes_its_partition_and_those_within(fleet: Fleet) {
    let family = family(&fleet.here).await;
    for (purged, fresh, expected) in [(2, 7, [0, 1, 7, 3]), (1, 8, [0, 8, 8, 3])] {
        family[purged].purge().await.unwrap();
        assert_answers(&family, fresh, expected).await;
    }
}

async fn a_purge_spares_locks(fleet: Fleet) {
    let lock =
        |root: &CacheRuntime| root.partition("acme").lock(cache_key!("payout")).wait(Default::default());
    let _held = lock(&fleet.here).acquire().await.unwrap();
    fleet.here.partition("acme").purge().await.unwrap();
    assert!(matches!(lock(&fleet.there).acquire().await, Err(CacheError::WaitTimeout { .. })));
}

async fn the_root_cannot_be_purged(fleet: Fleet) {
    let family = family(&fleet.here).await;
    assert!(matches!(fleet.here.purge().await, Err(CacheError::NotAPartition { .. })));
    assert_answers(&family, 9, [0, 1, 2, 3]).await;
}

async fn a_transaction_scope_holds_a_purge_back(fleet: Fleet) {
    let family = family(&fleet.here).await;
    transaction_scope(async {
        family[3].purge().await.unwrap();
        assert_eq!(tokio::spawn(family[3].scope(plain(1, 9))).await.unwrap(), 3);
    })
    .await;
    assert_answers(&family, 9, [0, 1, 2, 9]).await;
}

async fn a_purge_voids_a_load_in_flight(fleet: Fleet) {
    let (db, [here, there]) = (Db::default(), fleet.both().map(|root| root.partition("acme")));
    let load = db.pause(here.scope(row(db))).await;
    db.write().await;
    here.purge().await.unwrap();
    assert_eq!(load.finish().await, 1);
    assert_eq!(there.scope(row(db)).await, 2);
    assert_eq!((here.scope(row(db)).await, db.loads()), (2, 2));
}

#[tokio::test]
async fn a_slow_load_brings_back_neither_its_entry_nor_its_tag() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (db, acme) = (Db::default(), connect(proxy.url()).await.partition("acme"));
    let load = db.pause(acme.scope(row(db))).await;
    let prolonging = proxy.hold_next_request("#tag");
    prolonging.caught().await;
    connect(redis.url()).await.partition("acme").purge().await.unwrap();
    prolonging.release();
    catch_up(&acme).await;
    load.finish().await;
    until_idle(&acme).await;
    assert_eq!(partitioned_keys(&redis), [""; 0]);
}

#[tokio::test]
async fn on_cluster_a_purge_empties_every_shard_and_other_local_tiers() {
    let cluster = Cluster::start_without_replicas();
    let family = family(&connect(cluster_url(&cluster)).await).await;
    let other = connect(cluster_url(&cluster)).await;
    for id in 10..60 {
        family[1].scope(plain(id, 1)).await;
    }
    assert!(cluster.nodes().iter().all(|shard| !partitioned_keys(shard).is_empty()));
    for name in ["acme", "zenith"] {
        other.partition(name).purge().await.unwrap();
    }
    assert!(cluster.nodes().iter().all(|shard| partitioned_keys(shard).is_empty()));
    for partition in &family[1..] {
        eventually("the notice", async || answers(partition, 9).await == [9; 8]).await;
    }
    assert_eq!(answers(&family[0], 9).await, [0; 8]);
}

#[tokio::test]
async fn purges_and_clears_share_sweeps() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let root = connect(proxy.url()).await;
    let partitions: Vec<_> = (0..200).map(|number| root.partition(&number.to_string())).collect();
    for partition in &partitions {
        partition.scope(plain(1, 1)).await;
    }
    redis.reset_command_counts();
    let first_sweep = proxy.hold_reply_to("SCAN");
    let other = root.cache("other");
    let mut tasks = vec![tokio::spawn(async move { other.clear().await })];
    first_sweep.caught().await;
    for (number, partition) in partitions.iter().cloned().enumerate().step_by(2) {
        tasks.push(tokio::spawn(async move {
            if number % 4 == 0 { partition.purge().await } else { partition.cache("plain").clear().await }
        }));
    }
    catch_up(&root).await;
    first_sweep.release();
    assert!(try_join_all(tasks).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(redis.command_count("scan"), 2);
    for (number, partition) in (0..).zip(&partitions) {
        assert_eq!(partition.scope(plain(1, 0)).await, number % 2);
    }
}

#[tokio::test]
async fn a_queued_purge_is_trusted_at_once_and_applied_later() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let family = family(&connect(proxy.url()).await).await;
    let sweep = proxy.hold_next_request("SCAN");
    // A scope that is dropped queues what it held back, and sends nothing itself.
    let purge = transaction_scope(async {
        family[1].purge().await.unwrap();
        std::future::pending::<()>().await;
    });
    assert!(purge.now_or_never().is_none());
    sweep.caught().await;
    assert_answers(&family, 9, [0, 9, 9, 3]).await;
    assert_answers(&family, 8, [0, 9, 9, 3]).await;
    assert_eq!(family[0].health().queued_evictions, 1);
    sweep.release();
    eventually("the purge", async || family[0].health().is_healthy()).await;
}

#[tokio::test]
async fn in_an_outage_a_purge_takes_only_its_own_stale_copies() {
    #[distributed_cacheable(cache = "hot", key = "1", skip(fresh), local_ttl = 1m, stale_if_error = 1h, on_outage = stale)]
    async fn hot(fresh: u32) -> Result<u32, CacheError> {
        Ok(fresh)
    }

    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let family = family(&connect(proxy.url()).await).await;
    for runtime in family.iter().chain(&family) {
        runtime.scope(hot(1)).await.unwrap();
    }
    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    eventually("the outage", async || !family[0].health().subscribed).await;
    family[1].purge().await.unwrap_err();
    for (runtime, has_copy) in family.iter().zip([true, false, false, true]) {
        assert_eq!(matches!(runtime.scope(hot(2)).await, Ok(1)), has_copy);
    }
}

#[tokio::test]
async fn an_outage_queues_purges_and_clears_within_the_limit() {
    for (tenants, survivors) in [(1, 2), (50, 0)] {
        let (redis, mut settings) = (Redis::start(), Settings::default());
        (settings.max_queued_evictions, settings.timeout) = (10, std::time::Duration::from_secs(30));
        let root = CacheRuntime::builder().settings(settings).url(redis.url()).connect().await.unwrap();
        let tenant = |number: u32| root.partition(&number.to_string());
        for runtime in [root.clone(), tenant(0), tenant(98), tenant(99)] {
            runtime.scope(plain(1, 1)).await;
        }
        redis.stop();
        for number in 0..tenants {
            assert!(matches!(tenant(number).purge().await, Err(CacheError::EvictionQueued { .. })));
            tenant(number).cache("other").clear().await.unwrap_err();
        }
        assert!(root.health().queued_evictions <= 10);
        redis.restart_with_data();
        eventually("the queue to empty", async || root.health().is_healthy()).await;
        assert_eq!((partitioned_keys(&redis).len(), root.scope(plain(1, 2)).await), (survivors, 1));
    }
}

#[tokio::test]
async fn a_tenant_that_fills_the_queue_costs_the_others_nothing() {
    let (redis, mut settings) = (Redis::start(), Settings::default());
    (settings.max_queued_evictions, settings.timeout) = (10, std::time::Duration::from_secs(30));
    let root = CacheRuntime::builder().settings(settings).url(redis.url()).connect().await.unwrap();
    let family = family(&root).await;
    redis.stop();
    family[3].cache("plain").evict(cache_key!("2")).await.unwrap_err();
    for id in 100..150 {
        family[2].cache("plain").evict(cache_key!("{id}")).await.unwrap_err();
    }
    assert!(root.health().queued_evictions <= 10);
    redis.restart_with_data();
    eventually("the queue to empty", async || root.health().is_healthy()).await;
    for (runtime, expected) in family.iter().zip([0, 1, 9, 3]) {
        assert_eq!(runtime.scope(plain(1, 9)).await, expected);
    }
    assert_eq!(family[3].scope(plain(2, 9)).await, 9);
}

/// Whether or not the snapshot has a marker.
#[tokio::test]
async fn a_purge_that_redis_loses_is_repeated() {
    for has_marker in [false, true] {
        let redis = Redis::start();
        let root = connect(redis.url()).await;
        let markers = || redis.query::<Vec<String>>(("KEYS", "cache:#marker:*"));
        if has_marker {
            root.evict_tag(cache_key!("unused")).await.unwrap();
            eventually("a marker", async || !markers().is_empty()).await;
        }
        let acme = root.partition("acme");
        answers(&acme, 1).await;
        root.scope(plain(1, 1)).await;
        redis.run("SAVE");
        acme.purge().await.unwrap();

        let _ = redis.try_query::<()>(("SHUTDOWN", "NOSAVE"));
        eventually("the server to exit", async || !redis.is_up()).await;
        redis.restart_with_data();
        eventually("the purge to be repeated", async || partitioned_keys(&redis).is_empty()).await;
        assert!(redis.query::<bool>(("EXISTS", "cache:plain:1")));
    }
}
