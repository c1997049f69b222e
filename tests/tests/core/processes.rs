//! Real processes, which can be killed and paused.

use std::time::Instant;

use cache_runtime::{Outcome, cache_key, distributed_cacheable, with_outcome};
use cache_tests::{Db, Fleet, Order, WORKER_LEASE};
use futures_util::future::join_all;
use testkit::{Child, Redis};

use crate::fixtures::*;

async fn worker(redis: &Redis) -> Child {
    let mut worker = Child::start(env!("CARGO_BIN_EXE_worker"), [redis.url()]);
    worker.expect("ready").await;
    worker
}

/// A worker that is inside the body for this row.
async fn loading(redis: &Redis, id: u64) -> Child {
    let mut worker = worker(redis).await;
    worker.send(&format!("row {id}"));
    worker.expect("loading").await;
    worker
}

/// A worker that has the lock on account 1, and its fencing token.
async fn holding(redis: &Redis) -> (Child, u64) {
    let mut worker = worker(redis).await;
    worker.send("hold 1");
    let token = worker.line().await.parse().unwrap();
    (worker, token)
}

async fn kill_and_take_over<T>(mut holder: Child, takeover: impl Future<Output = T>) -> T {
    holder.kill();
    let killed = Instant::now();
    let output = takeover.await;
    assert!(killed.elapsed() < WORKER_LEASE.mul_f64(1.5), "the takeover took {:?}", killed.elapsed());
    output
}

#[tokio::test]
async fn a_killed_loader_costs_at_most_a_lease_and_a_half() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let loader = loading(&redis, 1).await;
    let waiters = fleet.start(10, |_| row(db, 1)).await;
    assert_eq!(db.loads(), 0);
    assert_eq!((kill_and_take_over(loader, waiters).await, db.loads()), (vec![1; 10], 1));
}

#[tokio::test]
async fn a_paused_loader_does_not_overwrite_the_newer_value() {
    let (redis, db) = (Redis::start(), Db::default());
    let _fleet = Fleet::on(&redis).await;
    let mut late = loading(&redis, 1).await;
    late.pause();
    assert_eq!(row(db, 1).await, 1);
    late.resume();
    late.send("99");
    late.expect("got 99").await;
    assert_eq!(with_outcome(row(db, 1)).await, (1, Outcome::Hit));
}

#[tokio::test]
async fn a_paused_loader_does_not_free_the_next_ones_lock() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let mut late = loading(&redis, 1).await;
    late.pause();
    fleet.here.cache("rows").evict(cache_key!("1")).await.unwrap();
    let next = db.pause(row(db, 1)).await;
    late.resume();
    late.send("99");
    late.expect("got 99").await;
    assert_fails!(fleet.there.scope(timed_row(db, 1, IMPATIENT)).await, WaitTimeout);
    assert_eq!((next.finish().await, fleet.there.scope(row(db, 1)).await, db.loads()), (1, 1, 1));
}

#[tokio::test]
async fn a_value_that_bincode_cannot_read_is_an_equal_hit_in_another_process() {
    #[distributed_cacheable(cache = "orders", key = "sample")]
    async fn order() -> Order {
        panic!("the worker has stored it")
    }

    let redis = Redis::start();
    let _fleet = Fleet::on(&redis).await;
    let mut worker = worker(&redis).await;
    worker.send("order");
    assert!(worker.finish().await.success());
    assert_eq!(order().await, Order::sample());
}

#[tokio::test]
async fn an_installed_runtime_serves_every_thread_and_cannot_be_replaced() {
    let redis = Redis::start();
    let mut worker = worker(&redis).await;
    worker.send("order-on-a-thread");
    worker.send("install");
    assert!(worker.line().await.contains("installed already"));
    assert!(redis.query::<bool>(("EXISTS", "cache:orders:sample")));
}

#[tokio::test]
async fn four_processes_with_overlapping_batches_in_opposite_orders_load_each_id_once() {
    let redis = Redis::start();
    let mut workers = join_all((0..4).map(|_| worker(&redis))).await;
    // In each round, worker n asks for 400 of 700 ids, starting at 100 n.
    for round in 0..5 {
        for (worker, n) in workers.iter_mut().zip(0..) {
            let mut ids: Vec<u64> = (0..400).map(|id| 700 * round + 100 * n + id).collect();
            if n % 2 == 1 {
                ids.reverse();
            }
            worker.send(&format!("doubles {ids:?}"));
        }
    }
    let mut loaded = Vec::new();
    for mut worker in workers {
        assert!(worker.finish().await.success());
        while let Some(ids) = worker.next_line().await {
            loaded.extend(serde_json::from_str::<Vec<u64>>(&ids).unwrap());
        }
    }
    loaded.sort_unstable();
    assert_eq!(loaded, Vec::from_iter(0..3500));
}

/// The workers also check that each fencing token is greater than the last.
#[tokio::test]
async fn four_processes_that_increment_under_the_lock_lose_no_update() {
    let redis = Redis::start();
    let mut workers = join_all((0..4).map(|_| worker(&redis))).await;
    // Each step is reported, so that a slow machine is not taken for a deadlock.
    async fn increment(worker: &mut Child) {
        worker.send("increment 1000");
        for _ in 0..1000 {
            worker.expect("incremented").await;
        }
    }
    join_all(workers.iter_mut().map(increment)).await;
    assert_eq!(redis.query::<u64>(("GET", "count")), 4000);
}

#[tokio::test]
async fn a_killed_lock_holder_costs_one_lease() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let (holder, token) = holding(&redis).await;
    let lock = fleet.here.lock(cache_key!("account:1"));
    assert_fails!(lock.clone().wait(ms(0)).acquire().await, WaitTimeout);
    assert!(kill_and_take_over(holder, lock.acquire()).await.unwrap().fencing_token() > token);
}

#[tokio::test]
async fn a_paused_lock_holder_sees_that_it_lost_the_lease_and_frees_nothing() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let (mut late, token) = holding(&redis).await;
    late.pause();
    let next = fleet.here.lock(cache_key!("account:1")).lease(PATIENT.lease).acquire().await.unwrap();
    late.resume();
    late.send("");
    late.expect("lost: true").await;
    assert!(next.fencing_token() > token && !next.is_lost());
    assert_fails!(fleet.there.lock(cache_key!("account:1")).wait(ms(0)).acquire().await, WaitTimeout);
}
