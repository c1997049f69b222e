//! Loads that leave nothing for their waiters must not make them queue.

use std::io;

use cache_runtime::{CacheError, distributed_cacheable};
use cache_tests::{Db, Error, Fleet, on_both_stores};

use crate::fixtures::*;

on_both_stores!(
    an_error_that_can_be_cloned_is_shared_and_not_stored,
    callers_give_up_after_two_errors_that_cannot_be_cloned,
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

async fn callers_give_up_after_two_errors_that_cannot_be_cloned(fleet: Fleet) {
    #[distributed_cacheable(cache = "broken", key = "one", skip(db), wait = 50s, lease = 2m)]
    async fn broken(db: Db) -> io::Result<u64> {
        db.read().await;
        tokio::time::sleep(ms(500)).await;
        Err(io::ErrorKind::BrokenPipe.into())
    }

    let db = Db::default();
    let loader = db.pause(broken(db)).await;
    let waiters = fleet.start(CALLERS, |_| broken(db)).await;
    loader.finish().await.unwrap_err();
    let errors = waiters.await.into_iter().map(|answer| answer.unwrap_err().downcast::<CacheError>());
    let gave_up = errors.filter(|error| matches!(error, Ok(CacheError::LoadFailed { .. }))).count();
    assert!((2..=4).contains(&db.loads()), "{} loads", db.loads());
    assert_eq!(gave_up, CALLERS + 1 - db.loads());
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
    let loads = db.loads();
    assert!(loads <= 2, "{loads} loads for two processes");
    absent(db).await.unwrap();
    assert_eq!(db.loads(), loads + 1);
}
