//! Evictions and clears through stalls, outages, restarts and failovers.

mod clears;
mod failovers;
mod fixtures;
mod hiccups;
mod queue;
mod restarts;

#[test]
fn check_raises_no_false_alarm() {
    cache_runtime::check().unwrap();
}
