//! The bound on `in_memory()`.

use std::time::Duration;

use cache_runtime::Outcome::{Hit, Loaded};
use cache_runtime::{CacheError, CacheRuntime, cache_key};

use crate::fixtures::*;

const MAX_BYTES: usize = 100_000;

fn small() -> CacheRuntime {
    builder().max_in_memory_bytes(MAX_BYTES).in_memory().unwrap()
}

#[tokio::test]
async fn it_keeps_what_fits_and_prefers_what_is_read() {
    let books = small().cache("books");
    assert_reads(&books, [0], 1, Loaded).await;
    for id in 1..5000 {
        assert_reads(&books, [0], 1, Hit).await;
        assert_reads(&books, [id], 1, Loaded).await;
    }
    let mut kept = 0;
    for id in 0..5000 {
        kept += usize::from(books.get::<(u32, u32)>(cache_key!("{id}")).await.unwrap().is_some());
    }
    assert!((MAX_BYTES / 400..MAX_BYTES / 200).contains(&kept), "{kept} entries");
}

#[tokio::test]
async fn held_locks_are_not_dropped_to_make_room() {
    let runtime = small();
    let lock = |id: u32| runtime.lock(cache_key!("{id}")).wait(Duration::ZERO);
    let mut held = Vec::new();
    for id in 0..2000 {
        held.push(lock(id).acquire().await.unwrap());
    }
    assert_reads(&runtime.cache("books"), 0..2000, 1, Loaded).await;
    for id in 0..2000 {
        assert!(matches!(lock(id).acquire().await, Err(CacheError::WaitTimeout { .. })), "lock {id}");
    }
}

#[tokio::test]
async fn a_value_that_cannot_fit_pushes_nothing_out() {
    let runtime = small();
    assert_reads(&runtime.cache("books"), 0..100, 1, Loaded).await;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..2 * MAX_BYTES).map(|_| random.alphanumeric()).collect();
    runtime.cache("texts").put(cache_key!("1"), &noise).await.unwrap();
    assert_reads(&runtime.cache("books"), 0..100, 1, Hit).await;
}
