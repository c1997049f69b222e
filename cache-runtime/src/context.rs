//! What a call inherits from the future that it runs in.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::{Engine, Lease};
use crate::entry::Token;
use crate::observe::Outcome;
use crate::outage::{Doomed, Evictor};

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    #[default]
    Normal,
    Reload,
    Bypass,
}

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub engine: Option<Arc<Engine>>,
    pub mode: Mode,
    pub loading: Option<Arc<Loading>>,
    pub transaction: Option<Arc<Transaction>>,
    pub outcome: Option<Arc<Mutex<Outcome>>>,
}

impl Context {
    #[inline]
    pub(crate) fn read<R>(read: impl FnOnce(&Self) -> R) -> Option<R> {
        CONTEXT.try_with(read).ok()
    }

    pub(crate) fn current() -> Self {
        Self::read(Self::clone).unwrap_or_default()
    }

    pub(crate) fn enter<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, future)
    }
}

/// A body that runs under a lock or a permit, within those that called it.
pub(crate) struct Loading {
    pub token: Token,
    pub parent: Option<Arc<Loading>>,
    /// Whether it, or any body around it, has a permit.
    pub has_permit: bool,
    /// Whether it, or any body around it, fills a cache and does not just hold a lock.
    pub fills_cache: bool,
    /// The innermost `#[distributed_lock]`, and its fencing token.
    pub lock: Option<(Arc<Lease>, u64)>,
}

impl Loading {
    pub(crate) fn is_within(&self, token: Token) -> bool {
        std::iter::successors(Some(self), |loading| loading.parent.as_deref())
            .any(|loading| loading.token == token)
    }
}

/// Evictions that are owed. Dropping them hands them to the background.
pub(crate) struct Owed {
    pub evictor: Arc<Evictor>,
    pub doomed: Vec<Doomed>,
}

impl Drop for Owed {
    fn drop(&mut self) {
        self.evictor.evict_later(std::mem::take(&mut self.doomed));
    }
}

/// The evictions that a `transaction_scope` holds back.
pub(crate) type Transaction = Mutex<Vec<Owed>>;

/// Runs a future that begins and commits a database transaction.
///
/// Inside it, cached calls bypass the cache, since they may see uncommitted rows. Puts become
/// evictions, and evictions are held until the future ends, however it ends. Tasks that it spawns
/// are outside the scope. A scope within another belongs to the outer one.
pub async fn transaction_scope<F: Future>(future: F) -> F::Output {
    let outer = Context::current();
    if outer.transaction.is_some() {
        return future.await;
    }
    let held = Arc::<Transaction>::default();
    let output =
        Context { mode: Mode::Bypass, transaction: Some(Arc::clone(&held)), ..outer }.enter(future).await;
    let held = std::mem::take(&mut *held.lock());
    let apply = |mut owed: Owed| async move {
        // A failure is queued and reported.
        let _ = owed.evictor.evict(&owed.doomed).await;
        owed.doomed.clear();
    };
    futures_util::future::join_all(held.into_iter().map(apply)).await;
    output
}

/// Runs a future whose cached calls, nested ones too, reload under the lock even on a hit.
pub async fn force_refresh<F: Future>(future: F) -> F::Output {
    let outer = Context::current();
    Context { mode: outer.mode.max(Mode::Reload), ..outer }.enter(future).await
}

/// Runs a future whose cached calls neither read nor fill the cache. Its evictions still happen,
/// and its puts become evictions.
pub async fn bypass<F: Future>(future: F) -> F::Output {
    Context { mode: Mode::Bypass, ..Context::current() }.enter(future).await
}

/// Runs a future, and also tells how its last cached call was answered.
///
/// A batch reports its costliest id. With no cached call, the outcome is [`Outcome::Bypassed`].
pub async fn with_outcome<F: Future>(future: F) -> (F::Output, Outcome) {
    let outcome = Arc::new(Mutex::new(Outcome::Bypassed));
    let output = Context { outcome: Some(Arc::clone(&outcome)), ..Context::current() }.enter(future).await;
    let outcome = *outcome.lock();
    (output, outcome)
}
