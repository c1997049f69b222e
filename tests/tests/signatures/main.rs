//! Every attribute on every kind of signature: it compiles, passes `clippy::pedantic`, and does its job.
#![warn(clippy::pedantic)]

mod batches;
mod coverage;
mod entries;
mod evictions;
mod generics;
mod keys;
mod matrix;
mod opaque;
mod options;
mod refreshes;
mod stacking;

use std::cell::Cell;
use std::time::Duration;

use cache_runtime::{CacheError, CacheRuntime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum AppError {
    #[error("not found")]
    NotFound,
    #[error("the database is down")]
    Down,
    #[error("{0}")]
    Cache(String),
}

impl From<CacheError> for AppError {
    fn from(error: CacheError) -> Self {
        Self::Cache(error.to_string())
    }
}

type AppResult<T> = Result<T, AppError>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Book {
    id: u64,
    /// Which run of a body made this copy.
    run: u64,
}

/// What an axum handler takes.
struct Path<T>(T);

thread_local! {
    static RUNS: Cell<u64> = const { Cell::new(0) };
    static RUNNING: Cell<u64> = const { Cell::new(0) };
    static OVERLAPS: Cell<u64> = const { Cell::new(0) };
}

/// An empty cache and zeroed counters, for as long as the result is held.
fn fresh() -> impl Sized {
    RUNS.set(0);
    OVERLAPS.set(0);
    CacheRuntime::in_memory().install_for_thread()
}

/// Stands for a query. Returns how many have started, this one included.
async fn run() -> u64 {
    let number = RUNS.get() + 1;
    RUNS.set(number);
    OVERLAPS.set(OVERLAPS.get() + RUNNING.replace(RUNNING.get() + 1));
    tokio::time::sleep(Duration::from_millis(1)).await;
    RUNNING.set(RUNNING.get() - 1);
    number
}

async fn load(id: u64) -> Book {
    Book { id, run: run().await }
}

/// The reader of the entries that the writing attributes act on.
#[cache_runtime::distributed_cacheable(cache = "books", tags = ["book:{id}"])]
async fn book(id: u64) -> Book {
    load(id).await
}

/// Whether `book(id)` was cached. It is afterwards.
async fn is_cached(id: u64) -> bool {
    let before = RUNS.get();
    book(id).await;
    RUNS.get() == before
}

fn send<F: Future + Send>(future: F) -> F {
    future
}

/// Polls until `condition` holds.
async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.expect("the condition never held");
}

#[test]
fn check_raises_no_false_alarm() {
    cache_runtime::check().unwrap();
}
