//! How long a value lasts, and what stands in for it afterwards.

use std::time::Duration;

use cache_runtime::{CacheRuntime, Outcome, cache_key, distributed_cacheable, with_outcome};
use cache_tests::connect;
use testkit::{Redis, eventually};
use tokio::time::{Instant, sleep, sleep_until};

use crate::db::{Answer, Db, Error};
use crate::{in_memory, ms, secs};

const HOUR: Duration = secs(3600);
const KEYS: u32 = 10_000;

impl Db {
    #[distributed_cacheable(cache = "spread", key = "{id}", skip(self), ttl = 12h, jitter = 2h, wait = 1m)]
    async fn spread(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "extreme", key = "{id}", skip(self, ttl), ttl = ttl, jitter = ttl / 2)]
    async fn lasting(&self, id: u32, ttl: Duration) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(
        cache = "extreme", key = "forever", skip(self), ttl = Duration::MAX, jitter = Duration::MAX, wait = Duration::MAX,
        lease = Duration::MAX, max_hold = Duration::MAX, load_timeout = Duration::MAX, local_ttl = Duration::MAX,
        stale_while_revalidate = Duration::MAX, stale_if_error = Duration::MAX, refresh = inline
    )]
    async fn forever(&self) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "tokens", key = "{life}", skip(self), ttl = 1h, jitter = 0s, ttl_from = |token| secs(token.1))]
    async fn token(&self, life: u64) -> Result<(usize, u64), Error> {
        Ok((self.query().await?, life))
    }

    #[distributed_cacheable(
        cache = "rates", key = "rate", skip(self, ttl), ttl = ttl, jitter = 0s, stale_if_error = 1h,
        wait = 1s, load_timeout = 5s
    )]
    async fn rate(&self, ttl: Duration) -> Answer {
        self.query().await
    }
}

/// Looking reloads an expired key, so each thousand is looked at once, at its own point of the window.
#[tokio::test(start_paused = true)]
async fn keys_stored_together_expire_evenly_in_memory() {
    let (_guard, db, stored) = (in_memory(), Db::default(), Instant::now());
    for id in 0..KEYS {
        db.spread(id).await.unwrap();
    }
    let mut expired = [0_u32; 10];
    for (ninth, count) in (0..).zip(&mut expired) {
        sleep_until(stored + 10 * HOUR + 2 * HOUR * ninth / 9).await;
        for id in ninth * 1_000..(ninth + 1) * 1_000 {
            *count += u32::from(db.spread(id).await.unwrap() > KEYS as usize);
        }
        // The standard deviation is at most 16.
        assert!(count.abs_diff(1_000 * ninth / 9) < 100, "{count} expired after {ninth} ninths");
    }
    assert_eq!((expired[0], expired[9]), (0, 1_000));
}

#[tokio::test]
async fn keys_stored_together_expire_evenly_on_redis() {
    let redis = Redis::start();
    let _guard = connect(redis.url()).await.install_for_thread();
    Db::default().burst(KEYS, |db, id| async move { db.spread(id).await.unwrap() }).await;
    let script = "local ttls = redis.call('KEYS', 'cache:spread:*') \
                  for i, key in ipairs(ttls) do ttls[i] = redis.call('TTL', key) end return ttls";
    let mut expiries = [0; 10];
    for ttl in redis.query::<Vec<u64>>(("EVAL", script, 0)).into_iter().map(secs) {
        assert!((10 * HOUR - secs(60)..=12 * HOUR).contains(&ttl), "{ttl:?}");
        expiries[((12 * HOUR - ttl).div_duration_f64(HOUR / 5) as usize).min(9)] += 1;
    }
    println!("expiries in each tenth of the jitter window: {expiries:?}");
    assert_eq!(expiries.iter().sum::<u32>(), KEYS);
    // The standard deviation is 30.
    assert!(expiries.iter().all(|count| (820..=1_180).contains(count)), "{expiries:?}");
}

#[tokio::test]
async fn extreme_ttls_neither_overflow_nor_make_a_key_immortal() {
    let redis = Redis::start();
    for runtime in [CacheRuntime::in_memory(), connect(redis.url()).await] {
        let (_guard, db) = (runtime.install_for_thread(), Db::default());
        for (id, ttl) in (0..).zip([ms(1), ms(500)]) {
            let first = db.lasting(id, ttl).await.unwrap();
            let left: i64 = redis.query(("PTTL", format!("cache:extreme:{id}")));
            assert!(left != -1 && left <= ttl.as_millis() as i64, "{left} ms left of {ttl:?}");
            sleep(ttl + ms(2)).await;
            assert_eq!(db.lasting(id, ttl).await, Ok(first + 1));
        }
        assert_eq!(db.lasting(2, Duration::MAX).await, db.lasting(2, Duration::MAX).await);
        assert_eq!(db.forever().await, db.forever().await);
    }
    for key in ["cache:extreme:2", "cache:extreme:forever"] {
        assert!(redis.query::<i64>(("PTTL", key)) > 0, "{key} has no TTL");
    }
}

#[tokio::test(start_paused = true)]
async fn ttl_from_is_capped_by_ttl_and_zero_stores_nothing() {
    let (_guard, db) = (in_memory(), Db::default());
    for (asked, life) in [(60, secs(60)), (u64::MAX, HOUR)] {
        let first = db.token(asked).await;
        sleep(life - ms(5)).await;
        assert_eq!(db.token(asked).await, first);
        sleep(ms(10)).await;
        assert_ne!(db.token(asked).await, first);
    }
    assert_ne!(db.token(0).await, db.token(0).await);
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_failures_timeouts_and_waiters_until_its_window_ends() {
    let (_guard, db) = (in_memory(), Db::default());
    let rate = || with_outcome(db.rate(secs(60)));
    assert_eq!(rate().await.0, Ok(1));
    sleep(secs(61)).await;
    db.state().error = Some(Error::Database);
    assert_eq!(rate().await, (Ok(1), Outcome::Stale));

    let stall = db.stall().await;
    let (loader, waiter) = tokio::join!(rate(), rate());
    assert_eq!([loader, waiter], [(Ok(1), Outcome::Stale), (Ok(1), Outcome::Stale)]);
    drop(stall);

    sleep(HOUR).await;
    assert_eq!(rate().await, (Err(Error::Database), Outcome::Failed));
}

#[tokio::test]
async fn stale_if_error_on_redis_never_serves_an_evicted_value() {
    let (redis, db) = (Redis::start(), Db::default());
    let runtime = connect(redis.url()).await;
    let rate = || runtime.scope(with_outcome(db.rate(ms(1))));
    eventually("an expired value to be replaced", async || rate().await.0 == Ok(2)).await;
    db.state().error = Some(Error::Database);
    eventually("the old value to stand in", async || rate().await == (Ok(2), Outcome::Stale)).await;
    runtime.cache("rates").evict(cache_key!("rate")).await.unwrap();
    assert_eq!(rate().await.0, Err(Error::Database));
}

#[tokio::test(start_paused = true)]
async fn load_timeout_drops_the_body_and_frees_the_key() {
    let (_guard, db, began) = (in_memory(), Db::taking(HOUR), Instant::now());
    assert_eq!(db.rate(HOUR).await, Err(Error::LoadTimeout));
    assert_eq!(db.state().running, 0);
    db.state().delay = Duration::ZERO;
    assert_eq!(db.rate(HOUR).await, Ok(2));
    assert_eq!(began.elapsed().as_secs(), 5);
}
