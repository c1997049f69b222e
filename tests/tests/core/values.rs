//! Values that cannot be stored, and entries that cannot be trusted.

use cache_runtime::{Outcome, cache_key, distributed_cacheable, with_outcome};
use cache_tests::{Db, Error, Fleet, builder, on_both_stores};
use serde::{Deserialize, Serialize, Serializer};
use testkit::{Redis, eventually};

use crate::fixtures::*;

on_both_stores!(
    a_value_that_cannot_be_serialized_still_reaches_every_caller,
    a_type_with_swapped_fields_is_a_miss,
);

async fn a_value_that_cannot_be_serialized_still_reaches_every_caller(fleet: Fleet) {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Stubborn(u64);

    impl Serialize for Stubborn {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("never"))
        }
    }

    #[distributed_cacheable(cache = "stubborn", key = "one", skip(db), wait = 50s, lease = 2m)]
    async fn stubborn(db: Db) -> Result<Stubborn, Error> {
        Ok(Stubborn(db.read().await))
    }

    let db = Db::default();
    let loader = db.pause(stubborn(db)).await;
    let waiters = fleet.start(20, |_| stubborn(db)).await;
    assert_eq!(loader.finish().await.unwrap(), Stubborn(1));
    assert!(waiters.await.into_iter().all(|answer| answer.unwrap() == Stubborn(1)));
    assert!(fleet.here.cache("stubborn").stats().encode_failures > 0);
    assert!(fleet.here.health().is_healthy());
    assert_eq!(fleet.here.stats().errors, 0);
}

async fn a_type_with_swapped_fields_is_a_miss(fleet: Fleet) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Before {
        price: u64,
        stock: u64,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct After {
        stock: u64,
        price: u64,
    }

    #[distributed_cacheable(cache = "offers", key = "one")]
    async fn offer() -> After {
        After { stock: 3, price: 999 }
    }

    let offers = fleet.there.cache("offers");
    offers.put(cache_key!("one"), &Before { price: 999, stock: 3 }).await.unwrap();
    for outcome in [Outcome::Loaded, Outcome::Hit] {
        assert_eq!(with_outcome(offer()).await, (After { stock: 3, price: 999 }, outcome));
    }
    assert_eq!(fleet.here.cache("offers").stats().shape_mismatches, 1);
    assert_eq!(offers.get::<Before>(cache_key!("one")).await.unwrap(), Some(Before { price: 999, stock: 3 }));
}

#[distributed_cacheable(cache = "texts", key = "{length}")]
async fn text(length: usize) -> String {
    "x".repeat(length)
}

#[tokio::test]
async fn a_damaged_entry_is_a_counted_miss_and_is_repaired() {
    const KEY: &str = "cache:texts:20";
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let damages: [fn(&mut Vec<u8>); 6] = [
        |entry| entry.truncate(entry.len() - 1),
        |entry| entry.truncate(50),
        |entry| *entry.last_mut().unwrap() ^= 1,
        |entry| entry.push(0),
        // In bincode, a length of 2^64 - 1.
        |entry| drop(entry.splice(entry.len() - 21.., [253, 255, 255, 255, 255, 255, 255, 255, 255])),
        |entry| *entry = b"written by another program".into(),
    ];
    text(20).await;
    for (damage, count) in damages.into_iter().zip(1..) {
        let mut entry = redis.query(("GET", KEY));
        damage(&mut entry);
        redis.run(("SET", KEY, entry));
        for outcome in [Outcome::Loaded, Outcome::Hit] {
            assert_eq!(with_outcome(text(20)).await, ("x".repeat(20), outcome), "damage {count}");
        }
        assert_eq!(fleet.here.cache("texts").stats().damaged_entries, count);
        assert!(redis.query::<i64>(("PTTL", KEY)) > 0);
    }
}

#[tokio::test]
async fn a_flipped_bit_in_the_lock_section_does_not_keep_a_key_from_loading() {
    const KEY: &str = "cache:texts:20";
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    text(20).await;
    for byte in 0..37 {
        let mut entry: Vec<u8> = redis.query(("GET", KEY));
        entry[byte] ^= 0x40;
        redis.run(("SET", KEY, entry, "KEEPTTL"));
        let reloaded = with_outcome(cache_runtime::force_refresh(text(20))).await;
        // A damaged epoch can make the first value look old.
        text(20).await;
        assert_eq!((reloaded.1, with_outcome(text(20)).await.1), (Outcome::Loaded, Outcome::Hit));
    }
    assert_eq!(fleet.here.cache("texts").stats().unlocked_loads, 0);
}

#[tokio::test]
async fn another_keys_entry_or_another_redis_type_is_a_miss() {
    let redis = Redis::start();
    let _fleet = Fleet::on(&redis).await;
    text(1).await;
    redis.run(("RENAME", "cache:texts:1", "cache:texts:2"));
    redis.run(("RPUSH", "cache:texts:3", "a list"));
    for outcome in [Outcome::Loaded, Outcome::Hit] {
        for length in [2, 3] {
            assert_eq!(with_outcome(text(length)).await, ("x".repeat(length), outcome));
        }
    }
}

#[tokio::test]
async fn a_value_over_the_limit_is_returned_and_not_stored() {
    let redis = Redis::start();
    let runtime = builder(redis.url()).max_value_bytes(1000).connect().await.unwrap();
    let _default = runtime.install_for_thread();
    for _ in 0..2 {
        assert_eq!(with_outcome(text(2000)).await, ("x".repeat(2000), Outcome::Loaded));
    }
    assert_eq!(runtime.cache("texts").stats().oversized_values, 2);
    assert_eq!(redis.query::<u64>("DBSIZE"), 0);

    text(900).await;
    assert_eq!(with_outcome(text(900)).await.1, Outcome::Hit);
    runtime.cache("texts").put(cache_key!("900"), &"y".repeat(2000)).await.unwrap();
    assert!(redis.query::<Vec<String>>(("KEYS", "cache:[^#]*")).is_empty(), "a put that is too large evicts");
}

#[tokio::test]
async fn a_large_value_on_its_way_holds_up_neither_small_calls_nor_renewals() {
    // Too short to be compressed.
    const LENGTH: usize = 50_000;
    let (redis, db) = (Redis::start(), Db::default());
    let (_fleet, proxy) = Fleet::with_proxy(&redis).await;
    text(LENGTH).await;
    let reply = proxy.hold_next_reply("x".repeat(100));
    let large = tokio::spawn(with_outcome(text(LENGTH)));
    reply.caught().await;

    let loader = db.pause(timed_row(db, 1, Timing { lease: ms(1000), ..PATIENT })).await;
    let deadline = || redis.query::<Vec<u8>>(("GETRANGE", "cache:rows:1", 29, 36));
    let first = deadline();
    eventually("a renewal", async || deadline() != first).await;
    assert_eq!(loader.finish().await.unwrap(), 1);
    assert_eq!(with_outcome(row(db, 1)).await, (1, Outcome::Hit));

    assert!(!large.is_finished());
    reply.release();
    assert_eq!(large.await.unwrap().1, Outcome::Hit);
}

#[tokio::test]
async fn a_large_value_is_stored_compressed() {
    let redis = Redis::start();
    let _fleet = Fleet::on(&redis).await;
    for outcome in [Outcome::Loaded, Outcome::Hit] {
        assert!(with_outcome(text(1_000_000)).await == ("x".repeat(1_000_000), outcome));
    }
    assert!(redis.query::<usize>(("STRLEN", "cache:texts:1000000")) < 10_000);
}

#[tokio::test]
async fn a_pinned_codec_writes_the_entry_and_any_reader_can_use_it() {
    #[distributed_cacheable(cache = "texts", key = "3", codec = Json)]
    async fn json() -> String {
        "abc".into()
    }

    let redis = Redis::start();
    let _fleet = Fleet::on(&redis).await;
    json().await;
    assert!(redis.query::<Vec<u8>>(("GET", "cache:texts:3")).ends_with(br#""abc""#));
    assert_eq!(text(3).await, "abc");
}

#[tokio::test]
async fn tags_on_only_one_of_two_functions_are_a_counted_mismatch_and_an_evicted_tag_is_not() {
    #[distributed_cacheable(cache = "texts", key = "3", tags = ["short"])]
    async fn tagged() -> String {
        "xxx".into()
    }

    let runtime = cache_runtime::CacheRuntime::in_memory();
    let (_default, texts) = (runtime.install_for_thread(), runtime.cache("texts"));
    tagged().await;
    runtime.evict_tag(cache_key!("short")).await.unwrap();
    assert_eq!((with_outcome(tagged()).await.1, texts.stats().shape_mismatches), (Outcome::Loaded, 0));
    assert_eq!((with_outcome(text(3)).await.1, texts.stats().shape_mismatches), (Outcome::Loaded, 1));
    assert_eq!((with_outcome(tagged()).await.1, texts.stats().shape_mismatches), (Outcome::Hit, 1));
}

#[tokio::test]
async fn every_version_has_only_its_own_value() {
    #[distributed_cacheable(cache = "rows", key = "{id}", version = 2)]
    async fn next_version(id: u64) -> u64 {
        id + 100
    }

    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    row(db, 1).await;
    for outcome in [Outcome::Loaded, Outcome::Hit] {
        assert_eq!(with_outcome(next_version(1)).await, (101, outcome));
    }
    assert_eq!(redis.query::<u64>(("EXISTS", "cache:rows:1", "cache:rows:1#0000000000000000")), 2);
    assert_eq!(with_outcome(row(db, 1)).await, (1, Outcome::Hit));
    assert_eq!(fleet.here.cache("rows").stats().shape_mismatches, 1);
}
