//! Each partition has its own entries, tags and locks.

use std::time::Duration;

use cache_runtime::{
    CacheError, CacheRuntime, cache_evict, cache_key, cache_put, distributed_cacheable, distributed_lock,
    transaction_scope,
};
use cache_tests::{Db, Fleet, connect, on_both_stores};
use testkit::{Redis, eventually, soon};

use crate::fixtures::*;

on_both_stores! {
    every_kind_of_function_has_its_own_entries,
    a_clear_reaches_inwards_only,
    keys_and_tags_reach_no_other_partition,
    writers_change_their_own_partition,
    a_load_or_a_lock_holds_up_no_other_partition,
    a_background_refresh_stays_in_its_partition,
    no_name_reaches_another,
}

async fn every_kind_of_function_has_its_own_entries(fleet: Fleet) {
    assert_answers(&family(&fleet.here).await, 9, [0, 1, 2, 3]).await;
    let acme = fleet.there.partition("acme");
    assert_eq!(acme.cache("plain").get(cache_key!("1")).await.unwrap(), Some(1_u32));

    let _default = acme.install_for_thread();
    assert_eq!(tokio::spawn(plain(1, 9)).await.unwrap(), 1);
    assert_eq!(CacheRuntime::current().unwrap().partition("eu").scope(plain(1, 9)).await, 2);
    assert_eq!(fleet.there.partition("eu").scope(plain(1, 9)).await, 9);

    #[distributed_cacheable(cache = "plain", key = "1", runtime = runtime)]
    async fn through(runtime: &CacheRuntime) -> u32 {
        9
    }
    assert_eq!((through(&fleet.here).await, through(&fleet.here.partition("zenith")).await), (0, 3));
}

async fn a_clear_reaches_inwards_only(fleet: Fleet) {
    let family = family(&fleet.here).await;
    for (cleared, fresh, expected) in [(2, 7, [0, 1, 7, 3]), (1, 8, [0, 8, 8, 3]), (0, 9, [9; 4])] {
        for cache in CACHES {
            family[cleared].cache(cache).clear().await.unwrap();
        }
        assert_answers(&family, fresh, expected).await;
    }
}

async fn keys_and_tags_reach_no_other_partition(fleet: Fleet) {
    let family = family(&fleet.here).await;
    for (evicting, fresh, expected) in [(0, 7, [7, 1, 2, 3]), (1, 8, [7, 8, 2, 3]), (2, 9, [7, 8, 9, 3])] {
        let runtime = &family[evicting];
        runtime.evict_tag(cache_key!("shelf")).await.unwrap();
        runtime.cache("generic").evict(cache_key!("")).await.unwrap();
        for cache in ["plain", "local", "local-only", "outer"] {
            runtime.cache(cache).evict_many((1..=3).map(|id| cache_key!("{id}"))).await.unwrap();
        }
        assert_answers(&family, fresh, expected).await;
    }
}

async fn writers_change_their_own_partition(fleet: Fleet) {
    #[cache_put(cache = "plain", key = "1")]
    async fn put(value: u32) -> u32 {
        value
    }
    #[cache_evict(cache = "plain", key = "1")]
    async fn evict() {}

    let family @ [_, acme, eu, zenith] = &family(&fleet.here).await;
    let assert_values = async |fresh, expected: [u32; 4]| {
        for (runtime, expected) in family.iter().zip(expected) {
            assert_eq!(runtime.scope(plain(1, fresh)).await, expected);
        }
    };
    acme.scope(put(5)).await;
    assert_values(9, [0, 5, 2, 3]).await;

    transaction_scope(async {
        eu.scope(put(6)).await;
        zenith.scope(evict()).await;
    })
    .await;
    assert_values(9, [0, 5, 9, 9]).await;
}

async fn a_load_or_a_lock_holds_up_no_other_partition(fleet: Fleet) {
    #[distributed_cacheable(cache = "rows", key = "1", skip(db))]
    async fn row(db: Db) -> u64 {
        db.read().await
    }
    #[distributed_lock(key = "payout", wait = Duration::ZERO)]
    async fn payout() -> Result<(), CacheError> {
        Ok(())
    }

    let (db, acme) = (Db::default(), fleet.here.partition("acme"));
    let (load, _lock) =
        (db.pause(acme.scope(row(db))).await, acme.lock(cache_key!("payout")).acquire().await);
    db.write().await;
    for other in [fleet.here.clone(), fleet.here.partition("zenith"), acme.partition("eu")] {
        assert_eq!(soon("another partition's load", other.scope(row(db))).await, 2);
        other.scope(payout()).await.unwrap();
    }
    let refusal = fleet.there.partition("acme").scope(payout()).await.unwrap_err();
    assert_eq!((refusal.cache(), refusal.key()), ("#lock", Some("payout")));
    assert_eq!(load.finish().await, 1);
}

async fn a_background_refresh_stays_in_its_partition(fleet: Fleet) {
    #[distributed_cacheable(cache = "stale", key = "1", skip(id), ttl = 1ms, stale_while_revalidate = 1h)]
    async fn stale(id: u32) -> u32 {
        plain(id, 9).await
    }

    let acme = fleet.here.partition("acme");
    for (runtime, id, value) in [(&acme, 1, 1), (&acme, 2, 2), (&fleet.here, 2, 3)] {
        runtime.scope(plain(id, value)).await;
    }
    assert_eq!(acme.scope(stale(1)).await, 1);
    eventually("a refresh", async || acme.scope(stale(2)).await == 2).await;
    assert_eq!(stale(2).await, 3);
}

async fn no_name_reaches_another(fleet: Fleet) {
    let (long, longer) = ("x".repeat(100_000), "x".repeat(100_001));
    let names = [
        "", "*", "?", "[a-z]", "\\", ":", "#", "#@", "{}", "{a}", "a", "A", "a:", "a:1", "ab", "a\0",
        "a\r\n", "%61", "\u{e9}", "e\u{301}", "租户", &long, &longer,
    ];
    let mut partitions = Vec::from(names.map(|name| fleet.here.partition(name)));
    partitions.push(fleet.here.partition("outer").partition("a"));
    partitions.push(fleet.here.partition("outera"));
    let read = async |runtime: &CacheRuntime, fresh| runtime.scope(plain(1, fresh)).await;
    for (runtime, value) in partitions.iter().chain([&fleet.here]).zip(0..) {
        assert_eq!(read(runtime, value).await, value);
    }
    // Each is still whole after all those before it have gone.
    for (partition, value) in partitions.iter().zip(0..) {
        assert_eq!(read(partition, 99).await, value);
        partition.cache("plain").clear().await.unwrap();
        partition.purge().await.unwrap();
        assert_eq!(read(partition, 99).await, 99);
    }
    assert_eq!(read(&fleet.here, 99).await as usize, partitions.len());
}

#[tokio::test]
async fn the_path_is_fixed_and_no_key_can_spell_it() {
    let redis = Redis::start();
    let root = connect(redis.url()).await;
    root.partition("").scope(plain(1, 1)).await;
    // The start of BLAKE3's published hash of no bytes.
    let key = "#@af1349b9f5f9a1a6a0404dea36dcc949:1";
    assert_eq!(partitioned_keys(&redis), [format!("cache:plain:{key}")]);

    assert!(key.parse::<cache_runtime::Key>().is_err());
    assert_eq!(root.cache("plain").get::<u32>(cache_key!("{key}")).await.unwrap(), None);
}
