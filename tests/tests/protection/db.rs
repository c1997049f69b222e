//! A stand-in for the database, which a test can watch, slow down and break.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cache_runtime::{CacheError, distributed_cacheable};
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::{Instant, sleep};

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    NotFound,
    Database,
    WaitTimeout,
    LoadTimeout,
    Unavailable,
}

impl From<CacheError> for Error {
    fn from(error: CacheError) -> Self {
        match error {
            CacheError::WaitTimeout { .. } => Self::WaitTimeout,
            CacheError::LoadTimeout { .. } => Self::LoadTimeout,
            CacheError::Unavailable { .. } => Self::Unavailable,
            error => panic!("no test expects: {error}"),
        }
    }
}

/// A query's value is its number, from 1, so a value tells which load it came from.
pub type Answer = Result<usize, Error>;

#[derive(Clone, Default)]
pub struct Db {
    state: Arc<Mutex<State>>,
    gate: Arc<RwLock<()>>,
}

#[derive(Default)]
pub struct State {
    pub delay: Duration,
    /// What queries that start from now on fail with.
    pub error: Option<Error>,
    pub starts: Vec<Instant>,
    pub running: usize,
    pub peak: usize,
}

struct Running<'a>(&'a Db);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl Db {
    pub fn taking(delay: Duration) -> Self {
        let db = Self::default();
        db.state().delay = delay;
        db
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn queries(&self) -> usize {
        self.state().starts.len()
    }

    pub fn peak(&self) -> usize {
        self.state().peak
    }

    /// No query ends until the guard is dropped.
    pub async fn stall(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.write().await
    }

    pub async fn query(&self) -> Answer {
        let (answer, delay, _running) = {
            let mut state = self.state();
            state.starts.push(Instant::now());
            state.running += 1;
            state.peak = state.peak.max(state.running);
            (state.error.clone().map_or(Ok(state.starts.len()), Err), state.delay, Running(self))
        };
        if !delay.is_zero() {
            sleep(delay).await;
        }
        drop(self.gate.read().await);
        answer
    }

    #[distributed_cacheable(cache = "rows", key = "{id}", skip(self))]
    pub async fn row(&self, id: u32) -> Answer {
        self.query().await
    }

    /// Makes this many calls at once, each in a task of its own and with its own id.
    pub async fn burst<F>(&self, callers: u32, call: impl Fn(Self, u32) -> F) -> Vec<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let tasks = (0..callers).map(|id| tokio::spawn(call(self.clone(), id)));
        futures_util::future::try_join_all(tasks).await.unwrap()
    }
}
