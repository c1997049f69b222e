//! Refreshes: who runs them, when, and with what.

use std::cell::Cell;
use std::time::Duration;

use cache_runtime::{CacheRuntime, Outcome, distributed_cacheable, with_outcome};
use cache_tests::connect;
use futures_util::future::join_all;
use testkit::{Redis, eventually};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use crate::db::{Answer, Db, Error};
use crate::{in_memory, ms, secs};

impl Db {
    #[distributed_cacheable(cache = "pages", key = "{path}", skip(self), ttl = 200ms, stale_while_revalidate = 5m, lease = 30s)]
    async fn page(&self, path: &str) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "pages", key = "inline", skip(self, runs), ttl = 1s, stale_while_revalidate = 5m, refresh = inline)]
    async fn inline(&self, runs: &mut u32) -> Answer {
        *runs += 1;
        self.query().await
    }

    #[distributed_cacheable(cache = "pages", key = "ahead", skip(self), ttl = 60s, jitter = 0s, refresh_ahead = 10s, local_ttl = 1h)]
    async fn ahead(&self) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "pages", key = "xfetch", skip(self), ttl = 60s, jitter = 0s, xfetch = 1.0)]
    async fn xfetch(&self) -> Answer {
        self.query().await
    }

    /// The nested call panics if there is no runtime.
    #[distributed_cacheable(cache = "pages", key = "traced", skip(self), ttl = 1s, stale_while_revalidate = 5m)]
    async fn traced(&self) -> Result<(usize, Vec<String>), Error> {
        Ok((self.row(0).await?, open_spans()))
    }
}

fn open_spans() -> Vec<String> {
    let names = Span::current().with_subscriber(|(id, dispatch)| {
        let span = dispatch.downcast_ref::<Registry>()?.span(id)?;
        Some(span.scope().map(|span| span.name().to_owned()).collect())
    });
    names.flatten().unwrap_or_default()
}

#[tokio::test]
async fn nobody_waits_for_a_slow_refresh_and_a_failed_one_backs_off() {
    let (redis, db, reads) = (Redis::start(), Db::default(), Cell::new(0));
    let fleet = [connect(redis.url()).await, connect(redis.url()).await];
    assert_eq!(fleet[0].scope(db.page("/")).await, Ok(1));
    db.state().error = Some(Error::Database);
    let stall = db.stall().await;

    let read_until_refreshed = async || {
        loop {
            let (page, outcome) = with_outcome(db.page("/")).await;
            assert!(matches!(outcome, Outcome::Hit | Outcome::Stale), "{outcome}");
            if page.unwrap() > 1 {
                return;
            }
            reads.set(reads.get() + 1);
            sleep(ms(5)).await;
        }
    };
    let readers =
        join_all(fleet.iter().cycle().take(50).map(|process| process.scope(read_until_refreshed())));
    let fail_the_first_refresh = async {
        eventually("a refresh", async || db.queries() == 2).await;
        let before = reads.get();
        eventually("reads during the refresh", async || reads.get() > before + 1_000).await;
        assert_eq!(db.queries(), 2);
        db.state().error = None;
        drop(stall);
        Instant::now()
    };
    let (_, failed) = tokio::join!(readers, fail_the_first_refresh);

    let back_off = db.state().starts[2] - failed;
    println!("the second refresh began {back_off:?} after the first failed");
    assert!(back_off >= ms(240), "{back_off:?}");
    assert_eq!(db.peak(), 1);
    assert_eq!(fleet.iter().map(|process| process.cache("pages").stats().refresh_failures).sum::<u64>(), 1);
}

#[tokio::test(start_paused = true)]
async fn failing_refreshes_slow_down_and_the_stale_window_ends() {
    let (_guard, db) = (in_memory(), Db::default());
    db.page("/").await.unwrap();
    db.state().error = Some(Error::Database);
    let loaded = Instant::now();
    while db.page("/").await == Ok(1) {
        sleep(ms(100)).await;
    }
    assert_eq!(loaded.elapsed().as_secs(), 300);
    assert!((10..20).contains(&db.queries()), "{} queries for 3,000 calls", db.queries());
}

#[tokio::test(start_paused = true)]
async fn an_inline_refresh_delays_only_the_caller_that_runs_it() {
    let (_guard, db) = (in_memory(), Db::taking(ms(500)));
    db.inline(&mut 0).await.unwrap();
    sleep(secs(2)).await;
    let (mut runs, began) = ([0; 10], Instant::now());
    let calls = runs.iter_mut().map(async |runs| (db.inline(runs).await, began.elapsed() >= ms(500)));
    let answers = join_all(calls).await;
    assert_eq!(runs.iter().sum::<u32>(), 1);
    for (runs, answer) in runs.into_iter().zip(answers) {
        assert_eq!(answer, if runs == 1 { (Ok(2), true) } else { (Ok(1), false) });
    }
}

/// Calls steadily through ten refreshes, and returns each replaced value's age when its refresh began.
async fn ages_at_refresh(load_time: Duration, call: impl AsyncFn(&Db) -> Answer) -> Vec<Duration> {
    let (_guard, db) = (in_memory(), Db::taking(load_time));
    call(&db).await.unwrap();
    while db.queries() <= 10 {
        let (_, outcome) = with_outcome(call(&db)).await;
        assert!(matches!(outcome, Outcome::Hit | Outcome::LocalHit), "{outcome}");
        sleep(load_time / 50).await;
    }
    db.state().starts.windows(2).map(|pair| pair[1] - pair[0] - load_time).collect()
}

#[tokio::test(start_paused = true)]
async fn refresh_ahead_starts_at_varied_points_of_its_window_even_behind_the_local_tier() {
    let ages = ages_at_refresh(secs(2), async |db| db.ahead().await).await;
    assert!(ages.iter().all(|age| (secs(50)..secs(59)).contains(age)), "{ages:?}");
    assert!(ages.iter().any(|age| age.abs_diff(ages[0]) > ms(200)), "{ages:?}");
}

#[tokio::test(start_paused = true)]
async fn xfetch_starts_earlier_for_a_slower_load() {
    let lead = async |load_time| {
        let ages = ages_at_refresh(load_time, async |db| db.xfetch().await).await;
        secs(60) - ages.iter().sum::<Duration>() / 10
    };
    let (quick, slow) = (lead(secs(3)).await, lead(secs(9)).await);
    assert!(slow > quick + secs(5), "{quick:?} and {slow:?}");
}

#[tokio::test(start_paused = true)]
async fn a_background_refresh_keeps_its_callers_runtime_and_span() {
    let _subscriber = tracing::subscriber::set_default(Registry::default());
    let (runtime, db) = (CacheRuntime::in_memory(), Db::default());
    let traced = async || runtime.scope(db.traced()).await.unwrap();
    let first = traced().await;
    sleep(secs(2)).await;
    assert_eq!(traced().instrument(tracing::info_span!("request")).await, first);
    sleep(ms(1)).await;
    let (row, spans) = traced().await;
    assert_eq!(row, 1, "the nested call hits in the same runtime");
    assert!(spans.contains(&"request".to_owned()), "{spans:?}");
}

#[tokio::test(start_paused = true)]
async fn an_entry_shorter_than_the_refresh_window_is_not_reloaded_on_every_hit() {
    #[distributed_cacheable(cache = "gone", key = "one", skip(db), ttl = 10m, refresh_ahead = 1m, negative_ttl = 30s)]
    async fn gone(db: &Db) -> Option<usize> {
        db.query().await.err().map(|_| 0)
    }

    let (_guard, db) = (in_memory(), Db::default());
    for _ in 0..600 {
        assert_eq!(gone(&db).await, None);
        sleep(ms(100)).await;
    }
    assert!((3..=5).contains(&db.queries()), "{} loads in a minute", db.queries());
}
