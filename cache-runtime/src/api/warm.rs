//! Fills a cold cache at a pace that the database can take.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::MissedTickBehavior;

/// Calls a cached function for each of a list of keys, at a bounded pace.
///
/// ```
/// # async fn book(id: u64) -> Result<u64, String> { Ok(id) }
/// # async fn example() {
/// let failed = cache_runtime::Warmer::per_second(200).concurrency(4).warm(1..=5_000, book).await;
/// for (id, error) in failed {
///     eprintln!("book {id} is still cold: {error}");
/// }
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Warmer {
    per_second: u32,
    concurrency: usize,
}

impl Warmer {
    /// Starts at most this many calls a second, and at least one, 8 at a time.
    pub fn per_second(calls: u32) -> Self {
        Self { per_second: calls.max(1), concurrency: 8 }
    }

    /// Runs at most this many calls at once, and at least one.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls.max(1), ..self }
    }

    /// Returns the keys that failed, with their errors. A failure does not stop the rest.
    pub async fn warm<K: Clone, T, E, Fut: Future<Output = Result<T, E>>>(
        self,
        keys: impl IntoIterator<Item = K>,
        mut load: impl FnMut(K) -> Fut,
    ) -> Vec<(K, E)> {
        let mut pace =
            tokio::time::interval((Duration::from_secs(1) / self.per_second).max(Duration::from_nanos(1)));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut keys, mut running, mut failed) =
            (keys.into_iter().peekable(), FuturesUnordered::new(), Vec::new());
        while keys.peek().is_some() || !running.is_empty() {
            let has_room = keys.peek().is_some() && running.len() < self.concurrency;
            tokio::select! {
                Some(failure) = running.next() => failed.extend(failure),
                _ = pace.tick(), if has_room => running.extend(keys.next().map(|key| {
                    let loading = load(key.clone());
                    async move { loading.await.err().map(|error| (key, error)) }
                })),
            }
        }
        failed
    }
}
