//! What a call inherits from the future that it runs in.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::address::Evictable;
use crate::engine::Lease;
use crate::entry::Token;
use crate::evictor::Evictor;
use crate::observe::Outcome;
use crate::runtime::CacheRuntime;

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
    /// From `CacheRuntime::scope`.
    pub runtime: Option<CacheRuntime>,
    pub mode: Mode,
    pub enclosing: Enclosing,
    pub transaction: Option<Arc<Transaction>>,
    /// Where `with_outcome` wants the outcome.
    pub outcome: Option<Arc<Mutex<Outcome>>>,
}

/// The bodies that a call runs inside.
#[derive(Clone, Default)]
pub(crate) struct Enclosing {
    /// One for each body, to tell when a call would wait for itself.
    pub tokens: SmallVec<[Token; 2]>,
    /// Whether any of them fills a cache, and does not just hold a lock.
    pub is_loading: bool,
    pub has_permit: bool,
    /// The innermost `#[distributed_lock]`.
    pub lock: Option<Arc<Lease>>,
}

impl Enclosing {
    pub(crate) fn current() -> Self {
        Context::read(|context| context.enclosing.clone()).unwrap_or_default()
    }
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

/// Evictions that are pending. Dropping them hands them to the background.
pub(crate) struct PendingEvictions {
    pub evictor: Arc<Evictor>,
    pub targets: Vec<Evictable>,
}

impl Drop for PendingEvictions {
    fn drop(&mut self) {
        self.evictor.evict_later(std::mem::take(&mut self.targets));
    }
}

/// The evictions that a `transaction_scope` holds back.
pub(crate) type Transaction = Mutex<Vec<PendingEvictions>>;
