//! Runs one sweep of the store at a time. All the clears that arrive during one share the next.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::executor_ended;
use crate::address::Address;
use crate::store::{Store, StoreError};

const LEAST_BACK_OFF: Duration = Duration::from_millis(100);
const MOST_BACK_OFF: Duration = Duration::from_secs(30);

struct Request {
    prefixes: Vec<Address>,
    reply: oneshot::Sender<Result<(), StoreError>>,
}

/// Follows a sweep that failed although every server was reachable.
struct BackOff {
    cause: StoreError,
    since: Instant,
    length: Duration,
}

pub(super) struct Sweeps {
    store: Arc<dyn Store>,
    waiting: Mutex<Vec<Request>>,
    /// Held by the task that sweeps.
    turn: tokio::sync::Mutex<()>,
    back_off: Mutex<Option<BackOff>>,
}

impl Sweeps {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, waiting: Mutex::default(), turn: Default::default(), back_off: Mutex::default() }
    }

    /// Waits for a sweep that starts after this call. It runs in a task, since others may depend on it.
    pub(super) async fn clear(self: &Arc<Self>, prefixes: Vec<Address>) -> Result<(), StoreError> {
        let (reply, result) = oneshot::channel();
        let sweeps = Arc::clone(self);
        self.store.spawn(Box::pin(async move {
            sweeps.waiting.lock().push(Request { prefixes, reply });
            sweeps.sweep_for_waiting().await;
        }));
        result.await.map_err(executor_ended)?
    }

    /// Fails while another try at a clear would only empty the healthy shards again.
    pub(super) fn may_retry(&self) -> Result<(), StoreError> {
        if let Some(server) = self.store.unreachable().first() {
            return Err(StoreError::new(format_args!("a clear waits for {server}, which is unreachable")));
        }
        match &*self.back_off.lock() {
            Some(back_off) if back_off.since.elapsed() < back_off.length => Err(back_off.cause.clone()),
            _ => Ok(()),
        }
    }

    async fn sweep_for_waiting(&self) {
        let _turn = self.turn.lock().await;
        let mut requests = std::mem::take(&mut *self.waiting.lock());
        requests.retain(|request| !request.reply.is_closed());
        if requests.is_empty() {
            return;
        }
        let mut prefixes: Vec<_> = requests.iter().flat_map(|request| &request.prefixes).cloned().collect();
        prefixes.sort_unstable_by(|a, b| a.bytes().cmp(b.bytes()));
        prefixes.dedup();
        let result = tokio::select! {
            biased;
            // Cancelled clears are queued, and get a sweep of their own.
            _ = join_all(requests.iter_mut().map(|request| request.reply.closed())) => return,
            result = self.store.clear(&prefixes) => result,
        };
        self.update_back_off(&result);
        for request in requests {
            let _ = request.reply.send(result.clone());
        }
    }

    fn update_back_off(&self, result: &Result<(), StoreError>) {
        let mut back_off = self.back_off.lock();
        *back_off = match result {
            Err(cause) if self.store.unreachable().is_empty() => {
                let length =
                    back_off.as_ref().map_or(LEAST_BACK_OFF, |last| MOST_BACK_OFF.min(2 * last.length));
                Some(BackOff { cause: cause.clone(), since: Instant::now(), length })
            }
            _ => None,
        };
    }
}
