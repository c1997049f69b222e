//! `#[distributed_lock]`, and the same lock by hand.

use cache_runtime::{CacheRuntime, Lock, cache_key, current_lock, distributed_lock};
use cache_tests::{Db, Fleet, on_both_stores, until_idle};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use testkit::{Redis, soon};

use crate::fixtures::*;

on_both_stores!(
    every_caller_runs_its_own_body_one_at_a_time,
    the_lock_is_freed_however_the_body_ends,
    fencing_tokens_only_grow,
    the_lock_is_not_reentrant,
    evictions_do_not_touch_locks,
    cached_calls_work_under_the_lock,
);

#[distributed_lock(key = "account:{id}", wait = 50s, lease = 2m)]
async fn locked(id: u64, body: BoxFuture<'static, Answer>) -> Answer {
    body.await
}

async fn locked_read(db: Db) -> Answer {
    locked(1, db.read().map(Ok).boxed()).await
}

/// The lock of [`locked_read`], failing fast.
fn lock(runtime: &CacheRuntime) -> Lock {
    runtime.lock(cache_key!("account:1")).wait(ms(0)).lease(PATIENT.lease)
}

async fn every_caller_runs_its_own_body_one_at_a_time(fleet: Fleet) {
    let db = Db::default();
    let read_then_write = move || async move {
        let read = db.read().await;
        tokio::time::sleep(ms(1)).await;
        Ok(db.write().await - read)
    };
    let steps = fleet.start(30, |_| locked(1, read_then_write().boxed())).await.await;
    assert!(steps.into_iter().all(|step| step.unwrap() == 1));
    assert_eq!(db.version(), 31);
}

#[tokio::test]
async fn a_disabled_runtime_still_locks() {
    let runtime = CacheRuntime::disabled();
    every_caller_runs_its_own_body_one_at_a_time(Fleet::new(runtime.clone(), runtime)).await;
}

async fn the_lock_is_freed_however_the_body_ends(fleet: Fleet) {
    let db = Db::default();
    let take_turns = async || fleet.start(2, |_| locked_read(db)).await.await.iter().all(Result::is_ok);
    locked(1, failure(db)).await.unwrap_err();
    assert!(take_turns().await);
    db.pause(locked_read(db)).await.abort().await;
    assert!(take_turns().await);
    tokio::spawn(locked(1, async { panic!("the body panics") }.boxed())).await.unwrap_err();
    assert!(take_turns().await);
    drop(lock(&fleet.here).wait(PATIENT.wait).acquire().await.unwrap());
    assert!(take_turns().await);
    until_idle(&fleet.here).await;
}

async fn token() -> u64 {
    locked(1, async { Ok(current_lock().unwrap().fencing_token()) }.boxed()).await.unwrap()
}

async fn fencing_tokens_only_grow(fleet: Fleet) {
    let mut tokens = Vec::new();
    for runtime in fleet.both().repeat(20) {
        tokens.push(runtime.scope(token()).await);
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    assert!(current_lock().is_none());
}

async fn the_lock_is_not_reentrant(_fleet: Fleet) {
    let db = Db::default();
    assert_fails!(locked(1, locked_read(db).boxed()).await, Reentrant);
    assert_eq!(locked(2, locked_read(db).boxed()).await.unwrap(), 1);
}

async fn evictions_do_not_touch_locks(fleet: Fleet) {
    let guard = lock(&fleet.here).acquire().await.unwrap();
    for name in ["account", "lock", "locks"] {
        let cache = fleet.there.cache(name);
        cache.evict_many([cache_key!("1"), cache_key!("account:1")]).await.unwrap();
        cache.clear().await.unwrap();
    }
    fleet.there.evict_tag(cache_key!("account:1")).await.unwrap();
    assert_fails!(lock(&fleet.there).acquire().await, WaitTimeout);
    assert!(!guard.is_lost());
}

async fn cached_calls_work_under_the_lock(_fleet: Fleet) {
    let db = Db::default();
    for _ in 0..2 {
        assert_eq!(locked(1, row(db, 1).map(Ok).boxed()).await.unwrap(), 1);
    }
    assert_eq!(db.loads(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_lock_is_renewed_for_as_long_as_it_is_held() {
    let fleet = Fleet::in_memory();
    let guard = lock(&fleet.here).lease(ms(1000)).acquire().await.unwrap();
    assert_fails!(lock(&fleet.here).wait(ms(60_000)).acquire().await, WaitTimeout);
    assert!(!guard.is_lost());
}

#[tokio::test]
async fn a_holder_learns_that_redis_lost_its_lock_and_the_next_token_is_still_greater() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let guard = lock(&fleet.here).lease(ms(1000)).acquire().await.unwrap();
    redis.run("FLUSHALL");
    assert!(fleet.there.scope(token()).await > guard.fencing_token());
    soon("the loss", guard.lost()).await;
    assert!(guard.is_lost());
}

#[tokio::test]
async fn in_an_outage_the_holder_loses_its_lease_and_callers_fail() {
    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    let guard = lock(&fleet.here).lease(ms(1000)).acquire().await.unwrap();
    begin_outage(&fleet.here, &proxy).await;
    soon("the loss", guard.lost()).await;
    drop(guard);
    assert_fails!(locked_read(db).await, Unavailable);
    assert_eq!(db.loads(), 0);
}
