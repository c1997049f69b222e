//! A miss runs one body, and a hit takes no lock.

use std::sync::Arc;

use cache_runtime::{Outcome, distributed_cacheable, with_outcome};
use cache_tests::{Db, Fleet, builder, on_both_stores, until_idle};
use futures_util::FutureExt;
use futures_util::future::join_all;
use testkit::{Proxy, Redis, eventually};
use tokio::sync::Barrier;

use crate::fixtures::*;

on_both_stores!(
    ten_users_making_five_calls_each_cause_one_load,
    each_caller_learns_how_it_was_answered,
    a_waiter_that_times_out_never_reaches_the_database,
    different_keys_load_at_the_same_time,
    a_body_that_asks_for_its_own_key_runs_again_at_once,
);

async fn ten_users_making_five_calls_each_cause_one_load(fleet: Fleet) {
    let db = Db::default();
    let user = |_| async move {
        for _ in 0..5 {
            assert_eq!(row(db, 1).await, 1);
        }
    };
    fleet.start(10, user).await.await;
    assert_eq!(db.loads(), 1);
}

async fn each_caller_learns_how_it_was_answered(fleet: Fleet) {
    let db = Db::default();
    let loader = db.pause(with_outcome(row(db, 1))).await;
    let waiters = fleet.start(4, |_| with_outcome(row(db, 1))).await;
    assert_eq!(loader.finish().await, (1, Outcome::Loaded));
    assert_eq!(waiters.await, [(1, Outcome::Waited); 4]);
    assert_eq!(with_outcome(row(db, 1)).await, (1, Outcome::Hit));
    assert_eq!(with_outcome(cached(2, PATIENT, failure(db))).await.1, Outcome::Failed);
    assert_eq!(with_outcome(async {}).await.1, Outcome::Bypassed);
}

async fn a_waiter_that_times_out_never_reaches_the_database(fleet: Fleet) {
    let db = Db::default();
    let loader = db.pause(row(db, 1)).await;
    for timing in [IMPATIENT, Timing { wait: ms(0), ..PATIENT }] {
        for answer in fleet.start(10, |_| timed_row(db, 1, timing)).await.await {
            assert_fails!(answer, WaitTimeout);
        }
    }
    assert_eq!((loader.finish().await, db.loads()), (1, 1));
}

async fn different_keys_load_at_the_same_time(fleet: Fleet) {
    let barrier = Arc::new(Barrier::new(100));
    let call = |id| {
        let barrier = Arc::clone(&barrier);
        cached(id as u64, PATIENT, async move { Ok(barrier.wait().await.is_leader().into()) }.boxed())
    };
    let leaders: u64 = fleet.start(100, call).await.await.into_iter().map(Result::unwrap).sum();
    assert_eq!(leaders, 1);
}

async fn a_body_that_asks_for_its_own_key_runs_again_at_once(_fleet: Fleet) {
    let db = Db::default();
    let row = |id| timed_row(db, id, PATIENT).boxed();
    assert_eq!(cached(1, PATIENT, row(1)).await.unwrap(), 1);
    assert_eq!(cached(2, PATIENT, cached(3, PATIENT, row(2)).boxed()).await.unwrap(), 1);
    assert_eq!(db.loads(), 2);
}

#[tokio::test]
async fn nested_calls_do_not_deadlock_with_every_limit_at_one() {
    #[distributed_cacheable(cache = "outer", max_concurrent_loads = 1, wait = 50s)]
    async fn outer(id: u64) -> Answer {
        Ok(inner(id).await? + inner(id + 1).await?)
    }

    #[distributed_cacheable(cache = "inner", max_concurrent_loads = 1, wait = 50s)]
    async fn inner(id: u64) -> Answer {
        tokio::task::yield_now().await;
        Ok(id)
    }

    let redis = Redis::start();
    let connect = async || builder(redis.url()).origin_limit(1).connect().await.unwrap();
    let fleet = Fleet::new(connect().await, connect().await);
    let call = |caller| async move {
        let id = caller as u64 / 2;
        let (outer, inner) = tokio::try_join!(outer(id), inner(id + 1)).unwrap();
        assert_eq!((outer, inner), (2 * id + 1, id + 1));
    };
    fleet.start(40, call).await.await;
}

#[tokio::test]
async fn a_nested_call_in_an_outage_does_not_queue_behind_those_who_wait_for_its_parent() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::start(redis.port());
    let runtime = builder(proxy.url()).origin_limit(1).connect().await.unwrap();
    let _default = runtime.install_for_thread();
    let nesting = db.read().then(move |_| timed_row(db, 2, PATIENT)).boxed();
    let parent = db.pause(cached(1, PATIENT, nesting)).await;
    begin_outage(&runtime, &proxy).await;
    let waits_for_parent = db.read().then(move |_| timed_row(db, 1, PATIENT)).boxed();
    let permit_holder = db.pause(cached(3, PATIENT, waits_for_parent)).await;
    let (first, second) = tokio::join!(permit_holder.finish(), parent.finish());
    assert_eq!((first.unwrap(), second.unwrap()), (1, 1));
}

const SHORT_LEASE: Timing = Timing { lease: ms(1000), ..PATIENT };

#[tokio::test]
async fn a_six_second_body_under_a_one_second_lease_runs_once() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let loader = db.pause(timed_row(db, 1, SHORT_LEASE)).await;
    let waiters = fleet.start(10, |_| row(db, 1)).await;
    tokio::time::sleep(ms(6000)).await;
    assert_eq!(loader.finish().await.unwrap(), 1);
    assert_eq!((waiters.await, db.loads()), (vec![1; 10], 1));
}

#[tokio::test]
async fn a_body_that_blocks_its_thread_for_three_leases_runs_once() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let body = db.read().map(Ok).inspect(|_| std::thread::sleep(ms(3000))).boxed();
    let loader = tokio::spawn(on_own_executor(fleet.there.scope(cached(1, SHORT_LEASE, body))));
    eventually("the load", async || db.loads() == 1).await;
    assert_eq!((row(db, 1).await, loader.await.unwrap().unwrap(), db.loads()), (1, 1, 1));
}

#[tokio::test]
async fn a_hit_is_one_mget_and_concurrent_hits_share_it() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    join_all((0..20).map(|id| book(db, id))).await;
    until_idle(&fleet.here).await;

    redis.reset_command_counts();
    book(db, 1).await;
    assert_eq!(commands(&redis), [("mget".into(), 1)]);

    redis.reset_command_counts();
    assert_eq!(join_all((0..100).map(|caller| book(db, caller % 20))).await, [1; 100]);
    assert_eq!(commands(&redis), [("mget".into(), 2)], "the first goes at once, and the rest together");
    assert_eq!(redis.info("keyspace_hits"), Some(2 + 40), "the rest ask for each entry and tag once");
}

/// Without the heartbeats.
fn commands(redis: &Redis) -> Vec<(String, u64)> {
    redis.command_counts().into_iter().filter(|(name, _)| !["ping", "time"].contains(&&**name)).collect()
}
