//! The entries of `local_only` functions.
//!
//! They take the usual flow, on an in-memory store of their own. Its entries have a header and no payload, and
//! the values themselves are in a table beside it.

use std::sync::Arc;

use futures_util::FutureExt;
use quick_cache::sync::Cache;

use crate::address::Address;
use crate::entry::{LoadId, ValueHeader};
use crate::store::{MemoryStore, Op, Store};
use crate::types::Erased;

/// Room for an entry's header and its tags, and as much again for entries that have no value.
const STORE_BYTES_PER_VALUE: usize = 4096;
/// The store is split into shards, and each must have room for a whole entry with its tags.
const LEAST_STORE_BYTES: usize = 1024 * 1024;

pub(crate) struct LocalOnly {
    pub store: Arc<MemoryStore>,
    values: Cache<Address, Arc<Value>>,
}

struct Value {
    load: LoadId,
    version: u32,
    value: Arc<Erased>,
}

impl LocalOnly {
    pub(super) fn new(max_values: usize) -> Self {
        let bytes = max_values.saturating_mul(STORE_BYTES_PER_VALUE).max(LEAST_STORE_BYTES);
        let store = MemoryStore::with_max_bytes(bytes);
        Self { store: Arc::new(store), values: Cache::new(max_values) }
    }

    /// The value that goes with an entry. A refresh puts its value here just before it replaces the entry.
    pub(crate) fn get(&self, address: &Address, entry: &ValueHeader) -> Option<Arc<Erased>> {
        let (kept, load) = (self.values.get(address)?, entry.load()?);
        let is_current = kept.load.epoch.micros >= load.epoch.micros;
        (is_current && kept.load.stamp == load.stamp && kept.version == entry.version)
            .then(|| Arc::clone(&kept.value))
    }

    /// A load that an eviction has voided may end after its successor, and must not replace that one's value.
    pub(crate) fn insert(&self, address: &Address, load: LoadId, version: u32, value: Erased) {
        if self.values.peek(address).is_none_or(|kept| kept.load.epoch.micros <= load.epoch.micros) {
            self.values.insert(address.clone(), Arc::new(Value { load, version, value: Arc::new(value) }));
        }
    }

    /// Evicts an entry or a tag, or all that have this prefix.
    pub(super) fn evict(&self, address: &Address) {
        if address.rendered_key().is_empty() {
            // It only pauses to let other tasks run, which a table this small does not need.
            let mut clear = self.store.clear(std::slice::from_ref(address));
            while clear.as_mut().now_or_never().is_none() {}
            self.values.retain(|key, _| !address.covers(key.bytes()));
        } else {
            drop(self.store.run(vec![Op::evict(address.clone())]));
            self.values.remove(address);
        }
    }
}
