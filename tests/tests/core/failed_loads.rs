//! Loads that leave nothing for their waiters must not make them queue.

use std::io;

use cache_runtime::{cache_key, distributed_cacheable};
use cache_tests::{Db, Error, Fleet, on_both_stores};
use testkit::{Redis, eventually};

use crate::fixtures::*;

on_both_stores!(
    an_error_that_can_be_cloned_is_shared_and_not_stored,
    after_two_errors_that_cannot_be_cloned_each_caller_gets_its_own,
    an_error_does_not_reach_another_function_on_the_same_key,
    an_absence_is_shared_and_not_stored,
);

const CALLERS: usize = 200;

async fn an_error_that_can_be_cloned_is_shared_and_not_stored(fleet: Fleet) {
    let db = Db::default();
    let loader = db.pause(cached(1, PATIENT, failure(db))).await;
    let waiters = fleet.start(CALLERS, |_| cached(1, PATIENT, failure(db))).await;
    assert!(matches!(loader.finish().await, Err(Error::Query)));
    assert!(waiters.await.iter().all(|answer| matches!(answer, Err(Error::Query))));
    assert!(db.loads() <= 2, "{} loads for two processes", db.loads());
    assert_eq!(row(db, 1).await, 1);
}

async fn after_two_errors_that_cannot_be_cloned_each_caller_gets_its_own(fleet: Fleet) {
    #[distributed_cacheable(cache = "broken", key = "one", skip(db), wait = 50s, lease = 2m)]
    async fn broken(db: Db) -> io::Result<u64> {
        db.read().await;
        Err(io::ErrorKind::BrokenPipe.into())
    }

    let db = Db::default();
    let loader = db.pause(broken(db)).await;
    let waiters = fleet.start(CALLERS, |_| broken(db)).await;
    loader.finish().await.unwrap_err();
    assert!(
        waiters.await.iter().all(|answer| answer.as_ref().unwrap_err().kind() == io::ErrorKind::BrokenPipe)
    );
    assert_eq!(db.loads(), CALLERS + 1);
    let unlocked: u64 =
        fleet.both().iter().map(|runtime| runtime.cache("broken").stats().unlocked_loads).sum();
    assert!(unlocked > CALLERS as u64 / 2, "the callers queued for the lock: {unlocked} ran without it");
}

async fn an_error_does_not_reach_another_function_on_the_same_key(fleet: Fleet) {
    #[distributed_cacheable(cache = "rows", key = "{id}", skip(db), wait = 50s, lease = 2m)]
    async fn never_fails(db: Db, id: u64) -> Answer {
        Ok(db.read().await)
    }

    let db = Db::default();
    let loader = db.pause(cached(1, PATIENT, failure(db))).await;
    let waiters = fleet.start(10, |_| never_fails(db, 1)).await;
    loader.finish().await.unwrap_err();
    assert!(waiters.await.iter().all(|answer| matches!(answer, Ok(1))));
    assert_eq!(db.loads(), 2);
}

async fn an_absence_is_shared_and_not_stored(fleet: Fleet) {
    #[distributed_cacheable(cache = "absent", key = "one", skip(db), wait = 50s, lease = 2m)]
    async fn absent(db: Db) -> Result<Option<u64>, Error> {
        db.read().await;
        Ok(None)
    }

    let db = Db::default();
    let loader = db.pause(absent(db)).await;
    let waiters = fleet.start(CALLERS, |_| absent(db)).await;
    assert_eq!(loader.finish().await.unwrap(), None);
    assert!(waiters.await.iter().all(|answer| matches!(answer, Ok(None))));
    assert_eq!(db.loads(), 1);
    for runtime in fleet.both() {
        runtime.scope(absent(db)).await.unwrap();
    }
    assert_eq!(db.loads(), 3);
}

#[tokio::test]
async fn after_two_empty_rounds_elsewhere_a_process_shares_one_load() {
    let (redis, db, elsewhere) = (Redis::start(), Db::default(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    let next_round = async || {
        let process = cache_tests::connect(redis.url()).await;
        process.cache("rows").evict(cache_key!("1")).await.unwrap();
        elsewhere.pause(process.scope(row(elsewhere, 1))).await
    };
    let mut holders = vec![next_round().await];
    let here = Fleet::new(fleet.here.clone(), fleet.here.clone());
    let waiters = here.start(CALLERS, |_| row(db, 1)).await;
    for _ in 0..2 {
        // `here` loses each race for the lock, and then sees the new round.
        let requests = proxy.hold_requests(testkit::Links::All);
        holders.push(next_round().await);
        requests.release();
        let is_waited_for = async || redis.query::<Vec<u8>>(("GETRANGE", "cache:rows:1", 3, 3)) == [1];
        eventually("a claim from here", is_waited_for).await;
    }
    assert_eq!((waiters.await, db.loads()), (vec![1; CALLERS], 1));
}
