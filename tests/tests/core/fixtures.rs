//! The cached functions that most tests call.
//!
//! Their leases outlast their `wait`, so a lock that is not released fails the test that waits for it.

use std::time::Duration;

use cache_runtime::{CacheRuntime, Outcome, cache_key, distributed_cacheable, with_outcome};
use cache_tests::{Db, Error, Fleet};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use testkit::{Links, Proxy, eventually};

pub type Answer = Result<u64, Error>;

/// Asserts that a result is this variant of `CacheError`.
macro_rules! assert_fails {
    ($result:expr, $variant:ident) => {
        match $result.map_err(cache_tests::Error::from) {
            Err(cache_tests::Error::Cache(cache_runtime::CacheError::$variant { .. })) => {}
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
pub(crate) use assert_fails;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub wait: Duration,
    pub lease: Duration,
    pub max_hold: Duration,
}

pub const PATIENT: Timing = Timing { wait: ms(50_000), lease: ms(120_000), max_hold: ms(120_000) };
pub const IMPATIENT: Timing = Timing { wait: ms(50), ..PATIENT };

#[distributed_cacheable(
    cache = "rows", key = "{id}", skip(timing, body),
    wait = timing.wait, lease = timing.lease, max_hold = timing.max_hold,
)]
pub async fn cached(id: u64, timing: Timing, body: BoxFuture<'static, Answer>) -> Answer {
    body.await
}

pub async fn timed_row(db: Db, id: u64, timing: Timing) -> Answer {
    cached(id, timing, db.read().map(Ok).boxed()).await
}

pub async fn row(db: Db, id: u64) -> u64 {
    timed_row(db, id, PATIENT).await.unwrap()
}

#[distributed_cacheable(cache = "books", key = "{id}", skip(db), tags = ["book:{id}"], wait = 50s, lease = 2m)]
pub async fn book(db: Db, id: u64) -> u64 {
    db.read().await
}

/// Shares its entries with [`book`].
#[distributed_cacheable(
    cache = "books", key = "{id}", skip(db), tags = ["book:{id}"], wait = 50s, lease = 2m, local_ttl = 5m,
)]
pub async fn hot_book(db: Db, id: u64) -> u64 {
    db.read().await
}

/// Whether the local tier answers [`hot_book`]. It waits for nothing.
pub fn is_local(id: u64) -> bool {
    let call = with_outcome(hot_book(Db::default(), id));
    matches!(tokio::task::unconstrained(call).now_or_never(), Some((_, Outcome::LocalHit)))
}

/// Calls until there is a local copy, since the notice of an earlier change may void the first.
pub async fn keep_locally(db: Db, id: u64) {
    eventually("a local copy", async || with_outcome(hot_book(db, id)).await.1 == Outcome::LocalHit).await;
}

/// Runs a future, then waits until `here` has heard the notices that it caused.
pub async fn with_notices<T>(fleet: &Fleet, future: impl Future<Output = T>) -> T {
    // Notices arrive in order, so that of one more eviction comes last.
    let marker = u64::MAX;
    keep_locally(Db::default(), marker).await;
    let output = future.await;
    fleet.there.cache("books").evict(cache_key!("{marker}")).await.unwrap();
    eventually("the notices", async || !is_local(marker)).await;
    output
}

/// Cuts a runtime off until its circuit breaker opens. `refuse_connections(false)` ends the outage.
pub async fn begin_outage(runtime: &CacheRuntime, proxy: &Proxy) {
    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    eventually("an open breaker", async || !runtime.health().unreachable.is_empty()).await;
}

/// Runs a future on a thread and a tokio runtime of its own, which end with it.
pub async fn on_own_executor<F: Future<Output: Send> + Send + 'static>(future: F) -> F::Output {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future);
    tokio::task::spawn_blocking(run).await.unwrap()
}

/// A body that fails after its query.
pub fn failure(db: Db) -> BoxFuture<'static, Answer> {
    db.read().map(|_| Err(Error::Query)).boxed()
}
