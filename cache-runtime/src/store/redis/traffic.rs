//! The kinds of traffic to one server, each with connections of its own so that none holds up another.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};
use tokio::sync::oneshot;

use super::connection::{Connection, Connector};
use super::pool::{Pool, new_pool};
use super::queue::{QueueLimits, SendQueue};

/// A large transfer may take this many timeouts, as long as the server answers its heartbeat.
pub(super) const LARGE_TIMEOUTS: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    Small,
    Large,
    Renewal,
}

/// What carries a request.
pub(super) enum Transport {
    /// One connection, on which requests are pipelined.
    Shared(Arc<Connection>),
    /// A connection that is checked out for the request.
    Pooled(Pool),
    /// A connection that ignores the circuit breaker, because a late renewal loses a lock.
    Urgent(Connection),
}

impl Transport {
    pub(super) fn queue_limits(&self) -> QueueLimits {
        match self {
            Self::Shared(_) => QueueLimits { batch_len: 256, window: 8, window_growth: 8, timeouts: 1 },
            Self::Pooled(pool) => {
                let window = pool.status().max_size;
                QueueLimits { batch_len: 8, window, window_growth: 0, timeouts: LARGE_TIMEOUTS }
            }
            Self::Urgent(_) => QueueLimits { batch_len: 1024, window: 4, window_growth: 0, timeouts: 2 },
        }
    }
}

/// What one executor uses to reach one server.
pub(super) struct ExecutorQueues {
    executor: Id,
    /// A task on the executor holds the receiver, so this closes when the executor ends.
    is_running: oneshot::Sender<()>,
    connector: Arc<Connector>,
    pub pool: Pool,
    /// Indexed by [`Traffic`].
    queues: [OnceLock<SendQueue>; 3],
}

impl ExecutorQueues {
    #[inline]
    pub(super) fn queue(&self, traffic: Traffic, start: impl FnOnce(Transport) -> SendQueue) -> &SendQueue {
        self.queues[traffic as usize].get_or_init(|| {
            start(match traffic {
                Traffic::Small => Transport::Shared(Arc::new(Connection::new(&self.connector))),
                Traffic::Large => Transport::Pooled(self.pool.clone()),
                Traffic::Renewal => Transport::Urgent(Connection::new(&self.connector)),
            })
        })
    }
}

/// Each executor (tokio runtime) has its own queues and connections. A request then crosses no thread,
/// and an executor that ends or is blocked does not affect the others.
pub(super) struct QueuesByExecutor {
    connector: Arc<Connector>,
    pool_size: usize,
    all: ArcSwap<Vec<Arc<ExecutorQueues>>>,
    adding: Mutex<()>,
}

impl QueuesByExecutor {
    pub(super) fn new(connector: Arc<Connector>, pool_size: usize) -> Self {
        Self { connector, pool_size, all: ArcSwap::default(), adding: Mutex::default() }
    }

    /// Calls `visit` with those of the current executor.
    #[inline]
    pub(super) fn with_current<R>(&self, visit: impl FnOnce(&ExecutorQueues) -> R) -> R {
        let executor = Handle::current().id();
        match self.all.load().iter().find(|queues| queues.executor == executor) {
            Some(queues) => visit(queues),
            None => visit(&self.add(executor)),
        }
    }

    #[cold]
    fn add(&self, executor: Id) -> Arc<ExecutorQueues> {
        let _adding = self.adding.lock();
        let mut all = Vec::clone(&self.all.load());
        if let Some(added_meanwhile) = all.iter().find(|queues| queues.executor == executor) {
            return Arc::clone(added_meanwhile);
        }
        let (is_running, receiver) = oneshot::channel();
        tokio::spawn(receiver);
        let queues = Arc::new(ExecutorQueues {
            executor,
            is_running,
            connector: Arc::clone(&self.connector),
            pool: new_pool(&self.connector, self.pool_size),
            queues: Default::default(),
        });
        all.retain(|queues| !queues.is_running.is_closed());
        all.push(Arc::clone(&queues));
        self.all.store(Arc::new(all));
        queues
    }
}
