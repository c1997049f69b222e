//! The lock flow, eviction, batches and the lock alone, through the attributes and the public API.

mod batches;
mod by_hand;
mod evict_attribute;
mod eviction_races;
mod exclusive;
mod failed_loads;
mod fixtures;
mod keys;
mod local_only;
mod local_tier;
mod one_load;
mod options;
mod own_errors;
mod processes;
mod round_trips;
mod rule;
mod runtimes;
mod scopes;
mod shared_absence;
mod shared_keys;
mod takeover;
mod values;
mod variants;
mod writers;

#[test]
fn check_raises_no_false_alarm() {
    cache_runtime::check().unwrap();
}
