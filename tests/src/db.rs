use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use testkit::soon;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinHandle};

/// Stands for a database. Every row's value is the database's version, which starts at 1.
#[derive(Clone, Copy)]
pub struct Db(&'static Mutex<State>);

#[derive(Default)]
struct State {
    writes: u64,
    queries: Vec<Vec<u64>>,
    /// Stops the next query or write, and hands out the sender that lets it go on.
    pause: Option<oneshot::Sender<oneshot::Sender<()>>>,
}

impl Default for Db {
    /// Leaked, so that any task can have a copy.
    fn default() -> Self {
        Self(Box::leak(Box::default()))
    }
}

impl Db {
    /// The id that has no row.
    pub const ABSENT: u64 = 404;

    fn state(self) -> MutexGuard<'static, State> {
        self.0.lock().unwrap()
    }

    pub fn version(self) -> u64 {
        self.state().writes + 1
    }

    /// The ids that each query has asked for.
    pub fn queries(self) -> Vec<Vec<u64>> {
        self.state().queries.clone()
    }

    pub fn loads(self) -> usize {
        self.state().queries.len()
    }

    pub async fn read(self) -> u64 {
        self.query(Vec::new()).await
    }

    pub async fn read_many(self, ids: Vec<u64>) -> HashMap<u64, u64> {
        let version = self.query(ids.clone()).await;
        ids.into_iter().filter(|&id| id != Self::ABSENT).map(|id| (id, version)).collect()
    }

    /// Commits a new version, and returns it.
    pub async fn write(self) -> u64 {
        self.state().writes += 1;
        self.reply().await
    }

    async fn query(self, ids: Vec<u64>) -> u64 {
        self.state().queries.push(ids);
        self.reply().await
    }

    async fn reply(self) -> u64 {
        let (version, pause) = (self.version(), self.state().pause.take());
        if let Some(pause) = pause {
            let (resume, resumed) = oneshot::channel();
            pause.send(resume).expect("the test waits for the pause");
            let _ = resumed.await;
        }
        tokio::task::yield_now().await;
        version
    }

    /// Spawns a call, and stops it just after it has read or written.
    pub async fn pause<F: Future<Output: Send> + Send + 'static>(self, call: F) -> Paused<F::Output> {
        let (pause, paused) = oneshot::channel();
        self.state().pause = Some(pause);
        let task = tokio::spawn(call);
        Paused { task, resume: soon("a call to reach the database", paused).await.unwrap() }
    }
}

/// A call that is inside its body.
pub struct Paused<T> {
    task: JoinHandle<T>,
    resume: oneshot::Sender<()>,
}

impl<T> Paused<T> {
    pub async fn finish(self) -> T {
        self.try_finish().await.unwrap()
    }

    /// For a body that panics.
    pub async fn try_finish(self) -> Result<T, JoinError> {
        drop(self.resume);
        soon("a resumed call", self.task).await
    }

    /// Drops the call's future.
    pub async fn abort(self) {
        self.task.abort();
        assert!(self.task.await.is_err_and(|error| error.is_cancelled()));
    }
}
