//! A runtime for each tenant, at no cost.

use std::sync::Arc;

use crate::__private::Eviction;
use crate::address::PARTITIONS;
use crate::error::CacheError;
use crate::runtime::CacheRuntime;

impl CacheRuntime {
    /// A runtime with its own entries, tags and locks, on the same connections, threads, limits and metrics.
    ///
    /// Any text is a name, and the same name gives the same partition in every process. Nothing is kept for it, so
    /// make one for each request. A partition of a partition is a part of it: a clear or a purge of the outer one
    /// reaches the inner one, and nothing else does.
    ///
    /// ```
    /// use cache_runtime::{CacheError, CacheRuntime, cache_key};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), CacheError> {
    /// let runtime = CacheRuntime::in_memory();
    /// runtime.partition("acme").cache("prices").put(cache_key!("7"), &1299).await?;
    /// assert_eq!(runtime.partition("zenith").cache("prices").get::<i32>(cache_key!("7")).await?, None);
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn partition(&self, name: &str) -> Self {
        Self { engine: Arc::clone(&self.engine), partition: self.partition.child(name) }
    }

    /// Evicts all of this partition's entries and tags, and voids its loads in flight. It spares locks. Like a
    /// clear, it scans the whole database.
    ///
    /// # Errors
    /// If this is the root. Or if Redis has not acknowledged the purge, which is then queued.
    pub async fn purge(&self) -> Result<(), CacheError> {
        if self.partition.is_root() {
            return Err(CacheError::not_a_partition());
        }
        let mut eviction = Eviction::new(Some(self));
        eviction.all(PARTITIONS);
        eviction.apply().await
    }
}
