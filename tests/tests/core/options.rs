//! The options that decide what is stored, and what a caller that gives up gets.

use cache_runtime::{CacheError, Outcome, distributed_cacheable, with_outcome};
use cache_tests::{Db, Fleet, on_both_stores};

use crate::fixtures::*;

on_both_stores!(
    a_false_when_skips_the_cache_and_the_lock,
    unless_returns_a_value_without_storing_it,
    map_err_converts_the_caches_error,
    a_caller_that_loads_after_waiting_stores_nothing,
);

async fn a_false_when_skips_the_cache_and_the_lock(_fleet: Fleet) {
    #[distributed_cacheable(cache = "rows", key = "1", skip(db, use_cache), when = use_cache)]
    async fn maybe(db: Db, use_cache: bool) -> u64 {
        db.read().await
    }

    let db = Db::default();
    let loader = db.pause(row(db, 1)).await;
    db.write().await;
    assert_eq!(with_outcome(maybe(db, false)).await, (2, Outcome::Bypassed));
    loader.finish().await;
    assert_eq!([maybe(db, false).await, maybe(db, true).await], [2, 1]);
}

async fn unless_returns_a_value_without_storing_it(_fleet: Fleet) {
    #[distributed_cacheable(cache = "picky", key = "one", skip(db), unless = |version| *version == 1)]
    async fn picky(db: Db) -> Answer {
        Ok(db.read().await)
    }

    let db = Db::default();
    for expected in [1, 2, 2] {
        assert_eq!(picky(db).await.unwrap(), expected);
        db.write().await;
    }
}

async fn map_err_converts_the_caches_error(fleet: Fleet) {
    #[derive(Debug, PartialEq)]
    struct Busy(String);

    fn busy(error: CacheError) -> Busy {
        Busy(error.cache().into())
    }

    #[distributed_cacheable(cache = "rows", key = "1", wait = 0s, map_err = busy)]
    async fn hurried() -> Result<u64, Busy> {
        Ok(0)
    }

    let db = Db::default();
    let _loader = db.pause(fleet.there.scope(row(db, 1))).await;
    assert_eq!(hurried().await, Err(Busy("rows".into())));
}

async fn a_caller_that_loads_after_waiting_stores_nothing(fleet: Fleet) {
    #[distributed_cacheable(cache = "rows", key = "1", wait = 50ms, on_wait_timeout = load)]
    async fn by_choice() -> Result<u64, ()> {
        Ok(7)
    }

    #[distributed_cacheable(cache = "rows", key = "1", wait = 50ms)]
    async fn for_lack_of_a_result() -> u64 {
        8
    }

    let db = Db::default();
    let loader = db.pause(fleet.there.scope(row(db, 1))).await;
    assert_eq!((by_choice().await, for_lack_of_a_result().await), (Ok(7), 8));
    let stats = fleet.here.cache("rows").stats();
    assert_eq!((stats.wait_timeouts, stats.unlocked_loads), (2, 2));
    assert_eq!((loader.finish().await, by_choice().await), (1, Ok(1)));
}
