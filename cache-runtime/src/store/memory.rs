//! The store of a single process.

mod operation;
mod table;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::operation::Operation;
use self::table::Table;
use super::{Listener, Notice, Op, PendingReplies, Source, Status, Store, StoreError};
use crate::address::Address;
use crate::entry::Epoch;
use crate::settings::DEFAULT_IN_MEMORY_BYTES;
use crate::time::{LONGEST, StoreTime};

pub(crate) struct MemoryStore {
    /// Time passes by tokio's clock, so that tests can pause and advance it.
    started: (Instant, Duration),
    table: Table,
    last_epoch_micros: AtomicU64,
    listeners: Mutex<Vec<Listener>>,
}

impl MemoryStore {
    pub(crate) fn new() -> Self {
        Self::with_max_bytes(DEFAULT_IN_MEMORY_BYTES)
    }

    pub(crate) fn with_max_bytes(max_bytes: usize) -> Self {
        Self {
            started: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            table: Table::new(max_bytes),
            last_epoch_micros: AtomicU64::new(0),
            listeners: Mutex::default(),
        }
    }

    fn run_one(&self, op: &Op, now: StoreTime) -> Bytes {
        let (reply, announced) = self.table.update(&op.address, now, |key| {
            // Under the key's lock, so that its epochs grow in the order in which they are opened.
            self.last_epoch_micros.fetch_max(now.0 * 1000, Relaxed);
            let fresh_epoch =
                Epoch { micros: self.last_epoch_micros.fetch_add(1, Relaxed), nonce: op.token.0 };
            let mut operation = Operation { op, key, now, fresh_epoch, announced: Status::Done };
            (operation.run(), operation.announced)
        });
        match announced {
            Status::Woke => self.publish(Notice::Unlocked(&op.address)),
            Status::Changed => self.publish(Notice::Changed(&op.address)),
            Status::Done | Status::Refused => {}
        }
        reply
    }

    fn now(&self) -> StoreTime {
        StoreTime((self.started.1 + self.started.0.elapsed()).as_millis() as u64)
    }

    fn publish(&self, notice: Notice<'_>) {
        let listeners = self.listeners.lock().clone();
        listeners.iter().for_each(|listener| listener(notice));
    }
}

impl Store for MemoryStore {
    fn read(&self, addresses: &mut dyn Iterator<Item = &Address>, _: Source) -> PendingReplies {
        let now = self.now();
        PendingReplies::ready(addresses.map(|address| Ok(self.table.read(address, now))).collect(), now)
    }

    fn run(&self, ops: Vec<Op>) -> PendingReplies {
        let now = self.now();
        PendingReplies::ready(ops.iter().map(|op| Ok(self.run_one(op, now))).collect(), now)
    }

    fn clear<'a>(&'a self, prefixes: &'a [Address]) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            self.table.clear(prefixes).await;
            prefixes.iter().for_each(|prefix| self.publish(Notice::Changed(prefix)));
            Ok(())
        })
    }

    fn listen(&self, listener: Listener) {
        self.listeners.lock().push(listener.clone());
        listener(Notice::Subscribed);
        listener(Notice::TrustedUntil(Instant::now() + LONGEST));
    }

    /// With no other process to take a lock over, the caller's executor will do. Without one, what
    /// is dropped here is made up for: locks lapse, and readers apply queued evictions.
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        if let Ok(executor) = tokio::runtime::Handle::try_current() {
            executor.spawn(task);
        }
    }

    fn unreachable(&self) -> Vec<String> {
        Vec::new()
    }
}
