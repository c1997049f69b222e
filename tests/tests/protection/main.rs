//! Expiry, missing rows and a dead Redis never reach the database as a flood.
//!
//! Tests with a paused clock use the in-memory store, which follows it, so their times are exact.

mod absence;
mod db;
mod expiry;
mod limits;
mod outage;
mod processes;
mod refresh;
mod settings;

use std::time::Duration;

use cache_runtime::{CacheRuntime, ThreadGuard};

fn in_memory() -> ThreadGuard {
    CacheRuntime::in_memory().install_for_thread()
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
