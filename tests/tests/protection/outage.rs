//! Redis is slow or gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cache_runtime::{
    CacheError, CacheRuntime, Outcome, Settings, cache_evict, cache_key, distributed_cacheable, with_outcome,
};
use cache_tests::{builder, connect};
use futures_util::future::join_all;
use testkit::{Links, Proxy, Redis, eventually};
use tokio::time::{Instant, sleep, timeout};

use crate::db::{Answer, Db, Error};
use crate::{ms, secs};

const CALLERS: u32 = 2_000;

impl Db {
    #[cache_evict(cache = "rows", key = "{id}")]
    async fn update(&self, id: u32) {}

    #[distributed_cacheable(cache = "strict", key = "{id}", skip(self), on_outage = fail)]
    async fn strict(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "rows", key = "{id}", skip(self), ttl = 1h, local_ttl = 1ms, stale_if_error = 1h, on_outage = stale)]
    async fn lenient(&self, id: u32) -> Answer {
        self.query().await
    }

    async fn rows(&self, callers: u32) -> Vec<(usize, Outcome)> {
        let answers = self.burst(callers, |db, id| async move { with_outcome(db.row(id)).await }).await;
        answers.into_iter().map(|(answer, outcome)| (answer.unwrap(), outcome)).collect()
    }
}

fn all_hit(answers: &[(usize, Outcome)]) -> bool {
    answers.iter().all(|(_, outcome)| *outcome == Outcome::Hit)
}

async fn healthy(runtime: &CacheRuntime) {
    eventually("good health", async || runtime.health().is_healthy()).await;
}

/// With the default settings. Redis keeps its data, so an eviction that was lost would show.
async fn ride_out(begin_outage: fn(&Redis), end_outage: fn(&Redis)) {
    let (redis, db) = (Redis::start(), Db::taking(ms(20)));
    let runtime = CacheRuntime::builder().url(redis.url()).connect_lazy().unwrap();
    let _guard = runtime.install_for_thread();
    eventually("a warm cache", async || all_hit(&db.rows(CALLERS).await)).await;
    let newest_cached = db.queries();
    db.state().peak = 0;

    let calling = Arc::new(AtomicU32::new(0));
    let callers = db.burst(CALLERS, |db, id| {
        let calling = Arc::clone(&calling);
        async move {
            calling.fetch_add(1, SeqCst);
            while db.row(id).await.expect("no caller sees the outage") <= newest_cached {}
        }
    });
    let (_, began) = tokio::join!(callers, async {
        eventually("every caller to be busy", async || calling.load(SeqCst) == CALLERS).await;
        begin_outage(&redis);
        Instant::now()
    });
    let (peak, answered) = (db.peak(), began.elapsed());
    assert!(peak <= 32, "{peak} bodies at once");

    join_all((0..200).map(|id| db.update(id))).await;
    let health = runtime.health();
    assert_eq!((health.unreachable, health.queued_evictions), (vec![redis.address()], 200));

    end_outage(&redis);
    let returned = Instant::now();
    eventually("caching to resume", async || {
        let answers = db.rows(100).await;
        assert!(answers.iter().all(|(row, _)| *row > newest_cached), "an evicted value came back");
        all_hit(&answers)
    })
    .await;
    let resumed = returned.elapsed();
    println!("at most {peak} bodies, all answered in {answered:?}, caching resumed in {resumed:?}");
    assert!(resumed < secs(3), "{resumed:?}");

    healthy(&runtime).await;
    let _other_process = connect(redis.url()).await.install_for_thread();
    for (id, (row, _)) in db.rows(300).await.into_iter().enumerate() {
        assert_eq!(row > newest_cached, id < 200, "row {id}");
    }
}

#[tokio::test]
async fn redis_is_killed_under_2000_callers() {
    ride_out(Redis::stop, Redis::restart_with_data).await;
}

#[tokio::test]
async fn redis_is_frozen_under_2000_callers() {
    ride_out(Redis::freeze, Redis::thaw).await;
}

#[tokio::test]
async fn on_outage_loads_serves_the_local_copy_or_fails() {
    let (redis, db) = (Redis::start(), Db::default());
    let _guard = connect(redis.url()).await.install_for_thread();
    assert_eq!([db.strict(0).await, db.lenient(1).await, db.lenient(2).await], [Ok(1), Ok(2), Ok(3)]);
    redis.kill();
    sleep(ms(2)).await;

    assert_eq!(db.strict(0).await, Err(Error::Unavailable));
    assert_eq!(with_outcome(db.lenient(1)).await, (Ok(2), Outcome::Stale));
    assert_eq!(with_outcome(db.row(1)).await, (Ok(4), Outcome::Loaded));
    assert_eq!(db.lenient(9).await, Ok(5), "with no local copy, it loads");
    db.update(2).await;
    assert_eq!(db.lenient(2).await, Ok(6), "an evicted copy never stands in");
}

#[tokio::test]
async fn callers_of_one_key_still_share_loads() {
    let (redis, db) = (Redis::start(), Db::taking(ms(100)));
    let _guard = connect(redis.url()).await.install_for_thread();
    redis.kill();
    db.burst(500, |db, _| async move { db.row(1).await.unwrap() }).await;
    assert!(db.queries() <= 3 && db.peak() == 1, "{} queries, {} at once", db.queries(), db.peak());
}

#[tokio::test]
async fn connect_lazy_starts_without_redis_and_health_follows_it() {
    let (redis, db) = (Redis::start(), Db::taking(ms(20)));
    redis.kill();
    assert!(builder(redis.url()).connect().await.is_err());
    let runtime = builder(redis.url()).origin_limit(4).connect_lazy().unwrap();
    let _guard = runtime.install_for_thread();
    db.rows(20).await;
    let health = runtime.health();
    assert_eq!((db.peak(), health.is_healthy(), health.subscribed), (3, false, false));
    assert_eq!(health.unreachable, [redis.address()]);

    redis.restart();
    healthy(&runtime).await;
    assert_eq!(db.row(1).await, db.row(1).await);
}

#[tokio::test]
async fn a_full_eviction_queue_collapses_into_a_clear_of_the_caches_in_it() {
    let (redis, db, mut settings) = (Redis::start(), Db::default(), Settings::default());
    (settings.url, settings.timeout, settings.max_queued_evictions) = (Some(redis.url()), secs(30), 10);
    let runtime = CacheRuntime::builder().settings(settings).connect().await.unwrap();
    let _guard = runtime.install_for_thread();
    db.rows(100).await;
    let bystander = db.strict(0).await;
    redis.stop();

    let by_hand = runtime.cache("rows").evict(cache_key!("0")).await;
    assert!(matches!(by_hand, Err(CacheError::EvictionQueued { .. })), "{by_hand:?}");
    for id in 1..1_000 {
        db.update(id).await;
        assert!((1..=10).contains(&runtime.health().queued_evictions));
    }
    redis.restart_with_data();
    healthy(&runtime).await;
    assert_eq!(redis.query::<Vec<String>>(("KEYS", "cache:[^#]*")), ["cache:strict:0"]);
    assert_eq!(db.strict(0).await, bystander);
}

#[tokio::test]
async fn a_dead_server_is_probed_and_not_called_for_each_request() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::start(redis.port());
    let runtime = connect(proxy.url()).await;
    let _guard = runtime.install_for_thread();
    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    for id in 0..1_000 {
        db.row(id).await.unwrap();
    }
    assert!(proxy.connection_attempts() < 200, "{} attempts", proxy.connection_attempts());
    let health = runtime.health();
    assert_eq!((health.keys_in_flight, health.running_bodies, runtime.stats().open_breakers), (0, 0, 1));
}

#[tokio::test]
async fn callers_that_give_up_on_a_slow_server_leave_nothing_behind() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::start(redis.port());
    let runtime = connect(proxy.url()).await;
    let _guard = runtime.install_for_thread();
    db.row(0).await.unwrap();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = (tasks(), proxy.connection_attempts());

    let slow = proxy.hold_replies(Links::Data);
    for wave in 0..20 {
        let give_up = |db: Db, id| async move { timeout(ms(5), db.row(wave * 500 + id)).await.unwrap_err() };
        db.burst(500, give_up).await;
    }
    assert_eq!((tasks(), proxy.connection_attempts()), before);
    assert_eq!(runtime.health().keys_in_flight, 0);
    slow.release();

    assert_eq!(db.row(0).await, Ok(1));
    let sent: u32 = redis.info("keyspace_misses").unwrap();
    assert!(sent < 5_000, "{sent} of 10,000 abandoned reads were sent all the same");
}
