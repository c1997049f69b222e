//! Expiry, missing rows and a dead Redis never reach the database as a flood.
//!
//! Tests with a paused clock use the in-memory store, which follows it, so their times are exact.

mod absence;
mod ages;
mod db;
mod expiry;
mod limits;
mod outage;
mod processes;
mod refresh;
mod settings;
mod slow_loads;
mod stalls;
mod task_locals;

use std::time::Duration;

use cache_runtime::{CacheRuntime, ThreadGuard};
use futures_util::stream::{FuturesOrdered, StreamExt};
use testkit::{Redis, eventually};

fn in_memory() -> ThreadGuard {
    CacheRuntime::in_memory().install_for_thread()
}

/// Installs a runtime whose circuit breaker is open. Its calls wait for no socket, so a test can pause the clock.
async fn in_an_outage() -> (ThreadGuard, Redis) {
    let redis = Redis::start();
    redis.kill();
    let runtime = cache_tests::builder(redis.url()).connect_lazy().unwrap();
    until_unreachable(&runtime).await;
    (runtime.install_for_thread(), redis)
}

async fn until_unreachable(runtime: &CacheRuntime) {
    eventually("an open breaker", async || !runtime.health().unreachable.is_empty()).await;
}

/// Starts calls at a fixed interval, however long each takes.
async fn steadily<F: Future>(calls: u32, interval: Duration, call: impl Fn() -> F) -> Vec<F::Output> {
    let call_at = async |index| {
        tokio::time::sleep(interval * index).await;
        call().await
    };
    FuturesOrdered::from_iter((0..calls).map(call_at)).collect().await
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn check_raises_no_false_alarm() {
    cache_runtime::check().unwrap();
}
