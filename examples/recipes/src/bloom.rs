//! A Bloom filter in front of a cached look-up.
//!
//! `negative_ttl` absorbs repeats of one unknown name, but each *new* unknown name still costs a query
//! and a Redis key. A filter of the names that exist turns nearly all of those away.
//!
//! Each process has its own filter, which knows nothing of rows that others insert. So a "no" counts
//! only if the filter has seen the table's latest revision. That revision is one cached number, which
//! every insert evicts: an unknown name costs one Redis hit and no query.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use cache_runtime::{CacheError, CacheRuntime, cache_evict, distributed_cacheable};
use fastbloom::AtomicBloomFilter;

/// Names and profiles, in the order of their commits, so the revision is the number of rows.
///
/// In SQL, take each row's revision from a counter row that the insert's transaction updates. A
/// sequence will not do: its numbers can commit out of order, and the filter would skip the late one.
#[derive(Default)]
pub struct Table {
    rows: RwLock<Vec<(String, String)>>,
    queries: AtomicUsize,
}

impl Table {
    fn query<T>(&self, select: impl FnOnce(&[(String, String)]) -> T) -> T {
        self.queries.fetch_add(1, SeqCst);
        select(&self.rows.read().unwrap())
    }
}

/// One process's view of the table.
pub struct Users {
    table: Arc<Table>,
    cache: CacheRuntime,
    names: AtomicBloomFilter,
    /// The filter has every name up to this revision. One caller at a time moves it on.
    seen: tokio::sync::Mutex<usize>,
}

impl Users {
    /// More users than `expected` only let more unknown names through.
    pub fn new(table: Arc<Table>, cache: CacheRuntime, expected: usize) -> Self {
        let names = AtomicBloomFilter::with_false_pos(0.001).expected_items(expected);
        Self { table, cache, names, seen: 0.into() }
    }

    pub async fn profile(&self, name: &str) -> Result<Option<String>, CacheError> {
        if self.may_exist(name).await? { self.cached_profile(name).await } else { Ok(None) }
    }

    #[cache_evict(cache = "profiles", key = "{name}", runtime = self.cache)]
    #[cache_evict(cache = "users-revision", key = "latest", runtime = self.cache)]
    pub async fn register(&self, name: &str, profile: &str) {
        self.table.rows.write().unwrap().push((name.into(), profile.into()));
    }

    async fn may_exist(&self, name: &str) -> Result<bool, CacheError> {
        if !self.names.contains(name) {
            self.catch_up(self.revision().await?).await;
        }
        Ok(self.names.contains(name))
    }

    async fn catch_up(&self, revision: usize) {
        let mut seen = self.seen.lock().await;
        if *seen < revision {
            *seen = self.table.query(|rows| {
                self.names.insert_all(rows[*seen..].iter().map(|(name, _)| name));
                rows.len()
            });
        }
    }

    /// No `local_ttl`, which could answer from before an insert. The TTL bounds the harm of a writer
    /// that dies between its commit and its eviction.
    #[distributed_cacheable(cache = "users-revision", key = "latest", skip(self), ttl = 1m, runtime = self.cache)]
    async fn revision(&self) -> Result<usize, CacheError> {
        Ok(self.table.query(<[_]>::len))
    }

    /// `negative_ttl` covers the filter's false positives.
    #[distributed_cacheable(cache = "profiles", key = "{name}", skip(self), negative_ttl = 1m, runtime = self.cache)]
    async fn cached_profile(&self, name: &str) -> Result<Option<String>, CacheError> {
        Ok(self.table.query(|rows| rows.iter().find(|row| row.0 == name).map(|row| row.1.clone())))
    }
}

#[cfg(test)]
mod tests {
    use testkit::Redis;

    use super::*;
    use crate::fleet::process;

    #[tokio::test]
    async fn unknown_names_stay_away_from_the_database() {
        let users = Users::new(Arc::default(), CacheRuntime::in_memory(), 100);
        for n in 0..100 {
            users.register(&format!("user{n}"), "profile").await;
        }
        for n in 0..2_000 {
            assert_eq!(users.profile(&format!("stranger{n}")).await.unwrap(), None);
        }
        let queries = users.table.queries.load(SeqCst);
        assert!(queries < 40, "{queries} queries");
    }

    #[tokio::test]
    async fn a_row_that_another_process_inserts_is_found_at_once() {
        let (redis, table) = (Redis::start(), Arc::<Table>::default());
        // Overfull by the end, so that false positives leave stored absences to evict too.
        let reader = Users::new(Arc::clone(&table), process(&redis).await, 4);
        let writer = Users::new(table, process(&redis).await, 4);
        for n in 0..60 {
            let name = format!("user{n}");
            assert_eq!(reader.profile(&name).await.unwrap(), None);
            writer.register(&name, "profile").await;
            assert_eq!(reader.profile(&name).await.unwrap().as_deref(), Some("profile"));
        }
    }
}
