//! Runs contenders in alternating rounds, and prints one table for each kind of work.

use std::time::Duration;

use harness::load::{Contender, Keys, percentile};
use testkit::Redis;

pub struct Bench {
    pub redis: Redis,
    pub rounds: usize,
    pub length: Duration,
    /// Only work whose name holds one of these runs.
    pub filters: Vec<String>,
    /// Leaves the alternatives out, for profiling.
    pub only_ours: bool,
}

impl Bench {
    pub fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    /// Empties Redis, and the local tier, which would otherwise not hear of it.
    pub async fn reset(&self) {
        self.redis.run("FLUSHALL");
        cache_runtime::CacheRuntime::current()
            .expect("one is installed")
            .cache("books")
            .clear()
            .await
            .unwrap();
    }

    /// `contenders` makes ours, then the alternatives.
    pub async fn compare(
        &self,
        name: &str,
        (keys, callers): (Keys, usize),
        contenders: impl AsyncFnOnce() -> (Contender, Vec<Contender>),
    ) {
        if !self.wants(name) {
            return;
        }
        let (ours, others) = contenders().await;
        let all: Vec<_> = [ours].into_iter().chain(others.into_iter().filter(|_| !self.only_ours)).collect();
        let mut results = vec![(Vec::new(), Vec::new()); all.len()];
        for _ in 0..self.rounds {
            for (contender, (rates, tails)) in all.iter().zip(&mut results) {
                self.reset().await;
                let (rate, tail) = contender.round(keys, callers, self.length).await;
                rates.push(rate);
                tails.push(tail);
            }
        }
        println!("\n### {name}\n\n| Contender | Calls/s | Spread | p99 | Ours ÷ it |\n|---|--:|--:|--:|--:|");
        let ours = percentile(results[0].0.clone(), 0.5);
        for (contender, (rates, tails)) in all.iter().zip(results) {
            let [least, median, most] = [0.0, 0.5, 1.0].map(|share| percentile(rates.clone(), share));
            let (spread, tail) = ((most - least) / median * 50.0, percentile(tails, 0.5));
            println!(
                "| {} | {median:.0} | ±{spread:.0}% | {tail:.1?} | {:.2} |",
                contender.name,
                ours / median
            );
        }
    }
}
