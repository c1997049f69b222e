//! What `freshness_worker` tells the `protection` tests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Leaves an early refresh time to finish on a busy machine.
pub const TTL: Duration = Duration::from_secs(2);

/// One run of the body, timed by [`wall_clock`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Load {
    pub number: u64,
    pub began: Duration,
    pub ended: Duration,
}

/// What one process's callers got.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The numbers of the loads.
    pub served: BTreeSet<u64>,
    /// The greatest age of a value when it was asked for.
    pub oldest: Duration,
    pub outcomes: BTreeMap<String, u64>,
}

pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}
