//! The lock of `#[distributed_lock]`, by hand.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::context::Enclosing;
use crate::engine::Lease;
use crate::error::CacheError;
use crate::exclusive::HeldLock;
use crate::key::Key;
use crate::policy::Policy;
use crate::runtime::CacheRuntime;

/// Inside a `#[distributed_lock]` function, the lease of the innermost lock.
pub fn current_lock() -> Option<LockLease> {
    Enclosing::current().lock.map(LockLease)
}

impl CacheRuntime {
    /// A lock that one caller in the fleet holds at a time, shared with `#[distributed_lock]`.
    ///
    /// ```
    /// # use cache_runtime::{CacheError, CacheRuntime, cache_key};
    /// # async fn example(runtime: CacheRuntime, id: u64) -> Result<(), CacheError> {
    /// let guard = runtime.lock(cache_key!("order:{id}")).acquire().await?;
    /// let token = guard.fencing_token(); // pass it on with each write
    /// guard.release().await;
    /// # Ok(()) }
    /// ```
    pub fn lock(&self, key: Key) -> Lock {
        Lock { runtime: self.clone(), key, policy: Policy::LOCK }
    }
}

/// A lock that has not been acquired yet. It is not reentrant.
#[derive(Clone)]
#[must_use = "call `acquire`"]
pub struct Lock {
    runtime: CacheRuntime,
    key: Key,
    policy: Policy,
}

impl Lock {
    /// How long to wait for other holders. Default: 15 s.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.policy.wait = wait;
        self
    }

    /// How soon a dead holder's lock lapses. A live holder renews it. Default: 10 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.policy.lease = lease;
        self
    }

    /// Waits for the lock.
    ///
    /// # Errors
    /// If `wait` runs out, or Redis is unreachable.
    pub async fn acquire(&self) -> Result<LockGuard, CacheError> {
        let lock = HeldLock::acquire(&self.runtime, &self.key, &self.policy).await?;
        Ok(LockGuard { lease: LockLease(Arc::clone(&lock.lease)), lock })
    }
}

/// A lock that is held, and renewed until it is released or dropped.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    lock: HeldLock,
    lease: LockLease,
}

impl LockGuard {
    /// Releases the lock and waits for Redis to confirm it. Dropping the guard does not wait.
    pub async fn release(self) {
        self.lock.release().await;
    }
}

impl std::ops::Deref for LockGuard {
    type Target = LockLease;

    fn deref(&self) -> &LockLease {
        &self.lease
    }
}

/// One holding of a lock. A pause, a failover or `maxmemory` can admit a second holder, and this is
/// how the first protects what it writes to.
#[derive(Clone)]
pub struct LockLease(Arc<Lease>);

impl LockLease {
    /// Greater than that of every earlier holder of this lock. A resource that refuses tokens below
    /// the greatest that it has seen is safe from a holder that lost its lease.
    pub fn fencing_token(&self) -> u64 {
        self.0.keys[0].1.epoch.micros
    }

    /// Whether someone else may have the lock now, or may have had it.
    pub fn is_lost(&self) -> bool {
        self.0.is_lost()
    }

    /// Resolves if the lease is lost while the lock is held.
    pub async fn lost(&self) {
        self.0.lost.cancelled().await;
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("wait", &self.policy.wait)
            .field("lease", &self.policy.lease)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.lease).finish()
    }
}

impl fmt::Debug for LockLease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockLease").field("fencing_token", &self.fencing_token()).finish_non_exhaustive()
    }
}
