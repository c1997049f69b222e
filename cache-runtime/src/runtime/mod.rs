//! The handle that users hold.

pub(crate) mod ambient;
mod builder;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use self::ambient::ThreadGuard;
pub use self::builder::Builder;
use crate::engine::Engine;
use crate::error::ConnectError;
use crate::observe::RedisStats;
use crate::partition::Partition;
use crate::settings::Settings;
use crate::store::{MemoryStore, Store};

/// The connections and the state behind every annotated function.
///
/// It is cheap to clone, and any tokio runtime can use it, also after the one that made it is gone.
/// Its connections close when the last clone is dropped.
#[derive(Clone)]
pub struct CacheRuntime {
    pub(crate) engine: Arc<Engine>,
    pub(crate) partition: Partition,
}

impl CacheRuntime {
    /// Connects with the default settings. [`Builder::url`] has the forms of `url`.
    ///
    /// # Errors
    /// On a bad URL, password or permission, or if no server answers.
    pub async fn connect(url: impl Into<String>) -> Result<Self, ConnectError> {
        Self::builder().url(url).connect().await
    }

    /// For other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The same behaviour within one process and with no Redis, for tests and first runs. It follows
    /// tokio's clock, so a test can pause time. It holds up to 256 MiB, or
    /// [`Builder::max_in_memory_bytes`], and then drops entries that have not been read lately.
    pub fn in_memory() -> Self {
        Self::on(Arc::new(MemoryStore::new()), Settings::default())
    }

    /// Caches nothing: every body just runs. Locks still hold within the process.
    pub fn disabled() -> Self {
        Self::root(Engine::start(
            Arc::new(MemoryStore::new()),
            Settings::default(),
            Arc::default(),
            None,
            false,
        ))
    }

    pub(crate) fn on(store: Arc<dyn Store>, settings: Settings) -> Self {
        Self::root(Engine::start(store, settings, Arc::default(), None, true))
    }

    fn root(engine: Arc<Engine>) -> Self {
        Self { engine, partition: Partition::default() }
    }

    /// The state of the connection to Redis. It asks nothing of Redis.
    pub fn health(&self) -> Health {
        let engine = &self.engine;
        Health {
            unreachable: engine.backend.store.unreachable(),
            refusing_writes: engine.backend.store.refusing_writes(),
            subscribed: engine.local.is_listening(),
            queued_evictions: engine.evictor.queued(),
            keys_in_flight: engine.backends().map(|backend| backend.flights.len()).sum(),
            running_bodies: engine.backends().map(|backend| backend.leases.len()).sum(),
            local_bytes: engine.local.bytes(),
        }
    }

    /// Round trips to Redis and their latency. [`Cache::stats`](crate::Cache::stats) has each cache's figures.
    pub fn stats(&self) -> RedisStats {
        self.engine.observer.stats()
    }

    /// Releases the locks of this process's loads and flushes its queued evictions. Afterwards misses behave as
    /// in an outage, while hits and evictions still work. A `#[distributed_lock]` stays until its body ends.
    ///
    /// It acts on the root and all its partitions, whichever of them it is called on.
    pub async fn shutdown(&self) {
        self.engine.shut_down().await;
    }
}

impl fmt::Debug for CacheRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheRuntime").field("settings", &self.engine.settings).finish_non_exhaustive()
    }
}

/// A snapshot from [`CacheRuntime::health`].
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The primaries whose circuit breaker is open.
    pub unreachable: Vec<String>,
    /// The primaries that serve hits and refuse writes, each with its error code: `OOM`, `NOREPLICAS`,
    /// `MISCONF` or `READONLY`. One is listed from the first write that it refuses until it takes them again.
    pub refusing_writes: BTreeMap<String, String>,
    /// Whether notices arrive. While they do not, the local tier is bypassed and waiters poll.
    pub subscribed: bool,
    /// Evictions that Redis has yet to acknowledge.
    pub queued_evictions: usize,
    /// Keys that callers in this process are loading or waiting for.
    pub keys_in_flight: usize,
    /// Loads and lock holders in this process.
    pub running_bodies: usize,
    /// The local tier's estimate of its size.
    pub local_bytes: u64,
}

impl Health {
    /// Whether every primary answers and takes writes, notices arrive and no eviction is queued.
    pub fn is_healthy(&self) -> bool {
        self.unreachable.is_empty()
            && self.refusing_writes.is_empty()
            && self.subscribed
            && self.queued_evictions == 0
    }
}
