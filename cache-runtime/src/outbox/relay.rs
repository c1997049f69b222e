//! Applies the rows that their writer left behind.
//!
//! Relays take no locks. An eviction may be repeated, and a dead relay then holds nothing up.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::database::Row;
use super::record::Record;
use super::table::{self, BATCH};
use super::{Outbox, OutboxDatabase};

const PAUSE: Duration = Duration::from_secs(1);

/// The task from [`Outbox::spawn_relay`]. It stops when dropped.
#[derive(Debug)]
#[must_use = "the relay stops when this is dropped"]
pub struct Relay(AbortOnDropHandle<()>);

impl Relay {
    pub(super) fn spawn<DB: OutboxDatabase>(outbox: Outbox<DB>) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(outbox.relay())))
    }

    /// Stops the relay and waits until it has ended. Rows that it was applying stay for another.
    pub async fn stop(self) {
        self.0.abort();
        let _ = self.0.await;
    }
}

impl<DB: OutboxDatabase> Outbox<DB> {
    /// Goes round the table, past the rows that it cannot apply. Each round starts over, because ids do
    /// not commit in order.
    async fn relay(self) {
        let mut after = 0;
        while self.runtime.engine.backend.store.is_shared() && !self.pool.is_closed() {
            let rows = table::overdue(&self.pool, self.namespace(), after).await;
            let rows = rows.inspect_err(|cause| self.observer.database_failed(cause)).unwrap_or_default();
            let next = rows.get(BATCH - 1).map(|last| last.id);
            let progressed = self.apply(rows).await;
            // In an outage, the database has enough to do without a scan of the whole backlog.
            if next.is_none() || !progressed {
                tokio::time::sleep(PAUSE).await;
            }
            after = next.unwrap_or(0);
        }
    }

    /// Returns whether it got rid of any row.
    async fn apply(&self, rows: Vec<Row>) -> bool {
        let (mut ids, mut targets) = (Vec::new(), Vec::new());
        for Row { id, columns } in rows {
            if let Some((partition, record)) = Record::from_columns(columns) {
                ids.push(id);
                targets.push(record.target(&self.runtime.engine, &partition));
            } else {
                self.observer.bad_row(id);
            }
        }
        let results = self.runtime.engine.evictor.try_evict(&targets).await;
        let mut acknowledged = Vec::new();
        for (id, result) in ids.into_iter().zip(results) {
            match result {
                Ok(()) => acknowledged.push(id),
                Err(cause) => self.observer.postponed(&cause),
            }
        }
        self.observer.relayed(acknowledged.len());
        self.retire(&acknowledged).await && !acknowledged.is_empty()
    }
}
