#![doc = include_str!("../README.md")]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod address;
mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod context;
mod engine;
mod entry;
mod error;
mod evictor;
mod exclusive;
mod flow;
#[cfg(test)]
mod history;
mod key;
mod local;
// The `tests` package compiles these pages' snippets, which need its dependencies.
#[cfg(all(doc, not(doctest)))]
pub mod manual;
mod observe;
#[cfg(feature = "sqlx")]
pub mod outbox;
mod partition;
mod policy;
mod registry;
mod runtime;
mod settings;
mod store;
mod time;
mod types;
mod value;
mod variant;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use cache_macros::{
    cache_entry, cache_evict, cache_put, distributed_cacheable, distributed_cacheable_batch, distributed_lock,
};
pub use deadpool_redis;

pub use self::api::{
    Cache, Entry, EntryValue, Lock, LockGuard, LockLease, Warmer, bypass, current_lock, force_refresh,
    transaction_scope, with_outcome,
};
pub use self::error::{AlreadyInstalled, CacheError, ConnectError, ConnectErrorKind};
pub use self::key::{Key, ParseKeyError};
pub use self::observe::{CacheStats, HotKey, LargeKey, Outcome, Percentiles, RedisStats};
pub use self::policy::{OnOutage, OnWaitTimeout};
pub use self::registry::{CheckError, Mistake, check};
pub use self::runtime::{Builder, CacheRuntime, Health, ThreadGuard};
pub use self::settings::{CacheSettings, Settings};
#[cfg(feature = "bincode")]
pub use self::value::Bincode;
#[cfg(feature = "json")]
pub use self::value::Json;
pub use self::value::{Codec, MessagePack};
