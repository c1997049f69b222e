//! Counts what the caches and the store do, for `stats()`, the `metrics` facade and the log.
//!
//! An observer registers its metrics when it is made, so a recorder must be installed before that.

mod cache;
mod distribution;
mod event;
mod hot_keys;
mod large_keys;
mod occurrences;
#[cfg(feature = "sqlx")]
mod outbox;
mod outcome;
mod stats;
mod store;

#[cfg(test)]
mod tests;

pub(crate) use cache::CacheObserver;
pub(crate) use event::Event;
#[cfg(feature = "sqlx")]
pub(crate) use outbox::OutboxObserver;
pub use outcome::Outcome;
pub use stats::{CacheStats, HotKey, LargeKey, Percentiles, RedisStats};
pub(crate) use store::{NodeObserver, StoreObserver};
