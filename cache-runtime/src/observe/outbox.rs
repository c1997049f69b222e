use std::fmt::Display;

use metrics::{Counter, counter};

use super::occurrences::Occurrences;

/// Observes one outbox and its relays.
pub(crate) struct OutboxObserver {
    relayed: Counter,
    database_errors: Occurrences,
    redis_errors: Occurrences,
    bad_rows: Occurrences,
}

impl Default for OutboxObserver {
    fn default() -> Self {
        let errors = |cause: &'static str| {
            Occurrences::new(counter!(
                description: "Failures that left rows in the outbox",
                "cache_outbox_errors_total", "cause" => cause
            ))
        };
        Self {
            relayed: counter!(description: "Outbox rows that a relay applied", "cache_outbox_relayed_total"),
            database_errors: errors("database"),
            redis_errors: errors("redis"),
            bad_rows: errors("bad_row"),
        }
    }
}

impl OutboxObserver {
    pub(crate) fn relayed(&self, rows: usize) {
        self.relayed.increment(rows as u64);
    }

    pub(crate) fn database_failed(&self, cause: &dyn Display) {
        self.database_errors
            .report(|suppressed| tracing::warn!(%cause, suppressed, "A query on the outbox table failed"));
    }

    pub(crate) fn postponed(&self, cause: &dyn Display) {
        self.redis_errors
            .report(|suppressed| tracing::warn!(%cause, suppressed, "An outbox row waits for Redis"));
    }

    pub(crate) fn bad_row(&self, id: i64) {
        self.bad_rows.report(|suppressed| {
            tracing::warn!(id, suppressed, "An outbox row is malformed, so it is skipped")
        });
    }
}
