//! Cache an async function across a fleet.

#[allow(dead_code, unused_imports)]
mod observe;

pub use observe::{CacheStats, HotKey, LargeKey, Outcome, Percentiles, RedisStats};
