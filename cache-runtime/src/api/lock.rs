//! `#[distributed_lock]`, and the same lock by hand.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Holding;
use crate::context::Context;
use crate::engine::{Lease, Loading};
use crate::error::CacheError;
use crate::flow::Exclusive;
use crate::key::Key;
use crate::policy::Policy;
use crate::runtime::{CacheRuntime, ambient};

#[doc(hidden)]
pub async fn locked<T, E, Kept>(
    runtime: Option<&CacheRuntime>,
    key: Key,
    policy: &Policy,
    fail: fn(CacheError) -> E,
    body: impl Future<Output = Result<T, E>>,
    hold: impl FnOnce(Result<T, E>) -> Holding<Kept, Result<T, E>>,
) -> Result<T, E> {
    let lock = match Box::pin(Exclusive::acquire(&ambient::engine(runtime), &key, policy)).await {
        Ok(lock) => lock,
        Err(error) => return Err(fail(error)),
    };
    let context = Context { loading: Some(Arc::clone(lock.loading())), ..Context::current() };
    let held = match hold(context.enter(body).await) {
        Ok(held) => held,
        Err(result) => return result,
    };
    lock.release().await;
    held.release()
}

/// Inside a `#[distributed_lock]` function, the lease of the innermost lock.
pub fn current_lock() -> Option<LockLease> {
    Context::read(|context| LockLease::of(context.loading.as_ref()?)).flatten()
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
        Lock { runtime: self.clone(), key, policy: Policy::DEFAULT }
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

    /// How soon a dead holder's lock lapses. A live holder renews it. Default: 1 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.policy.lease = lease;
        self
    }

    /// Waits for the lock.
    ///
    /// # Errors
    /// If `wait` runs out, or Redis is unreachable.
    pub async fn acquire(&self) -> Result<LockGuard, CacheError> {
        let lock = Exclusive::acquire(&self.runtime.0, &self.key, &self.policy).await?;
        Ok(LockGuard { lease: LockLease::of(lock.loading()).expect("a lock has a lease"), lock })
    }
}

/// A lock that is held, and renewed until it is released or dropped.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    lock: Exclusive,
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
pub struct LockLease {
    lease: Arc<Lease>,
    fencing_token: u64,
}

impl LockLease {
    fn of(loading: &Loading) -> Option<Self> {
        loading.lock.clone().map(|(lease, fencing_token)| Self { lease, fencing_token })
    }

    /// Greater than that of every earlier holder of this lock. A resource that refuses tokens below
    /// the greatest that it has seen is safe from a holder that lost its lease.
    pub fn fencing_token(&self) -> u64 {
        self.fencing_token
    }

    /// Whether someone else may have the lock now, or may have had it.
    pub fn is_lost(&self) -> bool {
        self.lease.has_ended()
    }

    /// Resolves if the lease is lost while the lock is held.
    pub async fn lost(&self) {
        self.lease.ended.cancelled().await;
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
        f.debug_struct("LockLease").field("fencing_token", &self.fencing_token).finish_non_exhaustive()
    }
}
