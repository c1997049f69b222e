//! Once Redis is back from a short fault, callers and locks go on as if nothing had happened.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use cache_runtime::{CacheRuntime, Lock, LockGuard, Outcome, cache_key, distributed_cacheable, with_outcome};
use cache_tests::{Fleet, connect};
use futures_util::future::{join_all, select_all};
use testkit::{Links, Proxy, Redis, eventually, soon};
use tokio::time::{Instant, sleep};

use crate::db::{Answer, Db, Error};
use crate::{in_an_outage, ms, secs, steadily, until_unreachable};

impl Db {
    /// Spawns a call to its own cache, which so competes with it for permits.
    #[distributed_cacheable(cache = "rows", key = "spawning:{id}", skip(self))]
    async fn spawning(&self, id: u32) -> Answer {
        let db = self.clone();
        tokio::spawn(async move { db.row(id).await }).await.unwrap()
    }

    #[distributed_cacheable(cache = "rows", key = "plain-spawning:{id}", skip(self))]
    async fn plain_spawning(&self, id: u32) -> usize {
        let db = self.clone();
        tokio::spawn(async move { db.plain_row(id).await }).await.unwrap()
    }

    #[distributed_cacheable(cache = "rows", key = "{id}", skip(self))]
    async fn plain_row(&self, id: u32) -> usize {
        self.query().await.unwrap()
    }

    #[distributed_cacheable(cache = "fast", key = "{id}", skip(self))]
    async fn fast(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(
        cache = "lenient", key = "{id}", skip(self), tags = ["row:{id}"], local_ttl = 1h, ttl = 1h,
        stale_if_error = 1h, on_outage = stale,
    )]
    async fn lenient_row(&self, id: u32) -> Answer {
        self.query().await
    }
}

/// `here` has the default timeout, and goes through the proxy.
async fn fleet_on(redis: &Redis) -> (Fleet, Proxy) {
    let proxy = Proxy::start(redis.port());
    let here = CacheRuntime::builder().url(proxy.url()).connect_lazy().unwrap();
    eventually("good health", async || here.health().is_healthy()).await;
    (Fleet::new(here, connect(redis.url()).await), proxy)
}

/// Tries again, because on a loaded machine a claim can outlast the default timeout.
async fn hold(lock: Lock) -> LockGuard {
    let mut guard = None;
    eventually("the lock", async || {
        guard = lock.acquire().await.ok();
        guard.is_some()
    })
    .await;
    guard.unwrap()
}

async fn stall(proxy: &Proxy, length: Duration) {
    let _hold = proxy.hold_requests(Links::All);
    sleep(length).await;
}

async fn cut(proxy: &Proxy, length: Duration) {
    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    sleep(length).await;
    proxy.refuse_connections(false);
}

#[tokio::test]
async fn bodies_that_spawn_cached_calls_outlast_a_stall() {
    let (redis, db) = (Redis::start(), Db::taking(ms(5)));
    let (fleet, proxy) = fleet_on(&redis).await;
    let stall = proxy.hold_requests(Links::All);
    let end_stall = async {
        // By then the outer bodies have all the permits that their cache may hold.
        eventually("bodies without the lock", async || fleet.here.cache("rows").stats().unlocked_loads >= 24)
            .await;
        sleep(ms(200)).await;
        stall.release();
        Instant::now()
    };
    let (answers, _, returned) = tokio::join!(
        db.burst(100, |db, id| async move { db.spawning(id).await }),
        db.burst(100, |db, id| async move { db.plain_spawning(id + 100).await }),
        end_stall,
    );
    assert!(answers.iter().all(Result::is_ok));
    println!("all answered {:?} after Redis's return", returned.elapsed());
    assert!(returned.elapsed() < secs(10), "they waited for `wait` or `max_hold`");
}

#[tokio::test]
async fn callers_that_queue_for_the_origin_read_again_when_redis_is_back() {
    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = fleet_on(&redis).await;
    fleet.there.scope(join_all((0..100).map(|id| db.row(id)))).await;
    let _no_query_ends = db.stall().await;

    let stall = proxy.hold_requests(Links::All);
    let call = |id| {
        let db = db.clone();
        tokio::spawn(async move { db.row(id).await })
    };
    let calls: Vec<_> = (0..100).map(call).collect();
    eventually("the permits to run out", async || db.state().running == 24).await;
    stall.release();
    let returned = Instant::now();
    eventually("the queued callers", async || calls.iter().filter(|call| call.is_finished()).count() == 76)
        .await;
    println!("the queue was answered {:?} after Redis's return", returned.elapsed());
    let stats = fleet.here.cache("rows").stats();
    assert_eq!((stats.failed, stats.waited + stats.hits), (0, 76));
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_a_slow_cache_leaves_permits_for_a_fast_one() {
    let _outage = in_an_outage().await;
    let (slow, fast, ids) = (Db::taking(secs(1)), Db::taking(ms(2)), AtomicU32::new(0));
    let timed_fast_call = async || {
        let started = Instant::now();
        fast.fast(ids.fetch_add(1, SeqCst)).await.unwrap();
        started.elapsed()
    };
    let (_, times) = tokio::join!(
        steadily(2400, ms(12), || slow.row(ids.fetch_add(1, SeqCst))),
        steadily(300, ms(100), timed_fast_call),
    );
    assert!(times.iter().all(|time| *time < ms(10)), "{:?}", times.iter().max());
    assert_eq!(slow.peak(), 24);
}

#[tokio::test]
async fn forty_locks_keep_their_holders_through_stalls_and_cuts() {
    let redis = Redis::start();
    let (fleet, proxy) = fleet_on(&redis).await;
    let acquire = async |id: u32| {
        let lock = fleet.here.lock(cache_key!("{id}"));
        hold(if id < 20 { lock.lease(secs(3)) } else { lock }).await
    };
    let guards = join_all((0..40).map(acquire)).await;
    let rival = async |id: u32| fleet.there.lock(cache_key!("{id}")).wait(secs(600)).acquire().await;
    let faults = async {
        stall(&proxy, ms(600)).await;
        sleep(secs(1)).await;
        cut(&proxy, ms(400)).await;
        sleep(secs(1)).await;
        stall(&proxy, ms(1500)).await;
        sleep(secs(2)).await;
    };
    tokio::select! {
        () = faults => assert!(!guards.iter().any(|guard| guard.is_lost())),
        _ = select_all((0..40).map(|id| Box::pin(rival(id)))) => panic!("a second holder"),
    }
}

#[tokio::test]
async fn a_lock_has_a_lease_of_ten_seconds_by_default() {
    let redis = Redis::start();
    let runtime = connect(redis.url()).await;
    let guard = runtime.lock(cache_key!("1")).acquire().await.unwrap();
    // The token is the time of the grant in microseconds, and these bytes are the deadline in milliseconds.
    let deadline: Vec<u8> = redis.query(("GETRANGE", "cache:#lock:1", 29, 36));
    let lease = f64::from_le_bytes(deadline.try_into().unwrap()) - guard.fencing_token() as f64 / 1000.0;
    assert!((9_990.0..15_000.0).contains(&lease), "{lease} ms");
}

#[tokio::test]
async fn a_lock_whose_release_or_claim_met_a_fault_is_free_when_redis_is_back() {
    let redis = Redis::start();
    let (fleet, proxy) = fleet_on(&redis).await;
    let lock =
        |runtime: &CacheRuntime, id: u32| runtime.lock(cache_key!("{id}")).lease(secs(120)).wait(secs(5));
    let released = hold(lock(&fleet.here, 1)).await;
    let dropped = hold(lock(&fleet.here, 2)).await;

    // Redis runs the claim, and its reply comes too late.
    let replies = proxy.hold_replies(Links::All);
    lock(&fleet.here, 3).acquire().await.unwrap_err();
    until_unreachable(&fleet.here).await;
    released.release().await;
    drop(dropped);
    sleep(ms(200)).await;
    replies.release();
    let returned = Instant::now();
    for id in 1..=3 {
        lock(&fleet.there, id).acquire().await.unwrap().release().await;
    }
    println!("free {:?} after Redis's return", returned.elapsed());

    // A frozen Redis runs the claim only when it comes back.
    eventually("good health", async || fleet.here.health().is_healthy()).await;
    redis.freeze();
    lock(&fleet.here, 4).acquire().await.unwrap_err();
    redis.thaw();
    sleep(ms(50)).await;
    lock(&fleet.there, 4).acquire().await.unwrap().release().await;
}

#[tokio::test]
async fn a_distant_process_gets_its_turns_at_a_contended_lock() {
    const FAR_TURNS: u32 = 30;
    let redis = Redis::start();
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    proxy.delay_requests(ms(5));
    let take_turn = async |runtime: &CacheRuntime| {
        let guard = runtime.lock(cache_key!("1")).acquire().await.unwrap();
        sleep(ms(2)).await;
        guard.release().await;
    };
    let near_turns = AtomicU32::new(0);
    let near = async |_| loop {
        take_turn(&fleet.there).await;
        near_turns.fetch_add(1, SeqCst);
    };
    let far = async {
        for _ in 0..FAR_TURNS {
            take_turn(&fleet.here).await;
        }
    };
    tokio::select! {
        () = soon("the distant process", far) => {}
        _ = join_all((0..4).map(near)) => unreachable!(),
    }
    let near_turns = near_turns.into_inner();
    println!("{near_turns} turns for four near callers, and {FAR_TURNS} for one far away");
    assert!(near_turns < 20 * FAR_TURNS);
}

/// Begins an outage, and returns the ids below `ids` that have no stale copy.
async fn without_a_copy(fleet: &Fleet, proxy: &Proxy, ids: u32) -> Vec<u32> {
    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    until_unreachable(&fleet.here).await;
    eventually("the subscription to end", async || !fleet.here.health().subscribed).await;
    let mut missing = Vec::new();
    for id in 0..ids {
        if with_outcome(Db::default().lenient_row(id)).await.1 != Outcome::Stale {
            missing.push(id);
        }
    }
    missing
}

#[tokio::test]
async fn stale_copies_outlast_unrelated_evictions() {
    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    join_all((0..100).map(|id| db.lenient_row(id))).await;
    let unrelated = (0..30_000).map(|id| cache_key!("{id}"));
    fleet.here.cache("others").evict_many(unrelated).await.unwrap();
    fleet.here.cache("lenient").evict(cache_key!("1")).await.unwrap();
    fleet.here.evict_tag(cache_key!("row:2")).await.unwrap();
    assert_eq!(without_a_copy(&fleet, &proxy, 100).await, [1, 2]);

    fleet.here.cache("lenient").clear().await.unwrap_err();
    assert_eq!(without_a_copy(&fleet, &proxy, 100).await.len(), 100);
}

#[tokio::test]
async fn stale_copies_outlast_a_reconnect_but_serve_only_in_an_outage() {
    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    join_all((0..10).map(|id| db.lenient_row(id))).await;
    assert_eq!(without_a_copy(&fleet, &proxy, 10).await, [0; 0]);
    fleet.there.cache("lenient").evict_many([cache_key!("1"), cache_key!("2")]).await.unwrap();
    proxy.refuse_connections(false);
    eventually("good health", async || fleet.here.health().is_healthy()).await;

    assert_eq!(db.lenient_row(1).await, Ok(11), "it missed the notice, and asks Redis");
    db.state().error = Some(Error::Database);
    db.lenient_row(2).await.unwrap_err();
    assert_eq!(
        without_a_copy(&fleet, &proxy, 10).await,
        [2],
        "only a copy that it knows to be evicted is gone"
    );
}
