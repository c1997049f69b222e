//! Futures within which cached calls behave differently.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::context::{Context, Mode, PendingEvictions, Transaction};
use crate::observe::Outcome;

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
    let apply = |mut pending: PendingEvictions| async move {
        // A failure is queued and reported.
        let _ = pending.evictor.evict(&pending.targets).await;
        pending.targets.clear();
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
