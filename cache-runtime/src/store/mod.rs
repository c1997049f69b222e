//! Where entries live. The flow is written over [`Store`]; Redis and memory implement it.

#[cfg(test)]
mod contract;
mod memory;
mod op;
mod reading;
pub(crate) mod redis;
mod reply;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ::redis::RedisError;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

pub(crate) use self::memory::MemoryStore;
pub(crate) use self::op::{Action, Claimed, Ending, Intent, LAST_TRY, Op, Purpose, Status};
pub(crate) use self::reading::Reading;
pub(crate) use self::reply::{PendingReplies, PendingReply, SharedReplies};
use crate::address::{Address, Evictable};

pub(crate) trait Store: Send + Sync {
    /// Starts to read each address. A missing key reads as no bytes.
    fn read(&self, addresses: &mut dyn Iterator<Item = &Address>, source: Source) -> PendingReplies;

    /// Starts each operation. Each is atomic and may run twice. It may not run unless its reply is awaited.
    fn run(&self, ops: Vec<Op>) -> PendingReplies;

    /// Deletes every key that one of these prefixes [covers](Address::covers), then announces each as changed.
    fn clear<'a>(&'a self, prefixes: &'a [Address]) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Starts to send notices to the listener.
    fn listen(&self, listener: Listener);

    /// Runs housekeeping where no caller's work can hold it up.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// The primaries whose circuit breaker is open.
    fn unreachable(&self) -> Vec<String>;

    /// The primaries that answer and refuse writes, each with its error code.
    fn refusing_writes(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Whether other processes see its entries.
    #[cfg(feature = "sqlx")]
    fn is_shared(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Primary,
    /// A replica if one is reachable, else the primary.
    Replica,
}

pub(crate) type Listener = Arc<dyn Fn(Notice<'_>) + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice<'a> {
    /// A lock that someone waits for was given up.
    Unlocked(&'a Address),
    /// An entry or a tag was evicted or replaced, or this prefix was cleared.
    Changed(&'a Address),
    /// Notices arrive from now on. Earlier ones may have been missed.
    Subscribed,
    /// Notices can be relied on until then.
    TrustedUntil(Instant),
    /// The store may have lost its latest writes.
    Disrupted,
    /// The store has lost these evictions, or puts of these keys, after it acknowledged them.
    Lost(&'a [Evictable]),
    /// A server answers or takes writes again, or another has taken its place.
    Reachable,
}

/// Why the store did not do what was asked. Holds no key and no password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", cause.message)]
pub(crate) struct StoreError {
    cause: Arc<Cause>,
    may_have_run: bool,
}

#[derive(Debug)]
struct Cause {
    message: String,
    source: Option<RedisError>,
}

impl StoreError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self::with_source(message, None)
    }

    fn with_source(message: impl fmt::Display, source: impl Into<Option<RedisError>>) -> Self {
        Self {
            cause: Arc::new(Cause { message: message.to_string(), source: source.into() }),
            may_have_run: true,
        }
    }

    /// The same failure, of a request that never left this process.
    pub(crate) fn unsent(self) -> Self {
        Self { may_have_run: false, ..self }
    }

    /// The same failure, of a request that had been sent once before.
    fn sent_before(self) -> Self {
        Self { may_have_run: true, ..self }
    }

    /// Whether the server may have run the request all the same, or may yet run it.
    pub(crate) fn may_have_run(&self) -> bool {
        self.may_have_run
    }
}
