//! What `#[cache_evict]` and `#[cache_put]` remove, and what they spare.

use cache_runtime::{Outcome, cache_evict, cache_key, cache_put, distributed_cacheable, with_outcome};
use cache_tests::{Db, Error, Fleet, on_both_stores};
use testkit::Redis;

use crate::fixtures::*;
use crate::writers::{evict_book, evict_book_tag, evict_books, put_book};

on_both_stores!(
    only_the_named_entries_go,
    an_error_evicts_unless_only_on_ok_is_set,
    a_panic_evicts,
    templates_use_the_result_only_on_ok,
    a_tag_reaches_every_cache_and_no_other_tag,
    a_put_stores_its_value_or_evicts,
);

/// Caches books 1 to 4, runs the write, and lists those that must then be loaded again.
async fn evicted_by(fleet: &Fleet, write: impl Future) -> Vec<u64> {
    let (db, mut evicted) = (Db::default(), Vec::new());
    for id in 1..=4 {
        book(db, id).await;
    }
    fleet.there.scope(write).await;
    for id in 1..=4 {
        if with_outcome(book(db, id)).await.1 == Outcome::Loaded {
            evicted.push(id);
        }
    }
    evicted
}

const NONE: [u64; 0] = [];

async fn only_the_named_entries_go(fleet: Fleet) {
    #[cache_evict(cache = "books", key = "{first}")]
    #[cache_evict(tags = ["book:{id}"], each(id in rest))]
    async fn stacked(first: u64, rest: Vec<u64>) {
        drop(rest);
    }

    let db = Db::default();
    assert_eq!(evicted_by(&fleet, evict_book(db, 2)).await, [2]);
    assert_eq!(evicted_by(&fleet, evict_book_tag(db, 3)).await, [3]);
    assert_eq!(evicted_by(&fleet, evict_books(db, &[4, 1, 4])).await, [1, 4]);
    assert_eq!(evicted_by(&fleet, evict_books(db, &[])).await, NONE);
    assert_eq!(evicted_by(&fleet, stacked(1, vec![3, 4])).await, [1, 3, 4]);
}

async fn an_error_evicts_unless_only_on_ok_is_set(fleet: Fleet) {
    #[cache_evict(cache = "books", key = "1")]
    #[cache_evict(cache = "books", key = "2", only_on_ok)]
    async fn write(answer: Answer) -> Answer {
        answer
    }

    assert_eq!(evicted_by(&fleet, write(Ok(0))).await, [1, 2]);
    assert_eq!(evicted_by(&fleet, write(Err(Error::Query))).await, [1]);
}

async fn a_panic_evicts(_fleet: Fleet) {
    #[cache_evict(cache = "books", key = "1", only_on_ok)]
    async fn write(db: Db) -> Answer {
        panic!("just after committing version {}", db.write().await)
    }

    let db = Db::default();
    keep_locally(db, 1).await;
    assert!(tokio::spawn(write(db)).await.unwrap_err().is_panic());
    assert_eq!(hot_book(db, 1).await, 2);
}

async fn templates_use_the_result_only_on_ok(fleet: Fleet) {
    struct Saved {
        id: u64,
        related: Vec<u64>,
    }

    #[cache_evict(cache = "books", key = "{result.id}")]
    #[cache_evict(tags = ["book:{id}"], each(id in result.related))]
    async fn save(saved: Result<Saved, Error>) -> Result<Saved, Error> {
        saved
    }

    assert_eq!(evicted_by(&fleet, save(Ok(Saved { id: 1, related: vec![2, 4] }))).await, [1, 2, 4]);
    assert_eq!(evicted_by(&fleet, save(Err(Error::Query))).await, NONE);
}

async fn a_tag_reaches_every_cache_and_no_other_tag(fleet: Fleet) {
    #[distributed_cacheable(cache = "reviews", skip(db), tags = ["book:{id}", "user:{user}"])]
    async fn review(db: Db, id: u64, user: &str) -> u64 {
        db.read().await
    }

    let db = Db::default();
    let read = async || [book(db, 1).await, review(db, 1, "ann").await, review(db, 2, "*").await];
    read().await;
    fleet.there.scope(evict_book_tag(db, 1)).await;
    assert_eq!(read().await, [2, 2, 1]);

    let user = "*";
    db.write().await;
    fleet.there.evict_tag(cache_key!("user:{user}")).await.unwrap();
    assert_eq!(read().await, [2, 2, 3]);
}

async fn a_put_stores_its_value_or_evicts(fleet: Fleet) {
    #[cache_put(cache = "books", key = "{id}", tags = ["book:{id}"], when = id != 3, unless = |value| *value == 0)]
    async fn put(id: u64, answer: Answer) -> Answer {
        answer
    }

    assert_eq!(evicted_by(&fleet, put(1, Ok(7))).await, NONE);
    assert_eq!(book(Db::default(), 1).await, 7);
    assert_eq!(evicted_by(&fleet, put(1, Err(Error::Query))).await, [1]);
    assert_eq!(evicted_by(&fleet, put(2, Ok(0))).await, [2]);
    assert_eq!(evicted_by(&fleet, put(3, Ok(7))).await, [3]);

    let db = Db::default();
    let put_then_evict_its_tag = async { (put_book(db, 4).await, evict_book_tag(db, 4).await) };
    assert_eq!(evicted_by(&fleet, put_then_evict_its_tag).await, [4]);
}

#[tokio::test]
async fn an_entry_whose_tag_redis_has_dropped_is_a_miss() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    assert_eq!(evicted_by(&fleet, async { redis.run(("DEL", "cache:#tag:book:2")) }).await, [2]);
}

#[tokio::test]
async fn a_clear_scans_and_removes_only_its_own_cache() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    crate::batches::rows(db, (0..3000).collect()).await.unwrap();
    fleet.here.cache("rows.old").put(cache_key!("1"), &1).await.unwrap();
    fleet.there.cache("rows").clear().await.unwrap();
    assert_eq!(redis.command_count("keys"), 0);
    assert_eq!(redis.query::<Vec<String>>(("KEYS", "cache:[^#]*")), ["cache:rows.old:1"]);
}
