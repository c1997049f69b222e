//! What a call inherits from the future that it runs in.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::{Engine, Evictable, Evictor, Loading};
use crate::observe::Outcome;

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
