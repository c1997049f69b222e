//! What the steady traffic calls. A value is its id and the time of its load.

use std::collections::HashMap;
use std::time::Duration;

use cache_runtime::{
    CacheError, CacheRuntime, cache_key, distributed_cacheable, distributed_cacheable_batch, distributed_lock,
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::history::{Event, Micros, Span, now};
use crate::worker::report;

/// Each cached function has this many entries that stay good for the whole run. In an outage, that is
/// enough for the slow one to want more loads than the origin limit allows.
pub const KEPT_IDS: u64 = 100;
const BRIEF_LEASE: Duration = Duration::from_secs(10);
const LONG_LEASES: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4), Duration::from_secs(10)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Function {
    /// The reads, writes and stampedes of the other run.
    Rows,
    Fast,
    Slow,
    Nested,
    Spawned,
    Failing,
    Batch,
    BriefLock,
    LongLock,
}

impl Function {
    /// With each worker's calls a second.
    pub const ALL: [(Self, u32); 9] = [
        (Self::Rows, 15),
        (Self::Fast, 20),
        (Self::Slow, 25),
        (Self::Nested, 5),
        (Self::Spawned, 10),
        (Self::Failing, 5),
        (Self::Batch, 3),
        (Self::BriefLock, 5),
        (Self::LongLock, 8),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub id: u64,
    pub loaded_at: Micros,
}

/// It is not `Clone`, so callers cannot share one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the query failed")]
    Query,
    #[error(transparent)]
    Cache(#[from] CacheError),
}

async fn query(function: Function, id: u64, millis: u64) -> Value {
    let loaded_at = now();
    report(&Event::Load { function, at: loaded_at });
    sleep(Duration::from_millis(millis)).await;
    Value { id, loaded_at }
}

#[distributed_cacheable(cache = "fast", key = "{id}", tags = ["fast"], ttl = 1d, wait = 5s)]
pub async fn fast(id: u64) -> Result<Value, CacheError> {
    Ok(query(Function::Fast, id, 2).await)
}

#[distributed_cacheable(cache = "slow", key = "{id}", ttl = 1d, wait = 5s)]
pub async fn slow(id: u64) -> Result<Value, CacheError> {
    Ok(query(Function::Slow, id, 2000).await)
}

#[distributed_cacheable(cache = "nested", key = "{id}", ttl = 1d, wait = 5s)]
pub async fn nested(id: u64) -> Result<Value, CacheError> {
    query(Function::Nested, id, 20).await;
    fast(id).await
}

/// Its task inherits no permit, and with no `Result` it cannot give up.
#[distributed_cacheable(cache = "spawned", key = "{id}", ttl = 1d, wait = 5s)]
pub async fn spawned(id: u64) -> Value {
    query(Function::Spawned, id, 200).await;
    tokio::spawn(in_task(id)).await.unwrap()
}

#[distributed_cacheable(cache = "in-task", key = "{id}", ttl = 1d, wait = 5s)]
async fn in_task(id: u64) -> Value {
    query(Function::Spawned, id, 2).await
}

#[distributed_cacheable(cache = "failing", key = "{id}", wait = 5s)]
pub async fn failing(id: u64) -> Result<Value, Error> {
    query(Function::Failing, id, 50).await;
    Err(Error::Query)
}

#[distributed_cacheable_batch(cache = "batch", key = "{id}", each(id in ids), ttl = 1d, wait = 5s)]
pub async fn batch(ids: &[u64]) -> Result<HashMap<u64, Value>, CacheError> {
    let Value { loaded_at, .. } = query(Function::Batch, 0, 20).await;
    Ok(ids.iter().map(|&id| (id, Value { id, loaded_at })).collect())
}

/// Its lease is longer than its `wait`, so a lock that a fault leaves behind fails later calls.
#[distributed_lock(key = "brief:{id}", wait = 3s, lease = BRIEF_LEASE)]
pub async fn brief_lock(id: u64) -> Result<(), CacheError> {
    hold(format!("brief:{id}"), BRIEF_LEASE, Duration::from_millis(20)).await;
    Ok(())
}

/// Tries for a lock that is nearly always taken. The winner keeps it past its lease, in a task of its own.
pub async fn long_lock(runtime: &CacheRuntime, id: u64) -> Result<(), CacheError> {
    let lease = LONG_LEASES[id as usize % LONG_LEASES.len()];
    match runtime.lock(cache_key!("long:{id}")).lease(lease).wait(Duration::from_secs(1)).acquire().await {
        Ok(guard) => drop(tokio::task::spawn_local(async move {
            hold(format!("long:{id}"), lease, lease * 3 / 2).await;
            guard.release().await;
        })),
        Err(CacheError::WaitTimeout { .. }) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

async fn hold(lock: String, lease: Duration, length: Duration) {
    let start = now();
    sleep(length).await;
    report(&Event::Hold { lock, lease, span: Span::since(start) });
}
