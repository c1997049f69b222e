//! Drives a contender with many callers, and checks every answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};

#[derive(Clone, Copy)]
pub enum Keys {
    /// Drawn evenly from this many, which are loaded first.
    Warm(u64),
    /// Drawn from this many with probability 1/rank.
    Zipf(u64),
    /// Never the same twice.
    Distinct,
}

/// One caller's part of a round.
pub struct Caller {
    next: Box<dyn FnMut() -> Option<u64> + Send>,
}

#[derive(Default)]
pub struct Tally {
    pub calls: u64,
    /// Of one call in 32.
    latencies: Vec<Duration>,
}

pub struct Contender {
    pub name: String,
    run: Box<dyn Fn(Caller) -> BoxFuture<'static, Tally> + Send + Sync>,
}

impl Contender {
    /// `call` answers with the id of the value that it got. The loop is compiled around it, so
    /// nothing is boxed or cloned for each call. `state` is leaked.
    pub fn new<S: Sync + 'static, Call>(name: &str, state: S, call: fn(&'static S, u64) -> Call) -> Self
    where
        Call: Future<Output = u64> + Send + 'static,
    {
        let state: &'static S = Box::leak(Box::new(state));
        let run = move |mut caller: Caller| -> BoxFuture<'static, Tally> {
            Box::pin(async move {
                let mut tally = Tally::default();
                while let Some(id) = (caller.next)() {
                    let started = (tally.calls % 32 == 1).then(Instant::now);
                    assert_eq!(call(state, id).await, id, "a wrong value");
                    tally.latencies.extend(started.map(|started| started.elapsed()));
                    tally.calls += 1;
                }
                tally
            })
        };
        Self { name: name.to_owned(), run: Box::new(run) }
    }

    pub fn call_each(
        &self,
        mut ids: impl Iterator<Item = u64> + Send + 'static,
    ) -> BoxFuture<'static, Tally> {
        (self.run)(Caller { next: Box::new(move || ids.next()) })
    }

    /// Returns calls a second, and the 99th percentile of their latency.
    pub async fn round(&self, keys: Keys, callers: usize, length: Duration) -> (f64, Duration) {
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(1);
        if let Keys::Warm(count) | Keys::Zipf(count) = keys {
            // Twice, for a local tier that fills on a hit.
            for _ in 0..2 {
                join_all((0..32).map(|first| tokio::spawn(self.call_each((first..count).step_by(32))))).await;
            }
        }
        let (stop, started) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let spawn = |seed| {
            let (stop, mut random) = (Arc::clone(&stop), fastrand::Rng::with_seed(seed as u64));
            let mut last = NEXT_BLOCK.fetch_add(1, Relaxed) << 24;
            let next = move || match keys {
                Keys::Warm(count) => random.u64(..count),
                Keys::Zipf(count) => (count as f64).powf(random.f64()) as u64 - 1,
                Keys::Distinct => {
                    last += 1;
                    last
                }
            };
            tokio::spawn(
                self.call_each(std::iter::repeat_with(next).take_while(move |_| !stop.load(Relaxed))),
            )
        };
        let tasks: Vec<_> = (0..callers).map(spawn).collect();
        // Not a timer: callers that never yield would keep it from firing.
        std::thread::sleep(length);
        stop.store(true, Relaxed);
        let tallies: Vec<_> =
            join_all(tasks).await.into_iter().map(|tally| tally.expect("a caller failed")).collect();
        let rate =
            tallies.iter().map(|tally| tally.calls).sum::<u64>() as f64 / started.elapsed().as_secs_f64();
        (rate, percentile(tallies.into_iter().flat_map(|tally| tally.latencies).collect(), 0.99))
    }
}

pub fn percentile<T: PartialOrd + Copy + Default>(mut samples: Vec<T>, share: f64) -> T {
    samples.sort_by(|a, b| a.partial_cmp(b).expect("no sample is NaN"));
    samples.get((samples.len() as f64 * share) as usize).or(samples.last()).copied().unwrap_or_default()
}
