//! Loaders that are dropped, panic, hang or lose Redis.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use cache_runtime::force_refresh;
use cache_tests::{Db, Fleet, catch_up, on_both_stores, until_idle};
use futures_util::FutureExt;
use testkit::{Proxy, Redis, eventually, soon};

use crate::batches::rows;
use crate::fixtures::*;

on_both_stores!(
    one_waiter_takes_over_from_an_aborted_loader,
    one_waiter_takes_over_from_a_panicking_loader,
    a_call_dropped_at_any_await_point_leaves_nothing_behind,
    a_hung_body_keeps_its_key_only_for_max_hold,
);

async fn one_waiter_takes_over_from_an_aborted_loader(fleet: Fleet) {
    let db = Db::default();
    let loader = db.pause(row(db, 1)).await;
    let waiters = fleet.start(20, |_| row(db, 1)).await;
    db.write().await;
    loader.abort().await;
    assert_eq!((waiters.await, db.loads()), (vec![2; 20], 2));
}

async fn one_waiter_takes_over_from_a_panicking_loader(fleet: Fleet) {
    let db = Db::default();
    let loader = db.pause(cached(1, PATIENT, db.read().map(|_| panic!("the body panics")).boxed())).await;
    let waiters = fleet.start(20, |_| row(db, 1)).await;
    db.write().await;
    assert!(loader.try_finish().await.unwrap_err().is_panic());
    assert_eq!((waiters.await, db.loads()), (vec![2; 20], 2));
}

async fn a_call_dropped_at_any_await_point_leaves_nothing_behind(fleet: Fleet) {
    let db = Db::default();
    fleet.start(2, |_| row(db, u64::MAX)).await.await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let tasks_at_rest = tasks();
    for awaits in 0.. {
        let finished = drop_after(awaits, row(db, awaits)).await;
        until_idle(&fleet.here).await;
        assert_eq!(fleet.there.scope(row(db, awaits)).await, 1);
        if finished {
            assert!(awaits > 0, "no call was dropped");
            break;
        }
    }
    eventually("no leftover task", async || tasks() <= tasks_at_rest).await;
}

/// Returns whether the call finished first.
async fn drop_after(mut awaits: u64, call: impl Future) -> bool {
    let mut call = pin!(call);
    poll_fn(|cx| match call.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if awaits == 0 => Poll::Ready(false),
        Poll::Pending => {
            awaits -= 1;
            Poll::Pending
        }
    })
    .await
}

async fn a_hung_body_keeps_its_key_only_for_max_hold(fleet: Fleet) {
    let db = Db::default();
    let _hung = db.pause(timed_row(db, 1, Timing { lease: ms(1000), max_hold: ms(2000), ..PATIENT })).await;
    assert_fails!(timed_row(db, 1, IMPATIENT).await, WaitTimeout);
    db.write().await;
    assert_eq!((fleet.start(4, |_| row(db, 1)).await.await, db.loads()), (vec![2; 4], 2));
}

#[tokio::test]
async fn a_call_dropped_while_its_claim_is_on_the_wire_leaves_no_lock() {
    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    let holds: [fn(&Proxy, String) -> _; 2] = [Proxy::hold_next_request, Proxy::hold_reply_to];
    for (hold, id) in holds.into_iter().zip(1..) {
        let key = format!("cache:rows:{id}");
        let hold = hold(&proxy, key.clone());
        // A forced refresh skips the read, so its first request is the claim.
        tokio::select! {
            _ = force_refresh(row(db, id)) => panic!("the claim was not held"),
            () = hold.caught() => hold.release(),
        }
        catch_up(&fleet.here).await;
        eventually("the release", async || !redis.query::<bool>(("EXISTS", &key))).await;
        until_idle(&fleet.here).await;
    }
    assert_eq!(db.loads(), 0);
}

#[tokio::test]
async fn renewal_ends_with_the_call() {
    let (redis, db, lease) = (Redis::start(), Db::default(), ms(300));
    let _fleet = Fleet::on(&redis).await;
    let loader = db.pause(timed_row(db, 1, Timing { lease, ..PATIENT })).await;
    eventually("a renewal", async || redis.command_count("setrange") > 0).await;
    loader.abort().await;
    eventually("the release", async || redis.query::<u64>("DBSIZE") == 0).await;
    tokio::time::sleep(lease).await;
    redis.reset_command_counts();
    tokio::time::sleep(2 * lease).await;
    assert_eq!(redis.command_count("evalsha"), 0);
}

#[tokio::test]
async fn the_caller_gets_its_value_if_redis_stops_while_the_body_runs() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let loader = db.pause(row(db, 1)).await;
    redis.kill();
    assert_eq!((loader.finish().await, db.loads()), (1, 1));
    assert_eq!(fleet.here.cache("rows").stats().store_failures, 1);
}

#[tokio::test]
async fn waiters_on_thousands_of_keys_survive_cancellations_and_lost_wake_ups() {
    let (redis, db, ids) = (Redis::start(), Db::default(), 1000..6000);
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    let loader = db.pause(fleet.there.scope(rows(db, ids.clone().collect()))).await;
    let mut waiters: Vec<_> = ids.map(|id| tokio::spawn(row(db, id))).collect();
    eventually("every waiter", async || fleet.here.health().keys_in_flight == 5000).await;
    catch_up(&fleet.here).await;
    waiters.drain(..2500).for_each(|waiter| waiter.abort());

    proxy.drop_messages(true);
    loader.finish().await.unwrap();
    eventually("a lost wake-up", async || proxy.dropped_messages() > 0).await;
    for waiter in waiters {
        assert_eq!(soon("a waiter", waiter).await.unwrap(), 1);
    }
    assert_eq!(db.loads(), 1);
    assert!(proxy.connection_attempts() <= 5, "{} connections", proxy.connection_attempts());
    for runtime in fleet.both() {
        until_idle(runtime).await;
    }
}
