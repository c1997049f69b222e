//! Mass expiry and cold starts.

use std::collections::HashMap;

use cache_runtime::{
    CacheRuntime, Outcome, Warmer, distributed_cacheable, distributed_cacheable_batch, with_outcome,
};
use cache_tests::connect;
use testkit::{Redis, eventually};
use tokio::time::{Instant, sleep};

use crate::db::{Answer, Db, Error};
use crate::{in_memory, ms, secs};

impl Db {
    #[distributed_cacheable(cache = "few", key = "{id}", skip(self), max_concurrent_loads = 4, wait = 30s)]
    async fn few(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "paced", key = "{id}", skip(self), max_loads_per_second = 20)]
    async fn paced(&self, id: u32) -> Answer {
        self.query().await
    }
}

#[tokio::test]
async fn max_concurrent_loads_bounds_a_cold_start_and_never_holds_up_a_hit() {
    let redis = Redis::start();
    for runtime in [CacheRuntime::in_memory(), connect(redis.url()).await] {
        let (_guard, db) = (runtime.install_for_thread(), Db::default());
        db.few(1_000).await.unwrap();
        let stall = db.stall().await;
        let hit_meanwhile = async {
            eventually("every permit to be taken", async || db.state().running >= 4).await;
            assert_eq!(db.few(1_000).await, Ok(1));
            drop(stall);
        };
        tokio::join!(db.burst(200, |db, id| async move { db.few(id).await.unwrap() }), hit_meanwhile);
        assert_eq!((db.peak(), db.queries()), (4, 201));
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_queued_for_a_permit_obeys_wait() {
    let (_guard, db) = (in_memory(), Db::taking(secs(40)));
    let answers = db.burst(10, |db, id| async move { db.few(id).await }).await;
    assert_eq!(answers.iter().filter(|answer| **answer == Err(Error::WaitTimeout)).count(), 6);
    assert_eq!(db.queries(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_sit_on_the_permit_that_the_load_it_waits_for_needs() {
    #[distributed_cacheable_batch(
        cache = "narrow", key = "{id}", each(id in ids), skip(db),
        max_concurrent_loads = 1, ttl = 1m, stale_while_revalidate = 1h,
    )]
    async fn rows(db: Db, ids: Vec<u32>) -> Result<HashMap<u32, usize>, Error> {
        let row = db.query().await?;
        Ok(ids.into_iter().map(|id| (id, row)).collect())
    }

    let (_guard, db, [stale, slow, wanted]) = (in_memory(), Db::default(), [1, 2, 3]);
    rows(db.clone(), vec![stale]).await.unwrap();
    sleep(secs(120)).await;
    let (stall, mut calls) = (db.stall().await, Vec::new());
    for ids in [vec![slow], vec![wanted], vec![stale, wanted], vec![wanted]] {
        calls.push(tokio::spawn(rows(db.clone(), ids)));
        sleep(ms(1)).await;
    }
    // The caller that takes over joins the queue behind the batch.
    calls.remove(1).abort();
    sleep(ms(1)).await;
    drop(stall);
    for call in calls {
        call.await.unwrap().unwrap();
    }
    assert_eq!(db.queries(), 3);
}

#[tokio::test(start_paused = true)]
async fn max_loads_per_second_paces_loads_and_not_hits() {
    let (_guard, db, began) = (in_memory(), Db::default(), Instant::now());
    for _cold_then_warm in 0..2 {
        db.burst(100, |db, id| async move { db.paced(id).await.unwrap() }).await;
        assert!((ms(4_900)..ms(5_200)).contains(&began.elapsed()), "{:?}", began.elapsed());
    }
    assert!(db.state().starts.windows(21).all(|starts| starts[20] - starts[0] >= ms(990)));
}

#[tokio::test(start_paused = true)]
async fn a_warmer_keeps_to_its_pace_and_its_concurrency() {
    let _guard = in_memory();
    let warmer = Warmer::per_second(100).concurrency(5);
    for (ids, load_time, seconds, peak) in [(0..200, ms(5), 1, 1), (200..400, secs(1), 40, 5)] {
        let (db, began) = (Db::taking(load_time), Instant::now());
        assert_eq!(warmer.warm(ids.clone(), |id| db.row(id)).await, []);
        assert_eq!((began.elapsed().as_secs(), db.peak()), (seconds, peak));
        assert!(db.state().starts.windows(2).all(|starts| starts[1] - starts[0] >= ms(10)));
        for id in ids {
            assert_eq!(with_outcome(db.row(id)).await.1, Outcome::Hit);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_warmer_carries_on_and_returns_what_failed() {
    let (_guard, db) = (in_memory(), Db::default());
    db.row(2).await.unwrap();
    db.state().error = Some(Error::Database);
    let failed = Warmer::per_second(10).warm(1..=3, |id| db.row(id)).await;
    assert_eq!(failed, [(1, Error::Database), (3, Error::Database)]);
}

#[tokio::test(start_paused = true)]
async fn callers_that_gave_up_and_queued_take_the_value_that_came_meanwhile() {
    #[distributed_cacheable(cache = "slow", key = "one", skip(db), wait = 1s)]
    async fn slow(db: Db) -> usize {
        db.query().await.unwrap()
    }

    let (_guard, db) = (in_memory(), Db::taking(secs(2)));
    db.burst(1_000, |db, _| slow(db)).await;
    assert_eq!(db.queries(), 1 + 24, "the holder, and this cache's share of the 32 permits");
}
