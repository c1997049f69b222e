//! Slow bodies, impatient callers and futures that nobody polls all leave a key usable.

use std::pin::pin;
use std::time::Duration;

use cache_runtime::{CacheRuntime, Outcome, cache_key, distributed_cacheable, with_outcome};
use cache_tests::{Fleet, catch_up};
use futures_util::poll;
use testkit::{Redis, eventually, soon};
use tokio::time::{Instant, sleep, timeout};

use crate::db::{Answer, Db};
use crate::{in_an_outage, in_memory, ms, secs, steadily};

impl Db {
    #[distributed_cacheable(cache = "rows", key = "{id}", skip(self), tags = ["rows"])]
    async fn tagged_row(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "rows", key = "{id}", skip(self), max_concurrent_loads = 2)]
    async fn limited_row(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "rows", key = "{id}", skip(self), wait = wait)]
    async fn row_within(&self, id: u32, wait: Duration) -> Answer {
        self.query().await
    }
}

/// One patient call in `runtime`, among calls that give up after four fifths of the body's time.
async fn patient_call(runtime: &CacheRuntime, body: Duration) -> Answer {
    let db = Db::taking(body);
    let impatient = steadily(1000, body / 10, || timeout(body * 4 / 5, db.row(1)));
    let patient = async {
        sleep(body / 4).await;
        runtime.scope(db.row(1)).await
    };
    tokio::select! {
        answer = patient => answer,
        _ = impatient => panic!("the patient caller outlasted its `wait`"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_patient_caller_gets_the_value_among_impatient_ones() {
    let (fleet, started) = (Fleet::in_memory(), Instant::now());
    patient_call(&fleet.here, secs(1)).await.unwrap();
    assert!(started.elapsed() < secs(4), "{:?}", started.elapsed());
}

#[tokio::test]
async fn a_patient_caller_gets_the_value_among_impatient_ones_in_another_process() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    patient_call(&fleet.there, ms(300)).await.unwrap();
}

/// Calls a 10 s body four times a second for a minute. Returns each call's start, and that of its query.
async fn call_a_slow_body(read: impl AsyncFn(&Db, u32) -> Answer) -> Vec<(Instant, Instant)> {
    let db = Db::taking(secs(10));
    let calls = steadily(240, ms(250), async || (Instant::now(), read(&db, 1).await)).await;
    let failures = calls.iter().filter(|(_, answer)| answer.is_err()).count();
    assert_eq!(failures, 0, "of {} calls", calls.len());
    assert!(db.peak() <= 5, "{} bodies at once", db.peak());
    calls.into_iter().map(|(started, query)| (started, db.state().starts[query.unwrap() - 1])).collect()
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_nobody_waits_out_a_slow_load_that_it_cannot_share() {
    let _outage = in_an_outage().await;
    assert!(call_a_slow_body(Db::row).await.iter().all(|(called, queried)| queried >= called));
}

#[tokio::test(start_paused = true)]
async fn under_evictions_nobody_waits_out_a_slow_load_that_it_cannot_share() {
    for by_tag in [false, true] {
        let fleet = Fleet::in_memory();
        let evict = async || {
            sleep(ms(2900)).await;
            match by_tag {
                true => fleet.here.evict_tag(cache_key!("rows")).await.unwrap(),
                false => fleet.here.cache("rows").evict(cache_key!("1")).await.unwrap(),
            }
            Instant::now()
        };
        let (calls, evictions) = tokio::join!(call_a_slow_body(Db::tagged_row), steadily(30, secs(3), evict));
        for (called, queried) in calls {
            assert!(!evictions.iter().any(|&evicted| queried < evicted && evicted < called));
        }
        assert_eq!(fleet.here.cache("rows").stats().leases_lost, 0, "an eviction is no lost lease");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_outlasts_max_hold_is_cached() {
    for seconds in [35, 600] {
        let (_guard, db) = (in_memory(), Db::taking(secs(seconds)));
        assert_eq!([db.row(1).await, db.row(1).await], [Ok(1), Ok(1)]);
        assert_eq!([db.tagged_row(2).await, db.tagged_row(2).await], [Ok(2), Ok(2)]);
    }
}

#[tokio::test]
async fn a_body_that_outlasts_its_keys_first_ttl_is_cached_in_redis() {
    let (redis, db) = (Redis::start(), Db::taking(secs(4)));
    let fleet = Fleet::on(&redis).await;
    let rows = fleet.here.cache("rows").max_hold(ms(500)).tags([cache_key!("rows")]);
    rows.get_or_load(cache_key!("1"), || db.query()).await.unwrap();
    assert_eq!(with_outcome(db.tagged_row(1)).await, (Ok(1), Outcome::Hit));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_not_polled_in_its_body_holds_its_key_for_max_hold() {
    let (_guard, db) = (in_memory(), Db::taking(secs(1)));
    let mut forgotten = pin!(db.row(1));
    assert!(poll!(&mut forgotten).is_pending());
    sleep(secs(5)).await;
    assert_eq!(db.row(1).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_not_polled_in_the_queue_for_a_permit_is_taken_over() {
    let (_guard, db) = (in_memory(), Db::taking(secs(1)));
    let mut forgotten = pin!(db.limited_row(1));
    let (.., queued) = tokio::join!(db.limited_row(2), db.limited_row(3), async { poll!(&mut forgotten) });
    assert!(queued.is_pending());
    assert_eq!(db.limited_row(1).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_polled_keeps_its_place_in_a_long_queue() {
    let (_guard, db) = (in_memory(), Db::taking(secs(2)));
    let answers = db.burst(28, |db, id| async move { db.limited_row(id % 14).await }).await;
    assert_eq!(answers, Vec::from_iter((1..=14).chain(1..=14).map(Ok)));
}

#[tokio::test]
async fn a_leader_that_is_not_polled_while_it_claims_or_waits_is_taken_over() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let is_leading = || fleet.here.health().keys_in_flight == 1;

    let mut claiming = Box::pin(db.row(1));
    eventually("a claim", async || poll!(&mut claiming).is_pending() && is_leading()).await;
    assert_eq!(db.row_within(1, secs(6)).await, Ok(1));

    let (holder, stall) = (db.clone(), db.stall().await);
    let holder = tokio::spawn(fleet.there.scope(async move { holder.row(2).await }));
    eventually("a load", async || db.queries() == 2).await;
    let mut waiting = Box::pin(db.row(2));
    for _ in 0..3 {
        assert!(poll!(&mut waiting).is_pending());
        catch_up(&fleet.here).await;
    }
    assert!(is_leading());
    drop(stall);
    let (_, answer) = tokio::join!(soon("the holder", holder), db.row_within(2, secs(6)));
    assert_eq!(answer, Ok(2));
}
